"""Physical memory: ranges of real bytes that cost the host nothing until they are touched.

Ranges are cut from large sparse slabs. A slab is a memfd where the host has them, so a real process
can map a buffer, at one descriptor for each slab instead of each buffer. No offset and no physical
address is ever used twice: a numpy view or a page-table entry that outlives its range can never
reach another client's bytes.
"""

import contextlib
import errno
import mmap
import os

import numpy as np
from sortedcontainers import SortedDict

from accelemu.firmware.sim.faults import Injector
from accelemu.uapi.structs import Bytes
from accelemu.uapi.syscalls import PAGE_SIZE

RAM_BASE = 1 << 32
_SLAB_SIZE = 1 << 30
_GRAIN = max(PAGE_SIZE, mmap.ALLOCATIONGRANULARITY)


def page_align(size: int) -> int:
    return -(-size // PAGE_SIZE) * PAGE_SIZE


class _Slab:
    def __init__(self, size: int) -> None:
        self.fd = os.memfd_create("accelemu-ram") if hasattr(os, "memfd_create") else -1
        try:
            if self.fd >= 0:
                os.ftruncate(self.fd, size)
            self._map = mmap.mmap(self.fd, size)
        except OSError:
            self.close()
            raise
        self.data = np.frombuffer(self._map, np.uint8)
        self.used = 0
        self.live = 0

    def discard(self, offset: int, size: int) -> None:
        """Give the host its pages back, where it has a way to take them."""
        if hasattr(mmap, "MADV_REMOVE"):
            with contextlib.suppress(OSError):
                self._map.madvise(mmap.MADV_REMOVE, offset, size)

    def close(self) -> None:
        """The mapping itself stays for as long as any view of it does."""
        if self.fd >= 0:
            os.close(self.fd)
            self.fd = -1


class Pages:
    """A physically contiguous range, zeroed at first."""

    __slots__ = ("_slab", "address", "data", "offset", "size")

    def __init__(self, address: int, size: int, slab: _Slab) -> None:
        self.address = address
        self.size = size
        self.offset = slab.used
        """Where the bytes lie in `memfd`."""
        self.data: Bytes = slab.data[slab.used : slab.used + size]
        self._slab = slab

    @property
    def memfd(self) -> int:
        """The host's descriptor for the slab, or -1 if the host has no memfd."""
        return self._slab.fd


class Ram:
    """Up to `limit` bytes at a time, at physical addresses that rise from `base`."""

    def __init__(self, limit: int, base: int = RAM_BASE, faults: Injector | None = None) -> None:
        self.limit = limit
        self.used = 0
        self._faults = faults
        self._next_address = base
        self._ranges: SortedDict[int, Pages] = SortedDict()
        self._slabs: list[_Slab] = []

    def allocate(self, size: int) -> Pages:
        """At least `size` bytes, in whole pages, or ENOMEM."""
        assert size > 0
        size = page_align(size)
        if size > self.limit - self.used:
            raise OSError(errno.ENOMEM, f"{size} bytes wanted, {self.limit - self.used} free")
        if self._faults and self._faults.strike("failed-alloc"):
            raise OSError(errno.ENOMEM, f"{size} bytes wanted, and refused (injected)")
        slab = self._slab_with_room(size)
        pages = self._ranges[self._next_address] = Pages(self._next_address, size, slab)
        slab.used += _in_grains(size)
        slab.live += 1
        self._next_address += size
        self.used += size
        return pages

    def free(self, pages: Pages) -> None:
        del self._ranges[pages.address]
        self.used -= pages.size
        slab = pages._slab
        slab.discard(pages.offset, _in_grains(pages.size))
        slab.live -= 1
        if slab is not self._slabs[-1]:
            self._retire(slab)

    def find(self, address: int) -> Pages | None:
        """The allocated range that holds a physical address."""
        start = next(self._ranges.irange(maximum=address, reverse=True), None)
        if start is None or address >= start + self._ranges[start].size:
            return None
        return self._ranges[start]

    def view(self, address: int, size: int) -> Bytes | None:
        """The bytes at a physical address, or None unless one allocated range holds them all."""
        pages = self.find(address)
        if pages is None or address + size > pages.address + pages.size:
            return None
        return pages.data[address - pages.address : address - pages.address + size]

    def locate(self, data: Bytes) -> tuple[int, int] | None:
        """The memfd and offset at which a real process can map a view, if it is of this memory."""
        for slab in self._slabs:
            offset = data.ctypes.data - slab.data.ctypes.data
            if 0 <= offset < len(slab.data):
                return slab.fd, offset
        return None

    def close(self) -> None:
        """Power off. Views that users still hold keep their contents."""
        for slab in self._slabs:
            slab.close()

    def _slab_with_room(self, size: int) -> _Slab:
        slabs = self._slabs
        if not slabs or slabs[-1].used + size > len(slabs[-1].data):
            try:
                slabs.append(_Slab(max(_SLAB_SIZE, _in_grains(size))))
            except OSError as error:
                raise OSError(errno.ENOMEM, f"the host refused memory: {error.strerror}") from None
            if len(slabs) > 1:
                self._retire(slabs[-2])
        return slabs[-1]

    def _retire(self, slab: _Slab) -> None:
        if not slab.live:
            slab.close()
            self._slabs.remove(slab)


def _in_grains(size: int) -> int:
    return -(-size // _GRAIN) * _GRAIN
