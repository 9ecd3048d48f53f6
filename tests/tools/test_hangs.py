"""Hangs end with the chain of waits, and long healthy runs are left alone."""

import contextlib
import re

import pytest
import trio

from accelemu.tools import DeadlockError, LivelockError, open_machine
from accelemu.tools.conform.cases import _native as raw
from accelemu.tools.conform.target import Target
from accelemu.uapi import abi
from accelemu.uapi.clock import SEC, US
from accelemu.umd import CommandBuilder, JobError

IMPATIENT = {"host.livelock_steps": 4200}
impatient = pytest.mark.accelemu("gpu", overrides=IMPATIENT)


def in_order(text, *patterns):
    assert re.search(".*".join(patterns), text, re.DOTALL), text


async def heartbeat(period=0.001):
    while True:
        await trio.sleep(period)


async def sw_fence(process):
    """A fence that only `process` can signal, as a sync file."""
    request = abi.sw_sync_create_fence_data(value=1)
    await process.ioctl(await process.open("/dev/sw_sync"), abi.SW_SYNC_IOC_CREATE_FENCE, request)
    return request.fence


@pytest.mark.accelemu("gpu")
async def test_a_cycle_through_two_processes_and_the_scheduler(machine):
    consumer = await raw.native(Target(machine.nodes[0], [], machine))
    producer = machine.process("producer")
    gate = await producer.send_fd(await sw_fence(producer), consumer.sys)
    done = await consumer.start(after=[gate])
    theirs = await consumer.sys.send_fd(done, producer)
    with pytest.raises(DeadlockError) as caught:
        await producer.poll({theirs: 1})
    in_order(
        str(caught.value),
        r"waits for poll on fence .* in producer",
        r"-> job 1 of ctx\d+ .* waits for fence \S+ \(sw_sync producer\)",
        r"-> the signal of .* is up to producer",
        "-> CYCLE: back to task .*test_a_cycle",
    )


@impatient
async def test_a_heartbeat_does_not_hide_a_wait(machine, device, nursery):
    nursery.start_soon(heartbeat)
    with pytest.raises(LivelockError, match="point 1 of syncobj 1, which nobody has submitted"):
        await (await device.timeline()).at(1).wait()


@pytest.mark.parametrize("how", ["query", "timeout", "spin"])
async def test_a_polling_host_is_told_what_it_polls(virtual_clock, how):
    async def poll():
        async with open_machine("gpu", overrides=IMPATIENT) as machine:
            point = (await (await machine.open_device()).timeline()).at(1)
            while how == "timeout":
                with contextlib.suppress(TimeoutError):
                    await point.wait(0.01)
            while not await point.done():
                if how == "query":
                    await trio.sleep(0.001)

    with pytest.raises(LivelockError, match=r"syncobj 1.*\n.*a submission to syncobj 1 is up to"):
        await poll()


@impatient
async def test_a_long_running_job_that_polls_for_ever(machine):
    client = await raw.native(Target(machine.nodes[0], [], machine), long_running=True)
    await client.submit(raw.job(poll=raw.NEVER))
    with pytest.raises(LivelockError, match=r"waits for the word at 0x\w+ to reach"):
        await machine.sim.sleep(10**6 * SEC)


@impatient
@pytest.mark.slow
async def test_much_work_is_no_livelock(machine, device, stream):
    cb = CommandBuilder()
    with cb.loop(0, 6000):
        cb.delay(0.001)
    event = await stream.launch(cb)
    while not await event.done():
        await trio.sleep(0.002)
    await device.noop(800)
    assert machine.now > 6 * SEC


@impatient
async def test_a_spin_may_wait_for_a_distant_timer(machine, device, nursery):
    timeline = await device.timeline()

    async def signal():
        await trio.sleep(3)
        await timeline.signal(1)

    nursery.start_soon(signal)
    while not await timeline.at(1).done():
        await machine.sim.sleep(400 * US)
    assert machine.now > 3 * SEC


@pytest.mark.accelemu("gpu", overrides={"host.livelock_steps": 1000})
async def test_a_slow_heartbeat_is_no_hope_for_a_spin(device, nursery):
    async def spin(point):
        while not await point.done():
            pass

    nursery.start_soon(heartbeat, 0.004)
    with pytest.raises(LivelockError):
        await spin((await device.timeline()).at(1))


@impatient
async def test_an_idle_machine_is_no_livelock(machine, device):
    point = (await device.timeline()).at(1)
    for step in range(14_000):
        await trio.sleep(0.001)
        if step == 4200:  # One question is not polling.
            assert not await point.done()
    assert machine.now > 14 * SEC


@pytest.mark.accelemu("hexagon-v79", overrides={"vtcm.acquire_timeout_ms": 60_000})
async def test_a_timeout_leaves_the_chain_down_to_the_engine_and_its_rival(machine, rng, nursery):
    x = rng.integers(-3, 3, (32, 32)).astype("f4")

    async def rival():
        await trio.sleep(0.1)
        await (await machine.open_device(process=machine.process("rival"))).matmul(x, x)

    nursery.start_soon(rival)
    machine.inject("hung-engine:engine=hmx")
    with pytest.raises(JobError, match="engine hmx, which has hung"):
        await (await machine.open_device()).matmul(x, x)
    [dump] = machine.coredumps
    in_order(dump, "timeout on accel0", "job 2 of ctx2", "VTCM, held by ctx1")
    in_order(dump, "ctx1 of client", "the oldest entry of the HMX queue", "engine hmx, which has")


@pytest.mark.parametrize("name", ["xdna-npu4", "aic100"])
async def test_other_drivers_leave_a_dump_too(virtual_clock, name):
    async with open_machine(name, faults="hang") as machine:
        with pytest.raises(JobError):
            await (await machine.open_device()).noop()
        in_order(machine.coredumps[0], "timeout on accel0", "in the firmware", "which has hung")
