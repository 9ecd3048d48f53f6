"""Rival clients that hang, fault, evict, die and give up at random, on a crowded device."""

import collections
import errno
import random

import pytest
import trio

from accelemu.firmware.sim import VirtualClock
from accelemu.tools.conform.cases import _native as raw
from accelemu.tools.conform.cases._native import DATA, FREE, NEVER, PAGE, VRAM
from accelemu.tools.conform.cases.native_slots import user_queue
from accelemu.tools.conform.target import Target
from accelemu.tools.machine import open_machine
from accelemu.uapi import abi
from accelemu.uapi.clock import MS, SEC, US
from accelemu.uapi.trace import queue as events

EXPECTED = {errno.EINVAL, errno.EINTR, errno.ESRCH, errno.EIO, errno.ENODEV, errno.ENXIO}


async def fenced_client(t, rng, tally):
    client = await raw.native(t, flags=rng.choice([0, raw.OWN_RING]), priority=rng.randrange(2))
    secret = rng.randrange(1, 2**30)
    await client.bind(raw.map_op(await client.numbered(rng.randrange(2, 9), secret, VRAM), FREE))
    last = []
    for word in range(1, 25):
        action = rng.random()
        work = {"delay": rng.randrange(3 * MS), "src": FREE + PAGE, "dst": DATA + 4 * word}
        if action < 0.04:
            work["poll"] = NEVER
        elif action < 0.08:
            work["src"] = FREE - 4
        elif action < 0.25:
            with trio.move_on_after(rng.random() / 100):
                scratch = await client.memory(rng.randrange(1, 12), VRAM)
                syncs = [raw.wait_op(await client.import_fence(fence)) for fence in last]
                await client.bind(raw.map_op(scratch, 2 * FREE, syncs=syncs), flags=raw.ASYNC)
                await client.sys.munmap(scratch.mapping)
                await client.close_buffer(scratch.handle)
        elif action < 0.3 or (await client.state()).state:
            await client.call(abi.DRM_IOCTL_ACCELEMU_GROUP_DESTROY, group_handle=client.group)
            client.group = await client.create_group(flags=rng.choice([0, raw.OWN_RING]))
        last = [await client.start(after=last, **work)]
        if rng.random() < 0.5:
            status = await client.finish(last[0])
            tally[status] += 1
            if status == 1:
                assert client.data[word] == secret + 1
            elif status != -errno.ENODEV and "poll" not in work and work["src"] > FREE:
                assert status == -errno.ECANCELED


async def long_running_client(t, rng, tally):
    client = await raw.native(t, long_running=True)
    flag = await client.memory(6, VRAM)
    await client.bind(raw.map_op(flag, FREE))
    for _ in range(4):
        flag.words[0] = 0
        await client.submit(raw.job(poll=FREE, delay=MS))
        await t.sleep(rng.randrange(10 * MS))
        flag.words[0] = 1
        await t.sleep(rng.randrange(10 * MS))


async def user_queue_client(t, rng, tally):
    queue = await user_queue(t)
    await queue.client.bind(raw.map_op(await queue.client.numbered(5, 9, VRAM), FREE))
    for word in range(1, 12):
        queue.push(poll=NEVER * (rng.random() < 0.05), delay=MS, src=FREE, dst=DATA + 4 * word)
        if await queue.client.finish(await queue.fence()) == 1:
            assert queue.client.data[word] == 9


async def storm(seed):
    rng, tally, trace = random.Random(seed), collections.Counter(), []
    overrides = {
        "vram.bytes": 16 * PAGE,
        "recovery.timeout_ms": 8,
        "recovery.device_reset_us": 2000,
        "queues.slots": rng.randint(1, 2),
        "queues.shared_rings": rng.randint(0, 2),
        "queues.ring_entries": rng.choice([1, 4]),
        "queues.quantum_us": 500,
        "queues.preempts_jobs": rng.random() < 0.8,
    }
    sinks = [lambda now, event: trace.append((now, event))]
    async with open_machine("gpu", seed=seed, overrides=overrides, sinks=sinks) as machine:
        t = Target(machine.nodes[0], [], machine)
        hardware = raw.hardware(t)
        at_boot = (
            machine.kernel.allocated(),
            hardware.bus.iommu.mapped,
            len(hardware.firmware.rings),
        )
        machine.inject(*["failed-reset"] * rng.choice([0, 0, 1, 3]))
        machine.inject(*["failed-device-reset"] * (rng.random() < 0.15))

        async def run(body, seed):
            try:
                await body(t, random.Random(seed), tally)
            except OSError as error:
                if error.errno not in EXPECTED:
                    raise

        async with trio.open_nursery() as nursery:
            for body in [*[fenced_client] * 4, long_running_client, user_queue_client]:
                nursery.start_soon(run, body, rng.random())
                await machine.sim.sleep(rng.randrange(100 * US))
            for _ in range(3):
                await machine.sim.sleep(rng.randrange(30 * MS))
                victim = rng.choice(t.processes)
                action = rng.random()
                if action < 0.05:
                    hardware.unplug()
                elif action < 0.3:
                    await victim.kill()
                elif action < 0.5:
                    victim.interrupt()
                assert "ring" in machine.dump() or not hardware.device.rings
        for process in t.processes:
            await process.exit()
        await machine.sim.sleep(SEC)
        now = machine.kernel.allocated(), hardware.bus.iommu.mapped, len(hardware.firmware.rings)
        assert now[:2] == at_boot[:2]
        assert now[2] == (0 if hardware.device.dead else at_boot[2])
        assert (hardware.bus.vram.mapped, hardware.firmware.contexts) == (0, {})
    return tally, trace


def check_slots_and_jobs(trace):
    """A slot has one ring at a time, and a ring starts one job at a time, only from a slot."""
    holders, running = {}, {}
    for _, event in trace:
        if isinstance(event, events.SlotGrant):
            assert holders.setdefault(event.slot, event.ring) == event.ring
        elif isinstance(event, events.SlotRelease):
            assert holders.pop(event.slot) == event.ring
        elif isinstance(event, events.JobStart):
            assert event.ring in holders.values()
            assert event.ring not in running
            running[event.ring] = event.job
        elif isinstance(event, events.JobEnd):
            assert running.pop(event.ring) == event.job
    assert not running


def run_storms(seeds):
    total = collections.Counter()
    for seed in seeds:
        print("seed", seed)
        tally, trace = trio.run(storm, seed, clock=VirtualClock())
        check_slots_and_jobs(trace)
        total += tally
        total.update(type(event) for _, event in trace)
    return total


def test_results_are_right_and_nothing_is_left():
    total = run_storms(range(8))
    for outcome in (1, -errno.ECANCELED, events.JobHang, events.JobFault, events.BufferMove):
        assert total[outcome], f"no storm reached {outcome}"


@pytest.mark.slow
def test_many_storms():
    assert run_storms(range(8, 100))[events.Reset]


def test_one_seed_gives_one_trace():
    first, second = (trio.run(storm, 3, clock=VirtualClock())[1] for _ in range(2))
    assert first == second
