"""What a decoder layer needs beyond the op library: RoPE, and attention over a KV cache.

Activations are [token, head, d], caches [KV head, position, d], and queries [KV head, token, head
of its group, d]. The position is a launch argument, so one program serves every step. A tile's rows
are tokens; but for a single token they are heads.
"""

from typing import Any

from accelemu.umd.compiler import tl
from accelemu.umd.compiler.backends.hexagon import library
from accelemu.umd.ops.flash_attention import attend
from accelemu.umd.ops.functions import swiglu


@tl.kernel
def head_of(x: Any, head: Any) -> Any:
    """One head of activations or of queries, as [token, d]."""
    group = x.shape[-2]
    outer = head // group * x.strides[0] if x.ndim == 4 else 0
    return tl.view(x, outer + head % group * x.shape[-1], x.shape[-3::2], x.strides[-3::2])


@tl.kernel
def place_heads_kernel(
    y: Any,
    x: Any,
    scale: Any,
    turns: Any,
    position: Any,
    first: tl.constexpr,
    epsilon: tl.constexpr,
    BM: int = tl.auto,
) -> None:
    """Fills queries, or a cache at `position`, with the heads of `x` from `first` on.

    With `scale` each head gets an RMS norm. With `turns`, the cosines and then the sines for each
    position, element i is rotated with element i + d/2.
    """
    (tokens, _, size), cached = x.shape, y.ndim == 3
    heads, half = y.shape[0] * (1 if cached else y.shape[2]), size // 2
    head, i = tl.grid(*((1, tl.cdiv(heads, BM)) if tokens == 1 else (heads, tl.cdiv(tokens, BM))))
    row, start = i * BM, position * size if cached else 0
    if tokens == 1:
        source = x[0, first : first + heads]
        target = tl.view(y, start, (heads, size), (y.size // heads, 1))
    else:
        source = head_of(x, first + head)
        target = (
            tl.view(y, start + head * y.strides[0], (tokens, size)) if cached else head_of(y, head)
        )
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
    """`o` is activations, for the tokens from `position` on."""
    kv_heads, tokens, group, size = q.shape
    keys, scale = position + tokens, size**-0.5
    if tokens == 1:  # A group's heads share one pass over their keys.
        kv_head, i = tl.grid(kv_heads, tl.cdiv(group, BM))
        queries, results = q[kv_head, 0], o.reshape(kv_heads, group, size)[kv_head]
    else:
        head, i = tl.grid(kv_heads * group, tl.cdiv(tokens, BM))
        kv_head, queries, results = head // group, head_of(q, head), head_of(o, head)
    start = kv_head * k.strides[0]
    past_k, past_v = tl.view(k, start, (keys, size)), tl.view(v, start, (keys, size))
    result = attend(queries, past_k, past_v, None, i * BM, scale, tokens > 1, BM, BN)
    tl.store(results, (i * BM, 0), result)


@tl.kernel
def hexagon_attention_kernel(
    o: Any, q: Any, k: Any, v: Any, mask: Any, position: Any, most: tl.constexpr
) -> None:
    """`o` is laid out as `q` is."""
    library.attention(o, q, k, v, mask, position + q.shape[1], most)


@tl.kernel
def swiglu_kernel(y: Any, x: Any, BM: int = tl.auto, BN: int = tl.auto) -> None:
    """Each row of `x` has the gates, and then the values."""
    rows, width = y.shape
    i, j = tl.grid(tl.cdiv(rows, BM), tl.cdiv(width, BN))
    at = (i * BM, j * BN)
    gates, values = tl.load(x[:, :width], at, (BM, BN)), tl.load(x[:, width:], at, (BM, BN))
    tl.store(y, at, swiglu(gates, values))
