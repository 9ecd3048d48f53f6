"""`accelemu trace summary`: who was busy, who was idle and why, and how long jobs took."""

import itertools
import math
import operator
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

from accelemu.tools.trace import waves
from accelemu.tools.trace.causes import IDLE_CAUSES, Cause
from accelemu.tools.trace.chain import Chains
from accelemu.tools.trace.documents import Document, about, at, us
from accelemu.tools.trace.idle import Idle, Idleness
from accelemu.tools.trace.model import Client, Engine, Job, Op, Partition, Ring, Span
from accelemu.tools.trace.overlap import MOST_LANES, Spans, Window, overlaps, total
from accelemu.tools.trace.reader import bulk_allocation
from accelemu.tools.trace.selection import Selection
from accelemu.tools.trace.spans import length, union

_GBPS = 1000
"""One byte a picosecond."""


def summarise(selection: Selection, chains: Chains | None = None) -> Document:
    with bulk_allocation():
        return _Summary(selection, chains or Chains(selection.run)).document()


class _Summary:
    def __init__(self, selection: Selection, chains: Chains) -> None:
        self._selection = selection
        self._run = selection.run
        self._window = selection.start, selection.end
        self._length = selection.end - selection.start
        self._idleness = Idleness(chains)
        self._loads: dict[tuple[Job, ...], Document] = {}
        self._phases = chains.phases
        self._ops = {engine: selection.ops(engine) for engine in selection.engines}
        self._sweeps = sweeps = Window(*self._window)
        self._busy = {e: sweeps.union([sweeps.spans_of(ops)]) for e, ops in self._ops.items()}

    def document(self) -> Document:
        run, jobs, title = self._run, self._selection.jobs, self._run.title
        rings: dict[Ring, list[Job]] = {}
        clients: dict[Client, list[Job]] = {}
        for job in jobs:
            rings.setdefault(job.ring, []).append(job)
            if job.client is not None:
                clients.setdefault(job.client, []).append(job)
        chosen = set(jobs)
        partitions = [p for p in run.partitions.values() if not chosen.isdisjoint(p.jobs)]
        complete = sum(job.complete for job in jobs)
        return {
            "trace": about(run),
            "window": {
                "start_us": at(run, self._window[0]),
                "end_us": at(run, self._window[1]),
                "length_us": us(self._length),
            },
            "jobs": {
                "total": len(jobs),
                "complete": complete,
                "incomplete": len(jobs) - complete,
                "failed": sum(job.failed for job in jobs),
                **_latencies(jobs),
            },
            "engines": {title(engine): self._engine(engine) for engine in self._ops},
            "overlap": self._overlap(rings),
            "memory": self._memory(list(itertools.chain.from_iterable(self._ops.values()))),
            "rings": {title(ring): self._ring(ring, each) for ring, each in rings.items()},
            "partitions": {title(each): self._partition(each, chosen) for each in partitions},
            "clients": {
                str(client): self._client(client, each) for client, each in clients.items()
            },
            "kernels": waves.kernels(self._selection),
            "incidents": [
                {"at_us": at(run, note.time), "kind": note.kind, "text": note.text}
                for note in run.notes
                if note.kind in ("fault", "hang", "reset", "misuse", "injected")
                and self._selection.in_time(note.time, note.time)
            ],
        }

    def _engine(self, engine: Engine) -> Document:
        busy = total(self._busy[engine])
        return {
            "kind": engine.kind,
            "commands": len(self._ops[engine]),
            **self._busy_and_idle(busy, self._idleness.of_engine(engine, *self._window)),
            **self._memory(self._ops[engine]),
        }

    def _ring(self, ring: Ring, jobs: list[Job]) -> Document:
        busy = self._running(jobs)
        return {
            "policy": ring.policy or None,
            "credit_limit": ring.credit_limit or None,
            "inferred": any(job.inferred for job in jobs),
            **self._busy_and_idle(busy, self._idleness.of_ring(ring, *self._window)),
            **self._load(jobs),
        }

    def _partition(self, partition: Partition, chosen: set[Job]) -> Document:
        jobs = [job for job in dict.fromkeys(partition.jobs) if job in chosen]
        work: defaultdict[str, list[Span]] = defaultdict(list)
        held: defaultdict[str, list[Span]] = defaultdict(list)
        for job in jobs:
            work[job.ring.name] += self._phases.running(job)
        tenures = [each for each in partition.tenures if each.tenant in work]
        for each in tenures:
            held[each.tenant].append((each.start, self._run.end if each.end is None else each.end))
        loads = [(each.start, each.start + each.switch) for each in tenures]
        # A job that was preempted may have gone on in another partition, so take what both cover.
        time = self._time
        busy = sum(time(own) + time(work[n]) - time(own + work[n]) for n, own in held.items())
        return {
            "busy_us": us(busy),
            "busy_fraction": self._share(busy),
            "held_us": us(time(itertools.chain.from_iterable(held.values()))),
            "reconfiguration_us": us(self._time(loads)),
            "switches": sum(bool(self._union([load])) for load in loads),
            "tenants": sorted(work),
            **self._load(jobs),
        }

    def _client(self, client: Client, jobs: list[Job]) -> Document:
        busy = self._running(jobs)
        start, end = self._window
        by_engine: defaultdict[Engine, int] = defaultdict(int)
        for job in jobs:
            for op in job.ops:
                if op.start >= start and op.end <= end:
                    by_engine[op.engine] += op.end - op.start
                else:
                    by_engine[op.engine] += self._time([(op.start, op.end)])
        return {
            "id": client.id,
            "pid": client.pid,
            "name": client.name,
            "busy_us": us(busy),
            "busy_fraction": self._share(busy),
            "engines_us": {
                self._run.title(engine): us(time)
                for engine, time in by_engine.items()
                if engine in self._ops
            },
            **self._load(jobs),
        }

    def _load(self, jobs: list[Job]) -> Document:
        """What rings, partitions and clients all report. They often have the same jobs."""
        if (key := tuple(jobs)) not in self._loads:
            self._loads[key] = self._measure_load(jobs)
        return self._loads[key]

    def _measure_load(self, jobs: list[Job]) -> Document:
        run, (start, end) = self._run, self._window
        known = [job for job in jobs if job.complete or run.exact]
        queued = [
            (job.queued, run.last_seen(job) if job.run is None else job.run)
            for job in known
            if job.queued is not None
        ]
        in_ring = [(job.run, run.last_seen(job)) for job in known if job.run is not None]
        ops = [
            op
            for job in jobs
            for op in job.ops
            if op.end >= start and op.start <= end and op.engine in self._ops
        ]
        return {
            "jobs": len(jobs),
            "queue_depth": self._sweeps.depth(queued),
            "ring_depth": self._sweeps.depth(in_ring),
            **_latencies(jobs),
            **self._memory(ops),
        }

    def _busy_and_idle(self, busy: int, reasons: Idle) -> Document:
        causes = dict.fromkeys(IDLE_CAUSES, 0)
        awaited: Counter[str] = Counter()
        for (cause, on), time in reasons.items():
            causes[cause] += time
            if cause is Cause.CONTROL_BLOCKED:
                awaited[on] += time
        if self._selection.filters.chooses_jobs:
            causes[Cause.OTHER_JOBS] = self._length - busy - sum(causes.values())
        return {
            "busy_us": us(busy),
            "busy_fraction": self._share(busy),
            "idle_us": us(self._length - busy),
            "idle_causes_us": {cause.value: us(time) for cause, time in causes.items()},
            "blocked_on_us": {name: us(time) for name, time in awaited.most_common()},
        }

    def _memory(self, ops: Sequence[Op]) -> Document:
        moved, peak = self._sweeps.traffic(ops)
        return {
            "ddr_bytes": moved,
            "mean_gbps": self._share(moved) * _GBPS,
            "peak_gbps": peak * _GBPS,
            "scratchpad_peak_bytes": max(map(operator.attrgetter("scratch_top"), ops), default=0),
        }

    def _overlap(self, rings: dict[Ring, list[Job]]) -> Document:
        """Rings stand in for engines where the trace has none."""
        title, sweeps = self._run.title, self._sweeps
        lanes: defaultdict[str, list[Spans]] = defaultdict(list)
        kinds: defaultdict[str, list[Spans]] = defaultdict(list)
        for engine, busy in self._busy.items():
            lanes[title(engine)].append(busy)
            kinds[engine.kind or engine.name].append(busy)
        if not self._run.engines:
            for ring, jobs in rings.items():
                running = [span for job in jobs for span in self._phases.running(job)]
                lanes[title(ring)].append(sweeps.spans(running))
        return {"engines": self._combinations(lanes), "kinds": self._combinations(kinds)}

    def _combinations(self, lanes: dict[str, list[Spans]]) -> list[Document] | None:
        """Of the lanes that were ever busy, unless there are too many."""
        unions = {name: self._sweeps.union(parts) for name, parts in lanes.items()}
        unions = {name: spans for name, spans in unions.items() if spans.size}
        if len(unions) > MOST_LANES:
            return None
        found = overlaps(unions)
        return [{"of": list(names), "time_us": us(time)} for names, time in found.items()]

    def _running(self, jobs: Iterable[Job]) -> int:
        return self._time([span for job in jobs for span in self._phases.running(job)])

    def _union(self, spans: Iterable[Span]) -> list[Span]:
        return union(spans, *self._window)

    def _time(self, spans: Iterable[Span]) -> int:
        return length(self._union(spans))

    def _share(self, amount: int) -> float:
        return amount / self._length if self._length else 0.0


def _latencies(jobs: Iterable[Job]) -> Document:
    """Of the jobs whose whole life is known and that ran."""
    totals, waits, runs = [], [], []
    for job in jobs:
        if job.start is not None and job.end is not None and job.complete:
            first = job.first
            totals.append((job.finish or job.end) - first)
            waits.append(job.start - first)
            runs.append(job.end - job.start)
    return {
        "latency_us": _percentiles(totals),
        "wait_us": _percentiles(waits),
        "run_us": _percentiles(runs),
    }


def _percentiles(times: list[int]) -> Document | None:
    """By nearest rank, so each is the time of some job."""
    if not times:
        return None
    times.sort()
    ranks = {"p50": 50, "p90": 90, "p99": 99, "max": 100}
    found = {name: us(times[math.ceil(len(times) * p / 100) - 1]) for name, p in ranks.items()}
    return found | {"mean": us(sum(times) / len(times))}
