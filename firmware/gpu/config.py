"""The GPU's figures, and the occupancy that follows from them."""

from typing import ClassVar, NamedTuple, Self

import attrs

from accelemu.firmware.control.unit import ControlConfig
from accelemu.firmware.core import Fault
from accelemu.firmware.engines.simt import SimtConfig
from accelemu.firmware.profile import Profile, Section, figure
from accelemu.uapi.clock import NS, US
from accelemu.uapi.cmd.gpu import REGISTER_BYTES, Dispatch
from accelemu.uapi.errors import InputError


@attrs.frozen
class GpuConfig(Section):
    TABLE: ClassVar[str] = "gpu"

    compute_units: int = figure(low=1, high=1024)
    clock_mhz: float = figure(low=1, high=1e6)
    shared_bytes: int = figure(low=1024, high=1 << 24)
    """On one compute unit. What its workgroups leave is its cache."""
    max_workgroups: int = figure(low=1, high=1024)
    """Resident on one compute unit."""
    workgroup_threads: int = figure(low=1, high=1 << 16)
    lane_registers: int = figure(low=32, high=1 << 16)
    """The most that one workgroup, and one lane, may ask for."""
    matrix_macs: float = figure(low=0.001)
    """Of 16-bit operands in a cycle, on one compute unit. 8-bit ones go twice as fast."""
    start_cycles: float = figure(high=1e9)
    """From a workgroup's getting its place to its first instruction."""
    barrier_cycles: float = figure(high=1e9)
    memory_gbps: float = figure(low=0.001)
    unit_gbps: float = figure(low=0.001)
    """The most of that which one workgroup can take."""
    memory_latency_ns: float = figure(low=0.001, high=1e9)
    lines_in_flight: int = figure(low=1, high=1 << 16)
    """How many one wave can wait for at once, in a tile command."""
    copy_latency_ns: float = figure(high=1e9)
    """Added to each command of the copy engine."""


SECTIONS = (ControlConfig, GpuConfig, SimtConfig)


class Resources(NamedTuple):
    """What a compute unit has, or what a workgroup holds of it."""

    waves: int
    registers: int
    shared_memory: int
    workgroups: int

    def holds(self, other: "Resources") -> tuple[int, str]:
        """How many of `other` fit in this, and what runs out first."""
        counts = zip(self, other, self._fields, strict=True)
        fits = ((has // need, name.replace("_", " ")) for has, need, name in counts if need)
        return min(fits, key=lambda fit: fit[0])


@attrs.frozen
class Config:
    gpu: GpuConfig
    simt: SimtConfig

    @classmethod
    def of(cls, profile: Profile) -> Self:
        config = cls(profile.section(GpuConfig), profile.section(SimtConfig))
        if config.simt.max_threads < config.simt.warp:
            raise InputError(f"{profile.origin}: 'simt.max_threads' must be at least 'simt.warp'")
        return config

    @property
    def capacity(self) -> Resources:
        simt, gpu = self.simt, self.gpu
        registers = simt.register_file_bytes // REGISTER_BYTES
        return Resources(
            simt.max_threads // simt.warp, registers, gpu.shared_bytes, gpu.max_workgroups
        )

    @property
    def latency(self) -> int:
        return round(self.gpu.memory_latency_ns * NS)

    def time(self, cycles: float) -> int:
        return round(cycles * US / self.gpu.clock_mhz)

    def needs(self, shape: Dispatch) -> Resources:
        """What each workgroup holds. A wave holds registers for all its lanes, used or not."""
        for what, asked, low, high in (
            ("threads in a workgroup", shape.threads, 1, self.gpu.workgroup_threads),
            ("registers for a lane", shape.registers, 1, self.gpu.lane_registers),
            ("bytes of shared memory", shape.shared_bytes, 0, self.gpu.shared_bytes),
        ):
            if not low <= asked <= high:
                raise Fault(f"a kernel may have from {low} to {high:,} {what}, not {asked:,}")
        waves = -(-shape.threads // self.simt.warp)
        needs = Resources(waves, waves * self.simt.warp * shape.registers, shape.shared_bytes, 1)
        for name, need, has in zip(needs._fields, needs, self.capacity, strict=True):
            if need > has:
                raise Fault(f"a workgroup needs {need:,} {name}, and a compute unit has {has:,}")
        return needs
