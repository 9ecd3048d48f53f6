"""The matmul kernels: the HMX pipeline of MM-3 and MM-4, and the HVX path for few rows (MM-1)."""

from collections.abc import Callable

import attrs

from accelemu.uapi.cmd.packets import Copy, Matmul, Vector, VectorOp
from accelemu.uapi.cmd.tiles import ITEM_BYTES, NO_TILE, TILE, TILE_BYTES, DType, Layout, Tile, Word
from accelemu.uapi.sizes import ceil_div
from accelemu.umd.arrays import TYPE_NAMES
from accelemu.umd.cmd.hexagon import HexagonBuilder
from accelemu.umd.cmd.values import minimum
from accelemu.umd.hexagon.matmul_plan import MatmulPlan
from accelemu.umd.hexagon.threads import run_spread, spread
from accelemu.umd.hexagon.weights import PACKED_TILE_BYTES

_UNSIGNED_OFFSET = 128
"""Integer HMX takes unsigned activations (TILE-3). A bias for each column takes this out again."""


def emit_matmul(
    cb: HexagonBuilder,
    plan: MatmulPlan,
    a: Word,
    b: Word,
    c: Word,
    workspace: Word = 0,
) -> None:
    """Record `c = a @ b`, given the addresses of `plan.pack_a`, `plan.pack_b` and the result.

    `workspace` is m x n partial sums, if `plan.needs_workspace`.
    """
    cb.require(plan.target.vtcm_base, plan.vtcm_bytes)
    with cb.loop(plan.parts) as part:
        if plan.on_hvx:
            _HvxKernel(cb, plan, a, b, c, workspace, part).emit()
        else:
            _HmxKernel(cb, plan, a, b, c, workspace, part).emit()


