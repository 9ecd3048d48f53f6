"""Flash attention: the HMX pipeline of FA-3, and the HVX path for few queries or odd heads (FA-1).

Both keep a running maximum and sum for each row, so that the scores of one block of keys are all
that is ever held. In DDR, q is [KV head][row][d], k and v are [KV head][key][d] and the mask is
[block of keys][row][key], all FP16. The result is laid out as q is, in float32.
"""

import math

import attrs

from accelemu.uapi.cmd.packets import Copy, Matmul, Vector, VectorOp
from accelemu.uapi.cmd.tiles import NO_TILE, TILE, DType, Layout, Tile, Word
from accelemu.uapi.sizes import ceil_div, round_up
from accelemu.umd.cmd.hexagon import HexagonBuilder
from accelemu.umd.cmd.values import minimum
from accelemu.umd.hexagon.attention_plan import AttentionLayout, AttentionPlan
from accelemu.umd.hexagon.target import Slots
from accelemu.umd.hexagon.threads import run_spread, spread

_LOWEST = -1e30
"""Finite, so that a block whose keys are all masked gives weights of 0 rather than NaN."""


@attrs.frozen
class Operands:
    """Device addresses."""

    out: Word
    q: Word
    k: Word
    v: Word
    mask: Word
    keys: Word = None
    """For a KV cache: how many there are by now, which is at most the plan's."""
    positions: int | None = None
    """For a KV cache: how many keys each head has room for."""


