"""A pipe: a queue of commands and flags, taken in order, on one engine (ASC-3, ASC-17 to ASC-22).

A matmul on all cores has hundreds of pipes and a million entries, too many for a task switch each.
So a pipe is a state machine that timers and flags advance.
"""

import copy
from collections import deque
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

from accelemu.firmware.ascend.sync import Token
from accelemu.firmware.ascend.work import Work
from accelemu.firmware.control.decoder import Instruction
from accelemu.firmware.core import Fault
from accelemu.firmware.engines.engine import Engine, Origin
from accelemu.firmware.engines.memory import OFFSET_MASK
from accelemu.firmware.engines.operations import Operation
from accelemu.firmware.platform.job_faults import engine_factor
from accelemu.firmware.sim import Timer
from accelemu.uapi.cmd.ascend import SSBUF, VREG

if TYPE_CHECKING:
    from accelemu.firmware.ascend.launch import Launch
    from accelemu.firmware.ascend.scalar import ScalarUnit

RUN, SIGNAL, WAIT, BARRIER = range(4)
"""An entry is (kind, subject, packet, details). The subject is a `Work`, an `Action`, a `Flag` or
nothing. The details are the checker's stamp of the scalar unit, or an `Origin` and a ticket."""

Action = Callable[["Launch", Token], None]


class _Flight(NamedTuple):
    """A command that has started."""

    end: int
    start: int
    operation: Operation
    origin: Origin
    at: Instruction
    signals: list[tuple[Action, Token]]
    """Due at its end."""


_new = tuple.__new__
_NEVER = 1 << 80


class Pipe:
    def __init__(self, unit: "ScalarUnit", engine: Engine) -> None:
        self.name = engine.name
        self.room = f"room in the queue of {engine.name}"
        self.ready = False
        self.queue: deque[tuple[int, Any, Instruction, Any]] = deque()
        self.flights: deque[_Flight] = deque()
        self.watched = False
        """Whether the scalar unit waits for it to move."""
        self._unit = unit
        self._launch = unit.launch
        self._sim = unit.sim
        self._engine = engine
        self._timer = Timer(unit.sim, self._tick)
        self._due = self._free_at = self._last_end = 0

    def stop(self) -> None:
        self._timer.cancel()

    def explain(self) -> str | None:
        if self._free_at == _NEVER:
            return f"engine {self.name} has hung (injected)"
        if not self.queue or self.queue[0][0] != WAIT:
            return None
        _, flag, at, _ = self.queue[0]
        return f"{self.name} waits for {flag}{self._launch.cross.missing(flag)} ({at})"

    def advance(self) -> None:
        queue, flights, launch = self.queue, self.flights, self._launch
        now, probe, due = self._sim.now, launch.probe, 0
        while queue:
            kind, subject, at, details = queue[0]
            if kind == WAIT:
                if not subject.take(launch, self):
                    break
            elif kind == SIGNAL:
                stamps = (details, probe.release(self.name)) if probe else ()
                if flights:
                    flights[-1].signals.append((subject, _new(Token, (at, stamps))))
                else:
                    subject(launch, _new(Token, (at, stamps)))
            elif kind == RUN:
                if self._free_at > now:
                    due = 0 if self._free_at == _NEVER else self._free_at
                    break
                if self._sim.faults.armed and not (subject := self._disturbed(subject)):
                    break
                self._start(subject, at, *details)
            elif flights:
                break
            elif probe:
                probe.acquire(self.name, probe.release(self.name))
            queue.popleft()
            if self.watched:
                self._wake_unit()
        if flights and not 0 < due < flights[0].end:
            due = flights[0].end
        if due and due != self._due:
            self._due = due
            self._timer.start(due - self._sim.now)

    def _disturbed(self, work: Work) -> Work | None:
        """`work` under the injected faults, or None if the engine hangs."""
        factor = engine_factor(self._sim, self._launch.chip.unit.dev, self.name)
        if factor is None:
            self._free_at = _NEVER
            return None
        return work._replace(busy=round(work.busy * factor))

    def _wake_unit(self) -> None:
        self.watched = False
        self._launch.wake(self._unit)

    def _start(self, work: Work, at: Instruction, origin: Origin, ticket: object) -> None:
        _, operation, busy, latency, traffic, in_order = work
        launch, now = self._launch, self._sim.now
        free_at = now + busy
        for region, write in traffic:
            served, stretch = launch.chip.l2.transfer(self._unit.tags(region), region, write, now)
            if launch.writers and not write:
                launch.check_flushed(region, at)
            free_at = max(free_at, served, now + round(busy * stretch))
        self._free_at = free_at
        # Commands overlap, but end in order. The trace shows each from the end of the last.
        start, end = max(now, self._last_end), max(free_at + latency, self._last_end)
        self._last_end = end
        if end > launch.busy_until:
            launch.busy_until = end
        if launch.probe:
            launch.probe.start(self.name, ticket, _in_memory(operation), in_order=in_order)
        if launch.computes:
            operation = self._with_old_bytes(operation, in_order)
        self.flights.append(_new(_Flight, (end, start, operation, origin, at, [])))

    def _with_old_bytes(self, operation: Operation, in_order: bool) -> Operation:
        """What an unfinished command of this core has yet to write is read as it is now."""
        kept = {
            source: self._unit.memory.read(source).copy()
            for pipe in self._unit.pipes.values()
            if pipe.flights and not (in_order and pipe is self)
            for flight in pipe.flights
            for source in operation.sources
            if source.address > OFFSET_MASK and source.near(flight.operation.output)
        }
        if kept:
            operation = copy.copy(operation)
            operation.kept = kept
        return operation

    def _tick(self) -> None:
        launch, flights, sim = self._launch, self.flights, self._sim
        self._due = 0
        try:
            while flights and flights[0].end <= sim.now:
                _, start, operation, origin, at, signals = flights.popleft()
                launch.context.complete(operation, self._unit.memory)
                if sim.trace.on:
                    self._engine.record(
                        operation.name, origin, start, operation.ddr_bytes, operation.scratch_top
                    )
                for action, token in signals:
                    action(launch, token)
        except Fault as fault:
            fault.locate(at)
            launch.fail(fault)
            return
        if self.watched and not (flights or self.queue):
            self._wake_unit()
        launch.wake(self)
        launch.settle()


def _in_memory(operation: Operation) -> Operation:
    """Without its register operands, which the hardware keeps in order."""
    if all(not VREG <= each.address < SSBUF for each in (*operation.sources, operation.output)):
        return operation
    visible = copy.copy(operation)
    visible.sources = [each for each in operation.sources if not VREG <= each.address < SSBUF]
    if VREG <= operation.output.address < SSBUF:
        visible.output = operation.output._replace(address=0, rows=0)
    return visible
