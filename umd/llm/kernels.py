"""What a decoder layer needs beyond the op library: RoPE, and attention over a KV cache.

Activations are [token, head, d] and caches [KV head, position, d]. The position is a launch
argument, so one program serves every step. A tile's rows are tokens, but for a single token, where
they are heads.
"""

from typing import Any

from accelemu.umd.compiler import tl
from accelemu.umd.ops.flash_attention import attend
from accelemu.umd.ops.functions import swiglu


@tl.kernel
def by_head(x: Any, first: Any, heads: Any) -> Any:
    """These heads of [token, head, d] as [head, token, d]."""
    tokens, every, size = x.shape
    return tl.view(x, first * size, (heads, tokens, size), (size, every * size, 1))


@tl.kernel
def tiles_of(x: Any, tokens: Any, at: Any) -> Any:
    """The matrix of [head, token, d] that holds this block's tiles."""
    return x[:, 0] if tokens == 1 else x[at]


@tl.kernel
def place_heads_kernel(
    y: Any,
    x: Any,
    scale: Any,
    turns: Any,
    position: Any,
    first: tl.constexpr,
    cached: tl.constexpr,
    epsilon: tl.constexpr,
    BM: int = tl.auto,
) -> None:
    """Fills `y`, [head, token, d], from the heads of `x` from `first` on; a cache, at `position`.

    With `scale` each head gets an RMS norm. With `turns`, the cosines and then the sines for each
    position, element i is rotated with element i + d/2.
    """
    heads, (tokens, _, size) = y.shape[0], x.shape
    half, rows = size // 2, heads if tokens == 1 else tokens
    at, i = tl.grid(1 if tokens == 1 else heads, tl.cdiv(rows, BM))
    source, row = tiles_of(by_head(x, first, heads), tokens, at), i * BM
    start = position * size if cached else 0
    target = tiles_of(tl.view(y, start, (heads, tokens, size), y.strides), tokens, at)
    if turns is None:
        tl.store(target, (row, 0), tl.load(source, (row, 0), (BM, size)))
    else:
        a, b = tl.load(source, (row, 0), (BM, half)), tl.load(source, (row, half), (BM, half))
        if scale is not None:
            factor = tl.rsqrt(tl.sum(a * a + b * b, 1) * (1 / size) + epsilon)
            a = a * factor * tl.load(scale, 0, half)
            b = b * factor * tl.load(scale, half, half)
        own = tl.view(turns, position * size, (tokens, size))
        top, height = (0, 1) if tokens == 1 else (row, BM)
        cos, sin = tl.load(own, (top, 0), (height, half)), tl.load(own, (top, half), (height, half))
        tl.store(target, (row, 0), a * cos - b * sin)
        tl.store(target, (row, half), a * sin + b * cos)


@tl.kernel
def cached_attention_kernel(
    o: Any, q: Any, k: Any, v: Any, position: Any, BM: int = tl.auto, BN: int = tl.auto
) -> None:
    """`o` is [token, head, d] and `q` [head, token, d]. The tokens lie from `position` on."""
    (heads, tokens, size), kv_heads = q.shape, k.shape[0]
    group, keys, scale = heads // kv_heads, position + tokens, size**-0.5
    if tokens == 1:  # A group's heads share one pass over their keys.
        head, i = tl.grid(kv_heads, tl.cdiv(group, BM))
        kv_head, shape = head, (kv_heads, group, size)
        queries, results = q.reshape(shape)[head], o.reshape(shape)[head]
    else:
        head, i = tl.grid(heads, tl.cdiv(tokens, BM))
        kv_head, queries, results = head // group, q[head], by_head(o, 0, heads)[head]
    start = kv_head * k.strides[0]
    past_k, past_v = tl.view(k, start, (keys, size)), tl.view(v, start, (keys, size))
    result = attend(queries, past_k, past_v, None, i * BM, scale, tokens > 1, BM, BN)
    tl.store(results, (i * BM, 0), result)


@tl.kernel
def swiglu_kernel(y: Any, x: Any, BM: int = tl.auto, BN: int = tl.auto) -> None:
    """Each row of `x` has the gates, and then the values."""
    rows, width = y.shape
    i, j = tl.grid(tl.cdiv(rows, BM), tl.cdiv(width, BN))
    at = (i * BM, j * BN)
    gates, values = tl.load(x[:, :width], at, (BM, BN)), tl.load(x[:, width:], at, (BM, BN))
    tl.store(y, at, swiglu(gates, values))
