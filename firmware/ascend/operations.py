"""The bytes that Ascend's own transfers touch, and what they do to them on the way."""

from typing import Any

import numpy as np

from accelemu.firmware.engines import layouts
from accelemu.firmware.engines.memory import OFFSET_MASK, Port
from accelemu.firmware.engines.operations import Operation, tile_region
from accelemu.firmware.engines.region import Region
from accelemu.uapi.cmd.ascend import BLOCK, Space
from accelemu.uapi.cmd.tiles import ITEM_BYTES, SPACE_SHIFT, Layout, Tile
from accelemu.uapi.sizes import round_up


def _written_region(tile: Tile, rows: int, columns: int) -> Region:
    """The blocks that hold elements. Outside L0 nothing writes the rest of a fractal (ASC-16)."""
    region = tile_region(tile, rows, columns)
    if tile.address >> SPACE_SHIFT in (Space.L0A, Space.L0B):
        return region
    if tile.layout in (Layout.NZ, Layout.ZN):
        return region._replace(row_bytes=(rows if tile.layout == Layout.NZ else columns) * BLOCK)
    return region


class CopyPadOperation(Operation):
    """ASC-10."""

    __slots__ = ()

    def _bind(self) -> None:
        dst, src, size, rows, dst_gap, src_gap, _, _, compact = self.command
        self.name = "copy_pad"
        blocks = round_up(size, BLOCK)
        if dst <= OFFSET_MASK:
            self.sources.append(Region(src, size, rows, blocks + src_gap * BLOCK))
            self.output = Region(dst, size, rows, size + dst_gap)
            return
        self.sources.append(Region(src, size, rows, size + src_gap))
        if compact:
            self.output = Region(dst, round_up(rows * size, BLOCK))
        else:
            self.output = Region(dst, blocks, rows, blocks + dst_gap * BLOCK)

    def _compute(self, port: Port) -> Any:
        data, command = port.read(self.sources[0]), self.command
        if command.compact:
            data = data.reshape(1, -1)
        size, filler = data.shape[1], self.output.row_bytes - data.shape[1]
        if not filler:
            return data
        if not command.pad_size:  # The filler is whatever the row starts with.
            return np.concatenate([data, data[:, np.arange(filler) % size]], axis=1)
        pattern = np.array([command.pad_value], "<i8").view(np.uint8)
        padding = pattern[np.arange(size, size + filler) % command.pad_size]
        return np.concatenate([data, np.broadcast_to(padding, (len(data), filler))], axis=1)


class MoveOperation(Operation):
    __slots__ = ("_shape",)

    def _bind(self) -> None:
        dst, src, rows, columns = self.command
        target = dst.address >> SPACE_SHIFT
        if src.address >> SPACE_SHIFT == Space.L1:  # K padding goes along, written or not.
            k0 = BLOCK // ITEM_BYTES[dst.dtype]
            rows = round_up(rows, k0) if target == Space.L0B else rows
            columns = round_up(columns, k0) if target == Space.L0A else columns
        self._shape = rows, columns
        self.name = "zero" if not src.dtype else "move" if src.layout == dst.layout else "reformat"
        self.output = _written_region(dst, rows, columns)
        if src.dtype:
            self.sources.append(_written_region(src, rows, columns))

    def _compute(self, port: Port) -> Any:
        dst, src, *_ = self.command
        if not src.dtype:
            return np.zeros((self.output.rows, self.output.row_bytes), np.uint8)
        matrix = layouts.decode(src, port.read(self.sources[0]), *self._shape)
        return layouts.encode(dst, matrix, *self._shape)[:, : self.output.row_bytes]


class FixpipeOperation(Operation):
    """ASC-6."""

    __slots__ = ()

    def _bind(self) -> None:
        dst, src, rows, columns, *_, slopes = self.command
        self.name = "fixpipe"
        self.output = _written_region(dst, rows, columns)
        self.sources.append(tile_region(src, rows, columns))
        if slopes.dtype:
            self.sources.append(tile_region(slopes, rows, columns))

    def _compute(self, port: Port) -> Any:
        dst, src, rows, columns, _, relu, slope, scale, slopes = self.command
        matrix = layouts.decode(src, port.read(self.sources[0]), rows, columns)
        if slopes.dtype:
            slope = layouts.widen(layouts.decode(slopes, port.read(self.sources[1]), rows, columns))
        if relu and (slopes.dtype or slope):
            matrix = np.where(matrix < 0, matrix * slope, matrix)
        elif relu:
            matrix = np.maximum(matrix, 0)
        if scale:
            matrix = matrix * scale
        return layouts.encode(dst, matrix, rows, columns)[:, : self.output.row_bytes]
