"""An open native device: one address space, and the buffers and streams that share it.

Several tasks may use one device. Each call first passes the clock's gate, and only then touches
shared state, so their order comes from the seed and not from Trio's shuffle.
"""

import json
import math
import os
from collections.abc import Awaitable, Mapping, Sequence
from typing import Any, NamedTuple, Self, SupportsBytes

import numpy as np
import numpy.typing as npt
import trio

from accelemu.uapi.errors import InputError, did_you_mean
from accelemu.uapi.structs import Struct, abi, ffi, request_struct
from accelemu.uapi.syscalls import PAGE_SIZE, Syscalls, drm_ioctl
from accelemu.umd.arrays import Array
from accelemu.umd.cmd.builder import CommandBuilder
from accelemu.umd.mapped import MappedDevice, checked_shape
from accelemu.umd.native.addresses import AddressAllocator
from accelemu.umd.native.buffer import Buffer
from accelemu.umd.native.stream import Stream
from accelemu.umd.native.timeline import Timeline

_PRIORITIES = ("low", "normal", "high", "realtime")
"""In the ABI's order. It says MEDIUM, as panthor does, where the scheduler and XDNA say normal."""
_CACHED_PROGRAMS = 256
_LISTED_MAPPINGS = 16


class Description(NamedTuple):
    """What DEV_QUERY tells of a device."""

    name: str
    family: str
    rings: tuple[str, ...]
    va_size: int
    figures: Mapping[str, Any]


async def describe(process: Syscalls, fd: int) -> Description:
    async def ask(kind: int, answer: Any, size: int) -> int:
        query = abi.drm_accelemu_dev_query(type=kind, size=size, pointer=answer)
        return int((await process.ioctl(fd, abi.DRM_IOCTL_ACCELEMU_DEV_QUERY, query)).size)

    info = abi.drm_accelemu_device_info()
    await ask(abi.DRM_ACCELEMU_DEV_QUERY_DEVICE_INFO, info, len(info.memory))
    figures = bytearray(await ask(abi.DRM_ACCELEMU_DEV_QUERY_PROFILE, 0, 0))
    await ask(abi.DRM_ACCELEMU_DEV_QUERY_PROFILE, figures, len(figures))
    name, family, *rings = (
        ffi.string(text).decode(errors="replace")
        for text in (info.name, info.family, *(ring.name for ring in info.rings))
    )
    return Description(
        name, family, tuple(rings[: info.ring_count]), info.va_size, json.loads(figures)
    )


