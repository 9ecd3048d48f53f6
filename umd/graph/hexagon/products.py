"""An FP16 matmul as QNN lowers it: transfers, changes of layout and HMX jobs, each an op.

A compiled kernel keeps the main thread until it ends. These transfers and jobs are one push each,
so they have a launch and a wait (QNN-4), and the reorder can put other nodes' work between the two.
"""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple, Self

import attrs
import numpy as np
from numpy.lib.stride_tricks import as_strided

from accelemu.uapi.cmd.packets import Copy, Matmul, Vector, VectorOp
from accelemu.uapi.cmd.tiles import ITEM_BYTES, NO_TILE, TILE, DType, Layout, Tile, Word
from accelemu.uapi.sizes import ceil_div, round_up
from accelemu.umd.arrays import Array
from accelemu.umd.cmd.hexagon import HexagonBuilder
from accelemu.umd.compiler.frontend.values import as_dtype
from accelemu.umd.graph.graph import KernelNode
from accelemu.umd.graph.hexagon.batch import Address, Call
from accelemu.umd.graph.runlist import Block, Op
from accelemu.umd.graph.tensor import Kind, Tensor, new_tensor
from accelemu.umd.hexagon.matmul_plan import HVX_MAX_ROWS
from accelemu.umd.hexagon.target import VECTOR_BYTES
from accelemu.umd.hexagon.threads import run_spread
from accelemu.umd.ops.products import matmul_kernel
from accelemu.umd.ops.strided import Planes

_MOST_CHUNKS = 256
"""A larger product is left to its kernel, whose code does not grow with it."""
_MOST_ROWS = 1 << 15
"""Of a transfer (DMAQ-4)."""
_FORK_ELEMENTS = 1 << 12
"""One thread converts about so many in the time that a fork and a join take."""
_FLOATS = (np.dtype(np.float16), np.dtype(np.float32))


class _Matrix(NamedTuple):
    block: Block
    tile: Tile
    """Its address is an offset in the block."""

    def at(self, row: int, column: int) -> "_Matrix":
        return _Matrix(self.block, self.tile.at(row, column))


@attrs.frozen
class _Stage:
    """One command, but for its addresses."""

    resource: str
    tiles: tuple[Tile, ...]
    sizes: tuple[int, ...]
    threads: int

    def __call__(self, cb: HexagonBuilder, *addresses: Word) -> None:
        dst, a, b, *_ = (
            *(tile._replace(address=at) for tile, at in zip(self.tiles, addresses, strict=True)),
            NO_TILE,
        )
        rows, columns, *depth = self.sizes
        if self.resource == "hmx":
            cb.hmx_push(Matmul(dst, a, b, rows, columns, depth[0]))
        elif self.resource == "hvx":
            command = Vector(VectorOp.ADD if b.dtype else VectorOp.MOVE, dst, rows, columns, a, b)
            run_spread(cb, self.threads, command, (rows, columns))
        else:
            lines, length = a.lines(rows, columns)
            dense = lines == 1 or dst.stride == a.stride == length
            shape = (lines * length,) if dense else (length, lines, dst.stride, a.stride)
            cb.dma_push(Copy(dst.address, a.address, *shape))


