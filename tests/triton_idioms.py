"""Small Triton kernels, one for each way of addressing memory or computing that is not plain."""

import triton
import triton.language as tl
from triton.language.extra import libdevice


@triton.jit
def copy_2d(x, out, M, N, xm, xn, om, on, BM: tl.constexpr, BN: tl.constexpr):
    i = tl.program_id(0) * BM + tl.arange(0, BM)[:, None]
    j = tl.program_id(1) * BN + tl.arange(0, BN)[None, :]
    mask = (i < M) & (j < N)
    tl.store(out + i * om + j * on, tl.load(x + i * xm + j * xn, mask), mask)


@triton.jit
def roll(x, out, M, N, down, right, BM: tl.constexpr, BN: tl.constexpr):
    """Its wrapped lanes are stored, so they cannot be left out."""
    i, j = tl.arange(0, BM)[:, None], tl.arange(0, BN)[None, :]
    tile = tl.load(x + (i + down) % M * N + (j + right) % N)
    tl.store(out + i * N + j, tile, (i < M) & (j < N))


@triton.jit
def wrapped_sum(x, out, n, B: tl.constexpr):
    total = tl.zeros([B], tl.float32)
    for start in range(0, n, B):
        total += tl.load(x + (start + tl.arange(0, B)) % n)
    tl.store(out, tl.sum(total))


@triton.jit
def embedding(table, ids, out, n, width, B: tl.constexpr, W: tl.constexpr):
    i, j = tl.program_id(0) * B + tl.arange(0, B), tl.arange(0, W)
    rows = tl.load(ids + i, i < n)
    mask = (i < n)[:, None] & (j < width)[None, :]
    tile = tl.load(table + rows[:, None] * width + j, mask & (rows >= 0)[:, None], other=-1.0)
    tl.store(out + i[:, None] * width + j, tile, mask)


@triton.jit
def permute(x, order, gathered, scattered, n, B: tl.constexpr):
    i = tl.program_id(0) * B + tl.arange(0, B)
    at = tl.load(order + i, i < n)
    tl.store(gathered + i, tl.load(x + at, i < n), i < n)
    tl.store(scattered + at, tl.load(x + i, i < n), i < n)


@triton.jit
def smooth(x, out, n, B: tl.constexpr):
    i = tl.program_id(0) * B + tl.arange(0, B)
    total = tl.zeros([B], tl.float32)
    for shift in tl.static_range(-1, 2):
        total += tl.load(x + i + shift, (i + shift >= 0) & (i + shift < n), other=0.0)
    tl.store(out + i, total, i < n)


@triton.jit
def lower_triangle(x, out, B: tl.constexpr):
    i, j = tl.arange(0, B)[:, None], tl.arange(0, B)[None, :]
    tl.store(out + i * B + j, tl.load(x + i * B + j, j <= i, other=2.0), j <= i + 1)


@triton.jit
def ragged_sums(x, starts, out, rows, B: tl.constexpr):
    row = tl.program_id(0)
    if row >= rows:
        return
    at, end = tl.load(starts + row), tl.load(starts + row + 1)
    total = 0.0
    while at < end:
        i = at + tl.arange(0, B)
        total += tl.sum(tl.load(x + i, i < end, other=0.0))
        at += B
    if total < 0:
        total = -total
    tl.store(out + row, total)


@triton.jit
def _later(a, x, b, y):
    return a * b, x * b + y


@triton.jit
def folds(x, best, sums, backwards, decayed, M: tl.constexpr, N: tl.constexpr):
    at = tl.arange(0, M)[:, None] * N + tl.arange(0, N)[None, :]
    tile = tl.load(x + at)
    tl.store(best + tl.arange(0, M), tl.argmax(tile, 1))
    tl.store(sums + at, tl.cumsum(tile, 0))
    tl.store(backwards + at, tl.cumsum(tile, 1, reverse=True))
    tl.store(
        decayed + at, tl.associative_scan((tl.full((M, N), 0.5, tl.float32), tile), 1, _later)[1]
    )


