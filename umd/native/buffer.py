"""A native device's buffer: a GEM object, mapped into the process and bound in the GPUVM."""

import os
from typing import TYPE_CHECKING, Any

import numpy as np

from accelemu.uapi.errors import InputError
from accelemu.uapi.probe import user_line
from accelemu.uapi.structs import abi
from accelemu.uapi.syscalls import Mapping
from accelemu.umd.arrays import Array
from accelemu.umd.mapped import MappedBuffer

if TYPE_CHECKING:
    from accelemu.umd.native.device import NativeDevice
    from accelemu.umd.native.stream import Event, Stream


class Buffer(MappedBuffer):
    """Make one with `device.buffer` or `device.upload`."""

    def __init__(
        self,
        device: "NativeDevice",
        handle: int,
        address: int,
        mapping: Mapping,
        shape: tuple[int, ...],
        dtype: np.dtype[Any],
    ) -> None:
        super().__init__(device.process, handle, address, mapping, shape, dtype)
        self.device = device
        self._last_use: dict[Stream, Event] = {}
        self.on_host = True
        """Whether the host has it mapped."""
        self.mapped_bytes: int = mapping.data.size
        self._line = user_line()

    @property
    def array(self) -> Array:
        if self._array is not None and not self.on_host:
            raise InputError("the buffer has been unmapped from the host")
        return super().array

    def describe_mapping(self) -> str:
        holders = "the host and the device" if self.on_host else "the device alone"
        made = f", made at {self._line}" if self._line else ""
        return f"{self.mapped_bytes / 2**20:,.1f} MiB at {self.address:#x}{made}: held by {holders}"

    async def export(self) -> int:
        """A new dma-buf descriptor for this memory, for another device's `import_buffer`."""
        if self._array is None:
            raise InputError("the buffer has been freed")
        request = abi.DRM_IOCTL_PRIME_HANDLE_TO_FD
        return int((await self.device.ioctl(request, handle=self.handle, flags=os.O_RDWR)).fd)

    async def unmap(self) -> None:
        """Drop the host's mapping. The device keeps its own, and its addresses, until `free`."""
        await self.device.process.clock.gate()
        if self.on_host:
            self.on_host = False
            await self.device.process.munmap(self._mapping)

    async def free(self) -> None:
        device, process = self.device, self.device.process
        await process.clock.gate()
        if self._array is None:
            return
        while self._last_use:
            stream, event = next(iter(self._last_use.items()))
            await event.ended()
            if self._last_use.get(stream) is event:
                del self._last_use[stream]
        if self._array is None:  # Another task freed it meanwhile.
            return
        self._array = None
        device.buffers.pop(self.handle)
        if self.on_host:
            self.on_host = False
            await process.munmap(self._mapping)
        if device.fd >= 0:
            unmap = abi.DRM_ACCELEMU_VM_BIND_OP_TYPE_UNMAP
            await device.bind(flags=unmap, va=self.address, size=self._mapping.data.size)
            device.addresses.free(self.address)
            await device.ioctl(abi.DRM_IOCTL_GEM_CLOSE, handle=self.handle)

    @property
    def idle(self) -> bool:
        """Whether every job that was given it is known to have ended."""
        return all(event.value <= stream.finished for stream, event in self._last_use.items())

    def note_use(self, event: "Event") -> None:
        self._last_use[event.stream] = event

    def forget_uses(self) -> None:
        self._last_use.clear()

    async def sync(self, *, for_device: bool) -> None:
        if self._array is None:
            return
        process, fd = self.device.process, await self.export()
        edge = abi.DMA_BUF_SYNC_END if for_device else abi.DMA_BUF_SYNC_START
        sync = abi.dma_buf_sync(flags=edge | abi.DMA_BUF_SYNC_RW)
        await process.ioctl(fd, abi.DMA_BUF_IOCTL_SYNC, sync)
        await process.close(fd)
