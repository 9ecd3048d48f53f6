"""Runs groups of tasks under every strategy: for times, for values, and with other assumptions.

Plans are found and timed on a timing-only machine. They hold no addresses, so the very same ones
then run on a machine that computes and checks.
"""

import contextlib
from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import attrs
import numpy as np

from accelemu.firmware.profile import Profile
from accelemu.tools.check.findings import Finding
from accelemu.tools.fuse.assumptions import variations
from accelemu.tools.fuse.figures import Figures
from accelemu.tools.fuse.tasks import Work, make_works
from accelemu.tools.machine import Machine, open_machine
from accelemu.tools.run.activity import Activity
from accelemu.tools.run.reference import compare
from accelemu.tools.run.request import Request
from accelemu.tools.text import progress
from accelemu.tools.trace.graphs import GraphRun, GraphRuns
from accelemu.umd.arrays import Array
from accelemu.umd.fusion.hexagon.fused import Interleaved
from accelemu.umd.fusion.hexagon.launch_wait import Prepared
from accelemu.umd.fusion.plan import Plan
from accelemu.umd.fusion.profile import StageProfile
from accelemu.umd.fusion.scheduler import tuner_for, uploaded
from accelemu.umd.fusion.task import Task, check_independent, named_apart
from accelemu.umd.fusion.tuner import BASELINES, Tuning

_TILED_APART = 2.0**-8
"""Of a result's largest element: how far it may move when a kernel's sums are cut differently."""


@attrs.define
class Comparison:
    """Of one group of tasks."""

    works: Sequence[Work]
    tuning: Tuning
    figures: Mapping[str, Figures]
    graph: GraphRun | None = None
    """The run of `launch_wait`, where that is a prepared graph."""
    varied: dict[str, float] = attrs.Factory(dict)
    """`forced_gain` under other assumptions."""
    verified: bool | None = None
    identical: bool | None = None
    problems: list[str] = attrs.Factory(list)
    findings: list[Finding] | None = None

    @property
    def tasks(self) -> list[Task]:
        return [work.task for work in self.works]

    @property
    def baseline(self) -> str:
        """The fastest."""
        return min(BASELINES, key=lambda strategy: self.figures[strategy].time)

    @property
    def forced_gain(self) -> float:
        """Under 1 where fusing loses."""
        return _forced_gain(self.tuning)

    @property
    def forced_range(self) -> tuple[float, float]:
        gains = [self.forced_gain, *self.varied.values()]
        return min(gains), max(gains)

    @property
    def gain(self) -> float:
        return max(self.forced_gain, 1.0)

    @property
    def bound(self) -> tuple[str, float]:
        """The busiest resource, and its time."""
        return max(self.tuning.bounds.items(), key=lambda item: item[1])

    @property
    def recovered(self) -> float:
        """The share of the way from the serial time to the bound that `fused` goes."""
        serial = self.figures["serial"].time
        return (serial - self.figures["fused"].time) / max(serial - self.bound[1], 1)

    def profiles(self, strategy: str) -> list[StageProfile]:
        """Of each task alone, with the tiling that it has there."""
        tilings = self.tuning.trials[strategy].plan.tilings
        return [own[tiling] for own, tiling in zip(self.tuning.profiles, tilings, strict=True)]


