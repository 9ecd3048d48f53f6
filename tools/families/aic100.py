"""The Cloud AI 100 card behind the qaic driver."""

import attrs

from accelemu.firmware import aic100
from accelemu.firmware.aic100 import Card
from accelemu.firmware.control.unit import BootOptions
from accelemu.firmware.platform.bus import BusConfig, BusDevice
from accelemu.firmware.profile import Profile
from accelemu.kmd.drivers.qaic import QaicConfig, QaicDevice
from accelemu.kmd.kernel import Kernel

SECTIONS = (QaicConfig, *aic100.SECTIONS)


@attrs.frozen
class Aic100Hardware:
    """A booted card, for tests to look into."""

    card: Card
    bus: BusDevice
    device: QaicDevice

    def crash(self, dbc: int) -> None:
        self.card.crash(dbc)

    def unplug(self) -> None:
        self.bus.unplug()


async def boot(kernel: Kernel, profile: Profile, options: BootOptions) -> Aic100Hardware:
    bus = BusDevice(
        kernel.sim,
        BusConfig(),
        kernel.interrupt_cost,
        lambda bus: Card(bus, profile, options, kernel.sched.job_ids),
    )
    device = QaicDevice(kernel, profile, bus)
    assert isinstance(bus.endpoint, Card)
    await device.probe()
    return Aic100Hardware(bus.endpoint, bus, device)
