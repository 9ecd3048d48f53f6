"""The native driver's GEM object: memory, and where the device finds it."""

import errno
from typing import TYPE_CHECKING

from accelemu.kmd.mm.dma_buf import DmaBuf
from accelemu.kmd.mm.gem import GemObject
from accelemu.uapi.structs import Bytes

if TYPE_CHECKING:
    from accelemu.kmd.drivers.native.device import NativeDevice
    from accelemu.kmd.drivers.native.vm import Vm


class Buffer(GemObject):
    def __init__(
        self,
        device: "NativeDevice",
        size: int,
        *,
        mappable: bool = True,
        exclusive_vm: "Vm | None" = None,
        imported: DmaBuf | None = None,
    ) -> None:
        super().__init__(device, size, imported=imported)
        self.exclusive_vm = exclusive_vm
        self.placement = device.vram.place(self.data, self.resv)
        self._mappable = mappable
        self._vram = device.vram

    @property
    def region(self) -> str:
        return "vram" if self.placement.in_vram else "memory"

    @property
    def active(self) -> bool:
        return self.placement.busy

    def mmap_offset(self) -> int:
        self._check_mappable()
        return super().mmap_offset()

    def mmap(self, offset: int, size: int) -> Bytes:
        self._check_mappable()
        return super().mmap(offset, size)

    def prepare_export(self) -> None:
        if self.exclusive_vm is not None:
            raise OSError(errno.EINVAL, f"{self} is exclusive to a VM, so it cannot be exported")

    def free(self) -> None:
        self._vram.release(self.placement)
        super().free()

    def _check_mappable(self) -> None:
        if not self._mappable:
            raise OSError(errno.EPERM, f"{self} was made with NO_MMAP")
