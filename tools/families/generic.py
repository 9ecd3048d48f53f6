"""A plain accelerator behind the native driver."""

from accelemu.firmware import generic
from accelemu.firmware.control.unit import BootOptions
from accelemu.firmware.profile import Profile
from accelemu.kmd.kernel import Kernel
from accelemu.tools.families._native import NATIVE_SECTIONS, NativeHardware, boot_native

SECTIONS = (*NATIVE_SECTIONS, *generic.SECTIONS)


def boot(
    kernel: Kernel, profile: Profile, options: BootOptions, timing: generic.Timing | None = None
) -> NativeHardware:
    return boot_native(
        kernel, profile, lambda dev: generic.GenericCore(kernel.sim, dev, profile, options, timing)
    )
