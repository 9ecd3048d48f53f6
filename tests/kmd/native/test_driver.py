"""What no system call shows: the trace, the dump, and what the driver does behind a fence."""

import errno
import re

import pytest

from accelemu.firmware.profile import PROFILE_DIR, load_profile
from accelemu.kmd.mm.page_table import PageTable
from accelemu.tools.conform.cases import _native as raw
from accelemu.tools.conform.cases._native import DATA, FREE, NEVER, PAGE
from accelemu.tools.conform.target import Target
from accelemu.tools.families._native import NATIVE_SECTIONS
from accelemu.tools.machine import open_machine
from accelemu.uapi import abi
from accelemu.uapi.clock import MS, NS
from accelemu.uapi.trace import queue as events
from accelemu.uapi.trace import sched


def target(machine):
    return Target(machine.nodes[0], machine.nodes[1:], machine)


async def test_each_step_of_a_jobs_latency_is_one_figure_of_the_profile(virtual_clock):
    figures = {
        "queues.scheduler_ns": 3000,
        "bus.doorbell_ns": 700,
        "queues.dispatch_ns": 1100,
        "host.interrupt_ns": 1900,
    }
    times = {}
    sinks = [lambda now, event: times.__setitem__(type(event), now)]
    async with open_machine("gpu", overrides=figures, sinks=sinks) as machine:
        client = await raw.native(target(machine))
        await client.submit(abi.drm_accelemu_queue_submit())
        await machine.sim.sleep(MS)
    steps = [
        (sched.JobQueue, events.RingWrite),
        (events.RingWrite, events.Doorbell),
        (events.JobStart, events.JobEnd),
        (events.JobEnd, events.Interrupt),
    ]
    assert [times[end] - times[start] for start, end in steps] == [n * NS for n in figures.values()]
    assert times[events.Doorbell] == times[events.JobStart]
    assert times[events.Interrupt] == times[sched.JobDone]


async def test_a_move_takes_its_size_over_the_rate_and_retires_the_old_address(virtual_clock):
    trace = []
    overrides = {"vram.bytes": 256 * PAGE, "vram.move_gb_per_s": 2}
    async with open_machine("gpu", overrides=overrides, sinks=[lambda _, e: trace.append(e)]) as m:
        client = await raw.native(target(m))
        await client.bind(raw.map_op(await client.memory(256, raw.VRAM), FREE))
        assert re.search(rf"{FREE:#014x}-\w+ rwx buffer \d+\+0x0 at VRAM 0x\w+\n", m.dump())
        await client.memory(1, raw.VRAM)
        assert re.search(rf"{FREE:#014x}-.* at IOVA 0x\w+, evicted\n", m.dump())
    [move] = [event for event in trace if isinstance(event, events.BufferMove)]
    assert (move.to, move.copied) == ("system", 256 * PAGE // 2 * NS)


async def test_inc_13_nothing_is_allocated_between_a_binds_ioctl_and_its_fence(
    virtual_clock, monkeypatch
):
    """BIND-4, even though the first operation empties the table that the second needs."""
    async with open_machine("gpu") as machine:
        t = target(machine)
        client = await raw.native(t)
        memory, gate = await client.numbered(3, 10), await t.gate(client.sys)
        await client.bind(raw.map_op(memory, FREE))
        done = await client.create_syncobj()
        await client.bind(
            raw.unmap_op(FREE, 3, syncs=[raw.wait_op(await client.import_fence(gate.fd))]),
            raw.map_op(memory, FREE),
            raw.map_op(memory, 1 << 45),
            raw.unmap_op((1 << 45) + PAGE, 1, syncs=[raw.signal_op(done)]),
            flags=raw.ASYNC,
        )
        monkeypatch.setattr(PageTable, "_allocate", None)
        await gate.signal()
        assert await client.finish(await client.export_fence(done)) == 1
        assert [await client.peek(FREE), await client.peek((1 << 45) + 2 * PAGE)] == [10, 12]


@pytest.mark.parametrize("lost", ["doorbell", "irq"])
async def test_the_timeout_makes_up_for_a_lost_signal(virtual_clock, lost):
    async with open_machine("gpu") as machine:
        t = target(machine)
        client = await raw.native(t)
        machine.inject(f"lost-{lost}")
        fence = await client.start(dst=DATA, value=7)
        await t.sleep(MS)
        assert await client.status(fence) == 0
        assert (await client.finish(fence), client.data[0]) == (1, 7)
        assert (await client.device_status()).queue_resets == 0


async def test_a_dump_shows_a_hang_and_does_not_change_when_it_ends(virtual_clock):
    async def hang(dumps):
        async with open_machine("gpu", overrides={"recovery.timeout_ms": 10}) as machine:
            client = await raw.native(target(machine))
            began = machine.now
            fence = await client.start(src=DATA, poll=NEVER)
            await machine.sim.sleep(MS)
            during = machine.dump() if dumps else ""
            return await client.ended(fence) - began, during, machine.dump()

    (quiet, _, _), (watched, during, after) = await hang(False), await hang(True)
    assert abs(quiet - watched) < NS
    assert "ring compute0: 0 of 1 entries complete, on a slot" in during
    assert "queue 0: ctx1, ring compute0, 1 jobs pending" in during
    assert re.search(rf"timed out\n +job 1 made no progress .*\n.* word at {NEVER:#x}", after)


async def test_a_failed_user_queue_leaves_nothing_of_its_group(virtual_clock):
    async with open_machine("gpu", overrides={"host.memory_bytes": 1 << 20}) as machine:
        client = await raw.native(target(machine), long_running=True)
        before = machine.kernel.allocated()
        with pytest.raises(OSError, match="bytes wanted") as caught:
            await client.create_group(count=8, flags=abi.DRM_ACCELEMU_QUEUE_USER, ring_entries=2048)
        assert caught.value.errno == errno.ENOMEM
        assert machine.kernel.allocated() == before


async def test_pending_jobs_have_a_limit(virtual_clock, monkeypatch):
    monkeypatch.setattr("accelemu.kmd.drivers.native.group.MAX_PENDING_JOBS", 3)
    async with open_machine("gpu") as machine:
        client = await raw.native(target(machine))
        await client.submit(raw.job(delay=MS), raw.job())
        with pytest.raises(OSError, match="pending jobs") as caught:
            await client.submit(raw.job(), raw.job())
        assert caught.value.errno == errno.EBUSY
        await client.finish(await client.start())
        await client.submit(raw.job(), raw.job())


def test_the_base_profile_spells_out_the_defaults_which_are_panthors():
    """PAN-11."""
    base = load_profile(PROFILE_DIR / "_native.toml")
    assert [base.section(each) for each in NATIVE_SECTIONS] == [each() for each in NATIVE_SECTIONS]
    assert base.figures["recovery.timeout_ms"].value == 5000
    assert base.figures["queues.quantum_us"].value == 10_000
