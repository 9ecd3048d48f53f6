"""`drm_device` and `drm_driver` in one: a driver is a subclass, and a device an instance of it."""

import errno
import functools
from collections.abc import Iterator, Sequence
from typing import ClassVar

from accelemu.firmware.profile import Profile
from accelemu.kmd.drm import core_ioctls, syncobj_ioctls
from accelemu.kmd.drm.file import DrmFile
from accelemu.kmd.kernel import Host, Ioctl, Kernel, Process
from accelemu.kmd.mm.dma_buf import DmaBuf
from accelemu.kmd.mm.gem import GemObject
from accelemu.kmd.mm.mmap_offsets import MmapOffsets

RECOVERY_METHODS = ("none", "rebind", "bus-reset", "vendor-specific")
"""Mildest first."""
DRM_MAJOR, ACCEL_MAJOR = 226, 261


class Device:
    """Making one registers its nodes: /dev/accel/accelN, or with `accel` false, two in /dev/dri."""

    driver: ClassVar[str]
    module: ClassVar[str]
    """What its bus calls the driver."""
    description: ClassVar[str]
    version: ClassVar[tuple[int, int, int]] = (1, 0, 0)
    ioctls: ClassVar[Sequence[Ioctl]] = ()
    """The driver's own."""
    has_syncobjs: ClassVar[bool] = True

    def __init__(self, kernel: Kernel, profile: Profile, *, accel: bool = True) -> None:
        self.kernel = kernel
        self.profile = profile
        self.coherent = profile.section(Host).coherent
        self.pci_address = ""
        """Empty for a platform device."""
        self.pci_attributes: dict[str, str] = {}
        self.files: dict[DrmFile, None] = {}
        self.mmap_offsets: MmapOffsets[GemObject] = MmapOffsets()
        self.dead = 0
        """The errno of every ioctl: EIO once wedged, ENODEV once unplugged."""
        syncobjs = syncobj_ioctls.IOCTLS if self.has_syncobjs else syncobj_ioctls.UNSUPPORTED
        self.table = {
            entry.fields.nr: entry for entry in (*core_ioctls.IOCTLS, *syncobjs, *self.ioctls)
        }
        kind = "accel" if accel else "dri"
        minor = kernel.next_id(kind, 0)
        self.name = f"accel{minor}" if accel else f"card{minor}"
        self.primary_node = f"/dev/{kind}/{self.name}"
        self.node = self.primary_node if accel else f"/dev/dri/renderD{128 + minor}"
        """The one that a client should open."""
        self.numbers = {self.primary_node: (ACCEL_MAJOR if accel else DRM_MAJOR, minor)}
        """Each node's major and minor."""
        self.numbers.setdefault(self.node, (DRM_MAJOR, 128 + minor))
        for path in self.numbers:
            kernel.nodes[path] = functools.partial(self._open, path != self.primary_node)
        kernel.add_text_file(
            f"/sys/kernel/debug/{kind}/{minor}/state", kernel.dump, privileged=True
        )
        kernel.devices.append(self)

    def __str__(self) -> str:
        return self.name

    @property
    def state(self) -> str:
        return {0: "running", errno.EIO: "wedged", errno.ENODEV: "unplugged"}[self.dead]

    def log(self, message: str) -> None:
        self.kernel.log(self.name, message)

    def publish_pci(self, vendor: int, device: int, revision: int, **attributes: str) -> None:
        """Give the PCI function its files in sysfs: its identity, and the driver's `attributes`."""
        self.pci_attributes = {
            "vendor": f"{vendor:#06x}",
            "device": f"{device:#06x}",
            "revision": f"{revision:#04x}",
            "subsystem_vendor": f"{vendor:#06x}",
            "subsystem_device": f"{device:#06x}",
            **attributes,
        }
        for name, value in self.pci_attributes.items():
            path = f"/sys/bus/pci/devices/{self.pci_address}/{name}"
            self.kernel.add_text_file(path, functools.partial(str, f"{value}\n"), privileged=False)

    def report_reset(self, culprit: Process | None = None) -> None:
        """Tell userspace of a reset that worked."""
        self._wedged_event(("none",), culprit)

    def wedge(
        self, methods: Sequence[str] = ("rebind", "bus-reset"), culprit: Process | None = None
    ) -> None:
        """Recovery has failed: end all work, and refuse more. `methods` might bring it back."""
        if not self.dead:
            self.dead = errno.EIO
            self.log("device wedged, needs recovery")
            self.abort(errno.ECANCELED)
            self._wedged_event(methods, culprit)

    def unplug(self) -> None:
        """The hardware has gone. Open files and mappings last until they are closed."""
        if self.dead != errno.ENODEV:
            was_dead, self.dead = self.dead, errno.ENODEV
            self.log("device unplugged")
            if not was_dead:
                self.abort(errno.ENODEV)
            self.kernel.uevent(self.name, "remove")

    def dump(self) -> list[str]:
        lines = [*self.show_state(), *self.kernel.sched.describe(self.name)]
        for file in self.files:
            lines += [f"{file}:", *(f"  {line}" for line in file.show_state())]
        heading = f"{self.name}: {self.profile.name}, driver {self.driver}, {self.state}"
        return [heading, *(f"  {line}" for line in lines)]

    # What a driver may override.

    def open(self, caller: Process, flags: int) -> DrmFile:
        return DrmFile(self, caller, flags)

    def import_buffer(self, dma_buf: DmaBuf) -> GemObject:
        """A new object for another device's buffer."""
        return GemObject(self, dma_buf.gem.size, imported=dma_buf)

    def create_dumb(self, size: int) -> GemObject:
        raise OSError(errno.ENOSYS, f"{self.driver} makes no dumb buffers")

    def abort(self, error: int) -> None:
        """The device is dead: stop its DMA, and signal each of its pending fences with `error`."""

    def context_owners(self) -> dict[str, Process]:
        """The process of each hardware context, by the name that it has in traces."""
        return {}

    def show_state(self) -> Iterator[str]:
        """Lines for the dump, on what belongs to no one client."""
        return iter(())

    def _open(self, render: bool, caller: Process, flags: int) -> DrmFile:
        if self.dead == errno.ENODEV:
            raise OSError(errno.ENXIO, f"{self} has been unplugged")
        if self.dead:
            raise OSError(self.dead, f"{self} is wedged")
        file = self.open(caller, flags)
        file.render = render
        return file

    def _wedged_event(self, methods: Sequence[str], culprit: Process | None) -> None:
        variables = f"WEDGED={','.join(sorted(methods, key=RECOVERY_METHODS.index)) or 'unknown'}"
        if culprit:
            variables += f" PID={culprit.pid} TASK={culprit.name}"
        self.kernel.uevent(self.name, "change", variables)
