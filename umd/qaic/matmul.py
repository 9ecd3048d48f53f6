"""`c = a @ b` over several NSPs, each running the Hexagon kernel on one block of `c`.

The blocks are equal, the host padding the last ones, so that one program serves all. `b` is loaded
as the workload's constants, as a model's weights are, and `a` is its input.
"""

import itertools

import attrs
import numpy as np

from accelemu.uapi import InputError
from accelemu.uapi.cmd.tiles import ITEM_BYTES, TILE
from accelemu.uapi.sizes import ceil_div, round_up
from accelemu.uapi.structs import Bytes
from accelemu.umd.arrays import Array
from accelemu.umd.cmd.hexagon import HexagonBuilder
from accelemu.umd.hexagon.matmul import emit_matmul
from accelemu.umd.hexagon.matmul_plan import plan_matmul
from accelemu.umd.hexagon.target import Target
from accelemu.umd.matmul import MatmulSpec
from accelemu.umd.qaic.image import CONSTANTS, DATA, Program
from accelemu.umd.qaic.workload import CardLayout, as_bytes

_SMALLEST_SIDE = 64
"""Below this, a block's fixed costs outweigh what another NSP would save."""
_DMA_REACH = 1 << 32


class SplitMatmul:
    """It uses at most `nsps` NSPs: `rows` x `columns` of them."""

    def __init__(self, spec: MatmulSpec, target: Target, nsps: int) -> None:
        self.spec = spec
        self._m, self._n = m, n = _block(spec.m, spec.n, nsps)
        self.rows, self.columns = int(ceil_div(spec.m, m)), int(ceil_div(spec.n, n))
        self.plan = plan = plan_matmul(attrs.evolve(spec, m=m, n=n), target)
        self._a_bytes = plan.parts * m * plan.kc * ITEM_BYTES[plan.a_type]
        self._b_bytes = int(plan.b_offset(plan.parts, 0))
        self._c_bytes = m * n * spec.out_type.itemsize
        self._sum_bytes = m * n * ITEM_BYTES[plan.sum_type] * plan.needs_workspace
        blocks = self.rows * self.columns
        self.layout = CardLayout(
            self.rows * self._a_bytes, blocks * self._c_bytes, blocks * self._sum_bytes
        )
        for what, size, room in (
            ("a and c", self.layout.end - DATA, _DMA_REACH - DATA),
            ("b", self.columns * self._b_bytes, DATA - CONSTANTS),
        ):
            if size > room:
                raise InputError(f"a workload can address {room:,} bytes for {what}, not {size:,}")

    def programs(self) -> list[Program]:
        cb, layout = HexagonBuilder(), self.layout
        emit_matmul(cb, self.plan, a=cb.arg(0), b=cb.arg(1), c=cb.arg(2), workspace=cb.arg(3))
        code, grid = bytes(cb), itertools.product(range(self.rows), range(self.columns))
        return [
            Program(
                code,
                (
                    layout.input + row * self._a_bytes,
                    layout.constants + column * self._b_bytes,
                    layout.output + block * self._c_bytes,
                    layout.scratch + block * self._sum_bytes,
                ),
            )
            for block, (row, column) in enumerate(grid)
        ]

    def pack_a(self, a: Array) -> Bytes:
        padded = np.pad(a, [(0, self.rows * self._m - self.spec.m), (0, 0)])
        return as_bytes(np.stack([self.plan.pack_a(band) for band in np.vsplit(padded, self.rows)]))

    def pack_b(self, b: Array) -> Bytes:
        bands = np.hsplit(
            np.pad(b, [(0, 0), (0, self.columns * self._n - self.spec.n)]), self.columns
        )
        return as_bytes(np.stack([self.plan.pack_b(band) for band in bands]))

    def unpack(self, output: Bytes) -> Array:
        blocks = output.view(self.spec.out_type).reshape(self.rows, self.columns, self._m, self._n)
        whole = blocks.swapaxes(1, 2).reshape(self.rows * self._m, self.columns * self._n)
        return whole[: self.spec.m, : self.spec.n].copy()


def _block(m: int, n: int, nsps: int) -> tuple[int, int]:
    """The smallest block, and of those the one that reads least; a row of `a` is twice as wide."""
    blocks = ((_side(m, rows), _side(n, nsps // rows)) for rows in range(1, nsps + 1))
    return min(blocks, key=lambda block: (block[0] * block[1], 2 * block[0] + block[1]))


def _side(whole: int, parts: int) -> int:
    return min(whole, max(round_up(ceil_div(whole, parts), TILE), _SMALLEST_SIDE))
