"""The two fences of a job (SCHED-4, SCHED-5), which Linux keeps in one `drm_sched_fence`.

They can outlive their job by far, in a sync object or a reservation, so they never point to it, and
let go of each other and of the scheduler once the job has finished.
"""

from accelemu.kmd.fence import Fence, Timeline


class ScheduledFence(Fence):
    """Signals when the job has been put in the ring."""

    __slots__ = ("finished",)

    finished: "FinishedFence | None"


class FinishedFence(Fence):
    """Signals when the job has ended, with its error. It is the one that userspace sees."""

    __slots__ = ("dont_pipeline", "parent", "scheduled", "scheduler")

    def __init__(self, timelines: tuple[Timeline, Timeline], seqno: int, scheduler: object) -> None:
        self.scheduled = ScheduledFence(timelines[0], seqno)
        self.scheduled.finished = self
        Fence.__init__(self, timelines[1], seqno)
        self.scheduler = scheduler
        self.parent: Fence | None = None
        """The hardware fence, while the job is attached to one."""
        self.dont_pipeline = False
        """Makes even jobs of the same ring wait for this fence itself (SCHED-9)."""

    def set_parent(self, parent: Fence | None) -> None:
        self.parent = parent
        if self.deadline is not None:
            self.pass_deadline(self.deadline)

    def pass_deadline(self, deadline: int) -> None:
        if self.parent is not None:
            self.parent.set_deadline(deadline)

    def finish(self, error: int) -> None:
        self.scheduled.finished = self.scheduler = self.parent = None
        self.signal(error)
