"""Elementwise functions of operands that broadcast as in numpy. Nothing is expanded in memory."""

from typing import Any

import numpy as np
import numpy.typing as npt

from accelemu.uapi.errors import InputError
from accelemu.umd.compiler import tl
from accelemu.umd.ops.call import Call, Operand, shape_of
from accelemu.umd.ops.functions import lookup
from accelemu.umd.ops.strided import Strided, arrange, bases, load_all

MAX_OPERANDS = 5
_ONE_STEP = ("add", "sub", "mul", "div", "max", "min", "neg", "abs", "relu", "where")


@tl.kernel
def elementwise_kernel(
    y: Any,
    a: Any,
    b: Any,
    c: Any,
    d: Any,
    e: Any,
    function: tl.constexpr,
    planes: tl.constexpr,
    widen: tl.constexpr,
    BM: int = tl.auto,
    BN: int = tl.auto,
) -> None:
    tile = planes[0].tile(BM, BN)
    index, at = planes[0].grid(tile)
    tiles = load_all((a, b, c, d, e), planes[1:], index, at, tile)
    if widen:
        tiles = [tiles[0].to(tl.float32), *tiles[1:]]
    planes[0].store(y, index, at, tile, tiles[0] if function is None else function(*tiles))


def elementwise(function: Any, *operands: Operand, dtype: npt.DTypeLike | None = None) -> Call:
    """`function` is a name from `functions.py`, or a kernel that takes tiles and returns one.

    The result has by default the type of the last operand.
    """
    if not operands:
        raise InputError("an elementwise function takes at least one operand")
    views = [Strided.of(each) for each in operands]
    try:
        shape = np.broadcast_shapes(*(view.shape for view in views))
    except ValueError:
        shapes = " and ".join(str(view.shape) for view in views)
        raise InputError(f"shapes {shapes} do not broadcast") from None
    # Rounding to a narrow type at each step of a formula would add up.
    widen = views[0].dtype.kind not in "iub" and function not in (None, *_ONE_STEP)
    result = np.broadcast_to(np.zeros((), dtype or views[-1].dtype), shape)
    return write(Strided.of(result), lookup(function, len(views)), *views, widen=widen)


def write(target: Strided, function: Any, *views: Strided, widen: bool = False) -> Call:
    """As `elementwise`, for a part of a result. Run it with `target.base` as `out`."""
    planes = arrange([target, *(view.broadcast_to(target.shape) for view in views)])
    constants = {"function": function, "planes": planes, "widen": widen}
    inputs = bases(views, MAX_OPERANDS)
    return Call(elementwise_kernel, inputs, shape_of(target.base), target.dtype, constants)


def cast(x: Operand, dtype: npt.DTypeLike) -> Call:
    """Floats round to nearest even. Integers are cut toward zero, and saturate."""
    return elementwise(None, x, dtype=dtype)
