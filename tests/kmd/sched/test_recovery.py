"""Timeouts, resets and teardown."""

import errno

import pytest
from mock_ring import on_rig, simulate

from accelemu.firmware.sim import Mutex
from accelemu.kmd.sched import Guilt, Priority, TimeoutStatus
from accelemu.uapi.clock import MS
from accelemu.uapi.trace.tracer import EVENT_NAMES


def answer(status):
    async def recover(job):
        return status

    return recover


@on_rig
async def test_the_timer_restarts_when_the_oldest_job_is_freed_and_only_then(rig):
    """TDR-1, TDR-2. Unlike in Linux, running more jobs cannot put a timeout off."""
    ring = rig.ring(timeout=100)
    entity = rig.entity(ring)
    rig.submit(entity, 60)
    hung = rig.submit(entity)
    await rig.until(150)
    rig.submit(rig.entity(ring), 1)
    await rig.until(1000)
    assert ring.timeouts == [(160, hung)]


@on_rig
async def test_a_fault_calls_the_handler_at_once_with_the_job_that_faulted(rig):
    """TDR-2."""
    ring = rig.ring(latency=MS)
    entity = rig.entity(ring)
    _, faulty = rig.submit(entity), rig.submit(entity)
    await rig.until(3)
    ring.advance()
    ring.sched.fault()
    ring.sched.fault()
    await rig.until(10)
    assert ring.timeouts == [(pytest.approx(3), faulty)]


@pytest.mark.parametrize(
    ("status", "calls"),
    [(TimeoutStatus.RESET, 3), (TimeoutStatus.NO_HANG, 3), (TimeoutStatus.ENODEV, 1)],
)
@on_rig
async def test_the_scheduler_signals_nothing_and_rearms_unless_the_device_is_gone(
    rig, status, calls
):
    """TDR-3, TDR-4."""
    ring = rig.ring(timeout=10)
    ring.recover = answer(status)
    job = rig.submit(rig.entity(ring))
    await rig.until(35)
    assert ring.timeouts == [(10 * (call + 1), job) for call in range(calls)]
    assert (job.status, ring.freed) == (0, [])


@pytest.mark.parametrize("resets_both", [False, True])
@on_rig
async def test_handlers_of_rings_that_share_a_reset_run_one_at_a_time(rig, resets_both):
    """TDR-4. A reset of both rings also cancels the timeout that waits its turn (TDR-5)."""
    lock = Mutex(rig.sim, "reset")
    rings = [rig.ring(timeout=10, timeout_lock=lock) for _ in range(2)]

    async def recover(job):
        schedulers = [ring.sched for ring in rings] if resets_both else [job.scheduler]
        for scheduler in schedulers:
            scheduler.stop()
        await rig.sim.sleep(5 * MS)
        for scheduler in schedulers:
            scheduler.start()
        return TimeoutStatus.RESET

    for ring in rings:
        ring.recover = recover
        rig.submit(rig.entity(ring))
    await rig.until(100)
    times = sorted(time for ring in rings for time, _ in ring.timeouts)
    assert times == ([10] if resets_both else [10, 15])


@on_rig
async def test_a_timeout_that_lapses_while_it_waits_its_turn_leaves_the_next_job_timed(rig):
    """TDR-1, TDR-4."""
    lock = Mutex(rig.sim, "reset")
    ring = rig.ring(timeout=10, timeout_lock=lock)
    _, hung = rig.submit(rig.entity(ring), 12), rig.submit(rig.entity(ring))
    await lock.acquire("another ring's handler")
    await rig.until(15)
    lock.release(lock.owner)
    await rig.until(100)
    assert ring.timeouts == [(22, hung)]


@pytest.mark.parametrize(("given", "error"), [(0, errno.ECANCELED), (errno.ENODEV, errno.ENODEV)])
@on_rig
async def test_stop_detaches_the_ring_and_start_ends_what_was_not_reattached(rig, given, error):
    """TDR-5, TDR-6."""
    ring = rig.ring(credits=4, timeout=10)
    jobs = lost, done, kept, innocent, queued = [rig.submit(rig.entity(ring)) for _ in range(5)]
    order = []
    for job in jobs:
        job.finished.add_callback(order.append)
    await rig.settle()
    done.hardware.signal()
    ring.sched.stop()
    assert (ring.freed, ring.sched.credits) == ([done], 0)
    lost.hardware.signal()
    await rig.until(50)
    assert (lost.status, queued.ran_at, ring.timeouts) == (0, None, [])

    kept.reattach(rig.fence(at=55))
    ring.sched.start(given)
    assert ring.sched.credits == 1
    await rig.until(55)
    assert order == [job.finished for job in (done, lost, innocent, kept)]
    assert [job.status for job in jobs] == [-error, 1, 1, -error, 0]
    assert queued.ran_at == pytest.approx(50)


