"""Spill and fill (QNN-3): where more is live than VTCM holds, blocks go to DDR and come back.

A block that has been used within the last `window` ops still counts, even if it is dead, since the
op that used it may then still be running. That is how a wider window comes to cost spills.
"""

import sys
from collections import deque
from collections.abc import Sequence
from typing import NamedTuple

import attrs

from accelemu.umd.graph.runlist import Block, Op

_BYTES_PER_NS = 60
"""For the estimate of a transfer's time."""


class Transfer(NamedTuple):
    """The work of a spill or a fill."""

    block: Block
    home: Block
    """Its place in DDR."""
    fill: bool


class Entry(NamedTuple):
    """An op of the run list."""

    op: Op
    stays: dict[Block, Block]
    """For each of its VTCM blocks, one that stands for this stay, from a fill to the next spill."""


def spill_and_fill(
    ops: Sequence[Op], budget: int | None, window: int
) -> tuple[list[Entry], dict[Block, tuple[int, int]]]:
    """The new run list, and the first and last place in it at which each stay counts.

    With no `budget`, nothing stays from one op to the next.
    """
    spiller = _Spiller(ops, window)
    return spiller.run(budget), spiller.spans


class _Spiller:
    def __init__(self, ops: Sequence[Op], window: int) -> None:
        self.spans: dict[Block, tuple[int, int]] = {}
        self._ops, self._window = ops, window
        self._uses: dict[Block, deque[int]] = {}
        for index, op in enumerate(ops):
            for block in op.tcm_blocks:
                self._uses.setdefault(block, deque()).append(index)
        self._entries: list[Entry] = []
        self._stays: dict[Block, Block] = {}
        self._last_used: dict[Block, int] = {}
        self._dead: deque[Block] = deque()
        self._homes: dict[Block, Block] = {}
        self._writers: dict[Block, Op] = {}
        """Of the blocks that are newer than their homes."""
        self._held = 0

    def run(self, budget: int | None) -> list[Entry]:
        for index, op in enumerate(self._ops):
            blocks = op.tcm_blocks
            self._forget_dead(index - self._window)
            while budget is None and self._stays:
                self._evict(next(iter(self._stays)))
            missing = [block for block in blocks if block not in self._stays]
            needed = sum(block.room for block in missing)
            while (short := self._held + needed - (budget or 0)) > 0:
                if not (victim := self._victim(index, blocks, short)):
                    break
                self._evict(victim)
            for block in sorted(missing, key=lambda block: block not in self._homes):
                self._stays[block] = stay = attrs.evolve(block)
                self.spans[stay] = (len(self._entries), sys.maxsize)
                self._held += block.room
                if block in self._homes:
                    self._transfer(block, op, fill=True)
            self._entries.append(Entry(op, {block: self._stays[block] for block in blocks}))
            self._writers.update((block, op) for block in op.writes if block.tcm)
            for block in blocks:
                self._last_used[block] = self._uses[block].popleft()
                if not self._uses[block]:
                    self._dead.append(block)
        return self._entries

    def _forget_dead(self, before: int) -> None:
        while self._dead and self._last_used[self._dead[0]] < before:
            if (block := self._dead.popleft()) in self._stays:
                self._evict(block)

    def _victim(self, index: int, keep: list[Block], short: int) -> Block | None:
        """The window narrows only if spilling all that is outside it would not be enough."""
        others = [block for block in self._stays if block not in keep]
        cold = [block for block in others if self._last_used[block] < index - self._window]
        dead = [block for block in others if not self._uses[block]]
        if dead and sum(block.room for block in cold) < short:
            return min(dead, key=self._last_used.__getitem__)
        return max(cold or others, key=lambda block: self._uses[block][0], default=None)

    def _evict(self, block: Block) -> None:
        writer = self._writers.pop(block, None)
        if writer and self._uses[block]:
            if block not in self._homes:
                self._homes[block] = attrs.evolve(block, tcm=False)
            self._transfer(block, writer, fill=False)
        stay = self._stays.pop(block)
        self.spans[stay] = (self.spans[stay][0], len(self._entries) - 1)
        self._held -= block.room

    def _transfer(self, block: Block, owner: Op, *, fill: bool) -> None:
        home = self._homes[block]
        source, target = (home, block) if fill else (block, home)
        op = Op(
            f"{block.name}.{'fill' if fill else 'spill'}",
            "dma",
            (source,),
            (target,),
            background=True,
            cost=block.size / _BYTES_PER_NS,
            node=owner.node,
            kind=owner.kind,
            work=Transfer(block, home, fill),
        )
        self._entries.append(Entry(op, {block: self._stays[block]}))
