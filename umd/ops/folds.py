"""Reductions over the taps of a window of any shape: pooling, depthwise convolution, scans.

The window is the last axes of a strided view. Each tap is one tile for the vector unit, so the
matrix unit, which one channel at a time would leave almost empty, is not used.
"""

import math
from collections.abc import Sequence
from typing import Any

from accelemu.umd.compiler import tl
from accelemu.umd.ops.call import Call, shape_of
from accelemu.umd.ops.functions import add, mul
from accelemu.umd.ops.products import MAX_OPERANDS
from accelemu.umd.ops.strided import Strided, arrange, bases, load_all, offset_at, runs

_COMBINE = {"sum": add, "product": mul, "max": tl.maximum}


@tl.kernel
def term(x: Any, w: Any, planes: Any, taps: Any, tap: Any, index: Any, at: Any, tile: Any) -> Any:
    value = planes[1].load(x, index, at, tile, offset_at(taps[0], tap))
    value = value.to(tl.float32 if x.dtype in (tl.float32, tl.float16, tl.bfloat16) else tl.int32)
    if w is not None:
        value = value * planes[2].load(w, index, at, tile, offset_at(taps[1], tap))
    return value


@tl.kernel
def fold_kernel(
    y: Any,
    x: Any,
    w: Any,
    a: Any,
    b: Any,
    c: Any,
    d: Any,
    planes: tl.constexpr,
    taps: tl.constexpr,
    count: tl.constexpr,
    combine: tl.constexpr,
    function: tl.constexpr,
    BM: int = tl.auto,
    BN: int = tl.auto,
) -> None:
    tile = planes[0].tile(BM, BN)
    index, at = planes[0].grid(tile)
    result = term(x, w, planes, taps, 0, index, at, tile)
    for tap in range(1, count):
        result = combine(result, term(x, w, planes, taps, tap, index, at, tile))
    if function is not None:
        result = function(result, *load_all((a, b, c, d), planes[1 + len(taps) :], index, at, tile))
    planes[0].store(y, index, at, tile, result)


def fold(
    target: Strided,
    kind: str,
    x: Strided,
    weights: Strided | None = None,
    function: Any = None,
    operands: Sequence[Strided] = (),
) -> Call:
    """The `sum`, `product` or `max` of `x * weights`, over the axes that `x` has after those of
    `target`; then `function` of that and the operands. Run it with `target.base` as `out`."""
    rank = len(target.shape)
    sources = [x] if weights is None else [x, weights.broadcast_to(x.shape)]
    firsts = [
        Strided(None, each.shape[:rank], each.strides[:rank], each.offset) for each in sources
    ]
    constants = {
        "planes": arrange([target, *firsts, *(o.broadcast_to(target.shape) for o in operands)]),
        "taps": tuple(tuple(runs(each.axes[rank:])) for each in sources),
        "count": math.prod(x.shape[rank:]),
        "combine": _COMBINE[kind],
        "function": function,
    }
    inputs = (*bases(sources, 2), *bases(operands, MAX_OPERANDS))
    return Call(fold_kernel, inputs, shape_of(target.base), target.dtype, constants)
