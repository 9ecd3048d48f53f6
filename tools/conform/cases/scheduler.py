"""The scheduler's rules for dependencies, credits, shares and kills, as native jobs show them."""

import errno

from accelemu.tools.conform.case import case, expect, expect_equal
from accelemu.tools.conform.cases._native import (
    DATA,
    LOW,
    NEVER,
    OWN_RING,
    job,
    native,
    signal_op,
    wait_op,
)
from accelemu.tools.conform.client import text
from accelemu.tools.conform.target import Target
from accelemu.uapi.clock import MS, NS, SEC

ONE_RING = {"queues.shared_rings": 1}
ONE_CREDIT = {**ONE_RING, "queues.ring_entries": 1}
SHORT_TIMEOUT = {"recovery.timeout_ms": 20}


@case("SCHED-1", "SCHED-12", overrides=ONE_RING | SHORT_TIMEOUT)
async def blocked_head_blocks_only_its_queue(t: Target) -> None:
    """A job that waits holds up its own queue, for as long as it takes, and no other."""
    a, b = await native(t), await native(t)
    gate = await t.gate(a.sys)
    head, behind = await a.start(after=[gate.fd]), await a.start()
    expect_equal(await b.finish(await b.start()), 1, "the status of the other queue's job")
    await t.sleep(SEC)
    expect_equal([await a.status(head), await a.status(behind)], [0, 0], "status")
    await gate.signal()
    expect_equal([await a.finish(head), await a.finish(behind)], [1, 1], "status")


@case("SCHED-4", "FENCE-2")
async def a_queue_is_one_fence_context(t: Target) -> None:
    """Pending fences are the scheduler's, and a queue's latest stands for its earlier ones."""
    client = await native(t)
    gate = await t.gate(client.sys)
    first, second = await client.start(after=[gate.fd]), await client.start(delay=MS)
    other = await client.start(after=[gate.fd], group=await client.create_group())
    merged = await client.merge(second, first)
    names = [text(info.driver_name) for info in await client.fences(merged)]
    expect_equal(names, ["drm_sched"], "the drivers in a merge of one queue's fences")
    both = await client.fences(await client.merge(first, other))
    expect_equal(len(both), 2, "the number of fences in a merge of two queues'")
    await gate.signal()
    expect_equal(await client.ended(merged), await client.ended(second), "the merge's time")


@case("SCHED-7", "SCHED-10")
async def waits_for_every_dependency(t: Target) -> None:
    """A job waits for the latest fence of each context, in whatever order they were given."""
    client = await native(t)
    timeline, gate = await t.sw_sync(client.sys), await t.gate(client.sys)
    inputs = [gate.fd, *[await timeline.fence(value) for value in (1, 3, 2)]]
    fence = await client.start(after=inputs)
    for step in (gate.signal, timeline.advance, timeline.advance, timeline.advance):
        await t.sleep(10 * MS)
        expect_equal(await client.status(fence), 0, "the status with an input pending")
        await step()
    expect_equal(await client.finish(fence), 1, "the status")


@case("SCHED-9", "SCHED-15", overrides=ONE_RING)
async def same_ring_dependency_is_pipelined(t: Target) -> None:
    """A job enters the ring right behind its input, so that a later job cannot come between."""
    a, b, c = [await native(t) for _ in range(3)]
    first = await a.start(delay=20 * MS)
    dependent = await b.start(after=[await t.send_fd(first, a.sys, b.sys)], delay=MS)
    later = await c.start(delay=MS)
    times = [await a.ended(first), await b.ended(dependent), await c.ended(later)]
    expect(times == sorted(times), "the jobs to end in the order they were submitted")


@case("SCHED-10")
async def other_ring_dependency_is_awaited_in_full(t: Target) -> None:
    """A job on another ring starts only when its input has ended, and sees what that wrote."""
    client = await native(t, flags=OWN_RING)
    other = await client.create_group(flags=OWN_RING)
    first = await client.start(delay=20 * MS, dst=DATA, value=7)
    await client.finish(await client.start(after=[first], group=other, src=DATA, dst=DATA + 4))
    expect_equal(int(client.data[1]), 7, "what the dependent job read")


