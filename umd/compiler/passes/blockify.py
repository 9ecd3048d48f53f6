"""AutoBlockify: launches only the blocks that run at once, and loops each over logical blocks.

That saves their start-up, and gives MultiBuffer a loop in which to overlap one with the next.
"""

from accelemu.umd.compiler.errors import CompileError
from accelemu.umd.compiler.ir import scalars, walk
from accelemu.umd.compiler.ir.nodes import Block, For, Function
from accelemu.umd.compiler.ir.scalars import BLOCK, Expr
from accelemu.umd.compiler.manager import Context


def blockify(function: Function, context: Context) -> None:
    count, width = logical_blocks(function), context.target.width(function)
    if isinstance(count, int) and count <= width:
        launch_every_block(function, context)
        return
    index = function.new_var("logical")
    function.blocks = scalars.minimum(count, width)
    function.body = (For(index, BLOCK if width > 1 else 0, count, width, _body(function, index)),)


def launch_every_block(function: Function, context: Context) -> None:
    if _nest(function):
        function.blocks, function.body = logical_blocks(function), _body(function, BLOCK)


def logical_blocks(function: Function) -> Expr:
    count: Expr = 1
    for loop in _nest(function):
        count = count * walk.trips(loop)
    if unknown := set(scalars.variables(count)) - set(function.scalars):
        raise CompileError(f"the grid may depend only on parameters, and {min(unknown)} is not one")
    return scalars.simplify(count, walk.parameter_ranges(function))


def _nest(function: Function) -> list[For]:
    nest, body = [], function.body
    while len(body) == 1 and isinstance(loop := body[0], For) and loop.parallel:
        nest.append(loop)
        body = loop.body
    return nest


def _body(function: Function, index: Expr) -> Block:
    """The body of the parallel loops, for the logical block `index`."""
    nest, ranges = _nest(function), walk.parameter_ranges(function)
    values = {}
    for loop in reversed(nest):
        count = scalars.simplify(walk.trips(loop), ranges) if walk.trips(loop) != 0 else 1
        trip = index if loop is nest[0] and count != 1 else index % count
        values[loop.var.name], index = loop.start + trip * loop.step, index // count
    return walk.substitute(nest[-1].body, values)
