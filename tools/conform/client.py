"""One open DRM file with the core's ioctls as methods, so that a case reads as its rule does."""

import errno
import select
from collections.abc import Awaitable, Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from accelemu.tools.conform.case import Skip
from accelemu.uapi import Mapping, Struct, Syscalls, abi
from accelemu.uapi.clock import NS
from accelemu.uapi.structs import ffi

ALL: int = abi.DRM_SYNCOBJ_WAIT_FLAGS_WAIT_ALL
FOR_SUBMIT: int = abi.DRM_SYNCOBJ_WAIT_FLAGS_WAIT_FOR_SUBMIT
AVAILABLE: int = abi.DRM_SYNCOBJ_WAIT_FLAGS_WAIT_AVAILABLE
DEADLINE: int = abi.DRM_SYNCOBJ_WAIT_FLAGS_WAIT_DEADLINE
READ: int = abi.DMA_BUF_SYNC_READ
WRITE: int = abi.DMA_BUF_SYNC_WRITE
END: int = abi.DMA_BUF_SYNC_END


class Buffer(NamedTuple):
    handle: int
    size: int
    offset: int
    """For `mmap` on the device."""


class Client:
    """`sys` is the process. Durations are picoseconds."""

    def __init__(self, process: Syscalls, fd: int) -> None:
        self.sys = process
        self.fd = fd

    async def call(self, request: Any, fd: int | None = None, /, **fields: Any) -> Struct:
        """Make `request` on the device, or on `fd`, with the structure that its header names."""
        struct: Struct = getattr(abi, request.ctype.removeprefix("struct "))(**fields)
        return await self.sys.ioctl(self.fd if fd is None else fd, request, struct)

    async def close(self) -> None:
        await self.sys.close(self.fd)

    async def driver(self) -> str:
        name = bytearray(64)
        version = await self.call(abi.DRM_IOCTL_VERSION, name=name, name_len=len(name))
        return name[: version.name_len].decode()

    async def capability(self, which: int) -> int:
        return int((await self.call(abi.DRM_IOCTL_GET_CAP, capability=which)).value)

    async def fdinfo(self, fd: int | None = None) -> dict[str, str]:
        text = await self.read_file(f"/proc/self/fdinfo/{self.fd if fd is None else fd}")
        return dict(line.split(":\t", 1) for line in text.splitlines())

    async def read_file(self, path: str) -> str:
        fd, text = await self.sys.open(path, 0), b""
        while chunk := await self.sys.read(fd, 4096):
            text += chunk
        await self.sys.close(fd)
        return text.decode()

    async def ready(self, fd: int, events: int = select.POLLIN, timeout_ms: int = 0) -> int:
        """Which of `events` hold."""
        return (await self.sys.poll({fd: events}, timeout_ms)).get(fd, 0)

    # Sync objects.

    async def create_syncobj(self, *, signaled: bool = False) -> int:
        return int((await self.call(abi.DRM_IOCTL_SYNCOBJ_CREATE, flags=int(signaled))).handle)

    async def destroy_syncobj(self, handle: int) -> None:
        await self.call(abi.DRM_IOCTL_SYNCOBJ_DESTROY, handle=handle)

    async def wait(
        self,
        handles: Sequence[int],
        points: Sequence[int] | None = None,
        *,
        flags: int = 0,
        timeout: int = 0,
        deadline_ns: int = 0,
    ) -> int:
        """Wait up to `timeout` from now, and return `first_signaled`."""
        fields = {
            "handles": np.array(handles, np.uint32),
            "count_handles": len(handles),
            "flags": flags,
            "timeout_nsec": (self.sys.clock.now + timeout) // NS if timeout else 0,
            "deadline_nsec": deadline_ns,
        }
        if points is None:
            return int((await self.call(abi.DRM_IOCTL_SYNCOBJ_WAIT, **fields)).first_signaled)
        fields["points"] = np.array(points, np.uint64)
        return int((await self.call(abi.DRM_IOCTL_SYNCOBJ_TIMELINE_WAIT, **fields)).first_signaled)

    async def is_signaled(self, handle: int, point: int = 0) -> bool:
        try:
            await self.wait([handle], [point])
        except OSError as error:
            if error.errno != errno.ETIME:
                raise
            return False
        return True

    async def signal(self, handle: int, point: int = 0) -> None:
        fields = {"handles": np.array([handle], np.uint32), "count_handles": 1}
        if point:
            points = np.array([point], np.uint64)
            await self.call(abi.DRM_IOCTL_SYNCOBJ_TIMELINE_SIGNAL, points=points, **fields)
        else:
            await self.call(abi.DRM_IOCTL_SYNCOBJ_SIGNAL, **fields)

    async def reset(self, handle: int) -> None:
        handles = np.array([handle], np.uint32)
        await self.call(abi.DRM_IOCTL_SYNCOBJ_RESET, handles=handles, count_handles=1)

    async def query(self, handle: int, *, last_submitted: bool = False) -> int:
        points = np.zeros(1, np.uint64)
        await self.call(
            abi.DRM_IOCTL_SYNCOBJ_QUERY,
            handles=np.array([handle], np.uint32),
            points=points,
            count_handles=1,
            flags=int(last_submitted),
        )
        return int(points[0])

    async def transfer(
        self, source: int, source_point: int, target: int, target_point: int, flags: int = 0
    ) -> None:
        await self.call(
            abi.DRM_IOCTL_SYNCOBJ_TRANSFER,
            src_handle=source,
            src_point=source_point,
            dst_handle=target,
            dst_point=target_point,
            flags=flags,
        )

    async def export_fence(self, handle: int, point: int = 0) -> int:
        """A sync file of the object's fence, or of one point's."""
        if not point:
            export = await self.call(abi.DRM_IOCTL_SYNCOBJ_HANDLE_TO_FD, handle=handle, flags=1)
            return int(export.fd)
        binary = await self.create_syncobj()
        await self.transfer(handle, point, binary, 0)
        sync_file = await self.export_fence(binary)
        await self.destroy_syncobj(binary)
        return sync_file

    async def import_fence(self, sync_file: int, handle: int = 0, point: int = 0) -> int:
        """Put a sync file's fence in an object, a new one by default, and return its handle."""
        binary = handle if handle and not point else await self.create_syncobj()
        await self.call(abi.DRM_IOCTL_SYNCOBJ_FD_TO_HANDLE, handle=binary, fd=sync_file, flags=1)
        if not point:
            return binary
        handle = handle or await self.create_syncobj()
        await self.transfer(binary, 0, handle, point)
        await self.destroy_syncobj(binary)
        return handle

    # Sync files.

    async def status(self, sync_file: int) -> int:
        """0 while pending, 1 after success, or the negative errno."""
        return int((await self.call(abi.SYNC_IOC_FILE_INFO, sync_file)).status)

    async def fences(self, sync_file: int) -> list[Struct]:
        """A `sync_fence_info` for each fence in the file."""
        count = (await self.call(abi.SYNC_IOC_FILE_INFO, sync_file)).num_fences
        infos = [abi.sync_fence_info() for _ in range(count)]
        await self.call(abi.SYNC_IOC_FILE_INFO, sync_file, num_fences=count, sync_fence_info=infos)
        return infos

    async def merge(self, first: int, second: int) -> int:
        return int((await self.call(abi.SYNC_IOC_MERGE, first, fd2=second)).fence)

    # Buffers.

    async def create_buffer(self, size: int = 4096) -> Buffer:
        """A mappable buffer, made in the driver's own way. Skips the case if that is unknown."""
        return await _BUFFER_MAKERS.get(await self.driver(), _create_dumb)(self, size)

    async def map(self, buffer: Buffer) -> Mapping:
        return await self.sys.mmap(self.fd, buffer.size, buffer.offset)

    async def close_buffer(self, handle: int) -> None:
        await self.call(abi.DRM_IOCTL_GEM_CLOSE, handle=handle)

    async def export_buffer(self, handle: int, flags: int = abi.DRM_RDWR) -> int:
        export = await self.call(abi.DRM_IOCTL_PRIME_HANDLE_TO_FD, handle=handle, flags=flags)
        return int(export.fd)

    async def import_buffer(self, dma_buf: int) -> int:
        return int((await self.call(abi.DRM_IOCTL_PRIME_FD_TO_HANDLE, fd=dma_buf)).handle)

    async def create_dma_buf(self, size: int = 4096) -> int:
        return await self.export_buffer((await self.create_buffer(size)).handle)

    async def sync(self, dma_buf: int, flags: int) -> None:
        await self.call(abi.DMA_BUF_IOCTL_SYNC, dma_buf, flags=flags)

    async def implicit_fence(self, dma_buf: int, flags: int) -> int:
        """A sync file of what a new reader or writer must wait for."""
        return int((await self.call(abi.DMA_BUF_IOCTL_EXPORT_SYNC_FILE, dma_buf, flags=flags)).fd)

    async def add_implicit_fence(self, dma_buf: int, sync_file: int, flags: int) -> None:
        await self.call(abi.DMA_BUF_IOCTL_IMPORT_SYNC_FILE, dma_buf, flags=flags, fd=sync_file)


