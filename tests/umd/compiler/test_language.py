"""What each construct of the language computes, on every family and under the checker."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sample_kernels import FAMILIES, halves, normal, product

from accelemu.umd import JobError
from accelemu.umd.compiler import Options, OverflowWarning, tl

pytestmark = pytest.mark.accelemu(each=FAMILIES, check=True)

MATHS = [
    (lambda x, y: (x + y) * (x - y) / (y * y + 1), None),
    (lambda x, y: 2 - x + 3 / (y * y + 1) - abs(x) ** 1.5 + x**2, None),
    (lambda x, y: x // 0.75 + y % 1.25, None),
    (lambda x, y: ((x > y) & ~(x >= 1) | (y == y) ^ (x != x) & (x > 0)) * x, None),
    (
        lambda x, y: tl.where(x < y, x, y) + tl.where(x <= 0, 2, y),
        lambda x, y: np.minimum(x, y) + np.where(x <= 0, 2, y),
    ),
    (
        lambda x, y: tl.tanh(x) + tl.sin(y) * tl.cos(x),
        lambda x, y: np.tanh(x) + np.sin(y) * np.cos(x),
    ),
    (
        lambda x, y: tl.log(abs(x)) + tl.sqrt(abs(y)) + tl.rsqrt(x * x + 1),
        lambda x, y: np.log(abs(x)) + np.sqrt(abs(y)) + (x * x + 1) ** -0.5,
    ),
    (
        lambda x, y: tl.erf(x) + tl.sigmoid(y),
        lambda x, y: np.vectorize(math.erf)(x) + 1 / (1 + np.exp(-y)),
    ),
    (
        lambda x, y: tl.floor(x) + tl.ceil(y) * tl.round(x) + (y * 3).to(tl.int32),
        lambda x, y: np.floor(x) + np.ceil(y) * np.round(x) + np.trunc(y * 3),
    ),
    (
        lambda x, y: x - tl.min(x, 0) + tl.sum(y, 1) * tl.max(y),
        lambda x, y: x - x.min(0) + y.sum(1, keepdims=True) * y.max(),
    ),
    (
        lambda x, y: x * (tl.arange(2, 7)[:, None] - tl.arange(9)),
        lambda x, y: x * (np.arange(2, 7)[:, None] - np.arange(9)),
    ),
]


@tl.kernel
def evaluate_each(x, y, out):
    a, b = tl.load(x, (0, 0), (5, 9)), tl.load(y, (0, 0), (5, 9))
    for index, (formula, _) in enumerate(MATHS):
        tl.store(out[index], (0, 0), formula(a, b))


async def test_maths_is_numpys(device, rng):
    x, y, out = normal(rng, 5, 9), normal(rng, 5, 9), np.zeros((len(MATHS), 5, 9), np.float32)
    await evaluate_each.run(device, x, y, out)
    for got, (formula, reference) in zip(out, MATHS, strict=True):
        assert_allclose(got, (reference or formula)(x, y), rtol=1e-5, atol=1e-5)


@tl.kernel
def shifted(x, out, row, column):
    tl.store(out, (0, 0), tl.load(x, (row, column), (6, 8), other=-1.0))


async def test_a_load_is_padded_beyond_any_edge_but_the_left(device, rng):
    x, out = normal(rng, 4, 7), np.zeros((5, 8), np.float32)
    padded = np.pad(x, 20, constant_values=-1)
    for row, column in [(0, 0), (-2, 3), (3, 6), (-9, 0), (4, 0), (0, 11)]:
        await shifted.run(device, x, out, row, column)
        assert_array_equal(out, padded[20 + row :, 20 + column :][:5, :8])
    with pytest.raises(JobError, match="not left of x"):
        await shifted.run(device, x, out, 0, -1)


@tl.kernel
def through_views(x, out):
    tl.store(out, (0, 0), tl.load(x[1].T, (0, 0), (6, 4)))
    tl.store(out[:, 4], 0, tl.load(x[0, 2], 0, 6) + tl.load(x[2, 0], 0, 6))  # x[2] is masked.
    tl.store(out, (0, 5), tl.load(x.reshape(-1)[1::8], 0, (6, 1)))
    tl.store(out, (0, 6), tl.load(tl.view(x, 3, (6, 2), (7, 1)), (0, 0), (6, 2)) + x[1, 3, 5])


async def test_views_index_as_numpy_does(device, rng):
    x, out = normal(rng, 2, 4, 6), np.zeros((6, 8), np.float32)
    await through_views.run(device, x, out)
    flat = x.reshape(-1)
    columns = [x[1].T, x[0, 2], flat[1::8], flat[3::7][:6] + flat[-1], flat[4::7][:6] + flat[-1]]
    assert_array_equal(out, np.column_stack(columns))


def steps(load, n):
    """Plain Python, which is also a kernel."""
    a, b, count, p, q = load(0), load(1), 0, 1, 2
    for i in range(n):
        a, b = b, a + b
        p, q = q, p
        if i % 3 == 0 and not i > 4:
            b = b - load(i) * p
        elif 1 < i < 5 or i == 7:
            for j in range(i, 0, -2):
                a = a + (j if j > 2 else -1)
                count += 1
    while count > 0:
        count -= 2
        b = b * 0.5
    if n == 1:
        return a
    return a - b * max(q, count, 0)


steps_kernel = tl.kernel(steps)


@tl.kernel
def control_flow(x, out, n):
    tl.store(out, 0, steps_kernel(lambda row: tl.load(x, (row, 0), (1, 16)), n))


async def test_loops_and_branches_do_as_pythons(device, rng):
    x, out = normal(rng, 9, 16), np.zeros(16, np.float32)
    for n in (0, 1, 2, 9):
        await control_flow.run(device, x, out, n)
        assert_allclose(out, steps(x.__getitem__, n), rtol=1e-5)


@tl.kernel
def histogram(keys, counts):
    for i in range(keys.shape[0]):
        counts[keys[i]] += 1


async def test_integers_are_read_and_written_one_at_a_time(device):
    keys, counts = np.array([200, 0, 200, 3], np.uint8), np.zeros(201, np.int32)
    await histogram.run(device, keys, counts)
    assert_array_equal(counts, np.bincount(keys))
    with pytest.raises(JobError, match="an index is outside counts"):
        await histogram.run(device, keys + 1, counts)


@tl.kernel
def embed(table, indices, out, B: tl.constexpr):
    at = tl.program_id(0) * B
    tl.store(out, (at, 0), tl.gather(table, indices, (at, 0), (B, table.shape[1])))


@pytest.mark.parametrize("width", [1, 20])
async def test_gather(device, rng, width):
    table, indices = normal(rng, 11, width), rng.integers(0, 11, 19, np.int32)
    out = np.zeros((19, width), np.float32)
    await embed.run(device, table, indices, out, 4, grid=5)
    assert_array_equal(out, table[indices])
    with pytest.raises(JobError, match="an index is outside table"):
        await embed.run(device, table, indices + 11, out, 4, grid=5)


@tl.kernel
def products(a, b, out):
    x, y = tl.load(a, (0, 0), (24, 40)), tl.load(b, (0, 0), (24, 40))
    tl.store(out[0], (0, 0), x @ y.T)
    tl.store(out[1], (0, 0), tl.dot(x.T, y).T)


@pytest.mark.parametrize("dtype", [np.float16, np.int8])
async def test_dot_takes_transposes_and_ragged_tiles(device, rng, dtype):
    a, b = halves(rng, 21, 37).astype(dtype), halves(rng, 21, 37).astype(dtype)
    out = np.zeros((2, 21, 21), np.int32 if dtype == np.int8 else np.float32)
    await products.run(device, a, b, out)
    assert_array_equal(out, [product(a, b.T), product(b.T, a)[:21, :21]])


@tl.kernel
def matrix_by_column(a, x, out):
    column = tl.load(x, 0, (32, 1)) + 1
    tl.store(out, 0, tl.load(a, (0, 0), (24, 32)) @ column - 1)


@pytest.mark.accelemu(each=[*FAMILIES, "ascend-950"], check=True)
async def test_a_single_column_passes_between_the_units(device, rng):
    a, x, out = halves(rng, 24, 32), halves(rng, 32), np.zeros(24, np.float32)
    await matrix_by_column.run(device, a, x, out)
    assert_array_equal(out, product(a, x + 1) - 1)


@tl.kernel
def talk(x, limit):
    row = tl.load(x, 0, 3)
    for i in range(2):
        print("{trip}", i, "of", limit, row * i)
    assert limit > 0, "no room"
    assert row < limit


async def test_print_and_assert(device, capsys):
    x = np.array([1, 2.5, 3], np.float32)
    await talk.run(device, x, 4)
    assert capsys.readouterr().out == "{trip} 0 of 4 [[0 0 0]]\n{trip} 1 of 4 [[1 2.5 3]]\n"
    with pytest.raises(JobError, match=r"test_language.py:\d+: assertion failed: row < limit"):
        await talk.run(device, x, 3)
    assert "1 of 3" in capsys.readouterr().out
    with pytest.raises(JobError, match="assertion failed: no room"):
        await talk.run(device, x, 0)


@tl.kernel
def square(x, out):
    tile = tl.load(x, 0, 8, other=-math.inf) - 1
    tl.store(out, 0, tile * tile)


async def test_overflow_is_reported_at_its_line_and_only_on_request(device):
    x, out = np.array([3, 301, -299, 256], np.float16), np.zeros(4, np.float16)
    await square.run(device, x, out)
    with pytest.warns(OverflowWarning, match="in mul: 2 values, the first 90000") as caught:
        await square.run(device, x, out, options=Options(check_overflow=True))
    assert [each.lineno for each in caught] == [square.__wrapped__.__code__.co_firstlineno + 3]
    assert_array_equal(out, np.array([4, np.inf, np.inf, 255**2], np.float16))