@attrs.frozen
class Bench:
    profile: Profile
    seed: int = 0
    timing_only: bool = False
    check: bool = False
    policy: Any = None
    vary: str = "together"
    trace: Path | None = None

    async def works(self, specs: Sequence[str]) -> list[Work]:
        async with open_machine(self.profile, seed=self.seed, timing_only=self.timing_only) as m:
            request = Request(m, Activity(), {}, np.random.default_rng(self.seed))
            return await make_works(specs, request, await m.open_device())

    async def compare(self, groups: Sequence[Sequence[Work]]) -> list[Comparison]:
        comparisons = await self._tune(list(map(_independent, groups)))
        if self.check or self.trace or not self.timing_only:
            options: Any = {
                "timing_only": self.timing_only,
                "check": self.check,
                "trace": self.trace,
            }
            async with open_machine(self.profile, seed=self.seed, **options) as machine:
                for comparison in progress(comparisons, "checking"):
                    await _verify(machine, comparison)
        for words, profile in variations(self.profile, self.vary).items():
            await self._vary(comparisons, words, profile)
        return comparisons

    async def _tune(self, groups: Sequence[Sequence[Work]]) -> list[Comparison]:
        comparisons = []
        async with self._device(self.profile) as device:
            tuner = tuner_for(device, self.policy)
            for works in progress(groups, "tuning"):
                tasks = [work.task for work in works]
                async with uploaded(device, tasks) as buffers:
                    tuning = await tuner.tune(tasks, buffers)
                    figures = {name: Figures.of(trial) for name, trial in tuning.trials.items()}
                    comparisons.append(Comparison(works, tuning, figures))
                    plan = tuning.trials["launch_wait"].plan
                    if len(groups) == 1 and isinstance(plan, Prepared):
                        with GraphRuns().attached(device.process.trace) as sink:
                            await plan.measure(device, buffers)
                        comparisons[-1].graph = sink.runs[0]
        return comparisons

    async def _vary(self, comparisons: list[Comparison], words: str, profile: Profile) -> None:
        """Tasks are profiled and scheduled anew, among the tilings and with the policy that won."""
        async with self._device(profile) as device:
            tuner = tuner_for(device, trials=1)
            for comparison in progress(comparisons, words):
                if isinstance(fused := comparison.tuning.trials["forced"].plan, Interleaved):
                    tuner.policies = {"": fused.policy}
                tasks = list(_with_chosen_tilings(comparison))
                async with uploaded(device, tasks) as buffers:
                    comparison.varied[words] = _forced_gain(await tuner.tune(tasks, buffers))

    @contextlib.asynccontextmanager
    async def _device(self, profile: Profile) -> AsyncIterator[Any]:
        async with open_machine(profile, seed=self.seed, timing_only=True) as machine:
            yield await machine.open_device()


def _independent(works: Sequence[Work]) -> list[Work]:
    tasks = named_apart([work.task for work in works])
    check_independent(tasks)
    return [work._replace(task=task) for work, task in zip(works, tasks, strict=True)]


def _forced_gain(tuning: Tuning) -> float:
    times = {strategy: trial.recording.time for strategy, trial in tuning.trials.items()}
    return min(times[strategy] for strategy in BASELINES) / times["forced"]


def _with_chosen_tilings(comparison: Comparison) -> Iterator[Task]:
    plans = [trial.plan for trial in comparison.tuning.trials.values()]
    for at, task in enumerate(comparison.tasks):
        yield attrs.evolve(task, tilings=tuple(dict.fromkeys(plan.tilings[at] for plan in plans)))


async def _verify(machine: Machine, comparison: Comparison) -> None:
    """The serial results are held to numpy's, and so are any that differ from them."""
    known = len(machine.findings) if machine.check else 0
    plans: dict[Plan, str] = {}
    for strategy, trial in comparison.tuning.trials.items():
        if strategy != "fused":  # It is one of the others.
            plans[trial.plan] = strategy
    first: dict[tuple[str, int], Array] = {}
    comparison.identical = None if machine.timing_only else True
    async with await machine.open_device() as device:
        for plan, strategy in plans.items():
            async with uploaded(device, comparison.tasks) as buffers:
                await plan.measure(device, buffers)
                for work, own in zip(comparison.works, buffers, strict=True):
                    for at in () if machine.timing_only else sorted(work.task.writes):
                        result = np.array(own[at].array)
                        serial = first.setdefault((work.task.name, at), result)
                        if serial is result or serial.tobytes() != result.tobytes():
                            comparison.identical = comparison.identical and serial is result
                            if problem := _problem(work, result, serial):
                                comparison.problems.append(
                                    f"{strategy}, {work.task.name}: {problem}"
                                )
    comparison.verified = None if machine.timing_only else not comparison.problems
    comparison.findings = machine.findings[known:] if machine.check else None


def _problem(work: Work, result: Array, serial: Array) -> str:
    if work.check:
        right, note = work.check(result)
    elif serial.dtype.kind in "iub":
        right, note = compare(result, serial)
    else:
        expected = serial.astype(np.float64)
        largest = np.abs(expected[np.isfinite(expected)]).max(initial=0)
        right, note = compare(result, expected, _TILED_APART * largest)
    return "" if right else note