@triton.jit
def integers(x, out, d, B: tl.constexpr):
    i = tl.arange(0, B)
    v = tl.load(x + i)
    tl.store(out + i, v // d)
    tl.store(out + B + i, v % d)
    tl.store(out + 2 * B + i, (v >> 3) ^ 0x35)
    tl.store(out + 3 * B + i, v.to(tl.int8).to(tl.int32) + v.to(tl.uint8))
    tl.store(out + 4 * B + i, (v * 1103515245 + 12345) % 1000)
    tl.store(out + 5 * B + i, (v >> (i % 8 * 4)) & 0xF)
    tl.store(out + 6 * B + i, tl.where(v < i - 9, tl.abs(v), (i - 9) // 4))
    tl.store(out + 7 * B + i, (tl.load(x) * 1103515245 + 12345) // d + (i << 2))


@triton.jit
def maths(x, keep, out, B: tl.constexpr):
    i = tl.arange(0, B)
    v = tl.load(x + i)
    tl.store(out + i, tl.sigmoid(v) + libdevice.tanh(v) + tl.erf(v) + tl.clamp(v, -0.5, 0.5))
    tl.store(out + B + i, libdevice.log1p(tl.abs(v)) + libdevice.expm1(v) + tl.rsqrt(v * v + 1))
    tl.store(
        out + 2 * B + i, v % 0.75 + libdevice.round(v) + (v * 3).to(tl.int32) + tl.fma(v, v, v)
    )
    tl.store(out + 3 * B + i, tl.where(tl.load(keep + i), v / 0.9, 0.0))


@triton.jit
def relayout(x, out, B: tl.constexpr):
    v = tl.load(x + tl.arange(0, B))
    even, odd = tl.split(tl.reshape(v, (B // 2, 2)))
    tl.store(out + tl.arange(0, B), tl.reshape(tl.join(odd, even), (B,)))


@triton.jit
def histogram(x, counts, total, n, B: tl.constexpr):
    i = tl.program_id(0) * B + tl.arange(0, B)
    v = tl.load(x + i, i < n, other=0)
    tl.atomic_add(counts + v, 1, i < n)
    tl.atomic_add(total, tl.sum(v))


@triton.jit
def locked_sum(x, total, lock, B: tl.constexpr):
    i = tl.arange(0, B)
    while tl.atomic_cas(lock, 0, 1) == 1:
        pass
    tl.store(total + i, tl.load(total + i) + tl.load(x + tl.program_id(0) * B + i))
    tl.debug_barrier()
    tl.atomic_xchg(lock, 0)


@triton.jit
def gathered_product(x, rows, w, out, M: tl.constexpr, K: tl.constexpr):
    i, k = tl.arange(0, M), tl.arange(0, K)
    a = tl.load(x + tl.load(rows + i)[:, None] * K + k[None, :])
    b = tl.load(w + k[:, None] * K + k[None, :])
    tl.store(out + i[:, None] * K + k[None, :], tl.dot(a, b))


@triton.jit
def chatty(x, B: tl.constexpr):
    v = tl.load(x + tl.arange(0, B))
    tl.device_print("v", v)
    tl.device_assert(v < 10, "too large")


@triton.jit
def square(x, out, B: tl.constexpr):
    v = tl.load(x + tl.program_id(0) * B + tl.arange(0, B))
    tl.store(out + tl.program_id(0) * B + tl.arange(0, B), v * v)


@triton.jit
def _noise(at):
    return tl.rand(7, at)


@triton.jit
def refused(x, WHAT: tl.constexpr):
    i = tl.arange(0, 4)
    if WHAT == "random":
        tl.store(x + i, _noise(i))
    if WHAT == "cube":
        cube = tl.load(x + i[:, None, None] * 16 + i[None, :, None] * 4 + i[None, None, :])
        tl.store(x, tl.sum(cube))
    if WHAT == "double":
        tl.store(x + i, tl.exp(tl.load(x + i).to(tl.float64)))
    if WHAT == "length":
        tl.store(x + tl.arange(0, 3), 0.0)
    if WHAT == "name":
        tl.store(x, tl.nonesuch(i))
