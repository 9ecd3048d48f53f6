"""The static schedule of one batch, made by QNN's passes in QNN's order (QNN-1 to QNN-5)."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import attrs

from accelemu.uapi.errors import InputError
from accelemu.umd.graph.addresses import Placement, place
from accelemu.umd.graph.reorder import Action, reorder
from accelemu.umd.graph.runlist import Block, Hazards, Op, dependencies, run_list
from accelemu.umd.graph.spill import Entry, Transfer, spill_and_fill

__all__ = ["Action", "Block", "Op", "Schedule", "Step", "schedule"]

_SLACKS = (0, 1 / 32, 1 / 16, 1 / 8, 3 / 16, 1 / 4, 3 / 8, 1 / 2, 1)
"""The shares of VTCM to leave for the gaps between blocks, tried in turn."""


class Step(NamedTuple):
    """What the main thread does next."""

    action: Action
    op: Op
    addresses: Mapping[Block, int] = {}
    """The offset in VTCM of each of the op's blocks."""


@attrs.frozen
class Schedule:
    steps: Sequence[Step]
    needs: Mapping[Op, Sequence[Op]]
    """Every op, in the order of issue, with those that it depends on for data."""
    shares: Mapping[Op, Sequence[Op]] = attrs.Factory(dict)
    """The ops that must end before each starts only because it takes over their addresses."""
    peak: int = 0
    """The bytes of VTCM that its addresses reach."""

    @classmethod
    def of(cls, steps: Sequence[Step], peak: int = 0) -> "Schedule":
        """For steps that something else has put in order."""
        ops = [step.op for step in steps if step.action != Action.WAIT]
        needs = ([ops[at] for at in sorted(earlier)] for earlier in dependencies(ops))
        return cls(steps, dict(zip(ops, needs, strict=True)), peak=peak)

    @property
    def transfers(self) -> list[Transfer]:
        return [op.work for op in self.needs if isinstance(op.work, Transfer)]

    @property
    def spill_bytes(self) -> int:
        """Moved by spills and fills together."""
        return sum(transfer.block.size for transfer in self.transfers)

    def plain_uses(self) -> Iterator[list[Block]]:
        """The DDR blocks of each step. Those of a launch are in use until its wait."""
        for step in self.steps:
            yield [block for block in (*step.op.reads, *step.op.writes) if not block.tcm]


def schedule(
    ops: Sequence[Op], capacity: int, *, window: int = 0, depths: Mapping[str, int] | None = None
) -> Schedule:
    """`ops` are in an order that would be right, and `depths` is what each queue can hold.

    A block keeps its addresses for `window` ops after its last use, as far as `capacity` allows.
    """
    entries, placement = _fit(run_list(ops), capacity, window)
    listed = [entry.op for entry in entries]
    needs, shares = _constraints(entries, placement)
    order = reorder(listed, [a | b for a, b in zip(needs, shares, strict=True)], depths or {})
    addresses = [{b: placement.offsets[stay] for b, stay in e.stays.items()} for e in entries]
    issued = [at for action, at in order if action != Action.WAIT]
    return Schedule(
        [Step(action, listed[at], addresses[at]) for action, at in order],
        {listed[at]: [listed[other] for other in sorted(needs[at])] for at in issued},
        {listed[at]: [listed[other] for other in sorted(shares[at] - needs[at])] for at in issued},
        placement.size,
    )


def _fit(ops: Sequence[Op], capacity: int, window: int) -> tuple[list[Entry], Placement]:
    """The spill pass counts bytes and knows nothing of gaps, so it may have to be run again."""
    for op in ops:
        if (needed := sum(block.room for block in op.tcm_blocks)) > capacity:
            raise InputError(
                f"VTCM overflow: {op.name} needs {needed:,} bytes, and {capacity:,} are available"
            )
    for budget in (*(int(capacity * (1 - slack)) for slack in _SLACKS), None):
        entries, spans = spill_and_fill(ops, budget, window if budget else 0)
        if (placement := place(spans)).size <= capacity:
            return entries, placement
    raise InputError(f"VTCM overflow: no layout of the blocks fits {capacity:,} bytes")


def _constraints(
    entries: Sequence[Entry], placement: Placement
) -> tuple[list[set[int]], list[set[int]]]:
    """For each op, the earlier ones that it needs for their data, and for their addresses."""
    hazards, places = Hazards(), {entry.op: index for index, entry in enumerate(entries)}
    unseen = dict(placement.replaces)
    needs, shares = [], []
    for index, (op, stays) in enumerate(entries):
        fresh = [stay for stay in stays.values() if stay in unseen]
        old = [block for stay in fresh for block in unseen.pop(stay)]
        shares.append({user for block in old for user in hazards.last_users(block)})
        reads, writes = ([stays.get(b, b) for b in blocks] for blocks in (op.reads, op.writes))
        earlier = hazards.access(index, reads, writes + fresh)
        needs.append(earlier | {places[other] for other in op.after})
    return needs, shares
