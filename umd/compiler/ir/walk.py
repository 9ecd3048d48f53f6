"""The traversals that passes are made of."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import attrs

from accelemu.umd.compiler.ir import scalars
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
    Window,
)
from accelemu.umd.compiler.ir.scalars import Bounds, Expr, Scalar, Var


def children(statement: Statement) -> tuple[Block, ...]:
    if isinstance(statement, If):
        return statement.body, statement.orelse
    return (statement.body,) if isinstance(statement, For | While) else ()


def map_children(statement: Statement, change: Callable[[Block], Block]) -> Statement:
    if isinstance(statement, If):
        return If(statement.condition, change(statement.body), change(statement.orelse))
    if isinstance(statement, For | While):
        return attrs.evolve(statement, body=change(statement.body))
    return statement


def statements(block: Iterable[Statement]) -> Iterator[Statement]:
    """Every statement at any depth, each before those inside it."""
    for statement in block:
        yield statement
        if statement.__class__ is not Op:
            for child in children(statement):
                yield from statements(child)


def ops(block: Iterable[Statement]) -> Iterator[Op]:
    return (statement for statement in statements(block) if isinstance(statement, Op))


def rewrite(block: Block, change: Callable[[Statement], Iterable[Statement]]) -> Block:
    """Replace each statement, innermost first, with those that `change` gives for it."""
    return tuple(
        new
        for statement in block
        for new in change(map_children(statement, lambda child: rewrite(child, change)))
    )


def rewrite_ops(block: Block, change: Callable[[Op], Iterable[Statement]]) -> Block:
    return rewrite(block, lambda each: change(each) if isinstance(each, Op) else (each,))


def map_refs(block: Block, change: Callable[[Ref], Ref]) -> Block:
    def operand(value: Any) -> Any:
        return change(value) if isinstance(value, Ref) else value

    return rewrite_ops(
        block, lambda op: [attrs.evolve(op, dst=operand(op.dst), args=tuple(map(operand, op.args)))]
    )


def rename(block: Block, old: str, new: str) -> Block:
    return map_refs(block, lambda ref: attrs.evolve(ref, name=new) if ref.name == old else ref)


def map_own_scalars(statement: Statement, change: Callable[[Expr], Expr]) -> Statement:
    """Change the expressions that a statement reads, but not those of statements inside it."""

    def operand(value: Any) -> Any:
        if isinstance(value, Window):
            sizes = (value.offset, value.rows, value.columns, value.stride)
            return Window(value.name, *map(change, sizes))
        if isinstance(value, Ref):
            part: Any = value.part and tuple(map(change, value.part))
            return Ref(value.name, value.transposed, change(value.slot), part)
        return change(value) if isinstance(value, Scalar) else value

    match statement:
        case Op(dst=dst, args=args):
            dst = dst if isinstance(dst, Var) else operand(dst)
            return attrs.evolve(statement, dst=dst, args=tuple(map(operand, args)))
        case Assign(var, value):
            return Assign(var, change(value))
        case For(var, start, stop, step, body, parallel):
            return For(var, change(start), change(stop), change(step), body, parallel)
    return attrs.evolve(statement, condition=change(statement.condition))


def substitute(block: Block, values: Mapping[str, Expr]) -> Block:
    return rewrite(block, lambda s: [map_own_scalars(s, lambda e: scalars.substitute(e, values))])


def own_scalars(statement: Statement) -> list[Expr]:
    """The expressions that a statement itself reads."""
    match statement:
        case Op(dst=dst, args=args):
            found: list[Expr] = []
            for value in args if isinstance(dst, Var) else (dst, *args):
                if isinstance(value, Window):
                    found += (value.offset, value.rows, value.columns, value.stride)
                elif isinstance(value, Ref):
                    found += (value.slot, *(value.part or ()))
                elif isinstance(value, Scalar):
                    found.append(value)
            return found
        case Assign(_, value):
            return [value]
        case For(_, start, stop, step):
            return [start, stop, step]
    return [statement.condition]


def scalars_read(block: Iterable[Statement]) -> set[str]:
    expressions = (expr for statement in statements(block) for expr in own_scalars(statement))
    return {name for expr in expressions for name in scalars.variables(expr)}


def scalars_written(block: Iterable[Statement]) -> set[str]:
    found = set()
    for statement in statements(block):
        if isinstance(statement, Assign | For):
            found.add(statement.var.name)
        elif isinstance(statement, Op) and isinstance(statement.dst, Var):
            found.add(statement.dst.name)
    return found


def read(block: Iterable[Statement]) -> Counter[str]:
    """How many operands read each tile and tensor."""
    return Counter(operand.name for op in ops(block) for operand in op.reads)


def written(block: Iterable[Statement]) -> Counter[str]:
    return Counter(operand.name for op in ops(block) for operand in op.writes)


def drop_unused_buffers(function: Function) -> None:
    used = read(function.body) + written(function.body)
    function.buffers = {name: each for name, each in function.buffers.items() if name in used}


def trips(loop: For) -> Expr:
    if isinstance(loop.step, int) and loop.step > 0:
        return scalars.maximum(scalars.cdiv(loop.stop - loop.start, loop.step), 0)
    return scalars.maximum(-((loop.start - loop.stop) // loop.step), 0)


def parameter_ranges(function: Function) -> dict[str, Bounds]:
    sides = (side for tensor in function.tensors.values() for side in tensor.shape)
    ranges: dict[str, Bounds] = {s.name: (0, math.inf) for s in sides if isinstance(s, Var)}
    return ranges | {scalars.BLOCK.name: (0, math.inf)}


def ranges_inside(loop: For, ranges: Mapping[str, Bounds]) -> dict[str, Bounds]:
    """`ranges`, and that of the loop's variable."""
    start, stop, step = (scalars.bounds(e, ranges) for e in (loop.start, loop.stop, loop.step))
    inside = scalars.ANY
    if step[0] > 0:
        last = stop[1] - 1
        if start[0] == start[1] and step[0] == step[1] and math.isfinite(last):
            last -= (last - start[0]) % step[0]
        inside = (start[0], max(last, start[0]))
    return {**ranges, loop.var.name: inside}