@case("SCHED-13", "SCHED-15", overrides={"queues.ring_entries": 2})
async def credits_bound_the_ring(t: Target) -> None:
    """A kill finds in the ring only the jobs that had credits, and those run on."""
    client, observer = await native(t), await native(t)
    fences = [await client.start(delay=10 * MS) for _ in range(5)]
    fences = [await t.send_fd(fence, client.sys, observer.sys) for fence in fences]
    await observer.finish(fences[0])
    await t.sleep(MS)
    await t.emulated(client.sys).kill()
    statuses = [await observer.finish(fence) for fence in fences]
    expect_equal(statuses, [1, 1, 1, -errno.ESRCH, -errno.ESRCH], "status")


@case("SCHED-16", "FENCE-2", overrides={"queues.shared_rings": 2})
async def busy_queue_keeps_its_ring(t: Target) -> None:
    """A queue does not move to an idle ring while it has a job on another."""
    client = await native(t)
    slow = await client.start(delay=20 * MS)
    await t.sleep(MS)
    quick = await client.start()
    expect(await client.ended(quick) >= await client.ended(slow), "the jobs to end in order")


@case("POL-6", "POL-7", "INC-7", overrides=ONE_CREDIT | {"sched.policy": "fair"})
async def fair_shares_time_by_priority(t: Target) -> None:
    """Under the fair policy a LOW client gets a ninth of the time beside a MEDIUM one."""
    medium, low = await native(t), await native(t, priority=LOW)
    for client, length, count in ((medium, 4 * MS, 100), (low, MS, 100)):
        await client.submit(*(job(delay=length, src=DATA, dst=DATA, value=1) for _ in range(count)))
    await t.sleep(360 * MS)
    share = low.data[0] / (low.data[0] + 4 * medium.data[0])
    expect(0.1 < share < 0.125, f"a share of about 1/9, not {share:.3f}")


@case("TDR-1", "TDR-3", "INC-6", overrides=SHORT_TIMEOUT)
async def each_job_gets_the_whole_timeout(t: Target) -> None:
    """The timeout of a hung job counts from the end of the slow one ahead of it."""
    client = await native(t)
    slow, hung = await client.start(delay=65 * MS), await client.start(poll=NEVER)
    expect_equal(await client.finish(slow), 1, "the slow job's status")
    expect_equal(await client.finish(hung), -errno.ETIMEDOUT, "the hung job's status")
    waited = await client.ended(hung) - await client.ended(slow)
    expect(20 * MS <= waited < 22 * MS, f"a timeout after 20 ms, not {waited / MS:.1f} ms")


@case("KILL-4", "KILL-5", "SCHED-9", "INC-1", "INC-2", overrides=ONE_RING)
async def killed_jobs_release_their_waiters_in_turn(t: Target) -> None:
    """A job behind a killed client's jobs runs, but not before what those were waiting for."""
    a, b = await native(t), await native(t)
    writer = await b.create_group(flags=OWN_RING)
    written = await b.start(group=writer, delay=20 * MS, dst=DATA, value=7)
    await a.start(after=[await t.send_fd(written, b.sys, a.sys)])
    killed = await t.send_fd(await a.start(), a.sys, b.sys)
    reader = await b.start(after=[killed], src=DATA, dst=DATA + 4)
    await t.sleep(5 * MS)
    await t.emulated(a.sys).kill()
    expect_equal([await b.finish(killed), await b.finish(reader)], [-errno.ESRCH, 1], "status")
    expect_equal(int(b.data[1]), 7, "what the waiter read")


@case("INC-9", "CHAIN-1", "SCHED-10")
async def job_waits_for_earlier_timeline_points(t: Target) -> None:
    """A job behind point 2 waits for point 1 too, though point 2's own job has long ended."""
    client = await native(t)
    gate, timeline = await t.gate(client.sys), await client.create_syncobj()
    await client.import_fence(gate.fd, timeline, 1)
    await client.submit(job({"syncs": [signal_op(timeline, 2)]}))
    done = await client.create_syncobj()
    await client.submit(job({"syncs": [wait_op(timeline, 2), signal_op(done)]}))
    await t.sleep(15 * MS)
    expect_equal(await client.query(timeline), 0, "the timeline's value")
    opened = client.sys.clock.now // NS * NS
    await gate.signal()
    expect(await client.ended(await client.export_fence(done)) >= opened, "it to wait for point 1")
    expect_equal(await client.query(timeline), 2, "the timeline's value")
