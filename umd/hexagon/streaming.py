"""Kernels that stream DDR through in equal steps: softmax, RMS norm and copy."""

from typing import ClassVar

from accelemu.uapi.cmd.packets import Copy, Vector, VectorOp
from accelemu.uapi.cmd.tiles import DType, Layout, Tile, Word
from accelemu.uapi.sizes import ceil_div
from accelemu.umd.cmd.hexagon import HexagonBuilder
from accelemu.umd.cmd.values import minimum
from accelemu.umd.hexagon.target import REGION_ALIGNMENT, Arena, Target
from accelemu.umd.hexagon.threads import spread

_LONGEST_TRANSFER = 8 << 20
"""Well within a descriptor's 24 bits (DMAQ-3)."""
_STEP_BYTES = 256 << 10
"""Enough to hide a step's fixed costs, and little enough that the pipeline soon fills."""


class RowKernel:
    """Along each row of an m x n float32 matrix, with input and output double-buffered.

    It takes about `steps` steps if that is given and VTCM allows, and else as many as suit it.
    """

    NAME: ClassVar[str]

    def __init__(
        self, target: Target, m: int, n: int, src: Word, dst: Word, *, steps: int = 0
    ) -> None:
        self._target, self._m, self._n, self._src, self._dst = target, m, n, src, dst
        row_bytes = 4 * n
        room = (target.vtcm_bytes - 5 * REGION_ALIGNMENT) // (4 * row_bytes + 4)
        wanted = max(ceil_div(m, steps) if steps else _STEP_BYTES // row_bytes, target.threads)
        self._rows = rows = max(min(m, room, wanted, _LONGEST_TRANSFER // row_bytes), 1)
        self.steps: int = ceil_div(m, rows)
        arena = Arena(target.vtcm_base)
        self._inputs, self._outputs = (arena.take(rows * row_bytes, 2) for _ in range(2))
        self._statistic = Tile(arena.take(4 * rows)[0], DType.F32, Layout.PER_ROW)
        self.vtcm_bytes = arena.used
        if arena.used > target.vtcm_bytes or row_bytes > _LONGEST_TRANSFER:
            raise target.too_small(f"a {self.NAME} over rows of {n:,}", arena.used)

    def emit(self, cb: HexagonBuilder) -> None:
        n, threads = self._n, self._target.threads
        cb.require(self._target.vtcm_base, self.vtcm_bytes)
        cb.label(self.NAME)
        self._fetch(cb, 0)
        with cb.loop(self.steps) as index:
            cb.dma_flush()
            with cb.when(index + 1 < self.steps):
                self._fetch(cb, index + 1)
            with cb.when(index > 0):
                self._write_back(cb, index - 1)
            with spread(cb, threads, self._count(index), self._rows, 1) as (first, rows):
                x, y = (
                    Tile(cb.let(slots[index] + first * (4 * n)), DType.F32)
                    for slots in (self._inputs, self._outputs)
                )
                for command in self.commands(x, y, self._statistic.at(first), rows, n):
                    cb.run(command)
        self._write_back(cb, self.steps - 1)
        cb.dma_flush()

    def commands(self, x: Tile, y: Tile, statistic: Tile, rows: Word, n: int) -> list[Vector]:
        """For one thread's rows of `y`, with a float for each row to spare."""
        raise NotImplementedError

    def _count(self, index: Word) -> Word:
        return minimum(self._rows, self._m - index * self._rows)

    def _extent(self, index: Word) -> tuple[Word, Word]:
        return index * (self._rows * 4 * self._n), self._count(index) * (4 * self._n)

    def _fetch(self, cb: HexagonBuilder, index: Word) -> None:
        offset, size = self._extent(index)
        cb.dma_push(Copy(self._inputs[index], self._src + offset, size))

    def _write_back(self, cb: HexagonBuilder, index: Word) -> None:
        offset, size = self._extent(index)
        cb.dma_push(Copy(self._dst + offset, self._outputs[index], size))


class SoftmaxKernel(RowKernel):
    NAME = "softmax"

    def commands(self, x: Tile, y: Tile, statistic: Tile, rows: Word, n: int) -> list[Vector]:
        return [
            Vector(VectorOp.ROW_MAX, statistic, rows, n, x),
            Vector(VectorOp.EXP, y, rows, n, x, statistic),
            Vector(VectorOp.ROW_SUM, statistic, rows, n, y),
            Vector(VectorOp.RECIPROCAL, statistic, rows, 1, statistic),
            Vector(VectorOp.MUL, y, rows, n, y, statistic),
        ]


class RmsNormKernel(RowKernel):
    """With no learnt scale, as ggml's op has none."""

    NAME = "rms_norm"
    EPSILON = 1e-6

    def commands(self, x: Tile, y: Tile, statistic: Tile, rows: Word, n: int) -> list[Vector]:
        return [
            Vector(VectorOp.MUL, y, rows, n, x, x),
            Vector(VectorOp.ROW_SUM, statistic, rows, n, y),
            Vector(VectorOp.MUL, statistic, rows, 1, statistic, scalar=1 / n),
            Vector(VectorOp.RSQRT, statistic, rows, 1, statistic, scalar=self.EPSILON),
            Vector(VectorOp.MUL, y, rows, n, x, statistic),
        ]


class CopyKernel:
    """From DDR to DDR by DMA alone, in at least `steps` transfers if it is long enough."""

    def __init__(self, size: int, src: Word, dst: Word, *, steps: int = 1) -> None:
        self._size, self._src, self._dst = size, src, dst
        self._chunk = min(ceil_div(size, steps), _LONGEST_TRANSFER)
        self.steps: int = ceil_div(size, self._chunk)

    def emit(self, cb: HexagonBuilder) -> None:
        cb.label("copy")
        with cb.loop(self.steps) as index:
            with cb.when(index >= 2):
                cb.dma_pop()
            offset = cb.let(index * self._chunk)
            size = minimum(self._chunk, self._size - offset)
            cb.dma_push(Copy(self._dst + offset, self._src + offset, size))
        cb.dma_flush()
