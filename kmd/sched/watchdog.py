"""A scheduler's one timeout (TDR-1 to TDR-4): Linux's `work_tdr`.

The driver's handler must be able to wait for hardware, so each expiry gets a task of its own. Rings
that share a reset share a lock, which stands for Linux's ordered work queue.
"""

from typing import TYPE_CHECKING

from accelemu.firmware.sim import Mutex, Timer
from accelemu.kmd.sched.backend import TimeoutStatus
from accelemu.kmd.sched.job import Job
from accelemu.uapi.trace.sched import JobTimedOut, JobVerdict

if TYPE_CHECKING:
    from accelemu.kmd.sched.scheduler import Scheduler


class Watchdog:
    __slots__ = ("_cause", "_lock", "_scheduler", "_timer", "suspect", "timeout")

    def __init__(self, scheduler: "Scheduler", timeout: int | None, lock: Mutex | None) -> None:
        self.timeout = timeout
        self.suspect: Job | None = None
        """The job that the handler has now. It must not be freed meanwhile."""
        self._scheduler = scheduler
        self._lock = lock or Mutex(scheduler.sim, f"the recovery of {scheduler}")
        self._timer = Timer(scheduler.sim, self._expire)
        self._cause = ""
        """Why the handler is due, from the expiry until it starts."""

    def restart(self) -> None:
        """Give the oldest job, if there is one, the whole timeout. A reported fault stays due."""
        if self._cause == "timeout":
            self._cause = ""
        if self.timeout is not None and self._scheduler.pending:
            self._timer.start(self.timeout)
        else:
            self._timer.cancel()

    def cancel(self) -> None:
        self._timer.cancel()
        self._cause = ""

    def fault(self) -> None:
        self._expire("fault")

    def _expire(self, cause: str = "timeout") -> None:
        if self._cause != "fault":
            self._cause = cause
            self._scheduler.sim.spawn(f"the timeout handler of {self._scheduler}", self._handle)

    async def _handle(self) -> None:
        scheduler, trace = self._scheduler, self._scheduler.sim.trace
        owner = scheduler.sim.current()
        await self._lock.acquire(owner)
        try:
            if self._cause == "fault":
                scheduler.free_finished()  # So that the oldest job is the one that faulted.
            cause, self._cause = self._cause, ""
            if not cause or not scheduler.pending or scheduler.stopped:
                # The job was freed or the ring was reset while this waited its turn. If the timer
                # runs now, it is for a later job.
                return
            self._timer.cancel()
            self.suspect = job = scheduler.pending[0]
            if trace.on:
                trace.emit(JobTimedOut(job.id, scheduler.device, scheduler.name, cause))
            status = await scheduler.backend.timedout_job(job)
            if trace.on:
                trace.emit(JobVerdict(job.id, status.name))
            self.suspect = None
            scheduler.free_finished()
            if status is TimeoutStatus.ENODEV or scheduler.stopped:
                self.cancel()
            else:
                self.restart()
        finally:
            self._lock.release(owner)
