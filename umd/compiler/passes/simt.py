"""For a target with SIMT threads: a gather becomes one command that they share.

Without it a gather is a scalar load and a transfer for each row. On Ascend 950 this is the
SIMD/SIMT split: everything dense stays SIMD, and the threads' cache comes out of UB (ASC-38).
"""

import attrs

from accelemu.uapi.cmd.tiles import DType
from accelemu.umd.compiler.ir import scalars, walk
from accelemu.umd.compiler.ir.nodes import Block, Function, If, Op, Ref, Window
from accelemu.umd.compiler.manager import Context

SIMT_GATHER = "simt.gather"


def uses_simt(function: Function) -> bool:
    return any(op.name == SIMT_GATHER for op in walk.ops(function.body))


def simt(function: Function, context: Context, *, strided: bool = False) -> None:
    """Unless `strided`, only where the rows have no gaps, in the table or in the tile."""
    pipe = context.target.vector.pipe

    def lower(op: Op) -> Block:
        match op:
            case Op("gather", Ref() as dst, [Window() as table, Window() as indices]):
                buffer = function.buffers[dst.name]
                pitch = context.target.scopes[buffer.scope].tile(buffer).stride // buffer.item_bytes
                able = strided or table.columns == table.stride == buffer.columns == pitch
                if able and indices.stride == 1 and function.dtype(indices) == DType.I32:
                    fill = Op("fill", dst, (0,), {"padding": 1}, pipe, op.where)
                    short = scalars.binary("<", indices.rows, buffer.rows)
                    narrow = scalars.binary("<", table.columns, buffer.columns)
                    partial = short if narrow == 0 else scalars.binary("|", short, narrow)
                    padding = () if partial == 0 else (If(partial, (fill,)),)
                    return (*padding, attrs.evolve(op, name=SIMT_GATHER, pipe=pipe))
        return (op,)

    function.body = walk.rewrite_ops(function.body, lower)
