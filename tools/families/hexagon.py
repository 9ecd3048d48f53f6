"""Snapdragon's NPU: one Hexagon core behind the native driver."""

from accelemu.firmware import hexagon
from accelemu.firmware.control.unit import BootOptions
from accelemu.firmware.profile import Profile
from accelemu.kmd.kernel import Kernel
from accelemu.tools.families._native import NATIVE_SECTIONS, NativeHardware, boot_native

SECTIONS = (*NATIVE_SECTIONS, *hexagon.SECTIONS)


def boot(kernel: Kernel, profile: Profile, options: BootOptions) -> NativeHardware:
    return boot_native(
        kernel, profile, lambda dev: hexagon.HexagonCore(kernel.sim, dev, profile, options)
    )
