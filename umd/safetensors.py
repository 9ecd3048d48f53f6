"""Reads safetensors files: a JSON header, and then plain bytes, so nothing in one is ever run.

The format's own package maps the whole file, which then counts against this process's memory. Here
a tensor, or a few of its rows, is read when it is asked for.
"""

import json
import math
from pathlib import Path
from typing import Any

import attrs
import ml_dtypes
import numpy as np

from accelemu.uapi.errors import InputError
from accelemu.umd.arrays import Array

_MAX_HEADER_BYTES = 100_000_000
_TYPES: dict[str, Any] = {"BF16": ml_dtypes.bfloat16, "BOOL": np.bool_} | {
    f"{kind}{bits}": f"<{kind.lower()}{bits // 8}"
    for kind, sizes in (("F", (16, 32, 64)), ("I", (8, 16, 32, 64)), ("U", (8, 16, 32, 64)))
    for bits in sizes
}


@attrs.frozen
class StoredArray:
    """An array that lies in a file."""

    path: Path
    offset: int
    shape: tuple[int, ...]
    dtype: np.dtype[Any]

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def rows(self, start: int, stop: int) -> "StoredArray":
        """Part of its first axis."""
        offset = self.offset + start * (self.nbytes // self.shape[0])
        shape = (min(stop, self.shape[0]) - start, *self.shape[1:])
        return StoredArray(self.path, offset, shape, self.dtype)

    def read(self) -> Array:
        data = np.fromfile(self.path, np.uint8, self.nbytes, offset=self.offset)
        if len(data) < self.nbytes:
            raise InputError(f"{self.path} was cut short while it was being read")
        return data.view(self.dtype).reshape(self.shape)


def read_index(path: Path) -> dict[str, StoredArray]:
    """The tensors of a file by name, each checked to lie within it."""
    try:
        size = path.stat().st_size
        with path.open("rb") as file:
            opening = file.read(8)
            length = int.from_bytes(opening, "little")
            if opening == b"version ":
                raise ValueError("it is a Git LFS pointer; run `git lfs pull`")
            if length > min(size - 8, _MAX_HEADER_BYTES):
                raise ValueError("it does not start with the length of a header")
            header = json.loads(file.read(length))
        if not isinstance(header, dict):
            raise ValueError("its header is not a JSON object")
        header.pop("__metadata__", None)
        return {name: _entry(path, name, entry, 8 + length, size) for name, entry in header.items()}
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not a whole safetensors file: {error}") from None


def _entry(path: Path, name: str, entry: Any, base: int, size: int) -> StoredArray:
    match entry:
        case {"dtype": str(kind), "shape": list(shape), "data_offsets": [int(start), int(end)]} if (
            all(isinstance(number, int) and number >= 0 for number in (*shape, start))
        ):
            if kind not in _TYPES:
                raise ValueError(f"{name} has type {kind}; expected one of {', '.join(_TYPES)}")
            array = StoredArray(path, base + start, tuple(shape), np.dtype(_TYPES[kind]))
        case _:
            raise ValueError(f"{name} needs a dtype, a shape and data_offsets")
    if end - start != array.nbytes:
        raise ValueError(f"{name} has {end - start:,} bytes, and its shape needs {array.nbytes:,}")
    if base + end > size:
        raise ValueError(f"it has {size:,} bytes, and {name} ends at {base + end:,}")
    return array
