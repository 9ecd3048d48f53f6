"""A run as a viewer draws it: nested tracks of slices and counters, and arrows between slices.

The Perfetto export and the HTML report both draw this, so they agree. A queue's track shows only
the job at its head, since that is the one that the scheduler looks at, and a counter has the rest:
a backlog of ten thousand jobs takes two rows and not ten thousand.
"""

import errno
import heapq
import itertools
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator

import attrs

from accelemu.tools.trace.causes import Cause, Layer, stall_cause
from accelemu.tools.trace.model import Engine, Fence, Job, Ring
from accelemu.tools.trace.phases import Phases
from accelemu.tools.trace.selection import Selection
from accelemu.tools.trace.waves import by_unit
from accelemu.uapi.clock import SEC

_RATE_BINS = 1000


@attrs.define(eq=False)
class Slice:
    """An instant if it has no length."""

    start: int
    end: int
    name: str
    category: str
    """`ioctl`, `wait`, `queued`, `job`, `hold`, `tenure`, `stall`, `fence`, `error`, or a kind of
    engine."""
    detail: str = ""
    job: Job | None = None
    fence: Fence | None = None


@attrs.define(eq=False)
class Track:
    """A group, a lane of slices, or a counter."""

    name: str
    children: list["Track"] = attrs.Factory(list)
    rows: list[list[Slice]] = attrs.Factory(list)
    """The slices of a row are in order and do not overlap."""
    samples: list[tuple[int, int]] = attrs.Factory(list)
    unit: str = ""

    def walk(self) -> Iterator["Track"]:
        yield self
        for child in self.children:
            yield from child.walk()


