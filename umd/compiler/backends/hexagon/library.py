"""`hexagon.matmul` and `hexagon.attention`: ops of the IR that become the hand-scheduled kernels.

Tiles cannot say what those do: keep weights quantised in VTCM, and give each HVX thread a DMA ring.
So a kernel calls one whole, as it would a vendor's library. It lays out VTCM itself, and so cannot
share a kernel with tiles.
"""

import functools
from collections.abc import Mapping
from typing import Any

import attrs

from accelemu.uapi.errors import InputError
from accelemu.umd.cmd.hexagon import HexagonBuilder
from accelemu.umd.compiler.codegen import Emitter
from accelemu.umd.compiler.errors import CompileError
from accelemu.umd.compiler.frontend.builder import current
from accelemu.umd.compiler.frontend.values import as_expr
from accelemu.umd.compiler.frontend.views import View
from accelemu.umd.compiler.ir.nodes import Op
from accelemu.umd.hexagon.attention import Operands, emit_attention
from accelemu.umd.hexagon.attention_plan import AttentionPlan, AttentionSpec, plan_attention
from accelemu.umd.hexagon.matmul import emit_matmul
from accelemu.umd.hexagon.matmul_plan import HVX_MAX_ROWS, MatmulPlan, plan_matmul
from accelemu.umd.hexagon.matvec import emit_matvec
from accelemu.umd.hexagon.target import Target
from accelemu.umd.matmul import MatmulSpec

OPS = MATMUL, ATTENTION = "hexagon.matmul", "hexagon.attention"

_HVX_KEYS = 256
"""In a block, if they fit. A decode step then has a quarter of the commands."""


def matmul(c: View, a: View, b: View, weights: str) -> None:
    """In a kernel: `c = a @ b`, for float32 matrices and the bytes of `pack_weights`."""
    current().at_level("tile")
    current().emit(MATMUL, *(view.whole()[0] for view in (c, a, b)), weights=weights)


def attention(o: View, q: View, k: View, v: View, mask: View | None, keys: Any, most: int) -> None:
    """In a kernel: attention to the first `keys` positions of a cache, which are at `most` so many.

    `q` is [KV head, token, head of its group, d], and the rest are as `emit_attention` has them.
    """
    current().at_level("tile")
    windows = [view.whole()[0] for view in (o, q, k, v, mask) if view is not None]
    kv_heads, queries = q.shape[:2]
    current().emit(
        ATTENTION, *windows, as_expr(keys), kv_heads=kv_heads, queries=queries, most=most
    )


def target_of(figures: Mapping[str, Any]) -> Target | None:
    """None if the device's queues are too short for the library."""
    try:
        return Target.of(figures)
    except InputError:
        return None


@functools.lru_cache(64)
def multiplies(target: Target | None, n: int, k: int, weights: str) -> bool:
    """Whether `matmul` takes such weights, with any number of rows."""
    heights = (1, HVX_MAX_ROWS, 1 << 10)  # The tallest of each path needs the most room.
    return all(_matmul_plan(target, MatmulSpec(m, n, k, weights=weights)) for m in heights)


def attention_plan(target: Target | None, spec: AttentionSpec) -> AttentionPlan | None:
    try:
        plan = plan_attention(spec, target) if target else None
    except InputError:
        return None
    if plan and plan.on_hvx:
        wider = attrs.evolve(plan, bc=_HVX_KEYS)
        return wider if wider.vtcm_bytes <= plan.target.vtcm_bytes else plan
    return plan


def emit(emitter: Emitter[HexagonBuilder], op: Op, target: Target) -> None:
    function = emitter.function
    shapes = [function.shape(window) for window in (*op.writes, *op.reads)]
    if function.buffers or not all(isinstance(side, int) for shape in shapes for side in shape):
        raise CompileError(f"{op.name} needs constant sizes, and a kernel with no tiles", op.where)
    (_emit_matmul if op.name == MATMUL else _emit_attention)(emitter, op, target, shapes)
    emitter.cb.cache_flush()  # They store through the cache, and compiled transfers go past that.


def _emit_matmul(emitter: Emitter[HexagonBuilder], op: Op, target: Target, shapes: Any) -> None:
    (m, n), (_, k), _ = shapes
    plan = _matmul_plan(target, MatmulSpec(m, n, k, weights=op.attributes["weights"]))
    if plan is None:
        raise CompileError(f"{MATMUL} needs whole tiles along K, and room for all of K", op.where)
    c, a, b = (emitter.tile(window).address for window in (*op.writes, *op.reads))
    (emit_matvec if m == 1 else emit_matmul)(emitter.cb, plan, a, b, c)


def _emit_attention(emitter: Emitter[HexagonBuilder], op: Op, target: Target, shapes: Any) -> None:
    (rows, size), _, (cached, _), _, *mask = shapes
    queries, kv_heads, most = (op.attributes[key] for key in ("queries", "kv_heads", "most"))
    spec = AttentionSpec(queries, most, rows // queries, kv_heads, size, masked=bool(mask))
    if (plan := attention_plan(target, spec)) is None:
        raise CompileError(f"VTCM has no room for a block of this {ATTENTION}", op.where)
    o, q, k, v, *rest = (emitter.tile(window).address for window in (*op.writes, *op.reads))
    count: Any = op.args[-1]
    keys = emitter.cb.let(emitter.word(count))
    operands = Operands(o, q, k, v, rest[0] if mask else 0, keys, cached // kv_heads)
    emit_attention(emitter.cb, plan, operands)


def _matmul_plan(target: Target | None, spec: MatmulSpec) -> MatmulPlan | None:
    """One that leaves K whole and unpadded, as it lies in the operands."""
    try:
        plan = plan_matmul(spec, target) if target else None
    except InputError:
        return None
    return plan if plan and plan.kc == spec.k else None
