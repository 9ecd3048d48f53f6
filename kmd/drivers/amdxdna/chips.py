"""What the driver knows of each generation, as Linux's `npuN_regs.c` do, and its parameters."""

import attrs

from accelemu.firmware.profile import Section, figure


@attrs.frozen
class AmdxdnaConfig(Section):
    TABLE = "amdxdna"
    contexts: int = figure(low=1, high=255)
    """The limit for the whole device."""
    spatial: bool = figure(default=False)
    """Split the array even where the firmware offers temporal-only sharing (SOLVER-3)."""
    tdr_timeout_ms: int = figure(high=1e9, default=2000)
    """0 turns the detection of hangs off."""
    autosuspend_ms: int = figure(high=1e9, default=5000)
    """0 keeps the device on."""
    resume_us: float = figure(high=1e9, default=10_000.0)
    """For the firmware to boot again."""
    scheduler_ns: int = figure(default=2000)
    """For a context's scheduler to wake when it has something to do."""
    sensors: bool = figure(default=False)
    """Whether the platform has a power driver. Energy is not modelled, so power reads 0."""


@attrs.frozen
class Chip:
    device_id: int
    revision: int
    aligned: bool
    """Whether a partition must start at a multiple of its width."""
    column_ops: int
    """Operations per cycle."""
    max_heap: int
    h_clocks: tuple[int, ...]
    npu_clocks: tuple[int, ...]
    """Both are MHz at each level."""


_NPU4 = Chip(
    device_id=0x17F0,
    revision=0x10,
    aligned=True,
    column_ops=4096,
    max_heap=512 << 20,
    h_clocks=(792, 1056, 1152, 1267, 1267, 1408, 1584, 1800),
    npu_clocks=(396, 600, 792, 975, 975, 1056, 1152, 1267),
)
CHIPS = {
    1: Chip(
        device_id=0x1502,
        revision=0x00,
        aligned=False,
        column_ops=2048,
        max_heap=64 << 20,
        h_clocks=(800, 1024, 1024, 1024, 1024, 1309, 1309, 1600),
        npu_clocks=(400, 600, 600, 600, 600, 720, 720, 847),
    ),
    4: _NPU4,
    5: attrs.evolve(_NPU4, revision=0x11),
    6: attrs.evolve(_NPU4, revision=0x20),
}
