"""Where values lie in a graph's tensors, and the copies that give an op the form that it needs.

A value's place is a strided view of a tensor, and an op writes its result in the order in which
its operands already lie. So a network of convolutions stays channels-last from end to end, and
attention's heads are never transposed. A copy is made only where an op cannot follow the strides.
"""

import math
from collections.abc import Collection, Sequence
from typing import Any

import attrs
import numpy as np

from accelemu.uapi.cmd.tiles import TILE
from accelemu.umd import ops
from accelemu.umd.graph import Graph, Tensor
from accelemu.umd.onnx.fusion import Fusion
from accelemu.umd.onnx.types import (
    Array,
    DType,
    Shape,
    compact,
    storage,
)
from accelemu.umd.onnx.values import Label, Value
from accelemu.umd.ops.pointwise import write
from accelemu.umd.ops.products import matmul_kernel
from accelemu.umd.ops.strided import Strided

_SMALL = 512


class Places:
    def __init__(self, name: str, results: Collection[Value], fusion: Fusion) -> None:
        self.graph = Graph(name)
        self.places: dict[Value, Strided] = {}
        self._results, self._fusion = set(results), fusion
        self._copies: dict[tuple[Value, DType], Strided] = {}
        self._label = Label("", "")
        """The layer that new nodes belong to."""

    def _held(self, value: Value) -> DType:
        return storage(self._fusion.held_as(value))

    def _add(self, call: ops.Call, out: Tensor | None = None) -> Tensor:
        name, op = self._label
        return self.graph.add(call, name=name, op=op, out=out, **_tiles(call))

    def _new(self, shape: Shape, dtype: DType, order: Sequence[int] | None = None) -> Strided:
        order = range(len(shape)) if order is None else order
        tensor = self.graph.empty([shape[axis] for axis in order], dtype, name=self._label.name)
        return Strided.of(tensor).transpose(np.argsort(order).tolist())

    def _write(self, target: Strided, function: Any, *views: Strided) -> Strided:
        self._add(write(target, function, *views), target.base)
        return target

    def _copy(self, view: Strided, dtype: DType | None = None) -> Strided:
        return self._write(self._new(view.shape, dtype or view.dtype), None, view)

    def _place(self, value: Value) -> Strided:
        if value not in self.places:
            once = self._upload(compact(value.array), storage(value.dtype))
            self.places[value] = once.broadcast_to(value.shape)
        return self.places[value]

    def _upload(self, array: Array, dtype: DType) -> Strided:
        name = f"a constant of {self._label.name}"
        return Strided.of(self.graph.constant(array, dtype=dtype, name=name))

    def _dense(self, value: Value, dtype: DType | None = None) -> Strided:
        """With no gaps, in the order of its axes. A copy is shared by all who need one."""
        key = value, dtype or (storage(value.dtype) if value.known else self.places[value].dtype)
        if key not in self._copies:
            if value.known:
                self._copies[key] = self._upload(value.array, key[1])
            else:
                place = self.places[value]
                ready = place.contiguous and place.dtype == key[1]
                self._copies[key] = place if ready else self._copy(place, key[1])
        return self._copies[key]

    def _matrices(self, value: Value, dtype: DType | None = None) -> Strided:
        place = None if value.known else self.places[value]
        if place and place.plain and dtype in (None, place.dtype):
            return place
        return self._dense(value, dtype)

    def _tensor(self, view: Strided) -> Tensor:
        view = view if view.contiguous else self._copy(view)
        tensor: Tensor = view.base.reshape(-1)[view.offset : view.offset + math.prod(view.shape)]
        return tensor.reshape(view.shape)

    def _order(self, result: Value, sources: Sequence[Value]) -> list[int] | None:
        """That of the first operand that has all the result's axes in memory."""
        for source in () if result in self._results else sources:
            if not source.known and source.ndim == result.ndim:
                place = self.places[source].broadcast_to(source.shape)
                if all(step or n == 1 for n, step in zip(result.shape, place.strides, strict=True)):
                    return place.order
        return None

    def _run(self, call: ops.Call, value: Value) -> Strided:
        """A kernel converts what it stores, so any op can give any type."""
        return Strided.dense(self._add(attrs.evolve(call, dtype=self._held(value))), value.shape)


def _tiles(call: ops.Call) -> dict[str, int]:
    """Sizes for an op that is too small for the search to gain anything but compile time."""
    if any(math.prod(each.shape) > _SMALL for each in (call, *call.inputs) if each is not None):
        return {}
    if call.kernel is matmul_kernel:
        return {"BM": TILE, "BN": TILE, "BK": TILE}
    return {"BM": TILE, "BN": _SMALL if "planes" in call.constants else TILE}
