"""The Ascend back end: right and clean under the checker with each pass off, and what each buys."""

import numpy as np
import pytest
from ascend_rig import A2, A5, on

from accelemu.umd.compiler import CompileError, Options, Program, tl

pytestmark = pytest.mark.accelemu(each=[A2, A5], overrides={"aicore.count": 2}, check=True)


@tl.kernel
def matmul(a, b, c, finish: tl.constexpr = None, BM=tl.auto, BN=tl.auto, BK=tl.auto):
    (m, k), n = a.shape, b.shape[1]
    i, j = tl.grid(tl.cdiv(m, BM), tl.cdiv(n, BN))
    sums = tl.zeros((BM, BN), tl.int32 if a.dtype == tl.int8 else tl.float32)
    for at in range(0, k, BK):
        sums = tl.dot(tl.load(a, (i * BM, at), (BM, BK)), tl.load(b, (at, j * BN), (BK, BN)), sums)
    if finish == "relu":
        sums = tl.maximum(sums, 0)
    elif finish == "gelu":
        sums = sums / (1 + tl.exp(-1.702 * sums))
    tl.store(c, (i * BM, j * BN), sums)


@tl.kernel
def attend(q, k, v, o, keys, BM: tl.constexpr = 32, BN: tl.constexpr = 32):
    """Cube, vector, cube and vector again, in each trip."""
    i = tl.grid(tl.cdiv(q.shape[0], BM))
    size = q.shape[1]
    block = tl.load(q, (i * BM, 0), (BM, size))
    total, result = tl.full((BM, 1), 1.0, tl.float32), tl.zeros((BM, size), tl.float32)
    for at in range(0, keys, BN):
        powers = tl.exp(tl.dot(block, tl.load(k, (at, 0), (BN, size)).T) * 0.125)
        total = total + tl.sum(powers, 1)
        result = result * 0.5 + tl.dot(powers.to(v.dtype), tl.load(v, (at, 0), (BN, size)))
    tl.store(o, (i * BM, 0), result / total)


def attended(q, k, v, keys, step=32):
    total, result = 1.0, np.zeros(q.shape)
    for at in range(0, keys, step):
        powers = np.exp(q.astype(float) @ k[at : at + step].T / 8)
        total = total + powers.sum(1, keepdims=True)
        result = result / 2 + powers @ v[at : at + step]
    return result / total


def operands(rng, m, n, k, dtype=np.float16):
    a, b = (rng.integers(-2, 3, shape).astype(dtype) for shape in ((m, k), (k, n)))
    return a, b, np.zeros((m, n), np.int32 if dtype == np.int8 else np.float32)


def product(a, b):
    return a.astype(np.float64) @ b


async def time_of(recorder, kernel, device, *args, disable=(), **constants):
    await kernel.run(device, *args, options=Options(disable=disable), **constants)
    start, end = list(recorder.jobs().values())[-1]
    return end - start


@pytest.mark.parametrize(
    ("shape", "tile", "dtype"),
    [
        ((64, 128, 200), (64, 128, 128), np.float16),
        ((1, 5, 7), (1, 5, 7), np.float16),
        ((33, 17, 50), (20, 24, 20), np.int8),
        ((9, 40, 30), (7, 33, 9), np.float32),
        ((130, 260, 700), (128, 256, 200), np.float16),
        ((16, 16, 0), (16, 16, 16), np.float16),
    ],
)
async def test_products_with_tails(shape, tile, dtype, device, rng):
    """B4, and tiles that are not whole fractals or are deeper than L0."""
    a, b, c = operands(rng, *shape, dtype)
    await matmul.run(device, a, b, c, None, *tile)
    assert (c == product(a, b)).all()


async def test_a_relu_goes_into_the_fixpipe(device, recorder, rng):
    a, b, c = operands(rng, 64, 64, 32)
    for disable, uses_aivs in (((), False), ("fold_fixpipe", True)):
        await matmul.run(device, a, b, c, "relu", options=Options(disable=disable))
        assert (c == np.maximum(product(a, b), 0)).all()
        assert bool(recorder.ops("aiv")) == uses_aivs


