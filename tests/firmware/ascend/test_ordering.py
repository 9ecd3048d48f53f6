"""Ascend's flags, barriers and counters: what each orders, and what it does not."""

import numpy as np
import pytest
from ascend_rig import A2, A5, ALL, F32, FIX, MTE2, MTE3, M, S, V, add_kernel, on, run, then
from recorder import Recorder

from accelemu.tools import open_machine
from accelemu.uapi.clock import US
from accelemu.uapi.cmd.ascend import SSBUF, UB, CrossMode, TaskType
from accelemu.uapi.cmd.packets import Copy, Vector, VectorOp
from accelemu.uapi.cmd.tiles import Tile
from accelemu.uapi.trace.engine import Misuse, Stall
from accelemu.umd import JobError
from accelemu.umd.cmd.ascend import AscendBuilder

pytestmark = on(A2)
AIV, AIC, MIX = TaskType
X, Y = Tile(UB, F32), Tile(UB + (64 << 10), F32)
LONG = Vector(VectorOp.FILL, Y, 1, 1 << 14)
SHORT = Vector(VectorOp.FILL, X, 1, 8, scalar=1.0)


def misuses(recorder):
    return [event.kind for _, event in recorder.of(Misuse)]


def waited(recorder, thread):
    """When each of a scalar unit's waits for a flag ended, in us from the job's start."""
    [(start, _)] = recorder.jobs().values()
    stalls = [(time, event) for time, event in recorder.of(Stall) if event.cause == "flag"]
    return [(time - start) / US for time, event in stalls if event.thread == thread]


@pytest.mark.parametrize(("count", "starved"), [(8, False), (100, True)])
async def test_a_full_queue_starves_the_other_pipes(count, starved, stream, recorder):
    """ASC-3."""
    cb = AscendBuilder(vector_barriers=False)
    with cb.loop(count):
        cb.post(LONG)
    cb.post(Copy(UB, cb.arg(0), 32))
    await run(stream, cb, np.zeros(8))
    [(start, _, _)] = recorder.ops("aiv0.mte2")
    begun = sum(op.start <= start for *_, op in recorder.ops("aiv0.vector"))
    assert begun == pytest.approx(count - 32 if starved else 1, abs=1)


@pytest.mark.parametrize("flagged", [False, True])
async def test_program_order_proves_nothing_across_pipes(flagged, stream):
    """ASC-17, ASC-22."""
    cb, values = AscendBuilder(), np.arange(64, dtype=np.float32)
    cb.post(Copy(UB, cb.arg(0), 256))
    if flagged:
        then(cb, MTE2, V)
    cb.post(Vector(VectorOp.MUL, Y, 1, 64, X, scalar=2.0))
    then(cb, V, MTE3)
    cb.post(Copy(cb.arg(0), Y.address, 256))
    [out] = await run(stream, cb, values)
    assert (out == 2 * values).all() == flagged


@pytest.mark.parametrize("barriers", [False, True])
async def test_dependent_vector_instructions_need_a_barrier(barriers, stream):
    """ASC-18."""
    cb = AscendBuilder(vector_barriers=barriers)
    cb.post(SHORT)
    cb.post(Vector(VectorOp.ADD, X, 1, 8, X, X))
    cb.pipe_barrier(ALL)
    cb.post(Copy(cb.arg(0), UB, 32))
    [out] = await run(stream, cb, np.zeros(8, np.float32))
    assert (out == 2).all() == barriers


async def test_barrier_all_drains_only_its_own_core(stream, recorder):
    """ASC-19."""
    cb = AscendBuilder()
    with cb.loop(1 + 9 * cb.block):
        cb.post(LONG)
    cb.pipe_barrier(ALL)
    cb.post(Copy(UB, cb.arg(0), 32))
    await run(stream, cb, np.zeros(8), blocks=2)
    for core in ("aiv0", "aiv1"):
        assert recorder.ops(f"{core}.mte2")[0][0] == recorder.ops(f"{core}.vector")[-1][1]


async def test_a_set_waits_for_its_pipe_and_a_wait_holds_only_its_own(stream, recorder):
    """ASC-21, ASC-22."""
    cb = AscendBuilder()
    cb.post(Copy(UB, cb.arg(0), 32))
    cb.set_flag(MTE2, V)
    cb.post(Copy(UB + 32, cb.arg(0), 32))
    cb.wait_flag(MTE2, V)
    cb.post(LONG)
    cb.post(Copy(cb.arg(0) + 32, UB + 64, 32))
    await run(stream, cb, np.zeros(8))
    (start, first, _), (_, second, _) = recorder.ops("aiv0.mte2")
    assert recorder.ops("aiv0.vector")[0][0] == first
    assert second - first < (first - start) / 10
    assert recorder.ops("aiv0.mte3")[0][0] == start


