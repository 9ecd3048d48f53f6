"""The log that llama.cpp's Hexagon backend prints under `GGML_HEXAGON_PROFILE` (PROF-1 to 5).

A batch becomes a job, and its ops the work of an engine called `ops`. Trace events, where there are
any, become the work of the HMX, the HVX threads and their DMA rings. All times come from the DSP's
cycle counter, at the rate that each batch reports; the log has nothing of the host's side.
"""

import bisect
import itertools
import re
from collections import Counter, defaultdict, deque
from collections.abc import Iterator
from typing import Any, NamedTuple

import attrs

from accelemu.tools.trace.formats import Record
from accelemu.tools.trace.model import Source
from accelemu.uapi.clock import NS, US
from accelemu.uapi.errors import InputError

NAME = "llama.cpp Hexagon profile"

_N = r"(\d{1,20})"
_LINE = re.compile(r"ggml-hex: (\S+) (profile-op|trace-evt) ")
_OP = re.compile(rf"([^|:\s]+)[|:](.*)\busec {_N} (?:op-)?cycles {_N}(?: start {_N} mhz)?")
_EVENT = re.compile(rf"(\w+): thread {_N} info {_N} (start|stop) {_N}")
_WRAP = 1 << 32
_HMX_THREAD = 10
_STALLS = {"L2FLUSH": "cache", "INIT": "reconfiguration", "BUFF": "reconfiguration"}


class _Span(NamedTuple):
    """In cycles from the start of the batch."""

    start: int
    end: int
    name: str
    label: str = ""
    vtcm: int = 0


@attrs.define
class _Batch:
    session: str
    start: int
    """The cycle counter, which has 64 bits here and 32 on the other lines."""
    cycles: int = 0
    usec: int = 0
    op_count: int | None = None
    """None if the log lacks its OPBATCH line."""
    event_count: int = 0
    ops: list[_Span] = attrs.Factory(list)
    marks: dict[int, list[tuple[int, str, str, bool]]] = attrs.Factory(lambda: defaultdict(list))
    """By thread: offset, name, info, and whether it is a start."""
    time: int = 0
    period: float = NS

    def offset(self, counter: int, after: int) -> int:
        """Of a 32-bit reading that follows the offset `after`, or only just precedes it."""
        slack = _WRAP >> 6
        return after + (counter - self.start - after + slack) % _WRAP - slack

    def at(self, offset: int) -> int:
        return max(0, self.time + round(offset * self.period))


def recognise(line: str) -> bool:
    return _LINE.search(line) is not None


def read(lines: Iterator[str], source: Source) -> Iterator[Record]:
    log = _Log()
    for line in lines:
        if found := _LINE.search(line):
            log.take(found[1], found[2], line[found.end() :])
    if not log.batches:
        raise InputError(f"{source.name}: this is a llama.cpp log, but it has no whole profile-op")
    _place(log.batches)
    records = [
        record for job, batch in enumerate(log.batches, 1) for record in log.tell(job, batch)
    ]
    engines = [
        {"t": 0, "ev": "engine_add", "dev": dev, "engine": engine, "kind": kind}
        for dev, kind, engine in sorted(log.engines)
    ]
    source.notes += [f"{count:,} {flaw}" for flaw, count in log.flaws.items() if count]
    if any(kind == "dma" for _, kind, _ in log.engines):
        source.notes.append("a DMA lasts until its pop here, so its busy time is overstated")
    return itertools.chain(engines, sorted(records, key=lambda record: record["t"]))


