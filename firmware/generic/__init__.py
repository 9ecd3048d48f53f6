"""A plain accelerator: a compute engine and a copy engine at flat rates, and one scratchpad.

It is the least that the driver and the compiler need beneath them, and what a user's own device
starts from (docs/new-device.md). Nothing inside a job overlaps.
"""

from collections.abc import Callable
from typing import ClassVar, TypeAlias

import attrs

from accelemu.firmware.control.context import ControlContext
from accelemu.firmware.control.unit import BootOptions, ControlConfig, ControlUnit
from accelemu.firmware.core import AddressSpace
from accelemu.firmware.engines.bandwidth import Pool, gbps
from accelemu.firmware.engines.memory import Scratchpad
from accelemu.firmware.generic.engine import EngineThread, SharedEngine, only_copies
from accelemu.firmware.profile import Profile, Section, figure
from accelemu.firmware.sim import Simulator
from accelemu.uapi.clock import NS
from accelemu.uapi.cmd.packets import Command, Matmul, Vector
from accelemu.uapi.structs import abi

Timing: TypeAlias = Callable[[Command], float | None]
"""A command's compute time in nanoseconds, or None to go by the profile's rates."""


@attrs.frozen
class EnginesConfig(Section):
    TABLE: ClassVar[str] = "engines"

    memory_gbps: float = figure(low=0.001, default=50.0)
    """Shared by both engines."""
    vector_gops: float = figure(low=0.001, default=250.0)
    matrix_gflops: float = figure(low=0.001, default=4000.0)
    latency_ns: float = figure(default=100.0)
    """Added to every command."""
    scratchpad_bytes: int = figure(low=1024, high=1 << 30, default=1 << 20)


SECTIONS = (ControlConfig, EnginesConfig)


class GenericCore:
    """A `firmware.core.Core`. Each context has the whole scratchpad, as if a switch saved it."""

    rings = ("compute", "copy")

    def __init__(
        self,
        sim: Simulator,
        dev: str,
        profile: Profile,
        options: BootOptions,
        timing: Timing | None = None,
    ) -> None:
        self.unit = ControlUnit(sim, dev, profile, options)
        self._config = config = profile.section(EnginesConfig)
        self._timing = timing
        rate, latency = gbps(config.memory_gbps), round(config.latency_ns * NS)
        memory = Pool(sim, rate)
        kinds = (("vector", self._compute_time), ("dma", only_copies))
        self._engines = {
            ring: SharedEngine(
                sim, dev, ring, kind, memory=memory, rate=rate, latency=latency, compute_time=time
            )
            for ring, (kind, time) in zip(self.rings, kinds, strict=True)
        }

    def open(self, name: str, ring: str, memory: AddressSpace) -> ControlContext:
        scratchpad = Scratchpad("scratchpad", self._config.scratchpad_bytes, self.unit.sim.seed)
        context = ControlContext(self.unit, name, memory, {abi.ACCELEMU_SPACE_VTCM: scratchpad})
        context.thread = EngineThread(context, self._engines[ring])
        return context

    def _compute_time(self, command: Command) -> int:
        if self._timing is not None and (time := self._timing(command)) is not None:
            return round(time * NS)
        if isinstance(command, Matmul):
            time = 2 * command.m * command.n * command.k / self._config.matrix_gflops
        elif isinstance(command, Vector):
            time = command.rows * command.columns / self._config.vector_gops
        else:
            return 0
        return round(float(time) * NS)
