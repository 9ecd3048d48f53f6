"""Bugs from public reports, under the checker: each is diagnosed, and its cure is clean."""

import contextlib
from pathlib import Path

import numpy as np
import pytest
from ascend_rig import (
    A2,
    A5,
    F16,
    F32,
    FIX,
    MTE1,
    MTE2,
    MTE3,
    M,
    V,
    add_kernel,
    l0a_layout,
    matmul_kernel,
    multiply,
    on,
    run,
    then,
)
from command_line import accelemu

from accelemu.uapi.cmd.ascend import L0A, L0B, L0C, L1, UB, Fixpipe, Move, TaskType
from accelemu.uapi.cmd.packets import Copy, Matmul, Vector, VectorOp
from accelemu.uapi.cmd.tiles import NO_TILE, Layout, Tile
from accelemu.umd import JobError
from accelemu.umd.cmd.ascend import AscendBuilder

pytestmark = on(A2, check=True, allow_findings=True)
BOTH = [
    pytest.param(None, marks=on(name, check=True, allow_findings=True), id=name)
    for name in (A2, A5)
]


def found(machine):
    return [finding.kind for finding in machine.findings]


@pytest.mark.parametrize("n", [1, 2])
async def test_b2_a_wait_that_exists_only_inside_a_loop(n, machine, stream):
    cb, (x, y) = AscendBuilder(), (Tile(UB + offset, F32) for offset in (0, 256))
    cb.post(Copy(x.address, cb.arg(0), 256))
    cb.post(Copy(y.address, cb.arg(0), 256))
    cb.delay(1e-6)  # The values come out right either way.
    with cb.loop(1, n):
        then(cb, MTE2, V)
    cb.post(Vector(VectorOp.DIV, Tile(UB + 512, F32), 1, 64, x, y))
    then(cb, V, MTE3)
    cb.post(Copy(cb.arg(0), UB + 512, 256))
    [out] = await run(stream, cb, np.full(64, 3, np.float32))
    assert (out == 1).all()
    assert set(found(machine)) == ({"race"} if n == 1 else set())
    for finding in map(str, machine.findings[:1]):
        parts = ("read-after-write on aiv0.UB", "copy on aiv0.mte2", "div on aiv0.vector")
        assert all(part in finding for part in (*parts, "test_field_bugs.py:"))


@pytest.mark.parametrize("_", BOTH)
@pytest.mark.parametrize("free_events", [False, True])
async def test_b2_a_k_loop_needs_its_free_events(_, free_events, machine, device, stream):
    """ASC-26."""
    kernel = matmul_kernel(device, 256, 64, 128, 64, free_events=free_events)
    await run(stream, kernel, *np.ones((3, 256, 256), np.float16), blocks=2)
    assert ("race" not in found(machine)) == free_events == (not machine.findings)
    assert free_events or any(
        "write-after-read on aic0.L1" in str(each) for each in machine.findings
    )


@pytest.mark.parametrize("_", BOTH)
@pytest.mark.parametrize("cured", [False, True])
async def test_b3_a_one_way_handshake(_, cured, machine, device, stream):
    cb, rounds = AscendBuilder(TaskType.MIX), 40
    with cb.on_cube():
        total = multiply(cb, device, 16, 16, 16)
        with cb.loop(rounds) as turn:
            if cured:
                with cb.when(turn >= 2):
                    cb.cross_wait(FIX, 1)
            cb.post(Fixpipe(Tile(cb.arg(2) + turn % 2 * 1024, F32), total, 16, 16))
            cb.cross_set(FIX, 0)
            cb.delay(0.5e-6)
    with cb.on_vector(), cb.loop(rounds) as turn:
        cb.cross_wait(MTE2, 0)
        cb.post(Copy(UB, cb.arg(2) + turn % 2 * 1024 + cb.subblock * 512, 512))
        if cured:
            with cb.when(turn < rounds - 2):
                cb.cross_set(MTE2, 1)
        cb.pipe_barrier(MTE2)
        cb.delay(2e-6)
    failure = pytest.raises(JobError, match="too many unconsumed sets")
    with contextlib.nullcontext() if cured else failure:
        await run(stream, cb, *np.ones((2, 256), np.float16), np.zeros(512, np.float32))
    assert ("race" not in found(machine)) == cured == (not machine.findings)
    assert cured or any("write-after-read" in str(each) for each in machine.findings)


