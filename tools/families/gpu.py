"""A discrete GPU: VRAM, and compute and copy rings. Its nodes are in /dev/dri."""

from accelemu.firmware import gpu
from accelemu.firmware.control.unit import BootOptions
from accelemu.firmware.profile import Profile
from accelemu.kmd.kernel import Kernel
from accelemu.tools.families._native import NATIVE_SECTIONS, NativeHardware, boot_native

SECTIONS = (*NATIVE_SECTIONS, *gpu.SECTIONS)


def boot(kernel: Kernel, profile: Profile, options: BootOptions) -> NativeHardware:
    return boot_native(
        kernel,
        profile,
        lambda dev: gpu.GpuCore(kernel.sim, dev, profile, options),
        accel=False,
    )
