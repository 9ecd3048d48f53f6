"""The arrays that users give to operators: the names of their types, and what fits in each."""

from typing import Any, TypeAlias

import numpy as np
import numpy.typing as npt

from accelemu.uapi.cmd.tiles import NUMPY_TYPES, DType
from accelemu.uapi.errors import InputError

Array: TypeAlias = npt.NDArray[Any]

TYPE_NAMES = {
    "fp32": DType.F32,
    "fp16": DType.F16,
    "bf16": DType.BF16,
    "int8": DType.I8,
    "int16": DType.I16,
    "int32": DType.I32,
    "q4_0": DType.Q4_0,
    "q8_0": DType.Q8_0,
}
_LARGEST = {"fp16": 65504.0, "bf16": 3.38e38}


def check_values(name: str, array: Array, dtype: str) -> None:
    """Refuse numbers that `dtype` would silently change into others, rounding aside."""
    if array.dtype.kind not in "biuf" and array.dtype != NUMPY_TYPES[DType.BF16]:
        raise InputError(f"{name} must hold real numbers, not {array.dtype}")
    if array.dtype == NUMPY_TYPES[TYPE_NAMES[dtype]] or dtype == "fp32":
        return
    low, high = float(array.min()), float(array.max())
    if dtype == "int8":
        whole = array.dtype.kind in "biu" or bool((array == np.rint(array)).all())
        if not (whole and low >= -128 and high <= 127):
            raise InputError(f"{name} must hold whole numbers from -128 to 127 for dtype=int8")
    elif not -_LARGEST[dtype] <= low <= high <= _LARGEST[dtype]:
        largest = float(np.abs(array[np.isfinite(array)].astype(np.float64)).max(initial=0))
        if largest > _LARGEST[dtype]:
            raise InputError(
                f"{name} holds {largest:g}, beyond {dtype}'s limit of {_LARGEST[dtype]:g}; scale it"
            )


def stored_as(name: str, array: Array, dtype: str) -> Array:
    """An operator's operand, checked, in the type that the device is given."""
    if array.ndim == 0 or array.size == 0:
        raise InputError(f"{name} must have an axis and elements, not shape {array.shape}")
    check_values(name, array, dtype)
    with np.errstate(over="ignore"):  # Masks often spell minus infinity as a huge number.
        return array.astype(NUMPY_TYPES[TYPE_NAMES[dtype]], copy=False)
