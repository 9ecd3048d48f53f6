"""Every kind of fault on every family that can have it, and the ways to ask for one."""

import contextlib
import errno
import random
import re
from pathlib import Path

import pytest
import trio
from rival_clients import compute

from accelemu.tools import open_machine
from accelemu.tools.faults import KINDS
from accelemu.uapi import InputError
from accelemu.uapi.clock import MS, SEC, US
from accelemu.uapi.trace.fault import FaultInjected
from accelemu.umd import CommandBuilder, JobError

FAMILIES = ["hexagon-v79", "xdna-npu4", "aic100", "ascend-a2"]
PAGE = (Path(__file__).parents[2] / "docs" / "faults.md").read_text("utf-8")


async def work(device):
    """It checks its own result."""
    await compute(device, random.Random(1))


async def time_of(name, *faults, act=lambda device: device.noop()):
    async with open_machine(name) as machine:
        device = await machine.open_device()
        machine.inject(*faults)
        start = machine.now
        await act(device)
        assert all(fault.struck for fault in machine.faults)
        return machine.now - start


@pytest.mark.accelemu(each=FAMILIES)
@pytest.mark.parametrize("fault", ["hang", "mmu-fault", "firmware-crash", "hung-engine"])
async def test_a_job_is_lost_and_the_device_comes_back(machine, device, fault):
    machine.inject(fault)
    with pytest.raises((JobError, OSError)):
        await work(device)
    assert machine.faults[0].struck == 1
    await device.process.exit()
    await machine.sim.sleep(100 * SEC)  # XDNA's firmware restarts only with a suspend.
    await work(await machine.open_device())


@pytest.mark.parametrize("name", FAMILIES)
@pytest.mark.parametrize("kind", ["late-job", "late-irq", "late-doorbell", "late-ioctl"])
async def test_lateness_costs_its_delay(virtual_clock, name, kind):
    extra = await time_of(name, f"{kind}:delay=20ms") - await time_of(name)
    assert extra == pytest.approx(20 * MS, abs=200 * US)  # qaic polls for completions.


@pytest.mark.parametrize("name", FAMILIES)
async def test_slow_engines_are_slow_and_right(virtual_clock, name):
    slow = await time_of(name, "slow-engine:times=all,factor=1000", act=work)
    assert slow > await time_of(name, act=work) + 10 * US


@pytest.mark.accelemu(each=FAMILIES, faults="unplug:delay=1ns")
async def test_unplug(machine, device):
    with pytest.raises((JobError, OSError)):
        await work(device)
    assert (machine.kernel.devices[0].dead, machine.kernel.fences.pending) == (errno.ENODEV, {})


@pytest.mark.accelemu(each=FAMILIES)
async def test_each_allocation_may_fail_and_nothing_leaks(machine):
    at_boot = machine.kernel.allocated()
    for nth in range(1, 50):
        process = machine.process()
        machine.inject(f"failed-alloc:nth={nth}")
        with contextlib.suppress(OSError):
            await work(await machine.open_device(process=process))
        machine.sim.faults.disarm()
        await process.exit()
        await machine.sim.sleep(10 * SEC)
        assert machine.kernel.allocated() == at_boot
        if not machine.faults[-1].struck:
            break
    assert 3 < nth < 49


@pytest.mark.accelemu("gpu")
async def test_aimed_at_the_third_job_of_one_process(machine):
    rival, victim = [await machine.open_device(process=machine.process(name)) for name in "ab"]
    machine.inject("mmu-fault:process=b,nth=3")
    await rival.noop(5)
    await victim.noop(2)
    await rival.noop(5)
    with pytest.raises(JobError, match="job 13 faulted: page fault: execute"):
        await victim.noop()
    assert machine.faults[0].seen == 3


async def test_chance_follows_the_seed_and_shows_in_the_trace(virtual_clock):
    async def strikes(seed):
        times = []
        sinks = [lambda now, event: isinstance(event, FaultInjected) and times.append(now)]
        async with open_machine("gpu", seed=seed, faults="late-job:chance=0.25", sinks=sinks) as m:
            await (await m.open_device()).noop(200)
        return [time - times[0] for time in times]

    first = await strikes(1)
    assert first == await strikes(1) != await strikes(2)
    assert 30 < len(first) < 70


@pytest.mark.accelemu("gpu")
async def test_a_signal_reaches_a_raw_call_and_the_runtime_restarts_its_own(machine, device):
    machine.inject("eintr:times=2")
    with pytest.raises(InterruptedError):
        await device.process.poll({}, 5)
    await device.noop()
    assert machine.faults[0].struck == 2


@pytest.mark.accelemu("gpu", faults="kill:process=victim,at=2ms")
async def test_a_kill_at_a_time(machine):
    other, victim = machine.process("other"), machine.process("victim")
    with pytest.raises(InterruptedError):
        await victim.poll({}, 1000)
    assert (victim.killed, other.killed, machine.now // MS) == (True, False, 2)


@pytest.mark.accelemu("gpu")
async def test_a_crash_costs_only_those_with_work_in_a_ring(machine, device):
    busy, idle, cb = await device.stream(), await device.stream(), CommandBuilder()
    cb.delay(0.01)
    event = await busy.launch(cb)
    await trio.sleep(0.001)
    machine.inject("firmware-crash:at=now")
    with pytest.raises(JobError, match="no fault of its own: the firmware crashed"):
        await event.wait()
    await idle.run(cb)


@pytest.mark.accelemu("gpu")
async def test_a_late_doorbell_is_not_overtaken(machine, device):
    machine.inject("late-doorbell")
    await device.noop(3)
    assert machine.now > MS


@pytest.mark.accelemu("gpu", faults=["hang", "lost-irq:times=all"])
async def test_a_reset_whose_interrupt_is_lost_has_not_failed(machine, device):
    with pytest.raises(JobError):
        await device.noop()
    await trio.sleep(1)
    assert machine.dmesg()[-1].endswith("reset of compute0 succeeded")


async def test_the_file_in_the_docs(machine, device, tmp_path):
    path = tmp_path / "my faults.toml"
    path.write_text(re.search(r"```toml\n(.*?)```", PAGE, re.DOTALL)[1], "utf-16", newline="\r\n")
    machine.inject(path)
    await device.noop(2)
    with pytest.raises(JobError, match="job 3 hung"):
        await device.noop()


def test_the_docs_have_every_kind():
    assert [kind for kind in KINDS if f"`{kind}`" not in PAGE] == []


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("hnag", "did you mean 'hang'"),
        ("hang:nth", "expected KIND:KEY=VALUE"),
        ("hang:nth=0", "'nth' must be a whole number from 1"),
        ("hang:delay=1ms", "hang takes no 'delay'"),
        ("late-irq:delay=5", "must be a time with its unit"),
        ("hang:chance=nan", "from 0 to 1"),
        ("hang:device=accel7", "there is no device 'accel7'"),
        ("lost-reply", "cannot happen on hexagon-v79"),
        ("absent.toml", "absent.toml: No such file"),
    ],
)
async def test_a_bad_fault_is_refused_with_those_beside_it(machine, fault, message):
    with pytest.raises(InputError, match=message):
        machine.inject("hang", fault)
    assert machine.faults == []
