"""Scalar expressions: immutable trees of the control stream's own integer operations.

They are written with Python's operators and fold as they are built. `==` compares trees, so that
passes can match them; `equal` builds the comparison.
"""

import math
import operator
from collections.abc import Callable, Iterator, Mapping
from typing import Any, TypeAlias

import attrs

Bounds: TypeAlias = tuple[float, float]
"""The least and the greatest value, either of which may be infinite."""

OPERATORS: dict[str, Callable[[Any, Any], Any]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "//": operator.floordiv,
    "%": operator.mod,
    "&": operator.and_,
    "|": operator.or_,
    "^": operator.xor,
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    "min": min,
    "max": max,
}
COMPARISONS = ("==", "!=", "<", "<=")
ANY: Bounds = (-math.inf, math.inf)


def _forward(op: str) -> Callable[["Scalar", "Expr"], "Expr"]:
    return lambda self, other: binary(op, self, other)


def _reflected(op: str) -> Callable[["Scalar", "Expr"], "Expr"]:
    return lambda self, other: binary(op, other, self)


class Scalar:
    """A signed 64-bit integer that is known only on the device."""

    __slots__ = ()
    __add__, __radd__ = _forward("+"), _reflected("+")
    __sub__, __rsub__ = _forward("-"), _reflected("-")
    __mul__, __rmul__ = _forward("*"), _reflected("*")
    __floordiv__, __rfloordiv__ = _forward("//"), _reflected("//")
    __mod__, __rmod__ = _forward("%"), _reflected("%")
    __and__, __rand__ = _forward("&"), _reflected("&")
    __or__, __ror__ = _forward("|"), _reflected("|")
    __lt__, __gt__ = _forward("<"), _reflected("<")
    __le__, __ge__ = _forward("<="), _reflected("<=")

    def __neg__(self) -> "Expr":
        return 0 - self

    def __bool__(self) -> bool:
        raise TypeError(f"{self} is known only on the device, and a constant is needed here")


Expr: TypeAlias = int | Scalar


@attrs.frozen(order=False)
class Var(Scalar):
    name: str

    def __str__(self) -> str:
        return self.name


@attrs.frozen(order=False, cache_hash=True)
class Binary(Scalar):
    op: str
    a: Expr
    b: Expr

    def __str__(self) -> str:
        if self.op in ("min", "max"):
            return f"{self.op}({self.a}, {self.b})"
        return f"{self._operand(self.a, left=True)} {self.op} {self._operand(self.b, left=False)}"

    def _operand(self, side: Expr, *, left: bool) -> str:
        if not isinstance(side, Binary) or side.op in ("min", "max"):
            return str(side)
        inner, outer = _BINDING.get(side.op, 0), _BINDING.get(self.op, 0)
        return str(side) if inner > outer or (left and inner == outer > 0) else f"({side})"


_BINDING = {"*": 2, "//": 2, "%": 2, "+": 1, "-": 1}

BLOCK, BLOCKS = Var("block"), Var("blocks")
"""This run's index among the launch's physical blocks, and their number."""


def binary(op: str, a: Expr, b: Expr) -> Expr:
    """`a op b`, folded as far as it can be without knowing any variable."""
    if isinstance(a, int):
        if isinstance(b, int):
            return int(OPERATORS[op](a, b))
        if op in ("+", "*"):
            a, b = b, a
    if isinstance(b, int):
        if (op, b) in (("+", 0), ("-", 0), ("*", 1), ("//", 1), ("|", 0)):
            return a
        if (op, b) in (("*", 0), ("%", 1), ("&", 0)):
            return 0
        if op in ("+", "*") and isinstance(a, Binary) and a.op == op and isinstance(a.b, int):
            return binary(op, a.a, OPERATORS[op](a.b, b))
    elif a == b and op in ("-", "min", "max", *COMPARISONS):
        return a if op in ("min", "max") else int(OPERATORS[op](0, 0))
    return Binary(op, a, b)


def minimum(a: Expr, b: Expr) -> Expr:
    return binary("min", a, b)