def emit_attention(cb: HexagonBuilder, plan: AttentionPlan, operands: Operands) -> None:
    spec, target = plan.spec, plan.target
    row_blocks = ceil_div(spec.rows, plan.block_rows)
    items = spec.kv_heads * row_blocks
    cb.require(target.vtcm_base, plan.vtcm_bytes)

    def block(cls: type["_Block"], layout: AttentionLayout, item: Word) -> None:
        first = cb.let(item % row_blocks * plan.block_rows)
        rows = cb.let(minimum(plan.block_rows, spec.rows - first))
        cls(cb, plan, layout, operands, cb.let(item // row_blocks), first, rows).emit()

    if plan.on_hvx:
        threads = min(target.threads, items)
        with cb.fork(threads) as thread:
            layout = plan.hvx_layout(cb.let(target.vtcm_base + thread * plan.hvx_layout(0).size))
            with cb.loop(thread, items, threads) as item:
                block(_HvxBlock, layout, item)
    else:
        with cb.loop(items) as item:
            block(_HmxBlock, plan.hmx_layout(), item)


@attrs.frozen
class _Block:
    """Some rows of one KV head, against all of its keys."""

    cb: HexagonBuilder
    plan: AttentionPlan
    layout: AttentionLayout
    ddr: Operands
    head: Word
    first: Word
    rows: Word

    def emit(self) -> None:
        raise NotImplementedError

    @property
    def keys(self) -> Word:
        return self.plan.spec.keys if self.ddr.keys is None else self.ddr.keys

    @property
    def kv_blocks(self) -> Word:
        return ceil_div(self.keys, self.plan.bc)

    def width(self, block: Word) -> Word:
        return minimum(self.plan.bc, self.keys - block * self.plan.bc)

    def statistic(self, index: int) -> Tile:
        return Tile(self.layout.statistics[index], DType.F32, Layout.PER_ROW)

    def result(self) -> Tile:
        spec = self.plan.spec
        whole = Tile(self.ddr.out, DType.F32).packed(spec.rows, spec.head_size)
        return whole.at(self.head * spec.rows + self.first)

    def begin(self, output: Tile, scale_type: DType) -> Tile:
        """Reset the running state, and return the operand that scales the scores."""
        cb, d = self.cb, self.plan.spec.head_size
        scale = Tile(self.layout.scale[0], scale_type, Layout.PER_ROW)
        cb.run(Vector(VectorOp.FILL, scale, 2, 1))
        cb.run(Vector(VectorOp.FILL, scale, 1, 1, scalar=1 / math.sqrt(d)))
        cb.run(Vector(VectorOp.FILL, self.statistic(2), self.rows, 1, scalar=_LOWEST))
        cb.run(Vector(VectorOp.FILL, self.statistic(3), self.rows, 1))
        cb.run(Vector(VectorOp.FILL, output, self.rows, d))
        return scale

    def fetch_queries(self) -> None:
        spec = self.plan.spec
        start = self.ddr.q + (self.head * spec.rows + self.first) * (2 * spec.head_size)
        self.cb.label("q_prep")
        self.cb.dma_push(Copy(self.layout.q_raw[0], start, self.rows * (2 * spec.head_size)))

    def fetch(self, block: Word) -> None:
        """Queue K, V and then the mask of a block of keys, if there is such a block."""
        cb, plan, spec, layout = self.cb, self.plan, self.plan.spec, self.layout
        with cb.when(block < self.kv_blocks):
            cb.label("kv_fetch")
            first = self.head * (self.ddr.positions or spec.keys) + block * plan.bc
            offset = cb.let(first * (2 * spec.head_size))
            size = cb.let(self.width(block) * (2 * spec.head_size))
            cb.dma_push(Copy(layout.k_raw[block], self.ddr.k + offset, size))
            cb.dma_push(Copy(layout.v_raw[block], self.ddr.v + offset, size))
            if spec.masked:
                start = self.ddr.mask + (block * spec.rows + self.first) * (2 * plan.bc)
                cb.dma_push(Copy(layout.mask[block], start, self.rows * (2 * plan.bc)))

    def softmax(
        self, block: Word, first: Word, rows: Word, scores: Tile, weights: Tile, rescale: Tile
    ) -> None:
        """Turn some rows of `scores` into `weights`, and find how earlier sums must be rescaled."""
        cb, width = self.cb, self.cb.let(self.width(block))
        scores, weights, rescale, new_max, block_sum, old_max, total = (
            tile._replace(address=cb.let(tile.at(first).address))
            for tile in (scores, weights, rescale, *map(self.statistic, range(4)))
        )
        if self.plan.spec.masked:
            mask = Tile(self.layout.mask[block], DType.F16, stride=2 * self.plan.bc).at(first)
            cb.run(Vector(VectorOp.ADD, scores, rows, width, scores, mask))
        cb.run(Vector(VectorOp.ROW_MAX, new_max, rows, width, scores))
        cb.run(Vector(VectorOp.MAX, new_max, rows, 1, new_max, old_max))
        cb.run(Vector(VectorOp.EXP, rescale, rows, 1, old_max, new_max))
        cb.run(Vector(VectorOp.MOVE, old_max, rows, 1, new_max))
        cb.run(Vector(VectorOp.EXP, weights, rows, width, scores, new_max))
        cb.run(Vector(VectorOp.ROW_SUM, block_sum, rows, width, weights))
        cb.run(Vector(VectorOp.MUL, total, rows, 1, total, rescale))
        cb.run(Vector(VectorOp.ADD, total, rows, 1, total, block_sum))


class _HmxBlock(_Block):
    def emit(self) -> None:
        cb, plan, layout = self.cb, self.plan, self.layout
        d, last = plan.spec.head_size, self.kv_blocks - 1
        self.fetch_queries()
        self.fetch(0)
        self.fetch(1)
        cb.label("q_prep")
        self.begin(self._rows_of(layout.outputs, 0, d), DType.F16)
        cb.dma_pop()
        raw = Tile(layout.q_raw[0], DType.F16, stride=2 * d)
        self._spread(Vector(VectorOp.MOVE, self._rows_of(layout.q, 0, d), self.rows, d, raw))
        if plan.pipelined:
            self._pipeline()
        else:
            self._one_by_one()

        inverse = Tile(layout.inverse_sums[0], DType.F16, Layout.HMX_DIAGONAL)
        summed, normalised = (self._rows_of(layout.outputs, last + step, d) for step in (1, 2))
        cb.label("o_proc")
        cb.run(Vector(VectorOp.RECIPROCAL, inverse, self.rows, 1, self.statistic(3)))
        cb.hmx_push(Matmul(normalised, NO_TILE, NO_TILE, self.rows, d, 0, summed, inverse))
        cb.hmx_pop()
        self._spread(Vector(VectorOp.MOVE, self.result(), self.rows, d, normalised))

    def _pipeline(self) -> None:
        cb, last = self.cb, self.kv_blocks - 1
        self._take_keys(0)
        self._push_scores(0)
        with cb.loop(last + 1) as block:
            self._take_values(block)
            with cb.when(block > 0):
                self._push_update(block - 1)
            with cb.when(block < last):
                self._take_keys(block + 1)
                self._push_scores(block + 1)
            cb.hmx_pop()  # Retires the scores of this block.
            self._softmax(block)
            with cb.when(block > 0):
                cb.hmx_pop()  # Retires the update of the block before.
            self.fetch(block + 2)
        self._push_update(last)
        cb.hmx_pop()

    def _one_by_one(self) -> None:
        cb = self.cb
        with cb.loop(self.kv_blocks) as block:
            self._take_keys(block)
            self._push_scores(block)
            cb.hmx_pop()
            self._take_values(block)
            self._softmax(block)
            self._push_update(block)
            cb.hmx_pop()
            self.fetch(block + 2)

    @property
    def _threads(self) -> int:
        return self.plan.target.threads if self.plan.pipelined else 1  # FA-2

    def _rows_of(self, slots: Slots, step: Word, columns: int) -> Tile:
        return Tile(slots[step], DType.F16, Layout.HMX).packed(TILE, columns)

    def _keys(self, block: Word) -> Tile:
        tile = Tile(self.layout.k[block], DType.F16, Layout.HMX_WEIGHT)
        return tile.packed(self.plan.spec.head_size, self.plan.bc)

    def _values(self, block: Word) -> Tile:
        tile = Tile(self.layout.v[block], DType.F16, Layout.HMX_WEIGHT)
        return tile.packed(self.plan.bc, self.plan.spec.head_size)

    def _rescale(self, block: Word) -> Tile:
        return Tile(self.layout.rescales[block], DType.F16, Layout.HMX_DIAGONAL)

    def _spread(self, command: Vector) -> None:
        most = (round_up(self.plan.block_rows, TILE), self.plan.spec.head_size)
        run_spread(self.cb, self._threads, command, most)

    def _take_keys(self, block: Word) -> None:
        cb, d = self.cb, self.plan.spec.head_size
        cb.dma_pop()
        cb.label("k_prep")
        raw = Tile(self.layout.k_raw[block], DType.F16, Layout.COLUMN_MAJOR, 2 * d)
        tile = Vector(VectorOp.MOVE, self._keys(block), d, self.width(block), raw)
        run_spread(cb, self._threads, tile, (d, self.plan.bc))

    def _take_values(self, block: Word) -> None:
        cb, d = self.cb, self.plan.spec.head_size
        cb.dma_pop()
        cb.label("v_prep")
        raw = Tile(self.layout.v_raw[block], DType.F16, stride=2 * d)
        tile = Vector(VectorOp.MOVE, self._values(block), self.width(block), d, raw)
        run_spread(cb, self._threads, tile, (self.plan.bc, d))
        if self.plan.spec.masked:
            cb.dma_pop()

    def _push_scores(self, block: Word) -> None:
        layout, d = self.layout, self.plan.spec.head_size
        scores, q = self._rows_of(layout.scores, block, self.plan.bc), self._rows_of(layout.q, 0, d)
        scale = Tile(layout.scale[0], DType.F16, Layout.PER_ROW)
        self.cb.label("qk")
        self.cb.hmx_push(
            Matmul(scores, q, self._keys(block), self.rows, self.width(block), d, scale_bias=scale)
        )

    def _softmax(self, block: Word) -> None:
        layout, plan = self.layout, self.plan
        scores = self._rows_of(layout.scores, block, plan.bc)
        weights = self._rows_of(layout.probabilities, block, plan.bc)
        self.cb.label("softmax")
        with spread(self.cb, self._threads, self.rows, plan.block_rows) as (first, rows):
            self.softmax(block, first, rows, scores, weights, self._rescale(block))

    def _push_update(self, block: Word) -> None:
        layout, d = self.layout, self.plan.spec.head_size
        old, new = (self._rows_of(layout.outputs, block + step, d) for step in (0, 1))
        weights = self._rows_of(layout.probabilities, block, self.plan.bc)
        shape = (self.rows, d, self.width(block))
        self.cb.label("o_update")
        self.cb.hmx_push(
            Matmul(new, weights, self._values(block), *shape, old, self._rescale(block))
        )


class _HvxBlock(_Block):
    def emit(self) -> None:
        cb, plan, layout, rows = self.cb, self.plan, self.layout, self.rows
        d = plan.spec.head_size
        q, output = Tile(layout.q[0], DType.F16), Tile(layout.outputs[0], DType.F32)
        scores = Tile(layout.scores[0], DType.F32, stride=4 * plan.bc)
        rescale = Tile(layout.rescales[0], DType.F32, Layout.PER_ROW)
        self.fetch_queries()
        self.fetch(0)
        scale = self.begin(output, DType.F32)
        with cb.loop(self.kv_blocks) as block:
            cb.dma_flush()
            self.fetch(block + 1)
            width = cb.let(self.width(block))
            keys = Tile(layout.k[block], DType.F16, Layout.COLUMN_MAJOR)
            cb.label("qk")
            cb.run(Matmul(scores, q, keys, rows, width, d, scale_bias=scale))
            cb.label("softmax")
            self.softmax(block, 0, rows, scores, scores, rescale)
            cb.label("o_update")
            values = Tile(layout.v[block], DType.F16)
            cb.run(Matmul(output, scores, values, rows, d, width, output, rescale))
        cb.label("o_proc")
        cb.run(Vector(VectorOp.DIV, self.result(), rows, d, output, self.statistic(3)))
