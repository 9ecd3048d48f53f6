"""What a scheduler asks of its driver: Linux's `drm_sched_backend_ops`."""

import enum
from typing import TYPE_CHECKING, Protocol, TypeVar

from accelemu.kmd.fence import Fence

if TYPE_CHECKING:
    from accelemu.kmd.sched.job import Job

J = TypeVar("J", bound="Job", contravariant=True)


class TimeoutStatus(enum.IntEnum):
    """What a timeout handler found (TDR-3): Linux's `drm_gpu_sched_stat`."""

    RESET = 1
    """It recovered the ring."""
    ENODEV = 2
    """The device is gone, so the timer stays off."""
    NO_HANG = 3
    """The job was only slow, or has just ended. The handler neither stopped nor started a ring."""


class Backend(Protocol[J]):
    """A driver's side of one ring. Only the timeout handler may wait."""

    def prepare_job(self, job: J) -> Fence | None:
        """One more fence that `job` must wait for, asked again until there is none (SCHED-7)."""

    def run_job(self, job: J) -> Fence | None:
        """Put `job` in the ring, and return the hardware fence that says when it has ended.

        None ends the job at once, and so does an `OSError`, with its errno (SCHED-6). That would
        overtake the entity's jobs in the ring, so while there are any, return a fence that
        signals after theirs. A job with `job.finished.error` set must not execute (TDR-9).
        """

    async def timedout_job(self, job: J) -> TimeoutStatus:
        """Deal with the ring's oldest job, which may have just finished (TDR-2).

        The scheduler signals nothing by itself (TDR-4). To reset: `stop` it, reset the hardware,
        `reattach` the jobs that go on or have an error of their own, and `start` it.
        """

    def free_job(self, job: J) -> None:
        """The job has finished and the scheduler is done with it. Once for each pushed job."""

    def cancel_job(self, job: J) -> None:
        """The scheduler is going away with `job` in the ring: signal its hardware fence."""
