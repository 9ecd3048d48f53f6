"""AMD XDNA: the amdxdna driver, its firmware behind mailboxes, and the tile array."""

import attrs

from accelemu.firmware.control.unit import BootOptions
from accelemu.firmware.platform.bus import BusConfig, BusDevice
from accelemu.firmware.platform.sva import PasidTable
from accelemu.firmware.platform.xdna import Geometry
from accelemu.firmware.profile import Profile
from accelemu.firmware.xdna import array
from accelemu.firmware.xdna.config import FirmwareConfig
from accelemu.firmware.xdna.firmware import Firmware
from accelemu.kmd.drivers.amdxdna import AmdxdnaConfig, AmdxdnaDevice
from accelemu.kmd.kernel import Kernel

SECTIONS = (Geometry, AmdxdnaConfig, BusConfig, FirmwareConfig, *array.SECTIONS)


@attrs.frozen
class XdnaHardware:
    """A booted NPU, for tests to look into."""

    array: array.TileArray
    firmware: Firmware
    device: AmdxdnaDevice

    def unplug(self) -> None:
        self.device.bus.unplug()


async def boot(kernel: Kernel, profile: Profile, options: BootOptions) -> XdnaHardware:
    sim, pasids = kernel.sim, PasidTable()
    bus = BusDevice(sim, profile.section(BusConfig), kernel.interrupt_cost, lambda _: firmware)
    device = AmdxdnaDevice(kernel, profile, bus, pasids)
    tiles = array.TileArray(sim, device.name, profile, options)
    firmware: Firmware = Firmware(bus, pasids, profile, tiles)
    await device.probe()
    return XdnaHardware(tiles, firmware, device)
