"""Ops along an axis: reductions, softmax, and layer and RMS norm. They compute in float32.

Softmax and the norms read a row once if a tile can hold it. A longer row is streamed, in a pass for
each statistic and one for the result. The tile search picks between the two by their traffic.
"""

import math
from typing import Any

import numpy as np

from accelemu.uapi.errors import InputError, did_you_mean
from accelemu.umd.compiler import tl
from accelemu.umd.ops.call import Call, Operand, axis_of, dtype_of, expect, expect_floats, shape_of
from accelemu.umd.ops.functions import add

LOWEST = float(np.finfo(np.float32).min)
"""Where a running maximum starts. It is finite, so that a stretch of -inf gives no NaN; and no
finite mask is below it."""

_REDUCTIONS: dict[str, tuple[Any, Any, float]] = {
    "sum": (tl.sum, add, 0),
    "mean": (tl.sum, add, 0),
    "max": (tl.max, tl.maximum, -math.inf),
    "min": (tl.min, tl.minimum, math.inf),
}


@tl.kernel
def reduce_kernel(
    y: Any,
    x: Any,
    shape: tl.constexpr,
    fold: tl.constexpr,
    combine: tl.constexpr,
    other: tl.constexpr,
    scale: tl.constexpr,
    wide: tl.constexpr,
    BM: int = tl.auto,
    BN: int = tl.auto,
) -> None:
    """Along the middle axis of `shape`."""
    outer, n, inner = shape
    batch, block = tl.grid(
        1 if inner == 1 else outer, tl.cdiv(outer, BM) if inner == 1 else tl.cdiv(inner, BN)
    )
    if inner == 1:
        result = tl.full((BM, 1), other, wide)
        for at in range(0, n, BN):
            part = tl.load(x.reshape(outer, n), (block * BM, at), (BM, BN), other=other)
            result = combine(result, fold(part.to(wide), 1))
        corner = (block * BM, 0)
    else:
        result = tl.full((1, BN), other, wide)
        for at in range(0, n, BM):
            part = tl.load(x.reshape(shape)[batch], (at, block * BN), (BM, BN), other=other)
            result = combine(result, fold(part.to(wide), 0))
        corner = (batch, block * BN)
    tl.store(y.reshape(outer, inner), corner, result if scale == 1 else result * scale)


@tl.kernel
def softmax_kernel(
    y: Any, x: Any, shape: tl.constexpr, BM: int = tl.auto, BN: int = tl.auto
) -> None:
    x, y, n = x.reshape(shape), y.reshape(shape), shape[1]
    row = tl.grid(tl.cdiv(shape[0], BM)) * BM
    if n <= BN:
        scores = tl.load(x, (row, 0), (BM, n)).to(tl.float32)
        powers = tl.exp(scores - tl.max(scores, 1))
        tl.store(y, (row, 0), powers * (1 / tl.sum(powers, 1)))
    else:
        top, total = tl.full((BM, 1), LOWEST, tl.float32), tl.zeros((BM, 1), tl.float32)
        for at in range(0, n, BN):
            scores = tl.load(x, (row, at), (BM, BN), other=-math.inf).to(tl.float32)
            new_top = tl.maximum(top, tl.max(scores, 1))
            total = total * tl.exp(top - new_top) + tl.sum(tl.exp(scores - new_top), 1)
            top = new_top
        factor = 1 / total
        for at in range(0, n, BN):
            again = tl.load(x, (row, at), (BM, BN)).to(tl.float32)
            tl.store(y, (row, at), tl.exp(again - top) * factor)


@tl.kernel
def deviations(values: Any, mean: Any, column: Any, n: Any) -> Any:
    """From `mean` if there is one, and 0 beyond the end of the row."""
    if mean is not None:
        values = values - mean
        if n % values.shape[1]:
            values = values * (tl.arange(values.shape[1]) + column < n).to(tl.float32)
    return values


@tl.kernel
def affine(values: Any, scale: Any, bias: Any, column: Any) -> Any:
    if scale is not None:
        values = values * tl.load(
            scale.reshape(1, scale.shape[0]), (0, column), (1, values.shape[1])
        )
    if bias is not None:
        values = values + tl.load(bias.reshape(1, bias.shape[0]), (0, column), (1, values.shape[1]))
    return values


