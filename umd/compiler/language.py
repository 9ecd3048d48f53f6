"""`tl`: what a kernel can say. docs/compiler.md has the whole language on one page.

Values here are typed `Any`, since one name may hold a constant at one call and a tile at the next.
"""

import builtins
import math
from collections.abc import Callable
from typing import Any

import attrs

from accelemu.uapi.cmd.tiles import DType
from accelemu.umd.compiler.errors import CompileError
from accelemu.umd.compiler.frontend import masks, values
from accelemu.umd.compiler.frontend.builder import current
from accelemu.umd.compiler.frontend.signature import auto, constexpr
from accelemu.umd.compiler.frontend.values import Int, Tile, as_expr, as_tile, make, number
from accelemu.umd.compiler.frontend.views import View, dense_strides, exprs
from accelemu.umd.compiler.ir import scalars
from accelemu.umd.compiler.ir.nodes import INTEGERS, Op, Window
from accelemu.umd.compiler.ir.scalars import Expr
from accelemu.umd.compiler.kernel import Kernel

__all__ = [
    "abs", "arange", "auto", "bfloat16", "broadcast_to", "cdiv", "ceil", "constexpr", "cos", "dot",
    "erf", "exp", "float16", "float32", "floor", "full", "gather", "grid", "int8", "int16", "int32",
    "kernel", "load", "log", "max", "maximum", "min", "minimum", "num_programs", "program_id",
    "round", "rsqrt", "set_flag", "sigmoid", "sin", "sqrt", "static_range", "store", "sum", "tanh",
    "uint8", "view", "wait_flag", "where", "zeros",
]  # fmt: skip

float32, float16, bfloat16 = DType.F32, DType.F16, DType.BF16
int8, uint8, int16, int32 = DType.I8, DType.U8, DType.I16, DType.I32
static_range = range
"""A loop over this is unrolled, and its index is a constant."""


def kernel(function: Callable[..., Any]) -> Kernel:
    """Makes a function a kernel, to run on a device or to call from another kernel."""
    return Kernel(function)


# Blocks.


def grid(*extents: Any) -> Any:
    """Run the kernel once for each point of a grid, in any order, and give this one's indices."""
    builder = current()
    builder.at_level("tile")
    if builder.grid or builder.depth:
        raise CompileError("a kernel has one grid, which is outside its loops and branches")
    builder.grid = [(builder.new_var("pid"), as_expr(each, "an extent")) for each in extents]
    indices = tuple(Int(var) for var, _ in builder.grid)
    return indices[0] if len(indices) == 1 else indices


def program_id(axis: int = 0) -> Any:
    """This block's index in the `grid=` of the launch."""
    builder = current()
    if not builder.grid:
        if builder.launch_grid is None:
            raise CompileError("program_id needs `grid=` at launch, or tl.grid before it")
        builder.at_level("tile")
        builder.grid = [(builder.new_var("pid"), extent) for extent in builder.launch_grid]
    return Int(builder.grid[axis][0]) if axis < len(builder.grid) else 0


def num_programs(axis: int = 0) -> Any:
    return values.wrap(current().grid[axis][1]) if isinstance(program_id(axis), Int) else 1


def cdiv(a: Any, b: Any) -> Any:
    return (a + (b - 1)) // b


# Memory.


def view(tensor: Any, offset: Any, shape: Any, strides: Any = None) -> Any:
    """Other sides and strides, in elements, from `offset` on. They are not checked."""
    base, sides = _view(tensor), exprs(shape, "a side")
    steps = dense_strides(sides) if strides is None else exprs(strides, "a stride")
    if len(steps) != len(sides):
        raise CompileError(f"{len(sides)} sides need as many strides, not {len(steps)}")
    return attrs.evolve(base, sides=sides, steps=steps, offset=base.offset + as_expr(offset))


def load(
    tensor: Any, at: Any = None, shape: Any = None, other: float = 0, *, mask: Any = None
) -> Any:
    """The tile whose corner is `at`, or all the tensor.

    It has `other` beyond the tensor's edges, and where `mask` is false.
    """
    source, builder, padding = _view(tensor), current(), number(other)
    if not isinstance(padding, int | float):
        raise CompileError("`other` must be a constant")
    if (at is None) != (shape is None):
        raise CompileError("load takes a position and a shape, or neither")
    builder.at_level("tensor" if at is None else "tile")
    if at is None:
        (window, flip), kept = source.whole(), None
        tile = make("load", source.dtype, (window.rows, window.columns), window)
    else:
        sides = _sides(shape)
        kept = masks.corner(_mask(mask, sides), sides)
        window, top, flip = source.window(at, sides, kept)
        args = (window, top) if top != 0 else (window,)
        attributes = {"pad": padding} if padding else {}
        tile = make("load", source.dtype, sides[::-1] if flip else sides, *args, **attributes)
    tile = tile.T if flip else tile
    if mask is None or kept:
        return tile
    fill = int(padding) if tile.dtype in INTEGERS else padding
    return broadcast_to(where(_mask(mask, tile.sides), tile, fill), tile.shape)


