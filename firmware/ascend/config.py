"""The tables of an Ascend profile. Cycles are those of the AI Core; GB is 10^9 bytes."""

from typing import Any, ClassVar

import attrs

from accelemu.firmware.control.unit import ControlConfig
from accelemu.firmware.engines.simt import SimtConfig
from accelemu.firmware.profile import Profile, Section, figure
from accelemu.uapi.clock import US

_TINY = 0.001


@attrs.frozen
class AiCoreConfig(Section):
    TABLE: ClassVar[str] = "aicore"

    count: int = figure(low=1, high=256)
    clock_mhz: float = figure(low=1, high=1e6)
    queue_depth: int = figure(low=1, high=1 << 16)
    block_start_ns: float = figure(high=1e9)
    scalar_cycles: float = figure(low=1, high=1e6)
    """A scalar load or store that stays in the core."""
    mixed_start_ns: float = figure(high=1e9, default=0.0)
    """What a launch costs on top if it has to pair cube cores with vector cores."""


@attrs.frozen
class BuffersConfig(Section):
    TABLE: ClassVar[str] = "buffers"

    ub_bytes: int = figure(low=256, high=1 << 20)
    l1_bytes: int = figure(low=1024, high=1 << 26)
    l0a_bytes: int = figure(low=512, high=1 << 26)
    l0b_bytes: int = figure(low=512, high=1 << 26)
    l0c_bytes: int = figure(low=1024, high=1 << 26)
    ssbuf_bytes: int = figure(high=1 << 20)
    l0a_layout: str = figure(choices=("ZZ", "NZ"))


@attrs.frozen
class PathsConfig(Section):
    TABLE: ClassVar[str] = "paths"

    direct: bool = figure()
    """From L0C to UB, and between UB and L1."""
    gm_to_l0: bool = figure()
    l1_to_gm: bool = figure()
    compact_load: bool = figure()


@attrs.frozen
class SyncConfig(Section):
    TABLE: ClassVar[str] = "sync"

    all_events: bool = figure()
    """Whether an AIC has events between any two pipes (ASC-25)."""
    pipe_waits: bool = figure()
    """Whether a cross-core wait holds only its pipe (ASC-33)."""
    pair_mode: bool = figure()
    mutexes: bool = figure()
    cross_ns: float = figure(high=1e9)


@attrs.frozen
class CubeConfig(Section):
    TABLE: ClassVar[str] = "cube"

    fp32_k: int = figure(low=1, high=16)
    """The depth of one cycle's 16 x 16 product in fp32."""
    start_cycles: float = figure(high=1e6)
    optional_gemv: bool = figure()


@attrs.frozen
class VectorConfig(Section):
    TABLE: ClassVar[str] = "vector"

    start_cycles: float = figure(high=1e6)
    slow_elements: float = figure(low=_TINY)
    """Elements a cycle of exp, division and the like."""
    reduce_cycles: float = figure(high=1e6)
    bank_groups: int = figure(low=1, high=1024)
    registers: int = figure(high=64)
    fused_issue: float = figure(low=1, high=64)
    """Instructions a cycle inside a vector function."""


@attrs.frozen
class MteConfig(Section):
    TABLE: ClassVar[str] = "mte"

    issue_cycles: float = figure(low=1, high=1e6)
    """The least time for which a transfer holds its pipe."""
    read_latency_ns: float = figure(high=1e9)
    write_latency_ns: float = figure(high=1e9)
    gm_to_ub_gbps: float = figure(low=_TINY)
    gm_to_l1_gbps: float = figure(low=_TINY)
    to_gm_gbps: float = figure(low=_TINY)
    fix_to_gm_gbps: float = figure(low=_TINY)
    on_chip_gbps: float = figure(low=_TINY)
    l0a_bytes_per_cycle: float = figure(low=_TINY)
    l0b_bytes_per_cycle: float = figure(low=_TINY)
    transpose_bytes_per_cycle: float = figure(low=_TINY)
    fix_dense_ratio: float = figure(low=_TINY, high=1e3, default=1.0)
    """How many times as fast FIX writes one run of GM, such as a workspace, as rows of a matrix."""


@attrs.frozen
class L2Config(Section):
    TABLE: ClassVar[str] = "l2"

    bytes: int = figure()
    line_bytes: int = figure(choices=(64, 128, 256, 512, 1024))
    gbps: float = figure(low=_TINY)


@attrs.frozen
class HbmConfig(Section):
    TABLE: ClassVar[str] = "hbm"

    gbps: float = figure(low=_TINY)
    write_cost: float = figure(low=_TINY, high=100)
    """The time of a written byte, in read bytes."""


@attrs.frozen
class Config:
    """Every table."""

    aicore: AiCoreConfig
    buffers: BuffersConfig
    paths: PathsConfig
    sync: SyncConfig
    cube: CubeConfig
    vector: VectorConfig
    mte: MteConfig
    l2: L2Config
    hbm: HbmConfig
    simt: SimtConfig

    @classmethod
    def of(cls, profile: Profile) -> "Config":
        return cls(*map(profile.section, _TABLES))

    def time(self, cycles: float) -> int:
        return round(cycles * US / self.aicore.clock_mhz)


_TABLES: list[Any] = [field.type for field in attrs.fields(Config)]
SECTIONS: tuple[type[Section], ...] = (ControlConfig, *_TABLES)
