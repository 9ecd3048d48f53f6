"""Jobs, dependencies, credits and the choice of ring."""

import errno
import gc
import weakref

import pytest
from mock_ring import MockJob, on_rig

from accelemu.kmd.fence import FenceArray, FenceChain
from accelemu.kmd.mm.resv import Reservation, Usage
from accelemu.kmd.sched import Priority
from accelemu.uapi.clock import MS
from accelemu.uapi.trace import sched as events
from accelemu.uapi.trace.tracer import EVENT_NAMES


@on_rig
async def test_a_blocked_head_blocks_its_entity_and_no_other(rig):
    """SCHED-1."""
    ring = rig.ring()
    a, b = rig.entity(ring), rig.entity(ring)
    head, behind = rig.submit(a, 1, after=[rig.fence(at=5)]), rig.submit(a, 1)
    other = rig.submit(b, 1)
    await behind.finished.wait()
    assert [job.ended_at for job in (other, head, behind)] == [1, 6, 7]


@pytest.mark.parametrize("policy", ["fifo", "rr", "fair"])
@on_rig
async def test_with_a_scheduler_for_each_queue_the_policy_decides_nothing(rig, policy):
    """SCHED-2."""
    entities = [rig.entity(rig.ring(policy=policy), priority=level) for level in Priority]
    jobs = [rig.submit(entity, 1) for entity in entities]
    await rig.until(1)
    assert [job.ended_at for job in jobs] == [1] * 4


@on_rig
async def test_fences_are_numbered_at_arm_in_two_contexts(rig):
    """SCHED-3, SCHED-4."""
    entity = rig.entity(rig.ring())
    MockJob(entity, 1, 1).add_dependency(rig.fences.stub)  # Abandoned before it is armed.
    assert not rig.fences.pending
    for seqno in (1, 2):
        finished = rig.submit(entity).finished
        assert (finished.context, finished.seqno) == (entity.context, seqno)
        assert (finished.scheduled.context, finished.scheduled.seqno) == (entity.context - 1, seqno)
        assert finished.names == finished.scheduled.names == ("drm_sched", "ring0")


@on_rig
async def test_scheduled_means_in_the_ring_and_finished_copies_the_hardware(rig):
    """SCHED-5, RESET-2."""
    ring = rig.ring()
    entity = rig.entity(ring)
    first, second = rig.submit(entity), rig.submit(entity)
    await rig.settle()
    assert (second.finished.scheduled.status, second.executions, second.status) == (1, 0, 0)
    ring.advance()
    ring.advance(errno.EIO)
    assert (first.status, second.status, entity.error) == (1, -errno.EIO, errno.EIO)


@on_rig
async def test_run_job_may_end_a_job_on_the_spot(rig):
    """SCHED-6."""
    ring = rig.ring(credits=1)
    failed = rig.fence()
    failed.signal(errno.ENODATA)
    answers = [None, OSError(errno.ENOMEM, "no room"), failed]

    def run_job(job):
        if isinstance(answer := answers.pop(0), OSError):
            raise answer
        return answer

    ring.run_job = run_job
    entity = rig.entity(ring)
    jobs = [rig.submit(entity) for _ in range(3)]
    await rig.settle()
    assert [job.status for job in jobs] == [1, -errno.ENOMEM, -errno.ENODATA]
    assert ring.freed == jobs


@on_rig
async def test_dependencies_keep_the_latest_of_a_context_and_come_before_prepare_job(rig):
    """SCHED-7."""
    producer, ring = rig.entity(rig.ring()), rig.ring()
    early, middle, late = (rig.submit(producer, 1) for _ in range(3))
    gate = rig.fence(at=4)
    job = rig.submit(rig.entity(ring), 1, after=[middle, late, gate, early])
    job.needs = [rig.fence(at=6), rig.fences.stub, rig.fence(at=8)]
    assert list(job.dependencies.values()) == [late.finished, gate]
    await rig.until(3)
    assert ring.prepared == []
    await job.finished.wait()
    assert (job.ran_at, ring.prepared) == (8, [job] * 4)


@pytest.mark.parametrize(("write", "start"), [(False, 2), (True, 3)])
@on_rig
async def test_implicit_dependencies_come_from_a_reservation(rig, write, start):
    """RESV-8."""
    resv = Reservation()
    for usage in Usage:
        resv.add(rig.fence(at=usage + 1), usage)
    job = MockJob(rig.entity(rig.ring()), 1, 1)
    job.add_implicit_dependencies(resv, write=write)
    resv.add(job.arm(), Usage.to_record(write=write))
    job.push()
    await job.finished.wait()
    assert job.ran_at == start


@on_rig
async def test_a_dependency_on_the_same_entity_is_skipped(rig):
    """SCHED-8."""
    entity = rig.entity(rig.ring())
    first = rig.submit(entity, 5)
    first.finished.dont_pipeline = True
    second = rig.submit(entity, 1, after=[first, first.finished.scheduled])
    await rig.settle()
    assert second.ran_at == 0


