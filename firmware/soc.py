"""The fixed-function blocks of a system on a chip: its camera, its ISP and its encoder.

Each runs the common tile commands at a flat rate, straight on DDR. What makes them a chip is the
one pool of bandwidth that they share with its GPU and its NPU.
"""

from typing import ClassVar

import attrs

from accelemu.firmware.control.context import ControlContext
from accelemu.firmware.control.unit import BootOptions, ControlUnit
from accelemu.firmware.core import AddressSpace
from accelemu.firmware.engines.bandwidth import Pool, gbps
from accelemu.firmware.generic.engine import EngineThread, SharedEngine
from accelemu.firmware.profile import Profile, Section, figure
from accelemu.firmware.sim import Simulator
from accelemu.firmware.systolic.config import DdrConfig
from accelemu.uapi.clock import NS
from accelemu.uapi.cmd.packets import Command, Matmul, Vector


@attrs.frozen
class BlockConfig(Section):
    gops: float = figure(low=1e-6)
    """Steps a nanosecond. A step is a byte copied, an element of a vector or a multiply-add."""
    latency_ns: float = figure(high=1e9)
    """Added to each command."""


class CameraConfig(BlockConfig):
    TABLE: ClassVar[str] = "camera"


class IspConfig(BlockConfig):
    TABLE: ClassVar[str] = "isp"


class EncoderConfig(BlockConfig):
    TABLE: ClassVar[str] = "encoder"


BLOCKS = (CameraConfig, IspConfig, EncoderConfig)


class BlockCore:
    """A `firmware.core.Core`, with the figures of the table `block`."""

    rings = ("compute",)

    def __init__(
        self,
        block: type[BlockConfig],
        sim: Simulator,
        dev: str,
        profile: Profile,
        options: BootOptions,
        ddr: Pool,
    ) -> None:
        self._unit = ControlUnit(sim, dev, profile, options)
        self._config = profile.section(block)
        self._engine = SharedEngine(
            sim,
            dev,
            block.TABLE,
            "dma" if block is CameraConfig else "vector",
            memory=ddr,
            rate=gbps(profile.section(DdrConfig).gbps),
            latency=round(self._config.latency_ns * NS),
            compute_time=self._compute_time,
        )

    def open(self, name: str, ring: str, memory: AddressSpace) -> ControlContext:
        context = ControlContext(self._unit, name, memory, {})
        context.thread = EngineThread(context, self._engine)
        return context

    def _compute_time(self, command: Command) -> int:
        if isinstance(command, Matmul):
            steps = command.m * command.n * command.k
        else:
            steps = command.rows * (
                command.columns if isinstance(command, Vector) else command.row_bytes
            )
        return round(float(steps * NS / self._config.gops))
