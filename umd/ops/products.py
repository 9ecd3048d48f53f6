"""Matrix products: batched, with a bias and an activation applied to each tile of sums."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import numpy.typing as npt

from accelemu.uapi.errors import InputError
from accelemu.umd.compiler import tl
from accelemu.umd.ops.call import Call, Operand, dtype_of, expect
from accelemu.umd.ops.functions import lookup
from accelemu.umd.ops.strided import Planes, Strided, bases, load_all

MAX_OPERANDS = 4
"""Of an epilogue, besides the sums."""


@tl.kernel
def finish(sums: Any, bias: Any, column: Any, activation: Any) -> Any:
    """The epilogue of a tile of sums that starts at this column."""
    if bias is not None:
        sums = sums + tl.load(bias.reshape(1, bias.shape[0]), (0, column), (1, sums.shape[1]))
    if activation is not None:
        sums = activation(sums)
    return sums


@tl.kernel
def matmul_kernel(
    c: Any,
    a: Any,
    b: Any,
    bias: Any,
    p: Any,
    q: Any,
    r: Any,
    s: Any,
    planes: tl.constexpr,
    activation: tl.constexpr,
    sum_type: tl.constexpr,
    BM: int = tl.auto,
    BN: int = tl.auto,
    BK: int = tl.auto,
) -> None:
    rows, columns = tile = planes[0].tile(BM, BN)
    batch, (row, column) = planes[0].grid(tile)
    left, right = planes[1].matrix(a, batch), planes[2].matrix(b, batch)
    depth = planes[1].tile(BM, BK)[1]
    sums = tl.zeros(tile, sum_type)
    for at in range(0, left.shape[1], depth):
        x = tl.load(left, (row, at), (rows, depth))
        sums = tl.dot(x, tl.load(right, (at, column), (depth, columns)), sums)
    result = finish(sums, bias, column, None)
    if activation is not None:
        result = activation(result, *load_all((p, q, r, s), planes[3:], batch, (row, column), tile))
    planes[0].store(c, batch, (row, column), tile, result)


def matmul(
    a: Operand,
    b: Operand,
    bias: Operand | None = None,
    *,
    transpose_b: bool = False,
    activation: Any = None,
    operands: Sequence[Operand] = (),
    dtype: npt.DTypeLike | None = None,
) -> Call:
    """`activation(a @ b + bias, *operands)`. Leading axes are batches, and all broadcast."""
    left, right = Strided.of(a), Strided.of(b)
    shapes = f"a is {left.shape} and b is {right.shape}"
    if min(len(left.shape), rank := len(right.shape)) < 2:
        raise InputError(f"a and b must be matrices: {shapes}")
    if transpose_b:
        right = right.transpose([*range(rank - 2), rank - 1, rank - 2])
    (m, k), (depth, n) = left.shape[-2:], right.shape[-2:]
    try:
        batches = np.broadcast_shapes(left.shape[:-2], right.shape[:-2])
    except ValueError:
        batches = None
    if k != depth or batches is None:
        raise InputError(f"shapes do not match: {shapes}")
    if not (left.plain and right.plain):
        raise InputError("a and b each need a stride of 1 on one axis, and no stride of 0")
    shape, extras = (*batches, m, n), [Strided.of(each) for each in operands]
    views = [
        Strided.dense(None, shape),
        left.broadcast_to((*batches, m, k)),
        right.broadcast_to((*batches, k, n)),
        *(each.broadcast_to(shape) for each in extras),
    ]
    constants = product_constants(left.base, right.base, bias, n, None) | {
        "planes": tuple(map(Planes.of, _as_one_product(views) or views)),
        "activation": lookup(activation, 1 + len(extras)),
    }
    inputs = (left.base, right.base, bias, *bases(extras, MAX_OPERANDS))
    return Call(matmul_kernel, inputs, shape, result_type(left.base, dtype), constants)


def _as_one_product(views: Sequence[Strided]) -> list[Strided] | None:
    """Batches that share the right matrix are more rows of the left, if the strides allow it."""
    right, rows = views[2], math.prod(views[0].shape[:-1])
    if any(step and size > 1 for size, step in right.axes[:-2]):
        return None
    flat = [view.reshape((rows, view.shape[-1])) for view in views if view is not right]
    flat.insert(2, Strided(right.base, right.shape[-2:], right.strides[-2:], right.offset))
    found = [view for view in flat if view and Planes.of(view).loadable]
    return found if len(found) == len(views) and found[1].plain else None


def product_constants(
    a: Operand, b: Operand, bias: Operand | None, columns: int, activation: Any
) -> dict[str, Any]:
    """Those that every kernel with `finish` takes."""
    if dtype_of(a) != dtype_of(b):
        raise InputError(f"a product needs one type, not {dtype_of(a)} and {dtype_of(b)}")
    if bias is not None:
        expect("bias", bias, columns)
    sum_type = tl.int32 if dtype_of(a).kind in "iu" else tl.float32
    return {"activation": lookup(activation), "sum_type": sum_type}


def result_type(operand: Operand, dtype: npt.DTypeLike | None) -> npt.DTypeLike:
    """By default that of the sums."""
    return dtype or (np.int32 if dtype_of(operand).kind in "iu" else np.float32)
