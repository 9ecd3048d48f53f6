"""HMXQ rules, driven from Python ops and from command buffers."""

import numpy as np
import pytest
import trio

from accelemu.uapi.clock import US
from accelemu.uapi.trace.engine import Misuse
from accelemu.umd import (
    VTCM,
    DType,
    HexagonBuilder,
    JobError,
    Layout,
    Matmul,
    Signal,
    Tile,
    Vector,
    VectorOp,
)

A = Tile(VTCM, DType.F16, Layout.HMX)
B = Tile(VTCM + (1 << 20), DType.F16, Layout.HMX_WEIGHT)


def job(number, k=32):
    """A product that writes output tile `number`, and takes about 0.12 us for each 1024 of k."""
    return Matmul(Tile(VTCM + (2 << 20) + 2048 * number, DType.F16, Layout.HMX), A, B, 32, 32, k)


@pytest.fixture
async def run_op(machine, stream):
    async def run(op, *args):
        ran = []

        async def watched(htp, *args):
            await op(htp, *args)
            ran.append(True)

        cb = HexagonBuilder()
        cb.call(machine.register_op(watched), *args)
        await stream.run(cb)
        assert ran

    return run


def capacity(value):
    return pytest.mark.accelemu(overrides={"hmx.queue_capacity": value})


@pytest.mark.parametrize(
    "size",
    [
        pytest.param(size, marks=capacity(asked))
        for asked, size in [(0, 1), (1, 1), (5, 8), (16, 16)]
    ],
)
async def test_capacity_rounds_up_and_one_slot_stays_free(run_op, size):
    """HMXQ-1, HMXQ-3"""

    async def op(htp):
        queue = htp.hmx_queue
        await queue.flush()
        assert queue.capacity == size
        assert [queue.push(job(i)) for i in range(size)] == [True] * (size - 1) + [False]
        await queue.flush()

    await run_op(op)


async def test_a_finished_job_makes_room_without_a_pop(run_op):
    """HMXQ-2, HMXQ-3"""

    async def op(htp):
        queue = htp.hmx_queue
        await queue.flush()
        while queue.push(job(0, k=8192)):
            pass
        assert (queue.depth, queue.empty) == (15, False)
        while queue.depth == 15:
            await htp.spend(100)
        assert queue.depth == 14
        assert queue.push(job(1))

    await run_op(op)


@pytest.mark.parametrize("pushes", [16, 17])
async def test_the_write_cursor_laps_the_pop_cursor(run_op, recorder, pushes):
    """HMXQ-4"""

    async def op(htp):
        queue = htp.hmx_queue
        await queue.flush()
        for number in range(1, pushes + 1):
            await htp.spend(10_000)
            assert queue.push(job(number))
        if pushes == 17:
            assert await queue.pop() == job(17)
        else:
            assert queue.depth == 1
        assert await queue.pop() is None

    await run_op(op)
    assert [event.kind for _, event in recorder.of(Misuse)] == ["lost-completion"]


async def test_a_refused_job_vanishes_unless_its_result_is_checked(device, stream, recorder):
    """HMXQ-5, and HMXQ-13: the batch's own WAKEUP has taken a slot."""
    results, cb = await device.buffer(20, np.int32), HexagonBuilder()
    accepted = [cb.variable() for _ in range(20)]
    for number, result in enumerate(accepted):
        cb.hmx_push(job(number), result)
    cb.hmx_flush()
    for number, result in enumerate(accepted):
        cb.store(cb.arg(0) + 4 * number, result)
    await stream.run(cb, results)
    assert results.array.tolist() == [1] * 14 + [0] * 6
    assert len(recorder.ops("hmx")) == 14


async def test_jobs_run_one_at_a_time_in_push_order(stream, recorder):
    """HMXQ-6"""
    cb = HexagonBuilder()
    for number, k in enumerate([8192, 32, 1024]):
        cb.label(str(number))
        cb.hmx_push(job(number, k))
    await stream.run(cb)
    (_, end0, op0), (start1, end1, op1), (start2, _, op2) = recorder.ops("hmx")
    assert [op0.label, op1.label, op2.label] == ["0", "1", "2"]
    assert (start1, start2) == (end0, end1)


async def test_arguments_and_operands_are_read_when_the_job_runs(run_op):
    """HMXQ-7"""

    async def op(htp):
        record = {"number": 0}
        htp.write(A, np.ones((32, 32)))
        htp.write(B, np.ones((32, 32)))
        htp.hmx_queue.push(lambda: job(record["number"]))
        record["number"] = 5
        htp.write(A, np.full((32, 32), 2))
        await htp.hmx_queue.pop()
        assert (htp.read(job(5).dst, 32, 32) == 64).all()

    await run_op(op)


