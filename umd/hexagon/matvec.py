"""One row by a layer's weights: the HVX path of MM-1, in few transfers.

DDR bounds it: multiplying a chunk takes under half as long as fetching it, and hides behind the
next. Equal chunks must all be small, for the last to add little. Here each thread takes half of
what it has left, so a few chunks end as soon as dozens would, and are far quicker to emulate.
"""

from accelemu.uapi.cmd.packets import Copy, Matmul, Vector, VectorOp
from accelemu.uapi.cmd.tiles import ITEM_BYTES, TILE, TILE_BYTES, DType, Layout, Tile, Word
from accelemu.uapi.sizes import ceil_div
from accelemu.umd.cmd.hexagon import HexagonBuilder
from accelemu.umd.cmd.values import maximum, minimum
from accelemu.umd.hexagon.matmul_plan import MatmulPlan
from accelemu.umd.hexagon.target import Arena
from accelemu.umd.hexagon.threads import spread
from accelemu.umd.hexagon.weights import PACKED_TILE_BYTES

_CHUNK_BYTES = 256 << 10
_LAST_SHARE = 8
"""The last chunk is at most one in so many of a thread's columns."""


def emit_matvec(cb: HexagonBuilder, plan: MatmulPlan, a: Word, b: Word, c: Word) -> None:
    """As `emit_matmul`, for one row, one part of K, and a float32 result."""
    target, n, k, dtype = plan.target, plan.spec.n, plan.kc, plan.b_type
    quantised, depth, panels = dtype not in ITEM_BYTES, k // TILE, ceil_div(n, TILE)
    threads, panel_bytes = min(target.threads, panels), depth * TILE_BYTES[dtype]
    room = min(_CHUNK_BYTES, target.vtcm_bytes // (4 * threads))
    widest = max(min(room // panel_bytes, ceil_div(panels, 2 * threads)), 1)
    arena = Arena(target.vtcm_base)
    row = Tile(arena.take(2 * k)[0], DType.Q8_0 if quantised else dtype)
    slots = arena.take(widest * panel_bytes, 2 * threads)
    layout = Layout.HMX_WEIGHT if quantised else Layout.COLUMN_MAJOR
    cb.require(target.vtcm_base, arena.used)
    cb.run(Vector(VectorOp.MOVE, row, 1, k, Tile(a, DType.F32)))
    with spread(cb, threads, panels, panels, 1) as (first, count):
        end, last = cb.let(first + count), cb.let(maximum(count // _LAST_SHARE, 1))
        slot = cb.variable(2 * ceil_div(first * threads, panels))  # Twice the thread's index.

        def fetch(start: Word, slot: Word) -> Word:
            """Returns how many panels of 32 columns it took."""
            left = cb.let(end - start)
            size = cb.let(minimum(maximum(ceil_div(left, 2), left * (left <= last)), widest))
            with cb.when(size):
                source, tile_bytes = b + plan.b_offset(0, start * TILE), PACKED_TILE_BYTES[dtype]
                cb.dma_push(Copy(slots[slot], source, tile_bytes, size * depth, TILE_BYTES[dtype]))
            return size

        start = cb.variable(first)
        size = cb.variable(fetch(start, slot))
        with cb.repeat_while(size):
            following = fetch(start + size, slot ^ 1)
            cb.dma_pop()
            weights = Tile(slots[slot], dtype, layout).packed(k, TILE)
            columns = minimum(size * TILE, n - start * TILE)
            cb.run(Matmul(Tile(c + start * (4 * TILE), DType.F32), row, weights, 1, columns, k))
            cb.assign(start, start + size)
            cb.assign(size, following)
            cb.assign(slot, slot ^ 1)
