"""Arithmetic on spans of time, each from its start up to but not including its end."""

import bisect
import operator
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Generic, TypeVar

from accelemu.tools.trace.model import Span

T = TypeVar("T")


class Track(Generic[T]):
    """Labelled spans. Where two overlap, the one that began first keeps the time."""

    __slots__ = ("_ends", "_spans")

    def __init__(self, spans: Iterable[tuple[int, int, T]] = ()) -> None:
        self._spans: list[tuple[int, int, T]] = []
        self._ends: list[int] = []
        for span in sorted(spans, key=operator.itemgetter(0)):
            if self._ends and span[0] < self._ends[-1]:
                span = self._ends[-1], span[1], span[2]
            if span[0] < span[1]:
                self._spans.append(span)
                self._ends.append(span[1])

    def __bool__(self) -> bool:
        return bool(self._ends)

    def end_of(self, time: int) -> int:
        """The end of the span that has `time`, which one must."""
        return self._ends[bisect.bisect_right(self._ends, time)]

    def split(self, start: int, end: int) -> list[tuple[int, int, T | None]]:
        """Pieces that cover `start` to `end` exactly. Those with no label have None."""
        pieces: list[tuple[int, int, T | None]] = []
        spans = self._spans
        for at in range(bisect.bisect_right(self._ends, start), len(spans)):
            low, high, label = spans[at]
            if low >= end or start >= end:
                break
            if low > start:
                pieces.append((start, low, None))
                start = low
            if high > end:
                high = end
            pieces.append((start, high, label))
            start = high
        if start < end:
            pieces.append((start, end, None))
        return pieces

    def tally(self, spans: Sequence[Span], totals: defaultdict[T, int], blank: T) -> None:
        """Add the time of `spans`, which are in order, to the total of each label under them."""
        own, count, uncovered = self._spans, len(self._spans), length(spans)
        at = bisect.bisect_right(self._ends, spans[0][0]) if spans else 0
        for start, end in spans:
            while at < count:
                low, high, label = own[at]
                if low >= end:
                    break
                if high > start:
                    time = (high if high < end else end) - (low if low > start else start)
                    totals[label] += time
                    uncovered -= time
                    if high > end:
                        break
                at += 1
        totals[blank] += uncovered


def union(spans: Iterable[Span], start: int, end: int) -> list[Span]:
    """The time within a window that any of `spans` covers, in order and with none touching."""
    merged: list[Span] = []
    reached = start
    for low, high in sorted(spans):
        if high > end:
            high = end
        if high <= reached or low >= high:
            continue
        if merged and low <= reached:
            merged[-1] = merged[-1][0], high
        else:
            merged.append((low if low > start else start, high))
        reached = high
    return merged


def length(spans: Iterable[Span]) -> int:
    return sum([end - start for start, end in spans])


def common(a: Sequence[Span], b: Sequence[Span]) -> list[Span]:
    """The time that both cover. Each is in order, with no two of its spans overlapping."""
    found = []
    for start, end in a:
        at = bisect.bisect_right(b, start, key=operator.itemgetter(1))
        while at < len(b) and b[at][0] < end:
            found.append((max(start, b[at][0]), min(end, b[at][1])))
            at += 1
    return found
