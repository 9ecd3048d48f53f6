"""A process's emulated address space: its mappings, and the arguments of its calls in progress.

No address is the host's, so all are the same in every run and a bad one can only be EFAULT. Each
object that a call points to gets a 4 GiB slot to itself for the length of that call, so an overrun
faults instead of landing in a neighbour.
"""

import errno
from collections.abc import Iterator
from typing import NamedTuple

from sortedcontainers import SortedDict

from accelemu.kmd.kernel.kref import Kref
from accelemu.uapi.structs import Bytes, Pointee, link

MAX_MAPPINGS = 65_530
MMAP_BASE = 0x1000_0000_0000
TASK_SIZE = 1 << 47
"""Mappings lie below this, and arguments above."""
_SLOT_BITS = 32
_SLOT_MASK = (1 << _SLOT_BITS) - 1
_FIRST_SLOT = TASK_SIZE >> _SLOT_BITS


class Vma(NamedTuple):
    """A mapping, or a piece of one. It holds a reference to each of its `owners`."""

    address: int
    data: Bytes
    owners: tuple[Kref, ...]
    accessible: bool = True
    locked: bool = False

    @property
    def end(self) -> int:
        return self.address + len(self.data)


class AddressSpace:
    size = TASK_SIZE

    def __init__(self) -> None:
        self._vmas: SortedDict[int, Vma] = SortedDict()
        self._next_address = MMAP_BASE
        self._arguments: dict[int, memoryview] = {}
        self._next_slot = _FIRST_SLOT

    def lend(self, argument: Pointee) -> tuple[int, range]:
        """Give addresses to a call's argument. Returns its own, and what to pass to `take_back`."""
        if not self._arguments:
            self._next_slot = _FIRST_SLOT
        first = self._next_slot
        try:
            return link(argument, self._place), range(first, self._next_slot)
        except BaseException:
            self.take_back(range(first, self._next_slot))
            raise

    def take_back(self, slots: range) -> None:
        for slot in slots:
            del self._arguments[slot]

    def read(self, address: int, size: int) -> bytearray:
        offset = address & _SLOT_MASK
        view = self._arguments.get(address >> _SLOT_BITS)
        if view is not None and offset + size <= len(view):
            return bytearray(view[offset : offset + size])
        return bytearray().join([piece.data for piece in self._pieces(address, size)])

    def write(self, address: int, data: bytes | bytearray) -> None:
        offset = address & _SLOT_MASK
        view = self._arguments.get(address >> _SLOT_BITS)
        if view is not None and offset + len(data) <= len(view) and not view.readonly:
            view[offset : offset + len(data)] = data
            return
        done = 0
        for piece in self._pieces(address, len(data)):
            if not piece.flags.writeable:
                raise OSError(errno.EFAULT, f"address {address + done:#x} is read-only")
            piece.data[:] = data[done : done + len(piece)]
            done += len(piece)

    def find(self, address: int) -> Vma | None:
        """The mapping that holds `address`."""
        start = next(self._vmas.irange(maximum=address, reverse=True), None)
        return None if start is None or address >= self._vmas[start].end else self._vmas[start]

    def overlaps(self, address: int, size: int) -> list[Vma]:
        first = self.find(address)
        starts = self._vmas.irange(first.address if first else address, address + size - 1)
        return [self._vmas[start] for start in starts]

    def locked(self) -> int:
        """How many bytes are mapped with MAP_LOCKED."""
        return sum(len(vma.data) for vma in self._vmas.values() if vma.locked)

    def choose_address(self, size: int) -> int:
        """A free range, a page clear of the last one chosen."""
        if len(self._vmas) >= MAX_MAPPINGS:
            raise OSError(errno.ENOMEM, f"the limit is {MAX_MAPPINGS} mappings")
        for address in (self._next_address, MMAP_BASE):
            while overlaps := self.overlaps(address, size):
                address = overlaps[-1].end + 4096
            if address + size <= TASK_SIZE:
                return address
        raise OSError(errno.ENOMEM, f"no room in the address space for {size} bytes")

    def map(self, vma: Vma) -> None:
        """Add a mapping in place of whatever it covers."""
        for owner in vma.owners:
            owner.get()
        self.unmap(vma.address, len(vma.data))
        self._vmas[vma.address] = vma
        self._next_address = max(vma.end + 4096, MMAP_BASE)

    def clear(self) -> None:
        self.unmap(0, self.size)

    def inherit(self, parent: "AddressSpace") -> None:
        """Share all of another's mappings, as a child does at fork."""
        for vma in parent._vmas.values():
            self.map(vma)

    def unmap(self, address: int, size: int) -> None:
        for vma in self.overlaps(address, size):
            del self._vmas[vma.address]
            for start, end in ((vma.address, address), (address + size, vma.end)):
                if start < end:
                    data = vma.data[start - vma.address : end - vma.address]
                    self._vmas[start] = vma._replace(address=start, data=data)
                    for owner in vma.owners:
                        owner.get()
            for owner in vma.owners:
                owner.put()

    def _place(self, view: memoryview) -> int:
        slot = self._next_slot
        self._arguments[slot] = view
        self._next_slot = slot + 1
        return slot << _SLOT_BITS

    def _pieces(self, address: int, size: int) -> Iterator[Bytes]:
        while size:
            vma = self.find(address)
            if vma is None or not vma.accessible:
                raise OSError(errno.EFAULT, f"cannot reach {size} bytes at address {address:#x}")
            piece = vma.data[address - vma.address :][:size]
            yield piece
            address += len(piece)
            size -= len(piece)
