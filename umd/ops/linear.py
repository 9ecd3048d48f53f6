"""A layer's product with weights that the host has packed: in fp16, Q8_0 or Q4_0.

Quantised weights stay so in the device's memory, and are expanded on chip. Hexagon has a format and
a kernel of its own for them. Elsewhere the levels and the scales are two matrices of plain types.
"""

import math
from typing import Any, NamedTuple, Self

import attrs
import numpy as np

from accelemu.uapi.cmd.tiles import TILE
from accelemu.umd.arrays import TYPE_NAMES, Array
from accelemu.umd.compiler import tl
from accelemu.umd.compiler.backends import backend_for
from accelemu.umd.compiler.backends.hexagon import HexagonBackend, library
from accelemu.umd.device import Device
from accelemu.umd.hexagon.target import Target
from accelemu.umd.hexagon.weights import PACKED_TILE_BYTES, pack_tiles
from accelemu.umd.ops.call import Call, Operand, expect
from accelemu.umd.ops.products import matmul

FORMATS = ("fp16", "q8_0", "q4_0")


def library_of(device: Device) -> Target | None:
    """What Hexagon's hand-scheduled kernels would run on; or None, on another family."""
    backend = backend_for(device)
    return backend.library if isinstance(backend, HexagonBackend) else None


class Blocks(NamedTuple):
    """A quantised matrix, indexed [block of inputs, input in the block, output]."""

    levels: Array
    scales: Array


@attrs.frozen
class Packing:
    """How one device stores a matrix of [output, input]. Quantised, it has whole blocks."""

    outputs: int
    inputs: int
    format: str
    tiled: bool
    """Whether it is for Hexagon's own kernel."""

    @classmethod
    def of(cls, device: Device, outputs: int, inputs: int, format: str) -> Self:
        tiled = library.multiplies(library_of(device), outputs, inputs, format)
        return cls(outputs, inputs, format, tiled)

    @property
    def input_type(self) -> type[np.floating[Any]]:
        """That of the activations."""
        return np.float32 if self.tiled else np.float16

    @property
    def parts(self) -> list[tuple[tuple[int, int], type[np.generic]]]:
        """The shape and type of each array that `pack` gives."""
        n, blocks = self.outputs, self.inputs // TILE
        if self.tiled:
            tile_bytes = PACKED_TILE_BYTES[TYPE_NAMES[self.format]]
            return [((-(-n // TILE), blocks * tile_bytes), np.uint8)]
        if self.format == "fp16":
            return [((n, self.inputs), np.float16)]
        rows = -(-blocks // 2) if self.format == "q4_0" else blocks
        return [((rows * TILE, n), np.int8), ((blocks, n), np.float16)]

    @property
    def nbytes(self) -> int:
        return sum(math.prod(shape) * np.dtype(dtype).itemsize for shape, dtype in self.parts)

    def pack(self, matrix: Array | Blocks) -> list[Array]:
        """From a float16 matrix, or from the blocks of a quantised format."""
        shape = self.parts[0][0]
        if not isinstance(matrix, Blocks):
            return [_padded(matrix, 0).view(np.uint8).reshape(shape) if self.tiled else matrix]
        levels, scales = matrix
        if self.tiled:
            dtype = TYPE_NAMES[self.format]
            return [pack_tiles(_padded(levels, 2), _padded(scales, 2), dtype).reshape(shape)]
        if self.format == "q4_0":  # A byte has a signed level of one block, over one of the next.
            levels = _padded(levels, 0, 2)
            levels = levels[0::2] * np.int8(16) + (levels[1::2] + np.int8(8))
        return [levels.reshape(shape), scales[:, 0]]


def _padded(array: Array, axis: int, unit: int = TILE) -> Array:
    widths = [(0, -side % unit if at == axis else 0) for at, side in enumerate(array.shape)]
    return np.pad(array, widths) if array.shape[axis] % unit else array


@tl.kernel
def tiled_linear_kernel(y: Any, x: Any, weights: Any, format: tl.constexpr) -> None:
    library.matmul(y, x, weights, format)


@tl.kernel
def block_product(
    sums: Any, x: Any, levels: Any, scales: Any, row: Any, block: Any, at: Any
) -> Any:
    """Adds one block of inputs' share, for the outputs from `at` on."""
    weights = levels * tl.load(scales, (block, at), (1, sums.shape[1]))
    return tl.dot(tl.load(x, (row, block * TILE), (sums.shape[0], TILE)), weights, sums)


@tl.kernel
def quantised_linear_kernel(
    y: Any,
    x: Any,
    levels: Any,
    scales: Any,
    format: tl.constexpr,
    BM: int = tl.auto,
    BN: int = tl.auto,
) -> None:
    i, j = tl.grid(tl.cdiv(y.shape[0], BM), tl.cdiv(y.shape[1], BN))
    row, column = i * BM, j * BN
    sums = tl.zeros((BM, BN), tl.float32)
    for at in range(levels.shape[0] // TILE):
        stored = tl.load(levels, (at * TILE, column), (TILE, BN)).to(tl.float16)
        if format == "q8_0":
            sums = block_product(sums, x, stored, scales, row, at, column)
        else:  # Vector units have no shifts here, but fp16 holds each of these steps exactly.
            high = tl.floor(stored * (1 / 16))
            low = stored - high * 16 - 8
            sums = block_product(sums, x, high, scales, row, 2 * at, column)
            sums = block_product(sums, x, low, scales, row, 2 * at + 1, column)
    tl.store(y, (row, column), sums)


def linear(x: Operand, packing: Packing, *parts: Operand) -> Call:
    """`x @ matrix.T` in float32, for `x` of `packing.input_type` and the parts that it packed."""
    rows, _ = expect("x", x, "token", packing.inputs)
    if packing.format == "fp16" and not packing.tiled:
        return matmul(x, parts[0], transpose_b=True)
    kernel = tiled_linear_kernel if packing.tiled else quantised_linear_kernel
    shape = (rows, packing.outputs)
    return Call(kernel, (x, *parts), shape, np.float32, {"format": packing.format})
