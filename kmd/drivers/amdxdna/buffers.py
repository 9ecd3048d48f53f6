"""The kinds of buffer (XDNA-8 to XDNA-15). The device knows a buffer by its process's address."""

from __future__ import annotations

import errno
from collections.abc import Sequence
from typing import TYPE_CHECKING

from accelemu.kmd.kernel import Process
from accelemu.kmd.kernel.address_space import Vma
from accelemu.kmd.mm.dma_buf import DmaBuf
from accelemu.kmd.mm.gem import GemObject
from accelemu.uapi import abi
from accelemu.uapi.structs import Bytes
from accelemu.uapi.syscalls import PAGE_SIZE

if TYPE_CHECKING:
    from accelemu.kmd.drm import Device


class Buffer(GemObject):
    """A SHARE or CMD buffer, or a heap."""

    def __init__(
        self, device: Device, size: int, kind: int, imported: DmaBuf | None = None
    ) -> None:
        super().__init__(device, size, imported=imported)
        self.kind = kind
        self._mappings: list[tuple[Process, int]] = []

    def add_mapping(self, process: Process, address: int) -> None:
        self._mappings = [each for each in self._mappings if self._is_live(*each)]
        self._mappings.append((process, address))

    def address_in(self, process: Process) -> int | None:
        """The start of its oldest mapping there that is still in place."""
        for owner, address in self._mappings:
            if owner is process and self._is_live(owner, address):
                return address
        return None

    def bytes_at(self, process: Process, address: int) -> Bytes | None:
        """Its bytes from an address at which `process` maps it, or has just unmapped it."""
        for owner, start in self._mappings:
            if owner is process and 0 <= address - start < self.size:
                return self.data[address - start :]
        return None

    def sync(self, offset: int, size: int) -> None:
        """Flush the CPU's cache, which writes dirty lines back and drops the rest (XDNA-14)."""
        if self.imported:
            raise OSError(errno.EOPNOTSUPP, f"{self} is imported: sync its dma-buf")
        if offset >= self.size or offset + size >= 2**64:
            raise OSError(errno.EINVAL, f"offset {offset} and size {size} do not fit {self}")
        end = min(offset + size, self.size)
        self.sync_for_device(offset, end)
        self.sync_for_cpu(offset, end)

    def _is_live(self, process: Process, address: int) -> bool:
        vma = process.memory.find(address)
        return vma is not None and vma.owners[0] is self


class _Borrowed(Buffer):
    """A buffer whose memory is another object's. The page that it owns is never touched."""

    def __init__(self, device: Device, size: int, kind: int) -> None:
        super().__init__(device, PAGE_SIZE, kind)
        self.size = size

    def prepare_export(self) -> None:
        raise OSError(errno.EOPNOTSUPP, "heap and user memory cannot be exported")


class DevBuffer(_Borrowed):
    """A piece of a file's heap, at the device address `address`."""

    def __init__(self, device: Device, size: int, address: int) -> None:
        super().__init__(device, size, abi.AMDXDNA_BO_DEV)
        self.address = address
        self.debugs: object = None
        """The context whose debug buffer it is."""


class UserBuffer(_Borrowed):
    """Pages that a process had already, which it pins and counts against its RLIMIT_MEMLOCK."""

    def __init__(self, device: Device, kind: int, owner: Process, pieces: Sequence[Vma]) -> None:
        super().__init__(device, sum(len(piece.data) for piece in pieces), kind)
        self.owner = owner
        self._pieces = pieces
        for piece in pieces:
            piece.owners[0].get()

    def bytes_at(self, process: Process, address: int) -> Bytes | None:
        for piece in self._pieces:
            if process is self.owner and piece.address <= address < piece.end:
                return piece.data[address - piece.address :]
        return super().bytes_at(process, address)

    @property
    def data(self) -> Bytes:
        if len(self._pieces) > 1:
            raise OSError(errno.EINVAL, f"{self} is in pieces: use the pages' own addresses")
        return self._pieces[0].data

    def mmap(self, offset: int, size: int) -> Bytes:
        return self.data[offset : offset + size]

    def sync(self, offset: int, size: int) -> None:
        raise OSError(errno.EOPNOTSUPP, f"{self} is the process's own memory")

    def free(self) -> None:
        for piece in self._pieces:
            piece.owners[0].put()
        super().free()


def pin_pages(process: Process, ranges: Sequence[tuple[int, int]], pinned: int) -> list[Vma]:
    """The mappings behind (address, length) pairs. The process has `pinned` bytes already."""
    if any(address % PAGE_SIZE or length % PAGE_SIZE for address, length in ranges):
        raise OSError(errno.EINVAL, "each address and length must be a multiple of the page size")
    total, limit = sum(length for _, length in ranges), process.memlock_limit
    if not total:
        raise OSError(errno.EINVAL, "a buffer cannot be empty")
    if limit is not None and not process.privileged and pinned + total > limit:
        raise OSError(errno.ENOMEM, f"pinning {total} bytes would pass RLIMIT_MEMLOCK, {limit}")
    process.prepare_to_pin(ranges)
    pieces = []
    for address, length in ranges:
        end = address + length
        while address < end:
            vma = process.memory.find(address)
            if vma is None or not (vma.accessible and vma.data.flags.writeable):
                raise OSError(errno.EFAULT, f"address {address:#x} is not mapped for writing")
            data = vma.data[address - vma.address : end - vma.address]
            pieces.append(vma._replace(address=address, data=data))
            address += len(data)
    return pieces


def device_bytes(vma: Vma, address: int) -> Bytes:
    """A mapping from `address` on as the device sees it, which is behind any CPU cache."""
    data, gem = vma.data[address - vma.address :], vma.owners[0]
    while isinstance(gem, GemObject) and gem.imported:
        gem = gem.imported.gem
    if not isinstance(gem, GemObject) or gem.coherent or isinstance(gem, UserBuffer):
        return data
    offset = data.ctypes.data - gem.mmap(0, gem.size).ctypes.data
    behind = gem.data[offset : offset + len(data)]
    behind.flags.writeable = data.flags.writeable
    return behind
