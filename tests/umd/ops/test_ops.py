"""Each op of the library against numpy, on every family, with the checker listening."""

import itertools
import math

import ml_dtypes
import numpy as np
import pytest

from accelemu.tools import open_machine
from accelemu.uapi import InputError
from accelemu.umd import JobError, ops
from accelemu.umd.compiler import tl

DEVICES = ("hexagon-v79", "xdna-npu4", "ascend-a2", "ascend-950", "aic100", "gpu")
CASES = {}
RNG = np.random.default_rng(0)


def normal(*shape, dtype=np.float32):
    return RNG.standard_normal(shape).astype(dtype)


def halves(*shape):
    return normal(*shape, dtype=np.float16)


def wide(x):
    return x.astype(np.float64)


def case(name, call, expected, tolerance=0.0, **tiles):
    """The tolerance is a share of the largest expected value. Small tiles make for many trips."""
    CASES[name] = call, expected, tolerance, tiles


def softmax(x):
    powers = np.exp(x - x.max(-1, keepdims=True))
    return powers / powers.sum(-1, keepdims=True)


def gelu(x):
    return x * (1 + np.vectorize(math.erf)(x / math.sqrt(2))) / 2


def windows(x, window, stride, padding, dilation=(1, 1), fill=0.0):
    """[tap, image, row, column, channel]."""
    top, left, bottom, right = padding
    x = np.pad(wide(x), [(0, 0), (top, bottom), (left, right), (0, 0)], constant_values=fill)
    reach = [(side - 1) * step + 1 for side, step in zip(window, dilation, strict=True)]
    views = np.lib.stride_tricks.sliding_window_view(x, reach, (1, 2))
    views = views[:, :: stride[0], :: stride[1], :, :: dilation[0], :: dilation[1]]
    return np.moveaxis(views.reshape(*views.shape[:4], -1), -1, 0)


def convolve(x, w, stride, padding, dilation=(1, 1)):
    taps, groups = windows(x, w.shape[:2], stride, padding, dilation), x.shape[3] // w.shape[2]
    filters = np.split(wide(w).reshape(-1, *w.shape[2:]), groups, -1)
    pairs = zip(np.split(taps, groups, -1), filters, strict=True)
    return np.concatenate([np.einsum("tnhwc,tcf->nhwf", *pair) for pair in pairs], -1)


