"""A model's tensors as its files hold them, read a few rows at a time and in the device's format.

Rows that are stored in that format already keep their levels and scales, bit for bit.
"""

from collections.abc import Iterator, Sequence

import attrs
import numpy as np

from accelemu.uapi.cmd.tiles import TILE
from accelemu.uapi.errors import InputError
from accelemu.uapi.extras import require
from accelemu.umd.arrays import TYPE_NAMES, Array
from accelemu.umd.hexagon.weights import quantise
from accelemu.umd.ops.linear import Blocks
from accelemu.umd.safetensors import StoredArray

_RUN_ELEMENTS = 1 << 20
_LARGEST_FP16 = 65504


@attrs.frozen
class Weight:
    name: str
    shape: tuple[int, ...]
    data: StoredArray
    kind: str = ""
    """The ggml type of `data`'s bytes; or nothing, if it has a type of its own."""
    interleaved: int = 0
    """The size of a head, if its rows are in pairs (i, i + d/2), as llama.cpp's Llama has them."""

    @property
    def format(self) -> str:
        """The nearest that devices have."""
        if self.kind in ("", "F32", "F16", "BF16"):
            return "fp16"
        return "q4_0" if self.kind == "Q4_0" else "q8_0"

    def runs(self) -> Iterator["Weight"]:
        """A matrix in parts that are small enough to convert at once."""
        unit = self.interleaved or 1
        step = max(_RUN_ELEMENTS // self.shape[1] // unit, 1) * unit
        return (self.rows(at, at + step) for at in range(0, self.shape[0], step))

    def rows(self, start: int, stop: int) -> "Weight":
        data = self.data.rows(start, stop)
        return attrs.evolve(self, shape=(data.shape[0], self.shape[1]), data=data)

    def values(self) -> Array:
        """As float32."""
        values = self._read()
        with np.errstate(all="ignore"):
            if self.kind:
                gguf = require("gguf", "llm")
                try:
                    values = gguf.dequantize(values, gguf.GGMLQuantizationType[self.kind])
                except NotImplementedError:
                    problem = f"has type {self.kind}; expected floats or quantised floats"
                    raise self._error(problem) from None
            values = values.astype(np.float32, copy=False)
        self._check(values)
        return values

    def blocks(self, format: str) -> Blocks:
        if self.kind.lower() != format:
            return Blocks(*quantise(self.values().T, TYPE_NAMES[format]))
        blocks = self._read().reshape(self.shape[0], self.shape[1] // TILE, -1)
        scales, levels = blocks[..., :2].view("<f2"), blocks[..., 2:]  # QUANT-1, QUANT-2
        if format == "q4_0":
            levels = np.concatenate([levels & 15, levels >> 4], axis=2) - np.uint8(8)
        self._check(scales)
        return Blocks(levels.view(np.int8).transpose(1, 2, 0), scales.transpose(1, 2, 0))

    def _read(self) -> Array:
        rows = self.data.read()
        if not self.interleaved:
            return rows
        pairs = rows.reshape(-1, self.interleaved // 2, 2, rows.shape[1])
        return pairs.swapaxes(1, 2).reshape(rows.shape)

    def _check(self, values: Array) -> None:
        if not -_LARGEST_FP16 <= values.min() <= values.max() <= _LARGEST_FP16:
            raise self._error(f"has a NaN or a value beyond {_LARGEST_FP16:,}, which fp16 lacks")

    def _error(self, problem: str) -> InputError:
        return InputError(f"{self.data.path}: {self.name} {problem}")


def stacked(matrices: Sequence[Weight], format: str) -> Array | Blocks:
    """One matrix with the rows of all, as `Packing.pack` takes it."""
    runs = [run for matrix in matrices for run in matrix.runs()]
    if format == "fp16":
        return np.concatenate([run.values().astype(np.float16) for run in runs])
    levels, scales = zip(*(run.blocks(format) for run in runs), strict=True)
    return Blocks(np.concatenate(levels, axis=2), np.concatenate(scales, axis=2))
