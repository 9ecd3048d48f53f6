"""Attention as exported models have it: any leading axes, heads that are views of a projection,
and a mask that broadcasts. Each head is flash attention."""

from typing import Any

from accelemu.umd.compiler import tl
from accelemu.umd.ops.call import Call, shape_of
from accelemu.umd.ops.flash_attention import attend
from accelemu.umd.ops.strided import Planes, Strided, bases


@tl.kernel
def attend_at_once(q: Any, k: Any, v: Any, mask: Any, row: Any, scale: Any, rows: Any) -> Any:
    """As `attend`, where one tile holds all the keys, so that the softmax need not be running."""
    block = tl.load(q, (row, 0), (rows, q.shape[1]))
    scores = tl.dot(block, tl.load(k, (0, 0), k.shape).T) * scale
    if mask is not None:
        corner, height = (row, rows) if mask.shape[0] > 1 else (0, 1)
        scores = scores + tl.load(mask, (corner, 0), (height, k.shape[0]))
    powers = tl.exp(scores - tl.max(scores, 1)).to(v.dtype)
    total = tl.sum(powers, 1)
    return tl.dot(powers, tl.load(v, (0, 0), v.shape)) / total


@tl.kernel
def batched_attention_kernel(
    o: Any,
    q: Any,
    k: Any,
    v: Any,
    mask: Any,
    planes: tl.constexpr,
    scale: tl.constexpr,
    BM: int = tl.auto,
    BN: int = tl.auto,
) -> None:
    rows, keys = min(BM, planes[1].shape[0]), min(BN, planes[2].shape[0])
    head, i = tl.grid(planes[0].matrices, tl.cdiv(planes[1].shape[0], rows))
    o, q, k, v = (planes[at].matrix(x, head) for at, x in enumerate((o, q, k, v)))
    if mask is not None:
        mask = planes[4].matrix(mask, head)
    if keys == k.shape[0]:
        result = attend_at_once(q, k, v, mask, i * rows, scale, rows)
    else:
        result = attend(q, k, v, mask, i * rows, scale, False, rows, keys)
    tl.store(o, (i * rows, 0), result.to(o.dtype))


def batched_attention(
    target: Strided, q: Strided, k: Strided, v: Strided, mask: Strided | None, scale: float
) -> Call:
    """`softmax(q @ k.T * scale + mask) @ v`. Run it with `target.base` as `out`.

    No matrix may repeat its rows or columns, but for the mask its rows.
    """
    views = [q, k, v] if mask is None else [q, k, v, mask]
    whole = (view.broadcast_to((*target.shape[:-2], *view.shape[-2:])) for view in views)
    constants = {"planes": tuple(map(Planes.of, (target, *whole))), "scale": scale}
    shape = shape_of(target.base)
    return Call(batched_attention_kernel, bases(views, 4), shape, target.dtype, constants)