@pytest.mark.parametrize("rows", [32, 20, 7])
async def test_an_epilogue_on_the_vector_cores(rows, device, recorder, rng):
    a, b, c = operands(rng, 150, 70, 40)
    await matmul.run(device, a, b, c, "gelu", rows, 32, 32)
    sums = product(a, b)
    np.testing.assert_allclose(c, sums / (1 + np.exp(-1.702 * sums)), rtol=1e-4, atol=1e-30)
    direct = device.figures["paths.direct"]
    assert bool(recorder.ops("aiv1")) == (rows % (32 if direct else 2) == 0)
    assert any(op.ddr_bytes for *_, op in recorder.ops("aic0.fix")) != direct


@tl.kernel
def columns(a, b, c):
    column = tl.dot(tl.load(a, (0, 0), (32, 16)), tl.load(b, (0, 0), (16, 1))) + 1
    tl.store(c, (0, 0), tl.dot(column.to(tl.float16), tl.load(b, (0, 0), (1, 16))))


async def test_a_single_column_crosses_both_ways(device, rng):
    a, b, c = operands(rng, 32, 16, 16)
    await columns.run(device, a, b, c)
    assert (c == (product(a, b[:, :1]) + 1) @ b[:1]).all()


@pytest.mark.parametrize("keys", [0, 32, 96])
async def test_pipelined_loops_of_any_length(keys, device, rng):
    q, k, v = rng.standard_normal((3, 150, 24)).astype(np.float16)
    o = np.zeros(q.shape, np.float32)
    await attend.run(device, q, k, v, o, keys)
    np.testing.assert_allclose(o, attended(q, k, v, keys), atol=2e-3)


@pytest.mark.slow
async def test_each_pass_can_be_switched_off(device, rng):
    q, k, v = rng.standard_normal((3, 96, 32)).astype(np.float16)
    program = attend.compile(device, q, k, v, o := np.zeros(q.shape, np.float32), 96)
    for name in program.passes[program.passes.index("blockify") :]:
        o[:] = 0
        await attend.run(device, q, k, v, o, 96, options=Options(disable=name))
        np.testing.assert_allclose(o, attended(q, k, v, 96), atol=2e-3, err_msg=name)


@pytest.mark.slow
async def test_a_dump_from_any_level_gives_the_same_code(device):
    q = np.zeros((96, 32), np.float16)
    program = attend.compile(device, q, q, q, q.astype(np.float32), 96)
    for name in program.passes[program.passes.index("infer_scopes") :]:
        assert Program.from_ir(device, program.ir(name)).steps[0].code == program.steps[0].code


@pytest.mark.accelemu(each=[A2, A5], timing_only=True)
async def test_pipelining_and_sub_tiling_pay(device, recorder):
    q, k = np.zeros((128, 128), np.float16), np.zeros((2048, 128), np.float16)
    args = (recorder, attend, device, q, k, k, q.astype(np.float32), 2048, 64, 128)
    dynamic = ["dynamic_cv_pipeline"] * (device.name == A5)
    best, static = await time_of(*args), await time_of(*args, disable=dynamic)
    assert max(best, static) < 0.85 * await time_of(*args, disable=[*dynamic, "cv_pipeline"])
    assert best < 0.85 * await time_of(*args, disable="sub_tiling")


@tl.kernel
def through_memory(a, scratch, out):
    """The cube writes a tensor that the vector cores then read."""
    for at in range(0, a.shape[0], 16):
        x = tl.load(a, (at, 0), (16, 16))
        tl.store(scratch, (0, 0), tl.dot(x, x))
        tl.store(out, (at, 0), tl.load(scratch, (0, 0), (16, 16)) + 1)


async def test_cores_meet_around_a_shared_tensor(device, rng):
    a, out = operands(rng, 48, 16, 16)[::2]
    await through_memory.run(device, a, np.zeros((16, 16), np.float32), out)
    squares = a.reshape(3, 16, 16).astype(float) @ a.reshape(3, 16, 16)
    assert (out == squares.reshape(48, 16) + 1).all()


@tl.kernel
def scale(x, y, BLOCK: tl.constexpr):
    i = tl.grid(tl.cdiv(x.shape[1], BLOCK))
    tile = tl.load(x, (0, i * BLOCK), (1, BLOCK))
    tl.store(y, (0, i * BLOCK), ((tile * 3 + 1) * 2 + 5) * 7)


