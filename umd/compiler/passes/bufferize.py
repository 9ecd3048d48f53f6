"""Turns values into buffers that are updated in place.

The front end gives each value a variable of its own, and ends a loop or a branch by moving values
into the variables that leave it. Where the two can share storage, the move goes. That is also what
lets an accumulator stay in the matrix unit.
"""

import attrs

from accelemu.umd.compiler.ir import walk
from accelemu.umd.compiler.ir.liveness import Usage, usages
from accelemu.umd.compiler.ir.nodes import REDUCTIONS, VECTOR_OPS, Function, Op, Ref
from accelemu.umd.compiler.manager import Context


def bufferize(function: Function, context: Context) -> None:
    while pair := _coalescible(function):
        gone, kept = pair
        if len(gone) < len(kept):  # The shorter is nearer to the user's own name.
            gone, kept = kept, gone
        function.body = walk.rewrite_ops(
            walk.rename(function.body, gone, kept),
            lambda op: [] if op.name == "move" and op.args == (op.dst,) else [op],
        )
        del function.buffers[gone]


def in_place(function: Function, op: Op, name: str) -> bool:
    """Whether `op` may write its result over its operand `name`."""
    if op.name == "dot":
        return all(ref.name != name for ref in op.reads[:2]) and op.reads[2:] == [Ref(name)]
    own = [ref for ref in op.reads if ref.name == name and isinstance(ref, Ref)]
    return (
        op.name in VECTOR_OPS
        and op.name not in REDUCTIONS
        and all(not ref.transposed and not ref.part for ref in own)
        and all(function.shape(ref) == function.shape(op.writes[0]) for ref in own)
    )


def _coalescible(function: Function) -> tuple[str, str] | None:
    used = usages(function.body)
    for op in reversed(list(walk.ops(function.body))):
        match op:
            case Op("move", Ref(kept), [Ref(gone, False)]) if gone != kept:
                alike = attrs.evolve(function.buffers[gone], name=kept) == function.buffers[kept]
                if alike and _apart(function, op, used[gone], used[kept]):
                    return gone, kept
    return None


def _apart(function: Function, move: Op, source: Usage, variable: Usage) -> bool:
    """Whether `variable` is idle from the source's birth to the move, and then stays as it is."""
    at = next(access for access in source.accesses if access.op is move)
    if len(at.path) != source.depth + 1 or source.carried:
        return False
    (born, dies), moved = source.lifetime, at.path[-1].first
    if any(access.writes and access.path[-1].first > moved for access in source.accesses):
        return False
    for access in variable.accesses:
        position = access.path[-1].first
        if moved < position <= dies and access.writes:
            return False
        if born <= position < moved:
            first = position == born and not access.writes
            if not (first and in_place(function, access.op, access.operand.name)):
                return False
    return True
