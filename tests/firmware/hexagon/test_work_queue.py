"""WORKQ rules."""

import numpy as np
import pytest

from accelemu.uapi.clock import US
from accelemu.umd import HexagonBuilder, JobError


async def run_op(machine, stream, op):
    cb = HexagonBuilder()
    cb.call(machine.register_op(op))
    await stream.run(cb)


@pytest.mark.parametrize(
    "threads",
    [
        pytest.param(count, marks=pytest.mark.accelemu(f"hexagon-{name}"))
        for name, count in [("v73", 4), ("v75", 4), ("v79", 6)]
    ],
)
async def test_a_fork_runs_each_subtask_once_or_none(device, stream, threads):
    """WORKQ-1, WORKQ-3"""
    out, cb = await device.buffer(12, np.int32), HexagonBuilder()
    for count, slot in ((threads, 10), (threads + 1, 11)):
        ran = cb.variable(-1)
        with cb.fork(count, ran) as index:
            word = cb.arg(0) + 4 * index
            cb.store(word, cb.load(word) + index + 1)
        cb.store(cb.arg(0) + 4 * slot, ran)
    await stream.run(cb, out)
    assert out.array.tolist() == [*range(1, threads + 1), *[0] * (10 - threads), 1, 0]


async def test_the_slowest_subtask_sets_the_time(machine, stream):
    """WORKQ-2"""
    seen = {}

    async def subtask(htp, n, i, cycles):
        await htp.spend(cycles[i])
        seen[i] = (n, htp.dma_queue)

    async def op(htp):
        start = machine.now
        assert await htp.work_queue_run_async(subtask, [2112, 211_200, 2112], 3)
        seen["time"], seen["own"] = machine.now - start, htp.dma_queue

    await run_op(machine, stream, op)
    assert seen["time"] == 100 * US + 800_000  # With 400 ns each to fork and to join.
    assert seen[0] == (3, seen["own"])
    assert len({seen[i][1] for i in range(3)}) == 3


async def test_run_calls_inline_where_run_async_hangs(machine, stream):
    """WORKQ-4"""
    calls = []

    async def subtask(htp, n, i, data):
        calls.append((n, i))

    async def op(htp):
        for n in (0, 1):
            await htp.work_queue_run(subtask, None, n)
        await htp.work_queue_run_async(subtask, None, 0)

    with pytest.raises(JobError, match=r"(?s)hung: .*waits for a fork-join of no subtasks"):
        await run_op(machine, stream, op)
    assert calls == [(0, 0), (1, 0)]


async def test_a_sleeping_pool_hangs_a_fork(machine, stream):
    """WORKQ-5"""
    calls = []

    async def subtask(htp, n, i, data):
        calls.append((data, i))

    async def op(htp):
        htp.work_queue_suspend()
        htp.work_queue_wakeup()
        await htp.work_queue_run(subtask, "awake", 2)
        htp.work_queue_suspend()
        await htp.work_queue_run(subtask, "asleep", 3)

    with pytest.raises(JobError, match="subtasks of hvx1, hvx2, which nothing has woken"):
        await run_op(machine, stream, op)
    assert calls == [("awake", 0), ("awake", 1), ("asleep", 0)]


async def test_a_subtask_can_neither_fork_nor_use_hmx(device):
    """WORKQ-6"""
    nested, popping = HexagonBuilder(), HexagonBuilder()
    with nested.fork(2), nested.fork(2):
        nested.nop()
    with popping.fork(2) as index, popping.when(index == 1):
        popping.hmx_pop()
    for cb, message in ((nested, "cannot be nested"), (popping, "inside a fork-join")):
        with pytest.raises(JobError, match=message):
            await (await device.stream()).run(cb)
