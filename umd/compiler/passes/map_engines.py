"""Gives each computation its engine: products to the matrix unit if it takes them, else vector.

A product adds to its addend in the matrix unit only if the sum can stay there from its zeroing to
its last term. Otherwise the vector unit does the addition.
"""

import attrs

from accelemu.umd.compiler.errors import CompileError
from accelemu.umd.compiler.ir import walk
from accelemu.umd.compiler.ir.nodes import REPORT_OPS, VECTOR_OPS, Function, Op, Ref
from accelemu.umd.compiler.manager import Context
from accelemu.umd.compiler.target import Target


def map_engines(function: Function, context: Context) -> None:
    _map(function, context.target, context.target.matrix is not None)


def prefer_vector(function: Function, context: Context) -> None:
    """The matrix unit is used only if nothing else can multiply."""
    _map(function, context.target, not context.target.vector.multiplies)


def _map(function: Function, target: Target, use_matrix: bool) -> None:
    vector, matrix = target.vector, target.matrix

    def on_matrix(op: Op) -> bool:
        dtype, unit = function.dtype(op.reads[0]), op.attributes.get("unit")
        able = matrix is not None and dtype in matrix.types
        if able and (unit == "matrix" or (use_matrix and unit is None)):
            return True
        if unit == "matrix" or not vector.multiplies:
            types = " and ".join(each.name.lower() for each in (matrix.types if matrix else ()))
            what = "in its vector unit" if able else f"{dtype.name.lower()} in its matrix unit"
            message = f"{target.name} cannot multiply {what}; that takes {types or 'nothing'}"
            raise CompileError(message, op.where)
        return False

    def stays_in_matrix_unit(name: str) -> bool:
        buffer = function.buffers[name]
        definitions = [op for op in walk.ops(function.body) if op.dst == Ref(name)]
        return (
            matrix is not None
            and matrix.accumulates
            and buffer.scope in ("", matrix.result)
            and all(
                (op.name == "fill" and op.args == (0,))
                or (
                    op.name == "dot"
                    and on_matrix(op)
                    and op.args[2:] in ((), (op.dst,))
                    and matrix.types[function.dtype(op.reads[0])] == buffer.dtype
                )
                for op in definitions
            )
        )

    sums = {op.writes[0].name for op in walk.ops(function.body) if op.name == "dot"}
    accumulators = set(filter(stays_in_matrix_unit, sums))

    def place(op: Op) -> list[Op]:
        if op.pipe:
            return [op]
        if matrix and isinstance(op.dst, Ref) and op.dst.name in accumulators:
            return [attrs.evolve(op, pipe=matrix.pipe)]
        if matrix and op.name == "dot" and on_matrix(op):
            dst, dtype = op.writes[0], matrix.types[function.dtype(op.reads[0])]
            if len(op.args) == 2 and dtype == function.dtype(dst):
                return [attrs.evolve(op, pipe=matrix.pipe)]
            product = function.new_buffer("product", dtype, *function.shape(dst))
            finish = "add" if op.args[2:] else "move"
            return [
                Op("dot", product, op.args[:2], pipe=matrix.pipe, where=op.where),
                Op(finish, dst, (*op.args[2:], product), pipe=vector.pipe, where=op.where),
            ]
        on_vector = op.name in ("dot", "write", *VECTOR_OPS, *REPORT_OPS)
        return [attrs.evolve(op, pipe=vector.pipe) if on_vector else op]

    function.body = walk.rewrite_ops(function.body, place)
