"""`hmx_queue`: the ring through which the control thread hands jobs to the HMX thread.

The three cursors are kept modulo the capacity, as in the original, because its quirks come from
that: a push checks only for *unfinished* entries, so the write cursor can lap the pop cursor and
completions are lost (HMXQ-4).
"""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeAlias

from accelemu.firmware.control.decoder import Instruction
from accelemu.firmware.control.probe import JobProbe, Stamp, Ticket
from accelemu.firmware.core import Fault
from accelemu.firmware.engines.engine import Origin
from accelemu.firmware.engines.operations import Operation, bind
from accelemu.firmware.hexagon.units import for_hmx
from accelemu.firmware.sim import WaitQueue
from accelemu.uapi.clock import NS
from accelemu.uapi.cmd.packets import Call, Engine, HmxSignal, Matmul, Pop, Signal

if TYPE_CHECKING:
    from accelemu.firmware.hexagon.context import HtpContext

HmxJob: TypeAlias = Matmul | Callable[[], Matmul]
"""A command, or a function that gives one when the worker gets to it (HMXQ-7)."""

_INSIDE_A_FORK = "the HMX queue cannot be used inside a fork-join (WORKQ-6)"
_NOOP, _WAKEUP, _SUSPEND, _KILL = Signal.NOOP, Signal.WAKEUP, Signal.SUSPEND, Signal.KILL


def ring_size(capacity: int) -> int:
    """The power of two that a requested capacity becomes. One slot of it always stays free."""
    return 1 << max(capacity - 1, 0).bit_length()


def _reaches_hmx(block: list[Instruction]) -> bool:
    for at in block:
        if at.engine == Engine.HMX or isinstance(at.packet, Call | HmxSignal):
            return True
        if isinstance(at.packet, Pop) and (at.packet.engine == Engine.HMX or at.operands.registers):
            return True
        if at.body + at.orelse and _reaches_hmx(at.body + at.orelse):
            return True
    return False


class _Entry:
    __slots__ = ("done", "issued", "item", "origin", "stamp", "ticket", "where")

    item: HmxJob | Signal
    done: bool

    # Only for a job.
    issued: int
    origin: Origin
    where: object

    # Only for the checker.
    ticket: Ticket
    stamp: Stamp


