"""`c = a @ b` as a dataflow graph, after the design in "Striking the Balance" (arXiv 2512.13282).

There is one task instance for each tile of `c`, which stays in its core while all of k streams
through. A row of cores shares a band of `a`, and a column of cores a band of `b`. `b` is kept
column-major, so that DRAM reads run along k for both. The host pads the matrices to whole rounds.
"""

import functools
import itertools
import math
from collections.abc import Iterator
from typing import TypeAlias

import attrs
import numpy as np

from accelemu.uapi.cmd.aie import CORE_ROWS, FIRST_CORE_ROW, QUEUE_DEPTH, Place
from accelemu.uapi.cmd.tiles import ITEM_BYTES, NUMPY_TYPES
from accelemu.uapi.errors import InputError
from accelemu.umd.arrays import Array
from accelemu.umd.xdna.dataflow import Core, DoesNotFit, Graph, Program, Target, compile_graph
from accelemu.umd.xdna.dataflow.data import DTYPES, sizes
from accelemu.umd.xdna.dataflow.resources import ALIGNMENT

Sizes: TypeAlias = tuple[int, int, int]
"""m, k and n."""

OUTPUTS = {"int8": ("int32", "int16", "int8"), "bf16": ("fp32", "bf16", "fp16")}
"""For each kind of arithmetic. The first is the default, and the accumulator's type."""

_CORE_BYTES = Place(0, FIRST_CORE_ROW).capacity.memory
_READ_BYTES = 512
"""Longer reads from DRAM gain little."""
_SIDES = (*range(8, 161, 8), 192, 256)

# For ranking tiles only. Each is in int8 multiply-accumulates of one core, in either generation:
# an element of a product, a byte on a stream or from DRAM, and a round's descriptors for a column.
_RESULT_COST, _STREAM_BYTE_COST, _DRAM_BYTE_COST, _COLUMN_COST = 64, 128, 16, 600_000


@attrs.frozen
class MatmulKernel:
    program: Program
    shape: Sizes
    padded: Sizes
    tile: Sizes
    dtype: str
    out: str
    accumulator: str
    """`out` itself, if the tile leaves no room for a wider one. Each step along k then rounds."""

    @property
    def result_bytes(self) -> int:
        """The size of the third buffer."""
        return self.program.tensors[2].matrix.size

    def pack(self, a: Array, b: Array) -> tuple[Array, Array]:
        """The contents of the first two buffers."""
        (m, k, n), (rows, depth, columns) = self.shape, self.padded
        kind = NUMPY_TYPES[DTYPES[self.dtype]]
        left, right = np.zeros((rows, depth), kind), np.zeros((columns, depth), kind)
        left[:m, :k], right[:n, :k] = a, b.T
        return left, right

    def unpack(self, c: Array) -> Array:
        """The product, given the bytes of the third buffer."""
        (m, _, n), (rows, _, columns) = self.shape, self.padded
        values = c.view(NUMPY_TYPES[DTYPES[self.out]])[: rows * columns]
        return values.reshape(rows, columns)[:m, :n].copy()


@functools.lru_cache(32)
def compile_matmul(
    target: Target,
    m: int,
    k: int,
    n: int,
    dtype: str = "int8",
    out: str | None = None,
    tile: Sizes | None = None,
    *,
    avoid_padding: bool = False,
) -> MatmulKernel:
    """`tile` is what one core multiplies in a step.

    `avoid_padding` puts buffers of exactly the matrices' shapes before speed, if it can.
    """
    if dtype not in OUTPUTS:
        raise InputError(f"XDNA multiplies in {' or '.join(OUTPUTS)}, not {dtype}")
    wide = OUTPUTS[dtype][0]
    out = out or wide
    if out not in OUTPUTS[dtype]:
        raise InputError(f"{dtype} gives {' or '.join(OUTPUTS[dtype])} on XDNA, not {out}")
    if min(m, k, n) < 0:
        raise InputError(f"a matrix has no negative size, as in {m} x {k} x {n}")
    shape = (max(m, 1), max(k, 1), max(n, 1))
    if tile is None:
        tiles = list(_dividing_tiles(target, shape, dtype, out)) if avoid_padding else []
        cost = functools.partial(_cost, target, shape, dtype, out)
        tile = min(tiles or _tiles(shape, dtype, out), key=cost)
    elif len(sizes("tile", tile)) != 3:
        raise InputError(f"tile must have three sizes, m, k and n, not {tile!r}")
    accumulator = wide if _core_bytes(tile, dtype, out, wide) <= _CORE_BYTES else out
    cores, refusals = _cores(target, shape, tile), []
    stages = _stages(shape, tile, dtype)
    if avoid_padding:
        stages.sort(key=lambda stage: -shape[1] % (stage * tile[1]))
    for stage in stages:
        padded = _padded(shape, tile, (cores[0], stage, cores[1]))
        graph = matmul_graph(padded, tile, dtype, out, accumulator, stage=stage, cores=cores)
        # A long round hides the next one's start by itself, and a short queue preempts sooner.
        ahead = 2 if padded[1] // tile[1] >= 4 * stage else QUEUE_DEPTH
        try:
            program = compile_graph(graph, target, ahead=ahead)
        except DoesNotFit as refusal:
            refusals.append(refusal)
        else:
            return MatmulKernel(program, (m, k, n), padded, tile, dtype, out, accumulator)
    raise DoesNotFit(f"tile {'x'.join(map(str, tile))} is too large: {refusals[-1]}")


