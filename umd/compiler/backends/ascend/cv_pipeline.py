"""CVPipeline: lets the cube work on one trip while the vector cores work on another.

Where work flows one way, a second copy of each hand-over is enough, as each core has its own
instruction stream. Where it comes back, as in attention, the cube would sit waiting for it. Such a
loop is strip-mined by two, and each stage gets an inner loop of its own.
"""

import attrs

from accelemu.umd.compiler.backends.ascend.stages import Stages, pipeline_loops
from accelemu.umd.compiler.ir import scalars, walk
from accelemu.umd.compiler.ir.liveness import usages
from accelemu.umd.compiler.ir.nodes import Assign, Block, For, Function, Op, Ref, Statement
from accelemu.umd.compiler.ir.scalars import Var
from accelemu.umd.compiler.manager import Context

_DEPTH = 2


def cv_pipeline(function: Function, context: Context) -> None:
    def strip_mine(loop: For, stages: Stages, turns: list[Var]) -> Statement:
        for name in stages.passed:
            function.update(name, copies=_DEPTH)
        strip, step = function.new_var("strip"), loop.step * _DEPTH
        stop = scalars.minimum(strip + step, loop.stop)
        inner = (
            For(loop.var, strip, stop, loop.step, stages.rotating(function, number, turn))
            for number, turn in enumerate(turns)
        )
        return For(strip, loop.start, loop.stop, step, tuple(inner))

    pipeline_loops(function, strip_mine)
    for name, usage in usages(function.body).items():
        last = usage.accesses[-1].op
        if "flag" in last.attributes and usage.loops:
            buffer = function.buffers[name]
            if buffer.copies == 1 and buffer.address is None:
                _double(function, name, last)


def _double(function: Function, name: str, last: Op) -> None:
    """`last` is the set that frees the hand-over."""
    turn = function.new_var("turn")
    function.update(name, copies=_DEPTH)

    def count(op: Op) -> Block:
        return (op, Assign(turn, turn + 1)) if op == last else (op,)

    def rotate(ref: Ref) -> Ref:
        return attrs.evolve(ref, slot=turn % _DEPTH) if ref.name == name else ref

    function.body = (
        Assign(turn, 0),
        *walk.map_refs(walk.rewrite_ops(function.body, count), rotate),
    )
