"""`drm_file`: one client of a device, with its handles, and the dispatch of its ioctls."""

from __future__ import annotations

import errno
import os
from collections.abc import Iterator
from typing import TYPE_CHECKING

from accelemu.firmware.sim import WaitQueue
from accelemu.kmd.drm.fdinfo import memory_stats
from accelemu.kmd.fence.syncobj import Syncobj
from accelemu.kmd.kernel import File, Idr, Kref, PollTable, Process
from accelemu.kmd.mm.dma_buf import DmaBuf
from accelemu.kmd.mm.gem import GemObject
from accelemu.uapi import abi
from accelemu.uapi.headers import IOC_READ, IOC_WRITE
from accelemu.uapi.structs import Bytes, ffi
from accelemu.uapi.trace.kernel import DrmOpen, DrmRelease

if TYPE_CHECKING:
    from accelemu.kmd.drm.device import Device

_DRM_IOCTL_BASE: int = abi.DRM_IOCTL_BASE


class DrmFile(File):
    """`file.buffers[handle]` and `file.syncobjs[handle]` lend the object, or raise ENOENT.

    A driver's subclass may override `flush`, `postclose`, `fdinfo` and `show_state`.
    """

    def __init__(self, device: Device, opener: Process, flags: int) -> None:
        super().__init__(device.kernel, flags)
        self.device = device
        self.opener = opener
        self.render = False
        self.client_id = device.kernel.next_id("client")
        self.client_name = ""
        self.buffers: Idr[GemObject] = Idr("buffer handle")
        self.syncobjs: Idr[Syncobj] = Idr("syncobj handle")
        self._handles: dict[GemObject, int] = {}
        """A file never has two handles to one object."""
        self._prime_handles: dict[DmaBuf, int] = {}
        device.files[self] = None
        if self.kernel.trace.on:
            self.kernel.trace.emit(DrmOpen(self.client_id, opener.pid, device.name))

    def __str__(self) -> str:
        return f"client {self.client_id} of {self.device}, opened by {self.opener}"

    async def ioctl(self, caller: Process, request: int, address: int) -> None:
        """Only the number chooses the handler. Size and direction say what is copied."""
        device = self.device
        if device.dead:
            state = "wedged" if device.dead == errno.EIO else "unplugged"
            raise OSError(device.dead, f"{device} is {state}")
        if request >> 8 & 0xFF != _DRM_IOCTL_BASE:
            raise OSError(errno.ENOTTY, "not a DRM ioctl")
        entry = device.table.get(request & 0xFF)
        if entry is None:
            raise OSError(errno.EINVAL, f"{device.driver} has no such ioctl")
        size = request >> 16 & 0x3FFF
        direction = request >> 30 & entry.fields.direction
        data = caller.copy_from_user(address, size) if direction & IOC_WRITE else bytearray(size)
        if size < entry.fields.size:
            data += bytes(entry.fields.size - size)
        try:
            if entry.primary_only and self.render:
                raise OSError(errno.EACCES, "a render node refuses this ioctl")
            result = entry.handler(self, caller, ffi.from_buffer(entry.pointer, data))
            if entry.blocks:
                await result
        finally:
            if direction & IOC_READ:  # Even after a failure, and a fault here replaces that.
                caller.copy_to_user(address, data[:size])

    def add_buffer(self, gem: GemObject) -> int:
        """Give `gem` a handle, which takes over the caller's reference even on failure."""
        try:
            handle = self._handles[gem] = self.buffers.add(gem)
        except OSError:
            gem.put()
            raise
        gem.handle_count += 1
        return handle

    def close_buffer(self, handle: int) -> None:
        gem = self.buffers.remove(handle, errno.EINVAL)
        del self._handles[gem]
        gem.handle_count -= 1
        if dma_buf := gem.dma_buf:
            self._prime_handles.pop(dma_buf, None)
            if not gem.handle_count:
                gem.dma_buf = None
                dma_buf.put()
        gem.put()

    def export_buffer(self, handle: int, flags: int) -> DmaBuf:
        """A new reference to the buffer's dma-buf."""
        gem = self.buffers[handle]
        if gem.dma_buf is None:
            gem.dma_buf = DmaBuf(gem, flags)
        self._prime_handles[gem.dma_buf] = handle
        return gem.dma_buf.get()

    def import_buffer(self, dma_buf: DmaBuf) -> int:
        """The handle that this file has for the buffer, made now if need be."""
        if dma_buf not in self._prime_handles:
            ours = dma_buf.gem.device is self.device
            gem = dma_buf.gem.get() if ours else self.device.import_buffer(dma_buf)
            self._prime_handles[dma_buf] = self.add_buffer(gem)
            gem.dma_buf = gem.dma_buf or dma_buf.get()
        return self._prime_handles[dma_buf]

    def add_syncobj(self, syncobj: Syncobj) -> int:
        """Give `syncobj` a handle, which takes over the caller's reference even on failure."""
        try:
            return self.syncobjs.add(syncobj)
        except OSError:
            syncobj.put()
            raise

    def mmap(self, offset: int, size: int, *, shared: bool) -> tuple[Bytes, Kref]:
        if self.device.dead == errno.ENODEV:
            raise OSError(errno.ENODEV, f"{self.device} is unplugged")
        gem = self.device.mmap_offsets.owners.get(offset)
        if gem is None or size > gem.size:
            raise OSError(errno.EINVAL, f"no buffer of {size} bytes starts at offset {offset:#x}")
        if gem not in self._handles:
            raise OSError(errno.EACCES, f"this file has no handle to {gem}")
        if not shared:
            raise OSError(errno.EINVAL, "a buffer must be mapped with MAP_SHARED")
        return gem.mmap(0, size), gem

    def poll(self, events: int, table: PollTable) -> int:
        return 0

    def lseek(self, offset: int, whence: int) -> int:
        return 0

    async def read(self, caller: Process, count: int) -> bytes:
        """Only a display has events to read."""
        while not self.flags & os.O_NONBLOCK:
            await caller.sleep_on(WaitQueue(self.kernel.sim), "a DRM event, which never comes")
        raise OSError(errno.EAGAIN, "there is no DRM event")

    def release(self) -> None:
        for syncobj in self.syncobjs.drain():
            syncobj.put()
        for handle in sorted(self._handles.values()):
            self.close_buffer(handle)
        self.postclose()
        del self.device.files[self]
        if self.kernel.trace.on:
            self.kernel.trace.emit(DrmRelease(self.client_id))

    def postclose(self) -> None:
        """The handles are closed: drop whatever else the driver keeps for this client."""

    def fdinfo(self) -> Iterator[tuple[str, object]]:
        yield "drm-driver", self.device.driver
        yield "drm-client-id", self.client_id
        if self.device.pci_address:
            yield "drm-pdev", self.device.pci_address
        if self.client_name:
            yield "drm-client-name", self.client_name
        yield from memory_stats(self.buffers.values())

    def show_state(self) -> Iterator[str]:
        """Lines for the dump."""
        for handle, gem in sorted(self.buffers.items()):
            shared = ", shared" if gem.shared else ""
            yield f"handle {handle}: {gem}, {gem.size} bytes in {gem.region}{shared}"
            for fence, usage in gem.resv.entries:
                if not fence.signaled:
                    yield f"  {usage.name}: {fence}"
        for handle, syncobj in sorted(self.syncobjs.items()):
            if submitted := syncobj.query(last_submitted=True):
                state = f"at point {syncobj.query()} of {submitted}"
            elif syncobj.fence is None:
                state = "empty"
            else:
                state = f"{syncobj.fence}, status {syncobj.fence.status}"
            yield f"handle {handle}: {syncobj}, {state}"
