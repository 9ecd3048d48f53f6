"""Between a matrix and the lines of bytes that hold it, for every layout and element type."""

import functools
from typing import Any, TypeAlias

import numpy as np
import numpy.typing as npt

from accelemu.firmware.core import Fault
from accelemu.uapi.cmd.tiles import (
    ITEM_BYTES,
    NUMPY_TYPES,
    Q8_0_BLOCK_BYTES,
    TILE,
    DType,
    Layout,
    Tile,
)
from accelemu.uapi.structs import Bytes

Matrix: TypeAlias = npt.NDArray[Any]

# An HMX tile is [row pair][column][row of the pair] (TILE-1). With the two tile indices in front,
# these orders of the five axes give [tile row][row pair][row of the pair][tile column][column].
_TILE_AXES = {Layout.HMX: (0, 2, 4, 1, 3), Layout.HMX_WEIGHT: (1, 2, 4, 0, 3)}
_STORED_AXES = {layout: tuple(map(axes.index, range(5))) for layout, axes in _TILE_AXES.items()}
_DIAGONAL = np.array([i // 2 * 2 * TILE + 2 * i + i % 2 for i in range(TILE)])
# Most commands are small, and finding these again would be a good part of their cost.
_numpy_type = functools.cache(NUMPY_TYPES.__getitem__)
_BYTE, _HALF, _FLOAT = map(np.dtype, ("u1", "<f2", "<f4"))
_ROW_MAJOR = Layout.ROW_MAJOR
_PLAIN: dict[int, bool] = {
    Layout.ROW_MAJOR: False,
    Layout.PER_COLUMN: False,
    Layout.COLUMN_MAJOR: True,
    Layout.PER_ROW: True,
}
"""Whether each line is a column."""
_MANY = 8192
"""Elements, from which several passes over an array cost less than numpy's own conversion."""
_Q8_0_BLOCK = np.dtype([("scale", "<f2"), ("values", "i1", TILE)])
assert _Q8_0_BLOCK.itemsize == Q8_0_BLOCK_BYTES


def decode(tile: Tile, lines: Bytes, rows: int, columns: int) -> Matrix:
    """The matrix in its stored type, or as float32 if quantised. Broadcasts keep an axis of 1."""
    if tile.dtype not in ITEM_BYTES:
        return _dequantise(tile, lines)[:rows, :columns]
    values = lines.view(_numpy_type(tile.dtype))
    if tile.layout in _PLAIN:
        return values.T if _PLAIN[tile.layout] else values
    match tile.layout:
        case Layout.HMX_DIAGONAL:
            return values.reshape(-1, TILE * TILE)[:, _DIAGONAL].reshape(-1, 1)[:rows]
        case Layout.NZ | Layout.NZ16 | Layout.ZN | Layout.ZZ:
            return _from_fractals(values, tile.layout)[:rows, :columns]
    return _untile(values, Layout(tile.layout))[:rows, :columns]


def encode(tile: Tile, matrix: Matrix, rows: int, columns: int) -> Bytes:
    """The lines that hold `matrix`, rounded to the tile's type. It may need broadcasting."""
    if tile.dtype not in ITEM_BYTES:
        return _quantise(tile, spread(matrix, rows, columns))
    matrix = spread(narrow(matrix, _numpy_type(tile.dtype)), rows, columns)
    if tile.layout == _ROW_MAJOR:
        return np.ascontiguousarray(matrix).view(_BYTE)
    match tile.layout:
        case Layout.COLUMN_MAJOR:
            lines = matrix.T
        case Layout.PER_COLUMN:
            lines = matrix[:1]
        case Layout.PER_ROW:
            lines = matrix.T[:1]
        case Layout.HMX_DIAGONAL:
            diagonals = _padded(matrix[:, :1], TILE, 1).reshape(-1, TILE)
            lines = np.zeros((len(diagonals), TILE * TILE), matrix.dtype)
            lines[:, _DIAGONAL] = diagonals
            lines = lines.reshape(1, -1)
        case Layout.NZ | Layout.NZ16 | Layout.ZN | Layout.ZZ:
            lines = _to_fractals(matrix, tile.layout)
        case _:
            lines = _tile(_padded(matrix, TILE, TILE), Layout(tile.layout))
    return np.ascontiguousarray(lines).view(_BYTE)


def widen(matrix: Matrix) -> Matrix:
    """`matrix` in the type that arithmetic runs in: float32, or int64 so that it is exact."""
    dtype = matrix.dtype
    if dtype is _FLOAT:
        return matrix
    if dtype is _HALF and matrix.size >= _MANY:
        return _widen_halves(matrix)
    return matrix.astype(np.int64 if dtype.kind in "iu" else _FLOAT, copy=False)


def spread(matrix: Matrix, rows: int, columns: int) -> Matrix:
    """`np.broadcast_to`, which is slow even when it has nothing to do."""
    return matrix if matrix.shape == (rows, columns) else np.broadcast_to(matrix, (rows, columns))


def narrow(matrix: Matrix, dtype: np.dtype[Any]) -> Matrix:
    """Round to nearest even. Integers saturate, except that int32 accumulators wrap."""
    if matrix.dtype == dtype:
        return matrix
    if dtype is _HALF and matrix.dtype is _FLOAT and matrix.size >= _MANY // 2:
        return _narrow_to_halves(matrix)
    if dtype.kind in "iu":
        limits = np.iinfo(dtype)
        if matrix.dtype.kind not in "iu":
            matrix = np.rint(np.nan_to_num(matrix.astype(np.float64))).clip(limits.min, limits.max)
        elif dtype.itemsize < 4:
            matrix = widen(matrix).clip(limits.min, limits.max)
    return matrix.astype(dtype, copy=False)


def _widen_halves(matrix: Matrix) -> Matrix:
    """numpy converts one at a time. Moving the fields as integers is four times as quick."""
    signed = matrix.view(np.int16)
    if signed.max() >= 0x7C00 or matrix.view(np.uint16).max() >= 0xFC00:  # Infinite, or NaN.
        return matrix.astype(np.float32)
    bits = signed.astype(np.int32)
    bits <<= 13
    bits &= ~0x70000000  # Copies of the sign, which now lie in the exponent.
    values = bits.view(np.float32)
    values *= 2.0**112  # The difference of the biases. Subnormals come out right too.
    return values


def _narrow_to_halves(matrix: Matrix) -> Matrix:
    """numpy converts one at a time, and takes ten times as long for a result that is subnormal.

    Adding 2**13 times its own power of two rounds a number to fp16's steps, and leaves their count
    in the low bits of the sum.
    """
    sums = np.abs(matrix)
    if not sums.max() < 65520:  # One would be infinite, or is NaN.
        return matrix.astype(_HALF)
    powers = np.maximum(sums.view(np.uint32) & 0x7F800000, 0x38800000)  # At least 2**-14.
    powers += 13 << 23
    sums += powers.view(_FLOAT)
    bits = sums.view(np.uint32)
    bits += (powers >> 13) + 0x800  # In its low 16 bits, the exponent with fp16's bias, less 1.
    bits += matrix.view(np.uint32) >> 16 & 0x8000
    return bits.astype(np.uint16).view(_HALF)


def _padded(matrix: Matrix, row_unit: int, column_unit: int) -> Matrix:
    rows, columns = matrix.shape
    if rows % row_unit == 0 and columns % column_unit == 0:
        return matrix
    padded = np.zeros((rows + -rows % row_unit, columns + -columns % column_unit), matrix.dtype)
    padded[:rows, :columns] = matrix
    return padded


def _untile(lines: Matrix, layout: Layout) -> Matrix:
    tiles = lines.reshape(len(lines), -1, TILE // 2, TILE, 2).transpose(_TILE_AXES[layout])
    return tiles.reshape(len(tiles) * TILE, -1)


def _tile(matrix: Matrix, layout: Layout) -> Matrix:
    parts = matrix.reshape(len(matrix) // TILE, TILE // 2, 2, -1, TILE)
    tiles = parts.transpose(_STORED_AXES[layout])
    lines = np.empty(tiles.shape, matrix.dtype)
    for row in range(2):  # Copied whole, numpy's inner loop would be only a pair long.
        lines[..., row] = tiles[..., row]
    return lines.reshape(len(lines), -1)


def _fractal_width(values: Matrix, layout: int) -> int:
    return 16 if layout == Layout.NZ16 else 32 // values.itemsize


def _from_fractals(lines: Matrix, layout: int) -> Matrix:
    """ASC-13. Except in ZZ, the lines need not hold whole fractals."""
    count, width = len(lines), _fractal_width(lines, layout)
    if layout == Layout.ZZ:
        return lines.reshape(count, -1, 16, width).swapaxes(1, 2).reshape(count * 16, -1)
    matrix = lines.reshape(count, -1, width).swapaxes(0, 1).reshape(-1, count * width)
    return matrix.T if layout == Layout.ZN else matrix


def _to_fractals(matrix: Matrix, layout: int) -> Matrix:
    width = _fractal_width(matrix, layout)
    matrix = _padded(matrix.T if layout == Layout.ZN else matrix, 16, width)
    rows, columns = matrix.shape
    if layout == Layout.ZZ:
        return matrix.reshape(rows // 16, 16, -1, width).swapaxes(1, 2).reshape(rows // 16, -1)
    return matrix.reshape(rows, -1, width).swapaxes(0, 1).reshape(columns // width, -1)


def _dequantise(tile: Tile, lines: Bytes) -> Matrix:
    if tile.layout == Layout.ROW_MAJOR:
        blocks = lines.view(_Q8_0_BLOCK)
        scaled: Matrix = blocks["values"] * widen(blocks["scale"])[..., None]
        return scaled.reshape(len(lines), -1)
    # QUANT-3 and QUANT-4: the values of a tile, in its usual order, and then a scale per column.
    size = TILE * TILE // 2 if tile.dtype == DType.Q4_0 else TILE * TILE
    tiles = lines.reshape(len(lines), -1, size + 128)
    tiles = tiles.swapaxes(0, 1)
    depth, width = tiles.shape[:2]
    # Both rows of a pair share a byte or a word, so each comes out in a pass of its own.
    levels = np.empty((depth, TILE // 2, 2, width, TILE), np.int8)
    pairs = tiles[..., :size] if tile.dtype == DType.Q4_0 else tiles[..., :size].view("<u2")
    pairs = np.ascontiguousarray(pairs.reshape(depth, width, -1, TILE).swapaxes(1, 2))
    if tile.dtype == DType.Q4_0:
        levels[:, :, 0], levels[:, :, 1] = pairs & 15, pairs >> 4
        levels -= 8
    else:
        levels[:, :, 0], levels[:, :, 1] = pairs.astype(np.int8), (pairs >> 8).astype(np.int8)
    scaled = levels.reshape(depth, TILE, -1).astype(np.float32)
    scaled *= widen(tiles[..., size : size + 2 * TILE].view("<f2")).reshape(depth, 1, -1)
    return scaled.reshape(depth * TILE, -1)


def _quantise(tile: Tile, matrix: Matrix) -> Bytes:
    if tile.layout != Layout.ROW_MAJOR:
        raise Fault("quantised weight tiles can only be read; the host packs them")
    values = _padded(matrix.astype(np.float32), 1, TILE).reshape(len(matrix), -1, TILE)
    scales = np.abs(values).max(axis=-1, keepdims=True) / np.float32(127)  # QUANT-2
    blocks = np.empty(values.shape[:2], _Q8_0_BLOCK)
    blocks["scale"] = scales[..., 0]
    blocks["values"] = narrow(values / np.where(scales > 0, scales, 1), np.dtype(np.int8))
    return blocks.view(np.uint8)
