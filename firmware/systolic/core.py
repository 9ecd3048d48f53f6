"""The core around the array: a vector unit, a copy engine and a thread that waits for each."""

from accelemu.firmware.control.context import ControlContext
from accelemu.firmware.control.unit import BootOptions, ControlUnit
from accelemu.firmware.core import AddressSpace
from accelemu.firmware.engines.bandwidth import Pool, gbps
from accelemu.firmware.engines.memory import Scratchpad
from accelemu.firmware.engines.operations import Operation
from accelemu.firmware.generic.engine import SharedEngine, only_copies
from accelemu.firmware.generic.thread import BlockingThread
from accelemu.firmware.profile import Profile
from accelemu.firmware.sim import Simulator
from accelemu.firmware.systolic.array import Array
from accelemu.firmware.systolic.config import ArrayConfig, DdrConfig, SramConfig
from accelemu.uapi.clock import US
from accelemu.uapi.cmd.packets import Command, Copy, Gather, Matmul, Vector
from accelemu.uapi.cmd.tiles import SPACE_SHIFT, VTCM


class SystolicCore:
    """A `firmware.core.Core`. `ddr` is the bandwidth that it shares with other devices."""

    rings = ("compute",)

    def __init__(
        self,
        sim: Simulator,
        dev: str,
        profile: Profile,
        options: BootOptions,
        ddr: Pool | None = None,
    ) -> None:
        self._unit = ControlUnit(sim, dev, profile, options)
        self._config, self._sram = profile.section(ArrayConfig), profile.section(SramConfig)
        rate = gbps(profile.section(DdrConfig).gbps)
        ddr, cycle = ddr or Pool(sim, rate), round(US / self._config.clock_mhz)
        self._array = Array(sim, dev, profile, ddr, rate)
        self._vector, self._dma = (
            SharedEngine(
                sim, dev, kind, kind, memory=ddr, rate=rate, latency=cycle, compute_time=time
            )
            for kind, time in (("vector", self._vector_time), ("dma", only_copies))
        )

    def open(self, name: str, ring: str, memory: AddressSpace) -> ControlContext:
        unified = Scratchpad("the unified buffer", self._sram.unified_bytes, self._unit.sim.seed)
        context = ControlContext(self._unit, name, memory, {VTCM >> SPACE_SHIFT: unified})
        context.thread = _ControlThread(self, context)
        return context

    def engine_for(self, command: Command) -> Array | SharedEngine:
        if isinstance(command, Matmul) and command.m * command.n * command.k:
            return self._array
        return self._dma if isinstance(command, Copy | Gather) else self._vector

    def _vector_time(self, command: Command) -> int:
        rows, columns = command[2:4] if isinstance(command, Vector) else command[3:5]
        cycles: int = -(-rows * columns // self._config.vector_lanes)
        return round(cycles * US / self._config.clock_mhz)


class _ControlThread(BlockingThread):
    def __init__(self, core: SystolicCore, context: ControlContext) -> None:
        super().__init__(context, "control")
        self._core = core

    async def spend(self, operation: Operation) -> None:
        await self.context.work(self._core.engine_for(operation.command).run(self, operation))
