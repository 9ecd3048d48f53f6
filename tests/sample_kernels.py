"""Kernels that several test files share, and helpers to judge them."""

import numpy as np

from accelemu.uapi.trace.engine import EngineOp
from accelemu.umd.compiler import tl

FAMILIES = ["hexagon-v79", "ascend-a2", "xdna-npu4"]


@tl.kernel
def add(x, y, out, B=tl.auto):
    i = tl.grid(tl.cdiv(x.shape[0], B))
    tl.store(out, i * B, tl.load(x, i * B, B) + tl.load(y, i * B, B))


@tl.kernel
def matmul(a, b, c, BM=tl.auto, BN=tl.auto, BK=tl.auto):
    (m, k), n = a.shape, b.shape[1]
    i, j = tl.grid(tl.cdiv(m, BM), tl.cdiv(n, BN))
    acc = tl.zeros((BM, BN))
    for at in range(0, k, BK):
        x = tl.load(a, (i * BM, at), (BM, BK))
        y = tl.load(b, (at, j * BN), (BK, BN))
        acc += tl.dot(x, y)
    tl.store(c, (i * BM, j * BN), acc)


@tl.kernel
def softmax(x, out):
    values = tl.load(x)
    powers = tl.exp(values - tl.max(values, 1))
    tl.store(out, powers / tl.sum(powers, 1))


@tl.kernel
def linear(a, b, bias, out):
    tl.store(out, tl.maximum(tl.load(a) @ tl.load(b) + tl.load(bias), 0))


@tl.kernel
def attention(q, k, v, out, BM=tl.auto, BN=tl.auto):
    (queries, size), keys = q.shape, k.shape[0]
    i = tl.grid(tl.cdiv(queries, BM))
    x = tl.load(q, (i * BM, 0), (BM, size))
    top, total, acc = tl.full((BM, 1), -np.inf), tl.zeros((BM, 1)), tl.zeros((BM, size))
    for at in range(0, keys, BN):
        scores = tl.dot(x, tl.load(k, (at, 0), (BN, size)).T) * size**-0.5
        scores = tl.where(tl.arange(BN) + at < keys, scores, -np.inf)
        higher = tl.maximum(top, tl.max(scores, 1))
        weights, fade = tl.exp(scores - higher), tl.exp(top - higher)
        total = total * fade + tl.sum(weights, 1)
        acc = tl.dot(weights.to(tl.float16), tl.load(v, (at, 0), (BN, size)), acc * fade)
        top = higher
    tl.store(out, (i * BM, 0), acc / total)


def numpy_softmax(x):
    powers = np.exp(x - x.max(-1, keepdims=True))
    return powers / powers.sum(-1, keepdims=True)


def normal(rng, *shape, dtype=np.float32):
    return rng.standard_normal(shape).astype(dtype)


def halves(rng, *shape):
    """Small whole numbers, whose products and sums fp16 holds exactly."""
    return rng.integers(-2, 3, shape).astype(np.float16)


def product(a, b):
    return a.astype(np.float32) @ b.astype(np.float32)


def engine_ops(recorder):
    return [event for _, event in recorder.of(EngineOp)]


async def timed(device, kernel, *args, **keywords):
    """The picoseconds that a second run takes."""
    await kernel.run(device, *args, **keywords)
    start = device.process.clock.now
    await kernel.run(device, *args, **keywords)
    return device.process.clock.now - start
