"""Huawei's Ascend NPUs: a chip of AI Cores behind the native driver."""

from accelemu.firmware import ascend
from accelemu.firmware.control.unit import BootOptions
from accelemu.firmware.profile import Profile
from accelemu.kmd.kernel import Kernel
from accelemu.tools.families._native import NATIVE_SECTIONS, NativeHardware, boot_native

SECTIONS = (*NATIVE_SECTIONS, *ascend.SECTIONS)


def boot(kernel: Kernel, profile: Profile, options: BootOptions) -> NativeHardware:
    return boot_native(
        kernel, profile, lambda dev: ascend.AscendChip(kernel.sim, dev, profile, options)
    )
