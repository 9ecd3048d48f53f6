"""Events of fences and sync objects. A fence is named by its context and seqno.

Names follow Linux's `dma_fence` tracepoints where there is one. Linux records neither errors nor
what a container holds, and without those a trace cannot say why a fence signalled when it did.
"""

from typing import NamedTuple

from accelemu.uapi.trace.tracer import tracepoint


@tracepoint("dma_fence_init")
class FenceInit(NamedTuple):
    context: int
    seqno: int
    driver: str
    timeline: str


@tracepoint("dma_fence_member")
class FenceMember(NamedTuple):
    """An array or a timeline point cannot signal before this other fence has."""

    context: int
    seqno: int
    member_context: int
    member_seqno: int


@tracepoint("dma_fence_signaled")
class FenceSignaled(NamedTuple):
    context: int
    seqno: int
    error: int
    """A positive errno, or 0."""


@tracepoint("dma_fence_wait_start")
class FenceWaitStart(NamedTuple):
    context: int
    seqno: int
    pid: int
    """0 for the kernel's own tasks."""


@tracepoint("dma_fence_wait_end")
class FenceWaitEnd(NamedTuple):
    """The waiter runs again, whether for a signal, a timeout or an interruption."""

    context: int
    seqno: int
    pid: int


@tracepoint("drm_syncobj_set")
class SyncobjSet(NamedTuple):
    """A sync object now holds this fence, at `point` if that is not 0. Context -1 is no fence."""

    syncobj: int
    """Unique in the machine, unlike a handle."""
    point: int
    context: int
    seqno: int


@tracepoint("drm_syncobj_wait_for_submit")
class SyncobjWaitForSubmit(NamedTuple):
    """A process starts to wait for a point that has no fence yet."""

    syncobj: int
    point: int
    pid: int
