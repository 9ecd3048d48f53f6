"""vgem is a driver with no hardware."""

from accelemu.firmware.control.unit import BootOptions
from accelemu.firmware.profile import Profile
from accelemu.kmd.drivers.vgem import VgemDevice
from accelemu.kmd.kernel import Kernel

SECTIONS = ()


def boot(kernel: Kernel, profile: Profile, options: BootOptions) -> None:
    VgemDevice(kernel, profile)
