"""Fuses each run of elementwise ops into one vector function (ASC-36).

A value that is born and dies within the run stays in a register, and takes no room in UB.
"""

import itertools
from collections import Counter

import attrs

from accelemu.umd.compiler.backends.ascend.target import V
from accelemu.umd.compiler.ir import walk
from accelemu.umd.compiler.ir.nodes import (
    REDUCTIONS,
    VECTOR_OPS,
    Block,
    Function,
    Op,
    Ref,
    Statement,
)
from accelemu.umd.compiler.manager import Context


def register_fusion(function: Function, context: Context) -> None:
    file = context.target.scopes["vreg"].memory
    uses, numbers = walk.read(function.body) + walk.written(function.body), itertools.count()

    def lanes(statement: Statement) -> tuple[int, int] | None:
        """The shape of an op that takes element after element, in step with its operands."""
        if not isinstance(statement, Op) or statement.pipe != V:
            return None
        operands = (*statement.reads, *statement.writes)
        plain = all(isinstance(ref, Ref) and not (ref.transposed or ref.part) for ref in operands)
        elementwise = statement.name in VECTOR_OPS and statement.name not in REDUCTIONS
        return function.shape(statement.writes[0]) if elementwise and plain else None

    def fuse(run: list[Op], registers: int) -> list[Op]:
        own: Counter[str] = walk.read(run) + walk.written(run)
        read: set[str] = set()
        for op in run:
            read |= walk.read([op]).keys()
            buffer = function.buffers[op.writes[0].name]
            local = buffer.name not in read and own[buffer.name] == uses[buffer.name]
            free = buffer.scope == "ub" and buffer.address is None and not buffer.copies
            if local and free and registers:
                function.update(buffer.name, scope="vreg")
                registers -= 1
        number = next(numbers)
        return [attrs.evolve(op, attributes={**op.attributes, "function": number}) for op in run]

    def block(statements: Block) -> Block:
        out: list[Statement] = []
        for shape, group in itertools.groupby(statements, lanes):
            run = list(group)
            if shape and len(run) > 1:
                out += fuse(list(walk.ops(run)), file.size // file.alignment)
            else:
                out += [walk.map_children(statement, block) for statement in run]
        return tuple(out)

    function.body = block(function.body)
