"""SplitMixKernel: one core's part of a function, with only the scalars and loops that it needs."""

import itertools

import attrs

from accelemu.umd.compiler.backends.ascend.target import S, core_of
from accelemu.umd.compiler.ir import walk
from accelemu.umd.compiler.ir.nodes import Assign, Block, Function, Op, Statement
from accelemu.umd.compiler.ir.scalars import Var


def part_of(function: Function, core: str, *, idle: bool = False) -> Block:
    """An `idle` AIV has no work, but must still take part in every cross-core flag (ASC-31)."""
    needed: set[str] = set()

    def keep(statement: Statement) -> Block:
        match statement:
            case Assign(Var(name)) | Op(dst=Var(name)):
                wanted = name in needed
            case Op(pipe=""):
                wanted = True
            case Op() if idle and core_of(statement) == core and "flag" in statement.attributes:
                return (attrs.evolve(statement, args=(), pipe=S),)
            case Op():
                wanted = core_of(statement) == core and not idle
            case _:
                wanted = any(walk.children(statement))
        return (statement,) if wanted else ()

    while (read := walk.scalars_read(body := walk.rewrite(function.body, keep))) != needed:
        needed = read
    return body


def functions_of(block: Block) -> list[tuple[bool, Block]]:
    """Its runs of statements, and whether each is a vector function with the flags inside it."""
    numbers = [each.attributes.get("function") if isinstance(each, Op) else None for each in block]
    for number in set(numbers) - {None}:
        first, end = numbers.index(number), len(numbers) - numbers[::-1].index(number)
        numbers[first:end] = [number] * (end - first)
    runs = itertools.groupby(zip(numbers, block, strict=True), lambda pair: pair[0])
    return [(number is not None, tuple(each for _, each in run)) for number, run in runs]