@attrs.frozen
class _Kernel:
    """What both paths share, for one part of K."""

    cb: HexagonBuilder
    plan: MatmulPlan
    a: Word
    b: Word
    c: Word
    workspace: Word
    part: Word

    def activations(self) -> Tile:
        plan = self.plan
        stride = plan.kc * ITEM_BYTES[plan.a_type]
        return Tile(self.a + self.part * (plan.spec.m * stride), plan.a_type, stride=stride)

    def columns(self, chunk: Word) -> Word:
        return minimum(self.plan.nc, self.plan.spec.n - chunk * self.plan.nc)

    def fetch_weights(self, chunk: Word, raw: Word) -> None:
        """One row of the transfer is one tile, so that DMA widens quantised ones (QUANT-4)."""
        plan = self.plan
        tiles = ceil_div(self.columns(chunk), TILE) * (plan.kc // TILE)
        source = self.b + plan.b_offset(self.part, chunk * plan.nc)
        self.cb.label("w_fetch")
        self.cb.dma_push(
            Copy(raw, source, PACKED_TILE_BYTES[plan.b_type], tiles, TILE_BYTES[plan.b_type])
        )

    def raw_weights(self, address: Word) -> Tile:
        plan = self.plan
        layout = Layout.COLUMN_MAJOR if plan.b_type in ITEM_BYTES else Layout.HMX_WEIGHT
        return Tile(address, plan.b_type, layout).packed(plan.kc, plan.nc)

    def accumulate(self, row: Word, column: Word, write: Callable[[Tile, Tile], None]) -> None:
        """Call `write(dst, earlier sums)` with the operands that suit this part of K."""
        cb, plan, spec = self.cb, self.plan, self.plan.spec
        result = Tile(self.c, TYPE_NAMES[spec.out]).packed(spec.m, spec.n).at(row, column)
        if plan.parts == 1:
            write(result, NO_TILE)
            return
        sums = Tile(self.workspace if plan.needs_workspace else self.c, plan.sum_type)
        sums = sums.packed(spec.m, spec.n).at(row, column)
        with cb.when(self.part == 0):
            write(sums, NO_TILE)
        with cb.when((self.part > 0) & (self.part < plan.parts - 1)):
            write(sums, sums)
        with cb.when(self.part == plan.parts - 1):
            write(result, sums)


class _HmxKernel(_Kernel):
    def emit(self) -> None:
        cb, plan = self.cb, self.plan
        raw, chunks = plan.hmx_layout().raw, plan.n_chunks
        ahead, behind = (2, 1) if plan.pipelined else (1, 0)
        with cb.loop(0, plan.spec.m, plan.mc) as row:
            rows = cb.let(minimum(plan.mc, plan.spec.m - row))
            self._prepare_activations(row, rows)
            for early in range(min(ahead, chunks)):
                self.fetch_weights(early, raw[early])
            with cb.loop(chunks) as chunk:
                cb.dma_pop()
                self._expand_weights(chunk)
                with cb.when(chunk + ahead < chunks):
                    self.fetch_weights(chunk + ahead, raw[chunk])
                self._multiply(rows, chunk)
                with cb.when(chunk >= behind):
                    cb.hmx_pop()
                    self._store(row, rows, cb.let(chunk - behind))
            if behind:
                cb.hmx_pop()
                self._store(row, rows, chunks - 1)

    def _tiled_activations(self) -> Tile:
        plan = self.plan
        dtype = DType.U8 if plan.integer else DType.F16
        return Tile(plan.hmx_layout().activations[0], dtype, Layout.HMX).packed(plan.mc, plan.kc)

    def _weights(self, chunk: Word) -> Tile:
        plan = self.plan
        dtype = DType.I8 if plan.integer else DType.F16
        tile = Tile(plan.hmx_layout().weights[chunk], dtype, Layout.HMX_WEIGHT)
        return tile.packed(plan.kc, plan.nc)

    def _output(self, chunk: Word) -> Tile:
        plan = self.plan
        dtype = DType.I32 if plan.integer else DType.F16
        return Tile(plan.hmx_layout().outputs[chunk], dtype, Layout.HMX).packed(plan.mc, plan.nc)

    def _prepare_activations(self, row: Word, rows: Word) -> None:
        """Each thread streams blocks of 32 rows through its two staging buffers, and tiles them."""
        cb, plan, layout = self.cb, self.plan, self.plan.hmx_layout()
        width, size = layout.staging_width, ITEM_BYTES[plan.a_type]
        across = ceil_div(plan.kc, width)
        threads = min(plan.target.threads, layout.staging.count)
        source = self.activations()
        source = source._replace(address=cb.let(source.at(row).address))

        def place(block: Word) -> tuple[Word, Word, Word, Word]:
            top, left = cb.let(block // across * TILE), cb.let(block % across * width)
            length = minimum(width, plan.kc - left) if plan.kc % width else width
            return top, left, minimum(TILE, rows - top) if plan.spec.m % TILE else TILE, length

        def fetch(block: Word) -> None:
            with cb.when(block < blocks):
                top, left, height, length = place(block)
                start = source.at(top, left).address
                staged = layout.staging[block]
                cb.dma_push(Copy(staged, start, length * size, height, width * size, source.stride))

        cb.label("a_prep")
        blocks = cb.let(ceil_div(rows, TILE) * across)
        with cb.fork(threads) as thread:
            fetch(thread)
            with cb.loop(thread, blocks, threads) as block:
                fetch(cb.let(block + threads))
                cb.dma_pop()
                top, left, height, length = place(block)
                staged = Tile(layout.staging[block], plan.a_type, stride=width * size)
                op, offset = (
                    (VectorOp.ADD, _UNSIGNED_OFFSET) if plan.integer else (VectorOp.MOVE, 0)
                )
                tiles = self._tiled_activations().at(top, left)
                cb.run(Vector(op, tiles, height, length, staged, scalar=offset))

    def _expand_weights(self, chunk: Word) -> None:
        cb, plan, layout = self.cb, self.plan, self.plan.hmx_layout()
        raw, columns = self.raw_weights(layout.raw[chunk]), cb.let(self.columns(chunk))
        cb.label("w_prep" if plan.b_type in ITEM_BYTES else "w_dequant")
        expand = Vector(VectorOp.MOVE, self._weights(chunk), plan.kc, columns, raw)
        run_spread(cb, plan.target.threads, expand, (plan.kc, plan.nc))
        if plan.integer:
            with spread(cb, plan.target.threads, columns, plan.nc) as (first, count):
                bias = Tile(layout.biases[chunk], DType.I32, Layout.PER_ROW).at(first)
                transposed = raw.at(0, first)._replace(layout=Layout.ROW_MAJOR)
                cb.run(Vector(VectorOp.ROW_SUM, bias, count, plan.kc, transposed))
                cb.run(Vector(VectorOp.MUL, bias, count, 1, bias, scalar=-_UNSIGNED_OFFSET))

    def _multiply(self, rows: Word, chunk: Word) -> None:
        plan, bias = self.plan, NO_TILE
        if plan.integer:
            bias = Tile(plan.hmx_layout().biases[chunk], DType.I32, Layout.PER_COLUMN)
        operands = (self._output(chunk), self._tiled_activations(), self._weights(chunk))
        self.cb.label("matmul")
        self.cb.hmx_push(Matmul(*operands, rows, self.columns(chunk), plan.kc, c=bias))

    def _store(self, row: Word, rows: Word, chunk: Word) -> None:
        cb, plan = self.cb, self.plan

        def write(dst: Tile, sums: Tile) -> None:
            op = VectorOp.ADD if sums.dtype else VectorOp.MOVE
            store = Vector(op, dst, rows, self.columns(chunk), self._output(chunk), sums)
            run_spread(cb, plan.target.threads, store, (plan.mc, plan.nc))

        cb.label("o_proc")
        self.accumulate(row, chunk * plan.nc, write)


class _HvxKernel(_Kernel):
    def emit(self) -> None:
        """Each thread streams its share of the weights through two buffers on its own ring."""
        cb, plan, layout = self.cb, self.plan, self.plan.hvx_layout()
        m, threads = plan.spec.m, layout.raw.count // 2
        # Quantised weights are multiplied as integers, so the activations are quantised too.
        quantised = plan.b_type not in ITEM_BYTES
        activations = Tile(layout.activations[0], DType.Q8_0 if quantised else plan.b_type)
        cb.label("a_quant" if quantised else "a_prep")
        cb.run(Vector(VectorOp.MOVE, activations, m, plan.kc, self.activations()))
        with cb.fork(threads) as thread:
            self.fetch_weights(thread, layout.raw[thread])
            with cb.loop(thread, plan.n_chunks, threads) as chunk:
                with cb.when(chunk + threads < plan.n_chunks):
                    self.fetch_weights(chunk + threads, layout.raw[chunk + threads])
                cb.dma_pop()
                cb.label("matmul")
                weights, n = self.raw_weights(layout.raw[chunk]), self.columns(chunk)
                self.accumulate(
                    0,
                    chunk * plan.nc,
                    lambda dst, sums: cb.run(
                        Matmul(dst, activations, weights, m, n, plan.kc, sums)
                    ),
                )
