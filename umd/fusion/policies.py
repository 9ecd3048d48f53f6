"""What the producer of a fused job asks whenever it has HVX threads to give away.

A policy decides only the order and the shares. Whatever it answers, each task's stages keep their
own order and every pop retires the right entry, so a policy can cost time but not correctness.
"""

import math
from collections.abc import Mapping
from typing import Protocol

from accelemu.uapi.clock import MS


class TaskState(Protocol):
    """A task that has its region of VTCM. Times are picoseconds, from its run alone."""

    @property
    def name(self) -> str: ...

    @property
    def stage(self) -> str:
        """The label of its next stage, such as `w_dequant`."""

    @property
    def remaining(self) -> float:
        """What it would still take alone."""

    @property
    def until_launch(self) -> float:
        """The vector work between now and its next push to HMX or DMA."""

    @property
    def useful_threads(self) -> int:
        """More would not shorten this stage, as when the cache's path to DDR bounds it."""


class FusionPolicy:
    """The task with the most left to do goes first, and the others fill the threads it leaves."""

    def priority(self, task: TaskState) -> float:
        """The lowest leads the next fork-join."""
        return -task.remaining

    def quota(self, task: TaskState, threads: int, tasks: int) -> int:
        """How many of `threads` it may hold at once, while so many `tasks` have vector work."""
        return task.useful_threads if tasks > 1 else threads

    def allowance(self, task: TaskState, room: float) -> float:
        """How much work an idle thread may take up, when the join is due in `room`.

        The producer is blocked until the join (WORKQ-6), so work that overruns holds up every task.
        """
        return room


class NarrowFirst(FusionPolicy):
    """A stage that can use few threads goes first, since the others can fill the rest."""

    def priority(self, task: TaskState) -> float:
        return task.useful_threads - task.remaining / (task.remaining + MS)


class Frugal(NarrowFirst):
    """A stage that waits for DDR gets a thread less than it could use, which then never waits."""

    def quota(self, task: TaskState, threads: int, tasks: int) -> int:
        useful = super().quota(task, threads, tasks)
        return useful - (useful < threads)


class ShortestFirst(FusionPolicy):
    """For the latency of short tasks."""

    def priority(self, task: TaskState) -> float:
        return task.remaining


class FeedEngines(FusionPolicy):
    """The task that is nearest to giving HMX or DMA work goes first."""

    def priority(self, task: TaskState) -> float:
        return task.until_launch


class Lockstep(FeedEngines):
    """Every fork-join takes a stage of each task that has one."""

    def allowance(self, task: TaskState, room: float) -> float:
        return math.inf


class EvenShares(FeedEngines):
    """Tasks split the threads equally, whatever their stages."""

    def quota(self, task: TaskState, threads: int, tasks: int) -> int:
        return min(math.ceil(threads / tasks), super().quota(task, threads, tasks))


POLICIES: Mapping[str, type[FusionPolicy]] = {
    "narrow": NarrowFirst,
    "frugal": Frugal,
    "longest": FusionPolicy,
    "shortest": ShortestFirst,
    "feed": FeedEngines,
    "lockstep": Lockstep,
    "even": EvenShares,
}
