"""The runs of graphs in a trace: each op of the schedule, with what the engines did for it."""

import contextlib
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Self

import attrs

from accelemu.tools.trace.formats import Record
from accelemu.tools.trace.model import Source, Span
from accelemu.tools.trace.spans import union
from accelemu.uapi.errors import InputError, did_you_mean
from accelemu.uapi.trace.engine import EngineAdd, EngineOp
from accelemu.uapi.trace.graph import GraphBegin, GraphEnd, GraphHost, GraphJob, GraphOp
from accelemu.uapi.trace.sched import JobQueue
from accelemu.uapi.trace.tracer import EVENT_NAMES, Event, Tracer

HOST = "host"
FOREVER = 1 << 63


@attrs.define(eq=False)
class Work:
    """What engines did under one label."""

    start: int = FOREVER
    """When its first command was issued."""
    end: int = 0
    busy: dict[str, list[Span]] = attrs.Factory(dict)
    """By the kind of engine. Spans may overlap."""
    copying: list[Span] = attrs.Factory(list)
    """The part of that in which an engine other than DMA only moved bytes."""
    ddr_bytes: int = 0
    dev: str = ""

    def add(self, other: "Work") -> None:
        self.start, self.end = min(self.start, other.start), max(self.end, other.end)
        self.ddr_bytes += other.ddr_bytes
        self.copying += other.copying
        self.dev = self.dev or other.dev
        for kind, spans in other.busy.items():
            self.busy.setdefault(kind, []).extend(spans)


@attrs.define(eq=False)
class OpRun:
    """The fields of its `GraphOp`, and its work."""

    number: int
    name: str
    node: str
    kind: str
    batch: int
    resource: str
    background: bool
    needs: list[int]
    shares: list[int]
    excludes: list[str]
    waits: list[int]
    work: Work = attrs.Factory(Work)

    @property
    def ran(self) -> bool:
        return self.work.start <= self.work.end

    @property
    def spans(self) -> list[Span]:
        """When it was running: on the main thread from first to last, or else on its engine."""
        if not self.background:
            return [(self.work.start, self.work.end)] * self.ran
        return merged(span for spans in self.work.busy.values() for span in spans)


@attrs.define(eq=False)
class GraphRun:
    name: str
    vtcm_bytes: int
    spill_bytes: int
    ops: dict[int, OpRun] = attrs.Factory(dict)
    """By number, in the order of issue."""
    jobs: dict[int, int] = attrs.Factory(dict)
    """The op that each is, or -1."""

    @property
    def start(self) -> int:
        return min((op.work.start for op in self.ops.values() if op.ran), default=0)

    @property
    def end(self) -> int:
        return max((op.work.end for op in self.ops.values()), default=0)

    def find(self, name: str) -> list[OpRun]:
        """The ops of a node, or else one op, by its name or as `#number`."""
        ops = list(self.ops.values())
        found = [op for op in ops if op.node == name]
        found = found or [op for op in ops if name in (op.name, f"#{op.number}")]
        if not found:
            names = list(dict.fromkeys(each for op in ops for each in (op.node, op.name)))
            hint = did_you_mean(name, names)
            hint = hint if len(hint) < 400 else "`accelemu trace lint --all` lists them"
            raise InputError(f"{self.name} has no node or op '{name}'; {hint}")
        return found