class HmxQueue:
    def __init__(self, context: "HtpContext") -> None:
        self._context = context
        self._config = context.units.hmx_config
        self._lock = context.core.hmx_lock
        self.capacity = ring_size(self._config.queue_capacity)
        self._wake = round(self._config.wake_ns * NS)
        self._locking = round(self._config.lock_ns * NS)
        self._program: list[Instruction] | None = None
        self._used = False
        """Whether that program, the latest, can reach the queue."""
        self._ring: dict[int, _Entry] = {}
        self._write = self._read = self._pop = 0
        self._pushed = WaitQueue(context.sim)
        self._finished = WaitQueue(context.sim)
        self._started = self._exited = False
        self._stamp: Stamp = None
        """That of the latest job's end."""

    def __str__(self) -> str:
        state = "whose worker has exited (HMXQ-15)" if self._exited else f"{self.depth} unfinished"
        return f"the oldest entry of the HMX queue, {state}"

    @property
    def depth(self) -> int:
        """Entries that have not finished, the running one included."""
        return (self._write - self._read) % self.capacity

    @property
    def empty(self) -> bool:
        """Whether there is nothing to pop."""
        return self._pop == self._write

    @property
    def locked(self) -> bool:
        """Whether the worker holds the HMX lock."""
        return self._lock.owner is self._context

    def push(self, item: HmxJob | Signal) -> bool:
        """Queue a job or a signal. Never blocks: with the ring full it returns False."""
        context, following = self._context, (self._write + 1) % self.capacity
        if context.work_queue.forked:
            raise Fault(_INSIDE_A_FORK)
        if following == self._read:
            context.take_while_step()  # Retrying without a wait in between would never end.
            if context.probe and context.thread.at:
                why = f"the HMX queue is full, with {self.depth} unfinished entries (HMXQ-3)"
                context.probe.refused(context.thread, item, why)
            return False
        entry = self._ring[self._write] = _Entry()
        entry.item, entry.done = item, False
        if item.__class__ is not Signal:
            entry.issued = next(context.memory.issue_order)
            entry.origin, entry.where = context.thread.origin(), context.thread.at
        if context.probe:
            context.probe.accepted(item)
            entry.ticket = context.thread.at and context.probe.issue(context.thread)
        self._write = following
        if following == self._pop:
            context.report(
                "lost-completion",
                f"{self.capacity} pushes without a pop make the HMX queue look empty (HMXQ-4)",
                context.thread.at,
            )
        if not self._started:
            self._started = True
            context.spawn("the HMX thread", self._work)
        self._pushed.wake_all()
        return True

    async def pop_one(self) -> HmxJob | Signal | None:
        """Wait for the oldest entry and return it, or None at once if there is none."""
        context = self._context
        if context.work_queue.forked:
            raise Fault(_INSIDE_A_FORK)
        if self._pop == self._write:
            return None
        entry = self._ring[self._pop]
        if not entry.done:
            start = context.sim.now
            while not entry.done:
                await self._finished.wait(self)
            context.note_stall(context.thread.name, "pop", context.units.hmx.name, start)
        if context.probe:
            context.probe.acquire(context.thread.name, entry.stamp)
        self._pop = (self._pop + 1) % self.capacity
        return entry.item

    async def pop(self) -> HmxJob | None:
        """As `pop_one`, but passing over signals. A NOOP looks like an empty queue."""
        while isinstance(item := await self.pop_one(), Signal):
            if item == Signal.NOOP:
                return None
        return item

    async def flush(self) -> None:
        """Pop until the queue is empty, or up to a NOOP."""
        while await self.pop_one():
            pass

    async def wait_idle(self) -> None:
        """Wait for every entry to finish, popping none."""
        while self.depth:
            await self._finished.wait(self)

    def is_bystander(self, program: list[Instruction]) -> bool:
        """Whether the worker sleeps, and a batch of `program` would send it nothing of its own."""
        if program is not self._program:
            self._program, self._used = program, _reaches_hmx(program)
        at_rest = self._pop == self._read == self._write and not self._exited
        return at_rest and not (self._used or self._config.poll_ns)

    async def stand_by(self, start: int) -> None:
        """End a batch that began at `start`, as if its WAKEUP and SUSPEND had been pushed.

        With nothing between them they only take time, and waking the worker for that would add a
        fifth to the cost of a small job.
        """
        context, now = self._context, self._context.sim.now
        locked = start + self._wake + self._locking
        await context.sim.sleep(locked - now if now < locked else self._wake)
        context.note_stall(context.thread.name, "pop", context.units.hmx.name, now)

    async def _work(self) -> None:
        context, lock, wake = self._context, self._lock, self._wake
        sim, poll, killed = context.sim, round(self._config.poll_ns * NS), False
        await sim.sleep(wake)
        while self._read != self._write or not killed:
            if self._read == self._write:
                if not poll or not (await self._pushed.wait(None, sim.now + poll) or self.depth):
                    await self._pushed.wait(None, latency=wake)
                continue
            entry = self._ring[self._read]
            item = entry.item
            if item is _SUSPEND:
                lock.release(context)
            elif item is _KILL:
                killed = True
            elif item is not _NOOP:
                if lock.owner is not context:
                    start = sim.now
                    await lock.acquire(context)
                    await sim.sleep(self._locking)
                    context.note_stall(context.units.hmx.name, "lock", "HMX", start)
                if item is not _WAKEUP:
                    await self._run(entry)
            entry.done, entry.stamp = True, self._stamp
            self._read = (self._read + 1) % self.capacity
            self._finished.wake_all()
        self._exited = True

    def _tell(self, probe: JobProbe, entry: _Entry, operation: Operation, asked: Any) -> None:
        """What pads a scale or a bias out to whole tiles only meets other padding, so is unread."""
        padded = operation.sources
        if operation.command != asked:
            operation.sources = bind(asked, self._context.memory).sources
        self._stamp = probe.start(self._context.units.hmx.name, entry.ticket, operation)
        operation.sources = padded

    async def _run(self, entry: _Entry) -> None:
        context, item = self._context, entry.item
        try:
            command = context.call_user(item) if callable(item) else item
            operation = bind(for_hmx(command), context.memory)
            operation.issued = entry.issued
            if context.probe:
                self._tell(context.probe, entry, operation, command)
            await context.work(context.units.run_hmx(operation, entry.origin))
            context.complete(operation, context.memory)
        except Fault as fault:
            fault.locate(entry.where)
            raise
