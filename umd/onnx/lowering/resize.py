"""Resize, one axis at a time: each result is a weighted sum of a few gathered positions.

The positions and weights follow from shapes alone, so they are constants.
"""

import math
from collections.abc import Callable

import numpy as np

from accelemu.umd.onnx import values
from accelemu.umd.onnx.node import Node, Refusal, lowers
from accelemu.umd.onnx.room import check_room
from accelemu.umd.onnx.types import FLOAT32, FLOATS, Array
from accelemu.umd.onnx.values import Value, constant, convert, take

_TRANSFORMS = (
    "half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric",
    "tf_half_pixel_for_nn",
)  # fmt: skip
_ROUNDINGS: dict[str, Callable[[Array], Array]] = {
    "round_prefer_floor": lambda x: np.ceil(x - 0.5),
    "round_prefer_ceil": lambda x: np.floor(x + 0.5),
    "floor": np.floor,
    "ceil": np.ceil,
}


@lowers("Resize", "Upsample")
def resize(node: Node) -> Value:
    x, old = node[0], node.op == "Upsample" or node.opset < 11
    mode = node.refuse_unless("mode", "nearest", "linear", "cubic")
    transform = (
        "asymmetric" if old else node.refuse_unless("coordinate_transformation_mode", *_TRANSFORMS)
    )
    rounding = "floor" if old else node.refuse_unless("nearest_mode", *_ROUNDINGS)
    if mode != "nearest" and x.dtype not in FLOATS:
        raise Refusal(f"of {x.dtype}, unless to the nearest")
    for axis, count, scale in _sizes(node, old=old):
        side = x.shape[axis]
        if count == side and scale == 1:
            continue
        check_room("a constant", count * 64)
        places = _places(transform, side, count, scale)
        if mode == "nearest":
            if old and scale < 1:
                places = np.ceil(places)
            x = take(x, constant(_ROUNDINGS[rounding](places).clip(0, side - 1), np.int32), axis)
        else:
            taps, weights = _neighbours(node, places, side, scale)
            picked = values.move_axis(take(x, constant(taps, np.int32), axis), axis + 1, -1)
            spaced = weights.reshape(count, *[1] * (x.ndim - 1 - axis), -1)
            x = values.fold("sum", picked, 1, constant(spaced, FLOAT32))
    return convert(x, node[0].dtype)


def _sizes(node: Node, *, old: bool) -> list[tuple[int, int, float]]:
    """Each axis, its new length, and its scale."""
    shape = node[0].shape
    axes = [values.axis_in(len(shape), axis) for axis in node.get("axes", range(len(shape)))]
    sides = [shape[axis] for axis in axes]
    if counts := node.numbers("", 3):
        scales = [count / side for count, side in zip(counts, sides, strict=True)]
        policy = node.refuse_unless(
            "keep_aspect_ratio_policy", "stretch", "not_larger", "not_smaller"
        )
        if policy != "stretch":
            scales = [min(scales) if policy == "not_larger" else max(scales)] * len(axes)
            counts = [math.floor(scales[0] * side + 0.5) for side in sides]
    else:
        scales = node.numbers("scales", 1 if old else 2, ())
        counts = [int(np.float32(scale) * side) for scale, side in zip(scales, sides, strict=True)]
    return list(zip(axes, counts, scales, strict=True))


def _places(transform: str, side: int, count: int, scale: float) -> Array:
    """Where each result lies among the input's positions."""
    results, exact = np.arange(count, dtype=float), side * scale
    match transform:
        case "asymmetric":
            return results / scale
        case "align_corners":
            return results * (side - 1) / max(count - 1, 1)
        case "tf_half_pixel_for_nn":
            return (results + 0.5) / scale
        case "pytorch_half_pixel" if count == 1:
            return results
        case "half_pixel_symmetric":
            return side / 2 * (1 - count / exact) + (results + 0.5) / scale - 0.5
    return (results + 0.5) / scale - 0.5


def _neighbours(node: Node, places: Array, side: int, scale: float) -> tuple[Array, Array]:
    """[result, tap]: positions and their weights."""
    cubic, squeeze = node.get("mode") == "cubic", min(scale, 1) if node.get("antialias") else 1
    reach = math.ceil((1 + cubic) / squeeze)
    taps = np.floor(places)[:, None] + np.arange(1 - reach, reach + 1)
    gap = np.abs(taps - places[:, None]) * squeeze
    if cubic:  # Keys's kernel.
        a = node.get("cubic_coeff_a", -0.75)
        far = a * (((gap - 5) * gap + 8) * gap - 4) * (gap < 2)
        weights = np.where(gap <= 1, ((a + 2) * gap - (a + 3)) * gap**2 + 1, far)
    else:
        weights = np.maximum(1 - gap, 0)
    if node.get("exclude_outside"):
        weights = weights * ((taps >= 0) & (taps < side))
    return taps.clip(0, side - 1), weights / weights.sum(1, keepdims=True)