def maximum(a: Expr, b: Expr) -> Expr:
    return binary("max", a, b)


def equal(a: Expr, b: Expr) -> Expr:
    return binary("==", a, b)


def clamp(value: Expr, most: Expr) -> Expr:
    return maximum(minimum(value, most), 0)


def cdiv(a: Expr, b: Expr) -> Expr:
    return (a + (b - 1)) // b


def variables(expr: Expr) -> Iterator[str]:
    if isinstance(expr, Var):
        yield expr.name
    elif isinstance(expr, Binary):
        yield from variables(expr.a)
        yield from variables(expr.b)


def substitute(expr: Expr, values: Mapping[str, Expr]) -> Expr:
    if isinstance(expr, Binary):
        return binary(expr.op, substitute(expr.a, values), substitute(expr.b, values))
    return values.get(expr.name, expr) if isinstance(expr, Var) else expr


def evaluate(expr: Expr, values: Mapping[str, int]) -> int:
    """Its value, given that of every variable."""
    if isinstance(expr, Binary):
        return int(OPERATORS[expr.op](evaluate(expr.a, values), evaluate(expr.b, values)))
    return values[expr.name] if isinstance(expr, Var) else operator.index(expr)  # type: ignore[arg-type]


def bounds(expr: Expr, ranges: Mapping[str, Bounds]) -> Bounds:
    return _narrow(expr, ranges)[1]


def simplify(expr: Expr, ranges: Mapping[str, Bounds]) -> Expr:
    """Without the `min`, `max` and comparisons that the variables' ranges decide."""
    return _narrow(expr, ranges)[0]


def _narrow(expr: Expr, ranges: Mapping[str, Bounds]) -> tuple[Expr, Bounds]:
    if isinstance(expr, int):
        return expr, (expr, expr)
    if isinstance(expr, Var):
        low, high = ranges.get(expr.name, ANY)
        return (int(low) if low == high else expr), (low, high)
    assert isinstance(expr, Binary)
    op, (a, left), (b, right) = expr.op, _narrow(expr.a, ranges), _narrow(expr.b, ranges)
    if op in ("min", "max") and (left[1] <= right[0] or right[1] <= left[0]):
        return (a, left) if (left[1] <= right[0]) == (op == "min") else (b, right)
    if op == "%" and 0 <= left[0] <= left[1] < right[0]:
        return a, left
    if op in ("//", "%") and b == 0:
        return Binary(op, a, b), ANY  # It may be in a branch that is never taken.
    low, high = _interval(op, left, right)
    result = int(low) if low == high else binary(op, a, b)
    return result, (result, result) if isinstance(result, int) else (low, high)


def _interval(op: str, a: Bounds, b: Bounds) -> Bounds:
    match op:
        case "+":
            return a[0] + b[0], a[1] + b[1]
        case "-":
            return a[0] - b[1], a[1] - b[0]
        case "*":
            corners = [x * y if x and y else 0 for x in a for y in b]
            return min(corners), max(corners)
        case "//" if b[0] == b[1] > 0:
            low, high = (x // b[0] if math.isfinite(x) else x for x in a)
            return low, high
        case "//" if a[0] >= 0 and b[0] >= 0:
            return 0, a[1]
        case "%" if b[0] >= 0:
            return 0, max(b[1] - 1, 0)
        case "min" | "max":
            return OPERATORS[op](a[0], b[0]), OPERATORS[op](a[1], b[1])
        case "<" | "<=":
            return int(OPERATORS[op](a[1], b[0])), int(OPERATORS[op](a[0], b[1]))
        case "==" | "!=":
            return (int(op == "!="),) * 2 if a[1] < b[0] or b[1] < a[0] else (0, 1)
        case "&" | "|" | "^" if min(a[0], b[0]) >= 0 and max(a[1], b[1]) <= 1:
            outcomes = [OPERATORS[op](int(x), int(y)) for x in a for y in b]
            return min(outcomes), max(outcomes)
    return ANY
