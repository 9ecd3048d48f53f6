"""What `mmap` checks, in Linux's order, and the anonymous memory that it makes."""

from __future__ import annotations

import errno
import mmap
from typing import TYPE_CHECKING

from accelemu.firmware.platform.ram import page_align
from accelemu.kmd.kernel.address_space import Vma
from accelemu.kmd.kernel.file import File
from accelemu.kmd.kernel.kref import Kref
from accelemu.uapi.structs import Bytes
from accelemu.uapi.syscalls import PAGE_SIZE, Mapping

if TYPE_CHECKING:
    from accelemu.kmd.kernel.kernel import Kernel
    from accelemu.kmd.kernel.process import Process

MAP_FIXED, MAP_LOCKED = 0x10, 0x2000


class AnonymousMemory(Kref):
    def __init__(self, kernel: Kernel, size: int) -> None:
        self.pages = kernel.ram.allocate(size)
        super().__init__(kernel)

    def release(self) -> None:
        self.kernel.ram.free(self.pages)


def do_mmap(
    caller: Process,
    file: File | None,
    *,
    address: int,
    length: int,
    prot: int,
    flags: int,
    offset: int,
) -> Mapping:
    """Map part of `file`, or fresh memory if that is None. `address` counts only with MAP_FIXED."""
    memory = caller.memory
    if length <= 0:
        raise OSError(errno.EINVAL, "the length must be positive")
    size = page_align(length)
    free_address = memory.choose_address(size)
    if not flags & MAP_FIXED:
        address = free_address
    elif address % PAGE_SIZE or not 0 < address <= memory.size - size:
        raise OSError(errno.EINVAL, f"cannot map at {address:#x}")
    if not flags & (mmap.MAP_SHARED | mmap.MAP_PRIVATE):
        raise OSError(errno.EINVAL, "give MAP_SHARED or MAP_PRIVATE")
    locked, limit = bool(flags & MAP_LOCKED), caller.memlock_limit
    if locked and limit is not None and not caller.privileged and memory.locked() + size > limit:
        raise OSError(errno.EAGAIN, f"RLIMIT_MEMLOCK is {limit} bytes")
    shared, write = bool(flags & mmap.MAP_SHARED), bool(prot & mmap.PROT_WRITE)

    def place(data: Bytes, *owners: Kref) -> Mapping:
        data = data[:]
        data.flags.writeable = write
        memory.map(Vma(address, data, owners, accessible=bool(prot), locked=locked))
        return Mapping(address, data[:length])

    if file is None:
        anonymous = AnonymousMemory(caller.kernel, size)
        mapping = place(anonymous.pages.data, anonymous)
        anonymous.put()
        return mapping
    if not file.readable or (shared and write and not file.writable):
        raise OSError(errno.EACCES, f"{file} was not opened for this access")
    data, owner = file.mmap(offset % 2**64, size, shared=shared)
    if write and not data.flags.writeable:
        raise OSError(errno.EPERM, f"{owner} can only be mapped for reading")
    mapping = place(data, owner, file)
    file.mapped(caller, owner, address)
    return mapping
