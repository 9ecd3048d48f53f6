"""One Hexagon core: the engines and the VTCM that its contexts take turns on."""

from accelemu.firmware.control.unit import BootOptions, ControlUnit
from accelemu.firmware.core import AddressSpace
from accelemu.firmware.engines.bandwidth import Pool
from accelemu.firmware.hexagon.config import VtcmConfig
from accelemu.firmware.hexagon.context import HtpContext
from accelemu.firmware.hexagon.units import Units, ddr_pool
from accelemu.firmware.hexagon.vtcm import Vtcm
from accelemu.firmware.profile import Profile
from accelemu.firmware.sim import Mutex, Simulator


class HexagonCore:
    """A `firmware.core.Core`. Cores of one chip share a `ddr`, and `prefix` tells them apart."""

    rings = ("compute",)

    def __init__(
        self,
        sim: Simulator,
        dev: str,
        profile: Profile,
        options: BootOptions,
        *,
        ddr: Pool | None = None,
        prefix: str = "",
    ) -> None:
        self.unit = ControlUnit(sim, dev, profile, options)
        self.units = Units(sim, dev, prefix, profile, ddr or ddr_pool(sim, profile))
        self.vtcm = Vtcm(sim, profile.section(VtcmConfig))
        self.hmx_lock = Mutex(sim, "the HMX lock")

    def open(self, name: str, ring: str, memory: AddressSpace) -> HtpContext:
        return HtpContext(self, name, memory)
