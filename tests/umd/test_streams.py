"""Buffers, streams and events."""

import errno
import sys

import numpy as np
import pytest
import trio

from accelemu.tools import DeadlockError
from accelemu.uapi import InputError, abi
from accelemu.uapi.clock import MS
from accelemu.umd import CommandBuilder, JobError
from accelemu.umd.loader import open_device

ON_GPU = pytest.mark.accelemu("gpu")


def append(seconds=0.0):
    """After a delay, append the digit in argument 1 to the number at argument 0."""
    cb = CommandBuilder()
    cb.delay(seconds)
    cb.store(cb.arg(0), cb.load(cb.arg(0)) * 10 + cb.arg(1))
    return cb


@pytest.fixture
async def number(device):
    return await device.buffer((), np.int32)


async def test_launch_returns_at_once_and_wait_when_the_job_ends(machine, stream, number):
    """HOST-1"""
    event = await stream.launch(append(0.01), number, 7)
    assert machine.now < MS
    assert not await event.done()
    with pytest.raises(TimeoutError):
        await event.wait(timeout=0.005)
    assert number.array == 0
    await event.wait()
    assert (number.array, await event.done()) == (7, True)


@ON_GPU
async def test_an_event_orders_jobs_across_streams(device, stream, number):
    other = await device.stream(ring="copy")
    first = await stream.launch(append(0.01), number, 1)
    await other.launch(append(), number, 2)
    await other.launch(append(), number, 3, wait=[first])
    await other.synchronize()
    assert number.array == 213


@pytest.mark.accelemu("gpu", overrides={"queues.shared_rings": 1})
async def test_a_wait_queued_before_its_signal_is_held_back(machine, device, stream, number):
    """INC-10: both streams feed one ring, where a queued wait would block its own signal."""
    other, timeline = await device.stream(), await device.timeline()
    raw = abi.drm_accelemu_queue_submit(syncs=[timeline.at(1).sync_op(0)])
    with pytest.raises(OSError, match=rf"\[Errno {errno.EINVAL}\]"):
        await device.ioctl(abi.DRM_IOCTL_ACCELEMU_GROUP_SUBMIT, group_handle=1, queue_submits=[raw])
    waiting = await stream.launch(append(), number, 2, wait=[timeline.at(1)])
    behind = await stream.launch(append(), number, 3)
    await trio.sleep(0.005)
    assert (waiting.job, len(machine.kernel.fences.pending)) == (None, 0)
    signalling = await other.launch(append(0.001), number, 1, signal=[timeline.at(1)])
    await behind.wait()
    assert number.array == 123
    assert signalling.job < waiting.job < behind.job


async def test_the_host_can_release_a_held_job_and_nothing_else_will(device, stream, number):
    timeline = await device.timeline()
    event = await stream.launch(append(), number, 1, wait=[timeline.at(5)])
    with pytest.raises(DeadlockError, match=r"waits for .*point 5"):
        await event.wait()
    await timeline.signal(6)
    await event.wait()
    assert (number.array, await timeline.value()) == (1, 6)


async def test_a_fault_fails_its_job_and_those_behind_it_only(device, stream, number):
    """HOST-4"""
    before = await stream.launch(append(0.001), number, 1)
    faulting = await stream.launch(append(), 0xDEAD000, 2)
    behind = await stream.launch(append(), number, 3)
    await trio.sleep(0.01)
    late = await stream.launch(append(), number, 4)
    for event in (late, behind, faulting):
        with pytest.raises(JobError, match=f"job {faulting.job} faulted: page fault"):
            await event.wait()
    await before.wait()
    with pytest.raises(JobError):
        await stream.launch(append(), number, 5)
    await (await device.stream()).run(append(), number, 6)
    assert number.array == 16


async def test_only_sixteen_batches_reach_the_device_at_once(machine, stream, number):
    """HOST-3"""
    for _ in range(40):
        await stream.launch(append(0.001), number, 0)
    [scheduler] = [each for each in machine.kernel.sched.schedulers if each.credits]
    assert scheduler.credits == 16