@on_rig
async def test_a_shared_ring_is_reset_around_the_offender(rig):
    """TDR-7."""
    ring = rig.ring(credits=2, timeout=10)
    log = rig.record()
    offender = rig.entity(ring)
    hung, other = rig.submit(offender), rig.submit(rig.entity(ring), 1)
    behind = rig.submit(offender, 1)
    reset = ring.recover

    async def recover(job):
        job.entity.kill()
        return await reset(job)

    ring.recover = recover
    await rig.until(20)
    assert [job.status for job in (hung, other, behind)] == [-errno.ETIMEDOUT, 1, -errno.ESRCH]
    assert (other.executions, other.ended_at) == (1, 11)
    names = [EVENT_NAMES[type(event)].removeprefix("drm_sched_") for event in log]
    assert [name for name in names[names.index("job_timedout") :] if "fence" not in name] == [
        *("job_timedout", "entity_kill", "stop", "start", "job_done", "job_verdict"),
        *("job_killed", "job_done"),
    ]


@on_rig
async def test_a_firmware_queue_is_torn_down_from_its_own_handler(rig):
    """TDR-7."""
    ring = rig.ring(credits=2, timeout=10)
    entity = rig.entity(ring)
    jobs = [rig.submit(entity) for _ in range(3)]

    async def recover(job):
        ring.sched.stop()
        job.reattach(rig.fence(at=11, error=errno.ETIMEDOUT))
        await rig.until(11)
        ring.sched.fini()
        return TimeoutStatus.RESET

    ring.recover = recover
    await rig.until(100)
    assert [-job.status for job in jobs] == [errno.ETIMEDOUT, errno.ECANCELED, errno.ESRCH]
    assert (len(ring.timeouts), set(ring.freed), rig.module.schedulers) == (1, set(jobs), {})


@pytest.mark.parametrize("priority", [Priority.NORMAL, Priority.KERNEL])
@on_rig
async def test_a_guilty_contexts_jobs_wait_their_turn_and_reach_the_driver_cancelled(rig, priority):
    """TDR-8, TDR-9."""
    ring, second_ring, guilt = rig.ring(timeout=10), rig.ring(), Guilt()
    hung = rig.submit(rig.entity(ring, priority=priority, guilt=guilt))
    sibling = rig.submit(rig.entity(second_ring, guilt=guilt), 1, after=[rig.fence(at=30)])
    await sibling.finished.wait()
    assert (sibling.ran_at, second_ring.ran) == (30, [sibling])
    expected = (0, 1, 1) if priority is Priority.KERNEL else (1, -errno.ECANCELED, 0)
    assert (hung.karma, sibling.status, sibling.executions) == expected


@on_rig
async def test_flush_waits_for_the_ring_not_for_the_end(rig):
    """KILL-1."""
    entity = rig.entity(rig.ring(credits=1))
    jobs = [rig.submit(entity, 1500) for _ in range(3)]
    assert (await entity.flush(), rig.now) == (False, 1000)
    assert (await entity.flush(timeout=None), rig.now) == (True, 3000)
    assert (jobs[-1].status, entity.stopped) == (0, False)


@on_rig
async def test_a_kill_ends_a_flush(rig):
    """KILL-1."""
    entity = rig.entity(rig.ring())
    rig.submit(entity, after=[rig.fence()])
    rig.sim.call_later(5000 * MS, entity.kill)
    await entity.flush(timeout=None)
    assert rig.now == 5000


@on_rig
async def test_only_the_last_users_death_kills_an_entity_but_destroy_always_does(rig):
    """KILL-2."""
    ring = rig.ring()
    own, passed_on = rig.entity(ring, pid=1), rig.entity(ring, pid=1)
    passed_on.last_user = 2
    for entity in (own, passed_on):
        await entity.flush(killed_pid=1)
    assert (own.stopped, passed_on.stopped) == (True, False)
    job = rig.submit(passed_on, after=[rig.fence(at=4000)])
    await passed_on.destroy()
    assert (rig.now, passed_on.stopped) == (1000, True)
    await job.finished.wait()
    assert (job.status, job.ended_at) == (-errno.ESRCH, 4000)


