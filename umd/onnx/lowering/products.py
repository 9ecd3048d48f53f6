"""Matrix products, in floats or int8, and Einsum as one."""

import collections
import math

import numpy as np

from accelemu.umd.onnx import values
from accelemu.umd.onnx.lowering.quantisation import as_int8, quantise, signed, uniform
from accelemu.umd.onnx.node import Node, Refusal, lowers
from accelemu.umd.onnx.types import FLOAT32, FLOATS, INT8, INT32
from accelemu.umd.onnx.values import Value, constant, convert, move_axis, reduce, reshape


def _sums(x: Value, axis: int) -> Value:
    if x.known:
        return constant(x.array.sum(axis, INT32, keepdims=True))
    return reduce("sum", convert(x, INT32), [axis])


def integer_product(a: Value, a_zero: Value, b: Value, b_zero: Value) -> Value:
    """`(a - a_zero) @ (b - b_zero)`, exactly."""
    (a, a_zero), (b, b_zero) = signed(a, a_zero), signed(b, b_zero)
    if (a.dtype, b.dtype) != (INT8, INT8):
        raise Refusal(f"of {a.dtype} and {b.dtype}")
    result = values.matmul(a, b)
    if uniform(a_zero) != 0:
        result = result - a_zero * _sums(b, -2)
    if uniform(b_zero) != 0:
        result = result - (_sums(a, -1) - a_zero * a.shape[-1]) * b_zero
    return result


def product(a: Value, b: Value) -> Value:
    """Of stacks of matrices: in int8, if both come from it."""
    if (left := as_int8(a, a.ndim - 2)) and (right := as_int8(b, b.ndim - 1)):
        sums = integer_product(left.integers, left.zero, right.integers, right.zero)
        return convert(convert(sums, FLOAT32) * (left.scale * right.scale), a.dtype)
    if a.dtype not in FLOATS:
        raise Refusal(f"of {a.dtype}")
    return values.matmul(a, b)


def _as_matrices(a: Value, b: Value) -> tuple[Value, Value]:
    if not (a.ndim and b.ndim):
        raise ValueError("a scalar has no matrix product")
    return reshape(a, (1, -1)) if a.ndim == 1 else a, reshape(b, (-1, 1)) if b.ndim == 1 else b


def _as_given(result: Value, a: Value, b: Value) -> Value:
    """Without the axes that `_as_matrices` added."""
    *batches, rows, columns = result.shape
    return reshape(result, [*batches, *[rows] * (a.ndim > 1), *[columns] * (b.ndim > 1)])


def _by_row(parameter: Value) -> Value:
    return reshape(parameter, (-1, 1)) if parameter.ndim == 1 else parameter


@lowers("MatMul")
def matmul(node: Node) -> Value:
    return _as_given(product(*_as_matrices(node[0], node[1])), node[0], node[1])


@lowers("Gemm")
def gemm(node: Node) -> Value:
    a, b = node[0], move_axis(node[1], 0, node.get("transB", 0))
    if node.get("transA") and a.ndim > 1:
        a = move_axis(a, -1, -2)
    result: Value = _as_given(product(*_as_matrices(a, b)), a, b) * node.get("alpha", 1.0)
    if (c := node.optional(2)) and (beta := node.get("beta", 1.0)):
        result = result + values.broadcast_to(c * beta, result.shape)
    return result


@lowers("MatMulInteger")
def matmul_integer(node: Node) -> Value:
    a, b = _as_matrices(node[0], node[1])
    a_zero, b_zero = (node.optional(at) or constant(0, INT32) for at in (2, 3))
    return _as_given(integer_product(a, _by_row(a_zero), b, b_zero), node[0], node[1])


@lowers("QLinearMatMul")
def qlinear_matmul(node: Node) -> Value:
    a, b = _as_matrices(node[0], node[3])
    sums = convert(integer_product(a, _by_row(node[2]), b, node[5]), FLOAT32)
    scale = convert(_by_row(node[1]), FLOAT32) * node[4]
    result = quantise(sums * scale, _by_row(node[6]), _by_row(node[7]), node[7].dtype)
    return _as_given(result, node[0], node[3])


@lowers("Einsum")
def einsum(node: Node) -> Value:
    """From the left, each pair of operands is one batched product."""
    terms, wanted = _subscripts(node.get("equation"), [each.ndim for each in node.given])
    if any(len(set(term)) < len(term) for term in terms):
        raise Refusal("with a diagonal")
    sizes: dict[str, int] = {}
    for term, operand in zip(terms, node.given, strict=True):
        for letter, side in zip(term, operand.shape, strict=True):
            (sizes[letter],) = np.broadcast_shapes((sizes.get(letter, 1),), (side,))

    def grouped(x: Value, term: str, *groups: str) -> Value:
        """With an axis for each group, and summed over the letters that none has."""
        x = values.broadcast_to(x, [sizes[letter] for letter in term])
        kept = [term.index(letter) for letter in "".join(groups)]
        rest = [axis for axis in range(x.ndim) if axis not in kept]
        moved = values.transpose(reduce("sum", x, rest), kept + rest)
        return reshape(moved, [math.prod(map(sizes.__getitem__, group)) for group in groups])

    result, have = node[0], terms[0]
    for at, term in enumerate(terms[1:], 1):
        later = wanted + "".join(terms[at + 1 :])
        batch = [c for c in have if c in term and c in later]
        inner = "".join(c for c in have if c in term and c not in later)
        rows = "".join(c for c in have if c not in term and c in later)
        columns = "".join(c for c in term if c not in have and c in later)
        left = grouped(result, have, *batch, rows, inner)
        result = product(left, grouped(node[at], term, *batch, inner, columns))
        have = "".join([*batch, rows, columns])
        result = reshape(result, [sizes[letter] for letter in have])
    return grouped(result, have, *wanted)


def _subscripts(equation: str, ranks: list[int]) -> tuple[list[str], str]:
    """A letter for every axis, with digits for those of an ellipsis."""
    left, arrow, wanted = equation.replace(" ", "").partition("->")
    terms, digits = left.split(","), "9876543210"
    spans = [
        rank - len(term) + 3 if "..." in term else 0
        for term, rank in zip(terms, ranks, strict=True)
    ]
    if not arrow:
        counts = collections.Counter(filter(str.isalpha, left))
        wanted = "..." + "".join(sorted(letter for letter in counts if counts[letter] == 1))
    spelt = [t.replace("...", digits[10 - span :]) for t, span in zip(terms, spans, strict=True)]
    return spelt, wanted.replace("...", digits[10 - max(spans) :])
