"""The page tables of one device address space, in the format of `accelemu_fw.h`.

They lie in memory that the device reads through its IOMMU. Tables are allocated ahead of the change
that needs them and pinned until it is made, so an asynchronous bind allocates nothing on the way to
its fence (BIND-4). An unmap needs none, and frees each table that it empties.
"""

import errno
from collections.abc import Iterator

import attrs
import numpy as np
import numpy.typing as npt

from accelemu.firmware.platform.iommu import IommuDomain
from accelemu.uapi.structs import abi
from accelemu.uapi.syscalls import PAGE_SIZE

_BITS: int = abi.ACCELEMU_PT_INDEX_BITS
_ENTRIES = 1 << _BITS
_ROOT_LEVEL: int = abi.ACCELEMU_PT_LEVELS - 1
_STEPS = np.arange(_ENTRIES, dtype=np.int64) * PAGE_SIZE

VA_SIZE = PAGE_SIZE << _BITS * (_ROOT_LEVEL + 1)


@attrs.define(eq=False)
class _Table:
    entries: npt.NDArray[np.int64]
    iova: int
    pins: int = 0


class PageTable:
    """Tables go by level, with 0 for the leaves, and by their number within that level."""

    def __init__(self, iommu: IommuDomain, limit: int) -> None:
        self._iommu = iommu
        self._limit = limit
        self._tables: dict[tuple[int, int], _Table] = {}
        self.root = self._allocate(_ROOT_LEVEL, 0).iova

    def __len__(self) -> int:
        return len(self._tables)

    def pin(self, address: int, size: int) -> None:
        """Make sure that a range has tables until `unpin`. ENOSPC changes nothing."""
        leaves = _numbers(address, size, 0)
        self._check_room(len(leaves))
        missing = [
            (level, number)
            for level in reversed(range(_ROOT_LEVEL))
            for number in _numbers(address, size, level)
            if (level, number) not in self._tables
        ]
        self._check_room(len(self._tables) + len(missing))
        for level, number in missing:
            parent = self._tables[level + 1, number >> _BITS]
            entry = self._allocate(level, number).iova | abi.ACCELEMU_PTE_VALID
            parent.entries[number % _ENTRIES] = entry
        for number in leaves:
            self._tables[0, number].pins += 1

    def unpin(self, address: int, size: int) -> None:
        for number in _numbers(address, size, 0):
            self._tables[0, number].pins -= 1
            self._prune(number)

    def write(self, address: int, size: int, pte: int) -> None:
        """Give a range, which has its tables, consecutive pages from the one in `pte` on."""
        for _, entries in self._entries(address, size):
            if pte & abi.ACCELEMU_PTE_SPARSE:
                entries[:] = pte
            else:
                np.add(_STEPS[: len(entries)], pte, out=entries)
                pte += len(entries) * PAGE_SIZE

    def clear(self, address: int, size: int) -> None:
        """Empty a range that is mapped."""
        for number, entries in self._entries(address, size):
            entries[:] = 0
            self._prune(number)

    def free(self) -> None:
        for table in self._tables.values():
            self._iommu.unmap(table.iova)
        self._tables.clear()

    def _check_room(self, tables: int) -> None:
        if tables > self._limit:
            raise OSError(errno.ENOSPC, f"the VM would need more than {self._limit} page tables")

    def _entries(self, address: int, size: int) -> Iterator[tuple[int, npt.NDArray[np.int64]]]:
        """Each leaf table's number, and its part of a range."""
        first, end = address // PAGE_SIZE, (address + size) // PAGE_SIZE
        for number in _numbers(address, size, 0):
            base = number << _BITS
            yield number, self._tables[0, number].entries[max(first - base, 0) : end - base]

    def _allocate(self, level: int, number: int) -> _Table:
        page = np.zeros(PAGE_SIZE, np.uint8)
        table = self._tables[level, number] = _Table(page.view(np.int64), self._iommu.map(page))
        return table

    def _prune(self, number: int) -> None:
        for level in range(_ROOT_LEVEL):
            table = self._tables[level, number]
            if table.pins or np.count_nonzero(table.entries):
                return
            self._tables[level + 1, number >> _BITS].entries[number % _ENTRIES] = 0
            self._iommu.unmap(table.iova)
            del self._tables[level, number]
            number >>= _BITS


def _numbers(address: int, size: int, level: int) -> range:
    """The tables of one level that cover a range."""
    span = PAGE_SIZE << _BITS * (level + 1)
    return range(address // span, (address + size - 1) // span + 1)
