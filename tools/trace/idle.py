"""Puts every idle interval of an engine or a ring down to one cause.

While the device has a job that uses the engine, the cause is what holds up the thread that issues
the engine's next command. At other times it is what holds up the next such job, of those that have
been submitted. If there is none, nothing was submitted.
"""

import bisect
import functools
import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import TypeAlias

from accelemu.tools.trace.causes import Cause, Step, stall_cause
from accelemu.tools.trace.chain import Chains
from accelemu.tools.trace.execution import JobStalls, unexplained
from accelemu.tools.trace.model import Engine, Job, Op, Ring, Span
from accelemu.tools.trace.spans import Track

Reason: TypeAlias = tuple[Cause, str]
"""With the engine or resource that was waited for, if one is known."""
Idle: TypeAlias = defaultdict[Reason, int]
"""The time for each."""

_State: TypeAlias = Cause | Job
"""Why no job is on the device, or else the job that is."""


class Idleness:
    def __init__(self, chains: Chains) -> None:
        self._chains = chains
        self._run = chains.run
        self._states: dict[tuple[Job, ...], Track[_State]] = {}
        self._stalls: dict[Job, JobStalls] = {}
        self._inside: dict[tuple[Job, str, bool], Track[Reason]] = {}

    def of_ring(self, ring: Ring, start: int, end: int) -> Idle:
        """The time in which the device ran none of its jobs."""
        idle: Idle = defaultdict(int)
        for low, high, state in self._state(self._ring_jobs.get(ring, ())).split(start, end):
            if not isinstance(state, Job):
                idle[state or self._nothing(ring, low, high), ""] += high - low
        return idle

    def of_engine(self, engine: Engine, start: int, end: int) -> Idle:
        """The time in which it ran no command."""
        idle: Idle = defaultdict(int)
        states = self._state(self._users(engine))
        # The gaps in each job's time, by the thread that issued the command that ended them.
        within: dict[tuple[Job, str], list[Span]] = {}
        free, before, alike, until = start, None, list[Span](), start
        for op in itertools.chain(engine.ops, [None]):
            if op and before and (op.job is not before.job or op.thread != before.thread):
                until = start
            stop = end if op is None or op.start > end else op.start
            if free < stop <= until and op is not None:  # Most are like the one before.
                alike.append((free, stop))
            elif free < stop:
                for low, high, state in states.split(free, stop):
                    if not isinstance(state, Job):
                        known = op is None or op.job is not None
                        cause = state or (self._nothing(None, low, high) if known else _LOST)
                        idle[cause, ""] += high - low
                        until = start
                        continue
                    job = self._holder(state, before, op, low)
                    thread = op.thread if op and op.job is job else ""
                    alike = within.setdefault((job, thread), [])
                    alike.append((low, high))
                    until = states.end_of(low) if thread else start
            if op is None or op.end >= end:
                break
            free, before = max(free, op.end), op
        for (job, thread), gaps in within.items():
            self._reasons(job, engine, thread).tally(gaps, idle, _BUSY)
        return idle

    def _holder(self, job: Job, before: Op | None, after: Op | None, time: int) -> Job:
        """Of two jobs on the device at once, the one that is using the engine counts."""
        other = after.job if before and after and before.job is after.job else None
        if other is None or other is job:
            return job
        running = self._chains.phases.running(other)
        return other if any(start <= time < end for start, end in running) else job

    def _reasons(self, job: Job, engine: Engine, issuer: str) -> Track[Reason]:
        """What held up the engine's own worker, or else the thread that feeds it."""
        if job not in self._stalls:
            self._stalls[job] = JobStalls(job)
        stalls = self._stalls[job]
        # A channel that follows descriptors needs nothing more of the control thread.
        channel = issuer == engine.name and engine.kind == "dma" and issuer not in stalls.threads
        thread = next((name for name in (engine.name, issuer) if name in stalls.threads), "")
        if (job, thread, channel) not in self._inside:
            spans, last = [], self._run.last_seen(job)
            for start, end, stall in stalls.split(job.first, last, thread):
                if stall is not None:
                    cause = stall_cause(stall.cause)
                    waits = channel and cause is Cause.CONTROL_BLOCKED
                    spans.append((start, end, (Cause.DATA if waits else cause, stall.on)))
            quiet = max((each[-1].end for each in (job.ops, job.stalls) if each), default=job.first)
            spans.append((quiet, last, (unexplained(job, last=True)[0], "")))
            self._inside[job, thread, channel] = Track(spans)
        return self._inside[job, thread, channel]

    def _nothing(self, ring: Ring | None, start: int, end: int) -> Cause:
        """A capture that shows part of a job in a gap cannot say that there was none."""
        for times in (self._run.losses, self._fragments.get(ring, [])):
            at = bisect.bisect_left(times, start)
            if at < len(times) and times[at] <= end:
                return _LOST
        return Cause.NOTHING_SUBMITTED

    @functools.cached_property
    def _fragments(self) -> dict[Ring | None, list[int]]:
        times: dict[Ring | None, list[int]] = {}
        for job in self._run.jobs:
            if not job.complete and not self._run.exact:
                times.setdefault(job.ring, []).extend((job.first, self._run.last_seen(job)))
        return {ring: sorted(each) for ring, each in times.items()}

    @functools.cached_property
    def _ring_jobs(self) -> dict[Ring, list[Job]]:
        jobs: dict[Ring, list[Job]] = {}
        for job in self._run.jobs:
            jobs.setdefault(job.ring, []).append(job)
        return jobs

    def _users(self, engine: Engine) -> list[Job]:
        """Those with a command on it, and those with none at all that might have had one."""
        users = {op.job for op in engine.ops}
        for ring, engines in self._reach.items():
            if engine in engines:
                users.update(job for job in self._ring_jobs[ring] if not job.ops)
        return [job for job in self._run.jobs if job in users]

    @functools.cached_property
    def _reach(self) -> dict[Ring, set[Engine]]:
        """The engines that each ring feeds, as far as the trace shows."""
        reach = {}
        for ring, jobs in self._ring_jobs.items():
            if all(job.ops for job in jobs) or any(job.inferred for job in jobs):
                continue
            engines = [engine for engine in self._run.engines.values() if engine.dev == ring.dev]
            threads = {stall.thread for job in jobs for stall in job.stalls}
            rings = [other.name for other in self._ring_jobs if other.dev == ring.dev]
            reach[ring] = (
                {op.engine for job in jobs for op in job.ops}
                or {e for e in engines if e.name in threads or e.name in ring.name}
                or {e for e in engines if not any(e.name in name for name in rings)}
            )
        return reach

    def _state(self, jobs: Sequence[Job]) -> Track[_State]:
        key = tuple(jobs)  # Engines that work together have the same users.
        if key not in self._states:
            self._states[key] = Track(self._state_spans(jobs))
        return self._states[key]

    def _state_spans(self, jobs: Sequence[Job]) -> Iterator[tuple[int, int, _State]]:
        visits = []
        for job in jobs:
            stay = job.start if job.start is not None else self._run.last_seen(job)
            visits += [(*span, job) for span in self._chains.phases.running(job) or [(stay, stay)]]
        visits.sort(key=lambda visit: visit[:2])
        # For each visit, the first to have been submitted of the jobs that come then or later.
        later = (job for _, _, job in reversed(visits))
        eldest = list(itertools.accumulate(later, _elder))
        free, leaver = self._run.start, None
        for (start, end, job), elder in zip(visits, reversed(eldest), strict=True):
            until = start
            for waiter in (job, elder):
                if max(free, waiter.first) < until:
                    since = max(free, waiter.first)
                    yield from self._waiting(waiter, since, until)
                    until = since
            if job.trigger is not None and max(free, job.trigger.first) < until == job.first:
                yield max(free, job.trigger.first), until, Cause.DATA
                until = max(free, job.trigger.first)
            yield from self._returning(leaver, free, until)
            yield start, end, job
            if end >= free:
                free, leaver = end, job
        yield from self._returning(leaver, free, self._run.end)

    def _waiting(self, job: Job, start: int, end: int) -> Iterable[tuple[int, int, Cause]]:
        chains = self._chains
        for step in chains.back(job, end, start, chains.phases, _is_order):
            end = step.start
            # The jobs before it keep its slot busy with work for other engines.
            yield end, step.end, Cause.SLOT if step.cause in _AHEAD else step.cause
        if start < end:
            yield start, end, _LOST

    def _returning(self, job: Job | None, start: int, end: int) -> Iterable[tuple[int, int, Cause]]:
        """The news of a job's end is on its way to the program, which may then submit more."""
        if job is not None and job.end is not None:
            yield start, min(end, self._woken.get(job) or job.finish or start), Cause.HOST

    @functools.cached_property
    def _woken(self) -> dict[Job | None, int]:
        return {
            wake.job: wake.end
            for wakes in self._chains.resumes.values()
            for wake in wakes
            if wake.start <= wake.signaled
        }


_LOST = Cause.UNRECORDED
_BUSY = Cause.CONTROL_BUSY, ""
_AHEAD = (Cause.RUNNING, Cause.ORDER)


def _elder(a: Job, b: Job) -> Job:
    return a if a.first < b.first else b


def _is_order(step: Step) -> bool:
    return step.cause is Cause.ORDER
