"""Ascend's cores, paths, layouts and tails, against numpy."""

import re

import numpy as np
import pytest
from ascend_rig import A2, A5, F16, F32, FIX, MTE1, MTE2, MTE3, M, V, multiply, on, run, then

from accelemu.tools import open_machine
from accelemu.uapi.cmd.ascend import (
    L0A,
    L0B,
    L0C,
    L1,
    UB,
    UB1,
    CopyPad,
    Fixpipe,
    Move,
    Split,
    TaskType,
)
from accelemu.uapi.cmd.packets import Copy, Matmul, Vector, VectorOp
from accelemu.uapi.cmd.tiles import NO_TILE, NUMPY_TYPES, DType, Layout, Tile
from accelemu.uapi.trace.engine import EngineAdd, Misuse
from accelemu.umd import JobError
from accelemu.umd.cmd.ascend import AscendBuilder

pytestmark = on(A2)
BOTH = [pytest.param(None, marks=on(name), id=name) for name in (A2, A5)]
AIV, AIC, MIX = TaskType
GM = 1 << 20
SUMS = Tile(L0C, F32, Layout.NZ16)


def whole_numbers(rng, shape, dtype=np.float16):
    return rng.integers(-4, 5, shape).astype(dtype)


async def refusal(stream, task, command):
    cb = AscendBuilder(task, vector_barriers=False)
    cb.post(command)
    with pytest.raises(JobError) as caught:
        await stream.run(cb)
    return str(caught.value)


async def test_each_aiv_has_its_own_stream_and_its_own_ub(stream):
    """ASC-1."""
    cb = AscendBuilder(MIX)
    with cb.on_vector():
        me = cb.let(2 * cb.block + cb.subblock)
        cb.store(UB, 10 + me)
        cb.delay(1e-6)
        cb.store(cb.arg(0) + 4 * me, cb.load(UB))
    [out] = await run(stream, cb, np.zeros(4, np.int32), blocks=2)
    assert out.tolist() == [10, 11, 12, 13]


async def test_the_pipes_of_an_ai_core(virtual_clock):
    """ASC-2."""
    names = []

    def sink(_, event):
        names.extend([event.engine] if isinstance(event, EngineAdd) else [])

    async with open_machine(A2, overrides={"aicore.count": 1}, sinks=[sink]):
        pass
    cube = [f"aic0.{pipe}" for pipe in ("cube", "mte1", "mte2", "mte3", "fix")]
    vector = [f"aiv{n}.{pipe}" for n in (0, 1) for pipe in ("vector", "mte2", "mte3")]
    assert sorted(names) == sorted(cube + vector)


@pytest.mark.parametrize(
    ("task", "command", "message"),
    [
        (AIC, Vector(VectorOp.FILL, Tile(UB, F32), 1, 8), "no vector unit.*ASC-2"),
        (AIV, Matmul(SUMS, NO_TILE, NO_TILE, 16, 16, 16), "no cube.*ASC-2"),
        (AIV, Copy(UB + 64, UB, 32), "no path from UB to UB.*ASC-4"),
        (AIV, Copy(L1, UB, 32), "no path from UB to L1"),
        (AIC, Fixpipe(Tile(UB, F32), SUMS, 16, 16), "no path from L0C to UB"),
        (AIC, Copy(UB, GM, 32), "only an AIV copies from GM to UB"),
        (AIV, Vector(VectorOp.FILL, Tile(L1, F32), 1, 8), "must lie in UB"),
        (AIV, Vector(VectorOp.FILL, Tile(UB + 16, F32), 1, 8), "misaligned.*offset 16.*ASC-7"),
        (AIC, Copy(L0A + 256, L1, 512), "offset 256 in L0A.*512 bytes"),
        (AIC, Fixpipe(Tile(GM, F32), SUMS._replace(address=L0C + 512), 16, 16), "1024 bytes"),
        (AIV, CopyPad(UB, GM, 1, 4096), "up to 4095 rows.*ASC-10"),
        (AIV, CopyPad(UB, GM, 1, compact=1), "compact"),
        (AIV, Vector(VectorOp.FILL, Tile(UB, F32), 1, 49153), "UB overflow"),
        (AIC, Matmul(SUMS, NO_TILE, NO_TILE, 4096, 16, 16), "up to 4095.*ASC-15"),
        (AIC, Move(Tile(L0A, F16, Layout.NZ), Tile(L1, F16, Layout.NZ), 16, 16), "gives ZZ"),
    ],
)
async def test_a2_refuses(stream, task, command, message):
    """ASC-2, ASC-4, ASC-7, ASC-8."""
    assert re.search(message, await refusal(stream, task, command))


