"""On request, has the device report every result that fp16 cannot hold.

Most are computed in float32 first and checked there, which tells an overflow from an infinity that
came in, such as a mask's. The values stay the same, since arithmetic rounds once either way.
"""

import attrs

from accelemu.uapi.cmd.tiles import DType
from accelemu.umd.compiler.ir import walk
from accelemu.umd.compiler.ir.nodes import Function, Op, Ref
from accelemu.umd.compiler.manager import Context

_CHECKED_WIDE = ("add", "sub", "mul", "div", "floor_div", "reciprocal", "row_sum", "fill", "iota")
_CHECKED_AFTER = ("dot", "exp", "pow")
"""These have no wider form, or could overflow float32 as well."""


def check_overflow(function: Function, context: Context) -> None:
    pipe = context.target.vector.pipe

    def instrument(op: Op) -> list[Op]:
        if not op.writes or function.dtype(dst := op.writes[0]) != DType.F16:
            return [op]

        def check(ref: Ref) -> Op:
            what = "conversion" if op.name in ("move", "store") else op.name
            return Op("overflow", None, (ref,), {"text": what}, pipe, op.where)

        if op.name in ("move", "store"):
            source = op.reads[0]
            narrows = isinstance(source, Ref) and function.dtype(source) != DType.F16
            return [check(Ref(source.name)), op] if narrows else [op]
        assert isinstance(dst, Ref)
        if op.name in _CHECKED_AFTER:
            return [op, check(dst)]
        if op.name not in _CHECKED_WIDE and all(function.dtype(r) == DType.F16 for r in op.reads):
            return [op]
        if op.name in ("load", "gather"):
            return [op]
        wide = function.new_buffer("wide", DType.F32, *function.shape(dst))
        narrow = Op("move", dst, (wide,), pipe=pipe, where=op.where)
        return [attrs.evolve(op, dst=wide), check(wide), narrow]

    if context.check_overflow:
        function.body = walk.rewrite_ops(function.body, instrument)
