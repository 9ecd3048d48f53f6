"""Quantised tensors, and products of them on the integer matrix unit.

Matrix units multiply int8 by int8. So uint8 is held as int8 less 128, and zero points are taken
out of the sums afterwards: `(a - za)(b - zb) = ab - za * 1b - zb * a1 + za * zb * 11`.
"""

import numpy as np

from accelemu.umd.onnx import values
from accelemu.umd.onnx.node import Node, Refusal, lowers
from accelemu.umd.onnx.types import FLOAT32, INT8, INT16, INT32, UINT8, DType, from_onnx
from accelemu.umd.onnx.values import Quantised, Value, apply, constant, convert, reshape


def spread(parameter: Value, x: Value, axis: int, block: int = 0) -> Value:
    """A scale or a zero point, shaped to broadcast with `x`."""
    if parameter.size == 1:
        return reshape(parameter, ())
    axis = values.axis_in(x.ndim, axis)
    if block:
        return values.take(parameter, constant(np.arange(x.shape[axis]) // block), axis)
    return values.along(parameter, axis, x.ndim)


def quantise(x: Value, scale: Value, zero: Value, dtype: DType) -> Value:
    if dtype not in (INT8, UINT8, INT16):
        raise Refusal(f"to {dtype}")
    limits = np.iinfo(INT8 if dtype == UINT8 else dtype)
    shift = convert(zero, FLOAT32) - 128 * (dtype == UINT8)
    levels = values.clip(
        apply("round", convert(x, FLOAT32) / scale) + shift, limits.min, limits.max
    )
    if dtype == UINT8:  # `signed` takes this last step off again.
        return apply("add", convert(levels, INT8), 128, dtype=UINT8)
    return convert(levels, dtype)


def signed(integers: Value, zero: Value) -> tuple[Value, Value]:
    """The same differences, as int8 if they were uint8, and an int32 zero point."""
    zero = convert(zero, INT32)
    if integers.dtype != UINT8:
        return integers, zero
    if integers.step == "add" and integers.inputs[0].dtype == INT8:
        return integers.inputs[0], zero - 128
    if integers.known:
        return constant((integers.array ^ 128).view(INT8)), zero - 128
    return apply("sub", integers, 128, dtype=INT8), zero - 128


def uniform(value: Value) -> float | None:
    """The one number that a constant holds."""
    if value.known and value.size and (value.array == value.array.flat[0]).all():
        return constant(value.array.flat[0]).number
    return None


def as_int8(value: Value, axis: int | None = None) -> Quantised | None:
    """Its integers, if they are int8 and its scale and zero point vary along `axis` at most."""
    if value.quantised is None or value.quantised.integers.dtype != INT8:
        return None
    for parameter in value.quantised[1:]:
        sides = enumerate(parameter.shape, value.ndim - parameter.ndim)
        if any(side > 1 and at != axis for at, side in sides):
            return None
    return value.quantised


def _parameters(node: Node, dtype: DType) -> tuple[Value, Value]:
    axis, block = node.get("axis", 1), node.get("block_size", 0)
    scale, zero = node[1], node.optional(2) or constant(0, dtype)
    return spread(scale, node[0], axis, block), spread(zero, node[0], axis, block)


@lowers("QuantizeLinear")
def quantize_linear(node: Node) -> Value:
    node.refuse_unless("precision", 0, 1)
    scale, zero = _parameters(node, from_onnx(node.get("output_dtype") or 2))
    return quantise(node[0], scale, zero, zero.dtype)


@lowers("DequantizeLinear")
def dequantize_linear(node: Node) -> Value:
    scale, zero = _parameters(node, node[0].dtype)
    dtype = from_onnx(code) if (code := node.get("output_dtype")) else scale.dtype
    integers, zero = signed(node[0], zero) if node[0].dtype == UINT8 else (node[0], zero)
    return values.dequantise(Quantised(integers, convert(scale, FLOAT32), zero), dtype)