class Scene:
    def __init__(self, selection: Selection, phases: Phases | None = None) -> None:
        self.selection, self.run = selection, selection.run
        self.anchors: dict[Job | Fence, Slice] = {}
        """The slice that stands for each job and fence."""
        self._phases = phases or Phases(self.run)
        self._jobs: dict[str, dict[Ring, list[Job]]] = defaultdict(lambda: defaultdict(list))
        for job in selection.jobs:
            self._jobs[job.dev][job.ring].append(job)
        devices = dict.fromkeys([*(engine.dev for engine in selection.engines), *self._jobs])
        groups = [self._host(), self._fences(), *map(self._device, devices)]
        self.tracks = [group for group in groups if group.children]

    def arrows(self) -> Iterator[tuple[Slice, Slice]]:
        """From what was depended on, to the job, array or timeline point that depended on it."""
        for waiter, target in self.anchors.items():
            awaited = waiter.members if isinstance(waiter, Fence) else waiter.dependencies
            if isinstance(waiter, Job) and not awaited:
                awaited = waiter.blocked_on
            for owner in dict.fromkeys(fence.job or fence for fence in awaited):
                if (source := self.anchors.get(owner)) and source is not target:
                    yield source, target

    def _lane(self, name: str, slices: Iterable[Slice]) -> Track:
        in_time = self.selection.in_time
        return Track(name, rows=_pack([each for each in slices if in_time(each.start, each.end)]))

    def _host(self) -> Track:
        run, owned = self.run, self.selection.owned
        calls: dict[int, list[Slice]] = defaultdict(list)
        waits: dict[int, list[Slice]] = defaultdict(list)
        for call in run.calls:
            name, failure = call.name.removeprefix("DRM_IOCTL_"), _errno(call.errno)
            calls[call.pid].append(Slice(call.start, call.end, name, "ioctl", failure))
        for fence in run.fences.values():
            for wait in fence.waits:
                start = (wait.end or 0) if wait.start is None else wait.start
                end = (run.end if run.exact else start) if wait.end is None else wait.end
                name = f"wait for {fence.job or fence}"
                waits[wait.pid].append(Slice(start, end, name, "wait", "", fence.job, fence))
        pids = {*calls, *waits}
        if owned is not None:
            pids &= {job.client.pid for job in owned if job.client}
        lanes = []
        for pid in sorted(pids):
            name = f"{run.processes.get(pid, 'process')} [{pid}]" if pid else "kernel"
            lanes += [self._lane(f"{name} ioctls", calls[pid])]
            lanes += [self._lane(f"{name} waits", waits[pid])]
        return _group("Host", lanes)

    def _device(self, dev: str) -> Track:
        rings = self._jobs[dev]
        jobs = [job for each in rings.values() for job in each]
        engines = [engine for engine in self.selection.engines if engine.dev == dev]
        queued = [(job.queued, job.done if job.killed else job.run, 1) for job in jobs]
        in_flight = [(job.run, job.done, job.credits) for job in jobs if job.scheduled]
        scheduler = [
            *self._queues(jobs),
            self._level("jobs queued", "jobs", queued),
            self._level("credits in flight", "credits", in_flight),
        ]
        lanes = [self._lane(ring.name, self._ring(ring, each)) for ring, each in rings.items()]
        notes = (
            Slice(note.time, note.time, note.kind, "error", note.text)
            for note in self.run.notes
            if note.dev == dev and note.kind != "log"
        )
        return _group(
            dev or "device",
            [
                _group("Scheduler", scheduler),
                _group("Rings", [*lanes, self._lane("incidents", notes)]),
                _group("Waves", self._waves(jobs)),
                _group("Engines", [*map(self._engine, engines), self._traffic(engines)]),
                _group("Stalls", self._stalls(dev)),
                _group("Partitions", self._partitions(dev)),
            ],
        )

    def _queues(self, jobs: list[Job]) -> Iterator[Track]:
        queues: dict[str, list[Slice]] = defaultdict(list)
        for job in jobs:
            name = f"{job.context} ({job.client.name})" if job.client and job.client.name else ""
            queues[name or job.context] += (
                Slice(step.start, step.end, str(job), "queued", step.cause.words, job)
                for step in self._phases(job)
                if step.layer is Layer.SCHEDULER and step.cause is not Cause.ORDER
            )
        return itertools.starmap(self._lane, queues.items())

    def _ring(self, ring: Ring, jobs: list[Job]) -> Iterator[Slice]:
        for job in jobs:
            failed = bool(job.error) or job.killed or job.status not in ("", "ok")
            state = _errno(job.error) or (job.status if failed else "")
            state = state or (job.name if job.complete else "incomplete")
            seen = self.run.last_seen(job) if job.killed or job.run is None else job.run
            for start, end in self._phases.running(job) or [(seen, seen)]:
                piece = Slice(start, end, str(job), "error" if failed else "job", state, job)
                if self.selection.in_time(start, end):
                    self.anchors.setdefault(job, piece)
                yield piece
        for hold in ring.holds:
            if hold.end > hold.start:
                yield Slice(hold.start, hold.end, _HOLDS.get(hold.reason, hold.reason), "hold")

    def _engine(self, engine: Engine) -> Track:
        ops, kind = engine.ops, engine.kind or "control"
        if (owned := self.selection.owned) is not None:
            ops = [op for op in ops if op.job in owned]
        slices = (Slice(op.start, op.end, op.name, kind, op.label, op.job) for op in ops)
        return self._lane(engine.name, slices)

    def _waves(self, jobs: list[Job]) -> Iterator[Track]:
        for unit, placed in by_unit(jobs).items():
            slices = (
                Slice(w.start, w.end, f"workgroup {w.index}", "tenure", f"{w.waves} waves", job)
                for job, w in placed
            )
            yield self._lane(f"{unit} workgroups", slices)
            resident = [(w.start, w.end, w.waves) for _, w in placed]
            yield self._level(f"{unit} resident waves", "waves", resident)

    def _stalls(self, dev: str) -> Iterator[Track]:
        threads: dict[str, list[Slice]] = defaultdict(list)
        owned = self.selection.owned
        for stall in self.run.stalls:
            if stall.dev == dev and (owned is None or stall.job in owned):
                name, words = f"{stall.cause} {stall.on}".strip(), stall_cause(stall.cause).words
                piece = Slice(stall.start, stall.end, name, "stall", words, stall.job)
                threads[stall.thread].append(piece)
        return itertools.starmap(self._lane, sorted(threads.items()))

    def _partitions(self, dev: str) -> Iterator[Track]:
        for partition in self.run.partitions.values():
            if partition.dev == dev:
                tenures = (
                    Slice(t.start, self.run.end if t.end is None else t.end, t.tenant, "tenure")
                    for t in partition.tenures
                )
                yield self._lane(partition.name, tenures)

    def _fences(self) -> Track:
        """Of a job's three fences only *finished* is drawn: its slices show the other two."""
        selection, lanes = self.selection, defaultdict(list)
        jobs = set(selection.jobs)
        everyone = selection.owned is None and not selection.filters.engines
        awaited = {fence for job in jobs for fence in job.dependencies}
        for fence in self.run.fences.values():
            time = fence.created if fence.signaled is None else fence.signaled
            wanted = fence.job in jobs if fence.job else everyone or fence in awaited
            if time is None or not wanted or fence.role not in ("", "finished"):
                continue
            state = _errno(fence.error) or ("not signalled" if fence.signaled is None else "")
            bad = fence.error or (fence.signaled is None and self.run.whole)
            mark = Slice(
                time, time, str(fence), "error" if bad else "fence", state, fence.job, fence
            )
            if selection.in_time(time, time):
                self.anchors[fence] = mark
            name = f"{fence.driver} {fence.timeline}".strip()
            lanes[name or (fence.job.ring.name if fence.job else "unnamed")].append(mark)
        return _group("Fences", itertools.starmap(self._lane, lanes.items()))

    def _level(
        self, name: str, unit: str, spans: Iterable[tuple[int | None, int | None, int]]
    ) -> Track:
        """How much is in progress at each time. A capture's span with one end lost is left out."""
        changes: Counter[int] = Counter()
        for start, end, amount in spans:
            if start is not None and (end is not None or self.run.exact) and start != end:
                changes[start] += amount
                changes[self.run.end if end is None else end] -= amount
        times = sorted(time for time, change in changes.items() if change)
        levels = itertools.accumulate(changes[time] for time in times)
        return Track(name, samples=list(zip(times, levels, strict=True)), unit=unit)

    def _traffic(self, engines: list[Engine]) -> Track:
        """Bytes a second, averaged in bins. A command's bytes are spread evenly over its time."""
        start, end = self.selection.start, self.selection.end
        width = max(1, -((start - end) // _RATE_BINS))
        moved = [0.0] * (_RATE_BINS + 1)
        for op in (op for engine in engines for op in self.selection.ops(engine) if op.ddr_bytes):
            low, high = max(op.start, start) - start, min(op.end, end) - start
            rate = op.ddr_bytes / max(1, op.end - op.start)
            for at in range(low // width, (high - 1) // width + 1):
                moved[at] += rate * (min(high, (at + 1) * width) - max(low, at * width))
        rates = [(start + at * width, round(size * SEC / width)) for at, size in enumerate(moved)]
        samples = [next(same) for _, same in itertools.groupby(rates, lambda sample: sample[1])]
        return Track("DDR traffic", samples=samples if any(moved) else [], unit="B/s")


_HOLDS = {"slots": "waiting for a slot", "switch": "being loaded", "barrier": "at a barrier"}


def _errno(number: int) -> str:
    return errno.errorcode.get(number, f"error {number}") if number else ""


def _group(name: str, tracks: Iterable[Track]) -> Track:
    return Track(name, [track for track in tracks if track.children or track.rows or track.samples])


def _pack(slices: list[Slice]) -> list[list[Slice]]:
    """Each slice goes in the first row that is free."""
    rows: list[list[Slice]] = []
    free: list[int] = []
    taken: list[tuple[int, int]] = []
    for piece in sorted(slices, key=lambda piece: (piece.start, piece.end)):
        while taken and taken[0][0] <= piece.start:
            heapq.heappush(free, heapq.heappop(taken)[1])
        row = heapq.heappop(free) if free else len(rows)
        if row == len(rows):
            rows.append([])
        rows[row].append(piece)
        heapq.heappush(taken, (piece.end, row))
    return rows
