"""Convolution and pooling, on images stored as [image, row, column, channel].

With channels last, one tap of the window over a run of output pixels is a strided matrix. So it is
one transfer, a convolution is a sum of matrix products, and nothing is unfolded in memory.
"""

import math
from typing import Any, NamedTuple, TypeAlias

import numpy.typing as npt

from accelemu.uapi.errors import InputError
from accelemu.umd.compiler import tl
from accelemu.umd.ops.call import Call, Operand, dtype_of, expect, expect_floats
from accelemu.umd.ops.products import finish, product_constants, result_type

Sizes: TypeAlias = int | tuple[int, ...]


@tl.kernel
def tap(
    x: Any,
    image: Any,
    row: Any,
    shift: Any,
    stride: Any,
    channel: Any,
    channels: Any,
    at: Any,
    shape: Any,
    other: Any,
) -> Any:
    """Pixels `stride * p + shift` of a row, for p from `at[0]`. Those outside it are `other`."""
    height, width, pitch = x.shape[1], x.shape[2], x.shape[3]
    skipped = tl.cdiv(max(-shift, 0), stride)
    first = skipped * stride + shift
    offset = ((image * height + row) * width + first) * pitch + channel
    count = max(tl.cdiv(width - first, stride), 0)
    pixels = tl.view(x, offset, (count, channels), (stride * pitch, 1))
    return tl.load(pixels, (at[0] - skipped, at[1]), shape, other=other)


@tl.kernel
def conv2d_kernel(
    y: Any,
    x: Any,
    w: Any,
    bias: Any,
    stride: tl.constexpr,
    padding: tl.constexpr,
    dilation: tl.constexpr,
    activation: tl.constexpr,
    sum_type: tl.constexpr,
    BM: int = tl.auto,
    BN: int = tl.auto,
    BK: int = tl.auto,
) -> None:
    images, height, width, filters = y.shape
    window_rows, window_columns, channels, _ = w.shape
    groups = x.shape[3] // channels
    each = filters // groups
    line, group, i, j = tl.grid(images * height, groups, tl.cdiv(width, BM), tl.cdiv(each, BN))
    sums = tl.zeros((BM, BN), sum_type)
    for r in range(window_rows):
        row = line % height * stride[0] + r * dilation[0] - padding[0]
        if row >= 0 and row < x.shape[1]:
            for s in range(window_columns):
                shift = s * dilation[1] - padding[1]
                offset = (r * window_columns + s) * channels * filters + group * each
                weights = tl.view(w, offset, (channels, each), (filters, 1))
                for at in range(0, channels, BK):
                    pixels = tap(
                        x, line // height, row, shift, stride[1], group * channels, channels,
                        (i * BM, at), (BM, BK), 0,
                    )  # fmt: skip
                    sums = tl.dot(pixels, tl.load(weights, (at, j * BN), (BK, BN)), sums)
    out = tl.view(y, line * width * filters + group * each, (width, each), (filters, 1))
    tl.store(out, (i * BM, j * BN), finish(sums, bias, group * each + j * BN, activation))