def store(tensor: Any, at: Any, value: Any = ..., *, mask: Any = None) -> None:
    """`store(tensor, at, tile)` writes what falls inside the tensor; `store(tensor, value)` all.

    Elements for which `mask` is false keep their values.
    """
    target, builder = _view(tensor), current()
    builder.at_level("tensor" if value is ... else "tile")
    tile = as_tile(at if value is ... else value)
    if target.dtype in INTEGERS:
        tile = values.truncated(tile)
    if value is ...:
        window, flip = target.whole()
        column = target.ndim and tile.sides[1] == 1 and 1 not in (tile.sides[0], target.sides[-1])
        if column and (target.ndim == 1 or tile.sides[0] == as_expr(target.size)):
            window, flip = target.reshape(target.size, 1).whole()  # One value for each row.
        sides = (window.columns, window.rows) if flip else (window.rows, window.columns)
        if mask is not None:
            old = make("load", target.dtype, (window.rows, window.columns), window)
            tile = where(_mask(mask, sides), tile.to(target.dtype), old.T if flip else old)
        tile = broadcast_to(
            tile.T if flip else tile, map(values.wrap, (window.rows, window.columns))
        )
    else:
        if isinstance(mask, Tile) and tile.sides == (1, 1):
            tile = broadcast_to(tile, mask.shape)
        if not (kept := masks.corner(_mask(mask, tile.sides), tile.sides)):
            tile = where(mask, tile.to(target.dtype), load(target, at, tile.shape))
        window, top, flip = target.window(at, tile.sides, kept)
        tile = tile.T if flip else tile
        if top != 0:
            text = f"a tile cannot be stored from above the first row of {target.name}"
            builder.emit("check", None, scalars.equal(top, 0), text=text)
    builder.emit("store", window, tile.ref)


def gather(table: Any, indices: Any, at: Any, shape: Any) -> Any:
    """The tile of `table[indices]` whose corner is `at`. A bad index stops the job."""
    rows, picks, sides = _view(table), _view(indices), _sides(shape)
    corner = exprs(at, "a position")
    if (rows.ndim, picks.ndim, len(corner)) != (2, 1, 2) or picks.dtype not in INTEGERS:
        raise CompileError(
            "gather takes a matrix, a vector of integers, and a position in rows and columns"
        )
    current().at_level("tile")
    window, _, flip = rows.window((0, values.wrap(corner[1])), (2, sides[1]))
    if flip:
        raise CompileError("the rows of a gather's table must have no gaps")
    first = scalars.maximum(corner[0], 0)
    count = scalars.clamp(picks.sides[0] - first, sides[0]) * picks.inside
    chosen = Window(picks.name, picks.offset + first * picks.steps[0], count, 1, picks.steps[0])
    whole = attrs.evolve(window, rows=rows.sides[0] * rows.inside)
    return make("gather", rows.dtype, sides, whole, chosen)


# Tiles.


def full(shape: Any, value: Any, dtype: Any = float32) -> Any:
    if isinstance(value, Tile):
        return broadcast_to(value.to(dtype), shape)
    return make("fill", values.as_dtype(dtype), _sides(shape), number(value))


def zeros(shape: Any, dtype: Any = float32) -> Any:
    return full(shape, 0, dtype)


def arange(start: Any, stop: Any = None) -> Any:
    """A row of int32. Its length is a constant."""
    start, stop = (0, start) if stop is None else (start, stop)
    row = make("iota", int32, (1, as_expr(stop - start)), as_expr(start))
    return Tile(row.ref, ("arange", start))


def broadcast_to(value: Any, shape: Any) -> Any:
    tile, sides = as_tile(value), _sides(shape)
    problem = f"{values.describe(tile)} does not broadcast to {sides[0]} x {sides[1]}"
    for own, wanted in zip(tile.sides, sides, strict=True):
        if own != 1:
            values.same_side(own, wanted, problem)
    if all(own != 1 or wanted == 1 for own, wanted in zip(tile.sides, sides, strict=True)):
        return tile
    return make("move", tile.dtype, sides, values.operand(tile, sides))


def dot(a: Any, b: Any, acc: Any = None) -> Any:
    """`a @ b + acc`, in float32 or int32."""
    return values.product(a, b, acc)


