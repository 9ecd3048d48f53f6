"""Irregular accesses, control flow and the rarer ops, through the real triton package."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from optional import module_needing

from accelemu.umd import JobError
from accelemu.umd.compiler import CompileError
from accelemu.umd.triton import TritonKernel

pytestmark = [
    pytest.mark.slow,
    pytest.mark.accelemu(each=["hexagon-v79", "ascend-a2", "ascend-950"], check=True),
]


@pytest.fixture
def run(device):
    idioms = module_needing("triton", "triton_idioms")

    async def run(name, grid, *args):
        kernel = TritonKernel(getattr(idioms, name))
        await kernel[grid](device, *args)
        return kernel.compile(device, *args, grid=grid).ir("frontend")

    return run


def floats(*shape):
    return np.random.default_rng(0).standard_normal(shape, np.float32)


@pytest.mark.parametrize(
    ("view", "gathers"),
    [
        (lambda x: x[:10, :9].T, False),
        (lambda x: x[1:19:2, ::2], False),
        (lambda x: x[8::-1, :10], True),
        (lambda x: x[:9, 9::-1], True),
    ],
)
async def test_views_are_read_and_written_in_place(run, view, gathers):
    x, whole = view(floats(20, 20)), np.zeros((20, 20), np.float32)
    steps = [step // 4 for step in x.strides]
    ir = await run("copy_2d", (2, 2), x, view(whole), 9, 10, *steps, *steps, 8, 8)
    assert_array_equal(view(whole), x)
    assert np.count_nonzero(whole) == 90
    assert ("gather(" in ir) == gathers


@pytest.mark.parametrize(("down", "right"), [(3, 0), (2, 5)])
async def test_wrapped_lanes_that_are_stored_are_loaded(run, down, right):
    x, out = floats(7, 16), np.empty((7, 16), np.float32)
    await run("roll", 1, x, out, 7, 16, down, right, 8, 16)
    assert_array_equal(out, np.roll(x, (-down, -right), (0, 1)))


async def test_wrapped_lanes_that_are_summed_are_loaded(run):
    x, out = floats(21), np.empty(1, np.float32)
    await run("wrapped_sum", 1, x, out, 21, 16)
    assert_allclose(out, x.sum() + x[:11].sum(), rtol=1e-5)


async def test_rows_by_int64_indices_are_a_gather(run):
    table, out = floats(30, 12), np.empty((11, 12), np.float32)
    ids = np.array([29, 0, -1, 4, 4, 7, 20, 1, 2, -5, 3])
    assert "gather(table" in await run("embedding", 2, table, ids, out, 11, 12, 8, 16)
    assert_array_equal(out, np.where(ids[:, None] < 0, -1, table[ids]))


async def test_gather_and_scatter(run, rng):
    x, order = floats(40), rng.permutation(40).astype(np.int32)
    gathered, scattered = np.empty_like(x), np.empty_like(x)
    await run("permute", 3, x, order, gathered, scattered, 40, 16)
    assert_array_equal(gathered, x[order])
    assert_array_equal(scattered[order], x)


async def test_masks_on_the_left_and_on_a_diagonal(run):
    x, out = floats(64), np.zeros(64, np.float32)
    await run("smooth", 2, x, out, 50, 32)
    assert_allclose(out[:50], np.convolve(x[:50], np.ones(3), "same"), atol=1e-6)
    x, out = floats(8, 8), np.zeros((8, 8), np.float32)
    await run("lower_triangle", 1, x, out, 8)
    assert_array_equal(out, np.tril(x) + 2 * np.eye(8, k=1))


async def test_loops_and_branches_on_loaded_values(run):
    x, starts, out = floats(60), np.array([0, 5, 5, 41, 60]), np.empty(4, np.float32)
    await run("ragged_sums", 6, x, starts, out, 4, 16)
    assert_allclose(out, [abs(part.sum()) for part in np.split(x, starts[1:-1])], rtol=1e-5)


async def test_reductions_and_scans_with_an_operator(run):
    x, best = floats(4, 8).round(), np.empty(4, np.int64)
    sums, backwards, decayed = (np.empty_like(x) for _ in range(3))
    await run("folds", 1, x, best, sums, backwards, decayed, 4, 8)
    assert_array_equal(best, x.argmax(1))
    assert_array_equal(sums, x.cumsum(0))
    assert_array_equal(backwards, x[:, ::-1].cumsum(1)[:, ::-1])
    assert_array_equal(decayed, x @ np.triu(0.5 ** (np.arange(8) - np.arange(8)[:, None])))


@pytest.mark.parametrize("d", [7, -3])
async def test_integers_truncate_and_wrap_as_in_c(run, rng, d):
    v, out, i = (
        rng.integers(-(10**5), 10**5, 32, np.int32),
        np.empty((8, 32), np.int32),
        np.arange(32),
    )
    await run("integers", 1, v, out, d, 32)
    hashed = v * np.int32(1103515245) + np.int32(12345)
    expected = [
        np.trunc(v / d),
        np.fmod(v, d),
        (v >> 3) ^ 0x35,
        v.astype(np.int8).astype(int) + v.astype(np.uint8),
        np.fmod(hashed, 1000),
        v >> (i % 8 * 4) & 15,
        np.where(v < i - 9, abs(v), np.trunc((i - 9) / 4)),
        np.trunc(hashed[0] / d) + i * 4,
    ]
    assert_array_equal(out, expected)


async def test_maths(run):
    v, out = floats(32), np.empty((4, 32), np.float32)
    await run("maths", 1, v, keep := np.arange(32) % 3 > 0, out, 32)
    expected = [
        1 / (1 + np.exp(-v)) + np.tanh(v) + np.vectorize(math.erf)(v) + v.clip(-0.5, 0.5),
        np.log1p(abs(v)) + np.expm1(v) + (v * v + 1) ** -0.5,
        np.fmod(v, 0.75) + v.round() + np.trunc(v * 3) + v * v + v,
        keep * v / 0.9,
    ]
    assert_allclose(out, expected, atol=1e-5)


async def test_reshape_split_and_join(run):
    x, out = floats(32), np.empty(32, np.float32)
    await run("relayout", 1, x, out, 32)
    assert_array_equal(out, x.reshape(-1, 2)[:, ::-1].ravel())


async def test_atomics(run, rng):
    x, counts, total = (
        rng.integers(0, 5, 40, np.int32),
        np.zeros(5, np.int32),
        np.zeros(1, np.int32),
    )
    await run("histogram", 3, x, counts, total, 40, 16)
    assert_array_equal([*counts, *total], [*np.bincount(x), x.sum()])
    total = np.zeros(8, np.int32)
    await run("locked_sum", 5, x, total, np.zeros(1, np.int32), 8)
    assert_array_equal(total, x.reshape(5, 8).sum(0))


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.int8])
async def test_gathered_rows_go_into_a_product(run, rng, dtype):
    x, w = (rng.integers(-4, 5, (rows, 32)).astype(dtype) for rows in (50, 32))
    rows, out = rng.integers(0, 50, 16, np.int32), np.empty((16, 32), np.float32)
    await run("gathered_product", 1, x, rows, w, out, 16, 32)
    assert_array_equal(out, x[rows].astype(np.float32) @ w)


async def test_print_and_assert(run, capsys):
    await run("chatty", 1, np.arange(4, dtype=np.float32), 4)
    assert "pid 0 0 0 v: [[0 1 2 3]]" in capsys.readouterr().out
    with pytest.raises(JobError, match=r"too large\n +tl.device_assert"):
        await run("chatty", 1, np.full(4, 10, np.float32), 4)


async def test_what_would_be_wrong_stops_the_job_at_its_line(run):
    with pytest.raises(JobError, match=r"an index is outside x\n +v = tl.load"):
        await run("square", 2, floats(20), floats(32), 16)
    with pytest.raises(JobError, match=r"more than the 32 bits.*\n +tl.store"):
        await run("square", 1, np.full(16, 10**6), np.zeros(16, np.int64), 16)
    with pytest.raises(JobError, match=r"more than the 32 bits.*\n +tl.atomic_add"):
        await run("histogram", 1, np.full(4, 1), np.zeros(2, int), np.full(1, 2**31 - 2), 4, 4)


@pytest.mark.parametrize(
    ("what", "message"),
    [
        ("random", r".*\n +return tl.rand"),
        ("cube", r"a tile has two axes, and this needs 4 x 4 x 4.*\n +cube = "),
        ("double", r"devices have no f64.*\n +tl.store\(x \+ i, tl.exp"),
        ("length", r"Triton: .*power of 2\n +tl.store\(x \+ tl.arange"),
        ("name", r"Triton: .*nonesuch.*\n +tl.store\(x, tl.nonesuch"),
    ],
)
async def test_what_cannot_be_lowered_names_its_line(run, what, message):
    with pytest.raises(CompileError, match=rf"triton_idioms.py:\d+: {message}"):
        await run("refused", 1, floats(64), what)
