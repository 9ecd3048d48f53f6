"""Ops that only move elements: transposes and gathers."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from accelemu.uapi.errors import InputError
from accelemu.umd.compiler import tl
from accelemu.umd.ops.call import Call, Operand, axis_of, dtype_of, shape_of

_OUTER_AXES = 4


@tl.kernel
def transpose_kernel(
    y: Any,
    x: Any,
    sizes: tl.constexpr,
    x_steps: tl.constexpr,
    y_steps: tl.constexpr,
    flips: tl.constexpr,
    BM: int = tl.auto,
    BN: int = tl.auto,
) -> None:
    """The last two of `sizes` are a tile's axes in `x`. With `flips`, they swap in `y`."""
    rows, columns = sizes[4], sizes[5]
    p, q, r, s, i, j = tl.grid(
        sizes[0], sizes[1], sizes[2], sizes[3], tl.cdiv(rows, BM), tl.cdiv(columns, BN)
    )
    source = p * x_steps[0] + q * x_steps[1] + r * x_steps[2] + s * x_steps[3]
    target = p * y_steps[0] + q * y_steps[1] + r * y_steps[2] + s * y_steps[3]
    tile = tl.load(tl.view(x, source, (rows, columns), (x_steps[4], 1)), (i * BM, j * BN), (BM, BN))
    if flips:
        tl.store(tl.view(y, target, (columns, rows), (y_steps[5], 1)), (j * BN, i * BM), tile.T)
    else:
        tl.store(tl.view(y, target, (rows, columns), (y_steps[4], 1)), (i * BM, j * BN), tile)


@tl.kernel
def gather_kernel(
    y: Any,
    table: Any,
    indices: Any,
    count: tl.constexpr,
    width: tl.constexpr,
    BM: int = tl.auto,
    BN: int = tl.auto,
) -> None:
    i, j = tl.grid(tl.cdiv(count, BM), tl.cdiv(width, BN))
    at = (i * BM, j * BN)
    rows = tl.gather(table.reshape(table.shape[0], width), indices.reshape(count), at, (BM, BN))
    tl.store(y.reshape(count, width), at, rows)


def transpose(x: Operand, axes: Sequence[int] | None = None) -> Call:
    """As `numpy.transpose`: by default the axes are reversed."""
    shape = shape_of(x)
    order = [axis_of(shape, axis) for axis in (range(len(shape))[::-1] if axes is None else axes)]
    if sorted(order) != list(range(len(shape))):
        raise InputError(f"axes {tuple(order)} are not an order of those of shape {shape}")
    result = tuple(shape[axis] for axis in order)
    walk: list[tuple[int, int, int]] = []  # The result's axes: a size, and a step in x and in y.
    for at, axis in enumerate(order):
        size, steps = shape[axis], (math.prod(shape[axis + 1 :]), math.prod(result[at + 1 :]))
        if walk and size > 1 and walk[-1][1] == size * steps[0]:
            walk.append((walk.pop()[0] * size, *steps))
        elif size > 1:
            walk.append((size, *steps))
    if len(walk) > _OUTER_AXES + 2:
        raise InputError(f"a transpose moves at most {_OUTER_AXES + 2} runs of axes")
    walk = [(1, 0, 0)] * (_OUTER_AXES + 2 - len(walk)) + walk
    flips = walk[-1][1] > 1
    if flips:
        walk.sort(key=lambda axis: axis[1] == 1)  # The last axis of x goes last.
    sizes, x_steps, y_steps = zip(*walk, strict=True)
    constants = {"sizes": sizes, "x_steps": x_steps, "y_steps": y_steps, "flips": flips}
    return Call(transpose_kernel, (x,), result, dtype_of(x), constants)


def gather(table: Operand, indices: Operand) -> Call:
    """`table[indices]`. An index that is negative or too large fails the job."""
    shape = shape_of(table)
    axis_of(shape, 0)
    if dtype_of(indices) != np.int32:
        raise InputError(f"indices must be int32, not {dtype_of(indices)}")
    constants = {"count": math.prod(shape_of(indices)), "width": math.prod(shape[1:])}
    result = (*shape_of(indices), *shape[1:])
    return Call(gather_kernel, (table, indices), result, dtype_of(table), constants)