@on(A5)
@pytest.mark.parametrize("command", [Copy(L0A, GM, 512), Copy(L0B, GM, 512), Copy(GM, L1, 32)])
async def test_950_has_lost_some_paths(stream, command):
    """ASC-4."""
    assert "no path" in await refusal(stream, AIC, command)


@pytest.mark.parametrize("_", BOTH)
@pytest.mark.parametrize("dtype", [F16, DType.BF16, F32, DType.I8])
async def test_matmul_with_tails_in_m_and_n(_, dtype, device, stream, rng):
    """ASC-13, ASC-15."""
    m, n, k = 40, 56, 64
    a, b = (whole_numbers(rng, shape, NUMPY_TYPES[dtype]) for shape in ((m, k), (k, n)))
    cb = AscendBuilder(AIC)
    total = multiply(cb, device, m, n, k, dtype)
    cb.post(Fixpipe(Tile(cb.arg(2), total.dtype), total, m, n))
    *_, c = await run(stream, cb, a, b, np.zeros((m, n), NUMPY_TYPES[total.dtype]))
    assert (c == a.astype(np.float32) @ b.astype(np.float32)).all()


@pytest.mark.parametrize("dtype", [F16, F32, DType.I8])
async def test_where_elements_lie_in_nz(dtype, stream, rng):
    """ASC-12, ASC-14."""
    matrix = rng.integers(-99, 99, (40, 56)).astype(NUMPY_TYPES[dtype])
    k0, tile = 32 // matrix.itemsize, Tile(L1, dtype, Layout.NZ)
    size = 48 * (56 + -56 % k0) * matrix.itemsize
    assert np.prod(tile.lines(40, 56)) == size
    cb = AscendBuilder(AIC)
    cb.post(Move(tile, Tile(cb.arg(0), dtype), 40, 56))
    then(cb, MTE2, MTE3)
    cb.post(Copy(cb.arg(1), L1, size))
    _, raw = await run(stream, cb, matrix, np.zeros(size // matrix.itemsize, matrix.dtype))
    r, c = np.indices(matrix.shape)
    assert (raw[c // k0 * 48 * k0 + r * k0 + c % k0] == matrix).all()


async def test_l0_holds_zz_and_zn_fractals(stream, rng):
    """ASC-13: the host packs both operands, and they go straight from GM."""
    a, b = whole_numbers(rng, (32, 48)), whole_numbers(rng, (48, 32))
    zz = a.reshape(2, 16, 3, 16).transpose(0, 2, 1, 3).copy()
    zn = b.reshape(3, 16, 2, 16).transpose(0, 2, 3, 1).copy()
    cb = AscendBuilder(AIC)
    cb.post(Copy(L0A, cb.arg(0), a.nbytes))
    cb.post(Copy(L0B, cb.arg(1), b.nbytes))
    then(cb, MTE2, M)
    cb.post(Matmul(SUMS, Tile(L0A, F16, Layout.ZZ), Tile(L0B, F16, Layout.ZN), 32, 32, 48))
    then(cb, M, FIX)
    cb.post(Fixpipe(Tile(cb.arg(2), F32), SUMS, 32, 32))
    *_, c = await run(stream, cb, zz, zn, np.zeros((32, 32), np.float32))
    assert (c == a.astype(np.float32) @ b).all()


async def test_a_matmul_starts_from_a_bias_and_one_row_is_nd(stream, rng):
    """ASC-15."""
    a, b, bias = whole_numbers(rng, 32), whole_numbers(rng, (32, 16)), np.arange(16, dtype="f4")
    cb, in_l1 = AscendBuilder(AIC), Tile(L1 + 512, F16, Layout.NZ)
    cb.post(Copy(L0A, cb.arg(0), 64))
    cb.post(Move(in_l1, Tile(cb.arg(1), F16), 32, 16))
    cb.post(Copy(L1, cb.arg(2), 64))
    then(cb, MTE2, MTE1)
    cb.post(Move(right := Tile(L0B, F16, Layout.ZN), in_l1, 32, 16))
    then(cb, MTE1, M)
    cb.post(Matmul(SUMS, Tile(L0A, F16), right, 1, 16, 32, Tile(L1, F32, Layout.PER_COLUMN)))
    then(cb, M, FIX)
    cb.post(Fixpipe(Tile(cb.arg(2), F32), SUMS, 1, 16))
    *_, c = await run(stream, cb, a, b, bias)
    assert (c == a.astype(np.float32) @ b + bias).all()


async def test_a2_reads_one_row_as_nd_whatever_it_is_told(device, stream, recorder):
    """ASC-15."""
    cb = AscendBuilder(AIC)
    cb.post(Fixpipe(Tile(cb.arg(2), F32), multiply(cb, device, 1, 16, 32), 1, 16))
    *_, c = await run(stream, cb, np.ones(32, "f2"), np.ones((32, 16), "f2"), np.zeros(16, "f4"))
    assert (c == 16).all()  # The second half of the row is the padding of the first fractal.
    assert [event.kind for _, event in recorder.of(Misuse)] == ["gemv-layout"]


@pytest.mark.parametrize(
    ("options", "dtype", "expected"),
    [
        ({}, F16, lambda c: c),
        ({"relu": 1}, F32, lambda c: np.maximum(c, 0)),
        ({"relu": 1, "slope": 0.25}, F32, lambda c: np.where(c < 0, c / 4, c)),
        ({"scale": 2.0}, DType.I8, lambda c: np.clip(2 * c, -128, 127)),
    ],
)
async def test_fix_casts_quantises_and_rectifies(options, dtype, expected, device, stream, rng):
    """ASC-6."""
    a, b = whole_numbers(rng, (16, 64)), whole_numbers(rng, (64, 32))
    cb = AscendBuilder(AIC)
    cb.post(Fixpipe(Tile(cb.arg(2), dtype), multiply(cb, device, 16, 32, 64), 16, 32, **options))
    *_, c = await run(stream, cb, a, b, np.zeros((16, 32), NUMPY_TYPES[dtype]))
    assert (c == expected(a.astype(np.float32) @ b)).all()


async def test_a2_hands_over_through_gm(device, stream, rng):
    """ASC-5."""
    a, b = whole_numbers(rng, (32, 16)), whole_numbers(rng, (16, 16))
    cb = AscendBuilder(MIX)
    with cb.on_cube():
        cb.post(Fixpipe(Tile(cb.arg(2), F32), multiply(cb, device, 32, 16, 16), 32, 16))
        cb.cross_set(FIX, 0)
    with cb.on_vector():
        cb.cross_wait(MTE2, 0)
        cb.post(Copy(UB, half := cb.arg(2) + 1024 * cb.subblock, 1024))
        then(cb, MTE2, V)
        cb.post(Vector(VectorOp.ADD, Tile(UB, F32), 16, 16, Tile(UB, F32), scalar=0.5))
        then(cb, V, MTE3)
        cb.post(Copy(half, UB, 1024))
    *_, c = await run(stream, cb, a, b, np.zeros((32, 16), np.float32))
    assert (c == a.astype(np.float32) @ b + 0.5).all()


@on(A5)
@pytest.mark.parametrize("split", Split)
async def test_950_writes_l0c_to_the_ubs(split, device, stream, rng):
    """ASC-4."""
    a, b = whole_numbers(rng, (32, 16)), whole_numbers(rng, (16, 32))
    cb = AscendBuilder(MIX)
    with cb.on_cube():
        target = Tile(UB if split else UB1, F32)
        cb.post(Fixpipe(target, multiply(cb, device, 32, 32, 16), 32, 32, split))
        cb.cross_set(FIX, 0)
    with cb.on_vector():
        cb.cross_wait(MTE3, 0)
        cb.post(Copy(cb.arg(2) + 4096 * cb.subblock, UB, 4096))
    *_, ubs = await run(stream, cb, a, b, np.zeros((2, 1024), np.float32))
    c = a.astype(np.float32) @ b
    if split:
        assert (ubs[:, :512] == np.reshape(np.split(c, 2, split - 1), (2, 512))).all()
    else:
        assert (ubs[1] == c.ravel()).all()


async def test_a_plain_copy_rounds_down(stream, recorder):
    """ASC-9."""
    cb = AscendBuilder()
    cb.post(Copy(UB, cb.arg(0), 64))
    then(cb, MTE2, MTE3)
    cb.post(Copy(cb.arg(1), UB, 40))
    _, out = await run(stream, cb, np.ones(32, np.float16), np.zeros(20, np.float16))
    assert out.tolist() == [1] * 16 + [0] * 4
    assert [event.kind for _, event in recorder.of(Misuse)] == ["truncated-transfer"]


@pytest.mark.parametrize("pad_size", [0, 2])
async def test_a_padded_copy_takes_whole_blocks_of_ub(pad_size, stream):
    """ASC-10."""
    source = np.arange(1, 22, dtype=np.int16).reshape(3, 7)
    cb = AscendBuilder()
    cb.post(CopyPad(UB, cb.arg(0), 10, 3, dst_gap=1, src_gap=4, pad_size=pad_size, pad_value=-7))
    then(cb, MTE2, MTE3)
    cb.post(Copy(cb.arg(1), UB, 32, 3, src_stride=64))
    cb.post(CopyPad(cb.arg(2), UB, 10, 3, dst_gap=2, src_gap=1))
    _, ub, back = await run(stream, cb, source, np.zeros((3, 16), "i2"), np.zeros((3, 6), "i2"))
    assert (ub[:, :5] == source[:, :5]).all()
    assert (ub[:, 5:] == -7).all() if pad_size else (ub[:, 5:] > 0).all()
    assert (back == np.pad(source[:, :5], [(0, 0), (0, 1)])).all()


@on(A5)
async def test_a_compact_load_pads_only_its_end(stream):
    """ASC-10."""
    source, cb = np.arange(1, 22, dtype=np.int16).reshape(3, 7), AscendBuilder()
    cb.post(CopyPad(UB, cb.arg(0), 10, 3, src_gap=4, pad_size=2, compact=1))
    then(cb, MTE2, MTE3)
    cb.post(Copy(cb.arg(1), UB, 32))
    _, ub = await run(stream, cb, source, np.ones(16, np.int16))
    assert ub.tolist() == [*source[:, :5].ravel(), 0]


@pytest.mark.parametrize("zeroed", [False, True])
async def test_k_padding_is_multiplied_in(zeroed, device, stream):
    """ASC-16: the zeros that pad A meet whatever pads B, and 0 x infinity is no number."""
    cb = AscendBuilder(AIC)
    stale = Tile(L1 + (1 << 17), F16, Layout.NZ)
    cb.post(Move(stale, NO_TILE if zeroed else Tile(cb.arg(3), F16), 32, 16))
    cb.pipe_barrier(MTE2)
    cb.post(Fixpipe(Tile(cb.arg(2), F32), multiply(cb, device, 16, 16, 24), 16, 16))
    ones, infinite = np.ones(16 * 24, np.float16), np.full(512, np.inf, np.float16)
    _, _, c, _ = await run(stream, cb, ones, ones, np.zeros((16, 16), np.float32), infinite)
    assert (c == 24).all() if zeroed else np.isnan(c).all()
