"""How attention is cut to fit VTCM: the path, the block sizes and the layout (FA-1, FA-2, FA-4).

The query heads that share a KV head are handled together, as further rows: row `t * group + g` is
token t of that KV head's g-th query head.
"""

import attrs

from accelemu.uapi.cmd.tiles import TILE, TILE_BYTES, DType, Word
from accelemu.uapi.sizes import ceil_div, round_up
from accelemu.umd.hexagon.target import VECTOR_BYTES, Arena, Slots, Target

KEY_UNIT = 64
_MIN_PIPELINED_BLOCKS = 3
_HVX_MAX_QUERIES, _HVX_MAX_HEAD = 4, 128
_HVX_ROWS = 16
_MASK_SLOTS = 4


@attrs.frozen
class AttentionSpec:
    queries: int
    keys: int
    heads: int
    kv_heads: int
    head_size: int
    masked: bool = False

    @property
    def group(self) -> int:
        return self.heads // self.kv_heads

    @property
    def rows(self) -> int:
        return self.queries * self.group


@attrs.frozen
class AttentionLayout:
    """On the HVX path each thread has one of these, and K and V are used as they arrive."""

    q: Slots
    q_raw: Slots
    k: Slots
    k_raw: Slots
    v: Slots
    v_raw: Slots
    mask: Slots
    scores: Slots
    probabilities: Slots
    outputs: Slots
    rescales: Slots
    inverse_sums: Slots
    statistics: Slots
    """For each row: the block's maximum and sum, and the running maximum and sum."""
    scale: Slots
    size: int


@attrs.frozen
class AttentionPlan:
    spec: AttentionSpec
    target: Target
    br: int
    """Query tokens in a block."""
    bc: int
    """Keys in a block."""

    def __str__(self) -> str:
        spec, path = self.spec, "HVX" if self.on_hvx else "HMX"
        shape = f"{spec.queries}x{spec.keys}, {spec.heads} heads of {spec.head_size}"
        return f"attention {shape} on {path}, blocks {self.br}x{self.bc}"

    @property
    def on_hvx(self) -> bool:
        spec = self.spec
        few = spec.queries <= _HVX_MAX_QUERIES and spec.head_size <= _HVX_MAX_HEAD
        return few or spec.head_size % KEY_UNIT != 0

    @property
    def block_rows(self) -> int:
        return self.br * self.spec.group

    @property
    def kv_blocks(self) -> int:
        return int(ceil_div(self.spec.keys, self.bc))

    @property
    def pipelined(self) -> bool:
        return self.kv_blocks >= _MIN_PIPELINED_BLOCKS and self.target.threads >= 2

    @property
    def vtcm_bytes(self) -> int:
        if self.on_hvx:
            return self.hvx_layout(0).size * self.target.threads
        return self.hmx_layout().size

    def hmx_layout(self) -> AttentionLayout:
        rows, bc, d = round_up(self.block_rows, TILE), self.bc, self.spec.head_size
        copies, diagonal = 2 if self.pipelined else 1, rows // TILE * TILE_BYTES[DType.F16]
        arena = Arena(self.target.vtcm_base)
        q, outputs = arena.take(2 * rows * d), arena.take(2 * rows * d, 2)
        rescales, inverse_sums = arena.take(diagonal, copies), arena.take(diagonal)
        # Raw queries are needed only before the first block, so they overlay what follows.
        q_raw = Slots(arena.base + arena.used, 2 * rows * d, 1)
        overlay_end = arena.used + q_raw.size
        k, v = arena.take(2 * bc * d, copies), arena.take(2 * bc * d, copies)
        scores, probabilities = arena.take(2 * rows * bc, copies), arena.take(2 * rows * bc, copies)
        arena.take(2 * bc, 2 * self.target.threads, 256)  # Row buffers, which tile commands hide.
        arena.used = max(arena.used, overlay_end)
        k_raw, v_raw = (arena.take(2 * bc * d, 2, VECTOR_BYTES) for _ in range(2))
        statistics, scale = arena.take(4 * rows, 4, 256), arena.take(256, 2, 256)
        lines = max(_MASK_SLOTS, 2 * self.spec.group) * self.br
        mask = arena.take(lines // 2 * 2 * bc, 2, VECTOR_BYTES)
        arena.take(2 * rows, 1, VECTOR_BYTES)  # ALiBi slopes, which this kernel does not apply.
        return AttentionLayout(
            *(q, q_raw, k, k_raw, v, v_raw, mask, scores, probabilities, outputs),
            *(rescales, inverse_sums, statistics, scale, arena.used),
        )

    def hvx_layout(self, base: Word) -> AttentionLayout:
        rows, bc, d = self.block_rows, self.bc, self.spec.head_size
        arena = Arena(base)

        def take(size: int, count: int = 1) -> Slots:
            return arena.take(size, count, VECTOR_BYTES)

        q, k, v = take(2 * rows * d), take(2 * bc * d, 2), take(2 * bc * d, 2)
        mask, scores, outputs = take(2 * rows * bc, 2), take(4 * rows * bc), take(4 * rows * d)
        rescales, statistics, scale = take(4 * rows), take(4 * rows, 4), take(8)
        return AttentionLayout(
            *(q, q, k, k, v, v, mask, scores, scores, outputs),
            *(rescales, rescales, statistics, scale, arena.used),
        )


def plan_attention(spec: AttentionSpec, target: Target) -> AttentionPlan:
    """The fewest blocks that fit, but at least three along the keys, so that they pipeline."""
    unit = int(ceil_div(TILE, spec.group))
    smallest = AttentionPlan(spec, target, min(unit, spec.queries), KEY_UNIT)
    if smallest.on_hvx:
        br = min(spec.queries, max(_HVX_ROWS // spec.group, 1))
        candidates = [attrs.evolve(smallest, br=br), smallest := attrs.evolve(smallest, br=1)]
    else:
        widest = round_up(spec.keys, KEY_UNIT)
        if spec.keys >= _MIN_PIPELINED_BLOCKS * KEY_UNIT and target.threads >= 2:
            widest = (spec.keys - 1) // (_MIN_PIPELINED_BLOCKS - 1)
        candidates = [
            AttentionPlan(spec, target, min(br, spec.queries), bc)
            for br in _even_sizes(spec.queries, unit)
            for bc in _even_sizes(spec.keys, KEY_UNIT)
            if bc <= widest
        ]
    candidates.sort(key=lambda plan: ceil_div(spec.queries, plan.br) * (plan.kv_blocks + 1))
    for plan in candidates:
        if plan.vtcm_bytes <= target.vtcm_bytes:
            return plan
    raise target.too_small("the smallest block of this attention", smallest.vtcm_bytes)


def _even_sizes(extent: int, unit: int) -> list[int]:
    """For each count of blocks, the smallest multiple of `unit` that covers `extent`."""
    units = ceil_div(extent, unit)
    return sorted({ceil_div(units, count) * unit for count in range(1, units + 1)})
