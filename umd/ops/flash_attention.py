"""Flash attention: a block of queries meets the keys a block at a time, under a running softmax."""

import math
from typing import Any

import numpy.typing as npt

from accelemu.uapi.errors import InputError
from accelemu.umd.compiler import tl
from accelemu.umd.ops.call import Call, Operand, dtype_of, expect, expect_floats
from accelemu.umd.ops.rows import LOWEST


@tl.kernel
def attend(
    q: Any, k: Any, v: Any, mask: Any, row: Any, scale: Any, causal: Any, BM: Any, BN: Any
) -> Any:
    """One head's result for `BM` queries from `row` on. A mask of one row serves every query."""
    (queries, size), keys = q.shape, k.shape[0]
    block = tl.load(q, (row, 0), (BM, size))
    top, total = tl.full((BM, 1), LOWEST, tl.float32), tl.zeros((BM, 1), tl.float32)
    result = tl.zeros((BM, v.shape[1]), tl.float32)
    seen = keys - queries + row + 1  # By the block's first query, if causal.
    for at in range(0, min(seen + BM - 1, keys) if causal else keys, BN):
        scores = tl.dot(block, tl.load(k, (at, 0), (BN, size)).T) * scale
        if mask is not None:
            if mask.shape[0] == 1:
                scores = scores + tl.load(mask, (0, at), (1, BN))
            else:
                scores = scores + tl.load(mask, (row, at), (BM, BN))
        if causal:
            if at + BN > seen:
                allowed = tl.arange(BN) + at < tl.arange(BM).T + seen
                scores = tl.where(allowed, scores, -math.inf)
        elif keys % BN and at + BN > keys:
            scores = tl.where(tl.arange(BN) < keys - at, scores, -math.inf)
        new_top = tl.maximum(top, tl.max(scores, 1))
        powers, fade = tl.exp(scores - new_top), tl.exp(top - new_top)
        values = tl.load(v, (at, 0), (BN, v.shape[1]))
        total = total * fade + tl.sum(powers, 1)
        result = result * fade + tl.dot(powers.to(v.dtype), values)
        top = new_top
    return result * (1 / total)


@tl.kernel
def attention_kernel(
    o: Any,
    q: Any,
    k: Any,
    v: Any,
    mask: Any,
    scale: tl.constexpr,
    causal: tl.constexpr,
    BM: int = tl.auto,
    BN: int = tl.auto,
) -> None:
    heads, queries, _ = q.shape
    head, i = tl.grid(heads, tl.cdiv(queries, BM))
    kv_head, row = head // (heads // k.shape[0]), i * BM
    result = attend(q[head], k[kv_head], v[kv_head], mask, row, scale, causal, BM, BN)
    tl.store(o[head], (row, 0), result)


def attention(
    q: Operand,
    k: Operand,
    v: Operand,
    mask: Operand | None = None,
    *,
    causal: bool = False,
    scale: float | None = None,
    dtype: npt.DTypeLike | None = None,
) -> Call:
    """`softmax(q @ k.T * scale + mask) @ v` for each head. Each KV head serves a run of heads.

    If `causal`, the queries are those of the last keys, and each sees no key after its own.
    """
    heads, queries, size = expect("q", q, "head", "query", "d")
    kv_heads, keys, _ = expect("k", k, "KV head", "key", size)
    width = expect("v", v, kv_heads, keys, "d")[2]
    if mask is not None:
        expect("mask", mask, queries, keys)
        expect_floats("mask", mask)
    if not dtype_of(k) == dtype_of(v) == expect_floats("q", q):
        raise InputError("q, k and v must be of one type")
    if 0 in (kv_heads, size) or keys < (queries if causal else 1):
        raise InputError(f"k of shape {(kv_heads, keys, size)} leaves a query nothing to attend to")
    if heads % kv_heads:
        raise InputError(f"heads ({heads}) must be a multiple of kv_heads ({kv_heads})")
    constants = {"scale": float(size**-0.5 if scale is None else scale), "causal": causal}
    shape = (heads, queries, width)
    return Call(attention_kernel, (q, k, v, mask), shape, dtype or dtype_of(q), constants)
