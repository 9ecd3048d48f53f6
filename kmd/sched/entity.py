"""A queue of jobs that run in order: Linux's `drm_sched_entity`.

Only the first job counts (SCHED-1). The entity works through that job's dependencies one by one,
and it is out of the run queue's way while it waits for one. Killing it turns the queue over to a
task that ends the jobs in order, where Linux chains callbacks and work items to the same effect.
"""

import errno
from collections import deque
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

import attrs

from accelemu.firmware.sim import Task, WaitQueue
from accelemu.kmd.fence import Fence, Timeline
from accelemu.kmd.sched.fence import FinishedFence, ScheduledFence
from accelemu.kmd.sched.job import Job
from accelemu.kmd.sched.policy import Priority
from accelemu.uapi.clock import SEC
from accelemu.uapi.probe import Mark
from accelemu.uapi.trace.sched import EntityKill, JobAddDep, JobKilled, JobQueue, JobUnschedulable

if TYPE_CHECKING:
    from accelemu.kmd.sched.scheduler import Scheduler

FLUSH_TIMEOUT = 1 * SEC
"""How long an exiting process waits for its queued jobs to enter the ring (KILL-1)."""


@attrs.define
class Guilt:
    """Whether a context has hung the device. Its entities may share one (TDR-8)."""

    guilty: bool = False


