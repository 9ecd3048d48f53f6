"""One open file's memory: buffers that the device shares with the process, and the device heap."""

import errno
import mmap
from typing import Any, NamedTuple

import numpy as np

from accelemu.uapi.errors import InputError
from accelemu.uapi.structs import Bytes, Struct, abi, request_struct
from accelemu.uapi.syscalls import Mapping, Syscalls, drm_ioctl
from accelemu.umd.mapped import MappedBuffer

_HEAP_BYTES = 64 << 20
_PROT_NONE, _MAP_FIXED = 0, 0x10


class HeapBlock(NamedTuple):
    """A DEV buffer, which holds an overlay or control code."""

    handle: int
    address: int
    data: Bytes


class Memory:
    def __init__(self, process: Syscalls, fd: int) -> None:
        self.process = process
        self.fd = fd
        self.buffers: dict[int, Buffer] = {}
        self._reserved: Mapping | None = None

    async def ioctl(self, request: Any, **fields: object) -> Struct:
        if self.fd < 0:
            raise InputError("the device has been closed")
        return await drm_ioctl(self.process, self.fd, request, request_struct(request, fields))

    async def map_heap(self) -> None:
        """Firmware wants it on a 64 MiB boundary, so it goes inside a range of twice the size."""
        flags = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS
        self._reserved = await self.process.mmap(-1, 2 * _HEAP_BYTES, prot=_PROT_NONE, flags=flags)
        address = self._reserved.address + -self._reserved.address % _HEAP_BYTES
        info = await self._create(abi.AMDXDNA_BO_DEV_HEAP, _HEAP_BYTES)
        self._heap = await self.process.mmap(
            self.fd,
            _HEAP_BYTES,
            info.map_offset,
            flags=mmap.MAP_SHARED | _MAP_FIXED,
            address=address,
        )

    async def store(self, contents: bytes) -> HeapBlock:
        try:
            info = await self._create(abi.AMDXDNA_BO_DEV, len(contents))
        except OSError as error:
            if error.errno not in (errno.EAGAIN, errno.ENOSPC, errno.EINVAL):
                raise
            raise InputError(
                f"the heap has no room for an image of {len(contents):,} bytes"
            ) from None
        data = self._heap.data[info.vaddr - self._heap.address :][: len(contents)]
        data[:] = np.frombuffer(contents, np.uint8)
        block = HeapBlock(info.handle, info.xdna_addr, data)
        await self.sync(block.handle, len(contents), abi.SYNC_DIRECT_TO_DEVICE)
        return block

    async def allocate(self, kind: int, shape: tuple[int, ...], dtype: np.dtype[Any]) -> "Buffer":
        size = max(int(np.prod(shape)) * dtype.itemsize, 1)
        info = await self._create(kind, size)
        mapping = await self.process.mmap(self.fd, size, info.map_offset)
        self.buffers[info.handle] = Buffer(self, info.handle, mapping, shape, dtype)
        return self.buffers[info.handle]

    async def sync(self, handle: int, size: int, direction: int) -> None:
        request = abi.DRM_IOCTL_AMDXDNA_SYNC_BO
        await self.ioctl(request, handle=handle, direction=direction, size=size)

    async def release(self, handle: int) -> None:
        if self.fd >= 0:
            await self.ioctl(abi.DRM_IOCTL_GEM_CLOSE, handle=handle)

    async def unmap_all(self) -> None:
        """After the file is closed, which has ended every command."""
        self.fd = -1
        for buffer in list(self.buffers.values()):
            buffer.users.clear()
            await buffer.free()
        if self._reserved is not None:
            reserved, self._reserved = self._reserved, None
            await self.process.munmap(reserved)

    async def _create(self, kind: int, size: int) -> Struct:
        created = await self.ioctl(abi.DRM_IOCTL_AMDXDNA_CREATE_BO, type=kind, size=size)
        return await self.ioctl(abi.DRM_IOCTL_AMDXDNA_GET_BO_INFO, handle=created.handle)


class Buffer(MappedBuffer):
    """Make one with `device.buffer` or `device.upload`. The device uses the process's address."""

    def __init__(
        self,
        memory: Memory,
        handle: int,
        mapping: Mapping,
        shape: tuple[int, ...],
        dtype: np.dtype[Any],
    ) -> None:
        super().__init__(memory.process, handle, mapping.address, mapping, shape, dtype)
        self.memory = memory
        self.users: list[Any] = []
        """The commands that were given it, and are not known to have ended."""

    async def sync(self, *, for_device: bool) -> None:
        direction = abi.SYNC_DIRECT_TO_DEVICE if for_device else abi.SYNC_DIRECT_FROM_DEVICE
        await self.memory.sync(self.handle, self.array.nbytes, direction)

    async def free(self) -> None:
        memory = self.memory
        await memory.process.clock.gate()
        while self.users:
            await self.users[0].ended()
        if self._array is not None:
            self._array = None
            del memory.buffers[self.handle]
            await memory.process.munmap(self._mapping)
            await memory.release(self.handle)
