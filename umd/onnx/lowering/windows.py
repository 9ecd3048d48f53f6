"""Convolution and pooling, with any number of spatial axes.

The image is padded with its channels last, so that the taps of a window are runs in memory. A
convolution unfolds them into the rows of one matrix product: each weight is then loaded once for
many rows of pixels. Depthwise convolution and pooling fold over the taps on the vector unit.
"""

import math
from typing import NamedTuple, Self

import numpy as np

from accelemu.umd.onnx import values
from accelemu.umd.onnx.lowering.quantisation import as_int8, quantise, signed, spread, uniform
from accelemu.umd.onnx.node import Node, Refusal, lowers
from accelemu.umd.onnx.types import FLOAT32, FLOATS, INT8, INT32, Shape
from accelemu.umd.onnx.values import Term, Value, along, constant, convert, move_axis, reshape


class _Walk(NamedTuple):
    """How a window moves along one axis."""

    size: int
    stride: int
    dilation: int
    before: int
    after: int

    @property
    def reach(self) -> int:
        return (self.size - 1) * self.dilation + 1

    @classmethod
    def given(cls, node: Node, window: Shape) -> list[Self]:
        rank = len(window)
        pads = node.get("pads", [0] * 2 * rank)
        strides, dilations = (node.get(name, [1] * rank) for name in ("strides", "dilations"))
        if rank != node[0].ndim - 2:
            raise ValueError(f"a window of {rank} axes needs an input of {rank + 2}")
        return [
            cls(*each)
            for each in zip(window, strides, dilations, pads[:rank], pads[rank:], strict=True)
        ]

    def padded_by(self, total: int, *, more_after: bool) -> Self:
        before = total // 2 if more_after else total - total // 2
        return self._replace(before=before, after=total - before)


