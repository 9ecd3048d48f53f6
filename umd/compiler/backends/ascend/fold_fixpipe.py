"""Folds a ReLU into the FIX that stores a product, so that the kernel needs no AIV (ASC-6)."""

import attrs

from accelemu.umd.compiler.backends.ascend.target import M
from accelemu.umd.compiler.ir import walk
from accelemu.umd.compiler.ir.nodes import Block, Function, Op, Ref, Statement, Window
from accelemu.umd.compiler.manager import Context


def fold_fixpipe(function: Function, context: Context) -> None:
    reads = walk.read(function.body)
    elsewhere = walk.written(op for op in walk.ops(function.body) if op.pipe != M)

    def folded(first: Statement, second: Statement) -> Op | None:
        match first, second:
            case (
                Op("max", Ref() as link, [Ref(name, False) as sums, 0]),
                Op("store", Window() as window, [stored]),
            ) if stored == link and reads[link.name] == 1 and name not in elsewhere:
                types = (function.dtype(sums), function.dtype(window))
                fits = (
                    function.shape(sums) == function.shape(link) and function.dtype(link) in types
                )
                if fits and function.buffers[name].scope in ("", "l0c"):
                    return attrs.evolve(second, args=(sums,), attributes={"relu": 1})
        return None

    def block(statements: Block) -> Block:
        out: list[Statement] = []
        for statement in statements:
            if out and (store := folded(out[-1], statement)):
                out[-1] = store
            else:
                out.append(walk.map_children(statement, block))
        return tuple(out)

    function.body = block(function.body)
    walk.drop_unused_buffers(function)
