"""What all the partitions of one array share: its clock, its engines, DRAM, and what work costs."""

import attrs

from accelemu.firmware.control.unit import BootOptions, ControlUnit
from accelemu.firmware.core import Fault
from accelemu.firmware.engines.bandwidth import Pool, gbps
from accelemu.firmware.engines.engine import Engine
from accelemu.firmware.engines.operations import Operation
from accelemu.firmware.profile import Profile, Section, figure
from accelemu.firmware.sim import Simulator
from accelemu.firmware.xdna.seam import Geometry
from accelemu.uapi.clock import US
from accelemu.uapi.cmd.aie import CORE_ROWS, FIRST_CORE_ROW, Place
from accelemu.uapi.cmd.packets import Matmul
from accelemu.uapi.cmd.tiles import DType


@attrs.frozen
class ArrayConfig(Section):
    TABLE = "array"

    int8_macs: float = figure(low=0.001)
    """Multiply-accumulates a cycle in one core's inner loop."""
    bf16_macs: float = figure(low=0.001)
    result_cycles: float = figure()
    """Entering and leaving that loop, for each element of a product."""
    result_byte_cycles: float = figure()
    """Loading and storing accumulators, for each byte of a product."""
    vector_bytes: float = figure(low=0.001)
    """Bytes a cycle of the widest operand, in any other command."""
    stream_bytes: float = figure(low=0.001)
    """Bytes a cycle on one stream."""
    dram_gbps: float = figure(low=0.001)
    """For all shim channels together."""
    dram_run_bytes: float = figure()
    """What starting a contiguous read costs DRAM, as bytes that it could have moved instead."""
    shim_read_cycles: int = figure()
    """From the start of a shim's task to its first byte."""
    shim_write_cycles: int = figure()
    descriptor_ns: float = figure()
    """Control code writing one descriptor."""


class Hardware:
    def __init__(self, sim: Simulator, dev: str, profile: Profile, options: BootOptions) -> None:
        self.sim = sim
        self.dev = dev
        self.config = profile.section(ArrayConfig)
        self.geometry = profile.section(Geometry)
        self.unit = ControlUnit(sim, dev, profile, options)
        self.dram = Pool(sim, gbps(self.config.dram_gbps))
        self.cycle = US / 1000
        """Picoseconds."""
        self._engines: dict[str, Engine] = {}
        for column in range(self.geometry.columns):
            for row in range(CORE_ROWS):
                self.engine(str(Place(column, FIRST_CORE_ROW + row)), "matrix")

    def engine(self, name: str, kind: str) -> Engine:
        """DMA channels join the trace when first used, since most of the hundreds never are."""
        if name not in self._engines:
            self._engines[name] = Engine(self.sim, self.dev, name, kind)
        return self._engines[name]

    def core_cycles(self, operation: Operation) -> float:
        config, command = self.config, operation.command
        if not isinstance(command, Matmul):
            widest = max(region.size for region in (operation.output, *operation.sources))
            return max(1.0, widest / config.vector_bytes)
        rates: dict[int, float] = {DType.I8: config.int8_macs, DType.BF16: config.bf16_macs}
        if command.a.dtype != command.b.dtype or command.a.dtype not in rates:
            raise Fault("a core multiplies int8 by int8, or bf16 by bf16")
        results: int = command.m * command.n
        return float(
            results * (command.k / rates[command.a.dtype] + config.result_cycles)
            + operation.output.size * config.result_byte_cycles
        )
