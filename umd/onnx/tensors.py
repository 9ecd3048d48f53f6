"""The tensors that a model stores: in its file, or as external data beside it.

External data is mapped and not read, so a model that is only timed never brings it into memory.
"""

import math
from collections.abc import Callable
from pathlib import Path, PureWindowsPath
from typing import TypeAlias

import numpy as np
import onnx
from onnx import numpy_helper

from accelemu.uapi.errors import InputError
from accelemu.umd.onnx.room import check_room
from accelemu.umd.onnx.types import DEVICE_TYPES, Array, describe, from_onnx

Finder: TypeAlias = Callable[[str], Path]
"""Gives the path of a file, from its location relative to the model's."""


def beside(model: Path) -> Finder:
    """A link may lead to the folder where the model's own does, as in the hub's cache."""
    folders = (model.parent.resolve(), model.resolve().parent)

    def find(location: str) -> Path:
        path = (model.parent / location).resolve()
        if not any(path.is_relative_to(folder) for folder in folders):
            raise InputError(f"its external data '{location}' leads outside the model's folder")
        if not path.is_file():
            raise InputError(f"its external data '{location}' is not a file in {model.parent}")
        return path

    return find


def read_tensor(tensor: onnx.TensorProto, find: Finder | None = None) -> Array:
    try:
        if min(tensor.dims, default=0) < 0:
            raise InputError(f"it has shape {list(tensor.dims)}")
        if tensor.data_location == onnx.TensorProto.EXTERNAL:
            return _external(tensor, find)
        return numpy_helper.to_array(tensor)
    except InputError as error:
        problem = str(error)
    except OSError as error:
        problem = f"its external data cannot be read: {error.strerror}"
    except (ValueError, TypeError, KeyError, OverflowError, RuntimeError):
        problem = f"it is damaged: its data does not make a tensor of shape {list(tensor.dims)}"
    raise InputError(f"tensor '{tensor.name}': {problem}")


def read_sparse(tensor: onnx.SparseTensorProto, find: Finder | None = None) -> Array:
    values, indices = read_tensor(tensor.values, find), read_tensor(tensor.indices, find)
    check_room(f"tensor '{tensor.values.name}'", math.prod(tensor.dims) * values.itemsize)
    try:
        dense = np.zeros(tensor.dims, values.dtype)
        dense.flat[
            indices if indices.ndim == 1 else np.ravel_multi_index(indices.T, dense.shape)
        ] = values
    except (ValueError, IndexError):
        raise InputError(f"tensor '{tensor.values.name}': its indices are damaged") from None
    return dense


def _external(tensor: onnx.TensorProto, find: Finder | None) -> Array:
    entries = {entry.key: entry.value for entry in tensor.external_data}
    location, dtype = entries.get("location", ""), from_onnx(tensor.data_type)
    spelt = PureWindowsPath(location)  # It knows both kinds of slash.
    if spelt.anchor or ".." in spelt.parts:
        raise InputError(f"its external data '{location}' leads outside the model's folder")
    if find is None:
        raise InputError("it has external data, so give the model's path and not its contents")
    path, offset = find(spelt.as_posix()), int(entries.get("offset", 0))
    size, whole = math.prod(tensor.dims) * dtype.itemsize, path.stat().st_size
    plain = dtype in DEVICE_TYPES  # Others may be packed, several to a byte.
    length = int(entries.get("length", size if plain else whole - offset))
    if not 0 <= offset <= offset + length <= whole or (plain and length != size):
        raise InputError(
            f"{describe(dtype, tensor.dims)} is not the {length:,} bytes at {offset:,} of "
            f"'{location}', which has {whole:,}: the file is truncated, or another model's"
        )
    data = np.memmap(path, np.uint8, "r", offset, length) if length else np.zeros(0, np.uint8)
    if plain:
        return np.asarray(data).view(dtype).reshape(tensor.dims)
    check_room(f"tensor '{tensor.name}'", 2 * length + size)
    inline = onnx.TensorProto(dims=tensor.dims, data_type=tensor.data_type, raw_data=bytes(data))
    return numpy_helper.to_array(inline)