async def test_an_overrun_faults_instead_of_reaching_the_next_buffer(device, stream):
    first, _second = await device.buffer(4096), await device.buffer(4096)
    with pytest.raises(JobError, match="page fault"):
        await stream.run(append(), first.address + 4096, 1)


async def test_free_waits_for_jobs_and_close_leaves_nothing(machine, stream, device, number):
    await stream.launch(append(0.01), number, 1)
    await number.free()
    assert machine.now > 10 * MS
    await stream.synchronize()
    with pytest.raises(InputError, match="has been freed"):
        await stream.launch(append(), number, 1)
    await device.matmul(np.ones((40, 40)), np.ones((40, 40)))
    await device.close()
    await trio.sleep(1)
    assert machine.kernel.allocated() == {}


@pytest.mark.accelemu(overrides={"dsp.map_bytes": 1 << 20})
async def test_addresses_are_reused_within_the_mapping_budget(device):
    """HOST-7"""
    for _ in range(10):
        async with await device.buffer(600 << 10):
            with pytest.raises(InputError, match="can map 1 MiB in all"):
                await device.buffer(600 << 10)


@pytest.mark.accelemu(overrides={"host.coherent": False})
async def test_the_runtime_syncs_the_cpus_cache_for_a_device_that_does_not_snoop(device, rng):
    a = rng.integers(-5, 5, (40, 40))
    assert (await device.matmul(a, a) == a @ a).all()


async def test_tasks_share_a_device_and_a_cancelled_launch_strands_nothing(device, stream, rng):
    counter, cb = await device.buffer((), np.int32), CommandBuilder()
    cb.store(cb.arg(0), cb.load(cb.arg(0)) + 1)
    finished = []

    async def client(patience):
        with trio.move_on_after(patience):
            for _ in range(10):
                await stream.run(cb, counter)
                finished.append(patience)

    async with trio.open_nursery() as nursery:
        for patience in (1, 1, 1, *rng.uniform(0, 30e-6, 20)):
            nursery.start_soon(client, patience)
    await stream.synchronize()
    assert finished == [1] * 30
    assert 30 <= counter.array <= 50


@pytest.mark.accelemu("vgem")
async def test_a_device_with_no_engines_is_refused(machine):
    with pytest.raises(InputError, match="cannot run jobs"):
        await open_device(machine.process(), machine.nodes[0])


async def test_an_array_is_no_launch_argument(stream):
    with pytest.raises(InputError, match=r"not ndarray; `device\.upload`"):
        await stream.launch(append(), np.zeros(3))


async def test_a_fault_names_the_line_that_built_its_packet(stream, number):
    bad = CommandBuilder()
    bad.store(16, 1)
    line = sys._getframe().f_lineno - 1
    await stream.run(append(), number, 1)
    events = [await stream.launch(cb, number, 1) for cb in (append(), bad, append())]
    await events[0].wait()
    with pytest.raises(JobError, match=rf"STORE at offset 0x0\), from test_streams.py:{line}$"):
        await events[2].wait()


async def test_a_deadlock_lists_the_jobs_that_the_runtime_holds_back(device, stream, number):
    ping, pong = (await device.timeline()).at(1), (await device.timeline()).at(1)
    other = await device.stream()
    await other.launch(append(), number, 1, wait=[ping], signal=[pong], name="first")
    with pytest.raises(DeadlockError) as caught:
        await stream.run(append(), number, 2, wait=[pong], signal=[ping], name="second")
    first, second = caught.value.__notes__
    assert f"job 'first' (INC-10): it needs {ping}, and signals {pong}" in first
    assert f"job 'second' (INC-10): it needs {pong}, and signals {ping}" in second
    await ping.timeline.signal(1)


async def test_a_stream_closes_at_the_end_of_its_block_once_its_jobs_have(machine, device):
    cb, start = CommandBuilder(), machine.now
    cb.delay(0.001)
    async with await device.stream() as stream:
        await stream.launch(cb)
    assert machine.now - start > 10**9
    with pytest.raises(InputError, match="closed"):
        await stream.launch(cb)
