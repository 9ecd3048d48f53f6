"""The hardware that workloads are given or share: NSPs, channels, memory, and the links to both.

An NSP or a channel is built when it is first handed out. So a trace has the engines of those that
were taken, busy or not, and none of the two hundred that nobody asked for.
"""

from collections import deque
from collections.abc import Iterator

from accelemu.firmware.aic100.config import CardConfig
from accelemu.firmware.control.unit import BootOptions
from accelemu.firmware.engines.bandwidth import Pool, gbps
from accelemu.firmware.engines.engine import Engine
from accelemu.firmware.hexagon import HexagonCore
from accelemu.firmware.hexagon.units import ddr_pool
from accelemu.firmware.platform.bus import BusDevice
from accelemu.firmware.platform.ram import Ram
from accelemu.firmware.profile import Profile
from accelemu.uapi.structs import abi


class Resources:
    """`job_ids` only labels trace events, which need a job's id to be unique in the machine."""

    def __init__(
        self, bus: BusDevice, profile: Profile, options: BootOptions, job_ids: Iterator[int]
    ) -> None:
        self.bus = bus
        self.sim = sim = bus.sim
        self.profile = profile
        self.config = config = profile.section(CardConfig)
        self.job_ids = job_ids
        self.memory = Ram(config.ddr_bytes, faults=sim.faults)
        self.ddr = ddr_pool(sim, profile.override({"ddr.gbps": config.ddr_gbps}))
        self.inbound = Pool(sim, gbps(config.pcie_gbps))
        self.outbound = Pool(sim, gbps(config.pcie_gbps))
        self.free_nsps = set(range(config.nsps))
        self.free_dbcs = set(range(abi.QAIC_DBC_COUNT))
        self.events: deque[int] = deque()
        """What the host has yet to read from QAIC_REG_EVENT."""
        self.probe = options.probe
        self._options = options
        self._nsps: dict[int, HexagonCore] = {}
        self._dbc_engines: dict[int, Engine] = {}

    def nsp(self, index: int) -> HexagonCore:
        if index not in self._nsps:
            self._nsps[index] = HexagonCore(
                self.sim,
                self.bus.name,
                self.profile,
                self._options,
                ddr=self.ddr,
                prefix=f"nsp{index}.",
            )
        return self._nsps[index]

    def dbc_engine(self, index: int) -> Engine:
        if index not in self._dbc_engines:
            self._dbc_engines[index] = Engine(self.sim, self.bus.name, f"dbc{index}", "dma")
        return self._dbc_engines[index]

    def post(self, event: int) -> None:
        self.events.append(event)
        self.bus.raise_irq(abi.QAIC_IRQ_CONTROL)
