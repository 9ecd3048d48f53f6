"""Layouts, arithmetic and shared bandwidth, against formulas written out here."""

import numpy as np
import pytest
import trio

from accelemu.firmware.engines import layouts
from accelemu.firmware.engines.bandwidth import Pool
from accelemu.firmware.engines.region import Region
from accelemu.umd import CommandBuilder, DType, Layout, Matmul, Tile, Vector, VectorOp


@pytest.mark.parametrize("layout", [Layout.HMX, Layout.HMX_WEIGHT])
def test_tiles_interleave_row_pairs(layout):
    """TILE-1, TILE-2"""
    matrix = np.arange(1, 1 + 40 * 45, dtype=np.float16).reshape(40, 45)
    tile = Tile(0, DType.F16, layout)
    lines = layouts.encode(tile, matrix, 40, 45)
    expected = np.zeros((2, 2, 1024), np.float16)
    for (r, c), value in np.ndenumerate(matrix):
        where = (r // 32, c // 32) if layout == Layout.HMX else (c // 32, r // 32)
        expected[where][(r % 32 // 2) * 64 + 2 * (c % 32) + r % 2] = value
    assert lines.tobytes() == expected.tobytes()
    assert (layouts.decode(tile, lines, 40, 45) == matrix).all()


REFERENCES = {
    VectorOp.MOVE: lambda a, b: a,
    VectorOp.ADD: np.add,
    VectorOp.SUB: np.subtract,
    VectorOp.MUL: np.multiply,
    VectorOp.DIV: np.divide,
    VectorOp.MAX: np.maximum,
    VectorOp.MIN: np.minimum,
    VectorOp.EXP: lambda a, b: np.exp(a - b),
    VectorOp.RECIPROCAL: lambda a, b: 1 / a,
    VectorOp.RSQRT: lambda a, b: (a + b) ** -0.5,
}


@pytest.mark.accelemu("gpu")
@pytest.mark.parametrize("op", REFERENCES, ids=lambda op: op.name)
async def test_elementwise_operations_with_each_kind_of_second_operand(device, stream, rng, op):
    a, b = rng.uniform(0.5, 2, (2, 5, 7)).astype(np.float32)
    seconds = {
        Layout.ROW_MAJOR: b,
        Layout.COLUMN_MAJOR: b.reshape(7, 5).T,
        Layout.PER_COLUMN: b[0],
        Layout.PER_ROW: b.ravel()[:5, None],
        None: 1.5,
    }
    out, cb = await device.buffer((len(seconds), 5, 7), np.float32), CommandBuilder()
    for index, layout in enumerate(seconds):
        second = Tile() if layout is None else Tile(cb.arg(2), DType.F32, layout)
        dst = Tile(cb.arg(0) + index * a.nbytes, DType.F32)
        cb.run(Vector(op, dst, 5, 7, Tile(cb.arg(1), DType.F32), second, 1.5))
    await stream.run(cb, out, await device.upload(a), await device.upload(b))
    expected = [REFERENCES[op](a.astype(np.float64), second) for second in seconds.values()]
    np.testing.assert_allclose(out.array, expected, rtol=1e-5, atol=1e-6)


@pytest.mark.accelemu("gpu")
async def test_narrowing_rounds_to_even_and_saturates(device, stream):
    values = [0.5, 1.5, -2.5, 300, -300, np.nan, 2049, 1e6]
    buffers = [await device.buffer(8, dtype) for dtype in (np.int8, np.float16)]
    cb = CommandBuilder()
    for index, dtype in enumerate((DType.I8, DType.F16)):
        cb.run(Vector(VectorOp.MOVE, Tile(cb.arg(index), dtype), 1, 8, Tile(cb.arg(2), DType.F32)))
    await stream.run(cb, *buffers, await device.upload(values, np.float32))
    assert buffers[0].array.tolist() == [0, 2, -2, 127, -128, 0, 127, 127]
    assert buffers[1].array[6:].tolist() == [2048, np.inf]


@pytest.mark.accelemu("gpu")
async def test_matmul_with_every_optional_operand(device, stream, rng):
    """TILE-2"""
    shapes = [(3, 4), (4, 5), (3, 5), (3, 1), (2, 5)]
    a, b, c, rows, (scale, bias) = arrays = [rng.standard_normal(s, np.float32) for s in shapes]
    out, cb = await device.buffer((3, 5), np.float32), CommandBuilder()
    tiles = [Tile(cb.arg(index), DType.F32) for index in range(6)]
    cb.run(Matmul(*tiles[:3], 3, 5, 4, *tiles[3:]))
    await stream.run(cb, out, *[await device.upload(array) for array in arrays])
    np.testing.assert_allclose(out.array, (a @ b + rows * c) * scale + bias, atol=1e-5)


async def test_a_pool_shares_out_in_proportion_to_demand(machine):
    """Rates 3 and 1 in a pool of 2 get 1.5 and 0.5; the survivor then gets its own 1."""
    pool, ends = Pool(machine.sim, 2), []
    pool.start(1500, 3, lambda: ends.append(machine.now))
    pool.start(1000, 1, lambda: ends.append(machine.now))
    pool.cancel(pool.start(10, 5, lambda: ends.append("cancelled")))
    await trio.sleep(1)
    assert ends == [1000, 1500]


def test_strided_regions_share_exactly_their_common_bytes(rng):
    def addresses(region):
        rows = enumerate(region.starts())
        return [(row, at, start + at) for row, start in rows for at in range(region.row_bytes)]

    for _ in range(300):
        ours, theirs = (Region(*map(int, rng.integers([0, 1, 1, 1], [30, 8, 5, 12]))) for _ in "ab")
        found = {
            (row, at + i, their_row, their_at + i)
            for row, at, their_row, their_at, length in ours.shared(theirs)
            for i in range(length)
        }
        pairs = ((a, b) for a in addresses(ours) for b in addresses(theirs))
        assert found == {(*a[:2], *b[:2]) for a, b in pairs if a[2] == b[2]}


def test_every_half_widens_as_numpy_widens_it():
    halves = np.arange(1 << 16, dtype=np.uint16).view(np.float16)
    for some in (halves, halves[np.isfinite(halves)], halves[:0x7C01], halves[0x8000:0xFC01]):
        assert layouts.widen(some).tobytes() == some.astype(np.float32).tobytes()


def test_large_matrices_round_to_fp16_as_numpy_does():
    halves = np.arange(0x7BFF, dtype=np.uint16).view(np.float16).astype(np.float32)
    ties = (halves[1:] + halves[:-1]) / 2
    beside = [np.nextafter(ties, np.float32(toward)) for toward in (0, np.inf)]
    values = np.outer([1, -1], np.concatenate([halves, ties, *beside])).astype(np.float32)
    for matrix in (values, values.T, values * 2):
        with np.errstate(over="ignore"):
            ours, numpys = layouts.narrow(matrix, np.dtype(np.float16)), matrix.astype(np.float16)
        np.testing.assert_array_equal(ours.view(np.uint16), numpys.view(np.uint16))