class _Log:
    def __init__(self) -> None:
        self.batches: list[_Batch] = []
        self.engines: set[tuple[str, str, str]] = set()
        self.flaws: Counter[str] = Counter()
        self._current: dict[str, _Batch] = {}

    def take(self, session: str, kind: str, text: str) -> None:
        cut = not text.endswith("\n")
        if kind == "trace-evt" and (event := _EVENT.match(text)):
            self._take_event(session, event, cut)
        elif kind == "profile-op" and (op := _OP.match(text)) and (op[5] or not cut):
            self._take_op(session, op)
        elif not cut:
            self.flaws["damaged lines skipped"] += 1

    def _take_op(self, session: str, found: re.Match[str]) -> None:
        name, fields, usec, cycles = found[1], found[2].split("|"), int(found[3]), int(found[4])
        batch = self._current.get(session)
        start = int(found[5]) if found[5] else batch.start + batch.cycles if batch else 0
        if name == "OPBATCH":
            count = re.search(rf"n-ops {_N}", found[2])
            events = re.search(r"evt-cnt ([\d, ]+)", found[2])
            batch = self._open(_Batch(session, start, cycles, usec, int(count[1]) if count else 0))
            batch.event_count = sum(map(int, re.findall(_N, events[1]))) if events else 0
            return
        after = batch.ops[-1].end if batch and batch.ops else 0
        offset = batch.offset(start, after) if batch and found[5] else after
        if batch is None or (len(batch.ops) == batch.op_count and offset >= batch.cycles):
            batch, offset = self._open(_Batch(session, start)), 0
        vtcm = re.search(rf"vtcm {_N}", found[2])
        label = " ".join(field.strip() for field in fields[:3] if field.strip("- "))
        batch.ops.append(_Span(offset, offset + cycles, name, label, int(vtcm[1]) if vtcm else 0))
        if batch.op_count is None:
            batch.cycles = offset + cycles
            batch.period = usec * US / cycles if usec and cycles else batch.period

    def _take_event(self, session: str, found: re.Match[str], cut: bool) -> None:
        batch = self._current.get(session)
        if batch is None:
            self.flaws["trace events before the first op skipped"] += 1
            return
        marks = batch.marks[int(found[2])]
        offset = batch.offset(int(found[5]), marks[-1][0] if marks else 0)
        if not cut or 0 <= offset <= batch.cycles:
            marks.append((offset, found[1], found[3], found[4] == "start"))

    def _open(self, batch: _Batch) -> _Batch:
        self.batches.append(batch)
        self._current[batch.session] = batch
        return batch

    def tell(self, job: int, batch: _Batch) -> Iterator[Record]:
        def record(offset: int, event: str, **fields: Any) -> Record:
            return {"t": batch.at(offset), "ev": event, "dev": batch.session, "job": job, **fields}

        def work(engine: str, kind: str, thread: str, span: _Span, queued: int) -> Record:
            self.engines.add((batch.session, kind, engine))
            times = {"queued": batch.at(queued), "start": batch.at(span.start)}
            names = {"engine": engine, "op": span.name, "label": span.label, "thread": thread}
            return record(span.end, "engine_op", **names, **times, scratch_top=span.vtcm)

        place = {"ring": "dspqueue", "entity": batch.session}
        if batch.op_count is not None:
            self.flaws["ops have no line"] += max(0, batch.op_count - len(batch.ops))
            seen = sum(map(len, batch.marks.values()))
            self.flaws["trace events were dropped"] += max(0, batch.event_count - seen)
            yield record(0, "drm_sched_job_queue", **place)
        yield record(0, "drm_sched_job_run", **place)
        yield record(0, "job_start", **place)
        yield from (work("ops", "control", "main", op, op.start) for op in batch.ops)
        starts = [op.start for op in batch.ops]
        for number, marks in sorted(batch.marks.items()):
            thread, kind = (
                ("hmx", "matrix") if number == _HMX_THREAD else (f"hvx{number}", "vector")
            )
            transfers: list[_Span] = []
            compute: list[_Span] = []
            for span in self._pair(marks):
                op = batch.ops[max(0, bisect.bisect(starts, span.start) - 1)] if starts else None
                span = span._replace(label=f"{op.name} {span.label}" if op else span.label)
                if span.name in _STALLS:
                    why = {"cause": _STALLS[span.name], "on": span.name}
                    yield record(
                        span.end, "stall", thread=thread, start=batch.at(span.start), **why
                    )
                else:
                    (transfers if span.name == "DMA" else compute).append(span)
            yield from (work(thread, kind, thread, s, s.start) for s in _innermost(compute))
            free = -_WRAP  # A ring moves one transfer at a time, and each ends at its pop (PROF-5).
            for span in sorted(transfers, key=lambda span: span.end):
                moving = span._replace(start=max(span.start, free))
                yield work(f"dma{number}", "dma", thread, moving, span.start)
                free = span.end
        yield record(batch.cycles, "job_end", **place)
        yield record(batch.cycles, "drm_sched_job_done", **place)

    def _pair(self, marks: list[tuple[int, str, str, bool]]) -> Iterator[_Span]:
        opened: dict[tuple[str, str], deque[int]] = defaultdict(deque)
        unpaired = 0
        for offset, name, info, starts in marks:
            if starts:
                opened[name, info].append(offset)
            elif opened[name, info]:
                start = opened[name, info].popleft()
                yield _Span(start, max(start, offset), name, f"#{info}")
            else:
                unpaired += 1
        self.flaws["trace events lack their start or stop"] += unpaired + sum(
            map(len, opened.values())
        )


def _innermost(spans: list[_Span]) -> Iterator[_Span]:
    """Cut nested events into pieces that do not overlap: a thread does one thing at a time."""
    stack: list[_Span] = []
    now = 0
    last = _Span(max((span.end for span in spans), default=0), 0, "")
    for span in [*sorted(spans, key=lambda span: (span.start, -span.end)), last]:
        while stack and now < span.start:
            end = min(stack[-1].end, span.start)
            if end > now:
                yield stack[-1]._replace(start=now, end=end)
                now = end
            if stack[-1].end <= now:
                stack.pop()
        stack.append(span)
        now = span.start


def _place(batches: list[_Batch]) -> None:
    """Turn cycles into time. Sessions share the counter, but may report out of order."""
    free: dict[str, int] = {}
    previous = None
    for batch in batches:
        if batch.usec and batch.cycles:
            batch.period = batch.usec * US / batch.cycles
        elif previous is not None and batch.op_count is not None:
            batch.period = previous.period
        if previous is not None:
            gap = batch.start - previous.start - previous.cycles
            if min(batch.start, previous.start) < _WRAP:
                slack = _WRAP >> (6 if batch.session == previous.session else 1)
                gap = (gap + slack) % _WRAP - slack
            batch.time = previous.time + round((previous.cycles + gap) * previous.period)
            batch.time = max(batch.time, free.get(batch.session, batch.time))
        free[batch.session] = batch.time + round(batch.cycles * batch.period)
        previous = batch
    origin = min(batch.time for batch in batches)
    for batch in batches:
        batch.time -= origin
