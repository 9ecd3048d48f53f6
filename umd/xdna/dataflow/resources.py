"""Gives out a tile's memory, locks, descriptors and channels, and writes the packets that set them.

Everything that buffers a stream is a ring: some equal buffers, a lock that counts the empty ones,
and a lock that counts the full ones. A core or a DMA channel sits at each end.
"""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import attrs

from accelemu.uapi.cmd import aie
from accelemu.uapi.cmd.aie import LOCK_MAX, Place
from accelemu.uapi.cmd.packets import Packet
from accelemu.uapi.errors import InputError

ALIGNMENT = 32
MAX_LOOPS = 3


class DoesNotFit(InputError):
    """The graph needs more of something than the partition's tiles have."""


class Walk(NamedTuple):
    """Runs of `length` bytes, in loops of (count, stride) from the innermost out."""

    length: int
    loops: tuple[tuple[int, int], ...] = ()

    @classmethod
    def of(cls, loops: Iterable[tuple[int, int]]) -> "Walk":
        """The shortest form of these loops over single bytes."""
        merged = [(1, 1)]
        for count, stride in loops:
            if stride == merged[-1][0] * merged[-1][1]:
                merged[-1] = (merged[-1][0] * count, merged[-1][1])
            elif count > 1:
                merged.append((count, stride))
        return cls(merged[0][0], tuple(merged[1:]))

    @property
    def size(self) -> int:
        return self.length * math.prod(count for count, _ in self.loops)

    @property
    def words(self) -> list[int]:
        return [self.length, *(word for loop in self.loops for word in loop)]


@attrs.frozen(eq=False)
class Ring:
    address: int
    pitch: int
    size: int
    depth: int
    room: int
    data: int
    """The numbers of its two locks."""


class TileBudget:
    def __init__(self, place: Place) -> None:
        self.place = place
        self.capacity = place.capacity
        self.packets: list[Packet] = []
        self.starts: list[Packet] = []
        self.buffers: list[tuple[str, int]] = []
        self.channels: dict[bool, list[str]] = {False: [], True: []}
        """Who has each channel, by whether it sends."""
        self.served: dict[int, tuple[Sequence[Ring], bool]] = {}
        """The rings of each channel, and whether it sends."""
        self._locks = self._descriptors = 0

    @property
    def used(self) -> int:
        return sum(size for _, size in self.buffers)

    def free_channels(self, *, sends: bool) -> int:
        return self.capacity.channels - len(self.channels[sends])

    def allocate(self, name: str, size: int) -> int:
        address = self.place.base + self.used
        self.buffers.append((name, size + -size % ALIGNMENT))
        return address

    def ring(self, name: str, size: int, depth: int) -> Ring:
        if depth > LOCK_MAX:
            raise DoesNotFit(f"{name} needs a depth of {depth}, and a lock counts to {LOCK_MAX}")
        pitch, room, data = size + -size % ALIGNMENT, self._locks, self._locks + 1
        self._locks += 2
        self.packets += [
            aie.SetLock(self.place.word, room, depth, f"room in {name}"),
            aie.SetLock(self.place.word, data, 0, f"data in {name}"),
        ]
        return Ring(self.allocate(name, pitch * depth), pitch, size, depth, room, data)

    def channel(self, name: str, *, sends: bool) -> int:
        self.channels[sends].append(name)
        return self.place.channel(len(self.channels[sends]) - 1, sends=sends)

    def serve(
        self, name: str, rings: Sequence[Ring], *, sends: bool, walk: Walk | None = None
    ) -> int:
        """Set a channel to drain or fill these rings for ever, a buffer of each in turn."""
        channel, first = self.channel(name, sends=sends), self._descriptors
        buffers = [(ring, slot) for slot in range(rings[0].depth) for ring in rings]
        self._descriptors += len(buffers)
        for at, (ring, slot) in enumerate(buffers):
            acquire, release = (ring.data, ring.room) if sends else (ring.room, ring.data)
            following = first + (at + 1) % len(buffers)
            links = (first + at, acquire + 1, release + 1, following + 1)
            address, words = ring.address + slot * ring.pitch, (walk or Walk(ring.size)).words
            self.packets.append(aie.Descriptor(self.place.word, *links, address, *words))
        self.starts.append(aie.DmaStart(channel, first))
        self.served[channel] = rings, sends
        return channel

    def check(self, owner: str) -> None:
        """Raise `DoesNotFit` if more was given out than the tile has."""
        capacity = self.capacity
        for sends, users in self.channels.items():
            if len(users) > capacity.channels:
                raise DoesNotFit(
                    f"{owner} needs {len(users)} {'output' if sends else 'input'} ports "
                    f"({', '.join(users)}), and has {capacity.channels}"
                )
        if self.used > capacity.memory:
            parts = ", ".join(f"{name}: {size:,}" for name, size in self.buffers)
            raise DoesNotFit(
                f"{owner} needs {self.used:,} bytes ({parts}), and has {capacity.memory:,}"
            )
        for what, used, limit in (
            ("descriptors", self._descriptors, capacity.descriptors),
            ("locks", self._locks, capacity.locks),
        ):
            if used > limit:
                raise DoesNotFit(f"{owner} needs {used} {what}, and has {limit}")
