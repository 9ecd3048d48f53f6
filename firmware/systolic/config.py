"""The tables of a systolic array's profile. The operands have SCALE-Sim's names."""

from typing import ClassVar

import attrs

from accelemu.firmware.profile import Section, figure


@attrs.frozen
class ArrayConfig(Section):
    TABLE: ClassVar[str] = "array"

    rows: int = figure(low=1, high=1 << 16)
    columns: int = figure(low=1, high=1 << 16)
    dataflow: str = figure(choices=("ws", "os", "is"))
    """Whether the weights, the outputs or the inputs stay in the array."""
    clock_mhz: float = figure(low=0.001, high=100_000)
    vector_lanes: int = figure(low=1)
    """Elements a cycle, in the unit beside the array that does all but products."""


@attrs.frozen
class SramConfig(Section):
    TABLE: ClassVar[str] = "sram"

    ifmap_bytes: int = figure(low=2)
    filter_bytes: int = figure(low=2)
    ofmap_bytes: int = figure(low=2)
    """Each has two halves: the array works on one while the other is filled or drained."""
    unified_bytes: int = figure(low=4096, high=1 << 32)
    """The scratchpad that programs address, for the tiles of compiled kernels."""


@attrs.frozen
class DdrConfig(Section):
    TABLE: ClassVar[str] = "ddr"

    gbps: float = figure(low=0.001)
    """Shared by every transfer."""
