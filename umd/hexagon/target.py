"""What a kernel must know of the core, and the helpers that all kernels lay out their work with."""

import contextlib
from collections.abc import Iterator, Mapping
from typing import Any, Self

import attrs

from accelemu.uapi.cmd.packets import Vector
from accelemu.uapi.cmd.tiles import TILE, VTCM, Word
from accelemu.uapi.errors import InputError
from accelemu.umd.cmd.hexagon import HexagonBuilder
from accelemu.umd.cmd.values import minimum

REGION_ALIGNMENT = 2048
"""HMX operands must start on a tile (TILE-1)."""
VECTOR_BYTES = 128


def ceil_div(value: Word, unit: int) -> Word:
    return (value + (unit - 1)) // unit


def round_up(value: int, unit: int) -> int:
    return -(-value // unit) * unit


@attrs.frozen
class Target:
    threads: int
    vtcm_bytes: int
    """How much a kernel may use: all of VTCM, unless it runs beside others."""
    dma_field_bits: int = 24
    vtcm_base: int = VTCM
    use_hmx: bool = True
    """False leaves every matmul to HVX, however many rows it has."""

    @classmethod
    def of(cls, figures: Mapping[str, Any]) -> Self:
        for key, least in (("hmx.queue_capacity", 3), ("dma.ring_capacity", 5)):
            if figures[key] < least:  # They do not check pushes, any more than the backend does.
                raise InputError(f"the built-in kernels need '{key}' to be at least {least}")
        return cls(figures["hvx.threads"], figures["vtcm.bytes"], figures["dma.field_bits"])

    def after(self, used: int) -> Self:
        """What is left beside a kernel that uses this many bytes."""
        used = round_up(used, REGION_ALIGNMENT)
        return attrs.evolve(
            self, vtcm_bytes=self.vtcm_bytes - used, vtcm_base=self.vtcm_base + used
        )

    def too_small(self, what: str, needed: int) -> InputError:
        return InputError(
            f"VTCM overflow: {what} needs {needed:,} bytes, and {self.vtcm_bytes:,} are available"
        )


@attrs.frozen
class Slots:
    """Copies of one buffer that a pipeline takes in turn. Index it with the step."""

    address: Word
    size: int
    count: int

    def __getitem__(self, step: Word) -> Word:
        return self.address + step % self.count * self.size


class Arena:
    """Lays regions out one after another. There is no allocator on the device (VTCM-1)."""

    def __init__(self, base: Word) -> None:
        self.base = base
        self.used = 0

    def take(self, size: int, count: int = 1, alignment: int = REGION_ALIGNMENT) -> Slots:
        """`count` copies of a region, each rounded up to `alignment`."""
        slots = Slots(self.base + self.used, round_up(size, alignment), count)
        self.used += slots.size * count
        return slots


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