async def test_pop_one_returns_the_oldest_entry_of_either_kind(run_op):
    """HMXQ-8, HMXQ-9, HMXQ-13"""

    async def op(htp):
        queue = htp.hmx_queue
        for item in (job(0), Signal.NOOP, job(1)):
            queue.push(item)
        popped = [await queue.pop_one() for _ in range(5)]
        assert popped == [Signal.WAKEUP, job(0), Signal.NOOP, job(1), None]

    await run_op(op)


async def test_pop_passes_over_signals_and_flush_stops_at_a_noop(run_op):
    """HMXQ-10, HMXQ-11"""

    async def op(htp):
        queue = htp.hmx_queue
        assert not queue.empty
        assert await queue.pop() is None
        assert (queue.empty, queue.depth) == (True, 0)
        for item in (Signal.WAKEUP, job(0)):
            queue.push(item)
        assert await queue.pop() == job(0)
        for item in (job(1), Signal.NOOP, job(2)):
            queue.push(item)
        await queue.flush()
        assert await queue.pop() == job(2)

    await run_op(op)


async def test_only_suspend_releases_the_lock(machine, run_op):
    """HMXQ-12, HMXQ-13"""

    async def op(htp):
        queue, held = htp.hmx_queue, []
        for item in (job(0), Signal.SUSPEND, job(1), Signal.SUSPEND, Signal.WAKEUP):
            queue.push(item)
            await queue.flush()
            await htp.spend(100_000)
            held.append(queue.locked)
        assert held == [True, False, True, False, True]

    await run_op(op)
    assert machine.hardware[0].core.hmx_lock.owner is None


@pytest.mark.parametrize(
    "wait",
    [
        pytest.param(1 * US),
        pytest.param(0, marks=pytest.mark.accelemu(overrides={"hmx.poll_ns": 5000})),
    ],
)
async def test_a_sleeping_worker_must_be_woken_and_a_polling_one_need_not(stream, recorder, wait):
    """HMXQ-14"""
    cb = HexagonBuilder()
    cb.hmx_flush()
    cb.delay(2e-6)
    cb.hmx_push(job(0))
    await stream.run(cb)
    [(start, _, op)] = recorder.ops("hmx")
    assert start - op.queued == wait


async def test_kill_drains_the_ring_and_later_jobs_never_finish(stream, recorder):
    """HMXQ-15"""
    cb = HexagonBuilder()
    cb.hmx_signal(Signal.KILL)
    cb.hmx_push(job(0))
    cb.hmx_flush()
    cb.hmx_push(job(1))
    cb.hmx_pop()
    with pytest.raises(JobError, match=r"(?s)hung: .* waits for the oldest entry .* has exited"):
        await stream.run(cb)
    assert len(recorder.ops("hmx")) == 1


@pytest.mark.parametrize("pop", [True, False])
async def test_leaving_out_a_pop_gives_wrong_numbers(device, stream, rng, pop):
    a, b = (rng.standard_normal((32, 32)).astype(np.float16) for _ in range(2))
    buffers = [await device.upload(a), await device.upload(b), await device.buffer((32, 32), "f4")]
    cb = HexagonBuilder()
    cb.run(Vector(VectorOp.MOVE, A, 32, 32, Tile(cb.arg(0), DType.F16)))
    cb.run(Vector(VectorOp.MOVE, B, 32, 32, Tile(cb.arg(1), DType.F16)))
    cb.hmx_push(job(0))
    if pop:
        cb.hmx_pop()
    cb.run(Vector(VectorOp.MOVE, Tile(cb.arg(2), DType.F32), 32, 32, job(0).dst))
    await stream.run(cb, *buffers)
    assert np.allclose(buffers[2].array, a.astype("f4") @ b.astype("f4"), atol=0.02) == pop


async def test_an_op_may_use_trio_and_its_error_names_its_line(machine, run_op):
    async def op(htp):
        before = machine.now
        await trio.sleep(1e-3)
        await htp.spend(2112)
        raise ValueError(machine.now - before)

    with pytest.raises(JobError, match=r"ValueError\(1001000000\) at test_hmx_queue.py:\d+, in op"):
        await run_op(op)


async def test_retrying_a_push_with_no_wait_runs_into_the_step_budget(run_op):
    async def op(htp):
        while True:
            htp.hmx_queue.push(job(0))

    with pytest.raises(JobError, match="step budget"):
        await run_op(op)


@pytest.mark.parametrize("work", [0, 1e-6, 20e-6])
async def test_a_batch_without_matrix_work_pays_for_its_signals_all_the_same(machine, stream, work):
    """HMXQ-13, for a program that cannot reach the queue and for one that merely does not."""
    times = []
    for could_reach in (False, True):
        cb = HexagonBuilder()
        cb.delay(work)
        if could_reach:
            with cb.when(cb.arg(0)):
                cb.hmx_flush()
        await stream.run(cb, 0)
        start = machine.now
        await stream.run(cb, 0)
        times.append(machine.now - start)
    assert times[0] == times[1]
