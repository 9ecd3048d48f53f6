"""What the scheduling passes work on, and the first of them: the run list (QNN-1, QNN-2).

They see only ops and the blocks that those touch. So one set of passes serves the nodes of a graph
and the tile stages of tasks that are being compared with their fusion.
"""

import itertools
from collections.abc import Iterable, Sequence
from typing import Any

import attrs

TCM_ALIGNMENT = 2048


@attrs.define(eq=False)
class Block:
    """Memory that has a size, and as yet no address."""

    name: str
    size: int
    alignment: int = TCM_ALIGNMENT
    tcm: bool = True
    """Whether it is in VTCM. A plain block, in DDR, only orders the ops that touch it."""

    @property
    def room(self) -> int:
        return self.size + -self.size % self.alignment


@attrs.frozen(eq=False)
class Op:
    name: str
    resource: str
    """Where it runs: `hvx`, `hmx` or `dma` on Hexagon."""
    reads: tuple[Block, ...] = ()
    writes: tuple[Block, ...] = ()
    background: bool = False
    """Whether it is one entry of its resource's queue, and so has a launch and a wait."""
    cost: float = 1
    """An estimate of its time in nanoseconds, which guides the reorder."""
    after: tuple["Op", ...] = attrs.field(default=(), repr=False)
    """Earlier ops that it needs, besides those that its blocks show."""
    excludes: tuple[str, ...] = ()
    """The queues that it pushes to and pops by itself, which must be empty first (HMXQ-8)."""
    node: str = ""
    """The node or the task that it is a part of."""
    kind: str = ""
    """What sort of node that is."""
    work: Any = attrs.field(default=None, repr=False)
    """Whatever its emitter needs."""

    @property
    def tcm_blocks(self) -> list[Block]:
        return [block for block in dict.fromkeys((*self.reads, *self.writes)) if block.tcm]


class Hazards:
    """Follows accesses in order, and tells which earlier ones each must wait for."""

    def __init__(self) -> None:
        self._writer: dict[Block, int] = {}
        self._readers: dict[Block, list[int]] = {}

    def access(self, index: int, reads: Sequence[Block], writes: Sequence[Block]) -> set[int]:
        earlier = {self._writer[block] for block in reads if block in self._writer}
        for block in writes:
            earlier.update(self.last_users(block))
        for block in reads:
            self._readers.setdefault(block, []).append(index)
        for block in writes:
            self._writer[block], self._readers[block] = index, []
        return earlier - {index}

    def last_users(self, block: Block) -> list[int]:
        """Those that must end before it may be overwritten."""
        writer = [self._writer[block]] if block in self._writer else []
        return writer + self._readers.get(block, [])


def dependencies(ops: Sequence[Op]) -> list[set[int]]:
    """For each op, the places of the earlier ones that it needs."""
    hazards, places = Hazards(), {op: index for index, op in enumerate(ops)}
    return [
        hazards.access(index, op.reads, op.writes) | {places[other] for other in op.after}
        for index, op in enumerate(ops)
    ]


def run_list(ops: Sequence[Op]) -> list[Op]:
    """The order given, or a depth-first one if that holds less in VTCM.

    Depth first finishes a branch before it starts the next, so it passes from one to another where
    little is live. QNN's own heuristic is not public.
    """
    needs = dependencies(ops)
    needed = set().union(*needs)
    stack = [index for index in reversed(range(len(ops))) if index not in needed]
    order: dict[int, Op] = {}
    while stack:
        index = stack[-1]
        if missing := [other for other in needs[index] if other not in order]:
            stack += sorted(missing, reverse=True)
        else:
            order.setdefault(stack.pop(), ops[index])
    return min(list(ops), list(order.values()), key=most_live)


def lifetimes(uses: Iterable[Iterable[Block]]) -> dict[Block, tuple[int, int]]:
    """The first and last place at which each block is used, in the order of first use."""
    spans: dict[Block, tuple[int, int]] = {}
    for index, blocks in enumerate(uses):
        for block in blocks:
            spans[block] = (spans[block][0] if block in spans else index, index)
    return spans


def most_live(ops: Sequence[Op]) -> int:
    """The most bytes of VTCM that are live at once, if the ops run one by one in this order."""
    changes = [0] * (len(ops) + 1)
    for block, (first, last) in lifetimes(op.tcm_blocks for op in ops).items():
        changes[first] += block.room
        changes[last + 1] -= block.room
    return max(itertools.accumulate(changes))
