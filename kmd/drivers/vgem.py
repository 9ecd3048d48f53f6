"""vgem: buffers with no hardware behind them, and implicit fences that userspace signals.

It stands in for a camera or a display when testing sharing. A fence that userspace forgets signals
by itself after 10 s, so that nothing can wait on one for ever.
"""

import errno
from typing import Any

from accelemu.firmware.profile import Profile
from accelemu.kmd.drm import Device, DrmFile
from accelemu.kmd.fence import Fence
from accelemu.kmd.kernel import Ioctl, Kernel, Process
from accelemu.kmd.mm.gem import GemObject
from accelemu.kmd.mm.resv import Usage
from accelemu.uapi import abi
from accelemu.uapi.clock import SEC
from accelemu.uapi.structs import Bytes

FENCE_TIMEOUT = 10 * SEC


class VgemBuffer(GemObject):
    def mmap(self, offset: int, size: int) -> Bytes:
        """Linux's vgem ignores the offset of a dma-buf mapping, and so does this one."""
        return super().mmap(0, size)


class VgemFile(DrmFile):
    def __init__(self, device: Device, opener: Process, flags: int) -> None:
        super().__init__(device, opener, flags)
        self._fences: dict[int, Fence] = {}
        self._last_id = 0

    def attach_fence(self, caller: Process, args: Any) -> None:
        if args.flags & ~abi.VGEM_FENCE_WRITE or args.pad:
            raise OSError(errno.EINVAL, "unknown flags, or pad is not 0")
        gem, write = self.buffers[args.handle], bool(args.flags)
        if not gem.resv.is_idle(Usage.to_wait_for(write=write)):
            raise OSError(errno.EBUSY, f"{gem} has a conflicting fence")
        fence = Fence(self.kernel.fences.timeline("vgem", "unbound"), 1)
        fence.leave_to_host()
        gem.resv.observe(Usage.to_wait_for(write=write))
        timer = self.kernel.sim.call_later(FENCE_TIMEOUT, fence.signal)
        fence.add_callback(lambda _: timer.cancel())
        gem.resv.add(fence, Usage.to_record(write=write))
        args.out_fence = self._last_id = self._last_id + 1
        self._fences[self._last_id] = fence

    def signal_fence(self, caller: Process, args: Any) -> None:
        if args.flags:
            raise OSError(errno.EINVAL, "flags must be 0")
        fence = self._fences.pop(args.fence, None)
        if fence is None:
            raise OSError(errno.ENOENT, f"no fence {args.fence}")
        if fence.signaled:
            raise OSError(errno.ETIMEDOUT, "the fence has already signalled by itself")
        fence.signal()

    def signal_all(self, error: int) -> None:
        for fence in self._fences.values():
            fence.signal(error)

    def postclose(self) -> None:
        self.signal_all(0)


class VgemDevice(Device):
    driver = module = "vgem"
    description = "Virtual GEM provider"
    has_syncobjs = False
    ioctls = (
        Ioctl(abi.DRM_IOCTL_VGEM_FENCE_ATTACH, VgemFile.attach_fence),
        Ioctl(abi.DRM_IOCTL_VGEM_FENCE_SIGNAL, VgemFile.signal_fence),
    )

    def __init__(self, kernel: Kernel, profile: Profile) -> None:
        super().__init__(kernel, profile, accel=False)
        self.node = self.primary_node  # A render node makes no dumb buffers.

    def open(self, caller: Process, flags: int) -> DrmFile:
        return VgemFile(self, caller, flags)

    def create_dumb(self, size: int) -> GemObject:
        return VgemBuffer(self, size)

    def abort(self, error: int) -> None:
        for file in list(self.files):
            assert isinstance(file, VgemFile)
            file.signal_all(error)
