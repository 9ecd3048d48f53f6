"""The SIMD/SIMT split: irregular accesses go to threads, and everything dense stays SIMD.

Without it a gather is a scalar load and a transfer for each row. With it, it is one SIMT function,
whose cache comes out of UB (ASC-38).
"""

import attrs

from accelemu.uapi.cmd.tiles import DType
from accelemu.umd.compiler.backends.ascend.target import V
from accelemu.umd.compiler.ir import scalars, walk
from accelemu.umd.compiler.ir.nodes import Block, Function, If, Op, Ref, Window
from accelemu.umd.compiler.manager import Context

SIMT_GATHER = "ascend.simt_gather"


def uses_simt(function: Function) -> bool:
    return any(op.name == SIMT_GATHER for op in walk.ops(function.body))


def simt(function: Function, context: Context) -> None:
    def lower(op: Op) -> Block:
        match op:
            case Op("gather", Ref() as dst, [Window() as table, Window() as indices]):
                buffer = function.buffers[dst.name]
                pitch = context.target.scopes[buffer.scope].tile(buffer).stride // buffer.item_bytes
                whole_rows = table.columns == table.stride == buffer.columns == pitch
                if whole_rows and indices.stride == 1 and function.dtype(indices) == DType.I32:
                    fill = Op("fill", dst, (0,), {"padding": 1}, V, op.where)
                    partial = scalars.binary("<", indices.rows, buffer.rows)
                    padding = () if partial == 0 else (If(partial, (fill,)),)
                    return (*padding, attrs.evolve(op, name=SIMT_GATHER, pipe=V))
        return (op,)

    function.body = walk.rewrite_ops(function.body, lower)