class Entity:
    __slots__ = (
        "_drained",
        "_last_popped",
        "_reaper",
        "_seqno",
        "_timelines",
        "_unchecked",
        "client_id",
        "dependency",
        "guilt",
        "last_user",
        "mark",
        "name",
        "pid",
        "priority",
        "queue",
        "scheduler",
        "schedulers",
        "stopped",
    )

    def __init__(
        self,
        schedulers: Sequence["Scheduler"],
        priority: Priority = Priority.NORMAL,
        *,
        name: str,
        client_id: int = 0,
        pid: int = 0,
        guilt: Guilt | None = None,
    ) -> None:
        self.schedulers = schedulers
        """The rings that it may use. Assign another list at any time."""
        self.scheduler = scheduler = schedulers[0]
        self.priority = priority
        """A change applies from the next job that reaches the head of the queue."""
        self.name = name
        self.client_id = client_id
        self.pid = pid
        self.last_user = pid
        """The process whose SIGKILL kills the entity. Drivers set it at each submit (KILL-2)."""
        self.guilt = guilt or Guilt()
        self.queue: deque[Job] = deque()
        self.dependency: Fence | None = None
        """What the first job is blocked on."""
        self.stopped = False
        self.mark: Mark = None
        """For the checker: the end of its latest job."""
        fences = scheduler.module.fences
        self._timelines = (
            fences.timeline("drm_sched", scheduler.name),
            fences.timeline("drm_sched", scheduler.name),
        )
        self._seqno = 0
        self._unchecked: Iterator[Fence] | None = None
        self._last_popped: Fence | None = None
        self._reaper: Task | None = None
        self._drained = WaitQueue(scheduler.sim)

    @property
    def context(self) -> int:
        """That of its *finished* fences."""
        return self._timelines[1].context

    @property
    def queued(self) -> int:
        return len(self.queue)

    @property
    def error(self) -> int:
        """That of the last job to leave the queue (RESET-2)."""
        return self._last_popped.error if self._last_popped else 0

    # Submission, through `Job.arm` and `Job.push`.

    def select_scheduler(self) -> "Scheduler":
        """Move to the least loaded ring, if that cannot reorder any job (SCHED-16)."""
        current, choices = self.scheduler, self.schedulers
        if (len(choices) == 1 and choices[0] is current) or self.stopped:
            return current
        # Counting seqnos, not the queue, also sees the jobs of a batch that are only armed so far.
        last = self._last_popped
        if self._seqno and not (last and last.seqno == self._seqno and last.signaled):
            return current
        ready = (scheduler for scheduler in choices if scheduler.ready)
        best = min(ready, key=lambda scheduler: scheduler.score, default=current)
        if best is not current:
            current.remove_entity(self)
            self.scheduler = best
            scheduled, finished = (
                Timeline(old.domain, old.context, old.driver, best.name) for old in self._timelines
            )
            self._timelines = scheduled, finished
        return best

    def next_fence(self) -> FinishedFence:
        self._seqno += 1
        return FinishedFence(self._timelines, self._seqno, self.scheduler)

    def push(self, job: Job) -> None:
        scheduler = self.scheduler
        sim = scheduler.sim
        job.pushed_at = sim.now
        if sim.trace.detailed:
            self._trace_push(job)
        if scheduler.closed:
            self.kill()
        scheduler.unfinished += 1
        self.queue.append(job)
        if self.stopped:
            self._start_reaper()
        elif len(self.queue) == 1:
            scheduler.add_entity(self)

    def _trace_push(self, job: Job) -> None:
        scheduler, fence = self.scheduler, job.finished
        emit = scheduler.sim.trace.emit
        emit(
            JobQueue(
                job.id,
                fence.context,
                fence.seqno,
                scheduler.device,
                scheduler.name,
                len(self.queue),
                scheduler.credits,
                self.client_id,
                self.pid,
                self.name,
                int(self.priority),
                job.credits,
            )
        )
        for dep in job.dependencies.values():
            emit(JobAddDep(job.id, fence.context, fence.seqno, dep.context, dep.seqno))

    # The scheduler's side.

    def pop_job(self) -> Job | None:
        """Take the first job, or else return None and wake the scheduler when it can go on."""
        job = self.queue[0]
        if job.dependencies:
            if self._unchecked is None:
                self._unchecked = iter(job.dependencies.values())
            for fence in self._unchecked:
                if self._block_on(job, fence):
                    return None
            self._unchecked = None
            job.dependencies.clear()
        while (extra := self.scheduler.backend.prepare_job(job)) is not None:
            if self._block_on(job, extra):
                return None
        if self.guilt.guilty:
            job.finished.set_error(errno.ECANCELED)
        self._last_popped = job.finished
        self.queue.popleft()
        if not self.queue:
            self._drained.wake_all()
        return job

    def _block_on(self, job: Job, fence: Fence) -> bool:
        own = job.finished
        if own.context - 1 <= fence.context <= own.context:  # SCHED-8
            return False
        if (
            isinstance(fence, FinishedFence)
            and fence.scheduler is self.scheduler
            and not (fence.error or fence.dont_pipeline)
        ):
            fence = fence.scheduled  # The ring keeps the order from there (SCHED-9).
        if not fence.add_callback(self._dependency_signaled):
            return False
        self.dependency = fence
        trace = self.scheduler.sim.trace
        if trace.detailed:
            trace.emit(JobUnschedulable(job.id, own.context, own.seqno, fence.context, fence.seqno))
        return True

    def _dependency_signaled(self, fence: Fence) -> None:
        self.dependency = None
        self.scheduler.unblock_entity(self)

    # Teardown.

    async def flush(
        self, timeout: int | None = FLUSH_TIMEOUT, killed_pid: int | None = None
    ) -> bool:
        """Wait until every job has entered the ring, not until it has ended (KILL-1).

        Returns False if `timeout` came first. A caller that is dying of SIGKILL gives its pid, and
        then kills the entity after the wait if it was the last to use it (KILL-2).
        """
        deadline = None if timeout is None else self.scheduler.sim.now + timeout
        why = f"the queued jobs of {self.name} to enter the ring"
        in_time = True
        while in_time and self.queue and not self.stopped:
            in_time = await self._drained.wait(why, deadline)
        if killed_pid == self.last_user:
            self.kill()
        return in_time

    async def destroy(self) -> None:
        try:
            await self.flush()
        finally:
            self.kill()

    def kill(self) -> None:
        """Cancel the queued jobs, and any pushed later. Those in the ring run on (KILL-3)."""
        if self.stopped:
            return
        self.stopped = True
        trace = self.scheduler.sim.trace
        if trace.detailed:
            trace.emit(EntityKill(self.context, self.name, len(self.queue)))
        if self.dependency is not None:
            self.dependency.remove_callback(self._dependency_signaled)
        self.dependency = self._unchecked = None
        self.scheduler.remove_entity(self)
        self._drained.wake_all()
        if self.queue:
            self._start_reaper()

    def abort(self, error: int) -> None:
        """Kill, and end the queued jobs now with `error`, for a device that is gone (RESET-3).

        They do not wait for their dependencies. End the jobs in the ring first, to keep the order.
        """
        self.kill()
        if self._reaper is not None:
            self.scheduler.sim.kill(self._reaper)
            self._reaper = None
        while self.queue:
            self._cancel_first(error)

    def _start_reaper(self) -> None:
        if self._reaper is None:
            self._reaper = self.scheduler.sim.spawn(f"the cancelling of {self.name}", self._reap)

    async def _reap(self) -> None:
        """End each job no sooner than it could have started, as others rely on that (KILL-4)."""
        while self.queue:
            for fence in (self._last_popped, *self.queue[0].dependencies.values()):
                if isinstance(fence, ScheduledFence):
                    fence = fence.finished
                if fence is not None:
                    await fence.wait()
            self._cancel_first(errno.ESRCH)
        self._reaper = None

    def _cancel_first(self, error: int) -> None:
        job, scheduler = self.queue.popleft(), self.scheduler
        self._last_popped = finished = job.finished
        job.dependencies.clear()
        if scheduler.sim.trace.detailed:
            scheduler.sim.trace.emit(JobKilled(job.id, finished.context, finished.seqno, error))
        scheduler.unfinished -= 1
        finished.scheduled.signal()
        finished.finish(error)
        scheduler.backend.free_job(job)
