"""What XDNA's driver and firmware are both built for: the array's shape, and the features.

They are fixed at boot, and the same on both sides of the bus.
"""

import enum

import attrs

from accelemu.firmware.profile import Section, figure

ROWS = 6
CORE_ROWS = 4
"""Row 0 holds the shim tiles, row 1 the memory tiles, and the rest the cores."""


@attrs.frozen
class Geometry(Section):
    TABLE = "npu"
    generation: int = figure(choices=(1, 4, 5, 6))
    """The N of Linux's `npuN`."""
    columns: int = figure(low=1, high=32)
    first_column: int = figure(high=31)
    """Columns before this one have no shim tile."""


class Feature(enum.Flag):
    NPU_COMMAND = enum.auto()
    """One format of chain for every kind of command."""
    PREEMPT = enum.auto()
    """Priorities, and commands that can stop at their preemption points."""
    TEMPORAL_ONLY = enum.auto()
    TIME_QUOTA = enum.auto()
    HEALTH_REPORT = enum.auto()
    HEAP_GROWTH = enum.auto()


_NPU1_PROTOCOLS = {(5, 7): Feature(0), (5, 8): Feature.NPU_COMMAND}
_NPU4_PROTOCOLS = {
    (6, 12): Feature.PREEMPT | Feature.TEMPORAL_ONLY,
    (6, 15): Feature.NPU_COMMAND | Feature.TIME_QUOTA,
    (6, 18): Feature.HEALTH_REPORT | Feature.HEAP_GROWTH,
}


def features_of(generation: int, protocol: tuple[int, int]) -> Feature | None:
    """What a firmware of this protocol can do, or None if Linux would not drive it."""
    added = _NPU1_PROTOCOLS if generation == 1 else _NPU4_PROTOCOLS
    if protocol < min(added) or protocol[0] > (5 if generation == 1 else 7):
        return None
    features = Feature(0)
    for since, feature in added.items():
        if protocol >= since:
            features |= feature
    return features
