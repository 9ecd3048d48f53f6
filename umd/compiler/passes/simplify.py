"""Drops masks and branches that the loops' ranges decide, and work whose result nobody uses."""

from collections.abc import Iterator, Mapping

import attrs

from accelemu.umd.compiler.ir import scalars, walk
from accelemu.umd.compiler.ir.nodes import (
    Assign,
    Block,
    For,
    Function,
    If,
    Op,
    Ref,
    Statement,
    While,
)
from accelemu.umd.compiler.ir.scalars import Bounds, Var
from accelemu.umd.compiler.manager import Context


def simplify(function: Function, context: Context) -> None:
    function.body = tuple(_fold(function.body, walk.parameter_ranges(function)))
    remove_dead_code(function)


def _fold(block: Block, ranges: Mapping[str, Bounds]) -> Iterator[Statement]:
    for original in block:
        match statement := walk.map_own_scalars(original, lambda e: scalars.simplify(e, ranges)):
            case If(int(condition), body, orelse):
                yield from _fold(body if condition else orelse, ranges)
            case For(body=body):
                inside = tuple(_fold(body, walk.ranges_inside(statement, ranges)))
                yield attrs.evolve(statement, body=inside)
            case Op("check", args=[int(holds)]) if holds:
                pass
            case Op("load", args=[window, 0]):
                yield attrs.evolve(statement, args=(window,))
            case _:
                yield walk.map_children(statement, lambda child: tuple(_fold(child, ranges)))


def remove_dead_code(function: Function) -> None:
    """Marks from the effects backwards, so a variable that only feeds itself goes too."""
    needed: set[str] = set()

    def keep(statement: Statement) -> list[Statement]:
        match statement:
            case Op(dst=Ref(name) | Var(name)) | Assign(Var(name)):
                wanted = name in needed or (isinstance(statement, Op) and "." in statement.name)
            case _:
                wanted = isinstance(statement, Op | While) or any(walk.children(statement))
        return [statement] if wanted else []

    while True:
        body, before = walk.rewrite(function.body, keep), len(needed)
        needed |= {*walk.read(body), *walk.scalars_read(body)}
        if len(needed) == before:
            break
        for op in reversed(
            list(walk.ops(function.body))
        ):  # Saves a round for each link of a chain.
            if isinstance(op.dst, Ref) and op.dst.name in needed:
                needed.update(operand.name for operand in op.reads)
    function.body = body
    walk.drop_unused_buffers(function)
