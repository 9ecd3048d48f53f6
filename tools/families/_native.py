"""What every family behind the native driver does at boot, given the core that makes it differ."""

from collections.abc import Callable

import attrs

from accelemu.firmware.core import Core
from accelemu.firmware.platform.bus import BusConfig, BusDevice
from accelemu.firmware.platform.native import QueueConfig, RecoveryConfig
from accelemu.firmware.profile import Profile
from accelemu.firmware.queues import QueueFirmware
from accelemu.kmd.drivers.native import NativeDevice
from accelemu.kmd.kernel import Kernel
from accelemu.kmd.mm.vram import VramConfig
from accelemu.kmd.sched import SchedConfig
from accelemu.tools.families import sections_of

NATIVE_SECTIONS = (BusConfig, QueueConfig, RecoveryConfig, SchedConfig, VramConfig)


@attrs.frozen
class NativeHardware:
    """A booted device, for tests to look into."""

    core: Core
    bus: BusDevice
    firmware: QueueFirmware
    device: NativeDevice

    def unplug(self) -> None:
        self.bus.unplug()


def boot_native(
    kernel: Kernel, profile: Profile, make_core: Callable[[str], Core], *, accel: bool = True
) -> NativeHardware:
    """`make_core` is given the device's name. With `accel` false its nodes are in /dev/dri."""
    figures = {
        f"{section.TABLE}.{name}": value
        for section in sections_of(profile)
        for name, value in attrs.asdict(profile.section(section)).items()  # type: ignore[arg-type]
    }
    bus = BusDevice(
        kernel.sim,
        profile.section(BusConfig),
        kernel.interrupt_cost,
        lambda bus: QueueFirmware(bus, profile, make_core(bus.name)),
    )
    device = NativeDevice(kernel, profile, bus, figures, accel=accel)
    assert isinstance(bus.endpoint, QueueFirmware)
    return NativeHardware(bus.endpoint.core, bus, bus.endpoint, device)
