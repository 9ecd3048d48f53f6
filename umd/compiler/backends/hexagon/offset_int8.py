"""Puts signed int8 products on HMX, whose activations are unsigned (TILE-3).

`a @ b` becomes `(a + 128) @ b`, less 128 times the sum of each column of `b`.
"""

import attrs

from accelemu.uapi.cmd.tiles import DType
from accelemu.umd.compiler.ir import walk
from accelemu.umd.compiler.ir.nodes import Function, Op, Ref
from accelemu.umd.compiler.manager import Context

_OFFSET = 128


def offset_int8(function: Function, context: Context) -> None:
    def offset(op: Op) -> list[Op]:
        signed = op.name == "dot" and function.dtype(op.reads[0]) == DType.I8
        if not signed or op.attributes.get("unit") == "vector":
            return [op]
        (a, b, *addend), sides = op.reads, function.shape(op.writes[0])
        assert isinstance(b, Ref)
        unsigned = function.new_buffer("unsigned", DType.U8, *function.shape(a))
        sums = function.new_buffer("column_sums", DType.I32, sides[1], 1)
        total = function.new_buffer("offset_product", DType.I32, *sides)
        ops = [
            Op("add", unsigned, (a, _OFFSET)),
            Op("dot", total, (unsigned, b), op.attributes),
            Op("row_sum", sums, (Ref(b.name, not b.transposed),)),
            Op("mul", sums, (sums, _OFFSET)),
            *(Op("add", total, (total, each)) for each in addend),
            Op("sub", op.dst, (total, Ref(sums.name, transposed=True))),
        ]
        return [attrs.evolve(each, where=op.where) for each in ops]

    keep_integers_on_hvx(function, context)
    function.body = walk.rewrite_ops(function.body, offset)


def keep_integers_on_hvx(function: Function, context: Context) -> None:
    """HMX has no product of two unsigned operands."""

    def place(op: Op) -> list[Op]:
        unsigned = op.name == "dot" and function.dtype(op.reads[1]) == DType.U8
        return [attrs.evolve(op, attributes={"unit": "vector"}) if unsigned else op]

    function.body = walk.rewrite_ops(function.body, place)
