"""DynamicCVPipeline: one loop, in which each stage runs under a condition on its trip's number.

Each return of the work to a core puts the later stages one trip behind. Unlike strips, this never
lets the pipeline empty before the loop's end. It is for parts whose cross-core waits hold only one
pipe (ASC-33). A loop that it declines is left as it was.
"""

from accelemu.umd.compiler.backends.ascend.stages import Stages, pipeline_loops
from accelemu.umd.compiler.ir import walk
from accelemu.umd.compiler.ir.nodes import For, Function, If, Statement
from accelemu.umd.compiler.ir.scalars import Var, binary
from accelemu.umd.compiler.manager import Context


def dynamic_cv_pipeline(function: Function, context: Context) -> None:
    def skew(loop: For, stages: Stages, turns: list[Var]) -> Statement:
        for name, (first, last) in stages.passed.items():
            function.update(name, copies=max(last // 2 - first // 2 + 1, 2))
        lead, guarded = function.new_var("lead"), []
        for number, turn in enumerate(turns):
            index = lead - loop.step * (number // 2)
            due = binary("&", binary("<=", loop.start, index), binary("<", index, loop.stop))
            body = stages.rotating(function, number, turn)
            guarded.append(If(due, walk.substitute(body, {loop.var.name: index})))
        stop = loop.stop + loop.step * ((len(turns) - 1) // 2)
        return For(lead, loop.start, stop, loop.step, tuple(guarded))

    pipeline_loops(function, skew)
