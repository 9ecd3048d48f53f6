"""Matrix operands: an element type and a layout at an address, and the bytes that they cover."""

import enum
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from accelemu.uapi.structs import abi

Word: TypeAlias = Any
"""An integer operand. In the command builder it may also be a value computed on the device."""

SPACE_SHIFT: int = abi.ACCELEMU_SPACE_SHIFT
VTCM: int = abi.ACCELEMU_SPACE_VTCM << SPACE_SHIFT
"""The address of the first byte of Hexagon's VTCM."""

TILE = 32
"""The side of an HMX tile, and the length of a quantised block."""


class DType(enum.IntEnum):
    NONE = abi.ACCELEMU_DTYPE_NONE
    F32 = abi.ACCELEMU_DTYPE_F32
    F16 = abi.ACCELEMU_DTYPE_F16
    BF16 = abi.ACCELEMU_DTYPE_BF16
    I8 = abi.ACCELEMU_DTYPE_I8
    U8 = abi.ACCELEMU_DTYPE_U8
    I16 = abi.ACCELEMU_DTYPE_I16
    I32 = abi.ACCELEMU_DTYPE_I32
    Q4_0 = abi.ACCELEMU_DTYPE_Q4_0
    Q8_0 = abi.ACCELEMU_DTYPE_Q8_0


class Layout(enum.IntEnum):
    ROW_MAJOR = abi.ACCELEMU_LAYOUT_ROW_MAJOR
    COLUMN_MAJOR = abi.ACCELEMU_LAYOUT_COLUMN_MAJOR
    PER_COLUMN = abi.ACCELEMU_LAYOUT_PER_COLUMN
    PER_ROW = abi.ACCELEMU_LAYOUT_PER_ROW
    HMX = abi.ACCELEMU_LAYOUT_HMX
    HMX_WEIGHT = abi.ACCELEMU_LAYOUT_HMX_WEIGHT
    HMX_DIAGONAL = abi.ACCELEMU_LAYOUT_HMX_DIAGONAL
    NZ = abi.ACCELEMU_LAYOUT_NZ
    ZN = abi.ACCELEMU_LAYOUT_ZN
    ZZ = abi.ACCELEMU_LAYOUT_ZZ
    NZ16 = abi.ACCELEMU_LAYOUT_NZ16


ITEM_BYTES: dict[int, int] = {
    DType.F32: 4,
    DType.F16: 2,
    DType.BF16: 2,
    DType.I8: 1,
    DType.U8: 1,
    DType.I16: 2,
    DType.I32: 4,
}


class _NumpyTypes(Mapping[int, np.dtype[Any]]):
    """Imports ml_dtypes only when bfloat16 is asked for, since that takes most of a second."""

    def __init__(self) -> None:
        codes = {
            dtype: f"<{DType(dtype).name[0].lower()}{size}" for dtype, size in ITEM_BYTES.items()
        }
        self._types = {key: np.dtype(code) for key, code in codes.items() if key != DType.BF16}

    def __getitem__(self, dtype: int) -> np.dtype[Any]:
        if dtype not in self._types and dtype == DType.BF16:
            import ml_dtypes

            self._types[dtype] = np.dtype(ml_dtypes.bfloat16)
        return self._types[dtype]

    def __iter__(self) -> Iterator[int]:
        return iter(ITEM_BYTES)

    def __len__(self) -> int:
        return len(ITEM_BYTES)


NUMPY_TYPES: Mapping[int, np.dtype[Any]] = _NumpyTypes()

TILE_BYTES = {dtype: TILE * TILE * size for dtype, size in ITEM_BYTES.items()}
"""One 32x32 tile in a scratchpad. Quantised tiles are widened to whole 128-byte vectors."""
TILE_BYTES |= {DType.Q4_0: 640, DType.Q8_0: 1152}

Q8_0_BLOCK_BYTES = 34


class _Line(NamedTuple):
    """How a layout cuts a matrix into lines, and each line into cells."""

    along_rows: bool
    """Whether a line runs along a row; otherwise it runs down a column."""
    single: bool
    """Whether one line stands for all."""
    tiled: bool


_LINES: dict[int, _Line] = {
    Layout.ROW_MAJOR: _Line(along_rows=True, single=False, tiled=False),
    Layout.COLUMN_MAJOR: _Line(along_rows=False, single=False, tiled=False),
    Layout.PER_COLUMN: _Line(along_rows=True, single=True, tiled=False),
    Layout.PER_ROW: _Line(along_rows=False, single=True, tiled=False),
    Layout.HMX: _Line(along_rows=True, single=False, tiled=True),
    Layout.HMX_WEIGHT: _Line(along_rows=False, single=False, tiled=True),
    Layout.HMX_DIAGONAL: _Line(along_rows=False, single=True, tiled=True),
}


def _formats() -> dict[tuple[int, int], tuple[bool, bool, int, int, int]]:
    """For each legal (dtype, layout): its `_Line`, a line's depth, a cell's length and bytes."""
    formats = {}
    for layout, (along_rows, single, tiled) in _LINES.items():
        side = TILE if tiled else 1
        for dtype, size in ITEM_BYTES.items():
            formats[dtype, layout] = (along_rows, single, side, side, size * side * side)
    for dtype, size in ITEM_BYTES.items():
        k0 = 32 // size
        formats[dtype, Layout.NZ] = (False, False, k0, 16, 512)
        formats[dtype, Layout.ZN] = (True, False, k0, 16, 512)
        formats[dtype, Layout.ZZ] = (True, False, 16, k0, 512)
        formats[dtype, Layout.NZ16] = (False, False, 16, 16, 256 * size)
    for dtype in (DType.Q4_0, DType.Q8_0):
        formats[dtype, Layout.HMX_WEIGHT] = (False, False, TILE, TILE, TILE_BYTES[dtype])
    formats[DType.Q8_0, Layout.ROW_MAJOR] = (True, False, 1, TILE, Q8_0_BLOCK_BYTES)
    return formats


FORMATS = _formats()


class Tile(NamedTuple):
    """Where a matrix lies and how. Its shape comes from the command that uses it."""

    address: Word = 0
    dtype: int = DType.NONE
    layout: int = Layout.ROW_MAJOR
    stride: Word = 0
    """Bytes from one line to the next, or 0 if there are no gaps."""

    def lines(self, rows: int, columns: int) -> tuple[int, int]:
        """How many lines hold a matrix of this shape, and the bytes in each."""
        along_rows, single, depth, cell, cell_bytes = FORMATS[self.dtype, self.layout]
        across, along = (rows, columns) if along_rows else (columns, rows)
        return 1 if single else -(-across // depth), -(-along // cell) * cell_bytes

    def packed(self, rows: int, columns: int) -> "Tile":
        """This operand with the stride of a gapless matrix of that shape, which `at` needs."""
        return self._replace(stride=self.lines(rows, columns)[1])

    def at(self, row: Word = 0, column: Word = 0) -> "Tile":
        """The part of the matrix from this element on. In tiled layouts it must start a tile."""
        along_rows, single, depth, cell, cell_bytes = FORMATS[self.dtype, self.layout]
        across, along = (row, column) if along_rows else (column, row)
        offset = along // cell * cell_bytes
        if not single:
            if isinstance(self.stride, int) and self.stride == 0:
                raise ValueError("Tile.at needs a stride: give one, or use Tile.packed")
            offset = offset + across // depth * self.stride
        return self._replace(address=self.address + offset)


NO_TILE = Tile()
