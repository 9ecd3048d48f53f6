"""Ops that rearrange a tensor, or ask only for its shape. Most become views."""

import itertools
import math

import numpy as np

from accelemu.umd.onnx import values
from accelemu.umd.onnx.node import Node, Refusal, lowers
from accelemu.umd.onnx.room import check_room
from accelemu.umd.onnx.types import FLOAT32, INT64, from_onnx
from accelemu.umd.onnx.values import Value, axis_in, constant, narrow, reshape, take, transpose


@lowers("Constant")
def literal(node: Node) -> Value:
    ((name, value),) = node.attributes.items()
    return constant(value, FLOAT32 if "float" in name else INT64 if "int" in name else None)


@lowers("ConstantOfShape")
def constant_of_shape(node: Node) -> Value:
    value = node.get("value", np.zeros(1, FLOAT32))
    return values.full(node.numbers("", 0), value.reshape(()), value.dtype)


@lowers("EyeLike")
def eye_like(node: Node) -> Value:
    dtype = from_onnx(node.get("dtype")) if node.get("dtype") else node[0].dtype
    check_room("a constant", node[0].size * dtype.itemsize)
    rows, columns = node[0].shape
    return constant(np.eye(rows, columns, node.get("k", 0), dtype))


@lowers("Shape")
def shape(node: Node) -> Value:
    return constant(node[0].shape[node.get("start") : node.get("end")], INT64)


@lowers("Size")
def size(node: Node) -> Value:
    return constant(node[0].size, INT64)


@lowers("Range")
def arange(node: Node) -> Value:
    """Only its length is worked out here, unless all of it is constant."""
    start, limit, delta = (node.numbers("", at)[0] for at in range(3))
    count = max(math.ceil((limit - start) / delta), 0)
    check_room("a range", count * 8)
    positions = constant(np.arange(count), node[0].dtype if node[0].dtype.kind == "i" else FLOAT32)
    return values.convert(positions * reshape(node[2], ()) + reshape(node[0], ()), node[0].dtype)


@lowers("Reshape")
def reshape_to(node: Node) -> Value:
    x, copies = node[0], not node.get("allowzero")
    sides = node.numbers("", 1)
    return reshape(x, [x.shape[at] if copies and not n else n for at, n in enumerate(sides)])


@lowers("Flatten")
def flatten(node: Node) -> Value:
    x, axis = node[0], node.get("axis", 1)
    return reshape(x, (math.prod(x.shape[:axis]), math.prod(x.shape[axis:])))


@lowers("Squeeze")
def squeeze(node: Node) -> Value:
    axes = node.numbers("axes", 1)
    stand_in = np.broadcast_to(False, node[0].shape)
    return reshape(node[0], stand_in.squeeze(None if axes is None else tuple(axes)).shape)


@lowers("Unsqueeze")
def unsqueeze(node: Node) -> Value:
    stand_in = np.broadcast_to(False, node[0].shape)
    return reshape(node[0], np.expand_dims(stand_in, node.numbers("axes", 1)).shape)


@lowers("Transpose")
def permute(node: Node) -> Value:
    return transpose(node[0], node.get("perm", range(node[0].ndim)[::-1]))


@lowers("Expand")
def expand(node: Node) -> Value:
    return values.broadcast_to(node[0], np.broadcast_shapes(node[0].shape, node.numbers("", 1)))


@lowers("Tile")
def tile(node: Node) -> Value:
    pairs = list(zip(node.numbers("", 1), node[0].shape, strict=True))
    spaced = reshape(node[0], [n for _, side in pairs for n in (1, side)])
    repeated = values.broadcast_to(spaced, [n for pair in pairs for n in pair])
    return reshape(repeated, [times * side for times, side in pairs])


@lowers("Concat")
def concat(node: Node) -> Value:
    return values.concat(node.given, node.axis(0))


