"""The tables of a Hexagon profile. Cycles are those of the DSP core; GB is 10^9 bytes."""

from typing import ClassVar

import attrs

from accelemu.firmware.control.unit import ControlConfig
from accelemu.firmware.profile import Section, figure

_TINY = 0.001


@attrs.frozen
class DspConfig(Section):
    TABLE: ClassVar[str] = "dsp"

    clock_mhz: float = figure(low=1, high=1e6)
    map_bytes: int = figure(low=1 << 20, high=(1 << 32) - (1 << 20))
    """How much memory one client may have mapped (HOST-7)."""


@attrs.frozen
class HmxConfig(Section):
    TABLE: ClassVar[str] = "hmx"

    fp16_cycles: float = figure(low=_TINY, high=1e6)
    """One 32x32x32 multiply-accumulate."""
    store_cycles: float = figure(high=1e6)
    """Converting and storing one FP16 output tile."""
    int8_cycles: float = figure(low=_TINY, high=1e6)
    """One 32x32x32 multiply-accumulate, stores included, with 64 columns or more."""
    int8_narrow_cycles: float = figure(low=_TINY, high=1e6)
    """The same with 32 columns."""
    queue_capacity: int = figure(high=1 << 16)
    wake_ns: float = figure(high=1e9)
    poll_ns: float = figure(high=1e9)
    """How long an idle worker polls before it sleeps and needs waking (HMXQ-14)."""
    lock_ns: float = figure(high=1e9)


@attrs.frozen
class HvxConfig(Section):
    TABLE: ClassVar[str] = "hvx"

    threads: int = figure(low=1, high=10)
    fork_ns: float = figure(high=1e9)
    join_ns: float = figure(high=1e9)
    start_cycles: float = figure(high=1e6)
    """Setting up the loop of one command."""
    alu_cycles: float = figure(high=1e6)
    """This and the next four are for one 128-byte vector."""
    convert_cycles: float = figure(high=1e6)
    dequantise_cycles: float = figure(high=1e6)
    divide_cycles: float = figure(high=1e6)
    exp_cycles: float = figure(high=1e6)
    fp16_macs_per_cycle: float = figure(low=_TINY)
    int8_macs_per_cycle: float = figure(low=_TINY)
    ddr_gbps: float = figure(low=_TINY)
    """One thread's loads and stores, through the cache."""
    retile_cycles: float = figure(high=1e6, default=0.0)
    """What a vector costs on top if it changes layout, as between rows and HMX's tiles."""
    reduce_cycles: float = figure(high=1e6, default=0.0)
    """Folding the lanes of a vector into one, at the end of each row of a reduction."""
    q8_0_ratio: float = figure(low=_TINY, high=100, default=1.0)
    """The cost of expanding Q8_0, beside `dequantise_cycles` for Q4_0."""
    contention: float = figure(high=1, default=0.0)
    """How much each other running thread stretches a loop, by taking issue slots (TIME-3)."""


@attrs.frozen
class DmaConfig(Section):
    TABLE: ClassVar[str] = "dma"

    ring_capacity: int = figure(high=1 << 16)
    field_bits: int = figure(choices=(16, 24))
    """The width of a descriptor's row size and strides (DMAQ-4)."""
    start_ns: float = figure(high=1e9)
    row_cycles: float = figure(high=1e6)
    """The least time that a row takes."""


@attrs.frozen
class VtcmConfig(Section):
    TABLE: ClassVar[str] = "vtcm"

    bytes: int = figure(low=2048, high=1 << 30)
    hvx_gbps: float = figure(low=_TINY)
    """For each HVX thread."""
    hmx_interference: float = figure(low=_TINY, high=1)
    """The share of that which is left while HMX runs (TIME-1)."""
    acquire_ns: float = figure(high=1e9)
    acquire_timeout_ms: float = figure(high=1e9)
    idle_release_ms: float = figure(high=1e9)


@attrs.frozen
class CacheConfig(Section):
    TABLE: ClassVar[str] = "cache"

    bytes: int = figure(high=1 << 30)
    gbps: float = figure(low=_TINY)
    """All traffic between the cache and DDR."""
    flush_bytes_per_cycle: float = figure(low=_TINY)
    write_allocate: bool = figure(default=False)
    """Whether a store first reads its line, so that long runs of them move twice their size."""


@attrs.frozen
class DdrConfig(Section):
    TABLE: ClassVar[str] = "ddr"

    gbps: float = figure(low=_TINY)
    """For one stream."""
    contended_ratio: float = figure(low=_TINY, high=1)
    """The share of that which three streams or more get in total (TIME-2)."""


SECTIONS = (
    ControlConfig,
    DspConfig,
    HmxConfig,
    HvxConfig,
    DmaConfig,
    VtcmConfig,
    CacheConfig,
    DdrConfig,
)
