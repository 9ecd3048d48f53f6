"""The bytes that a stage's commands touch, and how a thread's share of it can be cut finer.

A kernel shares a stage evenly among all threads. Under a quota there are fewer, so the shares have
to be dealt out again.
"""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import attrs

from accelemu.uapi.cmd.encoding import to_words
from accelemu.uapi.cmd.packets import REDUCTIONS, Copy, Gather, Matmul, Vector, VectorOp
from accelemu.uapi.cmd.tiles import TILE, Layout, Tile
from accelemu.umd.fusion.hexagon.stages import ISSUE_WORDS, Action, Kind

_PLAIN = (Layout.ROW_MAJOR, Layout.PER_ROW, Layout.PER_COLUMN)


class Cut(NamedTuple):
    """Commands that work on each row, or each column, by itself."""

    axis: int
    extent: int
    unit: int

    @property
    def units(self) -> int:
        return -(-self.extent // self.unit)


def spans(action: Action) -> Iterator[tuple[int, int]]:
    """The addresses that each operand lies between."""
    if action.kind in (Kind.RUN, Kind.PUSH):
        for address, lines, size, stride in _regions(action.command()):
            if lines > 0 and size > 0:
                yield address, address + (lines - 1) * (stride or size) + size


def cut_of(subtask: Sequence[Action]) -> Cut | None:
    if not subtask or any(action.cls is not Vector for action in subtask):
        return None
    commands: list[Vector] = [action.command() for action in subtask]
    first, tiles = commands[0], [_tiles(command) for command in commands]
    every = {operand for each in tiles for operand in each}
    for (dst, *shape), (other, *its) in itertools.product({each[0] for each in tiles}, every):
        (start, end), (other_start, other_end) = _span(dst, *shape), _span(other, *its)
        if dst != other and start < other_end and other_start < end:
            return None
    if any(c.rows != first.rows or c.dst.layout == Layout.PER_COLUMN for c in commands):
        return None
    cuts = [Cut(0, first.rows, 1 if all(tile.layout in _PLAIN for tile, *_ in every) else TILE)]
    if len(commands) == 1 and first.op not in (*REDUCTIONS, VectorOp.IOTA):
        cuts.append(Cut(1, first.columns, TILE))
    return max(cuts, key=lambda cut: cut.units)


def sliced(action: Action, cut: Cut, first: int, stop: int) -> Action:
    """The command for those units alone."""
    command, start = action.command(), first * cut.unit
    shape = [command.rows, command.columns]
    corner = (0, start) if cut.axis else (start, 0)
    dst, a, b = (
        _strided(tile, *size).at(*corner) if tile.dtype else tile
        for tile, *size in _shapes(command)
    )
    shape[cut.axis] = min(stop * cut.unit, cut.extent) - start
    part = command._replace(dst=dst, a=a, b=b, rows=shape[0], columns=shape[1])
    return attrs.evolve(action, words=action.words[:ISSUE_WORDS] + to_words(part))


def _shapes(command: Any) -> list[tuple[Tile, int, int]]:
    """The result, and then each source, absent or not."""
    if isinstance(command, Matmul):
        dst, a, b, m, n, k, c, row_scale, scale_bias = command
        return [(dst, m, n), (a, m, k), (b, k, n), (c, m, n), (row_scale, m, 1), (scale_bias, 2, n)]
    rows, columns = command.rows, command.columns
    result = (command.dst, rows, 1 if command.op in REDUCTIONS else columns)
    return [result, (command.a, rows, columns), (command.b, rows, columns)]


def _tiles(command: Any) -> list[tuple[Tile, int, int]]:
    return [
        (_strided(tile, *shape), shape[0], shape[1])
        for tile, *shape in _shapes(command)
        if tile.dtype
    ]


def _strided(tile: Tile, rows: int, columns: int) -> Tile:
    return tile if tile.stride else tile.packed(rows, columns)


def _span(tile: Tile, rows: int, columns: int) -> tuple[int, int]:
    lines, size = tile.lines(rows, columns)
    return tile.address, tile.address + (lines - 1) * tile.stride + size


def _regions(command: Any) -> list[tuple[int, int, int, int]]:
    """For each operand: its address, its lines, the bytes in a line, and the stride."""
    if isinstance(command, Copy):
        dst, src, size, rows, dst_stride, src_stride = command
        return [(dst, rows, size, dst_stride), (src, rows, size, src_stride)]
    if isinstance(command, Gather):
        dst, table, indices, size, rows, table_rows, dst_stride, stride = command
        whole = (table, table_rows, size, stride)
        return [(dst, rows, size, dst_stride), whole, (indices, rows, 4, 0)]
    return [(tile.address, *tile.lines(*shape), tile.stride) for tile, *shape in _tiles(command)]
