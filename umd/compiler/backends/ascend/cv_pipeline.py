"""CVPipeline: lets the cube work on one trip while the vector cores work on another.

Where work flows one way, a second copy of each hand-over is enough, as each core has its own
instruction stream. Where it comes back, as in attention, the cube would sit waiting for it. Such a
loop is strip-mined, and each stage gets an inner loop of its own. The pipeline empties once in each
strip, so strips are longer than Huawei's default of two where the extra copies lie in GM.
"""

import attrs

from accelemu.umd.compiler.backends.ascend.stages import Stages, pipeline_loops
from accelemu.umd.compiler.ir import scalars, walk
from accelemu.umd.compiler.ir.liveness import usages
from accelemu.umd.compiler.ir.nodes import Assign, Block, For, Function, Op, Ref, Statement
from accelemu.umd.compiler.ir.scalars import Var
from accelemu.umd.compiler.manager import Context

_DEPTH = 2
_LONG_STRIP = 8
_SMALL_BYTES = 1024
"""Tiles up to this size, such as a column of row maxima, are cheap to copy on the chip too."""


def cv_pipeline(function: Function, context: Context) -> None:
    def strip_mine(loop: For, stages: Stages, turns: list[Var]) -> Statement:
        passed = (function.buffers[name] for name in stages.passed)
        on_chip = sum(context.target.size(each) for each in passed if each.scope != "workspace")
        depth = _LONG_STRIP if on_chip <= _SMALL_BYTES else _DEPTH
        for name in stages.passed:
            function.update(name, copies=depth)
        strip, step = function.new_var("strip"), loop.step * depth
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
