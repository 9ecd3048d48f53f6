"""GEM objects: a device's buffers. Handles, CPU mappings, dma-bufs and GPUVMs hold references.

The base class is a buffer in system memory, like Linux's shmem helper. A driver subclasses it for
anything else, and frees what it added in `free`.
"""

from __future__ import annotations

import errno
from typing import TYPE_CHECKING

from accelemu.firmware.platform.ram import Pages, page_align
from accelemu.kmd.kernel import Kref
from accelemu.kmd.mm.cpu_cache import CpuCache
from accelemu.kmd.mm.resv import Reservation
from accelemu.uapi.structs import Bytes

if TYPE_CHECKING:
    from accelemu.kmd.drm import Device
    from accelemu.kmd.mm.dma_buf import DmaBuf


class GemObject(Kref):
    """New memory of `size` bytes, or this device's view of another's buffer, `imported`.

    `resv` is given for a buffer that shares its VM's reservation. `coherent` overrides the device's
    own setting, as an uncached CPU mapping does.
    """

    def __init__(
        self,
        device: Device,
        size: int,
        *,
        resv: Reservation | None = None,
        imported: DmaBuf | None = None,
        coherent: bool | None = None,
    ) -> None:
        if size <= 0:
            raise OSError(errno.EINVAL, "a buffer cannot be empty")
        self.device = device
        self.size = page_align(size)
        self.pages: Pages = (
            imported.gem.pages if imported else device.kernel.ram.allocate(self.size)
        )
        self.resv: Reservation = imported.gem.resv if imported else resv or Reservation()
        self.imported = imported.get() if imported else None
        self.coherent = device.coherent if coherent is None else coherent
        self.dma_buf: DmaBuf | None = None
        """What it was first exported as. That is kept for as long as there is a handle."""
        self.handle_count = 0
        self.id = device.kernel.next_id("gem")
        self._cache: CpuCache | None = None
        self._mmap_offset = 0
        super().__init__(device.kernel)
        if (probe := device.kernel.trace.probe) and not imported:
            probe.allocate(str(self), self.pages.data)

    def __str__(self) -> str:
        return f"buffer {self.id}"

    @property
    def data(self) -> Bytes:
        """The bytes as devices see them."""
        return self.pages.data

    @property
    def region(self) -> str:
        """Where it is now, as fdinfo names it."""
        return "memory"

    @property
    def active(self) -> bool:
        """Whether work that may use it is pending."""
        return not self.resv.is_idle()

    @property
    def shared(self) -> bool:
        return self.handle_count > 1 or self.dma_buf is not None

    def mmap_offset(self) -> int:
        """What to pass to `mmap` on the device. It is the same in every file."""
        if not self._mmap_offset:
            self._mmap_offset = self.device.mmap_offsets.add(self, self.size)
        return self._mmap_offset

    def mmap(self, offset: int, size: int) -> Bytes:
        """The bytes as the CPU sees them. A read-only array cannot be mapped for writing."""
        if self.imported:
            return self.imported.gem.mmap(offset, size)
        if self.coherent:
            return self.data[offset : offset + size]
        if self._cache is None:
            self._cache = CpuCache(self.kernel.ram, self.size)
            self.sync_for_cpu()
            if probe := self.kernel.trace.probe:
                probe.cache(self.data, self._cache.data, self._cache.dirty_lines)
        return self._cache.data[offset : offset + size]

    def sync_for_cpu(self, start: int = 0, end: int | None = None) -> None:
        if self.imported:
            self.imported.gem.sync_for_cpu(start, end)
        elif self._cache:
            end = self.size if end is None else end
            self._cache.invalidate(self.data, start, end)
            if probe := self.kernel.trace.probe:
                probe.invalidate(self.data, start, end)

    def sync_for_device(self, start: int = 0, end: int | None = None) -> None:
        if self.imported:
            self.imported.gem.sync_for_device(start, end)
        elif self._cache:
            self._cache.write_back(self.data, start, self.size if end is None else end)

    def prepare_export(self) -> None:
        """It is about to become a dma-buf. Raise to refuse, as for a buffer private to a VM."""

    def release(self) -> None:
        if self._mmap_offset:
            self.device.mmap_offsets.remove(self._mmap_offset, self.size)
        self.resv.when_idle(self.free)

    def free(self) -> None:
        """No reference and no fence is left, so nothing can touch the memory any more."""
        if self._cache:
            self._cache.free()
        if self.imported:
            self.imported.put()
        else:
            if probe := self.kernel.trace.probe:
                probe.free(self.pages.data)
            self.kernel.ram.free(self.pages)
