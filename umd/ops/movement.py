"""Ops that only move elements: transposes and gathers."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from accelemu.uapi.errors import InputError
from accelemu.umd.compiler import tl
from accelemu.umd.ops.call import Call, Operand, axis_of, dtype_of, shape_of
from accelemu.umd.ops.pointwise import elementwise
from accelemu.umd.ops.strided import Strided

_WHOLE_ROW = 2048
"""Each part of a row is a transfer of its own, so one of up to this many elements is not cut."""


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
    tile = min(BM, count), width if width <= _WHOLE_ROW else BN
    i, j = tl.grid(tl.cdiv(count, tile[0]), tl.cdiv(width, tile[1]))
    at = i * tile[0], j * tile[1]
    rows = tl.gather(table.reshape(table.shape[0], width), indices.reshape(count), at, tile)
    tl.store(y.reshape(count, width), at, rows)


def transpose(x: Operand, axes: Sequence[int] | None = None) -> Call:
    """As `numpy.transpose`: by default the axes are reversed."""
    shape = shape_of(x)
    order = [axis_of(shape, axis) for axis in (range(len(shape))[::-1] if axes is None else axes)]
    if sorted(order) != list(range(len(shape))):
        raise InputError(f"axes {tuple(order)} are not an order of those of shape {shape}")
    return elementwise(None, Strided.of(x).transpose(order))


def gather(table: Operand, indices: Operand) -> Call:
    """`table[indices]`. An index that is negative or too large fails the job."""
    shape = shape_of(table)
    axis_of(shape, 0)
    if dtype_of(indices) != np.int32:
        raise InputError(f"indices must be int32, not {dtype_of(indices)}")
    constants = {"count": math.prod(shape_of(indices)), "width": math.prod(shape[1:])}
    result = (*shape_of(indices), *shape[1:])
    return Call(gather_kernel, (table, indices), result, dtype_of(table), constants)