@lowers("Split")
def split(node: Node) -> list[Value]:
    x, axis = node[0], node.axis(0)
    side = x.shape[axis]
    each = -(-side // node.outputs)
    even = [min(each, max(side - at * each, 0)) for at in range(node.outputs)]
    sizes = node.numbers("split", 1) or even
    if sum(sizes) != side:
        raise ValueError(f"parts of {sizes} do not add up to {side}")
    starts = itertools.accumulate(sizes, initial=0)
    return [narrow(x, axis, start, count) for start, count in zip(starts, sizes, strict=False)]


@lowers("Slice")
def slice_of(node: Node) -> Value:
    x, starts, ends = node[0], node.numbers("starts", 1), node.numbers("ends", 2)
    axes = node.numbers("axes", 3, range(len(starts)))
    steps = node.numbers("", 4, [1] * len(starts))
    for given, start, end, step in zip(axes, starts, ends, steps, strict=True):
        side = x.shape[axis := axis_in(x.ndim, given)]
        chosen = range(side)[max(start, -side) : end : step]
        if step > 0:
            x = narrow(x, axis, chosen.start, len(chosen), step if len(chosen) > 1 else 1)
        else:
            x = take(x, constant(chosen, INT64), axis)
    return x


@lowers("Pad")
def pad(node: Node) -> Value:
    x, given = node[0], node.numbers("pads", 1)
    pads, axes = [(0, 0)] * x.ndim, node.numbers("", 3, range(x.ndim))
    for axis, before, after in zip(axes, given[: len(axes)], given[len(axes) :], strict=True):
        pads[axis_in(x.ndim, axis)] = before, after
    mode = node.refuse_unless("mode", "constant", "reflect", "edge", "wrap")
    added = [(max(before, 0), max(after, 0)) for before, after in pads]
    if mode == "constant":  # Its padding may itself be cut from the other end.
        x = values.pad(x, added, node.optional(2) or node.get("value", 0))
    for axis, (before, after) in enumerate(pads):
        x = narrow(x, axis, max(-before, 0), x.shape[axis] + min(before, 0) + min(after, 0))
    for axis, margins in enumerate(added):
        if any(margins) and mode != "constant":
            check_room("a constant", (x.shape[axis] + sum(margins)) * 8)
            x = take(x, constant(np.pad(np.arange(x.shape[axis]), margins, mode)), axis)
    return x


@lowers("DepthToSpace")
def depth_to_space(node: Node) -> Value:
    (n, c, h, w), side = node[0].shape, node.get("blocksize")
    if node.refuse_unless("mode", "DCR", "CRD") == "DCR":
        blocks = transpose(reshape(node[0], (n, side, side, -1, h, w)), (0, 3, 4, 1, 5, 2))
    else:
        blocks = transpose(reshape(node[0], (n, -1, side, side, h, w)), (0, 1, 4, 2, 5, 3))
    return reshape(blocks, (n, c // side**2, h * side, w * side))


@lowers("SpaceToDepth")
def space_to_depth(node: Node) -> Value:
    (n, c, h, w), side = node[0].shape, node.get("blocksize")
    blocks = reshape(node[0], (n, c, h // side, side, w // side, side))
    depth_first = node.refuse_unless("mode", "DCR", "CRD") == "DCR"
    order = (0, 3, 5, 1, 2, 4) if depth_first else (0, 1, 3, 5, 2, 4)
    return reshape(transpose(blocks, order), (n, -1, h // side, w // side))


@lowers("Trilu")
def triangle(node: Node) -> Value:
    x, offset = node[0], reshape(node.optional(1) or constant(0, INT64), ())
    if x.ndim < 2:
        raise Refusal("of less than a matrix")
    rows, columns = (constant(np.arange(side)) for side in x.shape[-2:])
    above = columns - reshape(rows, (-1, 1))
    return values.where(above >= offset if node.get("upper", 1) else above <= offset, x, 0)
