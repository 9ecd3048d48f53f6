"""What a kernel's variables hold: tiles, and integers that are known only on the device."""

import functools
import numbers
from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np

from accelemu.uapi.cmd.tiles import ITEM_BYTES, NUMPY_TYPES, DType
from accelemu.umd.compiler.errors import CompileError
from accelemu.umd.compiler.frontend.builder import current
from accelemu.umd.compiler.ir import scalars
from accelemu.umd.compiler.ir.nodes import INTEGERS, Operand, Ref
from accelemu.umd.compiler.ir.scalars import Expr, Scalar

BOOL = DType.I8
_MIRRORED = {"lt": "gt", "le": "ge", "gt": "lt", "ge": "le"} | {
    name: name for name in ("add", "mul", "max", "min", "eq", "ne")
}
_COMPARISONS = ("eq", "ne", "lt", "le", "gt", "ge")
_SYMBOLS = {
    "add": "+",
    "sub": "-",
    "mul": "*",
    "floor_div": "//",
    "mod": "%",
    "eq": "==",
    "ne": "!=",
    "lt": "<",
    "le": "<=",
    "min": "min",
    "max": "max",
}


def as_dtype(value: Any) -> DType:
    """One of `tl`'s types, or of numpy's."""
    if isinstance(value, DType) and value in NUMPY_TYPES:
        return value
    wanted = np.dtype(value).newbyteorder("=")
    for dtype, known in NUMPY_TYPES.items():
        if known == wanted:
            return DType(dtype)
    if wanted.kind == "b":
        return BOOL
    names = ", ".join(each.name for each in NUMPY_TYPES.values())
    raise CompileError(f"devices have no {wanted.name}; the types are {names}")


def as_expr(value: Any, what: str = "this") -> Expr:
    if isinstance(value, Int):
        return value.expr
    if isinstance(value, numbers.Integral | np.bool_):
        return int(value)
    raise CompileError(f"{what} must be an integer, not {describe(value)}")


def wrap(expr: Expr) -> Any:
    return expr if isinstance(expr, int) else Int(expr)


def is_integer(value: Any) -> bool:
    return isinstance(value, Int | numbers.Integral | np.bool_)


def describe(value: Any) -> str:
    if isinstance(value, Tile):
        return f"a tile of {value.dtype.name.lower()}[{value.sides[0]}, {value.sides[1]}]"
    return "an integer" if is_integer(value) else f"a {type(value).__name__}"


def _forward(name: str) -> Callable[[Any, Any], Any]:
    return lambda self, other: apply(name, self, other)


def _reflected(name: str) -> Callable[[Any, Any], Any]:
    return lambda self, other: apply(name, other, self)


def _logical(symbol: str) -> Callable[[Any, Any], Any]:
    def operate(a: Any, b: Any) -> Any:
        if is_integer(a) and is_integer(b):
            return wrap(scalars.binary(symbol, as_expr(a), as_expr(b)))
        if any(isinstance(each, Tile) and each.dtype != BOOL for each in (a, b)):
            raise CompileError(f"on tiles, {symbol} takes only masks, such as comparisons give")
        return apply({"&": "min", "|": "max", "^": "ne"}[symbol], a, b)

    return operate


class _Value:
    __array_ufunc__ = None  # Makes numpy's numbers defer to the reflected operators.
    __add__, __radd__ = _forward("add"), _reflected("add")
    __sub__, __rsub__ = _forward("sub"), _reflected("sub")
    __mul__, __rmul__ = _forward("mul"), _reflected("mul")
    __truediv__, __rtruediv__ = _forward("div"), _reflected("div")
    __floordiv__, __rfloordiv__ = _forward("floor_div"), _reflected("floor_div")
    __mod__, __rmod__ = _forward("mod"), _reflected("mod")
    __pow__, __rpow__ = _forward("pow"), _reflected("pow")
    __lt__, __le__, __gt__, __ge__ = map(_forward, ("lt", "le", "gt", "ge"))
    __eq__, __ne__ = _forward("eq"), _forward("ne")
    __and__ = __rand__ = _logical("&")
    __or__ = __ror__ = _logical("|")
    __xor__ = __rxor__ = _logical("^")
    __hash__ = None  # type: ignore[assignment]

    def __neg__(self) -> Any:
        return self * -1


