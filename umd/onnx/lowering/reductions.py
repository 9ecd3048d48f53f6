"""Ops along axes: reductions, scans, softmax and the normalisations."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from accelemu.umd.onnx import values
from accelemu.umd.onnx.lowering.pointwise import quotient
from accelemu.umd.onnx.node import Node, Refusal, lowers
from accelemu.umd.onnx.types import BOOL, FLOAT32, FLOATS, INT32, INT64
from accelemu.umd.onnx.values import (
    Value,
    along,
    apply,
    axis_in,
    constant,
    convert,
    move_axis,
    reduce,
    reshape,
    where,
)

Axes = Sequence[int]


def _wide(x: Value) -> Value:
    """Squares and exponentials would overflow a narrow float on their way through memory."""
    return convert(x, FLOAT32) if x.dtype in FLOATS else x


def _real(step: str, x: Value) -> Value:
    return apply(step, convert(x, FLOAT32))


def _mean(x: Value, axes: Axes) -> Value:
    if x.dtype in FLOATS:
        return reduce("mean", x, axes)
    count = math.prod(x.shape[axis] for axis in axes)
    return quotient(reduce("sum", x, axes), constant(count, x.dtype))


def _product(x: Value, axes: Axes) -> Value:
    kept = [axis for axis in range(x.ndim) if axis not in axes]
    folded = values.fold("product", values.transpose(x, [*kept, *axes]), len(axes))
    return reshape(folded, [1 if axis in axes else side for axis, side in enumerate(x.shape)])


def _squares(x: Value, axes: Axes) -> Value:
    wide = _wide(x)
    return reduce("sum", wide * wide, axes)


def _log_sum_exp(x: Value, axes: Axes) -> Value:
    x = convert(x, FLOAT32)
    top = reduce("max", x, axes)
    shift = where(apply("abs", top) < math.inf, top, 0)
    return apply("log", reduce("sum", apply("exp", x - shift), axes)) + shift


_REDUCTIONS: dict[str, Callable[[Value, Axes], Value]] = {
    "ReduceSum": lambda x, axes: reduce("sum", x, axes),
    "ReduceMax": lambda x, axes: reduce("max", x, axes),
    "ReduceMin": lambda x, axes: reduce("min", x, axes),
    "ReduceMean": _mean,
    "ReduceProd": _product,
    "ReduceL1": lambda x, axes: reduce("sum", apply("abs", x), axes),
    "ReduceL2": lambda x, axes: _real("sqrt", _squares(x, axes)),
    "ReduceSumSquare": _squares,
    "ReduceLogSum": lambda x, axes: _real("log", reduce("sum", _wide(x), axes)),
    "ReduceLogSumExp": _log_sum_exp,
}


def _dropping(node: Node, result: Value, axes: Axes) -> Value:
    if node.get("keepdims", 1):
        return result
    return reshape(result, [side for axis, side in enumerate(result.shape) if axis not in axes])


@lowers(*_REDUCTIONS)
def reduction(node: Node) -> Value:
    x, every = node[0], () if node.get("noop_with_empty_axes") else range(node[0].ndim)
    axes = sorted({axis_in(x.ndim, axis) for axis in node.numbers("axes", 1) or every})
    return _dropping(node, convert(_REDUCTIONS[node.op](x, axes), x.dtype), axes)


@lowers("GlobalAveragePool", "GlobalMaxPool")
def global_pool(node: Node) -> Value:
    return reduce("max" if "Max" in node.op else "mean", node[0], range(2, node[0].ndim))


def _position(x: Value, axis: int, kind: str, *, last: bool = False) -> Value:
    """Of the largest or smallest element. A NaN counts as both, as in numpy."""
    best = apply("eq", x, reduce(kind, x, [axis])) | apply("ne", x, x)
    positions = along(constant(np.arange(x.shape[axis]), INT32), axis, x.ndim)
    marked = where(best, positions, -1 if last else x.shape[axis])
    return reduce("max" if last else "min", marked, [axis])


@lowers("ArgMax", "ArgMin")
def arg_extreme(node: Node) -> Value:
    axis, last = node.axis(0), bool(node.get("select_last_index"))
    found = _position(node[0], axis, node.op[3:].lower(), last=last)
    return _dropping(node, convert(found, INT64), [axis])


@lowers("CumSum", "CumProd")
def scan(node: Node) -> Value:
    """Each result is a window that ends at it, over a padded copy."""
    x, sums = node[0], node.op == "CumSum"
    side = x.shape[axis := axis_in(x.ndim, node.numbers("", 1)[0])]
    margin, reverse = side - 1 + node.get("exclusive", 0), node.get("reverse")
    pads = [(0, 0)] * x.ndim
    pads[axis] = (0, margin) if reverse else (margin, 0)
    taps = values.windows(values.pad(x, pads, 0 if sums else 1), axis, side)
    chosen = values.narrow(taps, axis, taps.shape[axis] - side if reverse else 0, side)
    return values.fold("sum" if sums else "product", chosen, 1)


@lowers("Softmax", "LogSoftmax", "Hardmax")
def softmax(node: Node) -> Value:
    x, whole = node[0], node.opset < 13
    axis = node.axis(1 if whole else -1)
    rows = reshape(x, (*x.shape[:axis], -1)) if whole else move_axis(x, axis, -1)
    if node.op == "Softmax":
        result = values.softmax(rows)
    elif node.op == "LogSoftmax":
        shifted = _wide(rows) - reduce("max", rows, [-1])
        result = shifted - apply("log", reduce("sum", apply("exp", shifted), [-1]))
    else:
        positions = constant(np.arange(rows.shape[-1]), INT32)
        result = apply("eq", _position(rows, rows.ndim - 1, "max"), positions, dtype=BOOL)
    result = convert(result, x.dtype)
    return reshape(result, x.shape) if whole else move_axis(result, -1, axis)


def _normalised(x: Value, axis: int, epsilon: float, *, centred: bool = True) -> Value:
    """Over all axes from `axis` on."""
    rows = reshape(x, (*x.shape[:axis], -1))
    return reshape(values.norm(rows, epsilon, centred=centred), x.shape)


@lowers("LayerNormalization")
def layer_norm(node: Node) -> list[Value]:
    x, axis, epsilon = node[0], node.axis(-1), node.get("epsilon", 1e-5)
    node.refuse_unless("stash_type", 1)
    mean = reduce("mean", _wide(x), axes := range(axis, x.ndim))
    deviations = _wide(x) - mean
    inverse = 1 / apply("sqrt", reduce("mean", deviations * deviations, axes) + epsilon)
    return [_normalised(x, axis, epsilon) * node[1] + (node.optional(2) or 0), mean, inverse]


@lowers("RMSNormalization", "SimplifiedLayerNormalization")
def rms_norm(node: Node) -> Value:
    rows = _normalised(node[0], node.axis(-1), node.get("epsilon", 1e-5), centred=False)
    return convert(rows, node[1].dtype) * node[1]


@lowers("InstanceNormalization", "GroupNormalization")
def group_norm(node: Node) -> Value:
    x = node[0]
    groups = reshape(x, (x.shape[0], node.get("num_groups", x.shape[1]), -1))
    result = values.norm(groups, node.get("epsilon", 1e-5))
    if node.op == "InstanceNormalization" or node.opset >= 21:  # Before, one scale for a group.
        result = reshape(result, x.shape)
    return reshape(
        result * along(node[1], 1, result.ndim) + along(node[2], 1, result.ndim), x.shape
    )


@lowers("BatchNormalization")
def batch_norm(node: Node) -> Value:
    if node.get("training_mode") or node.outputs > 1:
        raise Refusal("in training mode")
    node.refuse_unless("spatial", 1)
    x = node[0]
    scale, bias, mean, variance = (
        along(_wide(node[at]), min(1, x.ndim - 1), x.ndim) for at in range(1, 5)
    )
    factor = scale / apply("sqrt", variance + node.get("epsilon", 1e-5))
    return x * factor + (bias - mean * factor)


@lowers("LpNormalization")
def lp_norm(node: Node) -> Value:
    kind = "ReduceL2" if node.refuse_unless("p", 2, 1) == 2 else "ReduceL1"
    length = _REDUCTIONS[kind](node[0], [node.axis(-1)])
    return where(apply("eq", length, 0), 0, node[0] / length)


@lowers("LRN")
def local_response_norm(node: Node) -> Value:
    x, size = move_axis(node[0], 1, -1), node.get("size")
    pads = [(0, 0)] * (x.ndim - 1) + [((size - 1) // 2, size // 2)]
    wide = _wide(x)
    sums = values.fold("sum", values.windows(values.pad(wide * wide, pads), x.ndim - 1, size), 1)
    base = sums * (node.get("alpha", 1e-4) / size) + node.get("bias", 1.0)
    return move_axis(x / apply("pow", base, node.get("beta", 0.75)), -1, 1)
