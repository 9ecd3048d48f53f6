"""Events from inside a core: what its engines ran, and what held up the threads that feed them.

An event that describes an interval is emitted at its end, which halves the cost of recording it.
"""

from typing import NamedTuple

from accelemu.uapi.trace.tracer import tracepoint


@tracepoint("engine_add")
class EngineAdd(NamedTuple):
    """An engine exists. Emitted at boot, so that one that never runs still shows as idle."""

    dev: str
    engine: str
    kind: str
    """`matrix`, `vector` or `dma`."""


@tracepoint("engine_op")
class EngineOp(NamedTuple):
    """An engine finished a command."""

    dev: str
    engine: str
    job: int
    op: str
    label: str
    thread: str
    """The control thread that issued it."""
    queued: int
    start: int
    ddr_bytes: int
    scratch_top: int
    """The end of the highest scratchpad range that it touched, as an offset."""


@tracepoint("stall")
class Stall(NamedTuple):
    """A control thread, or an engine's worker, could not go on from `start` until now."""

    dev: str
    thread: str
    job: int
    cause: str
    """`pop`, `join`, `flag`, `barrier`, `queue` (a full one), `lock`, `data` (a word in memory),
    `cache`, `delay` or `reconfiguration`."""
    on: str
    """The engine or the resource that it waited for."""
    start: int


@tracepoint("misuse")
class Misuse(NamedTuple):
    """A job did something that the hardware lets pass in silence, and that is never meant."""

    dev: str
    job: int
    kind: str
    """A kind of finding, such as `lost-completion` or `truncated-transfer`."""
    message: str