class Int(_Value):
    """Arithmetic with a float makes it a tile of one element."""

    def __init__(self, expr: Expr) -> None:
        self.expr = expr

    def __abs__(self) -> Any:
        return apply("max", self, -self)

    def __bool__(self) -> NoReturn:
        raise CompileError(
            "this integer is known only on the device, and a constant is needed here; a parameter "
            "becomes one if it is annotated `tl.constexpr`, and a function may branch on the "
            "device if it is a `tl.kernel`"
        )

    __index__ = __float__ = __bool__

    def __format__(self, spec: str) -> NoReturn:
        raise CompileError("a device's values cannot go into a string; give each to print itself")

    def to(self, dtype: Any) -> "Tile":
        return make("fill", as_dtype(dtype), (1, 1), self.expr)


class Tile(_Value):
    def __init__(self, ref: Ref, origin: tuple[Any, ...] = ()) -> None:
        function = current().function
        self.ref, self.dtype, self.sides = ref, function.dtype(ref), function.shape(ref)
        self.origin = origin
        """The name and the operands of what made it, as far as `masks` needs to know."""

    @property
    def shape(self) -> tuple[Any, Any]:
        return wrap(self.sides[0]), wrap(self.sides[1])

    @property
    def T(self) -> "Tile":
        flipped = Ref(self.ref.name, not self.ref.transposed and self.sides != (1, 1))
        return Tile(flipped, ("transpose", self))

    def to(self, dtype: Any) -> "Tile":
        """Floats become integers by dropping their fraction. Integers saturate."""
        dtype = as_dtype(dtype)
        if dtype == self.dtype:
            return self
        source = truncated(self) if dtype in INTEGERS else self
        return make("move", dtype, self.sides, source.ref)

    def __getitem__(self, index: Any) -> "Tile":
        """`x[:, None]` is a row or a column as a column, and `x[None, :]` as a row."""
        spelled = tuple(map(repr, index)) if isinstance(index, tuple) else ()
        column = (repr(slice(None)), "None")
        if spelled not in (column, column[::-1]) or 1 not in self.sides:
            raise CompileError("a tile cannot be indexed; load the part that you need")
        return self if self.sides[spelled == column] == 1 else self.T

    def __abs__(self) -> "Tile":
        return make("abs", self.dtype, self.sides, self.ref)

    def __invert__(self) -> Any:
        return self ^ 1

    def __matmul__(self, other: Any) -> "Tile":
        return product(self, other, None)

    def __bool__(self) -> NoReturn:
        raise CompileError("a tile is not a condition; use tl.where, or & and | between masks")

    __format__ = Int.__format__


def make(name: str, dtype: DType, sides: tuple[Expr, Expr], *args: Operand, **more: Any) -> Tile:
    builder = current()
    dst = builder.new_tile(dtype, *sides)
    builder.emit(name, dst, *args, **more)
    return Tile(dst)


def truncated(tile: Tile) -> Tile:
    return tile if tile.dtype in INTEGERS else make("trunc", tile.dtype, tile.sides, tile.ref)


def number(value: Any) -> Expr | float:
    if is_integer(value):
        return as_expr(value)
    if isinstance(value, numbers.Real):
        return float(value)
    raise CompileError(f"expected a tile or a number, not {describe(value)}")


def as_tile(value: Any) -> Tile:
    if isinstance(value, Tile):
        return value
    return make("fill", DType.I32 if is_integer(value) else DType.F32, (1, 1), number(value))


def common_type(*values: Any) -> DType:
    """The wider, and a float over an integer. A Python number takes the type of the tiles."""
    types = {value.dtype for value in values if isinstance(value, Tile)}
    if floats := types.difference(INTEGERS):
        return floats.pop() if len(floats) == 1 else DType.F32
    if not all(isinstance(value, Tile) or is_integer(value) for value in values):
        return DType.F32
    if types == {DType.I8, DType.U8}:
        return DType.I16
    return max(types, key=ITEM_BYTES.__getitem__, default=DType.I32)