@pytest.mark.parametrize(
    ("task", "build", "message"),
    [
        (AIV, lambda cb: cb.pipe_barrier(S), "S alone.*ASC-19"),
        (AIV, lambda cb: cb.set_flag(V, MTE2, 8), "0 to 7.*ASC-20"),
        (AIV, lambda cb: cb.set_flag(M, V), "no pipe M.*ASC-2"),
        (AIC, lambda cb: cb.set_flag(FIX, S), "no FIX->S events.*ASC-25"),
        (AIC, lambda cb: cb.wait_flag(M, MTE3), "no M->MTE3 events"),
        (MIX, lambda cb: cb.cross_set(MTE2, 0, CrossMode.PAIR), "no cross-core mode 4"),
        (AIV, lambda cb: cb.cross_set(MTE2, 0), "needs a mixed kernel"),
        (AIV, lambda cb: cb.locked(V, 0).__enter__(), "no mutex 0.*ASC-39"),
    ],
)
async def test_a2_has_no(task, build, message, stream):
    """ASC-19, ASC-20, ASC-25, ASC-32, ASC-39."""
    build(cb := AscendBuilder(task))
    with pytest.raises(JobError, match=message):
        await stream.run(cb)


async def test_a_wait_that_no_set_answers_hangs(stream):
    """ASC-20, ASC-24: the same id on another pair is another event."""
    cb = AscendBuilder()
    cb.set_flag(MTE3, V, 3)
    cb.wait_flag(MTE2, V, 3)
    with pytest.raises(JobError, match=r"(?s)hung: .*aiv0\.vector waits for event MTE2->V 3"):
        await stream.run(cb)


async def test_an_event_is_one_bit_and_outlives_its_kernel(stream, recorder):
    """ASC-23, ASC-24."""
    setter, waiter = AscendBuilder(), AscendBuilder()
    setter.set_flag(MTE2, V)
    setter.set_flag(MTE2, V)
    waiter.wait_flag(MTE2, V)
    await stream.run(setter)
    assert misuses(recorder) == ["repeated-signal", "unconsumed-signal"]
    await stream.run(waiter)
    with pytest.raises(JobError, match="hung"):
        await stream.run(waiter)


async def test_double_buffering_with_filled_and_free_events(stream, recorder, rng):
    """ASC-26."""
    x, y = rng.standard_normal((2, 1 << 16)).astype(np.float16)
    for buffers in (1, 2):
        *_, z = await run(stream, add_kernel(x.size, 4096, buffers), x, y, np.zeros_like(x))
        assert (z == x + y).all()
    single, double = (end - start for start, end in recorder.jobs().values())
    assert double < single
    assert not misuses(recorder)


@pytest.mark.parametrize(("flushes", "invalidates"), [(0, 1), (1, 0), (1, 1)])
async def test_scalar_caches_are_not_coherent(flushes, invalidates, stream):
    """ASC-27."""
    cb = AscendBuilder()
    cb.load(cb.arg(0))
    with cb.when(cb.block == 0):
        cb.store(cb.arg(0), 7)
        if flushes:
            cb.cache_flush()
        cb.delay(9e-6)
    with cb.otherwise():
        cb.delay(2e-6)
        if invalidates:
            cb.cache_flush(cb.arg(0), 4)
        cb.store(cb.arg(1), cb.load(cb.arg(0)))
    word, seen = await run(stream, cb, *np.zeros((2, 1), np.int32), blocks=2)
    assert (word[0], seen[0]) == (7, 7 * flushes * invalidates)


@pytest.mark.parametrize("sets", [15, 16])
async def test_a_cross_core_flag_counts_to_fifteen(sets, stream, recorder):
    """ASC-28, ASC-29: id 21 is id 5."""
    cb = AscendBuilder(MIX)
    with cb.on_cube(), cb.loop(sets):
        cb.cross_set(FIX, 21)
    with cb.on_vector():
        cb.delay(1e-6)
        with cb.loop(sets):
            cb.cross_wait(V, 5)
    if sets == 15:
        await stream.run(cb)
        assert not misuses(recorder)
    else:
        with pytest.raises(JobError, match="too many unconsumed sets"):
            await stream.run(cb)


@pytest.mark.parametrize(("mode", "ends"), [(0, [30, 30, 30, 30]), (1, [10, 10, 30, 30])])
async def test_modes_0_and_1_join_cores_of_one_kind(mode, ends, stream, recorder):
    """ASC-30."""
    cb = AscendBuilder()
    with cb.loop(cb.block):
        cb.delay(10e-6)
    cb.cross_set(MTE3, 0, mode)
    cb.cross_wait(MTE2, 0, mode)
    await stream.run(cb, blocks=4)
    assert [waited(recorder, f"aiv{n}")[0] - 7.2 for n in range(4)] == pytest.approx(ends, abs=0.1)


async def test_the_aic_needs_a_set_from_both_aivs(stream):
    """ASC-31."""
    cb = AscendBuilder(MIX)
    with cb.on_vector(), cb.when(cb.subblock < cb.arg(0)):
        cb.cross_set(MTE3, 0)
    with cb.on_cube():
        cb.cross_wait(MTE2, 0)
    await stream.run(cb, 2)
    with pytest.raises(JobError, match=r"aic0 waits for .*only 1 of 2 cores have set it"):
        await stream.run(cb, 1)


