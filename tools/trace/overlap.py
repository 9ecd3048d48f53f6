"""What ran at the same time: pairs and triples of engines, queue depths, and bytes per second.

Each is a sweep over every span of the run, so it is done in numpy. Times are floats from the start
of the window, which are exact for two hours.
"""

import itertools
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
import numpy.typing as npt

from accelemu.tools.trace.model import Op, Span

Spans: TypeAlias = npt.NDArray[np.float64]
"""A row of starts above a row of ends."""

MOST_LANES = 16
"""The most lanes whose combinations are worked out: 680 of them."""

_SLICES = 100


class Window:
    def __init__(self, start: int, end: int) -> None:
        self.start = start
        self.length = end - start

    def spans(self, spans: Sequence[Span]) -> Spans:
        start = self.start
        return np.array([[a - start for a, _ in spans], [b - start for _, b in spans]], float)

    def spans_of(self, ops: Sequence[Op]) -> Spans:
        start = self.start
        return np.array([[op.start - start for op in ops], [op.end - start for op in ops]], float)

    def union(self, parts: Iterable[Spans]) -> Spans:
        """The time in the window that any span covers, in order and with none touching."""
        spans = np.hstack([np.empty((2, 0)), *parts]).clip(0, self.length)
        spans = spans[:, spans[0] < spans[1]]
        starts, ends = spans[:, np.argsort(spans[0], kind="stable")]
        ends = np.maximum.accumulate(ends)
        apart = np.ones(len(starts) + 1, bool)
        apart[1:-1] = starts[1:] > ends[:-1]
        return np.array([starts[apart[:-1]], ends[apart[1:]]])

    def depth(self, spans: Sequence[Span]) -> dict[str, float]:
        """The mean and the greatest number of `spans` that are open."""
        if not spans or not self.length:
            return {"mean": 0.0, "max": 0}
        times, levels = _sweep(self.spans(spans), np.ones(len(spans), np.int64))
        lengths = np.diff(times.clip(0, self.length))
        most = int(levels[lengths > 0].max(initial=0))
        return {"mean": float((lengths * levels).sum()) / self.length, "max": most}

    def traffic(self, ops: Sequence[Op]) -> tuple[int, float]:
        """Bytes moved, and bytes a picosecond in the busiest hundredth of the window.

        A command is taken to move its bytes evenly over its time.
        """
        ops = [op for op in ops if op.ddr_bytes and op.end > op.start]
        if not ops or not self.length:
            return 0, 0.0
        rates = np.array([op.ddr_bytes / (op.end - op.start) for op in ops])
        times, levels = _sweep(self.spans_of(ops), rates)
        moved = np.concatenate(([0.0], np.cumsum(np.diff(times) * levels)))
        by_slice = np.diff(
            np.interp(np.linspace(0.0, float(self.length), _SLICES + 1), times, moved)
        )
        return round(by_slice.sum()), float(by_slice.max()) * _SLICES / self.length


def total(spans: Spans) -> int:
    return round(float((spans[1] - spans[0]).sum()))


def overlaps(lanes: Mapping[str, Spans]) -> dict[tuple[str, ...], int]:
    """For each pair and triple, the time in which all were busy. Each lane must be a union."""
    if len(lanes) < 2:
        return {}
    bits = {name: 1 << index for index, name in enumerate(lanes)}
    weights = np.repeat(list(bits.values()), [each.shape[1] for each in lanes.values()])
    times, masks = _sweep(np.hstack(list(lanes.values())), weights)
    time_by_mask = np.bincount(masks, np.diff(times))
    seen = np.flatnonzero(time_by_mask)
    found = {}
    for names in (*itertools.combinations(lanes, 2), *itertools.combinations(lanes, 3)):
        mask = sum(bits[name] for name in names)
        found[names] = round(time_by_mask[seen[seen & mask == mask]].sum())
    return found


def _sweep(spans: Spans, weights: npt.NDArray[Any]) -> tuple[npt.NDArray[Any], npt.NDArray[Any]]:
    """Every edge in order, and between each two the sum of the weights of the open spans."""
    times = spans.ravel()
    order = np.argsort(times, kind="stable")
    return times[order], np.cumsum(np.concatenate((weights, -weights))[order])[:-1]
