"""Plausible bugs in the scheduler, each with a conformance case that catches it."""

import pytest
from mutation import Mutation

from accelemu.kmd.sched import Entity, Fair, Job, Scheduler
from accelemu.kmd.sched.watchdog import Watchdog

MUTATIONS = [
    Mutation(
        "ignores credits",
        Scheduler._select_job,
        "job.credits > available",
        "False",
        "scheduler/credits-bound-the-ring",
    ),
    Mutation(
        "leaks credits",
        Scheduler.job_done,
        "self.credits -= job.credits",
        "pass",
        "scheduler/credits-bound-the-ring",
    ),
    Mutation(
        "loses the hardware fence's error",
        Job.hardware_signaled,
        "fence.error",
        "0",
        "native-recovery/errors-do-not-spread",
    ),
    Mutation(
        "passes a dependency's error on",
        Entity._dependency_signaled,
        "self.dependency = None",
        "self.dependency = None; self.queue[0].finished.set_error(fence.error)",
        "native-recovery/errors-do-not-spread",
    ),
    Mutation(
        "keeps the first fence of a context, not the latest",
        Job.add_dependency,
        " or fence.is_later(known)",
        "",
        "scheduler/waits-for-every-dependency",
    ),
    Mutation(
        "forgets the other dependencies after one has blocked",
        Entity.pop_job,
        "if self._block_on(job, fence):",
        "if self._block_on(job, fence):\n                    job.dependencies = {}",
        "scheduler/waits-for-every-dependency",
    ),
    Mutation(
        "pipelines across rings",
        Entity._block_on,
        "fence.scheduler is self.scheduler",
        "True",
        "scheduler/other-ring-dependency-is-awaited-in-full",
    ),
    Mutation(
        "never pipelines",
        Entity._block_on,
        "fence = fence.scheduled",
        "pass",
        "scheduler/same-ring-dependency-is-pipelined",
    ),
    Mutation(
        "does not wake when a dependency signals",
        Scheduler.unblock_entity,
        "self._work.wake_all()",
        "pass",
        "scheduler/blocked-head-blocks-only-its-queue",
    ),
    Mutation(
        "moves an entity whose job is still running",
        Entity.select_scheduler,
        " and last.signaled",
        "",
        "scheduler/busy-queue-keeps-its-ring",
    ),
    Mutation(
        "bills every priority alike",
        Fair.on_run,
        "_SHIFT[job.entity.priority]",
        "4",
        "scheduler/fair-shares-time-by-priority",
    ),
    Mutation(
        "does not restart the timer for the next job",
        Watchdog.restart,
        "self._timer.start(self.timeout)",
        "self._timer.pending or self._timer.start(self.timeout)",
        "scheduler/each-job-gets-the-whole-timeout",
    ),
    Mutation(
        "cancels killed jobs without waiting",
        Entity._reap,
        "await fence.wait()",
        "pass",
        "scheduler/killed-jobs-release-their-waiters-in-turn",
    ),
    Mutation(
        "leaves a killed job's scheduled fence pending",
        Entity._cancel_first,
        "finished.scheduled.signal()",
        "pass",
        "scheduler/killed-jobs-release-their-waiters-in-turn",
    ),
]


@pytest.mark.parametrize("mutation", MUTATIONS, ids=str)
def test_a_case_catches(mutation):
    mutation.check()
