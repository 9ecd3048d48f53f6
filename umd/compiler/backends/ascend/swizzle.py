"""Walks a product's grid in bands of a few rows, a column at a time, as Huawei's examples do.

Row by row, the blocks that run together each read another part of the right operand, and one that
outgrows the L2 comes from HBM once for every row. In a band, they share it.
"""

import attrs

from accelemu.umd.compiler.ir import scalars, walk
from accelemu.umd.compiler.ir.nodes import Assign, For, Function, Op, Statement, Window
from accelemu.umd.compiler.manager import Context

_MOST_ROWS = 4


def swizzle(function: Function, context: Context) -> None:
    def visit(outer: Statement) -> list[Statement]:
        match outer:
            case For(parallel=True, body=[For(parallel=True) as inner]) if _crossed(outer, inner):
                trips = walk.trips(outer)
            case _:
                return [outer]
        if not isinstance(trips, int):
            return [outer]
        height = max(rows for rows in range(1, _MOST_ROWS + 1) if trips % rows == 0)
        if height == 1 or walk.trips(inner) == 1:
            return [outer]
        band, row = function.new_var("band"), function.new_var("row")
        index = outer.start + (band * height + row) * outer.step
        body = walk.substitute(inner.body, {outer.var.name: index})
        column = attrs.evolve(inner, body=(For(row, 0, height, 1, body, parallel=True),))
        return [For(band, 0, trips // height, 1, (column,), parallel=True)]

    if any(op.name == "dot" for op in walk.ops(function.body)):
        function.body = walk.rewrite(function.body, visit)


def _crossed(outer: For, inner: For) -> bool:
    """Whether these are the last two axes of the grid, and each alone picks some load."""
    axes = {outer.var.name: {0}, inner.var.name: {1}}

    def axes_of(expr: scalars.Expr) -> set[int]:
        return {axis for name in scalars.variables(expr) for axis in axes.get(name, ())}

    picked = []
    for statement in walk.statements(inner.body):
        if isinstance(statement, For) and statement.parallel:
            return False
        if isinstance(statement, Assign):
            axes[statement.var.name] = axes_of(statement.value)
        elif isinstance(statement, Op):
            picked += [axes_of(each.offset) for each in statement.reads if isinstance(each, Window)]
    return {0} in picked and {1} in picked
