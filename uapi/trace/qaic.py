"""Events of the qaic driver and the Cloud AI 100.

The card has no jobs of its own kind. Each run of a workload on one NSP is a `JobStart` and a
`JobEnd` on the ring `nsp<n>`, and each transfer is an `EngineOp` of the engine `dbc<n>`.
"""

from typing import NamedTuple

from accelemu.uapi.trace.tracer import tracepoint


@tracepoint("qaic_activate")
class WorkloadActivate(NamedTuple):
    """A workload is ready to run. Its NSPs have been taken since `start`."""

    dev: str
    context: str
    dbc: int
    nsps: int
    """A bit for each."""
    start: int


@tracepoint("qaic_deactivate")
class WorkloadDeactivate(NamedTuple):
    """Its NSPs are free again. It stopped running at `start`."""

    dev: str
    context: str
    reason: str
    """`deactivate`, `terminate` or `crash`."""
    start: int


@tracepoint("qaic_bo_queue")
class BufferQueue(NamedTuple):
    """The driver put a buffer's slices in a request FIFO, as `elements` elements."""

    dev: str
    context: str
    req_id: int
    handle: int
    direction: int
    """1 to the card, 2 from it."""
    elements: int


@tracepoint("qaic_bo_done")
class BufferDone(NamedTuple):
    """The driver saw the last response for a buffer, or dropped it with the errno `error`."""

    dev: str
    context: str
    req_id: int
    error: int
