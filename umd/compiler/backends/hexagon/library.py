"""`hexagon.matmul`: an op of the IR that becomes the hand-scheduled matmul (MM-1 to MM-6).

Tiles cannot say what that kernel does with a layer's weights: keep them quantised in VTCM, and give
each HVX thread a DMA ring. So a kernel calls it whole, as it would a vendor's library. It takes all
of VTCM, and so must be the only op of its kernel.
"""

from collections.abc import Mapping
from typing import Any

from accelemu.uapi.errors import InputError
from accelemu.umd.cmd.hexagon import HexagonBuilder
from accelemu.umd.compiler.codegen import Emitter
from accelemu.umd.compiler.errors import CompileError
from accelemu.umd.compiler.frontend.builder import current
from accelemu.umd.compiler.frontend.views import View
from accelemu.umd.compiler.ir.nodes import Op
from accelemu.umd.hexagon.matmul import emit_matmul
from accelemu.umd.hexagon.matmul_plan import HVX_MAX_ROWS, MatmulPlan, plan_matmul
from accelemu.umd.hexagon.matvec import emit_matvec
from accelemu.umd.hexagon.target import Target
from accelemu.umd.matmul import MatmulSpec

MATMUL = "hexagon.matmul"


def matmul(c: View, a: View, b: View, weights: str) -> None:
    """In a kernel: `c = a @ b`, for float32 matrices and the bytes of `pack_weights`."""
    current().at_level("tile")
    result, left, right = (view.whole()[0] for view in (c, a, b))
    current().emit(MATMUL, result, left, right, weights=weights)


def target_of(figures: Mapping[str, Any]) -> Target | None:
    """None if the device's queues are too short for the library."""
    try:
        return Target.of(figures)
    except InputError:
        return None


def takes(target: Target | None, n: int, k: int, weights: str) -> bool:
    """Whether it multiplies any number of rows by such weights."""
    heights = (1, HVX_MAX_ROWS, 1 << 10)  # The tallest of each path needs the most room.
    return all(target and _plan(target, MatmulSpec(m, n, k, weights=weights)) for m in heights)


def emit(emitter: Emitter[HexagonBuilder], op: Op, target: Target) -> None:
    function = emitter.function
    (m, n), k = function.shape(op.writes[0]), function.shape(op.reads[0])[1]
    fixed = all(isinstance(side, int) for side in (m, n, k)) and not function.buffers
    plan = fixed and _plan(target, MatmulSpec(m, n, k, weights=op.attributes["weights"]))
    if not plan:
        raise CompileError(
            f"{MATMUL} needs constant sizes, whole tiles along K, and all of a VTCM that holds "
            "32 columns of weights",
            op.where,
        )
    c, a, b = (emitter.tile(window).address for window in (*op.writes, *op.reads))
    (emit_matvec if m == 1 else emit_matmul)(emitter.cb, plan, a, b, c)
    emitter.cb.cache_flush()  # It stores through the cache, and compiled transfers go past that.


def _plan(target: Target, spec: MatmulSpec) -> MatmulPlan | None:
    """One that leaves K whole and unpadded, as it lies in the operands."""
    try:
        plan = plan_matmul(spec, target)
    except InputError:
        return None
    return plan if plan.kc == spec.k else None
