"""The resource solver (SOLVER-1 to SOLVER-11): which columns a context gets, and at what clock.

It is a value. `admit` and `release` return a new solver and change nothing, so a create that fails
later has nothing here to undo: the driver simply keeps the old one.
"""

import errno
from collections.abc import Mapping
from typing import Self

import attrs

from accelemu.firmware.platform.xdna import CORE_ROWS, Geometry
from accelemu.kmd.drivers.amdxdna.chips import Chip
from accelemu.kmd.placement import ColumnRequest, Partition, PlacementPolicy, linux_placement
from accelemu.uapi.errors import InputError

_U32 = 0xFFFFFFFF


@attrs.frozen
class Qos:
    gops: int = 0
    fps: int = 0
    dma_bandwidth: int = 0
    latency: int = 0
    frame_exec_time: int = 0
    priority: int = 0

    @property
    def usable(self) -> bool:
        return bool(self.gops and (self.fps or self.latency))

    @property
    def demand(self) -> int:
        rate = max(1, 1000 // self.latency) if self.latency else 0
        return 2 * self.gops * max(self.fps, rate) & _U32


@attrs.frozen
class Solver:
    chip: Chip
    geometry: Geometry
    temporal_only: bool
    default_level: int
    partitions: tuple[Partition, ...] = ()
    """Oldest first."""
    levels: Mapping[str, int] = attrs.Factory(dict)
    """The clock level recorded for each context."""

    def admit(
        self, name: str, pid: int, tiles: int, qos: Qos, policy: PlacementPolicy = linux_placement
    ) -> Self:
        """The solver with one more context, or an `OSError` that says why there is no room."""
        width, columns = tiles // CORE_ROWS, self.geometry.columns
        if not 0 < width <= columns:
            raise OSError(errno.EINVAL, f"{tiles} tiles are {width} columns, not 1 to {columns}")
        given = columns if self.temporal_only else width
        request = ColumnRequest(
            name, pid, given, self._starts(given), qos.gops, qos.fps, qos.latency, qos.priority
        )
        level = self._level(width, qos)
        start = policy(request, self.partitions)
        if start is None:
            raise OSError(errno.ENODEV, f"no place for a partition of width {given}")
        return attrs.evolve(
            self,
            partitions=self._with(request, start),
            levels={**self.levels, name: level},
            default_level=level,
        )

    def release(self, name: str) -> Self:
        partitions = [
            attrs.evolve(each, contexts=tuple(c for c in each.contexts if c.name != name))
            for each in self.partitions
        ]
        levels = {other: level for other, level in self.levels.items() if other != name}
        return attrs.evolve(
            self,
            partitions=tuple(each for each in partitions if each.contexts),
            levels=levels,
            default_level=max(levels.values(), default=0),
        )

    def partition_of(self, name: str) -> Partition:
        return next(each for each in self.partitions if any(c.name == name for c in each.contexts))

    def _starts(self, width: int) -> tuple[int, ...]:
        first, columns = self.geometry.first_column, self.geometry.columns
        if width == columns:
            return (0,)
        step = width if self.chip.aligned else 1
        starts = tuple(start for start in range(first, columns - width + 1) if start % step == 0)
        if not starts:
            raise OSError(errno.EINVAL, f"no partition of width {width} can start anywhere")
        return starts

    def _level(self, width: int, qos: Qos) -> int:
        capacities = [
            (self.chip.column_ops * width * mhz & _U32) // 1000 for mhz in self.chip.h_clocks
        ]
        if qos.demand > capacities[-1]:
            raise OSError(
                errno.EINVAL,
                f"the QoS asks for {qos.demand} GOPS, and {width} columns give {capacities[-1]}",
            )
        if not qos.usable:
            return len(capacities) - 1
        lowest = next(level for level, most in enumerate(capacities) if most >= qos.demand)
        return max([lowest, *self.levels.values()])

    def _with(self, request: ColumnRequest, start: int) -> tuple[Partition, ...]:
        answer = f"the placement policy chose column {start!r} for width {request.width}"
        if start not in request.starts or isinstance(start, bool):
            raise InputError(f"{answer}, which is not one of {request.starts}")
        start = int(start)
        for at, each in enumerate(self.partitions):
            if (each.start, each.width) == (start, request.width):
                shared = attrs.evolve(each, contexts=(*each.contexts, request))
                return (*self.partitions[:at], shared, *self.partitions[at + 1 :])
            if each.overlaps(start, request.width):
                raise InputError(f"{answer}, which overlaps {describe_columns(each)} in part")
        return (*self.partitions, Partition(start, request.width, (request,)))


def describe_columns(partition: Partition) -> str:
    last = partition.start + partition.width - 1
    return f"column {last}" if partition.width == 1 else f"columns {partition.start}-{last}"
