"""Divides a job's life, from its ioctl to its fence, into steps that each have one cause.

Where several things hold a job up at once, the earlier in this order has the time: the job before
it in its queue, a dependency, credits, the job before it in the ring, and a slot.
"""

import bisect
from collections.abc import Iterator
from typing import TypeAlias

from accelemu.tools.trace.causes import Cause, Layer, Step
from accelemu.tools.trace.model import Fence, Hold, Job, Ring, Run, Span
from accelemu.tools.trace.spans import Track

_HOLDS = {
    "slots": (Cause.SLOT, "waited for a slot"),
    "suspended": (Cause.SLOT, "was suspended by the kernel"),
    "barrier": (Cause.DEPENDENCY, "waited at a barrier"),
    "semaphore": (Cause.DATA, "waited for a semaphore"),
    "switch": (Cause.RECONFIGURATION, "was loaded onto its partition"),
    "reset": (Cause.RECOVERY, "waited for a reset"),
}

_Timed: TypeAlias = tuple[list[int], list[Job]]
"""Times in order, and the job of each."""


class Phases:
    """Call it with a job for steps that cover `job.first` to `run.last_seen(job)` exactly."""

    def __init__(self, run: Run) -> None:
        self.run = run
        self._steps: dict[Job, list[Step]] = {}
        self._rings: dict[Ring, _RingIndex] = {}

    def __call__(self, job: Job) -> list[Step]:
        steps = self._steps.get(job)
        if steps is None:
            steps = self._steps[job] = self._divide(job)
        return steps

    def running(self, job: Job) -> list[Span]:
        """When the device had `job`, which leaves out the time for which it was preempted."""
        if job.start is None:
            return []
        end = self.run.last_seen(job) if job.end is None else job.end
        if not job.ring.holds:
            return [(job.start, end)]
        pieces = self._index(job.ring).holds.split(job.start, end)
        return [(low, high) for low, high, hold in pieces if hold is None]

    def releases(self, job: Job) -> Iterator[tuple[int | None, Fence]]:
        """Each fence that `job` had to wait for, after the time at which it stopped holding it."""
        for fence in job.blocked_on:
            yield fence.signaled, fence
        for fence in job.dependencies:
            if fence.stub or fence in job.blocked_on:
                continue
            if fence.job is not None and fence.role == "finished" and fence.job.ring is job.ring:
                yield left_queue(fence.job), fence  # The ring keeps the order (SCHED-9).
            else:
                yield fence.signaled, fence

    def ready(self, job: Job) -> int | None:
        """Since when only the scheduler has kept `job` from the ring."""
        waits = (s.end for s in self(job) if s.layer is Layer.SCHEDULER and s.cause in _NOT_READY)
        return max(waits, default=job.queued)

    def _index(self, ring: Ring) -> "_RingIndex":
        if ring not in self._rings:
            self._rings[ring] = _RingIndex(ring)
        return self._rings[ring]

    def _divide(self, job: Job) -> list[Step]:
        last, exact = self.run.last_seen(job), self.run.exact
        out = _Steps(job)
        if job.queued is not None:
            out.add(job.submitted or 0, Layer.RUNTIME, Cause.HOST, "in the runtime")
            out.add(job.queued, Layer.RUNTIME, Cause.HOST, "submit ioctl")
            if job.run is not None or job.killed or exact:
                self._queued(out, job, last if job.run is None else job.run)
        if (job.run is not None or job.doorbell is not None) and (job.start is not None or exact):
            self._in_ring(out, job, last if job.start is None else job.start)
        if job.start is not None:
            out.add(job.start, Layer.DRIVER, Cause.UNRECORDED, "not recorded")
            text = "ran (inferred from the ring's order)" if job.inferred and not exact else "ran"
            end = last if job.end is None else job.end
            self._unless_held(out, job, end, Layer.ENGINE, Cause.RUNNING, text)
            out.add(last, Layer.DRIVER, Cause.HOST, "interrupt and fence signal")
        out.add(last, Layer.DRIVER, Cause.UNRECORDED, "not recorded")
        return out.steps

    def _queued(self, out: "_Steps", job: Job, left: int) -> None:
        exact, index = self.run.exact, self._index(job.ring)
        if (previous := job.previous) is not None:
            until = previous.done if job.killed else left_queue(previous)
            if until is not None or exact:
                until = left if until is None else min(until, left)
                out.add(until, Layer.SCHEDULER, Cause.ORDER, "queued behind", previous)
        if job.dependencies or job.blocked_on:
            waits = [
                (left if time is None else min(time, left), fence)
                for time, fence in self.releases(job)
                if (time is not None and time <= left) or (exact and job.run is None)
            ]
            if waits:
                until, fence = max(waits, key=lambda wait: wait[0])
                out.add(until, Layer.SCHEDULER, Cause.DEPENDENCY, "waited for", fence)
        if out.time >= left:
            return
        if job.run is None:
            until, holder = left, index.oldest_unfinished(left)
        else:
            until, holder = _last_by(index.by_done, left) or (out.time, None)
        if until > out.time and (not exact or index.was_short(out.time, until)):
            text = "waited for credits" + ("" if exact else " (inferred)")
            out.add(until, Layer.SCHEDULER, Cause.CREDITS, text, holder)
        for _, until, stop in index.stops.split(out.time, left):
            if stop is not None:
                out.add(until, Layer.SCHEDULER, Cause.RECOVERY, "the scheduler was stopped")
            elif job.killed:
                out.add(until, Layer.SCHEDULER, Cause.RECOVERY, "queued until it was cancelled")
            else:
                out.add(until, Layer.SCHEDULER, Cause.HOST, "scheduler wake-up")

    def _in_ring(self, out: "_Steps", job: Job, started: int) -> None:
        if (ahead := job.ahead) is not None:
            until = ahead.finish if ahead.end is None else ahead.end
            if until is not None or self.run.exact:
                until = started if until is None else min(until, started)
                out.add(until, Layer.FIRMWARE, Cause.ORDER, "in the ring behind", ahead)
        if job.doorbell is not None:
            out.add(min(job.doorbell, started), Layer.DRIVER, Cause.HOST, "doorbell")
        cause, text = Cause.HOST, "firmware latency"
        if job.start is None and job.done is None:
            text = "in the ring, not started"
        elif job.start is None and job.error:
            cause, text = Cause.RECOVERY, "in the ring until it was cancelled"
        elif job.start is None:
            text = "nothing to run, until the kernel saw so"
        self._unless_held(out, job, started, Layer.FIRMWARE, cause, text)

    def _unless_held(
        self, out: "_Steps", job: Job, end: int, layer: Layer, cause: Cause, text: str
    ) -> None:
        if not job.ring.holds:
            out.add(end, layer, cause, text)
            return
        for _, until, hold in self._index(job.ring).holds.split(out.time, end):
            if hold is None:
                out.add(until, layer, cause, text)
                continue
            why, words = _HOLDS.get(hold.reason, (Cause.SLOT, f"waited ({hold.reason})"))
            holder = self.run.rings.get((job.dev, hold.by)) if hold.by else None
            found = holder and _last_by(self._index(holder).by_start, until - 1)
            out.add(until, Layer.FIRMWARE, why, words, found[1] if found else None)


