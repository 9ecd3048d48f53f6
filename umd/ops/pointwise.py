"""Elementwise functions of up to three operands, which broadcast as in numpy.

Neighbouring axes that broadcast alike are merged, so most calls become one long row. Nothing is
expanded in memory: an operand that lacks an axis of the tile is loaded as a row or a column.
"""

import itertools
import math
from typing import Any

import numpy as np
import numpy.typing as npt

from accelemu.uapi.errors import InputError
from accelemu.umd.compiler import tl
from accelemu.umd.ops.call import Call, Operand, dtype_of, shape_of
from accelemu.umd.ops.functions import lookup

_AXES = 4
"""Two that the grid walks, and a tile's two."""


@tl.kernel
def operand(x: Any, shape: Any, outer: Any, at: Any, tile: Any) -> Any:
    matrix = x.reshape(shape)[outer[0] % shape[0], outer[1] % shape[1]]
    row, rows = (at[0], tile[0]) if shape[2] > 1 else (0, 1)
    column, columns = (at[1], tile[1]) if shape[3] > 1 else (0, 1)
    return tl.load(matrix, (row, column), (rows, columns))


@tl.kernel
def elementwise_kernel(
    y: Any,
    a: Any,
    b: Any,
    c: Any,
    function: tl.constexpr,
    shapes: tl.constexpr,
    widen: tl.constexpr,
    BM: int = tl.auto,
    BN: int = tl.auto,
) -> None:
    shape = shapes[0]
    p, q, i, j = tl.grid(shape[0], shape[1], tl.cdiv(shape[2], BM), tl.cdiv(shape[3], BN))
    outer, at, tile = (p, q), (i * BM, j * BN), (BM, BN)
    first = operand(a, shapes[1], outer, at, tile)
    if widen:
        first = first.to(tl.float32)
    if b is None:
        result = first if function is None else function(first)
    elif c is None:
        result = function(first, operand(b, shapes[2], outer, at, tile))
    else:
        second = operand(b, shapes[2], outer, at, tile)
        result = function(first, second, operand(c, shapes[3], outer, at, tile))
    tl.store(y.reshape(shape)[p, q], at, result)


def elementwise(function: Any, *operands: Operand, dtype: npt.DTypeLike | None = None) -> Call:
    """`function` is a name from `functions.py`, or a kernel that takes tiles and returns one.

    The result has by default the type of the last operand.
    """
    if not 1 <= len(operands) <= 3:
        raise InputError(f"an elementwise function takes 1 to 3 operands, not {len(operands)}")
    shapes = [shape_of(each) for each in operands]
    try:
        shape = np.broadcast_shapes(*shapes)
    except ValueError:
        raise InputError(f"shapes {' and '.join(map(str, shapes))} do not broadcast") from None
    one_step = function in ("add", "sub", "mul", "div", "max", "min", "neg", "abs", "relu", "where")
    constants = {
        "function": lookup(function, len(operands)),
        "shapes": _merged([shape, *shapes]),
        # Rounding to a narrow type at each step of a formula would add up.
        "widen": dtype_of(operands[0]).kind not in "iu" and not one_step and function is not None,
    }
    inputs = (*operands, None, None)[:3]
    return Call(elementwise_kernel, inputs, shape, dtype or dtype_of(operands[-1]), constants)


def cast(x: Operand, dtype: npt.DTypeLike) -> Call:
    """Floats round to nearest even. Integers are cut toward zero, and saturate."""
    return elementwise(None, x, dtype=dtype)


def _merged(shapes: list[tuple[int, ...]]) -> tuple[tuple[int, ...], ...]:
    """Each shape with `_AXES` axes. The first is the result's."""
    padded = [(1,) * (len(shapes[0]) - len(shape)) + shape for shape in shapes]
    axes = [sizes for sizes in zip(*padded, strict=True) if sizes[0] != 1]
    runs = itertools.groupby(axes, lambda sizes: [size == 1 for size in sizes])
    merged = [tuple(map(math.prod, zip(*run, strict=True))) for _, run in runs]
    if len(merged) > _AXES:
        raise InputError(f"shapes {shapes[1:]} change how they broadcast more than 3 times")
    return tuple(zip(*[(1,) * len(shapes)] * (_AXES - len(merged)), *merged, strict=True))