class GraphRuns:
    """A trace sink. It hands each run, as it ends, to `finished`, or else keeps it in `runs`."""

    def __init__(self, finished: Callable[[GraphRun], None] | None = None) -> None:
        self.runs: list[GraphRun] = []
        self.kinds: dict[tuple[str, str], str] = {}
        """Of each device's engines."""
        self._finished = finished or self.runs.append
        self._open: dict[int, GraphRun] = {}
        self._work: dict[tuple[int, str], Work] = {}
        self._queued: dict[int, int] = {}
        self.handlers: dict[type, Callable[[int, Any], None]] = {
            EngineAdd: self._engine_add,
            EngineOp: self._engine_op,
            JobQueue: self._job_queue,
            GraphBegin: self._begin,
            GraphOp: self._op,
            GraphJob: self._job,
            GraphHost: self._host,
            GraphEnd: self._end,
        }

    @contextlib.contextmanager
    def attached(self, trace: Tracer) -> Iterator[Self]:
        """Listen to a machine that has already booted, for the length of the block."""
        self.kinds = trace.engine_kinds
        trace.attach(self)
        try:
            yield self
        finally:
            if trace.on:
                trace.detach(self)

    def __call__(self, time: int, event: Event) -> None:
        if handler := self.handlers.get(event.__class__):
            handler(time, event)

    def _engine_add(self, _: int, event: EngineAdd) -> None:
        self.kinds[event.dev, event.engine] = event.kind

    def _engine_op(self, time: int, event: EngineOp) -> None:
        if not self._open:
            return
        dev, engine, job, op, label, _, queued, start, ddr_bytes, *_ = event
        if (work := self._work.get((job, label))) is None:
            work = self._work[job, label] = Work(dev=dev)
        work.start, work.end = min(work.start, queued), time
        work.ddr_bytes += ddr_bytes
        kind = self.kinds.get((dev, engine), "vector")
        _extend(work.busy.setdefault(kind, []), start, time)
        if op == "copy" and kind != "dma":
            _extend(work.copying, start, time)

    def _job_queue(self, _: int, event: JobQueue) -> None:
        self._queued[event.pid] = event.job

    def _begin(self, _: int, event: GraphBegin) -> None:
        self._open[event.pid] = GraphRun(event.name, event.vtcm_bytes, event.spill_bytes)

    def _op(self, _: int, event: GraphOp) -> None:
        if run := self._open.get(event.pid):
            needs, shares, waits = (
                [int(word) for word in text.split() if word.isdecimal() and int(word) in run.ops]
                for text in (event.needs, event.shares, event.waits)
            )
            own = event.op, event.name, event.node, event.kind, event.batch, event.resource
            background, excludes = bool(event.background), event.excludes.split()
            run.ops[event.op] = OpRun(*own, background, needs, shares, excludes, waits)

    def _job(self, _: int, event: GraphJob) -> None:
        if run := self._open.get(event.pid):
            run.jobs[event.job or self._queued.get(event.pid, 0)] = event.op

    def _host(self, time: int, event: GraphHost) -> None:
        if not (run := self._open.get(event.pid)) or not (op := run.ops.get(event.op)):
            return
        op.work.start, op.work.end = event.start, time
        if op.resource == HOST:
            op.work.busy[HOST] = [(event.start, time)]
            return
        for key in [key for key, work in self._work.items() if work.start >= event.start]:
            op.work.add(self._work.pop(key))

    def _end(self, _: int, event: GraphEnd) -> None:
        if not (run := self._open.pop(event.pid, None)):
            return
        for job, label in [key for key in self._work if key[0] in run.jobs]:
            work, tag = self._work.pop((job, label)), label.rpartition("#")[2]
            number = int(tag) if run.jobs[job] < 0 and tag.isdecimal() else run.jobs[job]
            if number in run.ops:
                run.ops[number].work.add(work)
        if not self._open:
            self._work.clear()
        self._finished(run)


def choose_run(
    source: Source, records: Iterable[Record], graph: str | None = None, number: int | None = None
) -> GraphRun:
    """Of a file's runs of `graph`, that with this `number`, from 1. By default, the last of all."""
    path = source.name
    names: dict[str, None] = {}
    chosen: list[GraphRun] = []
    count = 0

    def consider(run: GraphRun) -> None:
        nonlocal count
        names[run.name] = None
        if graph in (None, run.name):
            count += 1
            if number in (None, count):
                chosen[:] = [run]

    _replay(records, GraphRuns(consider))
    if not names:
        notes = "".join(f"; {note}" for note in source.notes)
        raise InputError(f"{path}: no graph runs to its end in this trace{notes}")
    if not count:
        raise InputError(f"{path}: no graph is named '{graph}'; {did_you_mean(graph or '', names)}")
    if not chosen:
        raise InputError(f"{path}: --run must be from 1 to {count}, not {number}")
    if count > 1:
        source.notes.append(f"this is run {number or count} of {count}: choose with --run")
    return chosen[0]


def _replay(records: Iterable[Record], sink: GraphRuns) -> None:
    classes: dict[str, Any] = {EVENT_NAMES[cls]: cls for cls in sink.handlers}
    for record in records:
        if (cls := classes.get(record["ev"])) and all(field in record for field in cls._fields):
            sink(record["t"], cls._make(record[field] for field in cls._fields))


def _extend(spans: list[Span], start: int, end: int) -> None:
    """With one that ends last."""
    while spans and spans[-1][1] >= start:
        start = min(start, spans.pop()[0])
    spans.append((start, end))


def merged(spans: Iterable[Span]) -> list[Span]:
    return union(spans, 0, FOREVER)
