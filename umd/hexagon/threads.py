"""Sharing a kernel's work among the HVX threads, with fork and join."""

import contextlib
from collections.abc import Iterator

from accelemu.uapi.cmd.packets import Vector
from accelemu.uapi.cmd.tiles import TILE, Word
from accelemu.uapi.sizes import ceil_div
from accelemu.umd.cmd.hexagon import HexagonBuilder
from accelemu.umd.cmd.values import minimum


@contextlib.contextmanager
def spread(
    cb: HexagonBuilder, threads: int, extent: Word, most: int, unit: int = TILE
) -> Iterator[tuple[Word, Word]]:
    """Share `extent`, at most `most`, among threads in whole units. Yields (first, count)."""
    threads = min(threads, ceil_div(most, unit))
    if threads == 1:
        yield 0, extent
        return
    with cb.scope():
        units = cb.let(ceil_div(extent, unit))
        with cb.fork(threads) as thread:
            first = cb.let(thread * units // threads * unit)
            count = cb.let(minimum((thread + 1) * units // threads * unit, extent) - first)
            if isinstance(extent, int) and extent == most:
                yield first, count
            else:
                with cb.when(count > 0):  # A short last chunk leaves some threads nothing.
                    yield first, count


def run_spread(cb: HexagonBuilder, threads: int, command: Vector, most: tuple[int, int]) -> None:
    """Run an elementwise command on all threads, cut along the longer side of its `most` shape."""
    by_rows = most[0] >= most[1]
    with cb.scope():  # What the threads have in common is computed once, before the fork.
        rows, columns = cb.let(command.rows), cb.let(command.columns)
        tiles = [t._replace(address=cb.let(t.address)) for t in (command.dst, command.a, command.b)]
        with spread(cb, threads, rows if by_rows else columns, max(most)) as (first, count):
            corner = (first, 0) if by_rows else (0, first)
            shape = (count, columns) if by_rows else (rows, count)
            dst, a, b = (tile.at(*corner) if tile.dtype else tile for tile in tiles)
            cb.run(Vector(command.op, dst, *shape, a, b, command.scalar))


@contextlib.contextmanager
def on_thread(cb: HexagonBuilder, index: int) -> Iterator[None]:
    """Run the block on one thread. A thread can use only its own DMA ring (DMAQ-1)."""
    if index == 0:
        yield
        return
    with cb.fork(index + 1) as thread, cb.when(thread == index):
        yield