def text(field: Any) -> str:
    """A `char[N]` field as a string."""
    return bytes(ffi.string(field)).decode()


async def _create_dumb(client: Client, size: int) -> Buffer:
    try:
        dumb = await client.call(abi.DRM_IOCTL_MODE_CREATE_DUMB, width=size // 4, height=1, bpp=32)
    except OSError as error:
        if error.errno in (errno.EACCES, errno.ENOSYS, errno.EOPNOTSUPP):
            raise Skip("no known way to make a buffer on this node") from None
        raise
    where = await client.call(abi.DRM_IOCTL_MODE_MAP_DUMB, handle=dumb.handle)
    return Buffer(dumb.handle, dumb.size, where.offset)


async def _create_native(client: Client, size: int) -> Buffer:
    made = await client.call(abi.DRM_IOCTL_ACCELEMU_BO_CREATE, size=size)
    where = await client.call(abi.DRM_IOCTL_ACCELEMU_BO_MMAP_OFFSET, handle=made.handle)
    return Buffer(made.handle, made.size, where.offset)


async def _create_amdxdna(client: Client, size: int) -> Buffer:
    made = await client.call(abi.DRM_IOCTL_AMDXDNA_CREATE_BO, size=size, type=abi.AMDXDNA_BO_SHARE)
    where = await client.call(abi.DRM_IOCTL_AMDXDNA_GET_BO_INFO, handle=made.handle)
    return Buffer(made.handle, -(-size // 4096) * 4096, where.map_offset)


async def _create_qaic(client: Client, size: int) -> Buffer:
    made = await client.call(abi.DRM_IOCTL_QAIC_CREATE_BO, size=size)
    where = await client.call(abi.DRM_IOCTL_QAIC_MMAP_BO, handle=made.handle)
    return Buffer(made.handle, -(-size // 4096) * 4096, where.offset)


_BUFFER_MAKERS: dict[str, Callable[[Client, int], Awaitable[Buffer]]] = {
    "accelemu": _create_native,
    "amdxdna_accel_driver": _create_amdxdna,
    "qaic": _create_qaic,
}
