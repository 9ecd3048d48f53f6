"""A run's inputs: checked against the model's, or made up where there are none."""

import contextlib
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from accelemu.uapi.errors import InputError, did_you_mean
from accelemu.umd.onnx.model import Input, Model
from accelemu.umd.onnx.room import check_room
from accelemu.umd.onnx.types import BFLOAT16, FLOAT32, Array, Shape, describe

Sizes: TypeAlias = Mapping[str, int | Sequence[int]]
"""The length of a dynamic axis by its name, or the whole shape of an input by its own."""

_UNNAMED = ("?", "None", "-1", "")
_USUAL_SIDES = {"batch": 1, "channel": 3, "height": 224, "width": 224, "past": 0}
_USUAL_LENGTH = 128


def axis_names(model: Model) -> list[str]:
    sides = (side for each in model.inputs.values() for side in each.shape or ())
    terms = (t.strip() for side in sides if isinstance(side, str) for t in side.split("+"))
    return [term for term in dict.fromkeys(terms) if term not in _UNNAMED and not term.isdigit()]


def check_names(model: Model, names: Any) -> None:
    for name in names:
        if name not in model.inputs:
            raise InputError(
                f"{model.name} has no input '{name}'; {did_you_mean(name, model.inputs)}"
            )


def arrays_for(model: Model, given: Mapping[str, Any], sizes: Sizes) -> dict[str, Array]:
    """An array for every input. One that was not given is zeros that take no memory."""
    check_names(model, given)
    known = [*axis_names(model), *model.inputs]
    for name, size in sizes.items():
        if name not in known:
            raise InputError(
                f"{model.name} has no axis or input '{name}'; {did_you_mean(name, known)}"
            )
        if min(np.atleast_1d(size), default=0) < 0 or (np.ndim(size) and name not in model.inputs):
            raise InputError(f"{name} must be a length, not {size}")
    lengths = {
        n: (s, f"{n}={s}") for n, s in sizes.items() if isinstance(s, int) and n not in model.inputs
    }
    arrays = {
        name: _typed(name, model.inputs[name], np.asarray(each)) for name, each in given.items()
    }
    shapes = {n: tuple(np.atleast_1d(s).tolist()) for n, s in sizes.items() if n in model.inputs}
    for name, array in arrays.items():
        if shapes.setdefault(name, array.shape) != array.shape:
            raise InputError(f"input '{name}' has shape {array.shape}, and not {shapes[name]}")
    for name, shape in shapes.items():
        _match(name, model.inputs[name], shape, lengths)
    for name, wanted in model.inputs.items():
        if name not in arrays:
            shape = shapes[name] if name in shapes else _usual_shape(name, wanted, lengths)
            try:
                arrays[name] = np.broadcast_to(np.zeros((), wanted.dtype), shape)
            except ValueError:
                raise InputError(f"input '{name}' of shape {shape} is too large") from None
    return arrays


def invent(name: str, like: Array, limit: int | None, random: np.random.Generator) -> Array:
    """Seeded values. Indices stay below `limit`, and a mask hides nothing."""
    check_room(f"input '{name}'", like.size * (like.itemsize + 4))
    if "mask" in name.lower() and (like.dtype.kind in "iub" or "attention" in name.lower()):
        return np.ones(like.shape, like.dtype)
    if like.dtype.kind not in "iub":
        return np.asarray(random.standard_normal(like.shape, np.float32), like.dtype)
    low, high = 0, 1
    if like.dtype.kind != "b" and (limit or like.itemsize == 1):
        ends = np.iinfo(like.dtype)
        low, high = (0, min(limit - 1, ends.max)) if limit else (ends.min, ends.max)
    return np.asarray(random.integers(low, high, like.shape, like.dtype, endpoint=True))


def check_indices(name: str, array: Array, limit: int) -> None:
    for index in (int(array.min(initial=0)), int(array.max(initial=0))):
        if array.size and not -limit <= index < limit:
            raise InputError(f"input '{name}' holds {index}, and picks from a table of {limit:,}")


def _typed(name: str, wanted: Input, array: Array) -> Array:
    if (wanted.dtype, array.dtype) == (BFLOAT16, FLOAT32):  # A .npy file cannot hold bfloat16.
        return array.astype(BFLOAT16)
    if array.dtype.newbyteorder("=") != wanted.dtype:
        raise InputError(
            f"input '{name}' must be {wanted}, not {describe(array.dtype, array.shape)}"
        )
    return array.astype(wanted.dtype, copy=False)


def _match(name: str, wanted: Input, shape: Shape, lengths: dict[str, tuple[int, str]]) -> None:
    """Axes of one name must have one length, which the first to have it gives."""
    if wanted.shape is None:
        return
    problem = f"input '{name}' must be {wanted}, not of shape {list(shape)}"
    if len(shape) != len(wanted.shape):
        raise InputError(problem)
    for side, actual in zip(wanted.shape, shape, strict=True):
        if isinstance(side, int):
            if side != actual:
                raise InputError(problem)
        elif side not in _UNNAMED:
            length, source = lengths.setdefault(side, (actual, f"{side} is {actual} in '{name}'"))
            if length != actual:
                raise InputError(f"{problem}, since {source}")


def _usual_shape(name: str, wanted: Input, lengths: dict[str, tuple[int, str]]) -> Shape:
    if (sides := wanted.shape) is None:
        raise InputError(f"the model gives input '{name}' no shape, so give it one, or an array")

    def length(side: int | str, axis: int) -> int:
        with contextlib.suppress(ValueError):
            return int(side) if side != "-1" else length("?", axis)
        assert isinstance(side, str)
        if side in lengths:
            return lengths[side][0]
        if "+" in side:
            return sum(length(term.strip(), axis) for term in side.split("+"))
        usual = [n for word, n in _USUAL_SIDES.items() if word in side.lower()]
        image = len(sides) == 4 and axis > 1 and "seq" not in side.lower()
        found = (
            usual[0]
            if usual
            else 1
            if not axis and len(sides) > 1
            else 224
            if image
            else _USUAL_LENGTH
        )
        if side not in _UNNAMED:
            lengths[side] = found, ""
        return found

    return tuple(length(side, axis) for axis, side in enumerate(sides))
