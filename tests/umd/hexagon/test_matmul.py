import numpy as np
import pytest

from accelemu.tools import BlockingMachine
from accelemu.uapi import InputError
from accelemu.umd import DType, HexagonBuilder
from accelemu.umd.hexagon.matmul import emit_matmul
from accelemu.umd.hexagon.matmul_plan import plan_matmul
from accelemu.umd.hexagon.target import Target
from accelemu.umd.hexagon.weights import pack_weights
from accelemu.umd.matmul import MatmulSpec

V79 = Target(threads=6, vtcm_bytes=8 << 20)
SMALL = pytest.mark.accelemu(overrides={"vtcm.bytes": 96 << 10})


def ggml_round_trip(matrix, kind):
    """QUANT-1 and QUANT-2, block by block down each column."""
    result = np.zeros(matrix.shape)
    for column in range(matrix.shape[1]):
        for top in range(0, len(matrix), 32):
            block = matrix[top : top + 32, column]
            peak = block[np.abs(block).argmax()]
            d = peak / np.float32(-8) if kind == "q4_0" else abs(peak) / np.float32(127)
            levels = np.round(block / d).clip(-127, 7 if kind == "q4_0" else 127)
            result[top : top + 32, column] = levels * np.float32(np.float16(d))
    return result


@pytest.mark.parametrize(
    ("m", "k", "n"),
    [
        (1, 1, 1),
        (4, 70, 333),
        (5, 33, 31),
        (32, 64, 500),
        (33, 100, 65),
        (200, 600, 130),
        pytest.param(150, 1500, 90, marks=SMALL),
        pytest.param(3, 1500, 300, marks=SMALL),
        pytest.param(40, 20_000, 33, marks=pytest.mark.accelemu("hexagon-v73")),
        pytest.param(70, 300, 70, marks=pytest.mark.accelemu(overrides={"hvx.threads": 1})),
    ],
)
@pytest.mark.parametrize("dtype", ["fp16", "int8"])
async def test_any_shape_matches_numpy(device, rng, m, k, n, dtype):
    """MM-1, TILE-3. Small whole numbers keep every fp16 sum exact, so nothing hides in rounding."""
    limits = (-128, 128) if dtype == "int8" else (-1, 2)
    a, b = rng.integers(*limits, (m, k)), rng.integers(*limits, (k, n))
    c = await device.matmul(a, b, dtype=dtype)
    assert c.dtype == {"fp16": np.float32, "int8": np.int32}[dtype]
    assert (c == a @ b).all()


@pytest.mark.parametrize("m", [2, 20, 70])
@pytest.mark.parametrize("weights", ["q4_0", "q8_0"])
@pytest.mark.parametrize("tile", [None, (32, 64, 32)])
async def test_quantised_weights(device, rng, m, weights, tile):
    """MM-1, MM-2: only the HVX path quantises activations, and only HMX's rounds to fp16."""
    a, b = rng.standard_normal((m, 200), np.float32), rng.standard_normal((200, 70), np.float32)
    c = await device.matmul(a, b, weights=weights, tile=tile)
    seen = ggml_round_trip(a.T, "q8_0").T if m <= 4 else a.astype(np.float16)
    np.testing.assert_allclose(c, seen @ ggml_round_trip(b, weights), atol=1e-4 if m <= 4 else 0.06)
    assert (c == c.astype(np.float16)).all() == (m > 4 and tile is None)


@pytest.mark.parametrize("m", [2, 40])
@pytest.mark.parametrize("out", ["fp32", "fp16"])
async def test_parts_of_k_are_summed_in_float32(device, m, out):
    """In fp16, adding 1 to 2048 would change nothing."""
    a, b = np.zeros((m, 32 * 9)), np.ones((32 * 9, 40))
    a[:, ::32] = [2048, 1, 1, 1, 1, 1, 1, 1, 1]
    assert (await device.matmul(a, b, tile=(32, 32, 32), out=out) == 2056).all()


