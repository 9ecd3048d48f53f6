"""Events of the native driver and its queue firmware.

After the scheduler's `JobRun`, a job's life is `RingWrite`, `Doorbell`, `SlotWait` and `SlotGrant`
if its ring has no slot, `JobStart`, `JobEnd`, `Interrupt`, and the scheduler's `JobDone`. `job` is
the scheduler's id, except in a user queue, where userspace chooses it. A ring is identified by
(`dev`, `ring`), as its scheduler is. Its entries are numbered from 1 and run in that order.
"""

from typing import NamedTuple

from accelemu.uapi.trace.tracer import tracepoint


@tracepoint("queue_create")
class QueueCreate(NamedTuple):
    """A client made a queue. `context` is also its entity's name, and labels engine events."""

    dev: str
    context: str
    client: int
    pid: int
    group: int
    kind: str
    priority: int


@tracepoint("ring_write")
class RingWrite(NamedTuple):
    """The kernel put a job in a ring, as entry number `entry`, and rang the doorbell."""

    dev: str
    ring: str
    entry: int
    job: int


@tracepoint("doorbell")
class Doorbell(NamedTuple):
    """The firmware learnt that the ring has entries up to number `entry`."""

    dev: str
    ring: str
    entry: int


@tracepoint("slot_wait")
class SlotWait(NamedTuple):
    """A ring has work but cannot run it."""

    dev: str
    ring: str
    reason: str
    """`slots` (all are taken), `suspended` (memory is moving) or `barrier` (USERQ_WAIT)."""


@tracepoint("slot_grant")
class SlotGrant(NamedTuple):
    """A ring was given a slot. Loading it takes `switch` picoseconds more."""

    dev: str
    ring: str
    slot: str
    switch: int


@tracepoint("slot_release")
class SlotRelease(NamedTuple):
    dev: str
    ring: str
    slot: str
    reason: str
    """`idle`, `quantum`, `priority`, `suspended` or `reset`."""


@tracepoint("job_start")
class JobStart(NamedTuple):
    """The core began a job. It may lose and regain its slot before `JobEnd`."""

    dev: str
    ring: str
    entry: int
    job: int
    context: str


@tracepoint("job_end")
class JobEnd(NamedTuple):
    dev: str
    ring: str
    entry: int
    job: int
    context: str
    status: str
    """`ok`, `fault` or `killed`."""


@tracepoint("interrupt")
class Interrupt(NamedTuple):
    """The kernel's handler found the ring complete up to entry number `entry`."""

    dev: str
    ring: str
    entry: int


@tracepoint("job_fault")
class JobFault(NamedTuple):
    dev: str
    context: str
    job: int
    access: str
    """`read`, `write` or `execute` for a page fault at `address`; otherwise empty."""
    address: int
    message: str


@tracepoint("job_hang")
class JobHang(NamedTuple):
    """The kernel gave up on a job. `message` says who was waiting for what."""

    dev: str
    context: str
    job: int
    message: str


@tracepoint("reset")
class Reset(NamedTuple):
    """A reset that began `duration` picoseconds ago has ended."""

    dev: str
    ring: str
    """Empty for the whole device."""
    duration: int
    failed: int


@tracepoint("bo_move")
class BufferMove(NamedTuple):
    """A buffer left or entered VRAM, after `waited` picoseconds for its users and `copied` more."""

    dev: str
    size: int
    to: str
    """`system` (an eviction) or `vram`."""
    waited: int
    copied: int