@on(A5)
async def test_mode_4_pairs_the_aic_with_one_aiv(stream):
    """ASC-32, ASC-39: a message through the SSBuffer, and an answer."""
    cb = AscendBuilder(MIX)
    with cb.on_cube():
        cb.store(SSBUF, 20)
        cb.cross_set(S, 16 + 3, CrossMode.PAIR)
        cb.cross_wait(S, 16 + 4, CrossMode.PAIR)
        cb.store(cb.arg(0), cb.load(SSBUF))
    with cb.on_vector(), cb.when(cb.subblock):
        cb.cross_wait(S, 3, CrossMode.PAIR)
        cb.store(SSBUF, cb.load(SSBUF) + 1)
        cb.cross_set(S, 4, CrossMode.PAIR)
    assert await run(stream, cb, np.zeros(1, np.int32)) == [21]


@pytest.mark.parametrize(
    "holds_all", [pytest.param(True, marks=on(A2)), pytest.param(False, marks=on(A5))]
)
async def test_what_a_cross_core_wait_holds(holds_all, stream, recorder):
    """ASC-33."""
    cb = AscendBuilder(MIX)
    with cb.on_cube():
        cb.delay(10e-6)
        cb.cross_set(FIX, 0)
    with cb.on_vector():
        cb.post(LONG)
        cb.cross_wait(MTE2, 0)
        cb.post(SHORT)
    await stream.run(cb)
    (_, first, _), (second, _, _) = recorder.ops("aiv0.vector")
    assert (second - first > 9 * US) == holds_all


async def test_two_sets_can_land_in_either_order(virtual_clock):
    """ASC-34."""
    cb = AscendBuilder(MIX)
    with cb.on_cube():
        cb.cross_set(FIX, 0)
        cb.cross_set(FIX, 1)
    with cb.on_vector():
        cb.cross_wait(V, 0)
        cb.cross_wait(V, 1)
    counts = set()
    for seed in range(8):
        async with open_machine(A2, seed=seed, overrides={"aicore.count": 1}) as machine:
            recorder = Recorder(machine)
            await (await (await machine.open_device()).stream()).run(cb)
            counts.add(len(waited(recorder, "aiv0")))
    assert counts == {1, 2}  # The second wait is needless if its set came first.


@pytest.mark.parametrize("batch", [False, True])
async def test_two_kernels_with_barriers_can_deadlock_unless_batched(batch, device):
    """ASC-35."""
    occupier, barrier = AscendBuilder(), AscendBuilder(batch=batch)
    with occupier.loop(1 + occupier.block):
        occupier.delay(1e-3)
    barrier.cross_set(MTE3, 0, CrossMode.ALL)
    barrier.cross_wait(MTE2, 0, CrossMode.ALL)
    streams = [await device.stream() for _ in range(3)]
    kernels = zip(streams, (occupier, barrier, barrier), strict=True)
    events = [await stream.launch(cb, blocks=4) for stream, cb in kernels]
    errors = []
    for event in events:
        try:
            await event.wait()
        except JobError as error:
            errors.append(str(error))
    assert any("2 of 4 blocks wait for cores" in error for error in errors) != batch
    assert bool(errors) != batch


@on(A5)
async def test_a_mutex_orders_pipes_as_the_program_does(stream):
    """ASC-39."""
    cb, values = AscendBuilder(), np.arange(32, dtype=np.float32)
    with cb.loop(0, 128, 32) as offset:
        with cb.locked(MTE2, 27):
            cb.post(Copy(UB, cb.arg(0) + offset, 32))
        with cb.locked(V, 27):
            cb.post(Vector(VectorOp.MUL, X, 1, 8, X, X))
        with cb.locked(MTE3, 27):
            cb.post(Copy(cb.arg(0) + offset, UB, 32))
    [out] = await run(stream, cb, values)
    assert (out == values**2).all()


async def test_a_counter_in_gm_orders_blocks(stream):
    cb = AscendBuilder()
    with cb.when(cb.block):
        cb.post(SHORT)
        then(cb, V, MTE3)
        cb.post(Copy(cb.arg(0) + 32 * (cb.block - 1), UB, 32))
        cb.atomic_add(MTE3, cb.arg(1))
    with cb.otherwise():
        cb.poll(cb.arg(1), 3)
        cb.post(Copy(UB, cb.arg(0), 96))
        then(cb, MTE2, MTE3)
        cb.post(Copy(cb.arg(2), UB, 96))
    zeros = np.zeros(24, np.float32)
    _, count, out = await run(stream, cb, zeros, np.zeros(1, np.int32), zeros, blocks=4)
    assert (count[0], out.tolist()) == (3, [1] * 24)


async def test_a_hung_engine_is_named_and_its_cores_come_back(machine, device, stream):
    cb = AscendBuilder()
    cb.post(LONG)
    machine.inject("hung-engine:nth=1")
    with pytest.raises(JobError, match=r"engine aiv\d\.vector has hung"):
        await stream.run(cb, blocks=4)
    barrier = AscendBuilder()
    barrier.cross_set(V, 0, CrossMode.ALL)
    barrier.cross_wait(V, 0, CrossMode.ALL)
    await (await device.stream()).run(barrier, blocks=4)
