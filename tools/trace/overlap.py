"""What ran at the same time: pairs and triples of engines, queue depths, and bytes per second.

Each is a sweep over every span of the run, so it is done in numpy. Times are floats from the start
of the window, which are exact for two hours.
"""

import itertools
from collections.abc import Mapping, Sequence

import numpy as np
import numpy.typing as npt

from accelemu.tools.trace.model import Op, Span

MOST_LANES = 16
"""The most lanes whose combinations are worked out: 680 of them."""

_SLICES = 100


def overlaps(lanes: Mapping[str, Sequence[Span]], start: int) -> dict[tuple[str, ...], int]:
    """For each pair and triple, the time in which all were busy. A lane's spans must not touch."""
    if len(lanes) < 2:
        return {}
    bits = {name: 1 << index for index, name in enumerate(lanes)}
    spans = list(itertools.chain.from_iterable(lanes.values()))
    weights = np.repeat(list(bits.values()), [len(each) for each in lanes.values()])
    times, masks = _sweep(spans, weights, start)
    time_by_mask = np.bincount(masks[:-1], np.diff(times))
    seen = np.flatnonzero(time_by_mask)
    found = {}
    for names in (*itertools.combinations(lanes, 2), *itertools.combinations(lanes, 3)):
        mask = sum(bits[name] for name in names)
        found[names] = round(time_by_mask[seen[seen & mask == mask]].sum())
    return found


def depth(spans: Sequence[Span], start: int, end: int) -> tuple[float, int]:
    """The mean and the greatest number of `spans` that are open in a window."""
    if not spans or end <= start:
        return 0.0, 0
    times, levels = _sweep(spans, np.ones(len(spans), np.int64), start)
    lengths = np.diff(times.clip(0, end - start))
    return float(lengths @ levels[:-1]) / (end - start), int(
        levels[:-1][lengths > 0].max(initial=0)
    )


def traffic(ops: Sequence[Op], start: int, end: int) -> tuple[int, float]:
    """Bytes moved in a window, and bytes a picosecond in its busiest hundredth.

    A command is taken to move its bytes evenly over its time.
    """
    ops = [op for op in ops if op.ddr_bytes and op.end > op.start]
    if not ops or end <= start:
        return 0, 0.0
    rates = np.array([op.ddr_bytes / (op.end - op.start) for op in ops])
    times, levels = _sweep([(op.start, op.end) for op in ops], rates, start)
    moved = np.concatenate(([0.0], np.cumsum(np.diff(times) * levels[:-1])))
    by_slice = np.diff(np.interp(np.linspace(0, end - start, _SLICES + 1), times, moved))
    return round(by_slice.sum()), float(by_slice.max()) * _SLICES / (end - start)


def _sweep(
    spans: Sequence[Span], weights: npt.NDArray[np.generic], start: int
) -> tuple[npt.NDArray[np.float64], npt.NDArray[np.int64]]:
    """Every edge in order, and the sum of the weights of the spans that are open after it."""
    times = np.array([low - start for low, _ in spans] + [high - start for _, high in spans], float)
    # Ends come first at any one time, so that no sum counts a span twice.
    order = np.lexsort((np.arange(len(times)) < len(spans), times))
    return times[order], np.cumsum(np.concatenate((weights, np.negative(weights)))[order])