@pytest.mark.parametrize(
    ("kind", "start"),
    [("plain", 2), ("dont_pipeline", 7), ("error", 7), ("ring", 7), ("array", 7), ("point", 7)],
)
@on_rig
async def test_only_a_plain_dependency_on_the_same_ring_is_pipelined(rig, kind, start):
    """SCHED-9, SCHED-10."""
    ring = rig.ring()
    first = rig.submit(rig.entity(ring), 5, after=[rig.fence(at=2)])
    fence = first.finished
    fence.dont_pipeline = kind == "dont_pipeline"
    if kind == "error":
        fence.set_error(errno.EIO)
        rig.sim.call_later(MS, lambda: fence.set_error(0))  # Or the mock would skip the job.
    elif kind in ("array", "point"):
        fence = FenceArray([fence]) if kind == "array" else FenceChain(None, fence, 1)
    second = rig.submit(rig.entity(rig.ring() if kind == "ring" else ring), 1, after=[fence])
    await second.finished.wait()
    assert (second.ran_at, second.ended_at) == (start, 8)


@on_rig
async def test_a_long_wait_for_a_failed_dependency_does_no_harm(rig):
    """SCHED-11, SCHED-12."""
    ring = rig.ring(timeout=10)
    job = rig.submit(rig.entity(ring), 1, after=[rig.fence(at=1000, error=errno.EIO)])
    await job.finished.wait()
    assert (job.status, job.executions, job.ended_at, ring.timeouts) == (1, 1, 1001, [])


@on_rig
async def test_credits_are_held_from_run_to_done_and_cut_to_the_limit(rig):
    """SCHED-13."""
    entity = rig.entity(rig.ring(credits=4))
    with pytest.raises(OSError, match="credit") as raised:
        rig.submit(entity, credits=0)
    assert raised.value.errno == errno.EINVAL
    jobs = [rig.submit(entity, 1, credits=credits) for credits in (2, 2, 1, 9, 1)]
    await jobs[-1].finished.wait()
    assert [job.ran_at for job in jobs] == [0, 0, 1, 3, 4]
    assert rig.warnings == [
        "mock ring0: job 4 of e1 asks for 9 credits, and is cut to the limit of 4"
    ]


@on_rig
async def test_nothing_slips_past_a_job_that_lacks_credits(rig):
    """SCHED-14: not even while that job has a dependency that nobody has looked at."""
    ring = rig.ring(credits=3)
    rig.submit(rig.entity(ring), 5, credits=2)
    big = rig.submit(rig.entity(ring), 1, after=[rig.fence(at=20)], credits=2)
    small = rig.submit(rig.entity(ring), 1)
    low = rig.submit(rig.entity(ring, priority=Priority.LOW), 1)
    await big.finished.wait()
    assert (small.ran_at, low.ran_at, big.ran_at) == (5, 5, 20)


@on_rig
async def test_credits_return_first_and_jobs_are_freed_later_in_run_order(rig):
    """SCHED-15."""
    ring = rig.ring()
    first = rig.submit(rig.entity(ring), credits=2)
    await rig.settle()
    urgent = rig.submit(rig.entity(ring, priority=Priority.KERNEL), credits=3)
    await rig.settle()
    assert list(ring.jobs) == [first, urgent]
    seen = []
    urgent.finished.add_callback(lambda _: seen.append(ring.sched.credits))
    urgent.hardware.signal()
    await rig.settle()
    assert (seen, ring.freed) == ([2], [])
    first.hardware.signal()
    assert ring.freed == []
    await rig.settle()
    assert ring.freed == [first, urgent]


@on_rig
async def test_an_entity_moves_to_the_least_loaded_ring_only_when_idle(rig):
    """SCHED-16."""
    rings = [rig.ring() for _ in range(3)]
    entity = rig.entity(*rings)
    first = rig.submit(entity, 1)
    for _ in range(3):
        rig.submit(rig.entity(rings[0]), 10)
    while_queued = rig.submit(entity, 1)
    await rig.settle()
    while_running = rig.submit(entity, 1)
    assert {job.scheduler for job in (first, while_queued, while_running)} == {rings[0].sched}
    await while_running.finished.wait()
    rings[1].sched.ready = False
    moved = rig.submit(entity, 1)
    assert (moved.scheduler, moved.finished.names[1]) == (rings[2].sched, "ring2")
    assert (moved.finished.context, moved.finished.seqno) == (first.finished.context, 4)
    assert entity not in rings[0].sched.entities


@on_rig
async def test_the_jobs_of_a_batch_stay_on_one_ring(rig):
    """SCHED-16."""
    rings = rig.ring(), rig.ring()
    entity = rig.entity(*rings)
    batch = MockJob(entity, 1, 1), MockJob(entity, 1, 1)
    batch[0].arm()
    rig.submit(rig.entity(rings[0]), 1)
    batch[1].arm()
    for job in batch:
        job.push()
    await rig.until(3)
    assert rings[1].ran == []