@pytest.mark.parametrize("cured", [False, True])
async def test_b4_a_k_tail_that_is_not_a_whole_fractal(cured, machine, device, stream, rng):
    """ASC-12, ASC-16: the last 72 of K = 200."""
    m, n, k = 64, 128, 72
    room = 80 if cured else k
    cb = AscendBuilder(TaskType.AIC)
    b1 = Tile(cb.init_buffer(L1, 2 * room * n, "b tail"), F16, Layout.NZ).packed(k, n)
    a1 = Tile(cb.init_buffer(L1, 2 * m * room, "a tail"), F16, Layout.NZ)
    a0, b0 = Tile(L0A, F16, l0a_layout(device)), Tile(L0B, F16, Layout.ZN)
    cb.post(Move(a1, Tile(cb.arg(0), F16), m, k))
    cb.post(Move(b1, Tile(cb.arg(1), F16), k, n))
    if cured:
        cb.post(Move(b1._replace(address=b1.address + 32 * k), NO_TILE, room - k, n))
    then(cb, MTE2, MTE1)
    cb.post(Move(a0, a1, m, k))
    cb.post(Move(b0, b1, k, n))
    then(cb, MTE1, M)
    cb.post(Matmul(total := Tile(L0C, F32, Layout.NZ16), a0, b0, m, n, k))
    then(cb, M, FIX)
    cb.post(Fixpipe(Tile(cb.arg(2), F32), total, m, n))
    a, b = (rng.integers(-4, 5, shape).astype(np.float16) for shape in ((m, k), (k, n)))
    *_, c = await run(stream, cb, a, b, np.zeros((m, n), np.float32))
    assert (c == a.astype(np.float32) @ b).all() == cured
    kinds = found(machine)
    assert not kinds if cured else {"unwritten-read", "out-of-range"} <= set(kinds)
    assert cured or "b tail" in "".join(map(str, machine.findings))


async def test_a_double_buffered_add_is_clean(machine, stream):
    await run(stream, add_kernel(1 << 14, 512, 2), *np.ones((3, 1 << 14), np.float16), blocks=6)
    assert not found(machine)


@pytest.mark.parametrize("n", [144, 160])
async def test_only_small_matmuls_need_a_barrier(n, machine, device, stream):
    """ASC-18."""
    cb = AscendBuilder(TaskType.AIC)
    total = multiply(cb, device, 16, n, 16)
    cb.post(Matmul(total, Tile(L0A, F16, Layout.ZZ), Tile(L0B, F16, Layout.ZN), 16, n, 16, total))
    await run(stream, cb, *np.ones((2, 16, n), np.float16))
    assert set(found(machine)) == ({"race"} if n < 160 else set())


@pytest.mark.parametrize("threshold", [1, 2])
async def test_a_counter_orders_only_the_adds_that_it_needs(threshold, machine, stream):
    cb = AscendBuilder()
    with cb.when(cb.block):
        cb.post(Vector(VectorOp.FILL, Tile(UB, F32), 1, 8))
        then(cb, V, MTE3)
        cb.post(Copy(cb.arg(0) + 32 * (cb.block - 1), UB, 32))
        cb.atomic_add(MTE3, cb.arg(1))
    with cb.otherwise():
        cb.delay(5e-6)
        cb.poll(cb.arg(1), threshold)
        cb.post(Copy(UB, cb.arg(0), 64))
    await run(stream, cb, np.zeros(16, np.float32), np.zeros(1, np.int32), blocks=3)
    assert set(found(machine)) == ({"race"} if threshold == 1 else set())


@pytest.mark.parametrize("flushes", [0, 1, 2])
async def test_the_scalar_cache_needs_flushing_both_ways(flushes, machine, stream):
    """ASC-27."""
    cb = AscendBuilder()
    cb.store(cb.arg(0), 7)
    if flushes != 0:
        cb.cache_flush()
    cb.load(cb.arg(1))
    cb.post(Copy(UB, cb.arg(0), 32))
    then(cb, MTE2, MTE3)
    cb.post(Copy(cb.arg(1), UB, 32))
    cb.pipe_barrier()
    if flushes != 1:
        cb.cache_flush()
    cb.load(cb.arg(1))
    await run(stream, cb, *np.zeros((2, 8), np.int32))
    assert found(machine) == ["stale-data"] * (flushes < 2)


@pytest.mark.parametrize(("wait", "status"), [("true", 0), ("false", 1)])
def test_the_example_in_the_docs(wait, status):
    example = Path(__file__).parents[3] / "docs" / "examples" / "ascend_pipes.py"
    result = accelemu(f"run --device {A2} --check -p wait={wait}", example, status=status)
    assert ("read-after-write" in result.stdout) == bool(status)
