"""How a device reaches memory: an IOMMU domain for the system's, and an aperture for its own.

Both map a range of addresses to the bytes of one allocation. Addresses only ever rise and have an
unmapped page between them, so a stale or overrunning access always faults and never lands in a
neighbour's memory.
"""

from sortedcontainers import SortedList

from accelemu.uapi.structs import Bytes
from accelemu.uapi.syscalls import PAGE_SIZE

IOVA_BASE = 0xF0_0000_0000


class BusError(Exception):
    """A device used an address that its driver has not mapped."""


class Aperture:
    """A device-side address space that the driver fills."""

    def __init__(self, name: str, base: int) -> None:
        self.name = name
        self.mapped = 0
        """Bytes."""
        self._next = base
        self._starts: SortedList[int] = SortedList()
        self._memory: dict[int, Bytes] = {}

    def map(self, memory: Bytes) -> int:
        """Let the device reach `memory`, and return the page-aligned address to give it."""
        address = self._next
        self._next += (-(-len(memory) // PAGE_SIZE) + 1) * PAGE_SIZE
        self._starts.add(address)
        self._memory[address] = memory
        self.mapped += len(memory)
        return address

    def unmap(self, address: int) -> None:
        self.mapped -= len(self._memory.pop(address))
        self._starts.remove(address)

    def find(self, address: int) -> tuple[int, Bytes]:
        """The start and the bytes of the mapping that covers `address`."""
        if (memory := self._memory.get(address)) is not None:
            return address, memory
        start = next(self._starts.irange(maximum=address, reverse=True), None)
        if start is None or address - start >= len(self._memory[start]):
            raise BusError(f"{self.name} address {address:#x} is not mapped")
        return start, self._memory[start]

    def view(self, address: int, size: int) -> Bytes:
        """The bytes of a range that lies within one mapping."""
        start, memory = self.find(address)
        end = address + size - start
        if end > len(memory):
            raise BusError(f"{self.name} address {start + len(memory):#x} is not mapped")
        return memory[address - start : end]


class IommuDomain(Aperture):
    """The system memory that one device may touch, by I/O virtual address."""

    def __init__(self) -> None:
        super().__init__("IOMMU", IOVA_BASE)
