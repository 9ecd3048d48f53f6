"""Hangs, resets, wedging and unplug. Whatever happens, every fence signals."""

import errno
from typing import Any

from accelemu.tools.conform.case import Failure, case, expect, expect_equal, expect_errno
from accelemu.tools.conform.cases._native import (
    DATA,
    INNOCENT,
    NEVER,
    OWN_RING,
    TIMEDOUT,
    Native,
    hardware,
    job,
    native,
    require_preemption,
)
from accelemu.tools.conform.client import text
from accelemu.tools.conform.target import Target
from accelemu.uapi.clock import MS

QUICK = {"recovery.timeout_ms": 100}
ONE_RING = {**QUICK, "queues.shared_rings": 1}


async def _resets(client: Native) -> tuple[int, int]:
    status = await client.device_status()
    return status.queue_resets, status.device_resets


async def _until_the_device_reboots(t: Target, client: Native) -> None:
    for _ in range(300):
        if await _resets(client) == (1, 1):
            return
        await t.sleep(MS)
    raise Failure("no device reset began within three timeouts")


def _events(t: Target) -> list[str]:
    return [event.variables or event.action for event in t.machine.kernel.uevents]


async def _work_at_every_stage(t: Target, client: Native) -> list[int]:
    """With two ring entries: a hung job, one behind it, one queued, and one with an input."""
    fences = [await client.start(poll=NEVER), await client.start(), await client.start()]
    gate = await t.gate(client.sys)
    return [*fences, await client.start(after=[gate.fd], group=await client.create_group())]


@case("TDR-2", "ERR-1", "ERR-2", "RESET-1", "RESET-2", "PAN-10", overrides=QUICK)
async def hang_ends_one_group(t: Target) -> None:
    """A hung job ends with ETIMEDOUT and an explanation, and a new group carries on."""
    client = await native(t)
    began = client.sys.clock.now
    hung, behind = await client.start(poll=NEVER), await client.start(dst=DATA + 4, value=1)
    expect(100 * MS <= await client.ended(hung) - began < 201 * MS, "one or two timeouts to pass")
    wanted = [-errno.ETIMEDOUT, -errno.ECANCELED]
    expect_equal([await client.finish(fence) for fence in (hung, behind)], wanted, "status")
    state = await client.state()
    expect_equal((state.state, await _resets(client)), (TIMEDOUT, (1, 0)), "state and resets")
    expect(f"{NEVER:#x}" in text(state.message), "the message to say what the job waited for")
    with expect_errno(errno.EINVAL):
        await client.submit(job())
    client.group = await client.create_group()
    expect_equal(await client.peek(DATA + 4), 0, "the word that the cancelled job would write")


@case("INC-6", "TDR-3", overrides=QUICK)
async def slow_is_not_hung(t: Target) -> None:
    """A job that works for several timeouts is left alone, as is the job that waits its turn."""
    slow, waiting = await native(t), await native(t)
    first, second = await slow.start(delay=350 * MS), await waiting.start(delay=MS)
    expect_equal((await slow.finish(first), await waiting.finish(second)), (1, 1), "status")
    expect_equal(await _resets(slow), (0, 0), "the resets")
    expect_equal(await slow.finish(await slow.start(poll=NEVER)), -errno.ETIMEDOUT, "a real hang")


@case("INC-6", overrides={**QUICK, "queues.slots": 1, "queues.quantum_us": 1_000_000})
async def starved_is_not_hung(t: Target) -> None:
    """Time spent waiting for a slot does not count against a job."""
    hog, starved = await native(t, flags=OWN_RING), await native(t, flags=OWN_RING)
    await hog.start(delay=300 * MS)
    expect_equal(await starved.finish(await starved.start()), 1, "the starved job's status")


@case("FENCE-17", overrides={**QUICK, "recovery.job_limit_ms": 250})
async def progress_has_a_limit(t: Target) -> None:
    """Even a job that keeps working is ended in time, since others may wait on its fence."""
    client = await native(t)
    expect_equal(await client.finish(await client.start(delay=10**6 * MS)), -errno.ETIMEDOUT)


@case("INC-4", "TDR-7", "FENCE-17", overrides={**ONE_RING, "queues.ring_entries": 4})
async def ring_reset_keeps_the_others(t: Target) -> None:
    """A shared ring's reset cancels only the guilty group's jobs, and loses no fence."""
    a, b = await native(t), await native(t)
    count: dict[str, Any] = {"src": DATA, "dst": DATA, "value": 1}
    a1, b1, a2 = await a.start(poll=NEVER), await b.start(**count), await a.start(**count)
    b2 = await b.start(after=[await t.send_fd(a2, a.sys, b.sys)], **count)
    expect_equal([await a.finish(a1), await a.finish(a2)], [-errno.ETIMEDOUT, -errno.ECANCELED])
    expect_equal([await b.finish(b1), await b.finish(b2)], [1, 1], "the innocent jobs' status")
    ends = [await a.ended(a1), await b.ended(b1), await a.ended(a2), await b.ended(b2)]
    expect_equal(ends, sorted(ends), "the order of the fences")
    expect_equal((a.data[0], b.data[0], (await b.state()).state), (0, 2, 0), "runs, and B's state")
    await b.submit(*(job(**count) for _ in range(8)))
    expect_equal(await b.peek(DATA), 10, "the number of runs once the ring has been filled again")