@on_rig
async def test_the_score_counts_unfinished_jobs_and_attached_entities(rig):
    """SCHED-17. Unlike in Linux, killed jobs give their point back."""
    ring = rig.ring(credits=1)
    entity = rig.entity(ring)
    scores = [ring.sched.score]
    for _ in range(3):
        rig.submit(entity, 1)
    for step in (lambda: rig.until(0), lambda: rig.until(1)):
        await step()
        scores.append(ring.sched.score)
    entity.kill()
    scores.append(ring.sched.score)
    await rig.until(2)
    assert [*scores, ring.sched.score] == [0, 4, 3, 2, 0]


@on_rig
async def test_a_deadline_is_kept_for_the_hardware_fence_and_changes_no_order(rig):
    """FENCE-16."""
    ring = rig.ring(credits=1)
    first, second = rig.submit(rig.entity(ring), 1), rig.submit(rig.entity(ring), 1)
    second.finished.set_deadline(7)
    await rig.until(1)
    assert (ring.ran, second.hardware.deadline) == ([first, second], 7)
    second.finished.set_deadline(3)
    assert second.hardware.deadline == 3


@on_rig
async def test_the_schedulers_task_takes_time_to_wake(rig):
    entity = rig.entity(rig.ring(credits=1, latency=MS))
    await rig.settle()
    jobs = [rig.submit(entity, 2) for _ in range(2)]
    await jobs[1].finished.wait()
    assert [job.ran_at for job in jobs] == pytest.approx([1, 4])


@on_rig
async def test_a_fence_that_someone_keeps_holds_no_job(rig):
    ring = rig.ring()
    entities = rig.entity(ring), rig.entity(ring)
    jobs = [rig.submit(entities[0], 1)]
    for index in range(1, 6):
        jobs.append(rig.submit(entities[index % 2], 1, after=jobs[-1:]))
    fences, watched = [job.finished for job in jobs], [weakref.ref(job) for job in jobs]
    await rig.until(6)
    gc.disable()  # They must go at once, not wait for a collection.
    try:
        for held in (jobs, ring.prepared, ring.ran, ring.freed):
            held.clear()
        assert [ref() for ref in watched] == [None] * 6
    finally:
        gc.enable()
    assert [fence.status for fence in fences] == [1] * 6


@on_rig
async def test_events_come_in_linuxs_order_with_its_counts(rig):
    """TRACE-2, TRACE-3, TRACE-4."""
    ring = rig.ring(credits=3)
    entity, gate = rig.entity(ring, client_id=7, pid=42), rig.fence()
    log = rig.record()
    job = rig.submit(entity, after=[gate], credits=2)
    await rig.settle()
    gate.signal()
    await rig.settle()
    ring.advance(errno.EIO)
    c, hardware = entity.context, job.hardware.context
    assert [(EVENT_NAMES[type(event)], event.context) for event in log] == [
        ("dma_fence_init", c - 1),
        ("dma_fence_init", c),
        ("drm_sched_job_queue", c),
        ("drm_sched_job_add_dep", c),
        ("drm_sched_job_unschedulable", c),
        ("dma_fence_signaled", gate.context),
        ("drm_sched_job_run", c),
        ("dma_fence_init", hardware),
        ("dma_fence_signaled", c - 1),
        ("dma_fence_signaled", hardware),
        ("drm_sched_job_done", c),
        ("dma_fence_signaled", c),
    ]
    assert log[2] == (1, c, 1, "mock", "ring0", 0, 0, 7, 42, "e1", 2, 2)
    assert log[6] == (1, c, 1, "mock", "ring0", 0, 2, 7)
    assert log[10] == (1, c, 1, errno.EIO, hardware, 1)


@on_rig
async def test_the_trace_and_the_dump_say_what_holds_each_job_up(rig):
    ring = rig.ring(credits=3)
    log = rig.record()
    blocked = rig.submit(rig.entity(ring), after=[gate := rig.fence()])
    rig.submit(rig.entity(ring), after=[blocked])
    entity = rig.entity(ring, pid=9)
    for _ in range(3):
        rig.submit(entity, credits=2)
    await rig.until(2)
    rig.submit(rig.entity(ring, priority=Priority.LOW))
    await rig.settle()
    stalls = [e for e in log if isinstance(e, events.JobUnschedulable | events.JobNoCredits)]
    assert [stall[3:] for stall in stalls] == [
        (gate.context, 1),
        (blocked.finished.scheduled.context, 1),
        (2, 1),
    ]
    assert rig.module.describe("another") == []
    assert rig.module.describe() == [
        "mock ring0: policy Fifo, 2 of 3 credits in flight",
        "  job 3 of e3, fence 8:1: in the ring for 2 ms",
        "  entity e1 (pid 0, NORMAL): 1 queued, job 1 waits for fence 4:1 (test gate)",
        "  entity e2 (pid 0, NORMAL): 1 queued, job 2 waits for fence 2:1 (drm_sched ring0)",
        "  entity e3 (pid 9, NORMAL): 2 queued, job 4 waits for credits (needs 2, 1 free)",
        "  entity e4 (pid 0, LOW): 1 queued, job 6 waits for its turn",
    ]
