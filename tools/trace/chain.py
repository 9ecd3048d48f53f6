"""Walks back in time from an event, always to whatever held up the thing before.

When a job was waiting for another, the walk crosses to that one and does not come back: had the
waiter been ready sooner, it would only have waited longer. So the steps are a critical path.
"""

import bisect
import functools
import operator
from collections.abc import Callable, Iterator
from typing import NamedTuple

from accelemu.tools.trace.causes import Cause, Layer, Step
from accelemu.tools.trace.execution import Execution
from accelemu.tools.trace.model import Fence, Job, Run
from accelemu.tools.trace.phases import Phases
from accelemu.tools.trace.spans import Track

_START = operator.attrgetter("start")
_END = operator.attrgetter("end")

WAKE = "wake-up of the waiting process"


class Wake(NamedTuple):
    """A process's wait that ended with `fence` signalled."""

    end: int
    start: int
    signaled: int
    fence: Fence
    job: Job | None


def job_behind(thing: Job | Fence | None) -> Job | None:
    return thing.decider.job if isinstance(thing, Fence) else thing


class Chains:
    """The indexes that walks over one run share."""

    def __init__(self, run: Run) -> None:
        self.run = run
        self.phases = Phases(run)
        self.assumes_waits = False
        """Whether `resumes` has had to take it that a process waited for each of its jobs."""
        self._fine: dict[Job, list[Step]] = {}

    def fine(self, job: Job) -> list[Step]:
        """The phases of `job`, with its time on the device divided among its commands."""
        if job not in self._fine:
            self._fine[job] = [
                part
                for step in self.phases(job)
                for part in (self.execution(step) if step.cause is Cause.RUNNING else (step,))
            ]
        return self._fine[job]

    @functools.cached_property
    def execution(self) -> Execution:
        return Execution(self.run)

    @functools.cached_property
    def wakes(self) -> dict[int, list[Wake]]:
        """By pid, in the order of their ends."""
        wakes: dict[int, list[Wake]] = {}
        for fence in self.run.fences.values():
            for wait in fence.waits:
                signaled = fence.signaled
                if wait.end is not None and signaled is not None and signaled <= wait.end:
                    start = signaled if wait.start is None else wait.start
                    wake = Wake(wait.end, start, signaled, fence, fence.decider.job)
                    wakes.setdefault(wait.pid, []).append(wake)
        return _in_order(wakes)

    @functools.cached_property
    def resumes(self) -> dict[int, list[Wake]]:
        """`wakes`, and the waits for jobs that can only be inferred."""
        resumes = {pid: list(wakes) for pid, wakes in self.wakes.items()}
        for job in self.run.jobs:
            if job.client is None or (done := job.done) is None:
                continue
            pid, end = job.client.pid, None
            if not self.run.exact and pid not in self.wakes:
                self.assumes_waits, end = True, done
            elif job.fence is None and (calls := self._calls.get(pid)):  # As on qaic.
                call = calls.split(done, done + 1)[0][2]
                end = calls.end_of(done) if call and "WAIT" in call else None
            if end is not None:
                resumes.setdefault(pid, []).append(
                    Wake(end, done, done, job.fence or Fence(0, 0, job=job), job)
                )
        return _in_order(resumes)

    def back(
        self,
        job: Job,
        time: int,
        floor: int,
        steps_of: Callable[[Job], list[Step]] | None = None,
        crosses: Callable[[Step], bool] = lambda _: True,
    ) -> Iterator[Step]:
        """Steps from `time` back to `floor` or to a job's submit, latest first and with no gap."""
        steps_of = steps_of or self.fine
        here = {job}  # Those met at this instant, lest a cycle of waits go round for ever.
        while time > floor:
            steps = steps_of(job)
            at = bisect.bisect_left(steps, time, key=_START) - 1
            if at < 0 and job.trigger is not None and job.trigger not in here:
                job = job.trigger
                here.add(job)
                continue
            if at < 0 or steps[at].end < time:
                return
            step = steps[at]
            start = max(step.start, floor)
            other = job_behind(step.blocker) if step.blocker and crosses(step) else None
            if other is not None and other not in here and (theirs := steps_of(other)):
                if theirs[0].start < time <= theirs[-1].end:
                    job = other
                    here.add(job)
                    continue
                if start < theirs[-1].end < time:  # It had gone, and the wait went on.
                    start = theirs[-1].end
            yield step if (start, time) == step[:2] else step._replace(start=start, end=time)
            time, here = start, {job}

    def critical(self, job: Job, time: int, floor: int) -> list[Step]:
        """The steps from `floor` to `time` in order, through the host between jobs too."""
        steps: list[Step] = []
        current: Job | None = job
        while current is not None and time > floor:
            before = time
            for step in self.back(current, time, floor):
                steps.append(step)
                time, current = step.start, step.job or current
            pid = current.client.pid if current.client else 0
            wake = self._last_wake(pid, time, floor)
            if wake is not None and wake.signaled < before:
                steps += self._on_host(pid, wake.end, time)
                steps.append(Step(wake.signaled, wake.end, Layer.RUNTIME, Cause.HOST, WAKE, None))
                time, current = wake.signaled, wake.job
            else:
                steps += self._on_host(pid, floor, time)
                time = floor
        return [step for step in reversed(steps) if step.duration > 0]

    def _last_wake(self, pid: int, time: int, floor: int) -> Wake | None:
        """The last wait by `time` that did hold the process up, and for a job."""
        wakes = self.resumes.get(pid, [])
        for at in range(bisect.bisect_right(wakes, time, key=_END) - 1, -1, -1):
            wake = wakes[at]
            if wake.end <= floor:
                break
            if max(wake.start, floor + 1) <= wake.signaled and wake.job:
                return wake
        return None

    def _on_host(self, pid: int, start: int, end: int) -> list[Step]:
        """Latest first."""
        between = "the program, between calls" if self.run.exact else "before the submit"
        return [
            Step(low, high, Layer.RUNTIME, Cause.HOST, f"ioctl {call}", None)
            if call
            else Step(low, high, Layer.RUNTIME, Cause.NOTHING_SUBMITTED, between, None)
            for low, high, call in reversed(self._calls.get(pid, Track()).split(start, end))
        ]

    @functools.cached_property
    def _calls(self) -> dict[int, Track[str]]:
        calls: dict[int, list[tuple[int, int, str]]] = {}
        for call in self.run.calls:
            name = call.name.removeprefix("DRM_IOCTL_")
            calls.setdefault(call.pid, []).append((call.start, call.end, name))
        return {pid: Track(spans) for pid, spans in calls.items()}


def _in_order(wakes: dict[int, list[Wake]]) -> dict[int, list[Wake]]:
    for each in wakes.values():
        each.sort(key=lambda wake: (wake.end, wake.signaled))
    return wakes
