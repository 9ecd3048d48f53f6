"""The checker of one machine: the host's timeline, the order between jobs, and the buffers.

The host is a single agent. A program's tasks and processes can order one another by means that no
system call shows, such as a `trio.Event`, so what one has waited for counts for them all.
"""

import itertools
from collections.abc import Callable, Collection, Hashable, Iterable
from typing import Any

import numpy.typing as npt

from accelemu.firmware.engines.region import Region
from accelemu.firmware.sim import Simulator
from accelemu.tools.check.buffers import Buffers
from accelemu.tools.check.clocks import HOST, Agent, Clock, Point, Slots, has_seen, join, zeros
from accelemu.tools.check.job import JobChecker, JobRecord
from accelemu.tools.check.memories import BufferState
from accelemu.tools.check.misuse import Unmapped
from accelemu.tools.check.shadow import Event, Site, Touch
from accelemu.tools.check.stops import Stops
from accelemu.tools.check.watched import regions_of, watched
from accelemu.tools.check.wording import Reporter
from accelemu.uapi.probe import Code, Line, user_line
from accelemu.uapi.structs import Bytes

_KEPT_UNMAPS = 256
_KEPT_PROGRAMS = 4096


class Checker:
    """Implements `uapi.probe.HostProbe` and `firmware.control.probe.DeviceProbe`."""

    def __init__(self, sim: Simulator) -> None:
        self.reporter = Reporter(sim)
        self.stops = Stops(sim, self.reporter)
        self.slots = Slots()
        self.buffers = Buffers()
        self.order = itertools.count(1)
        self.unmapped: dict[Hashable, list[Unmapped]] = {}
        """By queue, the latest mappings that its jobs have lost."""
        self._host = Agent("host", self.slots, HOST, 0, zeros(1))
        self._now: Clock | None = None
        self.ended = self.now()
        """Follows every job that has ended."""
        self._pending: dict[tuple[str, str, int], tuple[JobRecord, Point, Clock]] = {}
        """Each job that has not retired, oldest first: its end, and the host at its submission."""
        self._submitted: JobRecord | None = None

    def now(self) -> Clock:
        """The host's stamp."""
        if self._now is None:
            self._now = self._host.release()
        return self._now

    # Order.

    def mark(self, after: Iterable[Point | None] = ()) -> Point:
        return Point(self.now(), after)

    def signal(self, mark: Point) -> None:
        mark.clock = join(mark.clock, self.now())

    def observe(self, mark: Point | None) -> None:
        if mark is not None and not mark.observed:
            mark.observed = True
            self._host.acquire(mark.resolve())
            self._now = None

    def observe_ended(self, marks: Iterable[Point | None]) -> None:
        stack, visited = [mark for mark in marks if mark is not None], set()
        while stack:
            point = stack.pop()
            if not (point.pending or point.observed or point in visited):
                visited.add(point)
                self._host.acquire(point.clock)
                stack += point.after
        self._now = None

    def observed(self, mark: Point | None) -> bool:
        return mark is None or mark.observed

    def submit(self, dev: str, queue: str, job: int, after: Iterable[Point | None]) -> Point:
        record = self._submitted = JobRecord(dev, queue, job, next(self.order))
        end = self.mark(after)
        end.pending = True
        self._pending[dev, queue, job] = record, end, end.clock
        return end

    def retire(self, dev: str, queue: str, job: int) -> None:
        if entry := self._pending.pop((dev, queue, job), None):
            record, end, _ = entry
            end.pending = False
            if record.running is not None:  # It was killed, and its tasks have yet to unwind.
                record.running.end()

    def begin(self, dev: str, queue: str, job: int, wait_for: Callable[[str], str]) -> JobChecker:
        return JobChecker(self, *self.started(dev, queue, job, wait_for))

    def started(
        self, dev: str, queue: str, job: int, wait_for: Callable[[str], str]
    ) -> tuple[JobRecord, Point]:
        if (dev, queue, job) not in self._pending:
            # It came through a user queue, which tells the kernel nothing. See `job_ended`.
            self.submit(dev, queue, job, ())
            self._pending[dev, queue, job][0].unannounced = True
        record, end, _ = self._pending[dev, queue, job]
        record.wait_for = wait_for
        return record, end

    def job_ended(self, record: JobRecord, end: Point) -> None:
        self.ended = join(self.ended, end.clock)
        if record.unannounced:  # The host can read that in the ring's status, unseen.
            self.observe(end)
            self.retire(record.dev, record.queue, record.id)

    # Memory.

    def allocate(self, name: str, data: Bytes) -> None:
        self.buffers.add(data, BufferState(name, data.size, self.reporter, self._is_past))

    def free(self, data: Bytes) -> None:
        if found := self.buffers.find(data):
            self.buffers.remove(found[0])

    def cache(self, data: Bytes, view: Bytes, dirty_lines: Callable[[], npt.NDArray[Any]]) -> None:
        if found := self.buffers.find(data):
            found[0].dirty_lines = dirty_lines
            self.buffers.add(view, found[0])

    def invalidate(self, data: Bytes, start: int, end: int) -> None:
        if found := self.buffers.find(data):
            found[0].invalidate(start, end, self._host.seen)

    def unmap(
        self, data: Bytes, address: int, queues: Collection[Hashable], mark: Point | None
    ) -> None:
        if not (found := self.buffers.find(data)):
            return
        buffer, offset = found
        site = Site(next(self.order), None, "host", user_line(), "")
        for queue in queues:
            lost = self.unmapped.setdefault(queue, [])
            lost.append(Unmapped(address, data.size, buffer.name, site))
            del lost[:-_KEPT_UNMAPS]
        clock = self.now() if mark is None else mark.resolve()
        unmap = Touch(Event(HOST, 0, "host", "unmap", site), Region(offset, data.size), True)
        for touch in buffer.shadow.touches(unmap.region):
            slot, count, _, _, (_, job, *_) = touch.event
            if job is not None and job.queue in queues and not has_seen(clock, slot, count):
                verdict = "a job may still be using the unmapped"
                missing = f"the unmap must wait for {job}"
                self.reporter.conflict(
                    "use-after-unmap", verdict, buffer.name, touch, unmap, missing
                )

    # The runtime.

    def buffer(self, array: npt.NDArray[Any]) -> None:
        if found := self.buffers.find(array):
            found[0].describe(array.nbytes, user_line())

    def watch(self, array: npt.NDArray[Any]) -> npt.NDArray[Any]:
        return watched(array, self._host_access)

    def load(self, code: bytes) -> None:
        if isinstance(code, Code) and code.sections:
            for section in code.sections:
                self.load(section)
        elif isinstance(code, Code):
            lines = self.reporter.lines
            lines[code] = code.lines
            if len(lines) > _KEPT_PROGRAMS:
                del lines[next(iter(lines))]

    def launch(self, job: int, name: str, code: bytes, line: Line | None) -> None:
        record = self._submitted
        if record is not None and record.id == job:
            record.name, record.line, record.lines = name, line, getattr(code, "lines", None)

    def report(self, kind: str, message: str) -> None:
        self.reporter.report(kind, message, [Site(0, None, "host", user_line(), "")])

    def _host_access(self, view: npt.NDArray[Any], write: bool) -> None:
        if not view.size or not (found := self.buffers.find(view)):
            return
        (buffer, offset), host = found, self._host
        site = Site(next(self.order), None, "host", user_line(), "")
        event = Event(HOST, host.step(), "host", "array access", site)
        self._now = None
        for region in regions_of(view, offset):
            touch = Touch(event, region, write)
            if not write:
                buffer.host_read(touch, host.seen)
            else:
                buffer.words.forget(region)
            buffer.shadow.touch(buffer.shadow.cell(region, write), event, host.seen)

    def _is_past(self, event: Event) -> bool:
        """Every job starts after what the host had seen when it submitted the oldest of them."""
        oldest = next(iter(self._pending.values()), None)
        return has_seen(self.now() if oldest is None else oldest[2], event.slot, event.number)
