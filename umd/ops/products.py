"""Matrix products: batched, with a bias and an activation applied to each tile of sums."""

import math
from typing import Any

import numpy as np
import numpy.typing as npt

from accelemu.uapi.errors import InputError
from accelemu.umd.compiler import tl
from accelemu.umd.ops.call import Call, Operand, dtype_of, expect, shape_of
from accelemu.umd.ops.functions import lookup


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
    a_shape: tl.constexpr,
    b_shape: tl.constexpr,
    transposed: tl.constexpr,
    activation: tl.constexpr,
    sum_type: tl.constexpr,
    BM: int = tl.auto,
    BN: int = tl.auto,
    BK: int = tl.auto,
) -> None:
    a, b = a.reshape(a_shape), b.reshape(b_shape)
    m, k, n = a.shape[1], a.shape[2], c.shape[-1]
    batches = max(a.shape[0], b.shape[0])
    batch, i, j = tl.grid(batches, tl.cdiv(m, BM), tl.cdiv(n, BN))
    left, right = a[batch % a.shape[0]], b[batch % b.shape[0]]
    sums = tl.zeros((BM, BN), sum_type)
    for at in range(0, k, BK):
        x = tl.load(left, (i * BM, at), (BM, BK))
        if transposed:
            sums = tl.dot(x, tl.load(right, (j * BN, at), (BN, BK)).T, sums)
        else:
            sums = tl.dot(x, tl.load(right, (at, j * BN), (BK, BN)), sums)
    result = finish(sums, bias, j * BN, activation)
    tl.store(c.reshape(batches, m, n)[batch], (i * BM, j * BN), result)


def matmul(
    a: Operand,
    b: Operand,
    bias: Operand | None = None,
    *,
    transpose_b: bool = False,
    activation: Any = None,
    dtype: npt.DTypeLike | None = None,
) -> Call:
    """`activation(a @ b + bias)`. Leading axes are batches, of which one side may have none."""
    a_shape, b_shape = shape_of(a), shape_of(b)
    if min(len(a_shape), len(b_shape)) < 2:
        raise InputError(f"a and b must be matrices, not of shapes {a_shape} and {b_shape}")
    (m, k), (depth, n) = a_shape[-2:], b_shape[:-3:-1] if transpose_b else b_shape[-2:]
    a_count, b_count = math.prod(a_shape[:-2]), math.prod(b_shape[:-2])
    if k != depth or not (1 in (a_count, b_count) or a_shape[:-2] == b_shape[:-2]):
        raise InputError(f"shapes do not match: a is {a_shape} and b is {b_shape}")
    constants = product_constants(a, b, bias, n, activation) | {
        "a_shape": (1, a_count * m, k) if b_count == 1 else (a_count, m, k),
        "b_shape": (b_count, *b_shape[-2:]),
        "transposed": transpose_b,
    }
    shape = (*np.broadcast_shapes(a_shape[:-2], b_shape[:-2]), m, n)
    return Call(matmul_kernel, (a, b, bias), shape, result_type(a, dtype), constants)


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
