"""ONNX's element types, and how a device holds them."""

from typing import Any, TypeAlias

import ml_dtypes
import numpy as np
import numpy.typing as npt
import onnx

from accelemu.uapi.errors import InputError

Array: TypeAlias = npt.NDArray[Any]
DType: TypeAlias = np.dtype[Any]
Shape: TypeAlias = tuple[int, ...]

FLOAT32, FLOAT16, BFLOAT16 = map(np.dtype, (np.float32, np.float16, ml_dtypes.bfloat16))
INT8, UINT8, INT16, INT32, INT64 = map(np.dtype, ("i1", "u1", "i2", "i4", "i8"))
BOOL = np.dtype(np.bool_)
FLOATS = (FLOAT32, FLOAT16, BFLOAT16)
DEVICE_TYPES = (*FLOATS, INT8, UINT8, INT16, INT32, INT64, BOOL)


def from_onnx(code: int) -> DType:
    try:
        return np.dtype(onnx.helper.tensor_dtype_to_np_dtype(code))
    except KeyError:
        raise InputError(f"there is no element type {code}") from None


def storage(dtype: DType) -> DType:
    """Engines have no 64-bit lanes and no booleans."""
    return {INT64: INT32, BOOL: INT8}.get(dtype, dtype)


def compact(array: Array) -> Array:
    """Without the repeats of a broadcast."""
    return np.asarray(array[tuple(slice(None if step else 1) for step in array.strides)])


def overflow(array: Array) -> int | None:
    """A value that its storage cannot hold, if it has one."""
    if array.dtype != INT64 or not array.size:
        return None
    ends = int(compact(array).min()), int(compact(array).max())
    return next((end for end in ends if not -(2**31) <= end < 2**31), None)


def stored(name: str, array: Array) -> Array:
    if (value := overflow(array)) is not None:
        raise InputError(f"{name} holds {value}, and the device keeps int64 in 32 bits")
    return array.astype(storage(array.dtype), copy=False)


def describe(dtype: DType, shape: Any) -> str:
    return f"{dtype}[{', '.join(map(str, shape))}]"
