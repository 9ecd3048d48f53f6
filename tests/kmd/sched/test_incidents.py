"""Failures that real kernels have had, at the level of the scheduler."""

import errno
import itertools

import pytest
from mock_ring import on_rig, simulate

from accelemu.kmd.fence import FenceChain
from accelemu.kmd.sched import Priority, TimeoutStatus


def keep_queued(rig, entity, count, ms):
    """Submit another job whenever one leaves the queue. Returns the growing list."""
    jobs = []

    def refill(_=None):
        if not entity.stopped:
            jobs.append(rig.submit(entity, ms))
            jobs[-1].finished.scheduled.add_callback(refill)

    for _ in range(count):
        refill()
    return jobs


@on_rig
async def test_a_killed_clients_job_does_not_block_another_for_ever(rig):
    """INC-1."""
    shared = rig.ring()
    a1 = rig.submit(rig.entity(shared), 1, after=[rig.submit(rig.entity(rig.ring()), 10)])
    b1 = rig.submit(rig.entity(shared), 1, after=[a1])
    await rig.until(1)
    a1.entity.kill()
    await b1.finished.wait()
    assert (a1.ran_at, a1.ended_at, a1.status) == (10, 10, -errno.ESRCH)
    assert (b1.ended_at, b1.status) == (11, 1)


@on_rig
async def test_a_cancelled_jobs_fence_does_not_signal_early(rig):
    """INC-2."""
    writer = rig.submit(rig.entity(rig.ring()), 20)
    ring = rig.ring()
    a = rig.entity(ring)
    a1, a2 = rig.submit(a, 1, after=[writer]), rig.submit(a, 1)
    b1 = rig.submit(rig.entity(ring), 1, after=[a2])
    await rig.until(5)
    a.kill()
    await b1.finished.wait()
    assert [(job.ended_at, job.status) for job in (a1, a2)] == [(20, -errno.ESRCH)] * 2
    assert b1.ran_at == writer.ended_at == 20


@on_rig
async def test_a_hang_does_not_spread_through_fence_errors(rig):
    """INC-3."""
    a1 = rig.submit(rig.entity(rig.ring(timeout=100)))
    b = rig.entity(rig.ring(timeout=100))
    b1 = rig.submit(b, 1, after=[a1])
    await rig.until(150)
    b2 = rig.submit(b, 1, after=[a1])
    await b2.finished.wait()
    assert [job.status for job in (a1, b1, b2)] == [-errno.ETIMEDOUT, 1, 1]
    assert (b1.executions, b2.executions, b.error, b.guilt.guilty) == (1, 1, 0, False)


@pytest.mark.parametrize("starved", [False, True], ids=["slow", "starved"])
@on_rig
async def test_a_slow_job_is_not_taken_for_a_hung_one(rig, starved):
    """INC-6 (a) and (c). Telling the two apart is the driver's part; this is the scheduler's."""
    ring = rig.ring(timeout=100)
    entity, reset = rig.entity(ring), ring.recover
    slow = rig.submit(entity, None if starved else 350)
    if starved:
        rig.fence(at=350).add_callback(lambda _: ring.advance())

    async def recover(job):
        return TimeoutStatus.NO_HANG if job is slow else await reset(job)

    ring.recover = recover
    hung = rig.submit(entity)
    await rig.until(1000)
    assert ring.timeouts == [(100, slow), (200, slow), (300, slow), (450, hung)]
    assert (slow.status, hung.status, ring.freed) == (1, -errno.ETIMEDOUT, [slow, hung])


@pytest.mark.parametrize(("policy", "end"), [("fifo", 100), ("rr", 2100)])
@on_rig
async def test_round_robin_starves_a_deep_queue(rig, policy, end):
    """INC-7 (a)."""
    ring = rig.ring(credits=1, policy=policy)
    deep = rig.entity(ring)
    jobs = [rig.submit(deep, 1) for _ in range(100)]
    for _ in range(20):
        keep_queued(rig, rig.entity(ring), 2, 1)
    await jobs[-1].finished.wait()
    assert rig.now == pytest.approx(end, rel=0.01)


@pytest.mark.parametrize(("policy", "share"), [("fifo", 0), ("rr", 0), ("fair", 1 / 9)])
@on_rig
async def test_only_fair_gives_a_low_priority_any_time(rig, policy, share):
    """INC-7 (b)."""
    ring = rig.ring(credits=1, timeout=100, policy=policy)
    keep_queued(rig, rig.entity(ring), 2, 1)
    low = keep_queued(rig, rig.entity(ring, priority=Priority.LOW), 2, 1)
    await rig.until(1000)
    assert sum(job.status for job in low) / 1000 == pytest.approx(share, rel=0.03)
    assert ring.timeouts == []


@pytest.mark.parametrize("at_once", [True, False])
def test_fair_starves_nobody_on_a_saturated_ring(at_once):
    """INC-8, POL-11. Equal shares make a round of 20 ms, so no wait should pass two of them."""

    async def main(rig):
        ring = rig.ring(credits=1, policy="fair")
        queues = [keep_queued(rig, rig.entity(ring), 3, 5)]

        async def returning_client(entity, jobs):
            while not entity.stopped:
                jobs.append(rig.submit(entity, 1))
                await jobs[-1].finished.scheduled.wait()

        for _ in range(3):
            if at_once:
                queues.append(keep_queued(rig, rig.entity(ring), 1, 1))
            else:
                queues.append([])
                rig.sim.spawn("client", returning_client, rig.entity(ring), queues[-1])
        await rig.until(10_000)
        for jobs in queues:
            starts = [0, *(job.ran_at for job in jobs if job.status), 10_000]
            assert max(b - a for a, b in itertools.pairwise(starts)) <= 40

    simulate(main)


@on_rig
async def test_a_job_behind_a_timeline_point_waits_for_the_earlier_points(rig):
    """INC-9."""
    head = None
    for point, ms in enumerate((30, 10, 50), 1):
        head = FenceChain(head, rig.submit(rig.entity(rig.ring()), ms).finished, point)
    await rig.until(15)
    assert head.reached() == 0
    job = rig.submit(rig.entity(rig.rings[1]), 1, after=[head.find(2)])
    await job.finished.wait()
    assert (job.ran_at, head.reached()) == (30, 2)
    await rig.until(60)
    assert head.find(1) is None
