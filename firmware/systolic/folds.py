"""How a product is folded onto the array, and the cycles and the DDR traffic that follow.

A dataflow lays one of M, N and K along the array's rows and another along its columns, and streams
the third through in time. A product larger than the array takes one fold after another, all the
row folds of a column fold first. Every fold takes as long as a full one.
"""

from typing import NamedTuple

from accelemu.firmware.systolic.config import ArrayConfig

_AXES = {"ws": "knm", "os": "mnk", "is": "kmn"}
"""Along the rows, along the columns, and in time."""


class Folds(NamedTuple):
    array: ArrayConfig
    axes: str
    sizes: dict[str, int]
    down: int
    across: int
    """How many folds there are of the rows, and of the columns."""

    @classmethod
    def of(cls, array: ArrayConfig, m: int, n: int, k: int) -> "Folds":
        axes, sizes = _AXES[array.dataflow], {"m": m, "n": n, "k": k}
        down, across = -(-sizes[axes[0]] // array.rows), -(-sizes[axes[1]] // array.columns)
        return cls(array, axes, sizes, down, across)

    @property
    def cycles(self) -> int:
        """With no stalls. SCALE-Sim gives the index of the last cycle, and so does this."""
        array = self.array
        preload = 0 if array.dataflow == "os" else array.rows
        skew = array.rows + array.columns - 2
        return max(self.down * self.across * (preload + self.sizes[self.axes[2]] + skew) - 1, 0)

    def passes(self, operand: str, item_bytes: int, room: int) -> int:
        """How often the matrix with these two axes goes through a scratchpad of `room` bytes."""
        rows, columns, time = list(self.axes)
        if time not in operand:  # It is stationary: each fold has a part of its own.
            return 1
        line = self.sizes[time] * item_bytes
        if rows in operand:  # Every column fold needs all of it.
            return 1 if self.sizes[rows] * line <= room else self.across
        strip = min(self.sizes[columns], self.array.columns) * line
        return 1 if strip <= room else self.down