def left_queue(job: Job) -> int | None:
    return job.done if job.killed else job.run


_NOT_READY = (Cause.ORDER, Cause.DEPENDENCY)


class _Steps:
    """Each step begins where the one before it ended, and one that would be empty is left out."""

    __slots__ = ("job", "steps", "time")

    def __init__(self, job: Job) -> None:
        self.job = job
        self.time = job.first
        self.steps: list[Step] = []

    def add(
        self, until: int, layer: Layer, cause: Cause, text: str, blocker: Job | Fence | None = None
    ) -> None:
        if until > self.time:
            self.steps.append(Step(self.time, until, layer, cause, text, self.job, blocker))
            self.time = until


class _RingIndex:
    def __init__(self, ring: Ring) -> None:
        self._ring = ring
        self._short = Track((start, end, True) for start, end in ring.short_of_credits)
        self.holds: Track[Hold] = Track((h.start, h.end, h) for h in ring.holds if not _is_stop(h))
        self.stops: Track[Hold] = Track((h.start, h.end, h) for h in ring.holds if _is_stop(h))
        self.by_done = _in_order([(job.done, job) for job in ring.jobs if job.done is not None])
        self.by_start = _in_order([(job.start, job) for job in ring.jobs if job.start is not None])

    def was_short(self, start: int, end: int) -> bool:
        return any(short for _, _, short in self._short.split(start, end))

    def oldest_unfinished(self, time: int) -> Job | None:
        times, jobs = self.by_done
        at = bisect.bisect_left(times, time)
        if at < len(jobs):
            return jobs[at]
        return next((job for job in self._ring.jobs if job.done is None), None)


def _is_stop(hold: Hold) -> bool:
    """A stopped scheduler holds up its queues, and not what is in the ring."""
    return hold.reason == "stopped"


def _in_order(pairs: list[tuple[int, Job]]) -> _Timed:
    pairs.sort(key=lambda pair: pair[0])
    return [time for time, _ in pairs], [job for _, job in pairs]


def _last_by(timed: _Timed, time: int) -> tuple[int, Job] | None:
    at = bisect.bisect_right(timed[0], time) - 1
    return (timed[0][at], timed[1][at]) if at >= 0 else None
