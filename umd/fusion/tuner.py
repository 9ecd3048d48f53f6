"""Finds the best plan of each strategy, with the same effort for all.

Every tiling of every task is first timed alone. Each strategy then proposes plans from those same
tilings, and the same number of its most promising are timed on the device. The scheduler fuses only
if its best is faster than the best of all the others.
"""

import itertools
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import attrs

from accelemu.umd.fusion.plan import Buffers, Plan, Separate
from accelemu.umd.fusion.policies import POLICIES, FusionPolicy
from accelemu.umd.fusion.profile import StageProfile, lower_bounds
from accelemu.umd.fusion.recording import Recording
from accelemu.umd.fusion.task import Task, Tiling

BASELINES = ("serial", "async", "contexts", "launch_wait")
STRATEGIES = (*BASELINES, "fused", "forced")
TRIALS = 3
"""Timed runs for each strategy that has so many plans."""
ESTIMATES = 32
"""The plans that a search may build to find them."""

Point: TypeAlias = tuple[Any, ...]


class Trial(NamedTuple):
    plan: Plan
    recording: Recording


@attrs.frozen
class Tuning:
    trials: Mapping[str, Trial]
    """The best of each strategy."""
    profiles: Sequence[Mapping[Tiling, StageProfile]]
    """For each task."""

    @property
    def declined(self) -> bool:
        return self.trials["fused"] is not self.trials["forced"]

    @property
    def bounds(self) -> dict[str, float]:
        return lower_bounds([list(each.values()) for each in self.profiles])


class Tuner:
    """For one open device, which must be idle. It keeps the profiles of the tasks that it meets."""

    def __init__(
        self,
        device: Any,
        policies: Mapping[str, type[FusionPolicy]] = POLICIES,
        trials: int = TRIALS,
    ) -> None:
        self.device, self.policies = device, policies
        self.profiles: dict[Tiling, StageProfile] = {}
        self._trials = trials

    async def tune(self, tasks: Sequence[Task], buffers: Buffers) -> Tuning:
        """The runs write to `buffers`, many times over."""
        await self.profile_all(tasks, buffers)
        best = {}
        for strategy, plans in self.proposals(tasks).items():
            promising = sorted(plans, key=lambda plan: plan.estimate)[: self._trials]
            trials = [Trial(plan, await plan.measure(self.device, buffers)) for plan in promising]
            best[strategy] = min(trials, key=_time)
        best["fused"] = min((best[strategy] for strategy in (*BASELINES, "forced")), key=_time)
        profiles = [{each: self.profiles[each] for each in task.tilings} for task in tasks]
        return Tuning({strategy: best[strategy] for strategy in STRATEGIES}, profiles)

    async def profile_all(self, tasks: Sequence[Task], buffers: Buffers) -> None:
        for task, own in zip(tasks, buffers, strict=True):
            for tiling in task.tilings:
                if tiling not in self.profiles:
                    self.profiles[tiling] = await self.profile(task, tiling, own)

    async def profile(self, task: Task, tiling: Tiling, buffers: Sequence[Any]) -> StageProfile:
        raise NotImplementedError

    def proposals(self, tasks: Sequence[Task]) -> dict[str, Iterable[Plan]]:
        """For each of the baselines, and for `forced`."""
        raise NotImplementedError

    def fastest(self, tilings: Iterable[Tiling]) -> Tiling:
        return min(tilings, key=lambda tiling: self.profiles[tiling].time)

    def separate(self, tasks: Sequence[Task]) -> dict[str, Iterable[Plan]]:
        """A job for each task, in the order given, on a device behind the native driver."""
        tilings = [self.fastest(task.tilings) for task in tasks]
        plan = Separate(tasks, tilings, fences=range(len(tasks)))
        return {
            "serial": [attrs.evolve(plan, waits=True)],
            "async": [plan],
            "contexts": [attrs.evolve(plan, streams=len(tasks))],
        }


def descend(
    starts: Iterable[Point],
    knobs: Sequence[Sequence[Hashable]],
    build: Callable[[Point], Plan | None],
) -> list[Plan]:
    """From the best of `starts`, turn one knob at a time. Gives plans with different estimates."""
    plans: dict[Point, Plan | None] = {}

    def estimate(point: Point) -> float:
        if point not in plans and sum(map(bool, plans.values())) < ESTIMATES:
            plans[point] = build(point)
        return plan.estimate if (plan := plans.get(point)) else float("inf")

    best = min(starts, key=estimate)
    for at, settings in itertools.chain(enumerate(knobs), enumerate(knobs)):
        best = min(
            [best, *((*best[:at], each, *best[at + 1 :]) for each in settings)], key=estimate
        )
    distinct = {round(plan.estimate): plan for plan in reversed(plans.values()) if plan}
    return list(distinct.values())


def _time(trial: Trial) -> int:
    return trial.recording.time
