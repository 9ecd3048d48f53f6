"""Ops that pick elements by index. Each is a gather of rows, at positions that the device works
out; so an index outside its axis is first made one that fails the job."""

import math

import numpy as np

from accelemu.umd.onnx import values
from accelemu.umd.onnx.node import Node, Refusal, lowers
from accelemu.umd.onnx.room import check_room
from accelemu.umd.onnx.types import INT32, INT64
from accelemu.umd.onnx.values import Value, along, apply, constant, convert, reshape, take, where


def _from_start(indices: Value, side: int) -> Value:
    indices = convert(indices, INT32)
    return where(indices < 0, indices + side, indices)


def _positions(count: int, axis: int, rank: int) -> Value:
    return along(constant(np.arange(count), INT32), axis, rank)


def _flat(coordinates: list[Value], sides: tuple[int, ...]) -> Value:
    """Row numbers in a table that has these axes merged; -1 where a coordinate is outside."""
    rows, inside = constant(0, INT32), constant(True)
    for coordinate, side in zip(coordinates, sides, strict=True):
        position = _from_start(coordinate, side)
        rows, inside = position + rows * side, (position >= 0) & (position < side) & inside
    return where(inside, rows, -1)


def _tuples(indices: Value) -> list[Value]:
    last = indices.ndim - 1
    parts = (values.narrow(indices, last, at, 1) for at in range(indices.shape[last]))
    return [reshape(part, indices.shape[:last]) for part in parts]


@lowers("Gather")
def gather(node: Node) -> Value:
    x, axis = node[0], node.axis(0)
    indices = node[1]
    while indices.step == "convert" and indices.inputs[0].dtype in (INT32, INT64):
        indices = indices.inputs[0]
    if not node.limit(indices, x.shape[axis]):
        indices = _from_start(indices, x.shape[axis])
    if x.quantised and x.quantised.scale.size == x.quantised.zero.size == 1:
        integers, scale, zero = x.quantised
        picked = values.Quantised(
            take(integers, indices, axis), reshape(scale, ()), reshape(zero, ())
        )
        return values.dequantise(picked, x.dtype)
    return take(x, indices, axis)


@lowers("GatherElements")
def gather_elements(node: Node) -> Value:
    x, indices, axis = node[0], node[1], node.axis(0)
    node.limit(indices, x.shape[axis])
    coordinates = [_positions(side, at, x.ndim) for at, side in enumerate(indices.shape)]
    coordinates[axis] = indices
    return take(reshape(x, (-1,)), _flat(coordinates, x.shape), 0)


@lowers("GatherND")
def gather_nd(node: Node) -> Value:
    x, indices, batches = node[0], node[1], node.get("batch_dims", 0)
    leading = [_positions(x.shape[at], at, indices.ndim - 1) for at in range(batches)]
    depth = batches + indices.shape[-1]
    rows = _flat([*leading, *_tuples(indices)], x.shape[:depth])
    table = reshape(x, (math.prod(x.shape[:depth]), *x.shape[depth:]))
    return take(table, values.broadcast_to(rows, indices.shape[:-1]), 0)


@lowers("ScatterND")
def scatter_nd(node: Node) -> Value:
    """Each row of the result is gathered, from the data or from the updates."""
    node.refuse_unless("reduction", "none")
    if not node[1].known:
        raise Refusal("with indices that are not constant")
    x, depth = node[0], node[1].shape[-1]
    count, rest = math.prod(x.shape[:depth]), x.shape[depth:]
    rows = _flat(_tuples(node[1]), x.shape[:depth]).array.reshape(-1)
    if rows.min(initial=0) < 0:
        raise ValueError("an index is outside the data")
    check_room("a constant", count * 8)
    sources = np.arange(count)
    sources[rows] = count + np.arange(len(rows))
    both = values.concat([reshape(x, (count, *rest)), reshape(node[2], (len(rows), *rest))], 0)
    return reshape(take(both, constant(sources), 0), x.shape)


@lowers("OneHot")
def one_hot(node: Node) -> Value:
    indices, depth = node[0], int(node.numbers("", 1)[0])
    axis = node.axis(-1, indices.ndim + 1)
    spaced = reshape(indices, (*indices.shape[:axis], 1, *indices.shape[axis:]))
    chosen = _from_start(spaced, depth) if node.opset >= 11 else convert(spaced, INT32)
    off, on = (reshape(values.narrow(node[2], 0, at, 1), ()) for at in range(2))
    return where(apply("eq", chosen, _positions(depth, axis, spaced.ndim)), on, off)
