"""What a tiling costs, in off-chip bytes, for the search to compare one with another.

It is worked out from the loops' bounds at one typical trip, and so takes no longer for a larger
problem. Fixed costs, short rows and the vector unit's own traffic are counted as the off-chip bytes
that would take as long.
"""

import math
from collections import defaultdict
from collections.abc import Mapping

from accelemu.uapi.cmd.tiles import ITEM_BYTES
from accelemu.umd.compiler.ir import scalars, walk
from accelemu.umd.compiler.ir.nodes import Assign, Block, For, Function, Op, Ref, Window
from accelemu.umd.compiler.target import Target

_TYPICAL = 1024
"""Stands for a size that the launch will give, and that is still unknown or 0."""
_ON_CHIP = 0.25
"""What a byte of an on-chip result costs, beside one moved off chip. Assumed."""


def estimate(function: Function, target: Target, sizes: Mapping[str, int]) -> float:
    """The cost of the busiest block. `sizes` has the values of the scalar parameters."""
    return _Estimator(function, target, sizes).block(function.body, 1, 1)


class _Estimator:
    def __init__(self, function: Function, target: Target, sizes: Mapping[str, int]) -> None:
        self._function, self._target = function, target
        self._width = target.width(function)
        self._values = defaultdict(int, {n: sizes.get(n) or _TYPICAL for n in function.scalars})

    def block(self, block: Block, times: int, blocks: int) -> float:
        total = 0.0
        for statement in block:
            if isinstance(statement, Op):
                moved, waves = self._off_chip(statement), math.ceil(blocks / self._width)
                # The first load and the last store overlap nothing, so each counts once more.
                total += moved + times * waves * (moved + self._on_chip(statement))
            elif isinstance(statement, Assign):
                self._values[statement.var.name] = self._value(statement.value)
            elif isinstance(statement, For):
                trips = max(self._value(walk.trips(statement)), 1)
                middle = statement.start + trips // 2 * statement.step
                self._values[statement.var.name] = self._value(middle)
                inner = (times, blocks * trips) if statement.parallel else (times * trips, blocks)
                total += self.block(statement.body, *inner)
            else:
                total += sum(self.block(child, times, blocks) for child in walk.children(statement))
        return total

    def _off_chip(self, op: Op) -> int:
        operands = (*op.reads, *op.writes)
        window = next((each for each in operands if isinstance(each, Window)), None)
        tile = next((each for each in operands if isinstance(each, Ref)), None)
        if window is None or tile is None:
            return 0
        rows, columns = self._function.shape(tile)
        row_bytes = columns * ITEM_BYTES[self._function.dtype(window)]
        dense = op.name != "gather" and (rows == 1 or self._value(window.stride) == columns)
        return int(rows * (row_bytes if dense else max(row_bytes, self._target.burst_bytes)))

    def _on_chip(self, op: Op) -> float:
        matrix, fixed = self._target.matrix, self._target.command_bytes
        if not isinstance(op.dst, Ref) or op.name in ("load", "gather"):
            return fixed if op.writes else 0
        if op.name == "move" or (op.name == "dot" and matrix and matrix.accumulates):
            return fixed  # Later passes remove most moves.
        buffer = self._function.buffers[op.dst.name]
        return float(fixed + buffer.rows * buffer.columns * buffer.item_bytes * _ON_CHIP)

    def _value(self, expr: scalars.Expr) -> int:
        try:
            return scalars.evaluate(expr, self._values)
        except ZeroDivisionError:
            return 1
