"""What tasks exchange: tensors in host memory, cut up by layouts, and streams between tasks."""

import math
import operator
from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

import attrs

from accelemu.uapi.cmd.tiles import ITEM_BYTES, DType
from accelemu.uapi.errors import InputError, did_you_mean

Shape: TypeAlias = tuple[int, int]
Index: TypeAlias = tuple[int, ...]

DTYPES = {
    "int8": DType.I8,
    "int16": DType.I16,
    "int32": DType.I32,
    "bf16": DType.BF16,
    "fp16": DType.F16,
    "fp32": DType.F32,
}


def sizes(what: str, value: int | Sequence[int]) -> Index:
    """`value` as a tuple of positive integers."""
    try:
        result = tuple(map(operator.index, value if isinstance(value, Sequence) else [value]))
    except TypeError:
        result = (0,)
    if min(result, default=1) < 1:
        raise InputError(f"{what} must be made of whole numbers from 1 up, not {value!r}")
    return result


def indexed(name: str, index: Index) -> str:
    return f"{name}[{','.join(map(str, index))}]" if index else name


class Matrix(NamedTuple):
    """The type of a tensor, or of one element of a stream."""

    shape: Shape
    dtype: DType
    column_major: bool = False

    @classmethod
    def of(cls, what: str, shape: int | Sequence[int], dtype: str) -> "Matrix":
        *outer, rows, columns = 1, 1, *sizes(f"the shape of {what}", shape)
        if len(outer) > 2:
            raise InputError(f"{what} has {len(outer)} axes, and at most 2 are possible")
        if dtype not in DTYPES:
            raise InputError(
                f"{what} has unknown type {dtype!r}; {did_you_mean(str(dtype), DTYPES)}"
            )
        return cls((rows, columns), DTYPES[dtype])

    @property
    def size(self) -> int:
        return math.prod(self.shape) * ITEM_BYTES[self.dtype]

    @property
    def strides(self) -> Shape:
        """Bytes from one row to the next, and from one column to the next."""
        item = ITEM_BYTES[self.dtype]
        return (item, item * self.shape[0]) if self.column_major else (item * self.shape[1], item)


@attrs.frozen(eq=False)
class Tensor:
    """A buffer that the kernel is called with."""

    name: str
    matrix: Matrix
    argument: int

    def layout(
        self,
        *,
        shard: tuple[int | None, int | None] = (None, None),
        tile: int | Sequence[int] | None = None,
        depth: int = 2,
        stage: int = 1,
    ) -> "Layout":
        """How a task sees this tensor: as a stream of the tiles of its own shard, row by row.

        `shard` gives, for the rows and for the columns, the axis of the task's grid that divides
        them, or None if every instance has them all. `tile` defaults to the whole shard. A core
        buffers `depth` tiles, and DRAM is accessed `stage` tiles at a time.
        """
        what = f"the layout of {self.name}"
        if len(shard) != 2 or (shard[0] == shard[1] and shard[0] is not None):
            raise InputError(f"{what} needs two different grid axes or None, not {shard!r}")
        shape = None if tile is None else Matrix.of(f"a tile of {self.name}", tile, "int8").shape
        sizes(f"depth and stage in {what}", (depth, stage))
        return Layout(self, (shard[0], shard[1]), shape, depth, stage)


@attrs.frozen(eq=False)
class Layout:
    tensor: Tensor
    shard: tuple[int | None, int | None]
    tile: Shape | None
    depth: int
    stage: int

    def __str__(self) -> str:
        return f"tensor {self.tensor.name}"

    def cut(self, grid: Index) -> "Cut":
        """This layout as a task with that grid sees it."""
        parts = []
        for axis in self.shard:
            if axis is not None and axis not in range(len(grid)):
                raise InputError(f"{self} is sharded along axis {axis}, which grid {grid} lacks")
            parts.append(1 if axis is None else grid[axis])
        shard = self._divide(self.tensor.matrix.shape, (parts[0], parts[1]), "shards")
        tile = self.tile or shard
        across = self._divide(shard, tile, "tiles of")[1]
        rows, columns = tile
        block = (rows, columns * self.stage) if across > 1 else (rows * self.stage, columns)
        self._divide(shard, block, "stages of")
        return Cut(shard, block, self.tensor.matrix._replace(shape=tile))

    def _divide(self, whole: Shape, by: Shape, what: str) -> Shape:
        if whole[0] % by[0] or whole[1] % by[1]:
            parts = f"{by[0]} x {by[1]} {what}" if what == "shards" else f"{what} {by[0]} x {by[1]}"
            raise InputError(f"{self}: {whole[0]} x {whole[1]} does not divide into {parts}")
        return whole[0] // by[0], whole[1] // by[1]


class Cut(NamedTuple):
    shard: Shape
    block: Shape
    """What moves between DRAM and a memory tile at once."""
    tile: Matrix

    @property
    def tiles(self) -> int:
        return math.prod(self.shard) // math.prod(self.tile.shape)


@attrs.frozen(eq=False)
class Stream:
    """A grid of bounded FIFOs of matrices. Each goes from one task instance to one."""

    name: str
    matrix: Matrix
    depth: int
    grid: Index

    def __getitem__(self, index: int | Index) -> "Fifo":
        index = index if isinstance(index, tuple) else (index,)
        if len(index) != len(self.grid) or any(
            at not in range(size) for at, size in zip(index, self.grid, strict=True)
        ):
            raise InputError(
                f"{indexed(self.name, index)} is outside that stream's grid {self.grid}"
            )
        return Fifo(self, index)


class Fifo(NamedTuple):
    stream: Stream
    at: Index

    def __str__(self) -> str:
        return f"stream {indexed(self.stream.name, self.at)}"
