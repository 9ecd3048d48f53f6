"""XDNA's packets and the framing of its programs, as `accelemu_aie.h` describes them."""

import struct
from typing import NamedTuple

from accelemu.uapi.cmd.packets import packet
from accelemu.uapi.cmd.tiles import SPACE_SHIFT, Word
from accelemu.uapi.structs import abi

CORE_MEMORY: int = abi.ACCELEMU_SPACE_AIE_CORE << SPACE_SHIFT
TILE_MEMORY: int = abi.ACCELEMU_SPACE_AIE_MEMORY << SPACE_SHIFT
"""The addresses of the first byte of a core's own memory, and of a memory tile's."""

SHIM_ROW, MEMORY_ROW, FIRST_CORE_ROW = 0, 1, 2
CORE_ROWS = 4
LOCK_MAX: int = abi.ACCELEMU_AIE_LOCK_MAX
QUEUE_DEPTH: int = abi.ACCELEMU_AIE_QUEUE_DEPTH

IMAGE_HEADER = struct.Struct("<QIIII")
"""`struct accelemu_aie_overlay`, and `struct accelemu_aie_control`."""
SECTION_HEADER = struct.Struct("<II")


class Capacity(NamedTuple):
    """What one kind of tile has. It is the same in every generation."""

    memory: int
    channels: int
    """In each direction."""
    descriptors: int
    locks: int


_SHIM, _MEMORY, _CORE = (
    Capacity(memory=0, channels=2, descriptors=16, locks=16),
    Capacity(memory=512 << 10, channels=6, descriptors=48, locks=64),
    Capacity(memory=64 << 10, channels=2, descriptors=16, locks=16),
)


class Place(NamedTuple):
    """A tile's position. In packets, columns count from the partition's start."""

    column: int
    row: int

    @classmethod
    def of(cls, word: int) -> "Place":
        return cls(word & 0xFF, word >> abi.ACCELEMU_AIE_ROW_SHIFT)

    @property
    def word(self) -> int:
        return int(self.column | self.row << abi.ACCELEMU_AIE_ROW_SHIFT)

    @property
    def capacity(self) -> Capacity:
        return (_SHIM, _MEMORY, _CORE)[min(self.row, FIRST_CORE_ROW)]

    @property
    def base(self) -> int:
        """The first address of the memory that its DMA reaches."""
        return (0, TILE_MEMORY, CORE_MEMORY)[min(self.row, FIRST_CORE_ROW)]

    def channel(self, number: int, *, sends: bool) -> int:
        direction = abi.ACCELEMU_AIE_MM2S if sends else 0
        return int(self.word | number << abi.ACCELEMU_AIE_NUMBER_SHIFT | direction)

    def __str__(self) -> str:
        if self.row >= FIRST_CORE_ROW:
            return f"core{self.column}.{self.row}"
        return f"{'mem' if self.row else 'shim'}{self.column}"


@packet(abi.ACCELEMU_OP_AIE_ACQUIRE)
class Acquire(NamedTuple):
    lock: Word


@packet(abi.ACCELEMU_OP_AIE_RELEASE)
class Release(NamedTuple):
    lock: Word


@packet(abi.ACCELEMU_OP_AIE_SET_LOCK)
class SetLock(NamedTuple):
    tile: Word
    lock: Word
    value: Word
    name: str


@packet(abi.ACCELEMU_OP_AIE_DESCRIPTOR)
class Descriptor(NamedTuple):
    """`acquire`, `release` and `next` hold a number plus one, or 0 for none."""

    tile: Word
    number: Word
    acquire: Word
    release: Word
    next: Word
    address: Word
    length: Word
    count1: Word = 0
    stride1: Word = 0
    count2: Word = 0
    stride2: Word = 0
    count3: Word = 0
    stride3: Word = 0


@packet(abi.ACCELEMU_OP_AIE_ROUTE)
class Route(NamedTuple):
    source: Word
    target: Word


@packet(abi.ACCELEMU_OP_AIE_DMA_START)
class DmaStart(NamedTuple):
    channel: Word
    descriptor: Word


@packet(abi.ACCELEMU_OP_AIE_DMA_WAIT)
class DmaWait(NamedTuple):
    channel: Word
    pending: Word = 0


@packet(abi.ACCELEMU_OP_AIE_DMA_LOCK)
class DmaLock(NamedTuple):
    """`acquire` and `release` hold a number plus one, or 0 for none."""

    sends: Word
    acquire: Word = 0
    release: Word = 0
