"""The built-in names and operators that mean more inside a kernel than they do in Python."""

import builtins
import functools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from accelemu.uapi.cmd.tiles import DType
from accelemu.umd.compiler.errors import CompileError
from accelemu.umd.compiler.frontend.builder import current
from accelemu.umd.compiler.frontend.values import (
    Int,
    Tile,
    apply,
    as_expr,
    describe,
    is_integer,
    truth,
    wrap,
)
from accelemu.umd.compiler.ir.nodes import Assign, If, Statement
from accelemu.umd.compiler.ir.scalars import Expr

Thunk = Callable[[], Any]


class Range:
    """A `for` over it is a loop on the device."""

    def __init__(self, *bounds: Any) -> None:
        if not 1 <= len(bounds) <= 3:
            raise CompileError(f"range takes 1 to 3 arguments, not {len(bounds)}")
        given = [as_expr(each, "a bound of range") for each in bounds]
        self.start, self.stop, self.step = [0, *given, 1] if len(given) == 1 else [*given, 1][:3]

    def __iter__(self) -> Iterator[int]:
        return iter(range(*map(wrap, (self.start, self.stop, self.step))))


class Arm(NamedTuple):
    """One side of a branch, and a value that it leaves."""

    block: list[Statement]
    value: Any


def merge(name: str, first: Arm, second: Arm) -> Any:
    """The value after the branch. Raises `CompileError` if the two sides cannot give one."""
    builder, a, b = current(), first.value, second.value
    if a is b or (isinstance(a, int | float | str) and type(a) is type(b) and a == b):
        return a
    if is_integer(a) and is_integer(b):
        var = builder.function.new_var(name)
        builder.block.append(Assign(var, 0))
        for block, value in (first, second):
            block.append(Assign(var, as_expr(value)))
        return Int(var)
    if isinstance(a, Tile) and isinstance(b, Tile) and (a.dtype, a.sides) == (b.dtype, b.sides):
        ref = builder.function.new_buffer(name, a.dtype, *a.sides)
        for block, value in (first, second):
            with builder.nested(block):
                builder.emit("move", ref, value.ref)
        return Tile(ref)
    if isinstance(a, float) and isinstance(b, float):
        ref = builder.function.new_buffer(name, DType.F32, 1, 1)
        for block, value in (first, second):
            with builder.nested(block):
                builder.emit("fill", ref, value)
        return Tile(ref)
    raise CompileError(
        f"{name} is {describe(a)} on one side of a branch, and {describe(b)} on the other"
    )


def _choose(test: Thunk, then: Thunk, otherwise: Thunk) -> Any:
    condition, builder = truth(test()), current()
    if isinstance(condition, int):
        return then() if condition else otherwise()
    builder.at_level("tile")
    arms = []
    for thunk in (then, otherwise):
        block: list[Statement] = []
        with builder.nested(block):
            arms.append(Arm(block, thunk()))
    value = merge("choice", *arms)
    builder.block.append(If(condition, tuple(arms[0].block), tuple(arms[1].block)))
    return value


def _connective(stop_at: bool) -> Callable[..., Any]:
    def evaluate(first: Thunk, *rest: Thunk) -> Any:
        value = first()
        if not rest:
            return value
        if not isinstance(value, Int):
            return value if bool(value) == stop_at else evaluate(*rest)
        # The rest is evaluated on the device only if Python would, since it may read or divide.
        later = functools.partial(evaluate, *rest)
        arms: tuple[Thunk, Thunk] = (lambda: value, later) if stop_at else (later, lambda: value)
        return _choose(lambda: value, *arms)

    return evaluate


def _extreme(name: str) -> Callable[..., Any]:
    def pick(*args: Any, **keywords: Any) -> Any:
        operands = tuple(args[0]) if len(args) == 1 else args
        if any(isinstance(each, Int | Tile) for each in operands):
            return functools.reduce(functools.partial(apply, name), operands)
        return getattr(builtins, name)(operands, **keywords)

    return pick


def _print(*items: Any, sep: str = " ") -> None:
    """The host prints it once the job has ended. Each tile starts a new line."""
    builder, words = current(), []
    numbers: list[Expr] = []
    builder.at_level("tile")
    for index, item in enumerate(items):
        if isinstance(item, Tile | Int):
            words.append("{tile}" if isinstance(item, Tile) else "{}")
            numbers += [item.expr] if isinstance(item, Int) else []
        else:
            words.append(str(item).replace("{", "{{").replace("}", "}}"))
        if isinstance(item, Tile) or index == len(items) - 1 or len(numbers) == 16:
            tile = [item.ref] if isinstance(item, Tile) else []
            builder.emit("print", None, *tile, *numbers, text=sep.join(words))
            words, numbers = [], []


PRELUDE: dict[str, Any] = vars(builtins) | {
    "range": Range,
    "min": _extreme("min"),
    "max": _extreme("max"),
    "print": _print,
    "__all_of__": _connective(stop_at=False),
    "__any_of__": _connective(stop_at=True),
    "__not__": lambda value: (
        wrap(1 - found) if not isinstance(found := truth(value()), int) else not found
    ),
    "__choose__": _choose,
}
