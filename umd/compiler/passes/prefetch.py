"""Issues a loop's loads one trip early, on a target whose control stream waits for arithmetic.

There, rotating copies alone gain nothing: the next load is not reached until the work before it has
ended. A load moves if its place follows from the loop's index, and the kernel never writes its
tensor.
"""

import attrs

from accelemu.umd.compiler.ir import walk
from accelemu.umd.compiler.ir.nodes import Assign, Block, For, Function, If, Op, Ref, Statement
from accelemu.umd.compiler.ir.scalars import binary, variables
from accelemu.umd.compiler.manager import Context


def prefetch(function: Function, context: Context) -> None:
    if not context.target.pipes[context.target.vector.pipe].blocking:
        return
    writes = walk.written(function.body)

    def pipeline(loop: Statement) -> Block:
        if not (isinstance(loop, For) and isinstance(loop.step, int) and loop.step > 0):
            return (loop,)
        match loop.body[-1:]:
            case [Assign(turn, value)] if value == turn + 1:
                varying = walk.scalars_written(loop.body)
            case _:
                return (loop,)
        early = tuple(
            op
            for op in loop.body
            if isinstance(op, Op) and op.name == "load" and isinstance(op.dst, Ref)
            if turn.name in variables(op.dst.slot) and writes[op.dst.name] == 1
            if not writes[op.reads[0].name]
            if not varying & walk.scalars_read([attrs.evolve(op, dst=None)])
        )
        if not early or varying & set(variables(loop.stop)):
            return (loop,)
        following = loop.var + loop.step
        ahead = walk.substitute(early, {loop.var.name: following, turn.name: turn + 1})
        rest = tuple(each for each in loop.body if not any(each is op for op in early))
        return (
            If(
                binary("<", loop.start, loop.stop),
                walk.substitute(early, {loop.var.name: loop.start}),
            ),
            attrs.evolve(loop, body=(If(following < loop.stop, ahead), *rest)),
        )

    function.body = walk.rewrite(
        walk.rewrite(function.body, pipeline),
        lambda each: each.body if isinstance(each, If) and each.condition == 1 else (each,),
    )
