"""Reads layers' results back from the device, to set them beside the reference evaluator's."""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from accelemu.umd.onnx.emitter import Emitter
from accelemu.umd.onnx.types import Array
from accelemu.umd.onnx.values import Label, Value
from accelemu.umd.ops.strided import Strided


class Difference(NamedTuple):
    """Between a tensor on the device and the reference evaluator's."""

    tensor: str
    layer: str
    op: str
    error: float


class Tap(NamedTuple):
    """Where one of the model's tensors lies in an extra output of the graph."""

    output: str
    place: Strided
    label: Label
    levels: tuple[Array, Array] | None
    """The scale and the zero point, if the device has it only as integers."""

    def read(self, outputs: Mapping[str, Array]) -> Array:
        flat = outputs[self.output].reshape(-1)[self.place.offset :]
        steps = [step * flat.itemsize for step in self.place.strides]
        array: Array = np.ndarray(self.place.shape, flat.dtype, flat.view(np.uint8), 0, steps)
        if self.levels:
            array = (array.astype(np.float32) - self.levels[1]) * self.levels[0]
        return array


def tap(emitter: Emitter, tensors: Mapping[str, Value]) -> dict[str, Tap]:
    """Makes outputs of those that reach memory. No layer is split for it."""
    taps = {}
    for name, value in tensors.items():
        held, levels, parts = value, None, value.quantised
        if value not in emitter.labels and parts and parts.scale.known and parts.zero.known:
            held, levels = parts.integers, (parts.scale.array, parts.zero.array)
        if held in emitter.labels:
            taps[name] = Tap(f"{name} (tapped)", emitter.places[held], emitter.labels[held], levels)
            emitter.graph.output(taps[name].output, taps[name].place.base)
    return taps


def difference(actual: Array, expected: Array) -> float:
    """The length of the error over that of what was expected. Infinite if they differ in shape,
    or in where they are not finite."""
    if actual.shape != expected.shape:
        return math.inf
    actual, expected = (np.asarray(each, np.float64) for each in (actual, expected))
    finite = np.isfinite(expected) & np.isfinite(actual)
    if not np.array_equal(actual[~finite], expected[~finite], equal_nan=True):
        return math.inf
    error, size = (
        np.linalg.norm(actual[finite] - expected[finite]),
        np.linalg.norm(expected[finite]),
    )
    return float(error / size if size else error)
