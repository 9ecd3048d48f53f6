"""What each shared pass buys, and that the program is right without it."""

import re

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sample_kernels import (
    FAMILIES,
    add,
    attention,
    engine_ops,
    halves,
    linear,
    matmul,
    normal,
    numpy_softmax,
    product,
    softmax,
    timed,
)

from accelemu.umd import JobError
from accelemu.umd.compiler import CompileError, Options, tl
from accelemu.umd.compiler.pipeline import STANDARD

checked = pytest.mark.accelemu(each=FAMILIES, check=True)


@pytest.mark.slow
@checked
async def test_any_pass_can_be_switched_off(device, rng):
    q, k, v = halves(rng, 20, 16), halves(rng, 70, 16), halves(rng, 70, 16)
    bias, tiles = normal(rng, 70), {"m": 16, "n": 32, "k": 16}
    for name in (each.name for each in STANDARD):
        mixed, scores = np.zeros((20, 16), np.float32), np.zeros((20, 70), np.float32)
        await attention.run(device, q, k, v, mixed, BM=16, BN=32, options=Options(disable=name))
        await linear.run(device, q, k.T, bias, scores, options=Options(disable=name, tiles=tiles))
        assert_allclose(mixed, numpy_softmax(product(q, k.T) / 4) @ v, atol=5e-3, err_msg=name)
        assert_array_equal(scores, np.maximum(product(q, k.T) + bias, 0), err_msg=name)


@pytest.mark.accelemu(timing_only=True)
@pytest.mark.parametrize(
    "name", ["multibuffer", "prefetch", "auto_sync", "blockify", "pad", "tile"]
)
async def test_what_overlaps_transfers_saves_time(device, name):
    x = np.zeros(1 << 20, np.float16)
    size = {} if name == "tile" else {"B": 1 << 15}
    x = x[: 1 << 16] if name == "tile" else x
    best = await timed(device, add, x, x, x.copy(), **size)
    assert await timed(device, add, x, x, x.copy(), **size, options=Options(disable=name)) > best


@pytest.mark.accelemu(timing_only=True)
@pytest.mark.parametrize("name", ["map_engines", "infer_scopes", "bufferize", "combine", "fuse"])
async def test_what_keeps_values_in_place_saves_time(device, name):
    q, out = np.zeros((256, 64), np.float16), np.zeros((256, 64), np.float32)
    call = (softmax, out, out.copy()) if name == "fuse" else (attention, q, q, q, out, 128, 64)
    assert await timed(device, *call, options=Options(disable=name)) > await timed(device, *call)


@pytest.mark.accelemu(timing_only=True)
async def test_hvx_works_while_hmx_multiplies(device):
    a = np.zeros((512, 4096), np.float16)
    call = (matmul, a, a.T, np.zeros((512, 512), np.float32), 512, 512, 512)
    apart = await timed(device, *call, options=Options(disable="overlap_hmx"))
    assert await timed(device, *call) < 0.9 * apart


@tl.kernel
def chain(x, y, out):
    tl.store(out, tl.tanh(tl.load(x) * tl.load(y) + 0.1) * 3 - tl.load(x))


async def test_fusion_moves_each_byte_once_and_changes_no_bit(device, recorder, rng):
    x, y = normal(rng, 50, 300, dtype=np.float16), normal(rng, 300, dtype=np.float16)
    fused, apart = np.zeros_like(x), np.zeros_like(x)
    await chain.run(device, x, y, fused)
    assert sum(event.ddr_bytes for event in engine_ops(recorder)) == 3 * x.nbytes + y.nbytes
    options = Options(disable=["fuse", "combine"])
    await chain.run(device, x, y, apart, options=options)
    assert len(chain.compile(device, x, y, apart, options=options).steps) == 5
    assert_array_equal(fused, apart)


@tl.kernel
def block(x, w, out, means):
    values = tl.load(x)
    mean = tl.sum(values, 0) / x.shape[0]
    hidden = tl.maximum((values - mean).to(tl.float16) @ tl.load(w), 0)
    tl.store(out, (hidden - tl.max(hidden, 1)).to(tl.float16) @ tl.load(w.T))
    tl.store(means, tl.min(values, 1))


@checked
@pytest.mark.parametrize("dynamic", [False, True])
async def test_chains_of_products_and_reductions_in_ragged_tiles(device, rng, dynamic):
    x, w = halves(rng, 37, 21).astype(np.float32), halves(rng, 21, 45)
    out, least = np.zeros((37, 21), np.float32), np.zeros(37, np.float32)
    options = Options(tiles={"m": 16, "n": 16, "k": 16}, dynamic=dynamic)
    await block.run(device, x + 3, w, out, least, options=options)
    hidden = np.maximum(product((x - x.mean(0)).astype(np.float16), w), 0)
    assert_allclose(out, (hidden - hidden.max(1, keepdims=True)) @ w.T, atol=0.5)
    assert_array_equal(least, x.min(1) + 3)


@pytest.mark.accelemu(overrides={"vtcm.bytes": 64 << 10}, check=True)
async def test_a_row_too_long_for_the_scratchpad_takes_several_passes(device, rng):
    x, out = normal(rng, 3, 20_001), np.zeros((3, 20_001), np.float32)
    await softmax.run(device, x, out)
    assert_allclose(out, numpy_softmax(x), rtol=1e-4)


