"""InjectBlockSync: cross-core flags for whatever both the cube and the vector cores touch.

A tile that one side writes and the other then uses is a hand-over, with a counter each way: filled
and free. The second is what keeps a fast producer from overrunning its consumer (B3). Both are
counted in the block that holds the hand-over, so no trip count can unbalance them. Anything else
that is shared makes all three cores meet before and after the cube's use of it.
"""

from collections import defaultdict

from accelemu.uapi.cmd.ascend import USER_CROSS_IDS
from accelemu.umd.compiler.backends.ascend.target import VECTOR, core_of, is_mixed
from accelemu.umd.compiler.ir import walk
from accelemu.umd.compiler.ir.liveness import Usage, usages
from accelemu.umd.compiler.ir.nodes import Block, Function, Op, Ref, Statement
from accelemu.umd.compiler.manager import Context

CROSS_SET, CROSS_WAIT, MEET = "ascend.cross_set", "ascend.cross_wait", "ascend.meet"
"""The first two have a `flag`. With `copies_of`, they repeat for each copy of that tile."""
MEETING_FLAG = USER_CROSS_IDS - 1


def repeats(function: Function, op: Op) -> int:
    """How many sets or waits an op stands for."""
    tile = function.buffers.get(op.attributes.get("copies_of", ""))
    return max(tile.copies, 1) if tile else 1


def cross_sync(function: Function, context: Context) -> None:
    _insert(function, MEETING_FLAG)


def meet_at_every_crossing(function: Function, context: Context) -> None:
    _insert(function, 0)


def _insert(function: Function, flags: int) -> None:
    if not is_mixed(function):
        return
    before: dict[int, list[Op]] = defaultdict(list)
    after: dict[int, list[Op]] = defaultdict(list)
    """By the position of a statement."""
    primes: list[Op] = []
    drains: list[Op] = []
    for name, usage in usages(function.body).items():
        accesses = usage.accesses
        if len({core_of(each.op) for each in accesses}) == 1 or not any(a.writes for a in accesses):
            continue
        if name in function.buffers:
            function.update(name, copies=1)
        if name in function.buffers and _is_handover(usage) and len(primes) < flags:
            flag = len(primes)
            producer, first, last = accesses[0], accesses[1], accesses[-1]
            for access, gaps, kind in (
                (producer, before, CROSS_WAIT),
                (producer, after, CROSS_SET),
                (first, before, CROSS_WAIT),
                (last, after, CROSS_SET),
            ):
                op = Op(kind, None, (Ref(name),), {"flag": flag}, access.op.pipe, access.op.where)
                gaps[access.path[usage.depth].first].append(op)
            attributes = {"flag": flag, "copies_of": name}
            primes.append(Op(CROSS_SET, None, (), attributes, last.op.pipe))
            drains.append(Op(CROSS_WAIT, None, (), attributes, producer.op.pipe))
            continue
        for access in accesses:
            if core_of(access.op) != VECTOR:
                for gap in (before[access.path[-1].first], after[access.path[-1].first]):
                    gap += [] if Op(MEET) in gap else [Op(MEET)]

    position = 0

    def weave(block: Block) -> Block:
        nonlocal position
        out: list[Statement] = []
        for statement in block:
            here = position = position + 1
            out += [*before[here], walk.map_children(statement, weave), *after[here]]
        return tuple(out)

    function.body = (*primes, *weave(function.body), *drains)


def _is_handover(usage: Usage) -> bool:
    producer, *others = usage.accesses
    alone = all(core_of(each.op) != core_of(producer.op) for each in others)
    return producer.writes and alone and len(producer.path) == usage.depth + 1