@on(A2)
async def test_b1_hidden_copies_overflow_ub(device):
    x = np.zeros((1, 480_000), np.int32)
    with pytest.raises(CompileError, match=r"(?s)UB overflow.*196,608.*192,000 bytes x 2 copies"):
        scale.compile(device, x, x, 48_000)
    assert scale.compile(device, x, x, 48_000, options=Options(disable="multibuffer"))


@on(A5, check=True)
async def test_register_fusion_shortens_vector_work(device, recorder):
    x = np.arange(16384, dtype=np.float32)[None]
    busy = []
    for disable in ((), "register_fusion"):
        await scale.run(device, x, y := np.zeros_like(x), 4096, options=Options(disable=disable))
        assert (y == ((x * 3 + 1) * 2 + 5) * 7).all()
        busy.append(sum(end - start for start, end, _ in recorder.ops("aiv0.vector")) - sum(busy))
    assert busy[0] < 0.6 * busy[1]


@tl.kernel
def embed(table, indices, out):
    i = tl.grid(tl.cdiv(out.shape[0], 64))
    tl.store(out, (i * 64, 0), tl.gather(table, indices, (i * 64, 0), (64, table.shape[1])))


@on(A5, check=True)
async def test_a_gather_goes_to_simt(device, recorder, rng):
    table = rng.standard_normal((500, 16)).astype(np.float32)
    indices, times = rng.integers(0, 500, 200, np.int32), []
    for disable in ((), "simt"):
        out = np.zeros((200, 16), np.float32)
        times.append(await time_of(recorder, embed, device, table, indices, out, disable=disable))
        assert (out == table[indices]).all()
    assert times[0] < times[1]


async def test_the_listing_reads_as_ascend_c(device):
    q = np.zeros((96, 32), np.float16)
    text = attend.compile(device, q, q, q, q.astype(np.float32), 96).listing()
    cube, vector = text.split("if ASCEND_IS_AIV")
    assert all(word in cube for word in ("Mmad(", "Fixpipe(", "SetFlag<HardEvent::MTE1_M>"))
    assert all(word in vector for word in ("Exp(", "CrossCoreWaitFlag<2, ", "GetSubBlockIdx()"))
    assert "Mmad(" not in vector
    assert text.count("{") == text.count("}")


@on("ascend-950")
async def test_the_listing_names_long_expressions_and_the_plan_counts_registers(device):
    a, bias = np.zeros((100, 300), np.float16), np.zeros(100, np.float16)
    program = _biased.compile(device, a, bias, np.zeros((100, 100), np.float32))
    assert max(line.count("min(") for line in program.listing().splitlines()) <= 2
    assert "VREG: 1 of 32 registers" in program.memory_plan()


@tl.kernel
def _biased(a, bias, out):
    tl.store(out, tl.exp(tl.load(a) @ tl.load(a).T + tl.load(bias)))


@pytest.mark.slow
@on(A2, timing_only=True, overrides={"aicore.count": 24})
async def test_a_large_matmul_keeps_the_cube_busy(device, recorder):
    a, b = [await device.buffer((4096, 4096), np.float16) for _ in "ab"]
    elapsed = await time_of(recorder, matmul, device, a, b, await device.buffer((4096, 4096), "f4"))
    busy = sum(end - start for start, end, op in recorder.ops("aic") if "cube" in op.engine)
    assert busy / 24 / elapsed >= 0.7


@pytest.mark.accelemu(A2, overrides={"aicore.count": 2, "l2.bytes": 384 << 10})
async def test_bands_of_tiles_read_less_from_hbm(machine, device, rng):
    """The right operand is larger than the L2, so row by row HBM supplies it four times."""
    a, b = (rng.integers(-2, 3, shape).astype(np.float16) for shape in ((128, 256), (256, 1024)))
    l2, missed = machine.hardware[0].core.l2, []
    for disable in ([], ["swizzle"]):
        before, c = l2.missed_bytes, np.zeros((128, 1024), np.float32)
        await matmul.run(device, a, b, c, None, 32, 256, 128, options=Options(disable=disable))
        missed.append(l2.missed_bytes - before)
        assert (c == a.astype(np.float32) @ b).all()
    assert missed[0] < 0.5 * missed[1]
