"""Feeds one ring from its entities: Linux's `drm_gpu_scheduler`.

One model task frees finished jobs and runs new ones, where Linux has two work items on an ordered
queue. Everything else (a push, a fence callback, an interrupt) is a plain call that at most wakes
that task, so a burst of jobs costs one task switch. No lock is needed, as nothing here awaits.
"""

import errno
from collections import deque
from typing import TYPE_CHECKING, Any

from accelemu.firmware.sim import Mutex, WaitQueue
from accelemu.kmd.sched.backend import Backend
from accelemu.kmd.sched.entity import Entity
from accelemu.kmd.sched.job import Job
from accelemu.kmd.sched.policy import Policy
from accelemu.kmd.sched.run_queue import RunQueue
from accelemu.kmd.sched.watchdog import Watchdog
from accelemu.uapi.trace.sched import (
    JobDone,
    JobNoCredits,
    JobRun,
    SchedInit,
    SchedStart,
    SchedStop,
)

if TYPE_CHECKING:
    from accelemu.kmd.sched.module import SchedModule


class Scheduler:
    """`timeout` and `latency`, the time its task takes to wake, are in picoseconds.

    `policy` is the device's choice, which the machine may override. Schedulers whose rings are
    reset together must be given one `timeout_lock`.
    """

    def __init__(
        self,
        module: "SchedModule",
        backend: Backend[Any],
        *,
        device: str,
        name: str,
        credit_limit: int,
        timeout: int | None = None,
        latency: int = 0,
        policy: str = "fifo",
        timeout_lock: Mutex | None = None,
    ) -> None:
        self.module = module
        self.sim = module.sim
        self.backend = backend
        self.device = device
        self.name = name
        self.credit_limit = credit_limit
        self.credits = 0
        """In flight."""
        self.unfinished = 0
        """Jobs pushed and not done."""
        self.entities: dict[Entity, None] = {}
        """From their first push until they are killed or move to another ring."""
        self.pending: deque[Job] = deque()
        """Jobs that have been run and not freed, oldest first."""
        self.ready = True
        """Whether entities with a choice of rings may pick this one."""
        self.stopped = False
        self.closed = False
        self._run_queue = RunQueue(module.make_policy(policy))
        self._watchdog = Watchdog(self, timeout, timeout_lock)
        self._work = WaitQueue(self.sim)
        self._short_of_credits = 0
        """The id of the job that the ring waits to make room for."""
        self._last_finish = 0
        module.schedulers[self] = None
        self._trace_init()
        self.sim.spawn(f"the scheduler of {self}", self._main, latency)

    def __str__(self) -> str:
        return f"{self.device} {self.name}"

    @property
    def score(self) -> int:
        """Its load, for entities with a choice of rings (SCHED-17)."""
        return self.unfinished + len(self.entities)

    @property
    def policy(self) -> Policy:
        return self._run_queue.policy

    def set_policy(self, policy: Policy) -> None:
        self._run_queue.set_policy(policy)
        self._trace_init()
        self._work.wake_all()

    def _trace_init(self) -> None:
        if self.sim.trace.detailed:
            policy, timeout = type(self.policy).__name__, self._watchdog.timeout or 0
            self.sim.trace.emit(
                SchedInit(self.device, self.name, policy, self.credit_limit, timeout)
            )

    # The entities' side.

    def add_entity(self, entity: Entity) -> None:
        """`entity` was empty, and has a job."""
        self.entities[entity] = None
        self._run_queue.add(entity)
        self._work.wake_all()

    def unblock_entity(self, entity: Entity) -> None:
        self._run_queue.unblock(entity)
        self._work.wake_all()

    def remove_entity(self, entity: Entity) -> None:
        if entity in self.entities:
            del self.entities[entity]
            self._run_queue.remove(entity)
            self._work.wake_all()  # Its job may have been holding up smaller ones.

    # A job's way through the ring.

    async def _main(self, latency: int) -> None:
        while not self.closed:
            self.free_finished()
            while not self.stopped and (job := self._select_job()) is not None:
                self._run_job(job)
                self.free_finished()
            if not self.closed:
                await self._work.wait(None, latency=latency)

    def _select_job(self) -> Job | None:
        run_queue = self._run_queue
        while (entity := run_queue.first()) is not None:
            job = entity.queue[0]
            available = self.credit_limit - self.credits
            if job.credits > available:  # Nothing may slip past it (SCHED-14).
                if self.sim.trace.detailed and self._short_of_credits != job.id:
                    event = JobNoCredits(job.id, self.device, self.name, job.credits, available)
                    self.sim.trace.emit(event)
                self._short_of_credits = job.id
                return None
            self._short_of_credits = 0
            entry = run_queue.pop_first()
            if entity.pop_job() is None:
                run_queue.block(entry)
                continue
            run_queue.policy.on_run(job)
            if entity.queue:
                run_queue.add(entity)
            return job
        return None

    def _run_job(self, job: Job) -> None:
        finished = job.finished
        self.credits += job.credits
        self.pending.append(job)
        if len(self.pending) == 1:
            self._watchdog.restart()
        if self.sim.trace.detailed:
            self.sim.trace.emit(
                JobRun(
                    job.id,
                    finished.context,
                    finished.seqno,
                    self.device,
                    self.name,
                    len(job.entity.queue),
                    self.credits,
                    job.entity.client_id,
                )
            )
        error = 0
        try:
            finished.set_parent(self.backend.run_job(job))
        except OSError as refusal:
            error = refusal.errno or errno.EIO
        finished.scheduled.signal()
        self._follow_parent(job, error)

    def _follow_parent(self, job: Job, error_without: int) -> None:
        parent = job.finished.parent
        if parent is None:
            self.job_done(job, error_without)
        elif not parent.add_callback(job.hardware_signaled):
            self.job_done(job, parent.error)

    def job_done(self, job: Job, error: int) -> None:
        """Return the job's credits, and only then signal its *finished* fence (SCHED-15)."""
        self.credits -= job.credits
        self.unfinished -= 1
        finished = job.finished
        if self.sim.trace.detailed:
            parent = finished.parent
            hardware = (parent.context, parent.seqno) if parent else (-1, 0)
            error = error or finished.error
            self.sim.trace.emit(JobDone(job.id, finished.context, finished.seqno, error, *hardware))
        finished.finish(error)
        self._work.wake_all()

    def free_finished(self) -> None:
        """Free jobs in the order they were run, up to the first unfinished one (SCHED-15)."""
        pending, watchdog = self.pending, self._watchdog
        if not (pending and pending[0].finished.signaled):
            return
        while pending and pending[0].finished.signaled:
            if pending[0] is watchdog.suspect or (self.stopped and not self.closed):
                return
            self._free_job(pending.popleft())
        watchdog.restart()

    def _free_job(self, job: Job) -> None:
        finished = job.finished
        start = max(finished.scheduled.timestamp, self._last_finish)
        self._last_finish = max(start, finished.timestamp)
        if job.entity in self.entities:
            self._run_queue.policy.on_done(job, self._last_finish - start)
        self.backend.free_job(job)

    # Recovery and teardown.

    def fault(self) -> None:
        """Call the timeout handler now, for a fault that the driver has seen (TDR-2)."""
        self._watchdog.fault()

    def stop(self) -> None:
        """Pause, free the finished jobs, and detach the rest from the hardware (TDR-5)."""
        if self.stopped:
            return
        self.stopped = True
        self._watchdog.cancel()
        if self.sim.trace.detailed:
            self.sim.trace.emit(SchedStop(self.device, self.name))
        jobs, finished = list(self.pending), []
        self.pending.clear()
        for job in jobs:
            if job.finished.signaled and job is not self._watchdog.suspect:
                finished.append(job)
                continue
            self.pending.append(job)
            if (parent := job.finished.parent) is not None:
                parent.remove_callback(job.hardware_signaled)
                job.finished.parent = None
                self.credits -= job.credits
        for job in finished:
            self._free_job(job)

    def start(self, error: int = 0) -> None:
        """Carry on. Jobs that were not reattached end with `error`, or ECANCELED (TDR-6)."""
        if not self.stopped or self.closed:
            return
        self.stopped = False
        if self.sim.trace.detailed:
            self.sim.trace.emit(SchedStart(self.device, self.name))
        for job in self._in_flight():
            self.credits += job.credits
            self._follow_parent(job, error or errno.ECANCELED)
        self._watchdog.restart()
        self._work.wake_all()

    def fini(self) -> None:
        """Kill the entities, then cancel and free what is in the ring, oldest first (KILL-7)."""
        if self.closed:
            return
        self.start()
        self.closed = self.stopped = True
        self.ready = False
        del self.module.schedulers[self]
        for entity in list(self.entities):
            entity.kill()
        for job in self._in_flight():
            if not job.finished.signaled:  # Cancelling one job may have ended others.
                self.backend.cancel_job(job)
                assert job.finished.signaled, f"cancel_job left {job} pending"
        self.free_finished()
        self._watchdog.cancel()
        self._work.wake_all()

    def _in_flight(self) -> list[Job]:
        return [job for job in self.pending if not job.finished.signaled]
