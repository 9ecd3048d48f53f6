"""The linting profile of a graph's run, from what its engines did (QNN-6)."""

import bisect
from collections.abc import Iterable, Sequence

import attrs

from accelemu.tools.trace.graphs import GraphRun, OpRun, merged
from accelemu.tools.trace.model import Source, Span
from accelemu.tools.trace.spans import common, length
from accelemu.uapi.clock import US

RESOURCE_BITS = {"HVX": 1, "HMX": 2, "DMA": 4}
_RESOURCES = {"vector": "HVX", "matrix": "HMX", "dma": "DMA"}
_NANOSECONDS = 1000
"""As a clock in MHz, for a device whose profile has none."""


@attrs.define
class LintNode:
    name: str
    id: int
    cycles: int = 0
    """On the main thread."""
    wait: int = 0
    overlap: int = 0
    wait_overlap: int = 0
    resources: list[str] = attrs.Factory(list)
    beside: list[str] = attrs.Factory(list)
    """The background ops that ran while it did, on the main thread or on HMX."""
    beside_wait: list[str] = attrs.Factory(list)
    """Those that ran during its wait, while HMX was idle too."""

    @property
    def mask(self) -> int:
        return sum(RESOURCE_BITS.get(name, 0) for name in self.resources)


@attrs.define
class Lint:
    name: str
    cycles: int
    nodes: list[LintNode]
    unit: str = "cycles"
    notes: list[str] = attrs.Factory(list)


def clock_of(source: Source) -> float | None:
    """The device's clock in MHz, if the trace's header has one that cannot be mistaken."""
    try:
        clocks = {
            figure["value"]
            for profile in source.header["profiles"]
            for key, figure in profile["figures"].items()
            if key.endswith(".clock_mhz")
        }
    except (KeyError, TypeError, AttributeError):
        return None
    clock = clocks.pop() if len(clocks) == 1 else None
    return clock if isinstance(clock, int | float) and 0 < clock < 1e6 else None


def lint(run: GraphRun, clock_mhz: float | None, *, by_op: bool = False) -> Lint:
    """A row for each node, or with `by_op` for each op that the nodes were lowered to."""
    background = _Background(run.ops.values())
    nodes: dict[str | int, LintNode] = {}

    def row(op: OpRun) -> LintNode:
        fresh = LintNode(op.name if by_op else op.node, op.number)
        return nodes.setdefault(op.number if by_op else op.node, fresh)

    def wait(op: OpRun, span: Span, awaited: Iterable[int]) -> None:
        node, awaited, running = row(op), set(awaited), background.during(span)
        node.wait += span[1] - span[0]
        node.wait_overlap += _time(running, but=awaited)
        matrix = merged(s for other, spans in running.items() if _on_hmx(other) for s in spans)
        for other, spans in running.items():
            if length(spans) > length(common(spans, matrix)):
                node.beside_wait.append(other.name)

    now, awaited = run.start, list[int]()
    for op in run.ops.values():
        node = row(op)
        node.resources += [_RESOURCES[kind] for kind in op.work.busy if kind in _RESOURCES]
        awaited += op.waits
        if op.ran and not op.background:
            start = max(op.work.start, now)
            wait(op, (now, start), awaited)
            now, awaited = max(op.work.end, now), []
            running = background.during((start, now))
            node.cycles += now - start
            node.overlap += _time(running)
            node.beside += [other.name for other in running]
        elif _on_hmx(op):
            others = (other for span in op.spans for other in background.during(span))
            node.beside += [other.name for other in others if other is not op]
    if now < run.end:  # The main thread ends by waiting for all that is left.
        wait(max(run.ops.values(), key=lambda op: op.work.end), (now, run.end), run.ops)

    def scaled(time: int) -> int:
        return round(time * (clock_mhz or _NANOSECONDS) / US)

    for node in nodes.values():
        times = node.cycles, node.wait, node.overlap, node.wait_overlap
        node.cycles, node.wait, node.overlap, node.wait_overlap = map(scaled, times)
        node.resources = [name for name in RESOURCE_BITS if name in node.resources]
        node.beside = list(dict.fromkeys(node.beside))
        node.beside_wait = list(dict.fromkeys(node.beside_wait))
    unit = "cycles" if clock_mhz else "ns"
    return Lint(run.name, scaled(run.end - run.start), list(nodes.values()), unit)


def overlapped_time(run: GraphRun) -> int:
    """For how long two ops or more were running."""
    reached, doubled = 0, []
    for start, end in sorted(span for op in run.ops.values() for span in op.spans):
        doubled.append((start, min(end, reached)))
        reached = max(reached, end)
    return length(merged(doubled))


class _Background:
    """Finds the background ops that ran in a span of time."""

    def __init__(self, ops: Iterable[OpRun]) -> None:
        spans = ((span, op) for op in ops if op.background for span in op.spans)
        self._spans = sorted(spans, key=lambda each: each[0])
        self._longest = max((end - start for (start, end), _ in self._spans), default=0)

    def during(self, span: Span) -> dict[OpRun, list[Span]]:
        first, stop = (
            bisect.bisect_left(self._spans, time, key=lambda each: each[0][0])
            for time in (span[0] - self._longest, span[1])
        )
        found: dict[OpRun, list[Span]] = {}
        for (start, end), op in self._spans[first:stop]:
            if (part := (max(start, span[0]), min(end, span[1])))[0] < part[1]:
                found.setdefault(op, []).append(part)
        return found


def _on_hmx(op: OpRun) -> bool:
    return op.background and op.resource == "hmx"


def _time(running: dict[OpRun, list[Span]], but: Sequence[int] | set[int] = ()) -> int:
    """A union, not a sum."""
    return length(merged(s for op, spans in running.items() if op.number not in but for s in spans))
