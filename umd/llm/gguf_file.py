"""Reads the header of a GGUF file: its metadata, and where each tensor lies.

The `gguf` package's reader maps the file and makes an array for each of a vocabulary's strings,
which takes seconds. It also trusts the file's counts. Here each is checked against the file's size.
"""

import math
import struct
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from accelemu.uapi.errors import InputError
from accelemu.uapi.extras import require
from accelemu.umd.safetensors import StoredArray

MAGIC = b"GGUF"
_VERSIONS = (2, 3)
_NUMBERS = dict(enumerate("BbHhIif?")) | {10: "Q", 11: "q", 12: "d"}
_STRING, _ARRAY = 8, 9
_MAX_AXES = 4


class GgufTensor(NamedTuple):
    shape: tuple[int, ...]
    """In numpy's order, which is the reverse of the file's."""
    kind: str
    """The name of its ggml type."""
    data: StoredArray
    """Bytes, with the same axes but for the last."""


def read_header(path: Path) -> tuple[dict[str, Any], dict[str, GgufTensor]]:
    try:
        with path.open("rb") as file:
            return _Reader(file, path).read()
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    except InputError:
        raise
    except ValueError as error:
        raise InputError(f"{path} is not a whole GGUF file: {error}") from None


class _Reader:
    def __init__(self, file: BinaryIO, path: Path) -> None:
        self._file, self._path = file, path
        self._left = self._size = path.stat().st_size

    def read(self) -> tuple[dict[str, Any], dict[str, GgufTensor]]:
        if self._take(4) != MAGIC:
            raise ValueError("it does not start with 'GGUF'")
        version, tensor_count, field_count = self._unpack("IQQ")
        if version not in _VERSIONS:
            raise ValueError(f"its version is {version}; expected 2 or 3, little-endian")
        fields = {self._string(): self._value() for _ in range(self._count(field_count))}
        entries = [self._entry() for _ in range(self._count(tensor_count))]
        alignment = fields.get("general.alignment", 32)
        if not isinstance(alignment, int) or alignment < 1:
            raise ValueError(f"general.alignment is {alignment!r:.60}; expected a positive number")
        base = self._size - self._left
        base += -base % alignment
        return fields, {name: self._tensor(name, base, *rest) for name, *rest in entries}

    def _entry(self) -> tuple[Any, ...]:
        name, (axes,) = self._string(), self._unpack("I")
        if not 1 <= axes <= _MAX_AXES:
            raise ValueError(f"a tensor has {axes} axes; expected 1 to {_MAX_AXES}")
        return name, self._unpack(f"{axes}Q")[::-1], *self._unpack("IQ")

    def _tensor(
        self, name: str, base: int, shape: tuple[int, ...], kind: int, offset: int
    ) -> GgufTensor:
        gguf = require("gguf", "llm")
        if kind not in gguf.GGML_QUANT_SIZES:
            raise ValueError(f"{name!r} has the unknown type {kind}")
        block, block_bytes = gguf.GGML_QUANT_SIZES[kind]
        if shape[-1] % block:
            raise ValueError(f"{name!r} has rows of {shape[-1]}, and its type blocks of {block}")
        sides = (*shape[:-1], shape[-1] // block * block_bytes)
        if (end := base + offset + math.prod(sides)) > self._size:
            raise ValueError(f"it has {self._size:,} bytes, and {name!r} ends at {end:,}")
        data = StoredArray(self._path, base + offset, sides, np.dtype(np.uint8))
        return GgufTensor(shape, gguf.GGMLQuantizationType(kind).name, data)

    def _value(self) -> Any:
        (kind,) = self._unpack("I")
        if kind != _ARRAY:
            return self._values(kind, 1)[0]
        return self._values(*self._unpack("IQ"))

    def _values(self, kind: int, count: int) -> list[Any]:
        if kind == _STRING:
            return [self._string() for _ in range(self._count(count))]
        if kind not in _NUMBERS:
            raise ValueError(f"its metadata has type {kind}; expected a number or a string")
        return list(self._unpack(f"{self._count(count)}{_NUMBERS[kind]}"))

    def _string(self) -> str:
        return self._take(int.from_bytes(self._take(8), "little")).decode(errors="replace")

    def _unpack(self, layout: str) -> tuple[Any, ...]:
        return struct.unpack(f"<{layout}", self._take(struct.calcsize(f"<{layout}")))

    def _take(self, size: int) -> bytes:
        self._left -= self._count(size)
        return self._file.read(size)

    def _count(self, count: int) -> int:
        """Of things that each take a byte or more."""
        if count > self._left:
            raise ValueError(f"its header runs past its end, at {self._size:,} bytes")
        return count