@case("INC-3", "SCHED-11", overrides=QUICK)
async def errors_do_not_spread(t: Target) -> None:
    """Jobs that depend on a hung one run and succeed, submitted before its timeout or after."""
    a, b = await native(t), await native(t, flags=OWN_RING)
    hung = await t.send_fd(await a.start(poll=NEVER), a.sys, b.sys)
    expect_equal(await b.finish(await b.start(after=[hung], dst=DATA, value=1)), 1, "status")
    expect_equal(await b.finish(await b.start(after=[hung], src=DATA, dst=DATA, value=1)), 1)
    expect_equal((await b.status(hung), b.data[0]), (-errno.ETIMEDOUT, 2), "A's status, B's runs")


@case("TDR-4", overrides={**QUICK, "queues.slots": 1, "queues.quantum_us": 1000})
async def hung_queues_that_share_a_slot(t: Target) -> None:
    """Queues that hang while taking turns on one slot are each found out."""
    clients = [await native(t, flags=OWN_RING) for _ in range(3)]
    await require_preemption(clients[0])
    fences = [await client.start(poll=NEVER) for client in clients]
    for client, fence in zip(clients, fences, strict=True):
        expect_equal(await client.finish(fence), -errno.ETIMEDOUT, "status")


@case("RESET-1", "RESET-4", "PAN-10", "ERR-2", overrides=ONE_RING)
async def device_reset_has_innocent_victims(t: Target) -> None:
    """If the ring's reset fails the device's follows: busy groups are lost, and idle ones not."""
    guilty, victim, idle = [await native(t) for _ in range(3)]
    own_ring = await idle.create_group(flags=OWN_RING)
    gate = await t.gate(idle.sys)
    later = await idle.start(group=own_ring, after=[gate.fd], dst=DATA, value=7)
    t.machine.inject("failed-reset")
    hung, caught = await guilty.start(poll=NEVER), await victim.start(dst=DATA, value=1)
    expect_equal(await guilty.finish(hung), -errno.ETIMEDOUT, "the guilty job's status")
    expect_equal((await victim.finish(caught), victim.data[0]), (-errno.ECANCELED, 0), "the victim")
    states = [(await client.state()).state for client in (guilty, victim, idle)]
    expect_equal(states, [TIMEDOUT, TIMEDOUT | INNOCENT, 0], "the groups' states")
    await gate.signal()
    expect_equal(
        (await idle.finish(later), await idle.peek(DATA)), (1, 7), "the idle client's work"
    )
    expect_equal(await _resets(idle), (1, 1), "the resets")
    expect_equal(_events(t), [f"WEDGED=none PID={guilty.sys.pid} TASK=client"], "the events")


@case("RESET-1", overrides=QUICK)
async def calls_during_a_reset(t: Target) -> None:
    """A group that is made and given a job while the device reboots runs it afterwards."""
    guilty = await native(t)
    t.machine.inject("failed-reset")
    await guilty.start(poll=NEVER)
    await _until_the_device_reboots(t, guilty)
    client = await native(t, flags=OWN_RING)
    expect_equal(await client.finish(await client.start(dst=DATA, value=7)), 1, "status")
    expect_equal(client.data[0], 7, "the word")


@case("INC-5", "RESET-3", "RESET-4", "FENCE-17", overrides={**QUICK, "queues.ring_entries": 2})
async def failed_reset_wedges(t: Target) -> None:
    """When no reset works, every fence fails, the device refuses calls, and close completes."""
    client = await native(t)
    t.machine.inject("failed-reset", "failed-device-reset")
    fences = await _work_at_every_stage(t, client)
    wanted = [-errno.ETIMEDOUT, *[-errno.ECANCELED] * 3]
    expect_equal([await client.finish(fence) for fence in fences], wanted, "status")
    expect_equal(_events(t), [f"WEDGED=rebind,bus-reset PID={client.sys.pid} TASK=client"])
    with expect_errno(errno.EIO):
        await client.submit(job())
    before = client.sys.clock.now
    await client.close()
    expect(client.sys.clock.now - before < MS, "close not to wait")


@case("RESET-5", "RESET-6", "ERR-4", overrides={"queues.ring_entries": 2})
async def unplug(t: Target) -> None:
    """Unplug fails every fence with ENODEV, stops the device, and leaves mappings usable."""
    client = await native(t)
    writer = await client.start(group=await client.create_group(), delay=MS, dst=DATA, value=1)
    fences = [writer, *await _work_at_every_stage(t, client)]
    hardware(t).unplug()
    expect_equal([await client.status(fence) for fence in fences], [-errno.ENODEV] * 5, "status")
    with expect_errno(errno.ENODEV):
        await client.submit(job())
    with expect_errno(errno.ENXIO):
        await t.client()
    await t.sleep(10 * MS)
    expect_equal((client.data[0], _events(t)), (0, ["remove"]), "the word and the events")


@case("RESET-5", overrides=QUICK)
async def unplug_during_a_reset(t: Target) -> None:
    """An unplug in the middle of recovery ends it, and is not taken for a wedge."""
    client = await native(t)
    t.machine.inject("failed-reset")
    fences = [await client.start(poll=NEVER), await client.start()]
    await _until_the_device_reboots(t, client)
    hardware(t).unplug()
    for fence in fences:
        expect(await client.finish(fence) < 0, "an error")
    await t.sleep(100 * MS)
    expect_equal(_events(t), ["remove"], "the events")
