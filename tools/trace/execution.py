"""The critical path inside one job: the commands and stalls that set its length on the device.

A trace does not say which command waited for which. But in virtual time an effect follows its cause
at once, so the path is found backwards: before each command comes the one that ended last before it
could begin. What ran in the shadow of the path is not on it.
"""

import bisect
import functools
import operator
import re
from collections.abc import Iterator

from accelemu.tools.trace.causes import Cause, Layer, Step, stall_cause
from accelemu.tools.trace.model import Job, Op, Run, Stall
from accelemu.tools.trace.spans import Track

_START = operator.attrgetter("start")
_END = operator.attrgetter("end")
_RIVALS = 64
"""More than the jobs that any device runs at once."""

_STALLS = {
    "pop": "blocked in a pop on {}",
    "join": "blocked in a join on {}",
    "flag": "waited for {}",
    "barrier": "waited for {} to drain",
    "queue": "waited for room in the queue of {}",
    "lock": "waited for the lock on {}",
    "data": "waited for data: {}",
    "cache": "cache {}",
    "delay": "delay {}",
}


class Execution:
    """Call it with a job's `RUNNING` step for the finer steps that cover it exactly."""

    def __init__(self, run: Run) -> None:
        self._run = run
        self._paths: dict[Job, Track[Step]] = {}
        self._by_end: dict[str, list[Job]] = {}
        for job in sorted((job for job in run.jobs if job.end is not None), key=_END):
            self._by_end.setdefault(job.dev, []).append(job)

    def __call__(self, running: Step) -> list[Step]:
        job = running.job
        if job is None or job.inferred or job.start is None:
            return [running]
        if job not in self._paths:
            self._paths[job] = Track((s.start, s.end, s) for s in self._path(job, job.start))
        return [
            (step or running)._replace(start=start, end=end)
            for start, end, step in self._paths[job].split(running.start, running.end)
        ]

    def _path(self, job: Job, start: int) -> Iterator[Step]:
        """In no particular order."""
        end = time = self._run.last_seen(job) if job.end is None else job.end
        ops, stalls = sorted(job.ops, key=_END), JobStalls(job)
        at, after = len(ops), None
        while time > start:
            at = bisect.bisect_right(ops, time, 0, at, key=_END)
            op = _choose(ops, at, after)
            reached = start if op is None else max(op.end, start)
            if after is not None and (rival := _rival(after, reached)) is not None:
                reached = max(reached, after.queued)
                text = f"waited for {after.engine.name}"
                yield Step(reached, time, Layer.ENGINE, Cause.LOCK, text, job, rival)
                time, after = reached, None
                continue
            if reached < time:
                for low, high, stall in stalls.split(reached, time, after.thread if after else ""):
                    yield self._between(job, low, high, stall, high == end)
            if op is None:
                return
            text = f"{op.label or op.name} on {family(op.engine.name)}"
            yield Step(op.start, op.end, Layer.ENGINE, Cause.RUNNING, text, job)
            time, after, at = op.start, op, at - 1

    def _between(self, job: Job, start: int, end: int, stall: Stall | None, last: bool) -> Step:
        if stall is None:
            cause, text = unexplained(job, last)
            return Step(start, end, Layer.FIRMWARE, cause, text, job)
        on = stall.on if stall.cause == "data" else family(stall.on)
        text = _STALLS.get(stall.cause, "").format(on) or f"{stall.cause} {on}"
        holder = self._lock_holder(job, stall) if stall.cause == "lock" else None
        cause = Cause.RUNNING if stall.cause == "delay" else stall_cause(stall.cause)
        return Step(start, end, Layer.FIRMWARE, cause, text.strip(), job, holder)

    def _lock_holder(self, job: Job, stall: Stall) -> Job | None:
        """A job of the same core that ended during the wait had the lock."""
        jobs = self._by_end.get(job.dev, [])
        at = bisect.bisect_right(jobs, stall.end, key=_END)
        for other in reversed(jobs[max(at - _RIVALS, 0) : at]):
            if (other.end or 0) > stall.start and _main_thread(other) == _main_thread(job):
                return other
        return None


def _main_thread(job: Job) -> str:
    """The thread that ends a job is the one that began it. The others wait to be forked."""
    return job.stalls[-1].thread if job.stalls else ""


@functools.lru_cache(1024)
def family(engine: str) -> str:
    """A name without its numbers. Which of several like engines is on a path is mostly chance."""
    return re.sub(r"(?<=[a-z])\d+(\.\d+)*\b", "", engine)


def unexplained(job: Job, last: bool) -> tuple[Cause, str]:
    """What a job was doing with no command and no stall. One that is cut short is not recorded."""
    if last and job.status == "killed":
        return Cause.RECOVERY, "finished nothing more until it was killed"
    if last and job.end is None:
        return Cause.UNRECORDED, "finished nothing more before the trace ended"
    return Cause.CONTROL_BUSY, "dispatch and control"


class JobStalls:
    """What held up each thread of a job."""

    def __init__(self, job: Job) -> None:
        spans: dict[str, list[tuple[int, int, Stall]]] = {}
        for stall in job.stalls:
            spans.setdefault(stall.thread, []).append((stall.start, stall.end, stall))
        self.threads = {thread: Track(each) for thread, each in spans.items()}
        self._main = self.threads.get(_main_thread(job), Track())

    def split(self, start: int, end: int, thread: str) -> list[tuple[int, int, Stall | None]]:
        """By the stalls of `thread` where it has any, and elsewhere by the main thread's."""
        own = self.threads.get(thread, self._main)
        pieces = own.split(start, end)
        if own is self._main:
            return pieces
        return [
            part
            for piece in pieces
            for part in ([piece] if piece[2] else self._main.split(piece[0], piece[1]))
        ]


def _choose(ops: list[Op], at: int, after: Op | None) -> Op | None:
    """The last of `ops[:at]`, or one that ends with it and kept `after` from its engine."""
    if not at:
        return None
    if after is not None and after.queued < after.start:
        for index in range(at - 1, -1, -1):
            if ops[index].end != ops[at - 1].end:
                break
            if ops[index].engine is after.engine:
                return ops[index]
    return ops[at - 1]


def _rival(op: Op, since: int) -> Job | None:
    """The other job whose command had the engine until `op` could start, later than `since`."""
    if op.start <= max(op.queued, since):
        return None
    ops = op.engine.ops
    at = bisect.bisect_left(ops, op.start, key=_START) - 1
    if at >= 0 and ops[at].job is not op.job and ops[at].end == op.start:
        return ops[at].job
    return None