@tl.kernel
def pool2d_kernel(
    y: Any,
    x: Any,
    window: tl.constexpr,
    stride: tl.constexpr,
    padding: tl.constexpr,
    average: tl.constexpr,
    other: tl.constexpr,
    BM: int = tl.auto,
    BN: int = tl.auto,
) -> None:
    images, height, width, channels = y.shape
    line, i, j = tl.grid(images * height, tl.cdiv(width, BM), tl.cdiv(channels, BN))
    top, at = line % height * stride[0] - padding[0], (i * BM, j * BN)
    first, end = max(top, 0), min(top + window[0], x.shape[1])
    result = tl.full((BM, BN), other, tl.float32)
    for row in range(first, end):
        for s in range(window[1]):
            shift = s - padding[1]
            pixels = tap(x, line // height, row, shift, stride[1], 0, channels, at, (BM, BN), other)
            result = result + pixels if average else tl.maximum(result, pixels)
    if average:
        left = (tl.arange(BM).T + i * BM) * stride[1] - padding[1]
        columns = tl.minimum(left + window[1], x.shape[2]) - tl.maximum(left, 0)
        result = result / (columns * (end - first)).to(tl.float32)
    tl.store(y[line // height, line % height], at, result)


def conv2d(
    x: Operand,
    w: Operand,
    bias: Operand | None = None,
    *,
    stride: Sizes = 1,
    padding: Sizes = 0,
    dilation: Sizes = 1,
    activation: Any = None,
    dtype: npt.DTypeLike | None = None,
) -> Call:
    """`w` is [row, column, channel, filter]. With a fraction of the channels, it is grouped."""
    channels = expect("x", x, "image", "row", "column", "channel")[3]
    rows, columns, depth, filters = expect("w", w, "row", "column", "channel", "filter")
    if not 0 < depth <= channels or channels % depth or filters % (channels // depth):
        raise InputError(
            f"{channels} channels and {filters} filters do not form groups of {depth} channels"
        )
    walk = _Walk.of((rows, columns), stride, padding, dilation)
    constants = product_constants(x, w, bias, filters, activation) | walk._asdict()
    del constants["window"]
    return Call(
        conv2d_kernel, (x, w, bias), walk.shape(x, filters), result_type(x, dtype), constants
    )


def max_pool2d(
    x: Operand, window: Sizes, *, stride: Sizes | None = None, padding: Sizes = 0
) -> Call:
    """The stride is by default the window."""
    return _pool(x, _Walk.of(window, stride or window, padding), average=False)


def avg_pool2d(
    x: Operand, window: Sizes, *, stride: Sizes | None = None, padding: Sizes = 0
) -> Call:
    """The mean of the pixels that lie within the image."""
    return _pool(x, _Walk.of(window, stride or window, padding), average=True)


def _pool(x: Operand, walk: "_Walk", *, average: bool) -> Call:
    channels = expect("x", x, "image", "row", "column", "channel")[3]
    if any(pad >= side for pad, side in zip(walk.padding, walk.window * 2, strict=True)):
        raise InputError(f"padding {walk.padding} must be less than the window, {walk.window}")
    expect_floats("x", x)
    constants = walk._asdict() | {"average": average, "other": 0 if average else -math.inf}
    del constants["dilation"]
    return Call(pool2d_kernel, (x,), walk.shape(x, channels), dtype_of(x), constants)


class _Walk(NamedTuple):
    """How a window moves: pairs for rows and columns. Padding is top, left, bottom and right."""

    window: tuple[int, ...]
    stride: tuple[int, ...]
    padding: tuple[int, ...]
    dilation: tuple[int, ...]

    @classmethod
    def of(cls, window: Sizes, stride: Sizes, padding: Sizes, dilation: Sizes = 1) -> "_Walk":
        def spread(name: str, given: Sizes, count: int, least: int) -> tuple[int, ...]:
            sizes = (given,) if isinstance(given, int) else tuple(given)
            if not sizes or count % len(sizes) or min(sizes) < least:
                raise InputError(f"{name} must be 1 or {count} sizes of {least} or more: {given}")
            return sizes * (count // len(sizes))

        return cls(
            spread("window", window, 2, 1),
            spread("stride", stride, 2, 1),
            spread("padding", padding, 4, 0),
            spread("dilation", dilation, 2, 1),
        )

    def shape(self, x: Operand, channels: int) -> tuple[int, ...]:
        images, *sides, _ = expect("x", x, "image", "row", "column", "channel")
        counts = []
        for axis, side in enumerate(sides):
            reach = (self.window[axis] - 1) * self.dilation[axis] + 1
            room = side + self.padding[axis] + self.padding[axis + 2]
            if reach > room:
                raise InputError(f"a window that spans {reach} pixels does not fit in {room}")
            counts.append((room - reach) // self.stride[axis] + 1)
        return images, *counts, channels
