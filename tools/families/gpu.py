"""A discrete GPU as its driver sees one: VRAM, and compute and copy rings on the generic core."""

from accelemu.firmware import generic
from accelemu.firmware.control.unit import BootOptions
from accelemu.firmware.profile import Profile
from accelemu.kmd.kernel import Kernel
from accelemu.tools.families._native import NATIVE_SECTIONS, NativeHardware, boot_native

SECTIONS = (*NATIVE_SECTIONS, *generic.SECTIONS)


def boot(kernel: Kernel, profile: Profile, options: BootOptions) -> NativeHardware:
    return boot_native(
        kernel,
        profile,
        lambda dev: generic.GenericCore(kernel.sim, dev, profile, options),
        accel=False,
    )
