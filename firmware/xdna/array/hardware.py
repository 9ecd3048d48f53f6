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

# A core multiplies int8 and bf16. Wider types are split into so many of those, and every piece of
# one operand meets every piece of the other. The rates that follow from this are assumed.
_INT8_PIECES: dict[int, int] = {DType.I8: 1, DType.U8: 1, DType.I16: 2, DType.I32: 4}
_BF16_PIECES: dict[int, int] = {DType.BF16: 1, DType.F16: 2, DType.F32: 3}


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
        a, b = command.a.dtype, command.b.dtype
        if a in _INT8_PIECES and b in _INT8_PIECES:
            macs = config.int8_macs / (_INT8_PIECES[a] * _INT8_PIECES[b])
        elif a in _BF16_PIECES and b in _BF16_PIECES:
            macs = config.bf16_macs / (_BF16_PIECES[a] * _BF16_PIECES[b])
        else:
            raise Fault("a core multiplies integers by integers, or floats by floats")
        results: int = command.m * command.n
        return float(
            results * (command.k / macs + config.result_cycles)
            + operation.output.size * config.result_byte_cycles
        )
