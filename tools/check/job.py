"""The probe of one running job: its agents, and each of their accesses."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy.typing as npt

from accelemu.firmware.control.decoder import Instruction
from accelemu.firmware.control.thread import Thread
from accelemu.firmware.core import Fault
from accelemu.firmware.engines.memory import OFFSET_MASK, Memory, Port, Scratchpad
from accelemu.firmware.engines.operations import Operation
from accelemu.firmware.engines.region import Region
from accelemu.tools.check import misuse
from accelemu.tools.check.caches import CacheState
from accelemu.tools.check.clocks import Agent, Clock, Point, join
from accelemu.tools.check.memories import BufferState, ScratchpadState
from accelemu.tools.check.regions import end_of, normal
from accelemu.tools.check.shadow import Cell, Event, Site, Touch
from accelemu.tools.text import printable
from accelemu.uapi.cmd.packets import Call
from accelemu.uapi.cmd.tiles import SPACE_SHIFT
from accelemu.uapi.probe import Line, user_line
from accelemu.uapi.structs import Bytes

if TYPE_CHECKING:
    from accelemu.tools.check.host import Checker

_new = tuple.__new__  # Three times as quick as calling a NamedTuple.


class JobRecord:
    """What is kept of a job for as long as one of its accesses is."""

    __slots__ = (
        "dev",
        "id",
        "line",
        "lines",
        "name",
        "order",
        "queue",
        "running",
        "unannounced",
        "wait_for",
    )

    wait_for: Callable[[str], str]

    def __init__(self, dev: str, queue: str, job: int, order: int) -> None:
        self.dev, self.queue, self.id = dev, queue, job
        self.order = order
        """That of its submission, among commands and the host's accesses."""
        self.name = ""
        self.line: Line | None = None
        self.lines: Mapping[int, tuple[Line, ...]] | None = None
        self.running: JobChecker | None = None
        self.unannounced = False
        """Whether it started without having been submitted."""

    def __str__(self) -> str:
        name = f" '{printable(self.name)}'" if self.name else ""
        return f"job {self.id}{name} of {self.queue}" if self.id else self.queue


_Bounds = Mapping[ScratchpadState, tuple[dict[Region, str], Region | None]]
"""The allotments of each scratchpad that has any, and which of them confines commands."""


_Known = tuple[dict[Region, tuple[ScratchpadState, Cell]], ...]
"""The scratchpad cells of one memory's reads and writes, by regions as commands spell them."""
_MOST_KNOWN = 1 << 14


class _Ticket(NamedTuple):
    site: Site
    stamp: Clock
    memory: Memory
    bounds: _Bounds


