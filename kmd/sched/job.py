"""One unit of work for a ring: Linux's `drm_sched_job`. Drivers subclass it.

Its life is init, dependencies, `arm`, `push`, then run, done and free (SCHED-3). Until `arm` it has
left no mark and can simply be dropped. Do not await between `arm` and `push`: that is what keeps
an entity's queue in the order of its fences, where Linux needs a lock.
"""

import errno
from typing import TYPE_CHECKING

from accelemu.kmd.fence import Fence
from accelemu.kmd.mm.resv import Reservation, Usage
from accelemu.kmd.sched.fence import FinishedFence
from accelemu.kmd.sched.policy import Priority
from accelemu.uapi.probe import HostProbe, Mark

if TYPE_CHECKING:
    from accelemu.kmd.sched.entity import Entity
    from accelemu.kmd.sched.scheduler import Scheduler


class Job:
    __slots__ = (
        "credits",
        "dependencies",
        "entity",
        "finished",
        "id",
        "karma",
        "marks",
        "pushed_at",
        "scheduler",
    )

    # Set by `arm`.
    id: int
    finished: FinishedFence
    scheduler: "Scheduler"

    def __init__(self, entity: "Entity", credits: int = 1) -> None:
        if credits < 1:
            raise OSError(errno.EINVAL, "a job costs at least one credit")
        self.entity = entity
        self.credits = credits
        self.dependencies: dict[int, Fence] = {}
        """By context. Emptied when the job leaves its entity."""
        self.pushed_at = 0
        self.karma = 0
        self.marks: tuple[Mark, ...] = ()
        """For the checker: all that it was told to wait for, signalled or not."""

    def __str__(self) -> str:
        return f"job {self.id} of {self.entity.name}"

    def add_dependency(self, fence: Fence) -> None:
        """Wait for `fence` first. The latest fence of a context stands for the rest (SCHED-7)."""
        if fence.mark:
            self.marks += (fence.mark,)
        known = self.dependencies.get(fence.context)
        if known is None or fence.is_later(known):
            self.dependencies[fence.context] = fence

    def add_resv_dependencies(self, resv: Reservation, usage: Usage) -> None:
        self.marks += tuple(resv.marks(usage))
        for fence in resv.fences(usage):
            self.add_dependency(fence)

    def add_implicit_dependencies(self, resv: Reservation, *, write: bool) -> None:
        """Wait for a buffer's other users. Call it before adding this job's own fence (RESV-8)."""
        self.add_resv_dependencies(resv, Usage.to_wait_for(write=write))

    def arm(self) -> FinishedFence:
        """Pick the ring and make the fences. From here on the job must be pushed."""
        self.scheduler = scheduler = self.entity.select_scheduler()
        self.id = next(scheduler.module.job_ids)
        self.finished = self.entity.next_fence()
        if probe := scheduler.sim.trace.probe:
            self._announce(probe)
        if self.credits > scheduler.credit_limit:
            scheduler.module.warn(
                f"{scheduler}: {self} asks for {self.credits} credits, "
                f"and is cut to the limit of {scheduler.credit_limit}"
            )
            self.credits = scheduler.credit_limit
        return self.finished

    def _announce(self, probe: HostProbe) -> None:
        entity = self.entity
        key = self.scheduler.device, entity.name, self.id
        entity.mark = self.finished.mark = probe.submit(*key, (entity.mark, *self.marks))
        self.finished.add_callback(lambda _: probe.retire(*key))

    def push(self) -> None:
        self.entity.push(self)

    def reattach(self, fence: Fence) -> None:
        """Between a scheduler's `stop` and `start`: let the job end as `fence` does (TDR-6)."""
        assert self.scheduler.stopped, "only a stopped scheduler's jobs are detached"
        self.finished.set_parent(fence)

    def blame(self) -> None:
        """Find the job's entity guilty of a hang, unless it is the kernel's own (TDR-8)."""
        if self.entity.priority is not Priority.KERNEL:
            self.karma += 1
            self.entity.guilt.guilty = True

    def hardware_signaled(self, fence: Fence) -> None:
        """The scheduler's callback on the hardware fence."""
        self.scheduler.job_done(self, fence.error)
