"""Addresses by lifetime (QNN-5): blocks that are never live together may share them."""

import bisect
import heapq
import math
from collections.abc import Mapping
from typing import NamedTuple

from accelemu.umd.graph.runlist import Block


class Placement(NamedTuple):
    offsets: dict[Block, int]
    size: int
    replaces: dict[Block, list[Block]]
    """For each block, those that last had any of its bytes."""


def place(spans: Mapping[Block, tuple[int, int]]) -> Placement:
    """Give each block, in the order of their first uses, the smallest gap that it fits."""
    offsets: dict[Block, int] = {}
    replaces: dict[Block, list[Block]] = {}
    gaps, occupants = _Gaps(), _Occupants()
    live: list[tuple[int, int, int]] = []
    for block, (first, last) in spans.items():
        while live and live[0][0] < first:
            gaps.give_back(*heapq.heappop(live)[1:])
        if not block.room:
            offsets[block], replaces[block] = 0, []
            continue
        offsets[block] = start = gaps.take(block.room, block.alignment)
        heapq.heappush(live, (last, start, start + block.room))
        replaces[block] = occupants.replace(start, start + block.room, block)
    size = max((offset + block.room for block, offset in offsets.items()), default=0)
    return Placement(offsets, size, replaces)


class _Gaps:
    def __init__(self) -> None:
        self._gaps: list[tuple[int, float]] = [(0, math.inf)]

    def take(self, size: int, alignment: int) -> int:
        _, at = min(
            (end - start, at)
            for at, (start, end) in enumerate(self._gaps)
            if start + -start % alignment + size <= end
        )
        start, end = self._gaps[at]
        offset = start + -start % alignment
        rest: list[tuple[int, float]] = [(start, offset), (offset + size, end)]
        self._gaps[at : at + 1] = [gap for gap in rest if gap[0] < gap[1]]
        return offset

    def give_back(self, start: int, end: float) -> None:
        gaps = self._gaps
        at = bisect.bisect(gaps, (start, end))
        if gaps[at][0] == end:
            end = gaps.pop(at)[1]
        if at and gaps[at - 1][1] == start:
            at -= 1
            start = gaps.pop(at)[0]
        gaps.insert(at, (start, end))


class _Occupants:
    """The latest block at each address: `_blocks[i]` from `_starts[i]` up to the next start."""

    def __init__(self) -> None:
        self._starts = [0]
        self._blocks: list[Block | None] = [None]

    def replace(self, start: int, end: int, block: Block) -> list[Block]:
        first, stop = self._cut(start), self._cut(end)
        before = [each for each in self._blocks[first:stop] if each]
        self._starts[first:stop], self._blocks[first:stop] = [start], [block]
        return before

    def _cut(self, address: int) -> int:
        at = bisect.bisect_left(self._starts, address)
        if self._starts[at : at + 1] != [address]:
            self._starts.insert(at, address)
            self._blocks.insert(at, self._blocks[at - 1])
        return at
