"""One tile's state: its memory, its locks and its buffer descriptors."""

from collections import deque
from collections.abc import Callable, Iterator
from typing import NamedTuple, NoReturn

import numpy as np

from accelemu.firmware.control.probe import JobProbe, Stamp
from accelemu.firmware.core import AddressSpace, Fault
from accelemu.firmware.engines.memory import Memory, Scratchpad
from accelemu.firmware.engines.region import Region
from accelemu.uapi.cmd import aie
from accelemu.uapi.cmd.aie import LOCK_MAX, SHIM_ROW, Place
from accelemu.uapi.cmd.tiles import SPACE_SHIFT
from accelemu.uapi.structs import Bytes

_MAX_DESCRIPTOR_BYTES = 1 << 34


class NoHostMemory:
    """The address space of everything but a shim's DMA."""

    def _refuse(self, address: int, *_: object) -> NoReturn:
        raise Fault(f"only a shim's DMA can reach host memory, as at {address:#x}")

    def view(self, address: int, size: int, access: str) -> Bytes | None:
        self._refuse(address)

    def check(self, address: int, size: int, access: str) -> None:
        self._refuse(address)

    def read(self, address: int, size: int, access: str = "read") -> bytes:
        self._refuse(address)

    def write(self, address: int, data: bytes) -> None:
        self._refuse(address)


class Lock:
    """A counting semaphore. Those who wait are served in order."""

    __slots__ = ("initial", "name", "stamps", "tile", "value", "waiters")

    def __init__(self, tile: "Tile", number: int) -> None:
        self.tile = tile
        self.name = f"lock {number}"
        self.value = self.initial = 0
        self.waiters: deque[Callable[[], None]] = deque()
        self.stamps: deque[Stamp] = deque()
        """For the checker, one for each release that no acquire has yet answered."""

    def __str__(self) -> str:
        return self.name

    def acquired(self, probe: JobProbe | None, agent: str) -> None:
        if probe and self.stamps:
            probe.acquire(agent, self.stamps.popleft())

    def release(self, probe: JobProbe | None, agent: str) -> None:
        if probe:
            self.stamps.append(probe.release(agent))
        if self.waiters:
            self.waiters.popleft()()
        elif self.value < LOCK_MAX:
            self.value += 1
        else:
            raise Fault(f"{self} on {self.tile} is released past {LOCK_MAX}")


class Descriptor(NamedTuple):
    """A strided walk over memory, and the locks around it."""

    acquire: Lock | None
    release: Lock | None
    next: int | None
    address: int
    length: int
    loops: tuple[tuple[int, int], ...]
    """Three counts and strides, from the innermost out."""
    size: int
    extent: Region
    """From its first byte to its last."""

    def regions(self, offset: int, size: int) -> Iterator[Region]:
        """Where bytes `offset` to `offset + size` of the walk lie."""
        length = self.length
        (count1, stride1), (count2, stride2), (_, stride3) = self.loops
        while size:
            run, within = divmod(offset, length)
            outer, first = divmod(run, count1)
            third, second = divmod(outer, count2)
            address = self.address + first * stride1 + second * stride2 + third * stride3 + within
            if within or size < length:
                region = Region(address, min(size, length - within))
            else:
                region = Region(address, length, min(size // length, count1 - first), stride1)
            yield region
            offset, size = offset + region.size, size - region.size


class Tile:
    def __init__(self, place: Place, host: AddressSpace, scratchpad: Scratchpad | None) -> None:
        self.place = place
        """On the device, not in the partition."""
        self.capacity = place.capacity
        self.scratchpads = {place.base >> SPACE_SHIFT: scratchpad} if scratchpad else {}
        self.is_shim = place.row == SHIM_ROW
        self.memory = Memory(host if self.is_shim else NoHostMemory(), self.scratchpads)
        self.locks: dict[int, Lock] = {}
        self.descriptors: dict[int, Descriptor] = {}

    def __str__(self) -> str:
        return str(self.place)

    def lock(self, number: int) -> Lock:
        if number not in self.locks:
            self.check(number, self.capacity.locks, "lock")
            self.locks[number] = Lock(self, number)
        return self.locks[number]

    def descriptor(self, number: int) -> Descriptor:
        if number not in self.descriptors:
            raise Fault(f"descriptor {number} of {self} was never written")
        return self.descriptors[number]

    def write_descriptor(self, packet: aie.Descriptor) -> Descriptor:
        _, number, acquire, release, following, address, length, *walk = packet
        self.check(number, self.capacity.descriptors, "descriptor")
        if length < 1 or min(walk) < 0:
            raise Fault("a descriptor needs a positive length, and no negative count or stride")
        loops = tuple((walk[at] or 1, walk[at + 1]) for at in (0, 2, 4))
        size = length * loops[0][0] * loops[1][0] * loops[2][0]
        if size > _MAX_DESCRIPTOR_BYTES:
            raise Fault(f"a descriptor moves at most {_MAX_DESCRIPTOR_BYTES:,} bytes")
        extent = Region(address, length + sum((count - 1) * stride for count, stride in loops))
        self.memory.check(extent, "read")
        descriptor = self.descriptors[number] = Descriptor(
            self.lock(acquire - 1) if acquire else None,
            self.lock(release - 1) if release else None,
            following - 1 if following else None,
            address,
            length,
            loops,
            size,
            extent,
        )
        return descriptor

    def gather(self, descriptor: Descriptor, offset: int, size: int) -> Bytes:
        parts = [self.memory.read(region) for region in descriptor.regions(offset, size)]
        return np.concatenate(parts, axis=None)

    def scatter(self, descriptor: Descriptor, offset: int, data: Bytes) -> None:
        for region in descriptor.regions(offset, len(data)):
            rows, data = data[: region.size], data[region.size :]
            self.memory.write(region, rows.reshape(region.rows, region.row_bytes))

    def check(self, number: int, count: int, what: str) -> None:
        if not 0 <= number < count:
            raise Fault(f"{self} has no {what} {number}: it has {count}")