@tl.kernel
def norm_kernel(
    y: Any,
    x: Any,
    scale: Any,
    bias: Any,
    shape: tl.constexpr,
    epsilon: tl.constexpr,
    centred: tl.constexpr,
    BM: int = tl.auto,
    BN: int = tl.auto,
) -> None:
    x, y, n = x.reshape(shape), y.reshape(shape), shape[1]
    row = tl.grid(tl.cdiv(shape[0], BM)) * BM
    if n <= BN:
        values = tl.load(x, (row, 0), (BM, n)).to(tl.float32)
        values = deviations(values, tl.sum(values, 1) / n if centred else None, 0, n)
        factor = tl.rsqrt(tl.sum(values * values, 1) / n + epsilon)
        tl.store(y, (row, 0), affine(values * factor, scale, bias, 0))
    else:
        total, squares = tl.zeros((BM, 1), tl.float32), tl.zeros((BM, 1), tl.float32)
        if centred:
            for at in range(0, n, BN):
                total = total + tl.sum(tl.load(x, (row, at), (BM, BN)).to(tl.float32), 1)
        mean = total / n if centred else None
        for at in range(0, n, BN):
            part = deviations(tl.load(x, (row, at), (BM, BN)).to(tl.float32), mean, at, n)
            squares = squares + tl.sum(part * part, 1)
        factor = tl.rsqrt(squares / n + epsilon)
        for at in range(0, n, BN):
            again = deviations(tl.load(x, (row, at), (BM, BN)).to(tl.float32), mean, at, n)
            tl.store(y, (row, at), affine(again * factor, scale, bias, at))


def reduce(kind: str, x: Operand, axis: int = -1, *, keepdims: bool = False) -> Call:
    """`kind` is `sum`, `mean`, `max` or `min`. The result has the type of `x`."""
    if kind not in _REDUCTIONS:
        raise InputError(f"there is no reduction '{kind}'; {did_you_mean(kind, _REDUCTIONS)}")
    shape, (fold, combine, other) = shape_of(x), _REDUCTIONS[kind]
    axis, dtype = axis_of(shape, axis), expect_floats("x", x) if kind == "mean" else dtype_of(x)
    if (exact := dtype.kind in "iu") and other:
        other = np.iinfo(dtype).max if other > 0 else np.iinfo(dtype).min
    if not shape[axis] and kind != "sum":
        raise InputError(f"the {kind} of no elements does not exist")
    constants = {
        "shape": (math.prod(shape[:axis]), shape[axis], math.prod(shape[axis + 1 :])),
        "fold": fold,
        "combine": combine,
        "other": other,
        "scale": 1 / shape[axis] if kind == "mean" else 1,
        "wide": tl.int32 if exact else tl.float32,
    }
    kept = (*shape[:axis], *[1] * keepdims, *shape[axis + 1 :])
    return Call(reduce_kernel, (x,), kept, dtype, constants)


def softmax(x: Operand) -> Call:
    """Along the last axis."""
    return Call(softmax_kernel, (x,), shape_of(x), dtype_of(x), {"shape": _rows(x)})


def layer_norm(
    x: Operand, scale: Operand | None = None, bias: Operand | None = None, *, epsilon: float = 1e-5
) -> Call:
    """Along the last axis."""
    return _norm(x, scale, bias, epsilon, centred=True)


def rms_norm(x: Operand, scale: Operand | None = None, *, epsilon: float = 1e-6) -> Call:
    """Along the last axis."""
    return _norm(x, scale, None, epsilon, centred=False)


def _norm(
    x: Operand, scale: Operand | None, bias: Operand | None, epsilon: float, *, centred: bool
) -> Call:
    shape = _rows(x)
    for name, operand in (("scale", scale), ("bias", bias)):
        if operand is not None:
            expect(name, operand, shape[1])
    constants = {"shape": shape, "epsilon": float(epsilon), "centred": centred}
    return Call(norm_kernel, (x, scale, bias), shape_of(x), dtype_of(x), constants)


def _rows(x: Operand) -> tuple[int, int]:
    shape = shape_of(x)
    expect_floats("x", x)
    return math.prod(shape[: axis_of(shape, -1)]), shape[-1]
