"""What each vector operation computes, on operands that have been widened."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from accelemu.firmware.engines.layouts import Matrix
from accelemu.uapi.cmd.packets import VectorOp


def _erf(x: Matrix) -> Matrix:
    """numpy has none. Abramowitz and Stegun's 7.1.26 is within 1.5e-7, and near 0 a series is."""
    t = 1 / (1 + 0.3275911 * np.abs(x, dtype=np.float64))
    tail, square = 1.061405429 * t, np.square(x, dtype=np.float32)
    for term in (-1.453152027, 1.421413741, -0.284496736, 0.254829592):
        tail += term
        tail *= t
    tail *= np.exp(-square)
    far = np.copysign((1 - tail).astype(np.float32), x)
    near = 2 / math.sqrt(math.pi) * x * (1 - square * (1 / 3 - square / 10))
    return np.asarray(np.where(square < 0.01, near, far))


def _power(a: Matrix, b: Any) -> Matrix:
    return np.asarray(np.power(a, b, dtype=np.float64))  # Integers refuse a negative power.


def _unary(function: Callable[[Matrix], Matrix]) -> Callable[[Matrix, Any], Matrix]:
    return lambda a, _: function(a)


def _comparison(ufunc: np.ufunc) -> Callable[[Matrix, Any], Matrix]:
    return lambda a, b: ufunc(a, b).view(np.int8)


ELEMENTWISE: dict[int, Callable[[Matrix, Any], Matrix]] = {
    VectorOp.ADD: np.add,
    VectorOp.SUB: np.subtract,
    VectorOp.MUL: np.multiply,
    VectorOp.DIV: np.true_divide,
    VectorOp.MAX: np.maximum,
    VectorOp.MIN: np.minimum,
    VectorOp.EXP: lambda a, b: np.exp(a - b),
    VectorOp.RECIPROCAL: lambda a, _: 1 / a,
    VectorOp.RSQRT: lambda a, b: 1 / np.sqrt(a + b),
    VectorOp.EQ: _comparison(np.equal),
    VectorOp.NE: _comparison(np.not_equal),
    VectorOp.LT: _comparison(np.less),
    VectorOp.LE: _comparison(np.less_equal),
    VectorOp.GT: _comparison(np.greater),
    VectorOp.GE: _comparison(np.greater_equal),
    VectorOp.ABS: _unary(np.abs),
    VectorOp.FLOOR: _unary(np.floor),
    VectorOp.RINT: _unary(np.rint),
    VectorOp.TRUNC: _unary(np.trunc),
    VectorOp.FLOOR_DIV: np.floor_divide,
    VectorOp.MOD: np.mod,
    VectorOp.SQRT: _unary(np.sqrt),
    VectorOp.LOG: _unary(np.log),
    VectorOp.TANH: _unary(np.tanh),
    VectorOp.ERF: _unary(_erf),
    VectorOp.SIN: _unary(np.sin),
    VectorOp.COS: _unary(np.cos),
    VectorOp.POW: _power,
}
REDUCERS: dict[int, np.ufunc] = {
    VectorOp.ROW_MAX: np.maximum,
    VectorOp.ROW_MIN: np.minimum,
    VectorOp.ROW_SUM: np.add,
}