@attrs.frozen
class Product:
    """`c = a @ b + bias`, in chunks of `mc` rows and `nc` columns."""

    node: KernelNode
    figures: Mapping[str, Any]
    operands: tuple[_Matrix, ...]
    """`c`, `a`, `b`, and the bias if there is one."""
    m: int
    n: int
    k: int
    mc: int
    nc: int

    @classmethod
    def of(cls, node: KernelNode, figures: Mapping[str, Any]) -> Self | None:
        """None unless it is one plain product that HMX can take (MM-1), with no options."""
        keywords = dict(node.keywords)
        planes, _ = keywords.pop("planes", ()), keywords.pop("sum_type", None)
        if node.kernel is not matmul_kernel or keywords != {"activation": None}:
            return None
        c, a, b, bias = node.args[:4]
        if a.dtype != np.float16 or any(t.dtype not in _FLOATS for t in (c, bias) if t):
            return None
        (m, n), k = planes[0].shape, planes[1].shape[1]
        if any(each.outer for each in planes) or m <= HVX_MAX_ROWS or k % TILE or not k:
            return None
        operands = [_matrix(t, p.offset, p.strides) for t, p in zip((c, a, b), planes, strict=True)]
        strided = all(each.tile.stride < 1 << figures["dma.field_bits"] for each in operands)
        if b.block.kind == Kind.CONSTANT:
            operands[2] = _tiled_weights(b, planes[2])
        if bias:
            row = Tile(bias.offset, as_dtype(bias.dtype), Layout.PER_COLUMN)
            operands.append(_Matrix(bias.block, row))
        room = figures["vtcm.bytes"] // 16
        # A chunk of a takes up to four of these, one of b one, and one of the sums two.
        mc = _even(m, min(4 * room // (2 * k), 2 * room // (4 * 2 * TILE), _MOST_ROWS))
        nc = _even(n, min(room // (2 * k), 2 * room // (4 * (mc or 1)), _MOST_ROWS))
        fits = mc and nc and k < _MOST_ROWS and ceil_div(m, mc) * ceil_div(n, nc) <= _MOST_CHUNKS
        apart = c.block not in {each.block for each in operands[1:]}
        usable = fits and strided and apart
        return cls(node, figures, tuple(operands), m, n, k, mc, nc) if usable else None

    @property
    def scratch(self) -> int:
        """The VTCM that its chunks take, with two of each in flight."""
        activations = 2 * self.mc * self.k
        return activations + max(activations, 2 * self.nc * (4 * self.k + 6 * self.mc))

    def op(self) -> Op:
        """The whole of it, until it is known which of its operands are in VTCM."""
        c, *sources = (each.block for each in self.operands)
        node, reads = self.node, tuple(dict.fromkeys(sources))
        return Op(node.name, "hmx", reads, (c,), node=node.name, kind=node.op, work=self)

    def stages(self, residents: Mapping[Block, Block]) -> Iterator[Op]:
        c, a, b, *bias = (
            each._replace(block=residents.get(each.block, each.block)) for each in self.operands
        )
        k = self.k
        for i, row in enumerate(range(0, self.m, self.mc)):
            rows, part = min(self.mc, self.m - row), f"{i}." * (self.m > self.mc)
            left = self._new(f"{part}a", rows, k, DType.F16, Layout.HMX)
            yield from self._format(left, a.at(row, 0), rows, k)
            for j, column in enumerate(range(0, self.n, self.nc)):
                columns, tag = min(self.nc, self.n - column), j if self.n > self.nc else ""
                right = self._new(f"{part}b{tag}", k, columns, DType.F16, Layout.HMX_WEIGHT)
                yield from self._format(right, b.at(0, column), k, columns)
                sums = self._new(f"{part}c{tag}", rows, columns, DType.F16, Layout.HMX)
                yield self._op(
                    f"{sums.block.name}.hmx", "hmx", [sums, left, right], rows, columns, k
                )
                addends = [each.at(0, column) for each in bias]
                yield from self._finish(c.at(row, column), sums, addends, rows, columns)

    def _format(self, tiled: _Matrix, source: _Matrix, rows: int, columns: int) -> Iterator[Op]:
        name = tiled.block.name
        if source.tile.layout == tiled.tile.layout:
            yield self._op(f"{name}.load", "dma", [tiled, source], rows, columns)
            return
        here = self._in_vtcm(source, f"{name}.raw", rows, columns)
        if here is not source:
            yield self._op(f"{name}.load", "dma", [here, source], rows, columns)
        yield self._op(f"{name}.format", "hvx", [tiled, here], rows, columns)

    def _finish(
        self, c: _Matrix, sums: _Matrix, bias: list[_Matrix], rows: int, columns: int
    ) -> Iterator[Op]:
        name = sums.block.name
        addends = [self._in_vtcm(each, f"{name}.bias", rows, columns) for each in bias]
        if addends != bias:
            yield self._op(f"{name}.bias", "dma", [*addends, *bias], rows, columns)
        here = self._in_vtcm(c, f"{name}.out", rows, columns)
        yield self._op(f"{name}.finish", "hvx", [here, sums, *addends], rows, columns)
        if here is not c:
            yield self._op(f"{name}.store", "dma", [c, here], rows, columns)

    def _in_vtcm(self, matrix: _Matrix, name: str, rows: int, columns: int) -> _Matrix:
        """The matrix itself, or room for a copy."""
        return matrix if matrix.block.tcm else _dense(name, matrix.tile, rows, columns)

    def _new(self, name: str, rows: int, columns: int, dtype: int, layout: int) -> _Matrix:
        return _dense(f"{self.node.name}.{name}", Tile(0, dtype, layout), rows, columns)

    def _op(self, name: str, resource: str, matrices: list[_Matrix], *sizes: int) -> Op:
        """The first of `matrices` is written."""
        tiles = tuple(each.tile._replace(address=0) for each in matrices)
        threads = self.figures["hvx.threads"] if sizes[0] * sizes[1] > _FORK_ELEMENTS else 1
        stage = _Stage(resource, tiles, sizes, threads)
        dst, *sources = (each.block for each in matrices)
        return Op(
            name,
            resource,
            tuple(sources),
            (dst,),
            background=resource != "hvx",
            cost=self._estimate(stage),
            node=self.node.name,
            kind=self.node.op,
            work=Call(stage, [Address(each.block, each.tile.address) for each in matrices]),
        )

    def _estimate(self, stage: _Stage) -> float:
        figures, (rows, columns, *_) = self.figures, stage.sizes
        lines, length = stage.tiles[0].lines(rows, columns)
        if stage.resource == "dma":
            return float(figures["dma.start_ns"] + lines * length / figures["ddr.gbps"])
        if stage.resource == "hmx":
            cycles = round_up(rows, TILE) * columns * self.k / TILE**3 * figures["hmx.fp16_cycles"]
            fixed = figures["hmx.wake_ns"]
        else:
            each = figures["hvx.convert_cycles"] + figures["hvx.retile_cycles"]
            rate = stage.threads / (1 + figures["hvx.contention"] * (stage.threads - 1))
            cycles = lines * length / VECTOR_BYTES * each / rate
            fixed = figures["hvx.fork_ns"] + figures["hvx.join_ns"]
        return float(fixed + cycles * 1000 / figures["dsp.clock_mhz"])


def _matrix(tensor: Tensor, offset: int, strides: tuple[int, ...]) -> _Matrix:
    dtype = as_dtype(tensor.dtype)
    size, by_rows = ITEM_BYTES[dtype], strides[1] == 1
    layout, stride = (
        (Layout.ROW_MAJOR, strides[0]) if by_rows else (Layout.COLUMN_MAJOR, strides[1])
    )
    return _Matrix(tensor.block, Tile(tensor.offset + offset * size, dtype, layout, stride * size))


def _tiled_weights(tensor: Tensor, planes: Planes) -> _Matrix:
    """A constant is put in HMX's layout once, as it is uploaded (TILE-1, TILE-2)."""
    block, (k, n), key = tensor.block, planes.shape, (tensor.offset, planes)
    shape = (ceil_div(n, TILE), k // TILE, TILE // 2, TILE, 2)

    def tiles() -> Array:
        flat = np.ascontiguousarray(block.values(), np.float16).reshape(-1)
        start = flat[tensor.offset // flat.itemsize + planes.offset :]
        strides = [stride * flat.itemsize for stride in planes.strides]
        matrix = np.pad(as_strided(start, (k, n), strides), [(0, 0), (0, -n % TILE)])
        return matrix.reshape(k // TILE, TILE // 2, 2, -1, TILE).transpose(3, 0, 1, 4, 2)

    if key not in block.forms:
        source = None if block.source is None else tiles
        block.forms[key] = new_tensor(block.name, Kind.CONSTANT, shape, np.float16, source)
    return _Matrix(block.forms[key].block, Tile(0, DType.F16, Layout.HMX_WEIGHT).packed(k, n))


def _dense(name: str, like: Tile, rows: int, columns: int) -> _Matrix:
    lines, length = like.lines(rows, columns)
    return _Matrix(Block(name, lines * length), like._replace(address=0, stride=length))


def _even(extent: int, most: int) -> int:
    """The size, in whole tiles, of the fewest equal chunks that are no larger. 0 if none is."""
    most -= most % TILE
    return most and round_up(ceil_div(extent, ceil_div(extent, most)), TILE)