def attend(q, k, v, mask):
    k, v = (np.repeat(wide(each), len(q) // len(k), 0) for each in (k, v))
    return softmax(wide(q) @ k.swapaxes(1, 2) / math.sqrt(q.shape[2]) + mask) @ v


@tl.kernel
def hypotenuse(a, b):
    return tl.sqrt(a * a + b * b)


FP16 = 2e-3
SMALL = {"BM": 32, "BN": 32}

a, b, bias = halves(70, 100), halves(100, 45), normal(45)
case("matmul", ops.matmul(a, b), wide(a) @ b, FP16)
epilogue = ops.matmul(a, b, bias, activation="gelu", dtype=np.float16)
case("matmul-epilogue", epilogue, gelu(wide(a) @ b + bias), FP16, **SMALL, BK=32)
case("matmul-one-row", ops.matmul(a[:1], b, activation="relu"), (wide(a[:1]) @ b).clip(0), FP16)
case("matmul-no-depth", ops.matmul(a[:, :0], b[:0]), np.zeros((70, 45)))
residual = normal(70, 45)
added = ops.matmul(a, b, activation="add", operands=[residual])
case("matmul-residual", added, wide(a) @ b + residual, FP16, **SMALL)
a, b = halves(2, 3, 17, 40), halves(2, 3, 33, 40)
case("matmul-batched", ops.matmul(a, b, transpose_b=True), wide(a) @ b.swapaxes(2, 3), FP16)
case("matmul-shared", ops.matmul(a, b[0, 0].T.copy()), wide(a) @ b[0, 0].T, FP16)
a, b = RNG.integers(-128, 128, (2, 50, 50), np.int8)
case("matmul-int8", ops.matmul(a, b), wide(a) @ b)
a, b = normal(2, 20, 20, dtype=ml_dtypes.bfloat16)
case("matmul-bf16", ops.matmul(a, b), wide(a) @ wide(b), 1e-6)

x, w, bias = halves(2, 7, 37, 6), halves(3, 3, 6, 10), normal(10)
expected = (convolve(x, w, (1, 1), (1, 1, 1, 1)) + bias).clip(0)
case("conv", ops.conv2d(x, w, bias, padding=1, activation="relu"), expected, FP16, BM=32)
w, walk = halves(2, 3, 3, 4), {"stride": (3, 2), "padding": (0, 3, 1, 2), "dilation": (1, 2)}
case("conv-grouped", ops.conv2d(x, w, **walk), convolve(x, w, *walk.values()), FP16)
walk = (3, 3), (2, 2), (1, 1, 1, 1)
pooled = ops.max_pool2d(x, 3, stride=2, padding=1)
case("max-pool", pooled, windows(x, *walk, fill=-np.inf).max(0), BM=16)
pooled = ops.avg_pool2d(x, 3, stride=2, padding=1)
case("avg-pool", pooled, np.nanmean(windows(x, *walk, fill=np.nan), 0), FP16)

x, y = halves(3, 1001), halves(3, 1001)
case("add", ops.elementwise("add", x, y), x + y, BN=256)
case("swiglu", ops.elementwise("swiglu", x, y), wide(x) / (1 + np.exp(-wide(x))) * y, FP16 / 2)
case("own-function", ops.elementwise(hypotenuse, x, y), np.hypot(wide(x), y), FP16 / 2)
case("cast", ops.cast(x * 60, np.int8), np.trunc(x * 60).clip(-128, 127))
x, y, z = RNG.integers(0, 2, (2, 1, 5, 1), np.int32), normal(3, 5, 9), normal(9)
case("where", ops.elementwise("where", x, y, z), np.where(x, y, z))
case("scalar", ops.elementwise("mul", y, np.array(2, np.float32)), y * 2)
case("empty", ops.elementwise("exp", y[:0]), y[:0])

x = normal(3, 37, 70)
for kind, axis in (("sum", 2), ("max", 1), ("mean", 0), ("min", 2)):
    case(kind, ops.reduce(kind, x, axis), getattr(wide(x), kind)(axis), 1e-6, **SMALL)
scale, bias, masked = normal(70), normal(70), np.where(np.arange(70) < 40, -np.inf, x)
centred = x - wide(x).mean(-1, keepdims=True)
for way, tiles in (("", {}), ("-streamed", SMALL)):
    case(f"softmax{way}", ops.softmax(masked), softmax(wide(masked)), 1e-6, **tiles)
    expected = centred / np.sqrt(centred.var(-1, keepdims=True) + 1e-5) * scale + bias
    case(f"layer-norm{way}", ops.layer_norm(x + 9, scale, bias), expected, 1e-5, **tiles)
    expected = x / np.sqrt((wide(x) ** 2).mean(-1, keepdims=True) + 1e-6) * scale
    case(f"rms-norm{way}", ops.rms_norm(x, scale), expected, 1e-6, **tiles)

case("transpose", ops.transpose(x[0]), x[0].T, **SMALL)
x = halves(2, 3, 5, 7)
for axes in ((0, 2, 1, 3), (3, 0, 2, 1)):
    case(f"transpose-{''.join(map(str, axes))}", ops.transpose(x, axes), x.transpose(axes))
table, indices = halves(50, 3, 15), RNG.integers(0, 50, (2, 21), np.int32)
case("gather", ops.gather(table, indices), table[indices], **SMALL)

q, k, v, mask = halves(4, 40, 32), halves(2, 75, 32), halves(2, 75, 32), normal(40, 75)
case("attention", ops.attention(q, k, v), attend(q, k, v, 0), 2 * FP16)
case("attention-masked", ops.attention(q, k, v, mask), attend(q, k, v, mask), 2 * FP16, **SMALL)
future = np.where(np.tri(40, 75, 35), 0, -np.inf)
causal = ops.attention(q, k, v, causal=True)
case("attention-causal", causal, attend(q, k, v, future), 2 * FP16, **SMALL)


PAIRS = [  # The quick tests take each case on one device, in turn.
    pytest.param(name, profile, marks=[pytest.mark.slow] * (profile != DEVICES[at % len(DEVICES)]))
    for (at, name), profile in itertools.product(enumerate(CASES), DEVICES)
]


@pytest.mark.parametrize(("name", "profile"), PAIRS)
async def test_an_op_matches_numpy(virtual_clock, name, profile):
    call, expected, tolerance, tiles = CASES[name]
    async with open_machine(profile, check=True) as machine:
        result = await call.run(await machine.open_device(), **tiles)
    assert result.shape == expected.shape
    limit = tolerance * np.abs(expected).max(initial=0)
    np.testing.assert_allclose(wide(result), expected, rtol=0, atol=limit)
    assert not machine.findings


@pytest.mark.parametrize("profile", DEVICES[:3])
async def test_ops_chain_through_buffers_on_the_device(virtual_clock, profile):
    x = normal(9, 20)
    async with open_machine(profile) as machine:
        device = await machine.open_device()
        middle = await device.buffer((20, 9), np.float32)
        assert await ops.transpose(await device.upload(x)).run(device, middle) is middle
        result = await ops.softmax(middle).run(device)
    np.testing.assert_allclose(result, softmax(x.T), rtol=1e-5)


@pytest.mark.parametrize("profile", DEVICES[:3])
async def test_an_index_outside_the_table_fails_the_job(virtual_clock, profile):
    async with open_machine(profile) as machine:
        with pytest.raises(JobError, match="an index is outside table"):
            await ops.gather(table, np.array([1, 50], np.int32)).run(await machine.open_device())


REFUSALS = {
    "shapes do not match": lambda: ops.matmul(halves(2, 3), halves(4, 5)),
    "one type": lambda: ops.matmul(halves(2, 3), normal(3, 5)),
    r"bias must be \[5\]": lambda: ops.matmul(halves(2, 3), halves(3, 5), normal(4)),
    "did you mean 'gelu'": lambda: ops.elementwise("gelo", normal(3)),
    "do not broadcast": lambda: ops.elementwise("add", normal(3), normal(4)),
    "do not form groups": lambda: ops.conv2d(halves(1, 4, 4, 6), halves(1, 1, 4, 2)),
    "does not fit in 4": lambda: ops.max_pool2d(halves(1, 4, 4, 6), 5),
    "has no axis 2": lambda: ops.reduce("sum", normal(2, 3), 2),
    "max of no elements": lambda: ops.reduce("max", normal(2, 0)),
    "must hold float32": lambda: ops.softmax(np.arange(4)),
    "not an order": lambda: ops.transpose(normal(2, 3), (0, 0)),
    "must be int32": lambda: ops.gather(normal(2, 3), np.arange(2)),
    "multiple of kv_heads": lambda: ops.attention(q[:3], k, v),
    "numpy arrays or buffers": lambda: ops.softmax([1.0]),
}


@pytest.mark.parametrize("message", REFUSALS)
def test_bad_operands_are_refused_before_anything_runs(message):
    with pytest.raises(InputError, match=message):
        REFUSALS[message]()