def _measure(
    shape: int | tuple[int, ...], dtype: npt.DTypeLike
) -> tuple[tuple[int, ...], np.dtype[Any], int]:
    """A buffer's shape and type, checked, and its size in whole pages."""
    shape, dtype = checked_shape(shape, dtype)
    return shape, dtype, max(-(-math.prod(shape) * dtype.itemsize // PAGE_SIZE), 1) * PAGE_SIZE


class NativeDevice(MappedDevice[Buffer]):
    def __init__(self, process: Syscalls, fd: int, description: Description, vm: int) -> None:
        super().__init__(process, fd, description.name)
        self.figures = description.figures
        """The device's profile, by dotted key."""
        self.rings = description.rings
        self.coherent = bool(self.figures["host.coherent"])
        self.addresses = AddressAllocator(
            self.figures.get("dsp.map_bytes", description.va_size // 2)
        )
        self.buffers: dict[int, Buffer] = {}
        self.programs: dict[bytes, Buffer] = {}
        self.holding: dict[Stream, None] = {}
        """The streams that have jobs which the kernel does not have yet."""
        self._vm = vm
        self._submitting = False
        self._own_stream: Stream | None = None

    @classmethod
    async def open(cls, process: Syscalls, fd: int, description: Description) -> Self:
        create = abi.drm_accelemu_vm_create()
        await process.ioctl(fd, abi.DRM_IOCTL_ACCELEMU_VM_CREATE, create)
        return cls(process, fd, description, create.id)

    async def close(self) -> None:
        """Close the node and free every buffer. Jobs that have not started are cancelled."""
        await super().close()
        for buffer in list(self.buffers.values()):
            buffer.forget_uses()
            await buffer.free()

    async def buffer(self, shape: int | tuple[int, ...], dtype: npt.DTypeLike = np.uint8) -> Buffer:
        return await self._allocate(shape, dtype, charged=True)

    async def _allocate(
        self, shape: int | tuple[int, ...], dtype: npt.DTypeLike, *, charged: bool
    ) -> Buffer:
        shape, dtype, size = _measure(shape, dtype)
        await self.process.clock.gate()
        address = self.addresses.allocate(size, charged=charged)
        if address is None:
            raise InputError(self._explain_no_room(size))
        try:
            request = abi.DRM_IOCTL_ACCELEMU_BO_CREATE
            handle = (await self.ioctl(request, size=size, flags=abi.DRM_ACCELEMU_BO_VRAM)).handle
        except OSError:
            self.addresses.free(address)
            raise
        await self.bind(bo_handle=handle, va=address, size=size)
        offset = (await self.ioctl(abi.DRM_IOCTL_ACCELEMU_BO_MMAP_OFFSET, handle=handle)).offset
        mapping = await self.process.mmap(self.fd, size, offset)
        self.buffers[handle] = Buffer(self, handle, address, mapping, shape, dtype)
        return self.buffers[handle]

    async def import_buffer(
        self, fd: int, shape: int | tuple[int, ...], dtype: npt.DTypeLike = np.uint8
    ) -> Buffer:
        """The memory of a dma-buf, with no copy. The caller may close `fd` afterwards."""
        shape, dtype, size = _measure(shape, dtype)
        handle = (await self.ioctl(abi.DRM_IOCTL_PRIME_FD_TO_HANDLE, fd=fd)).handle
        if handle in self.buffers:
            raise InputError(f"this open device already has the buffer of descriptor {fd}")
        try:
            if size > (whole := await self.process.lseek(fd, 0, os.SEEK_END)):
                raise InputError(f"the dma-buf has {whole:,} bytes, too few for {shape} of {dtype}")
            mapping = await self.process.mmap(fd, size)
            if (address := self.addresses.allocate(size, charged=True)) is None:
                await self.process.munmap(mapping)
                raise InputError(self._explain_no_room(size))
        except (InputError, OSError):
            await self.ioctl(abi.DRM_IOCTL_GEM_CLOSE, handle=handle)
            raise
        await self.bind(bo_handle=handle, va=address, size=size)
        self.buffers[handle] = Buffer(self, handle, address, mapping, shape, dtype)
        return self.buffers[handle]

    async def stream(self, *, ring: str | None = None, priority: str = "normal") -> Stream:
        """A new context, on one of `rings`. Priorities above `normal` need a privileged process."""
        ring = ring or self.rings[0]
        for what, value, choices in (
            ("ring", ring, self.rings),
            ("priority", priority, _PRIORITIES),
        ):
            if value not in choices:
                raise InputError(f"unknown {what} '{value}'; {did_you_mean(value, choices)}")
        group = await self.ioctl(
            abi.DRM_IOCTL_ACCELEMU_GROUP_CREATE,
            queues=[abi.drm_accelemu_queue_create(ring=self.rings.index(ring))],
            priority=_PRIORITIES.index(priority),
            vm_id=self._vm,
        )
        return Stream(self, group.group_handle, await self.timeline())

    async def timeline(self) -> Timeline:
        return Timeline(self, (await self.ioctl(abi.DRM_IOCTL_SYNCOBJ_CREATE)).handle)

    async def noop(self, jobs: int = 1) -> None:
        cb, stream = CommandBuilder(), await self._operator_stream()
        cb.nop()
        code = bytes(cb)
        for _ in range(jobs):
            await stream.launch(code, name="noop")
        await stream.synchronize()

    # The rest serves buffers, streams and the family's operators.

    def ioctl(self, request: Any, **fields: object) -> Awaitable[Struct]:
        return drm_ioctl(self.process, self.fd, request, request_struct(request, fields))

    async def bind(self, **fields: int) -> None:
        op = abi.drm_accelemu_vm_bind_op(**fields)
        await self.ioctl(abi.DRM_IOCTL_ACCELEMU_VM_BIND, vm_id=self._vm, ops=[op])

    async def load(self, code: bytes) -> Buffer:
        """Put a command buffer in device memory, where it stays for later launches."""
        if not code or len(code) % 8:
            raise InputError(f"a command buffer has a multiple of 8 bytes, not {len(code)}")
        if len(self.programs) >= _CACHED_PROGRAMS:
            for old_code, old in list(self.programs.items())[: _CACHED_PROGRAMS // 2]:
                if old.idle and self.programs.get(old_code) is old:
                    del self.programs[old_code]
                    await old.free()
        program = await self._allocate(len(code), np.uint8, charged=False)
        program.array[:] = np.frombuffer(code, np.uint8)
        if not self.coherent:
            await program.sync(for_device=True)
        self.programs[code] = program
        return program

    def _explain_no_room(self, size: int) -> str:
        """With the largest mappings, and who holds each."""
        programs = set(self.programs.values())
        held = [buffer for buffer in self.buffers.values() if buffer not in programs]
        held.sort(key=lambda buffer: -buffer.mapped_bytes)
        lines = [
            f"no room for a buffer of {size / 2**20:,.0f} MiB: a client of {self.name} can map "
            f"{self.addresses.size / 2**20:,.0f} MiB in all",
            *(buffer.describe_mapping() for buffer in held[:_LISTED_MAPPINGS]),
        ]
        if len(held) > _LISTED_MAPPINGS:
            lines.append(f"and {len(held) - _LISTED_MAPPINGS:,} more")
        leaked = any(not buffer.on_host for buffer in held)
        if leaked:
            lines.append("`unmap` drops only the host's mapping; `free` drops the device's too")
        message = "\n  ".join(lines)
        if leaked and (probe := self.process.trace.probe):
            probe.report("leaked-mapping", message)
        return message

    async def submit_ready(self) -> None:
        """Give the kernel every held job whose waits have fences, including those it thus frees."""
        if self._submitting:
            return  # Another task is at it, and goes on until nothing more can be submitted.
        self._submitting = True
        try:
            while self.holding and (stream := self._first_ready()):
                await stream.submit_next()
        except trio.Cancelled:
            self._submitting = False
            with trio.CancelScope(shield=True):  # Other tasks' jobs may be counting on this one.
                await self.submit_ready()
            raise
        finally:
            self._submitting = False

    def _first_ready(self) -> Stream | None:
        for stream in self.holding:
            if stream.ready:
                return stream
        return None

    async def compute(
        self,
        commands: SupportsBytes,
        name: str,
        shape: tuple[int, ...],
        dtype: npt.DTypeLike,
        inputs: Sequence[Array],
    ) -> Array:
        """Run one job whose launch arguments are a new result, and then copies of `inputs`."""
        buffers: list[Buffer] = []
        try:
            buffers.append(await self.buffer(shape, dtype))
            for array in inputs:
                buffers.append(await self.upload(array))
            await (await self._operator_stream()).run(commands, *buffers, name=name)
            return buffers[0].array.copy()
        finally:
            for buffer in buffers:
                await buffer.free()

    async def _operator_stream(self) -> Stream:
        """A stream that has failed is replaced, so that the next operator works."""
        if self._own_stream is None or self._own_stream.dead:
            old, self._own_stream = self._own_stream, None
            if old is not None:
                await old.close()
            self._own_stream = await self.stream()
        return self._own_stream
