"""A file's device heap (XDNA-9, XDNA-10): the only memory that the firmware itself can address."""

import errno
from collections.abc import Iterator

from accelemu.firmware.platform.ram import page_align
from accelemu.kmd.drivers.amdxdna.buffers import Buffer
from accelemu.kmd.kernel import Process
from accelemu.kmd.mm.mmap_offsets import MmapOffsets
from accelemu.uapi import abi
from accelemu.uapi.structs import Bytes

BASE: int = abi.AIE2_HEAP_BASE
CHUNK: int = abi.AIE2_HEAP_CHUNK
_ALIGNMENT: int = 1 << abi.AIE2_HEAP_SHIFT


class Heap:
    """DEV_HEAP buffers end to end from `BASE`, in a window of `limit` bytes."""

    def __init__(self, process: Process, limit: int) -> None:
        self.parts: list[Buffer] = []
        self.usage = 0
        self.reach = 0
        """How many parts have ever held a buffer. Each context must be told of those."""
        self._process = process
        self._limit = limit
        self._ranges: MmapOffsets[int] = MmapOffsets(BASE, limit)
        self._mapped_at: dict[Buffer, int] = {}

    @property
    def size(self) -> int:
        return sum(part.size for part in self.parts)

    def check_growth(self, size: int) -> None:
        if not size or size % CHUNK:
            raise OSError(errno.EINVAL, f"a heap is a multiple of 64 MiB, and {size} is not")
        if self.size + size > self._limit:
            raise OSError(errno.ENOSPC, f"a file's heaps can total {self._limit >> 20} MiB")

    def allocate(self, size: int) -> tuple[int, int]:
        """The address of a new range, and how many parts the heap needs up to its end."""
        size = page_align(size)
        if not 0 < size <= self._limit:
            raise OSError(errno.EINVAL, f"a DEV buffer has 1 to {self._limit} bytes, not {size}")
        try:
            address = self._ranges.add(size, _rounded(size))
        except OSError:
            raise OSError(errno.ENOSPC, f"the heap has no hole of {size} bytes") from None
        self.usage += size
        try:
            return address, self._parts_behind(address, size)
        except OSError:
            self.free(address)
            raise

    def free(self, address: int) -> None:
        size = self._ranges.owners[address]
        self._ranges.remove(address, _rounded(size))
        self.usage -= size

    def chunks(self, parts: int) -> list[int]:
        """The process's address for each 64 MiB of the first `parts`."""
        return [
            self._mapped_at[part] + offset
            for part in self.parts[:parts]
            for offset in range(0, part.size, CHUNK)
        ]

    def address_of(self, part: Buffer) -> int:
        return next(start for start, each in self._spans() if each is part)

    def user_address(self, address: int) -> int | None:
        start, part = self._part_at(address)
        mapped = part.address_in(self._process)
        return None if mapped is None else mapped + address - start

    def view(self, address: int, size: int) -> Bytes:
        start, part = self._part_at(address)
        return part.data[address - start :][:size]

    def sync(self, address: int, size: int) -> None:
        for start, part in self._spans():
            first, end = max(address, start), min(address + size, start + part.size)
            if first < end:
                part.sync(first - start, end - first)

    def _spans(self) -> Iterator[tuple[int, Buffer]]:
        start = BASE
        for part in self.parts:
            yield start, part
            start += part.size

    def _part_at(self, address: int) -> tuple[int, Buffer]:
        return next(span for span in self._spans() if address < span[0] + span[1].size)

    def _parts_behind(self, address: int, size: int) -> int:
        expected = None
        for count, (start, part) in enumerate(self._spans(), 1):
            mapped = part.address_in(self._process)
            if mapped is None:
                raise OSError(errno.EAGAIN, f"the heap at {start:#x} has not been mapped")
            if address < start and mapped != expected:
                raise OSError(errno.EINVAL, "it would span heaps whose mappings are not adjacent")
            self._mapped_at[part], expected = mapped, mapped + part.size
            if address + size <= start + part.size:
                return count
        raise OSError(errno.EAGAIN, f"the heap has {self.size >> 20} MiB, and needs more")


def _rounded(size: int) -> int:
    return -(-size // _ALIGNMENT) * _ALIGNMENT
