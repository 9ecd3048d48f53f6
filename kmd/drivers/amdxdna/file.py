"""One open file: its heap, its contexts, its PASID, and what closing it does (XDNA-2, XDNA-22)."""

from __future__ import annotations

import errno
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from accelemu.firmware.platform.xdna import Feature
from accelemu.kmd.drivers.amdxdna.buffers import Buffer, DevBuffer, device_bytes
from accelemu.kmd.drivers.amdxdna.context import HwContext
from accelemu.kmd.drivers.amdxdna.heap import Heap
from accelemu.kmd.drm import DrmFile
from accelemu.kmd.drm.fdinfo import format_size
from accelemu.kmd.kernel import Kref, Process
from accelemu.uapi import abi
from accelemu.uapi.structs import Bytes

if TYPE_CHECKING:
    from accelemu.kmd.drivers.amdxdna.device import AmdxdnaDevice

_MAX_HANDLE = 255
_FIRST_MAP_OFFSET = 1 << 32


class AmdxdnaFile(DrmFile):
    device: AmdxdnaDevice

    def __init__(self, device: AmdxdnaDevice, opener: Process, flags: int) -> None:
        self.pasid = device.pasids.bind(self._translate)
        super().__init__(device, opener, flags)
        self.heap = Heap(opener, device.chip.max_heap)
        self.contexts: dict[int, HwContext] = {}
        """By handle. One that is being destroyed stays here until it holds nothing."""
        self._last_handle = 0
        device.clients.append(self)

    # Handles.

    def buffer(self, handle: int) -> Buffer:
        buffer = self.buffers[handle]
        assert isinstance(buffer, Buffer)
        return buffer

    def command_buffer(self, handle: int) -> Buffer:
        buffer = self.buffers.get(handle)
        if isinstance(buffer, Buffer) and buffer.kind in (abi.AMDXDNA_BO_SHARE, abi.AMDXDNA_BO_CMD):
            if not buffer.mmap(0, buffer.size).flags.writeable:
                raise OSError(errno.EINVAL, f"{buffer} is read-only")
            return buffer
        raise OSError(errno.EINVAL, f"handle {handle} is not a SHARE or CMD buffer")

    def close_buffer(self, handle: int) -> None:
        buffer = self.buffers.get(handle)
        if isinstance(buffer, DevBuffer):  # Even if a job is using it (XDNA-15).
            self.heap.free(buffer.address)
        super().close_buffer(handle)

    def context(self, handle: int) -> HwContext:
        context = self.contexts.get(handle)
        if context is None or context.queue.closed:
            raise OSError(errno.EINVAL, f"no context {handle}")
        return context

    def add_context(self, context: HwContext) -> int:
        while (handle := self._last_handle % _MAX_HANDLE + 1) in self.contexts:
            self._last_handle = handle
        self._last_handle = handle
        self.contexts[handle] = context
        return handle

    # Memory.

    async def allocate_in_heap(self, size: int) -> int:
        """Needs the device's lock, since live contexts may have to learn of an added heap."""
        heap = self.heap
        address, parts = heap.allocate(size)
        try:
            if parts > heap.reach and self.contexts:
                self.check_heap_growth(parts)
                for context in self.contexts.values():
                    if context.link.channel:
                        await context.link.map_heap(parts)
        except BaseException:
            heap.free(address)
            raise
        heap.reach = max(heap.reach, parts)
        return address

    def check_heap_growth(self, parts: int) -> None:
        if parts > 1 and Feature.HEAP_GROWTH not in self.device.features:
            raise OSError(errno.EOPNOTSUPP, "this firmware lets a context use only the first heap")

    def mmap(self, offset: int, size: int, *, shared: bool) -> tuple[Bytes, Kref]:
        if offset < _FIRST_MAP_OFFSET:
            raise OSError(errno.EOPNOTSUPP, "this device has no doorbells to map")
        return super().mmap(offset, size, shared=shared)

    def mapped(self, caller: Process, owner: Kref, address: int) -> None:
        assert isinstance(owner, Buffer)
        owner.add_mapping(caller, address)

    def _translate(self, address: int) -> Bytes | None:
        """The opener's page tables.

        Linux's munmap waits for the jobs that list the buffer. Ours cannot, so instead the device
        goes on reaching those buffers, and the heap, at the addresses that they had.
        """
        process = self.opener
        vma = process.memory.find(address)
        if vma is not None and vma.accessible:
            return device_bytes(vma, address)
        jobs = [job for context in self.contexts.values() for job in context.queue.jobs]
        for buffer in (*self.heap.parts, *(each for job in jobs for each in job.buffers)):
            if (data := buffer.bytes_at(process, address)) is not None:
                return data
        return None

    # Closing.

    async def destroy_contexts(self, contexts: Sequence[HwContext]) -> None:
        with self.kernel.sim.shielded():
            for context in contexts:
                await context.drain()
            self.device.power.get()
            async with self.device.locked(f"the destroying of {contexts[0].name}"):
                for context in contexts:
                    await context.destroy()
            self.device.power.put()
            for context in contexts:
                await context.queue.wait_until_released()

    async def flush(self, caller: Process) -> None:
        """The last close blocks until the contexts are gone. A mapping may put that off."""
        if self.refs == 1 and self.contexts:
            await self.destroy_contexts(list(self.contexts.values()))

    def postclose(self) -> None:
        if self.contexts:
            self.kernel.sim.spawn(f"the closing of {self}", self._close_later)
        else:
            self._release_memory()

    async def _close_later(self) -> None:
        await self.destroy_contexts(list(self.contexts.values()))
        self._release_memory()

    def _release_memory(self) -> None:
        self.device.pasids.unbind(self.pasid)
        self.device.clients.remove(self)
        while self.heap.parts:
            self.heap.parts.pop().put()

    # Reports.

    def usage(self) -> tuple[int, int, int]:
        """Bytes of DEV buffers, of heaps and CMD buffers, and of SHARE buffers."""
        sizes: Counter[int] = Counter()
        for handle, buffer in self.buffers.items():
            sizes[self.buffer(handle).kind] += buffer.size
        internal = self.heap.size + sizes[abi.AMDXDNA_BO_CMD]
        return self.heap.usage, internal, sizes[abi.AMDXDNA_BO_SHARE]

    def fdinfo(self) -> Iterator[tuple[str, object]]:
        standard = dict(super().fdinfo())
        yield from ((key, value) for key, value in standard.items() if not key.endswith("-memory"))
        for kind, size in zip(("heap", "internal", "external"), self.usage(), strict=True):
            yield f"{self.device.driver}-{kind}-alloc", format_size(size)
        yield from ((key, standard[key]) for key in ("drm-total-memory", "drm-shared-memory"))

    def show_state(self) -> Iterator[str]:
        yield f"heap: {self.heap.usage} of {self.heap.size} bytes in use"
        for handle, context in sorted(self.contexts.items()):
            queue = context.queue
            counts = f"{queue.submissions} commands submitted, {queue.completions} completed"
            yield f"context {handle}: {context.name}, {counts}"
        yield from super().show_state()
