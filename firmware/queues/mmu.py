"""The device's MMU: it walks the page tables that the driver wrote, and caches what it finds.

A walk does not stop at one page. It takes in the whole run of entries that continue one another,
so a TLB entry is an extent of a buffer and a tile access is one lookup and one slice. As on
hardware, the TLB keeps serving an old translation until the driver invalidates it.
"""

import bisect
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import numpy.typing as npt

from accelemu.firmware.core import PageFault
from accelemu.firmware.platform.bus import BusDevice
from accelemu.firmware.platform.iommu import BusError
from accelemu.uapi.structs import Bytes, abi
from accelemu.uapi.syscalls import PAGE_SIZE

_TLB_ENTRIES = 4096
_ENTRIES = 1 << abi.ACCELEMU_PT_INDEX_BITS
_SHIFTS = [
    abi.ACCELEMU_PT_PAGE_BITS + level * abi.ACCELEMU_PT_INDEX_BITS
    for level in range(abi.ACCELEMU_PT_LEVELS, 0, -1)
]
"""The first is the width of an address. The rest select an entry in each directory."""
_NEEDS = {
    "read": abi.ACCELEMU_PTE_VALID,
    "write": abi.ACCELEMU_PTE_WRITE,
    "execute": abi.ACCELEMU_PTE_EXECUTE,
}
_REFUSALS = {"write": "the mapping is read-only", "execute": "the mapping is not executable"}


class _Extent(NamedTuple):
    start: int
    end: int
    pte: int
    memory: Bytes | None
    """None if sparse."""


_NOTHING = _Extent(0, 0, 0, None)


class Mmu:
    """One address space, as `firmware.core.AddressSpace` describes it."""

    def __init__(self, bus: BusDevice, root: int) -> None:
        self.root = root
        self._bus = bus
        self._starts: list[int] = []
        self._extents: list[_Extent] = []
        self._last = _NOTHING

    def invalidate(self) -> None:
        self._starts.clear()
        self._extents.clear()
        self._last = _NOTHING

    def view(self, address: int, size: int, access: str) -> Bytes | None:
        start, end, pte, memory = self._last
        if not start <= address < end:
            try:
                start, end, pte, memory = self._translate(address, access)
            except PageFault:
                return None
        if memory is None or address + size > end or not pte & _NEEDS[access]:
            return None
        return memory[address - start : address - start + size]

    def check(self, address: int, size: int, access: str) -> None:
        start, end, pte, _ = self._last
        if size and not start <= address < end:
            start, end, pte, _ = self._translate(address, access)
        if not (address + size <= end and pte & _NEEDS[access]):
            for _piece in self._pieces(address, size, access):
                pass

    def read(self, address: int, size: int, access: str = "read") -> bytes:
        if (memory := self.view(address, size, access)) is not None:
            return memory.tobytes()
        pieces = list(self._pieces(address, size, access))
        return b"".join(bytes(n) if piece is None else piece.tobytes() for n, piece in pieces)

    def write(self, address: int, data: bytes) -> None:
        source = np.frombuffer(data, np.uint8)
        for size, piece in list(self._pieces(address, len(source), "write")):
            if piece is not None:
                piece[:] = source[:size]
            source = source[size:]

    def _pieces(self, address: int, size: int, access: str) -> Iterator[tuple[int, Bytes | None]]:
        """The size and the bytes of each extent's part of a range."""
        stop = address + size
        while address < stop:
            start, end, pte, memory = self._translate(address, access)
            if not pte & _NEEDS[access]:
                raise PageFault(address, access, _REFUSALS[access])
            end = min(end, stop)
            yield end - address, None if memory is None else memory[address - start : end - start]
            address = end

    def _translate(self, address: int, access: str) -> _Extent:
        index = bisect.bisect_right(self._starts, address)
        if index and address < self._extents[index - 1].end:
            extent = self._extents[index - 1]
        else:
            try:
                extent = self._walk(address, access)
            except BusError as error:
                raise PageFault(address, access, str(error)) from None
            if len(self._starts) == _TLB_ENTRIES:
                self.invalidate()
            index = bisect.bisect_right(self._starts, extent.start)
            self._starts.insert(index, extent.start)
            self._extents.insert(index, extent)
        self._last = extent
        return extent

    def _walk(self, address: int, access: str) -> _Extent:
        page = address // PAGE_SIZE
        table = self._leaf_table(page)
        pte = 0 if table is None else int(table[page % _ENTRIES])
        if not pte & abi.ACCELEMU_PTE_VALID:
            raise PageFault(address, access, "nothing is mapped there")
        start = page * PAGE_SIZE
        if pte & abi.ACCELEMU_PTE_SPARSE:
            pages = self._run(page, pte, 1, 0, _ENTRIES)
            return _Extent(start, start + pages * PAGE_SIZE, pte, None)
        target = pte & abi.ACCELEMU_PTE_ADDRESS_MASK
        aperture = self._bus.vram if pte & abi.ACCELEMU_PTE_VRAM else self._bus.iommu
        base, memory = aperture.find(target)
        at = target - base
        before = (self._run(page, pte, -1, -PAGE_SIZE, at // PAGE_SIZE + 1) - 1) * PAGE_SIZE
        after = self._run(page, pte, 1, PAGE_SIZE, (len(memory) - at) // PAGE_SIZE) * PAGE_SIZE
        return _Extent(start - before, start + after, pte, memory[at - before : at + after])

    def _run(self, page: int, pte: int, direction: int, step: int, limit: int) -> int:
        """How many entries from `page` on, up to `limit`, are `pte` plus a multiple of `step`."""
        count = 1
        while count < limit:
            at = page + direction * count
            table = self._leaf_table(at)
            if table is None:
                break
            entries = table[at % _ENTRIES :: direction][: limit - count]
            expected = pte + step * np.arange(count, count + len(entries))
            wrong = np.flatnonzero(entries != expected)
            if len(wrong):
                return count + int(wrong[0])
            count += len(entries)
        return count

    def _leaf_table(self, page: int) -> npt.NDArray[np.int64] | None:
        address = page * PAGE_SIZE
        if address >> _SHIFTS[0]:
            return None
        table = self._table(self.root)
        for shift in _SHIFTS[1:]:
            entry = int(table[(address >> shift) % _ENTRIES])
            if not entry & abi.ACCELEMU_PTE_VALID:
                return None
            table = self._table(entry & abi.ACCELEMU_PTE_ADDRESS_MASK)
        return table

    def _table(self, iova: int) -> npt.NDArray[np.int64]:
        return self._bus.iommu.view(iova, PAGE_SIZE).view(np.int64)