def where(condition: Any, x: Any, y: Any) -> Any:
    if not isinstance(condition, Tile):
        if not isinstance(condition, Int):
            return x if condition else y
        if values.is_integer(x) and values.is_integer(y):
            return y + (x - y) * values.wrap(values.truth(condition))
    mask, dtype = as_tile(condition), values.common_type(x, y)
    if not isinstance(x, Tile) and isinstance(y, Tile):
        mask, x, y = mask == 0, y, x
    x = x.to(dtype) if isinstance(x, Tile) else full((1, mask.shape[1]), x, dtype)
    if isinstance(y, Tile):  # Adding minus zero changes nothing, not even a zero's sign.
        nothing = 0 if dtype in INTEGERS else -0.0
        return where(mask, x, nothing) + where(mask == 0, y.to(dtype), nothing)
    sides = values.common_sides(mask, x)
    return make(
        "select", dtype, sides, values.operand(x, sides), values.operand(mask, sides), number(y)
    )


def maximum(a: Any, b: Any) -> Any:
    return values.apply("max", a, b) if _on_device(a, b) else builtins.max(a, b)


def minimum(a: Any, b: Any) -> Any:
    return values.apply("min", a, b) if _on_device(a, b) else builtins.min(a, b)


def _reduction(name: str) -> Callable[..., Any]:
    def reduce(x: Any, axis: int | None = None) -> Any:
        """Along `axis`, which is kept with a side of 1; or over the whole tile."""
        if axis not in (None, 0, 1, -1, -2):
            raise CompileError(f"a tile has axes 0 and 1, not {axis}")
        tile = as_tile(x)
        if axis is None:
            return reduce(reduce(tile, 1), 0)
        if axis in (0, -2):
            return reduce(tile.T, 1).T
        if name == "row_sum":
            tile = tile.to(int32 if tile.dtype in INTEGERS else float32)
        return tile if tile.sides[1] == 1 else make(name, tile.dtype, (tile.sides[0], 1), tile.ref)

    return reduce


def _function(name: str, on_host: Callable[[float], float]) -> Callable[[Any], Any]:
    def apply(x: Any) -> Any:
        if not _on_device(x):
            return on_host(x)
        tile = as_tile(x)
        if tile.dtype in INTEGERS:
            if name in ("floor", "rint"):
                return tile
            tile = tile.to(float32)
        return make(name, tile.dtype, tile.sides, tile.ref)

    return apply


sum, max, min = map(_reduction, ("row_sum", "row_max", "row_min"))
exp, log, sqrt, tanh, erf, sin, cos, floor = (
    _function(name, getattr(math, name))
    for name in ("exp", "log", "sqrt", "tanh", "erf", "sin", "cos", "floor")
)
rsqrt = _function("rsqrt", lambda x: 1 / math.sqrt(x))
round = _function("rint", builtins.round)
abs: Callable[[Any], Any] = builtins.abs


def ceil(x: Any) -> Any:
    return -floor(-x)


def sigmoid(x: Any) -> Any:
    return 1 / (1 + exp(-x))


# Manual ordering. A kernel that uses these gets no flags from the compiler.


def set_flag(source: str, target: str, flag: Any) -> None:
    builder = current()
    builder.block.append(Op("set", None, (as_expr(flag),), {"to": target}, source, builder.where))


def wait_flag(source: str, target: str, flag: Any) -> None:
    builder, args = current(), (as_expr(flag),)
    builder.block.append(Op("wait", None, args, {"source": source}, target, builder.where))


def _on_device(*operands: Any) -> bool:
    return any(isinstance(each, Tile | Int) for each in operands)


def _view(tensor: Any) -> View:
    if not isinstance(tensor, View):
        raise CompileError(f"expected an array parameter, not {values.describe(tensor)}")
    return tensor


def _mask(mask: Any, sides: tuple[Expr, Expr]) -> Any:
    if isinstance(mask, Tile):
        problem = f"the mask is {values.describe(mask)}, and the tile {sides[0]} x {sides[1]}"
        for own, wanted in zip(mask.sides, sides, strict=True):
            if own != 1:
                values.same_side(own, wanted, problem)
    elif not (mask is None or values.is_integer(mask)):
        raise CompileError(f"a mask is a tile or a condition, not {values.describe(mask)}")
    return mask


def _sides(shape: Any) -> tuple[Expr, Expr]:
    sides = exprs(shape if values.is_integer(shape) else tuple(shape), "a side")
    if len(sides) not in (1, 2):
        raise CompileError(f"a tile has one or two axes, not {len(sides)}")
    return (1, sides[0]) if len(sides) == 1 else (sides[0], sides[1])
