"""Puts a graph's schedule in the trace, so that tools can match what the engines did to its ops."""

import contextlib
from collections.abc import Iterator, Sequence

from accelemu.uapi.syscalls import Syscalls
from accelemu.uapi.trace.graph import GraphBegin, GraphEnd, GraphHost, GraphJob, GraphOp
from accelemu.umd.graph.runlist import dependencies
from accelemu.umd.graph.schedule import Action, Op, Schedule

HOST = "host"
"""The resource of an op that the CPU runs."""
_LABEL_BYTES = 32


class Numbering:
    """The ops of a graph's batches, numbered in the order of issue."""

    def __init__(self, *schedules: Schedule) -> None:
        self.schedules = schedules
        self._events: dict[int, list[GraphOp]] = {}
        ops = (op for schedule in schedules for op in schedule.needs)
        self.numbers = {op: number for number, op in enumerate(ops)}

    def label(self, op: Op) -> str:
        """For its commands. A long name keeps its end, which tells it from its neighbours."""
        return f"{op.name}#{self.numbers[op]}".encode()[-_LABEL_BYTES:].decode(errors="ignore")

    def events(self, pid: int) -> list[GraphOp]:
        if pid not in self._events:
            self._events[pid] = list(self._describe(pid))
        return self._events[pid]

    def _describe(self, pid: int) -> Iterator[GraphOp]:
        def listed(ops: Sequence[Op]) -> str:
            return " ".join(str(self.numbers[op]) for op in ops)

        ops = list(self.numbers)
        hazards = dependencies(ops)
        for batch, schedule in enumerate(self.schedules):
            waited: list[Op] = []
            for action, op, _ in schedule.steps:
                if action == Action.WAIT:
                    waited.append(op)
                    continue
                earlier = (ops[at] for at in sorted(hazards[self.numbers[op]]))
                before_batch = [other for other in earlier if other not in schedule.needs]
                yield GraphOp(
                    pid,
                    self.numbers[op],
                    op.name,
                    op.node or op.name,
                    op.kind,
                    batch,
                    op.resource,
                    int(action == Action.LAUNCH),
                    listed([*before_batch, *schedule.needs[op]]),
                    listed(schedule.shares.get(op, ())),
                    " ".join(op.excludes),
                    listed(waited),
                )
                waited = []


class TracedRun:
    def __init__(self, process: Syscalls, numbering: Numbering) -> None:
        self._process, self._numbers = process, numbering.numbers

    def job(self, job: int | None, op: Op | None = None) -> None:
        """The job is all one op's, or else its labels tell. None is the job last queued."""
        if self._process.trace.on:
            number = -1 if op is None else self._numbers[op]
            self._process.trace.emit(GraphJob(self._process.pid, job or 0, number))

    @contextlib.contextmanager
    def on_host(self, op: Op) -> Iterator[None]:
        """The host spends the block on this op, or on waiting for it."""
        process, start = self._process, self._process.clock.now
        yield
        if process.trace.on:
            process.trace.emit(GraphHost(process.pid, self._numbers[op], start))


@contextlib.contextmanager
def traced(process: Syscalls, name: str, graph: Schedule | Numbering) -> Iterator[TracedRun]:
    """Around one run, from its first launch to its last wait."""
    numbering = graph if isinstance(graph, Numbering) else Numbering(graph)
    trace, schedules = process.trace, numbering.schedules
    if trace.on:
        peak = max((each.peak for each in schedules), default=0)
        trace.emit(GraphBegin(process.pid, name, peak, sum(s.spill_bytes for s in schedules)))
        for event in numbering.events(process.pid):
            trace.emit(event)
    try:
        yield TracedRun(process, numbering)
    finally:
        if trace.on:
            trace.emit(GraphEnd(process.pid))
