"""What firmware tells the checker, if one is attached as `BootOptions.probe`.

Inside a job, whatever touches memory is an *agent*, known by a name that is unique in the job: a
thread, an engine, a DMA stream. Agents start after all that the job waited for, and the job ends
after them all. Between them there is no order but what `release` and `acquire` give. So a family
teaches the checker a primitive by keeping a stamp in it:

    if probe := context.probe:                       # set a flag
        flag.stamps.append(probe.release(setter))
    if probe := context.probe:                       # a wait for it has ended
        probe.acquire(waiter, flag.stamps.popleft())

Hand over the stamp that the primitive guarantees under any timing, not the latest one at hand.
"""

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any, Protocol, TypeAlias

from accelemu.firmware.core import Fault
from accelemu.firmware.engines.memory import Memory, Port
from accelemu.firmware.engines.operations import Operation
from accelemu.firmware.engines.region import Region
from accelemu.uapi.structs import Bytes

if TYPE_CHECKING:
    from accelemu.firmware.control.decoder import Instruction
    from accelemu.firmware.control.thread import Thread

Stamp: TypeAlias = Any
"""All that an agent had done and seen at some point. None is nothing."""
Ticket: TypeAlias = Any
"""A command in a queue: who issued it, from which packet, and after what."""


class JobProbe(Protocol):
    """One job. A `Thread` is the agent of its name, and is blamed by its `at` and its `label`."""

    # Order.

    def release(self, agent: str) -> Stamp: ...

    def acquire(self, agent: str, stamp: Stamp) -> None:
        """All that `agent` does from now on follows `stamp`."""

    # Accesses.

    def run(self, thread: "Thread", operation: Operation, *, cached: bool = False) -> None:
        """The thread runs a command itself, through the device's data cache if `cached`."""

    def issue(self, thread: "Thread") -> Ticket:
        """The thread queues a command for an engine."""

    def start(
        self,
        engine: str,
        ticket: Ticket,
        operation: Operation,
        *,
        cached: bool = False,
        in_order: bool = True,
    ) -> Stamp:
        """The engine takes up that command. Returns the stamp of its end.

        Unless `in_order`, it may overlap the engine's earlier commands, though they still end in
        order. A barrier is then `acquire(engine, release(engine))`.
        """

    def completed(self, operation: Operation, port: Port) -> None:
        """Its output is in memory. `ControlContext.complete` says so."""

    def access(
        self,
        agent: str,
        what: str,
        memory: Memory,
        regions: Iterable[Region],
        at: "Instruction | None",
        *,
        write: bool,
        cached: bool = False,
    ) -> None:
        """An access that is no tile command. With no packet, the calling Python line is blamed."""

    def copy(self, agent: str, target: Bytes, source: Bytes) -> None:
        """A transfer between buffers that the agent reaches without an address space."""

    def scalar(self, thread: "Thread", region: Region, stored: int | None) -> None:
        """A load, or a store that a poll may wait for."""

    def added(self, agent: str, memory: Memory, address: int, total: int) -> None:
        """An atomic add has brought a word to `total`. A poll follows all that it needs."""

    def polled(self, thread: "Thread", address: int, value: int) -> None:
        """A wait for a word to reach `value` has ended."""

    def flush(self, agent: str, region: Region | None) -> None:
        """The device's data cache writes back and drops a range, or everything."""

    def hand_over(self, memory: Memory) -> None:
        """A new block gets these scratchpads, and may not count on what the last one left."""

    def allot(self, thread: "Thread", name: str, region: Region, confines: bool) -> None:
        """The ALLOT packet."""

    # Misuse.

    def refused(self, thread: "Thread", item: object, why: str) -> None:
        """A queue has turned `item` down. That is reported if the program does not notice."""

    def accepted(self, item: object) -> None:
        """A queue that has refused something takes `item`."""

    def report(self, kind: str, message: str, *blamed: "Ticket | Instruction | None") -> None:
        """A finding of the family's own, such as an `unconsumed-signal`."""

    def retired(self, agent: str, job: int) -> None:
        """The job ends with what `agent` has seen, and all its agents go on as those of `job`."""

    def end(self, fault: Fault | None = None) -> None:
        """The job is over, well or badly. Calls after the first do nothing."""


class DeviceProbe(Protocol):
    def begin(self, dev: str, queue: str, job: int, wait_for: Callable[[str], str]) -> JobProbe:
        """A job starts. `wait_for(agent)` says how one waits for that agent, as "a pop"."""