def test_repacked_tiles(rng):
    """QUANT-1 to QUANT-4"""
    matrix = rng.standard_normal((64, 96), np.float32)
    for kind, size in (("q4_0", 576), ("q8_0", 1088)):
        tiles = pack_weights(matrix, DType[kind.upper()]).reshape(3, 2, size)
        for (k, n), expected in np.ndenumerate(ggml_round_trip(matrix, kind)):
            tile, row, column = tiles[n // 32, k // 32], k % 32, n % 32
            if kind == "q4_0":
                level = (int(tile[row // 2 * 32 + column]) >> 4 * (row % 2) & 15) - 8
            else:
                level = int(tile.view(np.int8)[row // 2 * 64 + 2 * column + row % 2])
            assert level * float(tile[-64:].view(np.float16)[column]) == pytest.approx(expected)


@pytest.mark.parametrize(("tile", "size"), [((512, 2048, 256), 5_376_000), ((32, 96, 32), 28_672)])
def test_vtcm_use_is_the_backends(tile, size):
    """MM-5, and the padding that BUG-4 left out."""
    spec = MatmulSpec(512, 2048, tile[1], weights="q4_0", tile=tile)
    assert plan_matmul(spec, V79).vtcm_bytes == size
    with pytest.raises(InputError, match=f"needs {size:,} bytes, and {size - 1024:,} are"):
        plan_matmul(spec, Target(6, size - 1024))


@pytest.mark.parametrize(
    ("m", "n", "k"), [(512, 2048, 2048), (1024, 2048, 2048), (512, 2048, 6144)]
)
def test_chunks_minimise_the_backends_cost(m, n, k):
    """MM-6, by brute force over MM-5's formula."""

    def size(mc, nc):
        return 2048 + 2 * mc * k + 2 * (nc * k // 1024 * 640 + 2 * nc * k + 2 * mc * nc)

    fitting = [(mc, nc) for mc in range(32, m + 1, 32) for nc in range(32, n + 1, 32)]
    best = min(
        (chunks for chunks in fitting if size(*chunks) <= 8 << 20),
        key=lambda c: (3 * n * -(-m // c[0]) + 2 * m * -(-n // c[1]), -c[0] * c[1]),
    )
    plan = plan_matmul(MatmulSpec(m, n, k, weights="q4_0"), V79)
    assert (plan.mc, plan.kc, plan.nc) == (best[0], k, best[1])


def overlap(first, second):
    return any(a < d and c < b for a, b, _ in first for c, d, _ in second)


@pytest.mark.accelemu(timing_only=True)
@pytest.mark.parametrize("m", [32, 512])
async def test_only_tall_products_overlap_hmx_with_hvx(device, recorder, m):
    """MM-3, MM-4"""
    await device.matmul(np.zeros((m, 1024)), np.zeros((1024, 512)), tile=(512, 1024, 128))
    hmx = recorder.ops("hmx")
    assert len(hmx) == 4
    assert not overlap(hmx, recorder.ops(label="a_prep"))
    assert overlap(hmx, recorder.ops(label="w_fetch"))
    assert overlap(hmx, recorder.ops(label="w_prep")) == (m > 32)
    assert overlap(hmx, recorder.ops(label="o_proc")) == (m > 32)


def test_a_programs_size_follows_its_code_not_its_tile_count():
    def size(side):
        cb = HexagonBuilder()
        emit_matmul(
            cb, plan_matmul(MatmulSpec(side, side, 512, tile=(256, 512, 256)), V79), 1, 1, 1
        )
        return len(bytes(cb))

    assert size(1024) == size(65_536) < 16_384


@pytest.mark.parametrize(("m", "tile"), [(3, None), (300, None), (300, (128, 128, 256))])
def test_timing_only_gives_the_same_times(rng, m, tile):
    a, b = rng.standard_normal((m, 300)), rng.standard_normal((300, 1100))
    times = set()
    for timing_only in (False, True):
        with BlockingMachine(timing_only=timing_only) as machine:
            assert machine.open_device().matmul(a, b, tile=tile).any() != timing_only
            times.add(machine.now)
    assert len(times) == 1


@pytest.mark.parametrize(
    ("a", "options", "message"),
    [
        (np.ones((3, 5)), {}, "a is 3 x 5, so b needs 5 rows, but b is 4 x 2"),
        (np.ones(4), {}, r"a must be a matrix with elements, not of shape \(4,\)"),
        (np.ones((3, 4), complex), {}, "real numbers"),
        (np.full((3, 4), 1e5), {}, "beyond fp16's limit"),
        (np.full((3, 4), 0.5), {"dtype": "int8"}, "whole numbers from -128 to 127"),
        (
            np.ones((3, 4)),
            {"dtype": "bf16"},
            "not available on hexagon-v79; choose from fp16, int8",
        ),
        (np.ones((3, 4)), {"weights": "q4"}, "did you mean 'q4_0'"),
        (np.ones((3, 4)), {"tile": (32, 32, 33)}, "multiples of 32"),
    ],
)
async def test_bad_input_is_refused(device, a, options, message):
    with pytest.raises(InputError, match=message):
        await device.matmul(a, np.ones((4, 2)), **options)
