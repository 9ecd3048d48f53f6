"""A systolic array behind the native driver."""

from accelemu.firmware import systolic
from accelemu.firmware.control.unit import BootOptions
from accelemu.firmware.profile import Profile
from accelemu.kmd.kernel import Kernel
from accelemu.tools.families._native import NATIVE_SECTIONS, NativeHardware, boot_native

SECTIONS = (*NATIVE_SECTIONS, *systolic.SECTIONS)


def boot(kernel: Kernel, profile: Profile, options: BootOptions) -> NativeHardware:
    return boot_native(
        kernel, profile, lambda dev: systolic.SystolicCore(kernel.sim, dev, profile, options)
    )
