"""A plain accelerator with a compute engine and a copy engine, each behind its own kind of ring.

It has no scratchpads and no queues inside a job: a command runs when the control stream reaches it.
That is all that the driver's scheduling, memory management and recovery need beneath them.
"""

from typing import ClassVar

import attrs

from accelemu.firmware.control.context import ControlContext
from accelemu.firmware.control.decoder import Instruction
from accelemu.firmware.control.thread import Thread
from accelemu.firmware.control.unit import BootOptions, ControlConfig, ControlUnit
from accelemu.firmware.core import AddressSpace, Fault
from accelemu.firmware.engines.bandwidth import Pool, gbps
from accelemu.firmware.engines.engine import Engine
from accelemu.firmware.engines.operations import bind
from accelemu.firmware.profile import Profile, Section, figure
from accelemu.firmware.sim import Mutex, Simulator
from accelemu.uapi.clock import NS
from accelemu.uapi.cmd import packets
from accelemu.uapi.cmd.packets import Command, Matmul, Vector


@attrs.frozen
class EnginesConfig(Section):
    TABLE: ClassVar[str] = "engines"

    memory_gbps: float = figure(low=0.001, default=200.0)
    """Shared by both engines."""
    vector_gops: float = figure(low=0.001, default=2000.0)
    matrix_gflops: float = figure(low=0.001, default=8000.0)
    latency_ns: float = figure(default=1000.0)


SECTIONS = (ControlConfig, EnginesConfig)


class GenericCore:
    rings = ("compute", "copy")

    def __init__(
        self, sim: Simulator, dev: str, profile: Profile, options: BootOptions | None = None
    ) -> None:
        self.unit = ControlUnit(sim, dev, profile, options or BootOptions())
        self.config = profile.section(EnginesConfig)
        self.memory = Pool(sim, gbps(self.config.memory_gbps))
        self.engines = {
            ring: (Engine(sim, dev, ring, kind), Mutex(sim, f"the {ring} engine"))
            for ring, kind in zip(self.rings, ("vector", "dma"), strict=True)
        }

    def open(self, name: str, ring: str, memory: AddressSpace) -> ControlContext:
        context = ControlContext(self.unit, name, memory, {})
        context.thread = _GenericThread(self, context, ring)
        return context


class _GenericThread(Thread):
    def __init__(self, core: GenericCore, context: ControlContext, ring: str) -> None:
        super().__init__(context, ring)
        self._core = core
        self.handlers |= dict.fromkeys(packets.COMMANDS, self._command)

    async def _command(self, at: Instruction, command: Command, registers: list[int]) -> None:
        if at.engine != packets.Engine.SELF:
            raise Fault("this device has no engine queues; run commands on the thread itself")
        self.at = at
        await self.context.work(self._run(command))
        registers[at.result] = 1
        await self._offer_slot()

    async def _run(self, command: Command) -> None:
        context, config = self.context, self._core.config
        operation, origin = bind(command, context.memory), self.origin()
        compute = self._compute_time(command)
        if context.probe:
            context.probe.run(self, operation)
        demands = [(self._core.memory, operation.ddr_bytes, gbps(config.memory_gbps))]
        engine, turn = self._core.engines[self.name]
        await turn.acquire(context)
        try:
            await engine.occupy(operation, origin, compute, demands, round(config.latency_ns * NS))
        finally:
            turn.release(context)
        context.complete(operation, context.memory)

    def _compute_time(self, command: Command) -> int:
        config = self._core.config
        if isinstance(command, Matmul):
            time = 2 * command.m * command.n * command.k * NS / config.matrix_gflops
        elif isinstance(command, Vector) and command.op != packets.VectorOp.FILL:
            time = command.rows * command.columns * NS / config.vector_gops
        else:
            return 0
        if self.name == "copy":
            raise Fault("a copy ring can only copy, gather and fill")
        return round(float(time))