@on_rig
async def test_killed_jobs_end_in_order_after_all_they_would_have_waited_for(rig):
    """KILL-3, KILL-4, KILL-5."""
    ring = rig.ring(credits=1)
    entity = rig.entity(ring)
    elsewhere = rig.submit(rig.entity(rig.ring()), 30)
    running = rig.submit(entity, 10)
    queued = [
        rig.submit(entity, 1),
        rig.submit(entity, 1, after=[rig.fence(at=20), rig.fence(at=15)]),
        rig.submit(entity, 1, after=[elsewhere.finished.scheduled]),
        rig.submit(entity, 1),
    ]
    await rig.until(1)
    entity.kill()
    assert [job.status for job in queued] == [0] * 4
    await rig.until(30)
    assert (running.status, running.ended_at) == (1, 10)
    assert [(job.ran_at, job.ended_at) for job in queued] == [(t, t) for t in (10, 20, 30, 30)]
    assert {(job.finished.scheduled.status, job.status) for job in queued} == {(1, -errno.ESRCH)}
    assert ring.prepared == ring.ran == [running]
    assert set(ring.freed) == {running, *queued}


@on_rig
async def test_killing_a_job_that_lacks_credits_lets_smaller_ones_run(rig):
    """KILL-3, SCHED-14."""
    ring = rig.ring(credits=2)
    _, big, small = (rig.submit(rig.entity(ring), credits=credits) for credits in (1, 2, 1))
    await rig.until(1)
    big.entity.kill()
    await rig.settle()
    assert small.ran_at == pytest.approx(1)


@on_rig
async def test_a_long_chain_of_killed_jobs_does_not_recurse(rig):
    """KILL-4."""
    ring = rig.ring()
    entities = rig.entity(ring), rig.entity(ring)
    job = rig.submit(entities[1], after=[rig.fence(at=1)])
    for index in range(2000):
        job = rig.submit(entities[index % 2], after=[job])
    for entity in entities:
        entity.kill()
    await job.finished.wait()
    assert (job.ended_at, len(ring.freed), ring.ran) == (1, 2001, [])


@on_rig
async def test_a_job_pushed_to_a_killed_entity_is_cancelled_in_its_turn(rig):
    """KILL-6. In Linux its fences would stay pending."""
    ring = rig.ring()
    entity = rig.entity(ring)
    running = rig.submit(entity, 5)
    await rig.settle()
    entity.kill()
    late = rig.submit(entity, 1)
    await late.finished.wait()
    assert (late.status, late.ended_at, ring.ran) == (-errno.ESRCH, 5, [running])


@pytest.mark.parametrize("killed_before", [False, True])
@on_rig
async def test_abort_ends_queued_jobs_without_waiting_for_their_dependencies(rig, killed_before):
    """RESET-3."""
    ring = rig.ring()
    entity = rig.entity(ring)
    jobs = [rig.submit(entity, after=[rig.fence(at=5)]), rig.submit(entity)]
    if killed_before:
        entity.kill()
    await rig.until(1)
    entity.abort(errno.ENODEV)
    assert [job.status for job in jobs] == [-errno.ENODEV] * 2
    await rig.until(10)
    assert (ring.freed, ring.ran) == (jobs, [])


@on_rig
async def test_teardown_cancels_and_frees_the_ring_oldest_first(rig):
    """KILL-7. Linux goes newest first, which signals a context's fences out of order."""
    ring = rig.ring(timeout=10)
    entity, unused = rig.entity(ring), rig.entity(ring)
    jobs = [rig.submit(entity) for _ in range(3)]
    await rig.settle()
    ring.sched.fini()
    assert ring.cancelled == ring.freed == jobs
    late = rig.submit(unused)
    await rig.until(100)
    assert [-job.status for job in (*jobs, late)] == [errno.ECANCELED] * 3 + [errno.ESRCH]
    assert ring.timeouts == []


def test_a_job_that_ends_as_its_timer_fires_is_freed_once_and_harms_no_other():
    """INC-6 (b), TDR-2: some seeds free it first, and others give it to the handler."""

    async def main(rig):
        ring = rig.ring(timeout=100)
        entity = rig.entity(ring)
        jobs = rig.submit(entity, 100), rig.submit(entity, 99), rig.submit(entity)
        await rig.until(1000)
        assert [job.status for job in jobs] == [1, 1, -errno.ETIMEDOUT]
        assert ring.freed == list(jobs)
        return tuple((time, jobs.index(job)) for time, job in ring.timeouts)

    assert {simulate(main, seed) for seed in range(12)} == {((299, 2),), ((100, 0), (299, 2))}
