"""Tile commands, checked and bound to the bytes they touch, and the arithmetic that they do.

An operation reads and writes only when its engine has spent the time. So its output appears when
it ends, and a source that a later command overwrote meanwhile gives it the new bytes, while one
that an earlier command had not finished writing gives it the old (`keep_sources`). Either way a
missing wait gives wrong numbers, as on silicon.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from accelemu.firmware.core import Fault
from accelemu.firmware.engines import layouts
from accelemu.firmware.engines.functions import ELEMENTWISE, REDUCERS
from accelemu.firmware.engines.layouts import Matrix, spread, widen
from accelemu.firmware.engines.memory import OFFSET_MASK, Memory, Port
from accelemu.firmware.engines.region import Region
from accelemu.uapi.cmd.packets import SOURCELESS, Command, Copy, Gather, Matmul, Vector, VectorOp
from accelemu.uapi.cmd.tiles import SPACE_SHIFT, Tile
from accelemu.uapi.structs import Bytes

MAX_ELEMENTS = 1 << 26
"""In one operand. Strides and broadcasts let a small buffer describe a matrix of any size."""

_KEPT_BINDINGS = 512
_new = tuple.__new__  # Three times as quick as calling a NamedTuple.
_MOVE, _SELECT = VectorOp.MOVE, VectorOp.SELECT  # Looking a member up costs as much as a call.
_ZERO: Matrix = np.zeros((1, 1), np.int8)
_VECTOR_NAMES = {op.value: op.name.lower() for op in VectorOp}


def tile_region(tile: Tile, rows: int, columns: int) -> Region:
    """The bytes that hold a matrix of this shape."""
    address, dtype, layout, stride = tile
    if rows < 0 or columns < 0 or (rows or 1) * (columns or 1) > MAX_ELEMENTS:
        raise Fault(f"a {rows} x {columns} operand is not within {MAX_ELEMENTS:,} elements")
    try:
        lines, line_bytes = _lines(dtype, layout, rows, columns)
    except KeyError:
        problem = f"type {dtype} in layout {layout} does not exist"
        raise Fault(problem if dtype else "an operand that it needs is absent") from None
    return _new(Region, (address, line_bytes, lines, stride or line_bytes))


@functools.lru_cache(1024)
def _lines(dtype: int, layout: int, rows: int, columns: int) -> tuple[int, int]:
    lines, line_bytes = Tile(0, dtype, layout).lines(rows, columns)
    return lines if rows and columns else 0, line_bytes


class Operation:
    """A command on its way through an engine."""

    __slots__ = (
        "command",
        "ddr_bytes",
        "issued",
        "kept",
        "name",
        "output",
        "scratch_bytes",
        "scratch_top",
        "sources",
    )
    name: str
    output: Region
    sources: list[Region]

    def __init__(self, command: Command, memory: Memory) -> None:
        """Raises `Fault` for a command that makes no sense, or that touches what it may not."""
        self.command: Any = command
        self.issued = next(memory.issue_order)
        self.kept: dict[Region, Bytes] | None = None
        self._resolve(memory)

    def keep_sources(self, writer: "Operation", memory: Memory) -> None:
        """Call on a running operation just before `writer` takes effect in a scratchpad."""
        if writer.issued < self.issued:
            start, end = writer.output.address, writer.output.address + writer.output.span
            for region in self.sources:
                if region.address < end and start < region.address + region.span:
                    self.kept = {region: memory.read(region).copy()} | (self.kept or {})

    @np.errstate(all="ignore")  # Overflow and garbage give inf and NaN, not warnings.
    def perform(self, port: Port) -> None:
        if self.kept:
            port = _Overlay(port, self.kept)
        port.write(self.output, self._compute(port))

    def _bind(self) -> None:
        raise NotImplementedError

    def _compute(self, port: Port) -> Any:
        raise NotImplementedError

    def _resolve(self, memory: Memory) -> None:
        """Find the regions, check each, and add up the traffic."""
        self.sources = []
        self._bind()
        ddr_bytes = scratch_bytes = top = 0
        for region in (*self.sources, self.output):
            address, row_bytes, rows, stride = region
            if rows < 0 or row_bytes < 0 or stride < 0:
                raise Fault("a size or a stride is negative")
            size = rows * row_bytes
            if size > MAX_ELEMENTS and stride < row_bytes and rows > 1:
                raise Fault(f"overlapping rows add up to more than {MAX_ELEMENTS:,} bytes")
            if not size:
                continue
            end = (address & OFFSET_MASK) + (rows - 1) * stride + row_bytes
            if end > memory.sizes.get(address >> SPACE_SHIFT, 0):  # Not plainly in a scratchpad.
                memory.check(region, "write" if region is self.output else "read")
                ddr_bytes += size
            else:
                scratch_bytes += size
                top = end if end > top else top
        self.ddr_bytes, self.scratch_bytes, self.scratch_top = ddr_bytes, scratch_bytes, top


class _Overlay(NamedTuple):
    """A port on which some regions read as they were earlier."""

    port: Port
    kept: dict[Region, Bytes]

    def read(self, region: Region) -> Bytes:
        return self.kept[region] if region in self.kept else self.port.read(region)

    def write(self, region: Region, rows: Bytes) -> None:
        self.port.write(region, rows)


class _Copy(Operation):
    __slots__ = ()

    def _bind(self) -> None:
        dst, src, row_bytes, rows, dst_stride, src_stride = self.command
        self.name = "copy"
        self.output = Region(dst, row_bytes, rows, dst_stride or row_bytes)
        self.sources.append(Region(src, row_bytes, rows, src_stride or row_bytes))

    def _compute(self, port: Port) -> Any:
        return port.read(self.sources[0])


class _Gather(Operation):
    __slots__ = ()

    def __init__(self, command: Gather, memory: Memory) -> None:
        super().__init__(command, memory)
        # The whole table must be there, but only the chosen rows are moved.
        unread = (command.table_rows - command.rows) * command.row_bytes
        if command.table <= OFFSET_MASK:
            self.ddr_bytes -= unread
        else:
            self.scratch_bytes -= unread

    def _bind(self) -> None:
        dst, table, indices, row_bytes, rows, table_rows, dst_stride, table_stride = self.command
        self.name = "gather"
        self.output = Region(dst, row_bytes, rows, dst_stride or row_bytes)
        self.sources.append(Region(table, row_bytes, table_rows, table_stride or row_bytes))
        self.sources.append(Region(indices, 4 * rows))

    def _compute(self, port: Port) -> Any:
        table = port.read(self.sources[0])
        indices = port.read(self.sources[1]).view("<i4")[0]
        if (outside := indices[(indices < 0) | (indices >= len(table))]).size:
            raise Fault(f"gather index {outside[0]} is outside a table of {len(table)} rows")
        return table[indices]


class _OnTiles(Operation):
    """An operation whose operands are matrices."""

    __slots__ = ()

    def _load(self, port: Port, index: int, tile: Tile, rows: int, columns: int) -> Matrix:
        """That one of its sources, in the type that arithmetic runs in."""
        return widen(layouts.decode(tile, port.read(self.sources[index]), rows, columns))

    def perform(self, port: Port) -> None:
        if self.output.size:
            super().perform(port)


class _Vector(_OnTiles):
    __slots__ = ()

    def _resolve(self, memory: Memory) -> None:
        """A pipeline repeats its commands, and one that stays in scratchpads binds the same way."""
        known = memory.bindings.get(self.command)
        if known is not None:
            self.name, self.output, self.sources, self.scratch_bytes, self.scratch_top = known
            self.ddr_bytes = 0
            return
        super()._resolve(memory)
        if not self.ddr_bytes:
            if len(memory.bindings) >= _KEPT_BINDINGS:
                memory.bindings.clear()
            known = (self.name, self.output, self.sources, self.scratch_bytes, self.scratch_top)
            memory.bindings[self.command] = known

    def _bind(self) -> None:
        op, dst, rows, columns, a, b, _, _ = self.command
        if op not in _VECTOR_NAMES:
            raise Fault(f"unknown vector operation {op}")
        self.name = _VECTOR_NAMES[op]
        self.output = tile_region(dst, rows, min(columns, 1) if op in REDUCERS else columns)
        if op not in SOURCELESS:
            self.sources.append(tile_region(a, rows, columns))
        if b.dtype or op == _SELECT:
            self.sources.append(tile_region(b, rows, columns))

    def _compute(self, port: Port) -> Any:
        op, dst, rows, columns, a, b, scalar, integer = self.command
        if integer:
            scalar += integer
        if op in SOURCELESS:
            ramp = np.arange(columns) if op == VectorOp.IOTA else None
            row = np.array([[scalar]], np.float64)
            return layouts.encode(dst, row if ramp is None else row + ramp, rows, columns)
        if op == _MOVE:
            values = layouts.decode(a, port.read(self.sources[0]), rows, columns)
            return layouts.encode(dst, values, rows, columns)
        values = self._load(port, 0, a, rows, columns)
        if op in REDUCERS:
            column = REDUCERS[op].reduce(spread(values, rows, columns), 1, keepdims=True)
            return layouts.encode(dst, column, rows, 1)
        if op == _SELECT:
            values = np.where(self._load(port, 1, b, rows, columns), values, scalar)
        else:
            if b.dtype:
                scalar = self._load(port, 1, b, rows, columns)
            elif float(scalar).is_integer() and abs(scalar) < 2**31:
                scalar = int(scalar)  # Keeps integer arithmetic exact.
            values = ELEMENTWISE[op](values, scalar)
        return layouts.encode(dst, values, rows, columns)


class _Matmul(_OnTiles):
    __slots__ = ()

    def _bind(self) -> None:
        dst, a, b, m, n, k, c, row_scale, scale_bias = self.command
        self.name = "matmul"
        self.output = tile_region(dst, m, n)
        if k:
            self.sources += [tile_region(a, m, k), tile_region(b, k, n)]
        for tile, rows, columns in ((c, m, n), (row_scale, m, 1), (scale_bias, 2, n)):
            if tile.dtype:
                self.sources.append(tile_region(tile, rows, columns))

    def _compute(self, port: Port) -> Any:
        dst, a, b, m, n, k, c, row_scale, scale_bias = self.command
        total, after = _ZERO, 2 if k else 0
        if k:
            left, right = self._load(port, 0, a, m, k), self._load(port, 1, b, k, n)
            total = _product(spread(left, m, k), spread(right, k, n))
        if c.dtype:
            addend = self._load(port, after, c, m, n)
            if row_scale.dtype:
                addend = addend * self._load(port, after + 1, row_scale, m, 1)
            total = total + addend
        if scale_bias.dtype:
            scale, bias = spread(self._load(port, -1, scale_bias, 2, n), 2, n)
            total = total * scale + bias
        return layouts.encode(dst, total, m, n)


def _product(left: Matrix, right: Matrix) -> Matrix:
    product: Matrix
    if left.dtype.kind == right.dtype.kind == "i":
        # BLAS has no integers, but doubles hold every sum of 8- and 16-bit products exactly.
        product = (left.astype(np.float64) @ right.astype(np.float64)).astype(np.int64)
    else:
        product = left.astype(np.float32, copy=False) @ right.astype(np.float32, copy=False)
    return product


_OPERATIONS: dict[type, Callable[[Any, Memory], Operation]] = {
    Copy: _Copy,
    Gather: _Gather,
    Vector: _Vector,
    Matmul: _Matmul,
}


def bind(command: Command, memory: Memory) -> Operation:
    return _OPERATIONS[command.__class__](command, memory)
