"""Events of XDNA's driver and firmware, beside those of `queue` that they share with other devices.

There, a context is both a `ring` and a `context`, and a partition is a `slot`.
"""

from typing import NamedTuple

from accelemu.uapi.trace.tracer import tracepoint


@tracepoint("xdna_partition_join")
class PartitionJoin(NamedTuple):
    """The firmware put a context on a partition, which is new if it has no other."""

    dev: str
    partition: str
    start: int
    width: int
    context: str
    priority: int
    """1 realtime, 2 high, 3 normal or 4 low."""


@tracepoint("xdna_partition_leave")
class PartitionLeave(NamedTuple):
    """A context was destroyed, suspended or reset. The columns are free if it was the last."""

    dev: str
    partition: str
    context: str


@tracepoint("xdna_context_switch")
class ContextSwitch(NamedTuple):
    """A partition has been reconfigured for `context`, which took from `start` until now."""

    dev: str
    partition: str
    previous: str
    """The context whose overlay it held before, if any."""
    context: str
    start: int
    cores: int
    """How many the overlay programmed."""
    state_bytes: int
    """What was saved and restored for commands that stopped at preemption points."""


@tracepoint("xdna_preempt")
class Preempt(NamedTuple):
    """A job that has started gives up its partition, and will go on later."""

    dev: str
    partition: str
    context: str
    job: int
    reason: str
    """`priority`, `quantum` or `forced`."""


@tracepoint("xdna_mailbox")
class MailboxMessage(NamedTuple):
    """The driver sent a message, or received its reply."""

    dev: str
    channel: str
    """`management`, or a context."""
    direction: str
    """`request` or `reply`."""
    id: int
    opcode: int
    size: int


@tracepoint("xdna_power")
class PowerState(NamedTuple):
    """The clock changed, or the device suspended or resumed."""

    dev: str
    level: int
    mhz: int
    """0 while it is suspended."""
