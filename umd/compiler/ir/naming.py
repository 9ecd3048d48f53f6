"""Gives a name to each long integer expression that is used more than once, for people to read.

Passes keep expressions whole, since they can then bound and compare them.
"""

import functools
from collections import Counter
from collections.abc import Iterable, Iterator

from accelemu.umd.compiler.ir import scalars, walk
from accelemu.umd.compiler.ir.nodes import Assign, Block, Function, Statement
from accelemu.umd.compiler.ir.scalars import Binary, Expr, Var

_LONG = 20
"""In characters."""


def name_repeats(function: Function, block: Block) -> Block:
    """`block`, with each such expression assigned before its first use. `function` lends names."""
    done: list[Statement] = []
    while block:
        if (repeat := _first_repeat(block)) is None:
            done.append(walk.map_children(block[0], functools.partial(name_repeats, function)))
            block = block[1:]
        else:
            var = function.new_var("count" if repeat.op in ("min", "max") else "index")
            done.append(Assign(var, repeat))
            block = _replace(block, repeat, var)
    return tuple(done)


def _first_repeat(block: Block) -> Binary | None:
    """The innermost in its first statement, of those that keep their value through the block."""
    long = [each for each in _parts(block[:1]) if len(str(each)) >= _LONG]
    if not long:
        return None
    uses, changing = Counter(_parts(block)), walk.scalars_written(block)
    repeats = (each for each in long if uses[each] > 1)
    return next((each for each in repeats if changing.isdisjoint(scalars.variables(each))), None)


def _parts(block: Block) -> Iterator[Binary]:
    """Operands come first. Those of a repeated expression are given only once."""
    seen: set[Binary] = set()

    def visit(exprs: Iterable[Expr]) -> Iterator[Binary]:
        for expr in exprs:
            if isinstance(expr, Binary):
                if expr not in seen:
                    seen.add(expr)
                    yield from visit((expr.a, expr.b))
                yield expr

    return visit(expr for each in walk.statements(block) for expr in walk.own_scalars(each))


def _replace(block: Block, old: Binary, new: Var) -> Block:
    def change(expr: Expr) -> Expr:
        if expr == old:
            return new
        return Binary(expr.op, change(expr.a), change(expr.b)) if isinstance(expr, Binary) else expr

    return walk.rewrite(block, lambda statement: [walk.map_own_scalars(statement, change)])
