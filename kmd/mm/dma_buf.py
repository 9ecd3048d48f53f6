"""dma-buf: a buffer as a file, which processes and devices share along with its reservation.

A buffer has one such file at a time, however often it is exported. So the first export decides
whether it can be mapped for writing, as in Linux.
"""

import errno
import os
from collections.abc import Iterator
from typing import Any

from accelemu.kmd.fence import unwrap
from accelemu.kmd.fence.sync_file import export_fence, import_fence
from accelemu.kmd.kernel import File, Ioctl, Kref, PollTable, Process
from accelemu.kmd.kernel.file import POLLIN, POLLOUT, by_request
from accelemu.kmd.mm.gem import GemObject
from accelemu.kmd.mm.resv import Usage
from accelemu.uapi import abi
from accelemu.uapi.structs import Bytes


class DmaBuf(File):
    def __init__(self, gem: GemObject, flags: int) -> None:
        gem.prepare_export()
        super().__init__(gem.kernel, flags)
        self.gem = gem.get()
        self._name = ""

    def __str__(self) -> str:
        return f"a dma-buf of {self.gem}"

    def release(self) -> None:
        self.gem.put()

    async def ioctl(self, caller: Process, request: int, address: int) -> None:
        if request in (abi.DMA_BUF_SET_NAME_A, abi.DMA_BUF_SET_NAME_B):
            self._set_name(caller, address)
        else:
            await super().ioctl(caller, request, address)

    def poll(self, events: int, table: PollTable) -> int:
        """Readable once the writers have finished, and writable once the readers have too."""
        ready = 0
        for event in (POLLIN, POLLOUT):
            if events & event:
                if fences := self.gem.resv.fences(Usage.to_wait_for(write=event == POLLOUT)):
                    table.watch_fence(fences[0])
                else:
                    ready |= event
                    self.gem.resv.observe(Usage.to_wait_for(write=event == POLLOUT))
        return ready

    def mmap(self, offset: int, size: int, *, shared: bool) -> tuple[Bytes, Kref]:
        if offset + size >= 2**64:
            raise OSError(errno.EOVERFLOW, "the range ends past the largest file offset")
        if offset + size > self.gem.size or not shared:
            raise OSError(errno.EINVAL, f"map within {self.gem.size} bytes, with MAP_SHARED")
        return self.gem.mmap(offset, size), self.gem

    def lseek(self, offset: int, whence: int) -> int:
        if offset or whence not in (os.SEEK_SET, os.SEEK_END):
            raise OSError(errno.EINVAL, "a dma-buf seeks only to its start or its end")
        return self.gem.size if whence == os.SEEK_END else 0

    def fdinfo(self) -> Iterator[tuple[str, object]]:
        yield "size", self.gem.size
        yield "count", self.refs
        yield "exp_name", self.gem.device.driver
        if self._name:
            yield "name", self._name

    def _set_name(self, caller: Process, address: int) -> None:
        name = bytearray()
        while (byte := caller.copy_from_user(address + len(name), 1)) != b"\0":
            name += byte
            if len(name) == abi.DMA_BUF_NAME_LEN:
                raise OSError(errno.EINVAL, "the name is too long")
        self._name = name.decode("latin-1")

    async def _sync(self, caller: Process, args: Any) -> None:
        write = _is_write(args.flags, abi.DMA_BUF_SYNC_VALID_FLAGS_MASK)
        if not args.flags & abi.DMA_BUF_SYNC_END:
            await self.gem.resv.wait(Usage.to_wait_for(write=write), caller)
            self.gem.sync_for_cpu()
        elif write:
            self.gem.sync_for_device()

    def _export_sync_file(self, caller: Process, args: Any) -> None:
        usage = Usage.to_wait_for(write=_is_write(args.flags, abi.DMA_BUF_SYNC_RW))
        args.fd = export_fence(caller, self.gem.resv.singleton(self.kernel.fences, usage))

    def _import_sync_file(self, caller: Process, args: Any) -> None:
        usage = Usage.to_record(write=_is_write(args.flags, abi.DMA_BUF_SYNC_RW))
        fence = import_fence(caller, args.fd)
        parts = list(unwrap(fence))
        if (probe := self.kernel.trace.probe) and parts != [fence]:
            probe.observe_ended([fence.mark])  # Points that have signalled are not among the parts.
        self.gem.resv.reserve(len(parts))
        for part in parts:
            self.gem.resv.add(part, usage)

    ioctls = by_request(
        Ioctl(abi.DMA_BUF_IOCTL_SYNC, _sync),
        Ioctl(abi.DMA_BUF_IOCTL_EXPORT_SYNC_FILE, _export_sync_file),
        Ioctl(abi.DMA_BUF_IOCTL_IMPORT_SYNC_FILE, _import_sync_file),
    )


def _is_write(flags: int, valid: int) -> bool:
    if flags & ~valid or not flags & abi.DMA_BUF_SYNC_RW:
        raise OSError(errno.EINVAL, f"flags {flags:#x} must have READ or WRITE, and no unknown bit")
    return bool(flags & abi.DMA_BUF_SYNC_WRITE)
