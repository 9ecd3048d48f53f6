"""Functions scheduled with the real TVM: their results, and that their schedules are kept."""

import re

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from optional import module_needing

from accelemu.uapi.errors import InputError
from accelemu.umd.compiler import CompileError
from accelemu.umd.tvm import TvmKernel

pytestmark = pytest.mark.slow
EACH = pytest.mark.accelemu(each=["hexagon-v79", "ascend-a2", "ascend-950"], check=True)
ASCEND = pytest.mark.accelemu("ascend-a2", check=True)


@pytest.fixture
def tvm():
    return module_needing("tvm", "tvm_functions")


async def run_dense(device, s, m, n, k, *, transposed=False, dtype=np.float16, wide=np.float32):
    """On small integers, whose sums are exact even on HMX."""
    rng, kernel = np.random.default_rng(0), TvmKernel(s)
    a, b, bias = (rng.integers(-3, 4, shape) for shape in ((m, k), (k, n), n))
    args = a.astype(dtype), (b.T.copy() if transposed else b).astype(dtype), bias.astype(wide)
    await kernel.run(device, *args, out := np.full((m, n), -1, wide))
    assert_array_equal(out, np.maximum(a @ b + bias, 0))
    return kernel.compile(device, *args, out)


def outline(program, after="frontend"):
    """Its loops, transfers and products, indented as they are nested."""
    pattern = r"^    ( *)(?:for (\w+ in \w+\([^)]*\)):|(\w+).* = (load|store|dot)\()"
    found = re.findall(pattern, program.ir(after), re.MULTILINE)
    return [" " * (len(indent) // 4) + (loop or f"{op} {name}") for indent, loop, name, op in found]


@EACH
async def test_a_tiled_dense_layer_keeps_its_loops_caches_and_binding(device, tvm):
    s = tvm.dense(100, 72, 80)
    block, i, j, k = tvm.tile(s, 32, 48, 16)
    for operand in (0, 1):
        s.compute_at(s.cache_read(block, operand, "local.L1"), k)
    s.reverse_compute_at(last := s.get_sblock("D"), j)
    s.compute_at(s.cache_read(last, 1, "local.UB"), j)
    s.bind(i, "blockIdx.x")
    program = await run_dense(device, s, 100, 72, 80)
    assert outline(program) == [
        "i_0 in parallel(0, 4, 1)",
        " j_0 in range(0, 2, 1)",
        "  k_0 in range(0, 5, 1)",
        "   load A_local_L1",
        "   load B_local_L1",
        "   dot C",
        "  load bias_local_UB",
        "  store D",
    ]
    l1, ub, blocks = ("l1", "ub", 4) if "ascend" in device.name else ("vtcm", "vtcm", 1)
    assert f"A_local_L1: f16[32, 16] = buffer(scope='{l1}'" in program.ir()
    assert f"B_local_L1: f16[16, 48] = buffer(scope='{l1}'" in program.ir()
    assert f"bias_local_UB: f32[1, 48] = buffer(scope='{ub}'" in program.ir()
    assert f"blocks={blocks})" in program.ir()


@EACH
@pytest.mark.parametrize("transposed", [False, True])
async def test_a_cache_stays_at_its_loop_and_is_read_in_parts(device, tvm, transposed):
    s = tvm.dense(64, 96, 70, transposed=transposed)
    block, i, j, _ = tvm.tile(s)
    s.reorder(j, i)
    s.compute_at(s.cache_read(block, 1, "local.L1"), j)
    s.reverse_compute_at(s.get_sblock("D"), i)
    program = await run_dense(device, s, 64, 96, 70, transposed=transposed)
    assert outline(program)[:4] == [
        "j_0 in range(0, 3, 1)",
        " load B_local_L1",
        " i_0 in range(0, 2, 1)",
        "  k_0 in range(0, 3, 1)",
    ]


@EACH
async def test_every_level_of_ascends_memories(device, tvm):
    s = tvm.dense(64, 64, 96)
    block, i, j, k = tvm.tile(s)
    for operand, scope in enumerate(("local.L0A", "local.L0B")):
        s.compute_at(near := s.cache_read(block, operand, scope), k)
        s.compute_at(s.cache_read(near, 0, "local.L1"), j)
    s.reverse_compute_at(s.cache_write(block, 0, "local.L0C"), j)
    s.reverse_compute_at(s.get_sblock("D"), j)
    s.bind(s.fuse(i, j), "blockIdx.x")
    s.decompose_reduction(block, k)
    program = await run_dense(device, s, 64, 64, 96)
    for name in ("A_local_L0A", "B_local_L0B", "C_local_L0C") * ("ascend" in device.name):
        assert (
            f"[32, 32] = buffer(scope='{name[-3:].lower()}'"
            in re.findall(f"{name}:.*", program.ir())[0]
        )


def untouched(tvm, s):
    pass


def depth_outermost(tvm, s):
    _, i, j, k = tvm.tile(s)
    s.reorder(k, i, j)
    s.bind(j, "blockIdx.x")


def two_levels(tvm, s):
    block, i, j, _ = tvm.tile(s, 64, 64, 32)
    (i1, i2), (j1, j2) = (s.split(loop, [None, 32]) for loop in s.get_loops(block)[3:5])
    s.reorder(i1, j1, i2, j2)
    s.reverse_compute_at(s.cache_write(block, 0, "local"), j)
    s.parallel(i)


def caches_at_the_root(tvm, s):
    block, i, *_ = tvm.tile(s)
    s.cache_read(block, 0, "local.L1")
    s.cache_read(block, 1, "local.UB")
    s.bind(i, "blockIdx.x")


def as_for_a_gpu(tvm, s):
    block, i, j, k = tvm.tile(s, 16, 16, 8)
    s.compute_at(shared := s.cache_read(block, 0, "shared"), k)
    s.fuse(*s.get_loops(shared)[-2:])
    s.bind(i, "blockIdx.y")
    s.bind(j, "blockIdx.x")
    s.bind(s.get_loops(block)[4], "threadIdx.x")


@EACH
@pytest.mark.parametrize(
    "steps", [untouched, depth_outermost, two_levels, caches_at_the_root, as_for_a_gpu]
)
async def test_other_schedules(device, tvm, steps):
    shape = (24, 20, 20) if steps is as_for_a_gpu else (70, 100, 72)
    steps(tvm, s := tvm.dense(*shape))
    await run_dense(device, s, *shape)


@EACH
async def test_an_integer_product(device, tvm):
    tvm.tile(s := tvm.dense(40, 64, 50, dtype="int8", wide="int32"))
    await run_dense(device, s, 40, 64, 50, dtype=np.int8, wide=np.int32)


@EACH
async def test_a_vector_chain(device, tvm, rng):
    s = tvm.chain(5000)
    s.compute_inline(s.get_sblock("shifted"))
    core, trip, _ = s.split(*s.get_loops(s.get_sblock("out")), [3, None, 256])
    s.compute_at(first := s.get_sblock("product"), trip)
    s.set_scope(first, 0, "local.UB")
    s.compute_at(s.cache_read(first, 0, "local.UB"), trip)
    s.bind(core, "blockIdx.x")
    (x, y), out = rng.standard_normal((2, 5000), np.float32), np.empty(5000, np.float32)
    await (kernel := TvmKernel(s)).run(device, x, y, out)
    assert_allclose(out, np.tanh(x * y + 1) * 2, atol=1e-6)
    lines = outline(kernel.compile(device, x, y, out))
    assert lines[:3] == ["i_0 in parallel(0, 3, 1)", " i_1 in range(0, 7, 1)", "  load x_local_UB"]
    assert [line for line in lines if "store" in line] == ["  store out"]


@EACH
@pytest.mark.parametrize("fused", [False, True])
async def test_reductions(device, tvm, rng, fused):
    s, x = tvm.softmax(21, 300), rng.standard_normal((21, 300), np.float32) - 5
    if fused:
        rows, _ = s.split(s.get_loops(s.get_sblock("out"))[0], [None, 8])
        for name in ("total", "powers", "peak"):
            s.compute_at(s.get_sblock(name), rows)
        s.bind(rows, "blockIdx.x")
    await (kernel := TvmKernel(s)).run(device, x, out := np.empty_like(x))
    assert_allclose(out, np.exp(x) / np.exp(x).sum(1, keepdims=True), rtol=1e-5)
    assert kernel.compile(device, x, out).ir().count("@launch") == (1 if fused else 4)


@EACH
async def test_padding_halos_gathers_and_fused_loops(device, tvm, rng):
    s, x = tvm.smooth(100), rng.standard_normal(100, np.float32)
    outer, _ = s.split(s.get_loops(s.get_sblock("out"))[0], [None, 32])
    s.compute_at(s.get_sblock("padded"), outer)
    s.bind(outer, "blockIdx.x")
    await TvmKernel(s).run(device, x, out := np.empty_like(x))
    assert_allclose(out, np.convolve(x, np.ones(3), "same"), atol=1e-6)

    ids, out = rng.integers(0, 10, 7, np.int32), np.empty((10, 7), np.float32)
    await TvmKernel(tvm.lookup(10, 10, 7)).run(device, x := x.reshape(10, 10), ids, out)
    assert_array_equal(out, x[ids].T)

    s = tvm.unary(lambda v: v * v, shape=(4, 5, 5))
    s.split(s.fuse(*s.get_loops(s.get_sblock("out"))), [None, 32])
    await (kernel := TvmKernel(s)).run(device, x := x.reshape(4, 5, 5), out := np.empty_like(x))
    assert_array_equal(out, x * x)
    assert "gather" not in kernel.compile(device, x, out).ir("frontend")


@ASCEND
async def test_tvms_rounding_and_wrapping(device, tvm):
    halves, small = np.arange(-32, 32, dtype=np.float32) / 2, np.arange(-32, 32, dtype=np.int8)
    for function, x, expected in [
        (tvm.te.round, halves, np.rint(halves)),
        (lambda v: v.astype("int32"), halves, halves.astype(np.int32)),
        (lambda v: v * v, small, small * small),
    ]:
        await TvmKernel(tvm.unary(function, x.dtype.name)).run(device, x, out := expected * 0)
        assert_array_equal(out, expected)


@ASCEND
async def test_what_cannot_be_kept_is_refused_at_its_block(device, tvm):
    def refused(s, message):
        with pytest.raises(CompileError, match=message):
            TvmKernel(s).compile(device)

    s = tvm.dense(64, 64, 64)
    s.cache_read(s.get_sblock("C"), 0, "local.L2")
    refused(s, r"no scope 'local.L2'; did you mean.*\n +with T.sblock\(\"A_local.L2")

    block, i, *_ = tvm.tile(s := tvm.dense(64, 64, 64))
    s.cache_write(block, 0, "local.UB")
    s.bind(i, "blockIdx.x")
    refused(s, r"i_0 is bound to blockIdx.x.*reverse_compute_at\n +with T.sblock\(\"C\"")

    overlapping, *_ = module_needing("tvm", "random_schedules").random_dense(177)
    refused(overlapping, "a block reads elements of C_local that it has not computed")

    s = tvm.chain(1 << 20)
    s.cache_read(s.get_sblock("product"), 0, "local.UB")
    refused(s, "UB overflow")
    refused(tvm.unary(tvm.te.atan), r"atan is not supported\n +with T.sblock\(\"out")
    refused(tvm.unary(tvm.te.exp, "float64"), "devices have no float64")
    with pytest.raises(InputError, match=r"x must be an array or a Buffer of float32\[64\]"):
        await TvmKernel(tvm.unary(tvm.te.exp)).run(device, np.zeros(64), np.zeros(64))
    with pytest.raises(InputError, match="expected TVM's Schedule"):
        TvmKernel(print)


@EACH
@pytest.mark.parametrize("seed", [3, 47, 61, 65])
async def test_a_cache_that_keeps_values_between_trips(device, seed):
    """These schedules put a reader under a reduction's loop, or leave holes in what it reads."""
    s, shape, transposed = module_needing("tvm", "random_schedules").random_dense(seed)
    await run_dense(device, s, *shape, transposed=transposed)