def matmul_graph(
    shape: Sizes,
    tile: Sizes,
    dtype: str,
    out: str,
    accumulator: str,
    *,
    stage: int = 1,
    cores: tuple[int, int] | None = None,
) -> Graph:
    (rows, depth, columns), (m, k, n) = shape, tile
    graph = Graph()
    a = graph.tensor("a", (rows, depth), dtype).layout(shard=(0, None), tile=(m, k), stage=stage)
    b = graph.tensor("b", (depth, columns), dtype, column_major=True).layout(
        shard=(None, 1), tile=(k, n), stage=stage
    )
    c = graph.tensor("c", (rows, columns), out).layout(shard=(0, 1), depth=1)

    @graph.task((rows // m, columns // n), cores=cores)
    def matmul(core: Core) -> None:
        with core.put(c) as result:
            total = result if accumulator == out else core.local((m, n), accumulator)
            core.fill(total, 0)
            with core.loop(depth // k), core.get(a) as left, core.get(b) as right:
                core.matmul(total, left, right, add=total)
            if total is not result:
                core.apply("move", result, total)

    return graph


def _item(dtype: str) -> int:
    return ITEM_BYTES[DTYPES[dtype]]


def _core_bytes(tile: Sizes, dtype: str, out: str, accumulator: str) -> int:
    m, k, n = tile
    buffers = [m * k * _item(dtype), k * n * _item(dtype)] * 2
    buffers += [m * n * _item(each) for each in {out, accumulator}]
    return sum(size + -size % ALIGNMENT for size in buffers)


def _cores(target: Target, shape: Sizes, tile: Sizes) -> tuple[int, int]:
    return min(CORE_ROWS, -(-shape[0] // tile[0])), min(target.columns, -(-shape[2] // tile[2]))


def _padded(shape: Sizes, tile: Sizes, tiles_at_once: Sizes) -> Sizes:
    m, k, n = (
        size + -size % (side * count)
        for size, side, count in zip(shape, tile, tiles_at_once, strict=True)
    )
    return m, k, n


def _stages(shape: Sizes, tile: Sizes, dtype: str) -> list[int]:
    """How many steps' inputs to read at once, best first: long reads, but little padding."""
    steps, run = -(-shape[1] // tile[1]), tile[1] * _item(dtype)
    counts = range(1, min(max(_READ_BYTES // run, 1), steps) + 1)
    return sorted(counts, key=lambda count: (steps + -steps % count) * (1 + 16 / (count * run)))


def _tiles(shape: Sizes, dtype: str, out: str) -> Iterator[Sizes]:
    """Those that fit with a wide accumulator. In k, only the longest few are worth ranking."""
    rows, longest, columns = ([side for side in _SIDES if side < size + 8] for size in shape)
    # Each length is cut to the least that covers k in as many steps.
    depths = sorted({8 * math.ceil(shape[1] / math.ceil(shape[1] / k) / 8) for k in longest})
    for m, n in itertools.product(rows, columns):
        tiles = ((m, k, n) for k in reversed(depths))
        fits = (t for t in tiles if _core_bytes(t, dtype, out, OUTPUTS[dtype][0]) <= _CORE_BYTES)
        yield from itertools.islice(fits, 3)


def _dividing_tiles(target: Target, shape: Sizes, dtype: str, out: str) -> Iterator[Sizes]:
    """Those that fit with a wide accumulator, and cover the matrices in whole rounds."""
    for m, k, n in itertools.product(*([s for s in _SIDES if size % s == 0] for size in shape)):
        rows, columns = _cores(target, shape, tile := (m, k, n))
        fits = _core_bytes(tile, dtype, out, OUTPUTS[dtype][0]) <= _CORE_BYTES
        if fits and _padded(shape, tile, (rows, 1, columns)) == shape:
            yield tile


def _cost(target: Target, shape: Sizes, dtype: str, out: str, tile: Sizes) -> float:
    (m, k, n), item = tile, _item(dtype)
    rows, columns = _cores(target, shape, tile)
    padded = _padded(shape, tile, (rows, 1, columns))
    rounds, steps = padded[0] * padded[2] // (m * rows * n * columns), padded[1] // k
    inputs = (
        k * item * max(max(m, n) * _STREAM_BYTE_COST, (m * rows + n * columns) * _DRAM_BYTE_COST)
    )
    drain = m * n * _item(out) * _STREAM_BYTE_COST
    work = steps * max(m * n * (k * item + _RESULT_COST), inputs) + drain
    control = columns * _COLUMN_COST
    return rounds * max(work, control) + min(work, control) + inputs + drain * math.sqrt(rows)