def _walks(node: Node, window: Shape) -> list[_Walk]:
    walks = _Walk.given(node, window)
    mode = node.refuse_unless("auto_pad", "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER")
    if not mode.startswith("SAME"):
        return walks
    return [
        walk.padded_by(
            max((side - 1) // walk.stride * walk.stride + walk.reach - side, 0),
            more_after=mode == "SAME_UPPER",
        )
        for walk, side in zip(walks, node[0].shape[2:], strict=True)
    ]


def _taps(x: Value, walks: list[_Walk], fill: Term) -> Value:
    """[image, *position, channel, *tap]."""
    pads = [(0, 0), *((walk.before, walk.after) for walk in walks), (0, 0)]
    x = values.pad(move_axis(x, 1, -1), pads, fill, dense=True)
    for axis, walk in enumerate(walks, 1):
        x = values.windows(x, axis, walk.size, walk.stride, walk.dilation)
    return x


def _convolve(x: Value, w: Value, walks: list[_Walk], groups: int, fill: Term = 0) -> Value:
    (filters, depth, *window), rank = w.shape, len(walks)
    if x.shape[1] != depth * groups or filters % groups:
        raise ValueError(f"{x.shape[1]} channels do not suit {groups} groups of these weights")
    taps = _taps(x, walks, fill)
    pixels = taps.shape[: rank + 1]
    if depth == 1 and groups > 1:
        each = filters // groups
        spaced = reshape(taps, (*pixels, groups, 1, *window))
        repeated = values.broadcast_to(spaced, (*pixels, groups, each, *window))
        sums = values.fold("sum", repeated, rank, reshape(w, (groups, each, *window)))
        return move_axis(reshape(sums, (*pixels, filters)), -1, 1)
    grouped = move_axis(reshape(taps, (*pixels, groups, depth, *window)), rank + 2, -1)
    rows = reshape(move_axis(grouped, rank + 1, 0), (groups, math.prod(pixels), -1))
    columns = move_axis(reshape(w, (groups, filters // groups, depth, *window)), 2, -1)
    sums = values.matmul(rows, move_axis(reshape(columns, (groups, filters // groups, -1)), 1, 2))
    return move_axis(reshape(move_axis(sums, 0, 1), (*pixels, filters)), -1, 1)


def _convolve_integers(node: Node, x: Value, x_zero: Value, w: Value, w_zero: Value) -> Value:
    """Padding holds the zero point, so that it stands for zero."""
    (x, x_zero), (w, w_zero) = signed(x, reshape(x_zero, ())), signed(w, w_zero)
    walks, groups, fill = _walks(node, w.shape[2:]), node.get("group", 1), convert(x_zero, INT8)
    result = _convolve(x, w, walks, groups, fill)
    if uniform(x_zero) != 0:
        totals = values.reduce("sum", convert(w, INT32), range(1, w.ndim))
        result = result - x_zero * along(totals, 1, x.ndim)
    if uniform(w_zero) != 0:
        ones = values.full((1 if groups == 1 else w.shape[0], *w.shape[1:]), 1, INT8)
        seen = _convolve(x, ones, walks, groups, fill) - x_zero * math.prod(w.shape[1:])
        result = result - seen * along(w_zero, 1, x.ndim)
    return result


def _with_bias(y: Value, bias: Value | None) -> Value:
    return y + along(bias, 1, y.ndim) if bias else y


@lowers("Conv")
def conv(node: Node) -> Value:
    x, w = node[0], node[1]
    if (image := as_int8(x)) and (weights := as_int8(w, 0)):
        sums = _convolve_integers(node, image.integers, image.zero, weights.integers, weights.zero)
        scale = along(image.scale * weights.scale, 1, x.ndim)
        y = convert(convert(sums, FLOAT32) * scale, x.dtype)
    else:
        y = _convolve(x, w, _walks(node, w.shape[2:]), node.get("group", 1))
    return _with_bias(y, node.optional(2))


@lowers("ConvInteger")
def conv_integer(node: Node) -> Value:
    x_zero, w_zero = (node.optional(at) or constant(0, INT32) for at in (2, 3))
    return _convolve_integers(node, node[0], x_zero, node[1], w_zero)


@lowers("QLinearConv")
def qlinear_conv(node: Node) -> Value:
    sums = _with_bias(
        _convolve_integers(node, node[0], node[2], node[3], node[5]), node.optional(8)
    )
    real = convert(sums, FLOAT32) * (spread(node[1], sums, 1) * spread(node[4], sums, 1))
    return quantise(real, reshape(node[6], ()), reshape(node[7], ()), node[7].dtype)


@lowers("ConvTranspose")
def conv_transpose(node: Node) -> Value:
    """A convolution, with the weights reversed, of the image with zeros between its pixels."""
    x, w, groups = node[0], node[1], node.get("group", 1)
    mode = node.refuse_unless("auto_pad", "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER")
    rank, walks = x.ndim - 2, []
    extras, wanted = node.get("output_padding", [0] * rank), node.get("output_shape")
    x = values.pad(move_axis(x, 1, -1), [(0, 0)] * x.ndim, dense=True)
    for at, walk in enumerate(_Walk.given(node, w.shape[2:])):
        side, axis = x.shape[at + 1], at + 1
        whole = (side - 1) * walk.stride + walk.reach + extras[at]
        if wanted or mode.startswith("SAME"):
            length = wanted[at - rank] if wanted else side * walk.stride
            walk = walk.padded_by(whole - length, more_after=mode == "SAME_UPPER" or length > whole)
            if length > whole:
                walk = walk._replace(before=0, after=whole - length)
        before = walk.reach - 1 - walk.before
        after = walk.reach - walk.stride - walk.after + extras[at]
        spaced = reshape(x, (*x.shape[: axis + 1], 1, *x.shape[axis + 1 :]))
        gaps = [(0, (walk.stride - 1) * (each == axis + 1)) for each in range(spaced.ndim)]
        x = reshape(values.pad(spaced, gaps), (*x.shape[:axis], -1, *x.shape[axis + 1 :]))
        x = values.narrow(x, axis, max(-before, 0), x.shape[axis] + min(before, 0) + min(after, 0))
        w = values.take(w, constant(np.arange(walk.size)[::-1]), at + 2)
        walks.append(_Walk(walk.size, 1, walk.dilation, max(before, 0), max(after, 0)))
    swapped = move_axis(reshape(w, (groups, -1, *w.shape[1:])), 1, 2)
    weights = reshape(swapped, (-1, *swapped.shape[2:]))
    return _with_bias(_convolve(move_axis(x, -1, 1), weights, walks, groups), node.optional(2))


def _rounded_up(node: Node, walks: list[_Walk]) -> list[_Walk]:
    """With room for the last, partial window that `ceil_mode` adds if it starts in the image."""
    if not node.get("ceil_mode") or node.get("auto_pad", "NOTSET") != "NOTSET":
        return walks
    rounded = []
    for walk, side in zip(walks, node[0].shape[2:], strict=True):
        last = -((walk.reach - side - walk.before - walk.after) // walk.stride) * walk.stride
        last -= walk.stride * (last >= side + walk.before)
        rounded.append(walk._replace(after=max(last + walk.reach - side - walk.before, 0)))
    return rounded


def _pool(kind: str, x: Value, walks: list[_Walk], fill: Term = 0) -> Value:
    return move_axis(values.fold(kind, _taps(x, walks, fill), len(walks)), -1, 1)


@lowers("MaxPool")
def max_pool(node: Node) -> Value:
    if node.outputs > 1:
        raise Refusal("with indices")
    x, walks = node[0], _rounded_up(node, _walks(node, node.get("kernel_shape")))
    return _pool("max", x, walks, -math.inf if x.dtype in FLOATS else np.iinfo(x.dtype).min)


@lowers("AveragePool")
def average_pool(node: Node) -> Value:
    x, given = node[0], _walks(node, node.get("kernel_shape"))
    walks = _rounded_up(node, given)
    result, counts = _pool("sum", x, walks), np.ones((), FLOAT32)
    for walk, own, side, count in zip(walks, given, x.shape[2:], result.shape[2:], strict=True):
        taps = np.arange(count)[:, None] * walk.stride + np.arange(walk.size) * walk.dilation
        low, high = walk.before, walk.before + side
        if node.get("count_include_pad"):
            low, high = 0, high + own.after
            if walk.dilation > 1 and taps.max() >= high:  # ONNX's cases differ on what then counts.
                raise Refusal("with dilations, count_include_pad and ceil_mode at once")
        inside = ((low <= taps) & (taps < high)).sum(1)
        counts = np.multiply.outer(counts, inside[: None if np.ptp(inside) else 1])
    return result / constant(counts, FLOAT32)


@lowers("LpPool")
def lp_pool(node: Node) -> Value:
    power, walks = node.get("p", 2), _rounded_up(node, _walks(node, node.get("kernel_shape")))
    powers = values.apply("pow", values.apply("abs", convert(node[0], FLOAT32)), power)
    return convert(values.apply("pow", _pool("sum", powers, walks), 1 / power), node[0].dtype)