@pytest.mark.accelemu(overrides={"vtcm.bytes": 1 << 20}, timing_only=True)
async def test_the_search_beats_other_tilings_up_to_the_largest_that_fits(device):
    a, c = np.zeros((512, 512), np.float16), np.zeros((512, 512), np.float32)
    found = await timed(device, matmul, a, a, c)
    for tiles in [(64, 64, 512), (128, 128, 128), (64, 512, 32), (256, 256, 64)]:
        # Its estimate knows nothing of what re-tiling an operand costs HVX.
        assert found < 1.05 * await timed(device, matmul, a, a, c, *tiles)
    with pytest.raises(CompileError, match="VTCM overflow"):
        matmul.compile(device, a, a, c, 256, 256, 256)


@pytest.mark.accelemu(timing_only=True)
async def test_the_search_finds_the_tile_that_reads_each_row_once(device, recorder):
    x = np.zeros((2048, 2000), np.float32)
    await softmax.run(device, x, x.copy())
    assert sum(event.ddr_bytes for event in engine_ops(recorder)) == 2 * x.nbytes


@pytest.mark.accelemu(check=True)
async def test_int8_products_are_exact_on_hmx(device, recorder, rng):
    a, b = (rng.integers(-128, 128, shape, np.int8) for shape in [(40, 100), (100, 50)])
    bias, out = np.zeros(50, np.int32), np.zeros((40, 50), np.int32)
    for kind, on_hmx in [(np.uint8, False), (np.int8, True)]:
        x, y = a.view(kind), b.view(kind)
        await linear.run(device, x, y, bias, out, options=Options(tiles={"k": 64}))
        assert_array_equal(out, np.maximum(x.astype(np.int32) @ y, 0))
        assert any(event.engine == "hmx" for event in engine_ops(recorder)) == on_hmx


@pytest.mark.accelemu(timing_only=True)
async def test_tuning_keeps_the_fastest_of_the_candidates(device):
    kernel, x = tl.kernel(softmax.__wrapped__), np.zeros((1024, 512), np.float32)
    searched = await timed(device, kernel, x, x.copy())
    tuned = await kernel.tune(device, x, x.copy())
    assert kernel.compile(device, x, x) is tuned
    assert await timed(device, kernel, x, x.copy()) < searched


@tl.kernel
def scale(x, out, B: tl.constexpr):
    i = tl.grid(tl.cdiv(x.shape[0], B))
    chunk = tl.load(x, i * B, B)
    tl.store(out, i * B, chunk * 2 + 1)


@pytest.mark.accelemu("ascend-a2", check=True)
async def test_hidden_copies_that_overflow_are_listed(device, rng):
    """B1."""
    x = normal(rng, 48_000 * 49)
    with pytest.raises(CompileError) as caught:
        scale.compile(device, x, x, 48_000)
    assert re.search(r"chunk +f32\[1, 48000\] +192,000 bytes x 2 copies", str(caught.value))
    assert "384,000 bytes here, and 196,608 are available" in str(caught.value)
    out = np.zeros_like(x)
    await scale.run(device, x, out, 48_000, options=Options(disable="multibuffer"))
    assert_array_equal(out, x * 2 + 1)
    with pytest.raises(CompileError, match="576,000 bytes"):
        scale.compile(device, x, x, 48_000, options=Options(disable=["multibuffer", "plan_memory"]))


@checked
async def test_one_generic_program_serves_every_shape(device, rng):
    kernel, programs = tl.kernel(matmul.__wrapped__), set()
    for m, k, n in [(33, 70, 17), (1, 1, 1), (0, 5, 3), (4, 0, 3), (64, 32, 65)]:
        a, b, c = halves(rng, m, k), halves(rng, k, n), np.ones((m, n), np.float32)
        await kernel.run(device, a, b, c, 32, 32, 32, options=Options(dynamic=True))
        assert_array_equal(c, product(a, b))
        programs.add(kernel.compile(device, a, b, c, 32, 32, 32, options=Options(dynamic=True)))
    assert len(programs) == 1


async def test_a_generic_program_checks_at_launch_that_shapes_agree(device, rng):
    x, options = normal(rng, 4, 6), Options(dynamic=True)
    with pytest.raises(JobError, match="do not broadcast"):
        await chain.run(device, x, x[0, :5], x.copy(), options=options)


async def test_specialisations_are_kept_by_shape_type_and_constant(device):
    x, y = np.zeros(8, np.float32), np.zeros(9, np.float32)
    calls = [(x, x, 4), (x + 1, x, 4), (y, y, 4), (x, x, 8), (x.astype(np.float16), x, 4)]
    programs = [scale.compile(device, *call) for call in calls]
    assert programs[0] is programs[1]
    assert len(set(programs)) == 4


@pytest.mark.accelemu(timing_only=True)
async def test_code_does_not_grow_with_the_number_of_tiles(device):
    small, large = (np.broadcast_to(np.float16(0), (n, n)) for n in (256, 1 << 14))
    programs = [matmul.compile(device, x, x, x, 64, 64, 64) for x in (small, large)]
    assert len(programs[0].steps[0].code) == len(programs[1].steps[0].code)
