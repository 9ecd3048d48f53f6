"""Which columns of a tile array a new context gets: the part of XDNA's solver that users replace.

A policy is a plain function of a request and the partitions that exist. All its inputs are
immutable, so it cannot corrupt the solver, and the solver checks its answer.
"""

from collections.abc import Callable, Sequence
from typing import TypeAlias

import attrs


@attrs.frozen
class ColumnRequest:
    """What a context asks for. The last four fields are its QoS, as userspace gave it."""

    name: str
    pid: int
    width: int
    starts: tuple[int, ...]
    """The columns at which the hardware lets such a partition begin, in rising order."""
    gops: int = 0
    fps: int = 0
    latency: int = 0
    priority: int = 0


@attrs.frozen
class Partition:
    """Adjacent columns, on which some contexts take turns."""

    start: int
    width: int
    contexts: tuple[ColumnRequest, ...]

    def overlaps(self, start: int, width: int) -> bool:
        return start < self.start + self.width and self.start < start + width


PlacementPolicy: TypeAlias = Callable[[ColumnRequest, Sequence[Partition]], int | None]
"""Given the partitions, oldest first, returns a start column, or None to refuse with ENODEV.

The start must be one of `request.starts`. The columns from there must all be free, or else be
exactly a partition, which the context then shares.
"""


def linux_placement(request: ColumnRequest, partitions: Sequence[Partition]) -> int | None:
    """The lowest free columns, or else the partition of that width with the fewest contexts."""
    for start in request.starts:
        if not any(each.overlaps(start, request.width) for each in partitions):
            return start
    fitting = [
        each for each in partitions if each.width == request.width and each.start in request.starts
    ]
    return min(fitting, key=lambda each: len(each.contexts)).start if fitting else None
