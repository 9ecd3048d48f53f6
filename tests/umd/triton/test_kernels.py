"""The classic kernels, through the real triton package, against numpy and under the checker."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from optional import module_needing

from accelemu.uapi.errors import InputError
from accelemu.umd.triton import TritonKernel

pytestmark = pytest.mark.slow
EACH = pytest.mark.accelemu(each=["hexagon-v79", "ascend-a2", "ascend-950"], check=True)


@pytest.fixture
def kernels():
    return module_needing("triton", "triton_kernels")


def cdiv(a, b):
    return -(-a // b)


def strides(*arrays):
    return [step // array.itemsize for array in arrays for step in array.strides]


def product(a, b):
    return a.astype(np.float32) @ b.astype(np.float32)


def only_dma(program):
    return not any(word in program.ir("frontend") for word in ("gather", "scratch", "check"))


@EACH
async def test_add(device, kernels, rng):
    x, y = rng.standard_normal((2, 5000), np.float32)
    out = np.zeros(5008, np.float32)

    def grid(meta):
        return (cdiv(5000, meta["BLOCK"]),)

    await TritonKernel(kernels.add)[grid](device, x, y, out, 5000, BLOCK=1024, num_warps=4)
    assert_array_equal(out, [*(x + y), *[0] * 8])


@EACH
async def test_softmax_with_a_heuristic(device, kernels, rng):
    x = rng.standard_normal((11, 400), np.float32)[:, 3:303]
    out = np.empty((11, 300), np.float32)
    await TritonKernel(kernels.softmax)[(4,)](device, out, x, 400, 300, 11, 300)
    assert_allclose(out, np.exp(x) / np.exp(x).sum(1, keepdims=True), rtol=1e-5)


@EACH
async def test_layer_norm(device, kernels, rng):
    x, (w, b) = rng.standard_normal((7, 300)).astype(np.float16), rng.random((2, 300), np.float32)
    y, mean, rstd = np.empty_like(x), np.empty(7, np.float32), np.empty(7, np.float32)
    launch = TritonKernel(kernels.layer_norm)[(7,)]
    await launch(device, x, y, w, b, mean, rstd, 300, 300, 1e-5, BLOCK=128)
    x = x.astype(np.float64)
    assert_allclose(mean, x.mean(1), atol=1e-6)
    assert_allclose(rstd, (x.var(1) + 1e-5) ** -0.5, rtol=1e-5)
    assert_allclose(y, (x - mean[:, None]) * rstd[:, None] * w + b, atol=3e-3)


@EACH
@pytest.mark.parametrize(("m", "n", "k", "turned"), [(150, 100, 70, False), (128, 20, 64, True)])
async def test_matmul_with_wrapped_indices_is_all_dma(device, kernels, rng, m, n, k, turned):
    a, b = (rng.standard_normal(shape).astype(np.float16) for shape in ((m, k), (k, n)))
    b, c = np.asfortranarray(b) if turned else b, np.empty((m, n), np.float16)
    kernel, args = TritonKernel(kernels.matmul), (a, b, c, m, n, k, *strides(a, b, c))
    constants = {"BM": 32, "BN": 64, "BK": 32, "GROUP": 2, "ACTIVATION": "leaky_relu" * turned}
    grid = cdiv(m, 32) * cdiv(n, 64)
    await kernel[grid](device, *args, **constants)
    expected = product(a, b)
    assert_allclose(c, np.where(turned & (expected < 0), expected / 100, expected), atol=0.03)
    assert only_dma(kernel.compile(device, *args, **constants, grid=grid))


@EACH
@pytest.mark.parametrize("name", ["block_matmul", "descriptor_matmul"])
async def test_matmul_on_blocks(device, kernels, rng, name):
    a, b = (rng.standard_normal(shape).astype(np.float16) for shape in ((70, 88), (88, 40)))
    c = np.empty((70, 40), np.float16)
    kernel, args = TritonKernel(getattr(kernels, name)), (a, b, c, 70, 40, 88, 32, 32, 32)
    await kernel[3, 2](device, *args)
    assert_allclose(c, product(a, b), atol=0.03)
    assert only_dma(kernel.compile(device, *args, grid=(3, 2)))


@EACH
@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize(("name", "n"), [("attention", 100), ("block_attention", 128)])
async def test_flash_attention(device, kernels, rng, name, n, causal):
    q, k, v = rng.standard_normal((3, 2, n, 32)).astype(np.float16)
    out, lse = np.empty_like(q), np.empty((2, n), np.float32)
    kernel, args = (
        TritonKernel(getattr(kernels, name)),
        (q, k, v, out, lse, 0.2, n * 32, n, 32, 64, 32, causal),
    )
    await kernel[2, 2](device, *args)
    weights = np.exp(product(q, k.swapaxes(1, 2)) * 0.2) * (np.tri(n) if causal else 1)
    assert_allclose(lse, np.log(weights.sum(2)), atol=3e-3)
    assert_allclose(out, product(weights / weights.sum(2, keepdims=True), v), atol=5e-3)
    assert only_dma(kernel.compile(device, *args, grid=(2, 2)))


@EACH
async def test_a_persistent_matmul_that_clamps_its_indices(device, kernels, rng):
    a, b, bias = (rng.standard_normal(s, np.float32) for s in ((100, 50), (50, 70), 70))
    c = np.empty((100, 70), np.float32)
    kernel, args = TritonKernel(kernels.persistent_matmul), (a, b, bias, c, 100, 70, 50, 32)
    await kernel[(5,)](device, *args)
    assert_allclose(c, a @ b + bias, atol=1e-4)
    assert only_dma(kernel.compile(device, *args, grid=5))


@pytest.mark.accelemu("ascend-a2")
async def test_blocks_too_large_for_two_copies_get_one_and_larger_are_refused(device, kernels):
    x, out = np.ones(40_000, np.float32), np.empty(40_000, np.float32)
    kernel = TritonKernel(kernels.add)
    await kernel[(100,)](device, x, x, out, 40_000, 1 << 14)
    assert_array_equal(out, x * 2)
    with pytest.raises(InputError, match=r"triton_kernels.py:\d+: UB overflow"):
        await kernel[(1,)](device, x, x, out, 40_000, 1 << 16)


@pytest.mark.accelemu("ascend-a2")
async def test_autotune_takes_a_configuration_that_fits_and_calls_its_hook(device, kernels, rng):
    triton, hooked = kernels.triton, []
    configs = [
        triton.Config(
            {"BLOCK": size}, num_warps=8, pre_hook=lambda args: hooked.append(args["BLOCK"])
        )
        for size in (16, 2048, 1 << 17)
    ]
    kernel = TritonKernel(triton.autotune(configs, key=["n"])(kernels.add))
    (x, y), out = rng.standard_normal((2, 9000), np.float32), np.empty(9000, np.float32)

    def grid(meta):
        return (cdiv(meta["n"], meta["BLOCK"]),)

    await kernel[grid](device, x, y, out, 9000)
    assert_array_equal(out, x + y)
    assert hooked == [2048]
    assert (await kernel.tune(device, x, y, out, 9000, grid=grid)).tiles == {"BLOCK": 2048}
    with pytest.raises(InputError, match="autotune chooses BLOCK"):
        await kernel[grid](device, x, y, out, 9000, BLOCK=64)


async def test_buffers_and_one_array_twice(device, kernels):
    x, y = np.arange(100, dtype=np.float32), await device.upload(np.ones(100, np.float32))
    await TritonKernel(kernels.add)[(1,)](device, x, y, x, 100, 128)
    assert_array_equal(x, np.arange(1, 101))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"grid": None}, "needs a grid"),
        ({"grid": (1, 1, 1, 1)}, "at most three axes"),
        ({"grid": (1.5,)}, "grid must be integers"),
        ({"x_ptr": np.zeros(4)}, "x_ptr is an array of float64"),
        ({"x_ptr": [1.0]}, "x_ptr must be an array or a constant, not a list"),
        ({"x_ptr": np.full(4, 2**40)}, "x_ptr has 1099511627776"),
        ({"out_ptr": np.broadcast_to(np.float32(0), 4), "n": 1}, "read-only"),
        ({"x_ptr": type("Tensor", (), {"data_ptr": 0})()}, r"pass x_ptr.numpy\(\)"),
        ({"BLOK": 4}, "no parameter 'BLOK'; did you mean"),
    ],
)
async def test_a_bad_launch_is_explained(device, kernels, change, message):
    arrays = {name: np.zeros(4, np.float32) for name in ("x_ptr", "y_ptr", "out_ptr")}
    with pytest.raises(InputError, match=message):
        await TritonKernel(kernels.add).run(
            device, **arrays | {"n": 4, "BLOCK": 4, "grid": 1} | change
        )