class JobChecker:
    """Implements `firmware.control.probe.JobProbe`."""

    def __init__(self, checker: "Checker", record: JobRecord, point: Point) -> None:
        self.record = record
        self._scratchpads: dict[Scratchpad, ScratchpadState] = {}
        self._checker = checker
        self._reporter = checker.reporter
        self._point = point
        self._start = point.resolve()
        self._agents: dict[str, Agent] = {}
        self._spaces: dict[tuple[Memory, int], ScratchpadState] = {}
        self._known: dict[Memory, _Known] = defaultdict(lambda: ({}, {}))
        self._bounds: _Bounds = {}
        self._caches: dict[BufferState, CacheState] = {}
        self._dirty_lines: dict[BufferState, npt.NDArray[Any]] = {}
        self._refusals = misuse.Refusals(self._reporter)
        record.running = self

    def release(self, agent: str) -> Clock:
        return (self._agents.get(agent) or self._add_agent(agent)).release()

    def acquire(self, agent: str, stamp: Clock | None) -> None:
        if stamp is not None:
            (self._agents.get(agent) or self._add_agent(agent)).acquire(stamp)

    def run(self, thread: Thread, operation: Operation, *, cached: bool = False) -> None:
        agent = self._agents.get(thread.name) or self._add_agent(thread.name)
        memory = thread.memory
        self._perform(agent, agent.step(), self._site(thread), operation, memory, cached, None)

    def issue(self, thread: Thread) -> _Ticket:
        stamp, memory = self.release(thread.name), thread.memory
        return _new(_Ticket, (self._site(thread), stamp, memory, self._bounds))

    def start(
        self,
        engine: str,
        ticket: _Ticket,
        operation: Operation,
        *,
        cached: bool = False,
        in_order: bool = True,
    ) -> Clock:
        site, stamp, memory, bounds = ticket
        agent = self._agents.get(engine) or self._add_agent(engine)
        agent.acquire(stamp)
        self._perform(agent, agent.step(in_order), site, operation, memory, cached, bounds)
        return agent.release()

    def completed(self, operation: Operation, port: Port) -> None:
        if self._checker.stops.waiting:
            self._checker.stops.completed(operation, port)

    def access(
        self,
        agent: str,
        what: str,
        memory: Memory,
        regions: Iterable[Region],
        at: Instruction | None,
        *,
        write: bool,
        cached: bool = False,
    ) -> None:
        actor = self._agents.get(agent) or self._add_agent(agent)
        site = _new(Site, (next(self._checker.order), self.record, agent, at or user_line(), ""))
        event = _new(Event, (actor.slot, actor.step(), agent, what, site))
        self._touch(actor, event, memory, regions, write, cached, self._bounds, None)

    def copy(self, agent: str, target: Bytes, source: Bytes) -> None:
        actor = self._agents.get(agent) or self._add_agent(agent)
        site = Site(next(self._checker.order), self.record, agent, None, "")
        event = Event(actor.slot, actor.step(), agent, "transfer", site)
        for data, write in ((source, False), (target, True)):
            if data.size and (found := self._checker.buffers.find(data)):
                region = Region(found[1], data.size)
                self._touch_buffer(actor, event, found[0], region, 0, write, False)

    def scalar(self, thread: Thread, region: Region, stored: int | None) -> None:
        agent = self._agents.get(thread.name) or self._add_agent(thread.name)
        write, memory, site = stored is not None, thread.memory, self._site(thread)
        event = Event(agent.slot, agent.step(), agent.name, "store" if write else "load", site)
        misuse.check_scalar(self._reporter, region, site)
        self._touch(agent, event, memory, (region,), write, False, self._bounds, None)
        if stored is not None and (place := self._locate(agent.name, memory, region.address)):
            place[0].words.store(place[1], stored, agent.release())

    def added(self, agent: str, memory: Memory, address: int, total: int) -> None:
        if place := self._locate(agent, memory, address):
            place[0].words.store(place[1], total, self.release(agent), adds=True)

    def polled(self, thread: Thread, address: int, value: int) -> None:
        """It follows the first store that would have ended it, however many more it has seen."""
        misuse.check_scalar(self._reporter, Region(address, 4), self._site(thread))
        if value <= 0 or not (place := self._locate(thread.name, thread.memory, address)):
            return
        state, offset = place
        if (stamp := state.words.reached(offset, value)) is not None:
            self.acquire(thread.name, stamp)
            return
        # An engine wrote it, or else the host, perhaps through a mapping that nobody watches.
        writers = [each.event for each in state.shadow.touches(Region(offset, 4)) if each.writes]
        for event in writers:
            job = event.site.job
            if job is not None and job.running is not None:
                self.acquire(thread.name, job.running.release(event.agent))
            elif job is not None:
                self.acquire(thread.name, self._checker.ended)
        self.acquire(thread.name, self._checker.now())

    def flush(self, agent: str, region: Region | None) -> None:
        if self._caches:
            actor = self._agents.get(agent) or self._add_agent(agent)
            actor.step()
            stamp = actor.release()
            for cache in self._caches.values():
                cache.flush(region, actor.slot, stamp)

    def hand_over(self, memory: Memory) -> None:
        for space in memory.sizes:
            if state := self._scratchpads.get(memory.scratchpad(space << SPACE_SHIFT)):
                state.forget_writes()

    def allot(self, thread: Thread, name: str, region: Region, confines: bool) -> None:
        state = self._scratchpad(thread.memory, region.address, thread.name)
        part = Region(region.address & OFFSET_MASK, region.row_bytes)
        _, own = self._bounds.get(state, (None, None))
        if confines:
            own = part if part.row_bytes else None
        if part.row_bytes:
            state.allot(name, part, own)
        self._bounds = {**self._bounds, state: (state.allotments, own)}

    def refused(self, thread: Thread, item: object, why: str) -> None:
        self._refusals.add(self._site(thread), item, why)

    def accepted(self, item: object) -> None:
        if self._refusals.open:
            self._refusals.mend(item)

    def report(self, kind: str, message: str, *blamed: object) -> None:
        sites = [
            each.site if isinstance(each, _Ticket) else Site(0, self.record, "", _blame(each), "")
            for each in blamed
            if isinstance(each, _Ticket | Instruction)
        ]
        self._reporter.report(kind, message, sites)

    def retired(self, agent: str, job: int) -> None:
        old, checker = self.record, self._checker
        self._point.clock = join(self._point.clock, self.release(agent))
        checker.job_ended(old, self._point)
        self.record, self._point = checker.started(old.dev, old.queue, job, old.wait_for)
        old.running, self.record.running, self.record.lines = None, self, old.lines

    def end(self, fault: Fault | None = None) -> None:
        if self.record.running is not self:
            return
        self.record.running = None
        if fault is None:
            self._refusals.close()
        else:
            at = fault.packet if isinstance(fault.packet, Instruction) else None
            site = Site(0, self.record, "", at, "")
            misuse.report_fault(self._reporter, fault, site, self._checker.unmapped)
        clock = self._point.clock
        for agent in self._agents.values():
            clock = join(clock, agent.release())
            self._checker.slots.give_back(agent)
        self._point.clock = clock
        for buffer in self._caches:
            del buffer.caches[self]
        self._checker.job_ended(self.record, self._point)
        # A context keeps its latest probe, and there may be thousands of contexts.
        for table in (self._scratchpads, self._spaces, self._known, self._caches):
            table.clear()
        self._dirty_lines.clear()

    def _add_agent(self, name: str) -> Agent:
        slots = self._checker.slots
        agent = self._agents[name] = Agent(name, slots, *slots.take(self._start), self._start)
        return agent

    def _site(self, thread: Thread) -> Site:
        at: object = thread.at
        if thread.at is not None and thread.at.packet.__class__ is Call:
            at = _blame(thread.at)
        return _new(Site, (next(self._checker.order), self.record, thread.name, at, thread.label))

    def _perform(
        self,
        agent: Agent,
        count: int,
        site: Site,
        operation: Operation,
        memory: Memory,
        cached: bool,
        bounds: _Bounds | None,
    ) -> None:
        event = _new(Event, (agent.slot, count, agent.name, operation.name, site))
        bounds = self._bounds if bounds is None else bounds
        output = operation.output
        if output[1] and output[2]:  # Otherwise it reads nothing either.
            bits = output[0] | output[3]
            for region in operation.sources:
                bits |= region[0] | region[3]
            self._touch(agent, event, memory, operation.sources, False, cached, bounds, operation)
            self._touch(agent, event, memory, (output,), True, cached, bounds, operation)
            if bits & 3:
                misuse.check_operands(self._reporter, operation.command, site)
        if self._checker.stops.waiting:
            own = {
                key[1]: each.scratchpad for key, each in self._spaces.items() if key[0] is memory
            }
            self._checker.stops.started(operation, event, own)

    def _touch(
        self,
        agent: Agent,
        event: Event,
        memory: Memory,
        regions: Iterable[Region],
        write: bool,
        cached: bool,
        bounds: _Bounds,
        operation: Operation | None,
    ) -> None:
        known = self._known[memory][write]
        for region in regions:
            found = known.get(region)
            if found is None or not found[1].vetted:
                address, row_bytes, rows, stride = region
                if not (row_bytes and rows):
                    continue
                if address <= OFFSET_MASK:
                    for buffer, part, base in self._checker.buffers.pieces(memory.virtual, region):
                        self._touch_buffer(agent, event, buffer, part, base, write, cached)
                    continue
                state = self._scratchpad(memory, address, agent.name)
                part = normal(address & OFFSET_MASK, row_bytes, rows, stride)
                if not (cell := state.shadow.cell(part, write)).vetted:
                    state.vet(cell, event, [] if write else misuse.needed_bytes(operation, region))
                if len(known) == _MOST_KNOWN:
                    known.clear()
                found = known[region] = state, cell
            state, cell = found
            if bounds and state in bounds:
                state.check_bounds(Touch(event, cell.region, write), *bounds[state])
            state.shadow.touch(cell, event, agent.seen)

    def _touch_buffer(
        self,
        agent: Agent,
        event: Event,
        buffer: BufferState,
        region: Region,
        base: int,
        write: bool,
        cached: bool,
    ) -> None:
        if end_of(region) > buffer.used:
            buffer.overrun(Touch(event, region, write))
        if buffer.dirty_lines is not None:
            if buffer not in self._dirty_lines:
                self._dirty_lines[buffer] = buffer.dirty_lines()
            buffer.device_touch(Touch(event, region, write), self._dirty_lines[buffer])
        if cached and buffer not in self._caches:
            cache = CacheState(buffer.name, buffer.size, base, self._reporter)
            self._caches[buffer] = buffer.caches[self] = cache
        for job, cache in buffer.caches.items():
            touch = _new(Touch, (event, region, write))
            (cache.through if cached and job is self else cache.past)(touch, agent)
        buffer.shadow.touch(buffer.shadow.cell(region, write), event, agent.seen)

    def _scratchpad(self, memory: Memory, address: int, agent: str) -> ScratchpadState:
        scratchpad = memory.scratchpad(address)
        if scratchpad not in self._scratchpads:
            self._scratchpads[scratchpad] = ScratchpadState(scratchpad, self._reporter)
            self._checker.stops.used(scratchpad, address >> SPACE_SHIFT, agent)
        state = self._spaces[memory, address >> SPACE_SHIFT] = self._scratchpads[scratchpad]
        return state

    def _locate(
        self, agent: str, memory: Memory, address: int
    ) -> tuple[ScratchpadState | BufferState, int] | None:
        if address > OFFSET_MASK:
            return self._scratchpad(memory, address, agent), address & OFFSET_MASK
        for buffer, part, _ in self._checker.buffers.pieces(memory.virtual, Region(address, 1)):
            return buffer, part.address
        return None


def _blame(at: Instruction) -> Instruction | Line:
    """Inside a Python op, the op's own line."""
    return (user_line() or at) if isinstance(at.packet, Call) else at