def same_side(a: Expr, b: Expr, problem: str) -> Expr:
    """Sizes that only the launch will tell are checked then."""
    if isinstance(a, int) and isinstance(b, int) and a != b:
        raise CompileError(problem)
    if a != b:
        current().emit("check", None, scalars.equal(a, b), text=problem)
    return a if isinstance(a, int) else b


def common_sides(*tiles: Tile) -> tuple[Expr, Expr]:
    shapes = " and ".join(f"{tile.sides[0]} x {tile.sides[1]}" for tile in tiles)
    same = functools.partial(same_side, problem=f"shapes {shapes} do not broadcast together")
    rows, columns = (
        functools.reduce(same, [t.sides[axis] for t in tiles if t.sides[axis] != 1] or [1])
        for axis in (0, 1)
    )
    return rows, columns


def operand(tile: Tile, sides: tuple[Expr, Expr]) -> Ref:
    """Engines broadcast a row or a column, so one element is first made a row."""
    if tile.sides == (1, 1) and 1 not in sides:
        return make("move", tile.dtype, (1, sides[1]), tile.ref).ref
    return tile.ref


def apply(name: str, a: Any, b: Any) -> Any:
    """A binary operation on any mix of tiles and numbers."""
    if is_integer(a) and is_integer(b) and name not in ("div", "pow"):
        if name in ("gt", "ge"):
            name, a, b = _MIRRORED[name], b, a
        return wrap(scalars.binary(_SYMBOLS[name], as_expr(a), as_expr(b)))
    if not all(isinstance(each, _Value | numbers.Real | np.bool_) for each in (a, b)):
        return NotImplemented
    if not isinstance(a, Tile) and isinstance(b, Tile) and name in _MIRRORED:
        name, a, b = _MIRRORED[name], b, a
    dtype = common_type(a, b)
    if name == "div" and dtype in INTEGERS:
        dtype = DType.F32
    if name == "pow" and isinstance(a, Tile) and isinstance(b, int) and b == 2:
        name, b = "mul", a
    if not isinstance(a, Tile):
        if name == "div" and isinstance(b, Tile) and number(a) == 1:
            return make("reciprocal", dtype, b.sides, b.to(dtype).ref)
        if name == "sub" and isinstance(b, Tile) and dtype not in INTEGERS:
            return -b.to(dtype) + a
        a = make("fill", dtype, (1, b.sides[1] if isinstance(b, Tile) else 1), number(a))
    sides = common_sides(a, b) if isinstance(b, Tile) else a.sides
    first = operand(a.to(dtype), sides)
    second = operand(b.to(dtype), sides) if isinstance(b, Tile) else number(b)
    if isinstance(second, float) and name in _COMPARISONS:
        with np.errstate(over="ignore"):
            second = float(NUMPY_TYPES[dtype].type(second))  # As numpy compares.
    result = make(name, BOOL if name in _COMPARISONS else dtype, sides, first, second)
    return Tile(result.ref, (name, a, b))


def product(a: Any, b: Any, addend: Any) -> Tile:
    if not (isinstance(a, Tile) and isinstance(b, Tile)) or a.dtype != b.dtype:
        raise CompileError(f"dot takes two tiles of one type, not {describe(a)} and {describe(b)}")
    same_side(a.sides[1], b.sides[0], f"dot cannot multiply {describe(a)} by {describe(b)}")
    dtype, sides = DType.I32 if a.dtype in INTEGERS else DType.F32, (a.sides[0], b.sides[1])
    if isinstance(addend, Tile) and (addend.dtype, addend.sides) == (dtype, sides):
        return make("dot", dtype, sides, a.ref, b.ref, addend.ref)
    result = make("dot", dtype, sides, a.ref, b.ref)
    return result if addend is None else result + addend


def truth(value: Any) -> Expr:
    """0 or 1."""
    if not isinstance(value, Int):
        return int(bool(value))
    expr = value.expr
    boolean = isinstance(expr, Scalar) and scalars.bounds(expr, {}) == (0, 1)
    return expr if boolean else scalars.binary("!=", expr, 0)
