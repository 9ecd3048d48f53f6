"""What a replay keeps of a recording, and the settings that it may change."""

import bisect
import statistics
from collections import defaultdict
from collections.abc import Mapping
from typing import NamedTuple

import attrs

from accelemu.kmd.sched import Priority
from accelemu.kmd.sched.policies import POLICIES
from accelemu.tools.trace.chain import Chains
from accelemu.tools.trace.model import Fence, Job, Ring, Run
from accelemu.tools.trace.selection import Filters, select
from accelemu.uapi.errors import InputError, did_you_mean

_ARRIVALS = ("reactive", "recorded")


@attrs.frozen
class Settings:
    """None, or an absent job, is as in the recording."""

    policy: str | None = None
    credits: int | None = None
    priorities: Mapping[Job, Priority] = attrs.Factory(dict)
    reactive: bool = True
    """A process that waited for a job before it submitted the next does so again."""


def parse_settings(run: Run, params: Mapping[str, object]) -> Settings:
    known = ("policy", "credits", "high", "normal", "low", "arrivals")
    for key in params:
        if key not in known:
            raise InputError(
                f"-p {key}: a replay has no such parameter; {did_you_mean(key, known)}"
            )
    for key, choices in (("policy", tuple(POLICIES)), ("arrivals", _ARRIVALS)):
        if key in params and params[key] not in choices:
            raise InputError(f"-p {key}={params[key]}: {did_you_mean(str(params[key]), choices)}")
    credits = params.get("credits")
    if credits is not None and (type(credits) is not int or credits < 1):
        raise InputError(f"-p credits={credits}: expected a whole number from 1")
    priorities = {
        job: Priority[level.upper()]
        for level in ("high", "normal", "low")
        if level in params
        for name in str(params[level]).split(",")
        for job in _jobs_of(run, level, name.strip())
    }
    policy = str(params["policy"]) if "policy" in params else None
    return Settings(policy, credits, priorities, params.get("arrivals") != "recorded")


def _jobs_of(run: Run, level: str, name: str) -> list[Job]:
    for filters in (Filters(clients=(name,)), Filters(contexts=(name,))):
        try:
            return select(run, filters).jobs
        except InputError:
            continue
    names = {client.name or str(client.id) for client in run.clients.values()}
    raise InputError(f"-p {level}={name}: no such client or context; {did_you_mean(name, names)}")


class Work(NamedTuple):
    """A job as the replay sees it."""

    job: Job
    queued: int
    lead: int
    """From reaching the front of the ring until the device starts."""
    duration: int
    tail: int
    """From the end until the kernel learns of it."""


class Pause(NamedTuple):
    """Before a submit, the process slept from `start` until `fences` had signalled, at `end`."""

    start: int
    end: int
    fences: list[Fence]


class RingPlan(NamedTuple):
    policy: str
    credits: int
    latency: int
    assumed: bool
    """The recording does not state the policy or the limit."""


class Plan:
    def __init__(self, run: Run) -> None:
        self.run = run
        self._chains = Chains(run)
        works = [work for ring in run.rings.values() for work in _works(ring)]
        order = {job: at for at, job in enumerate(run.jobs)}
        works.sort(key=lambda work: (work.queued, order[work.job]))
        if not works:
            raise InputError(f"{run.source.name}: no job in this trace is seen to run and end")
        self.works = works
        self.rank = {work.job: at for at, work in enumerate(works)}
        """Place in the order of submission. A job can only wait for one before it."""
        unique = len({work.job.id for work in works}) == len(works)  # User queues choose theirs.
        self.ids = {job: job.id if unique else at + 1 for job, at in self.rank.items()}
        by_ring: dict[Ring, list[Job]] = defaultdict(list)
        self.processes: dict[object, list[Work]] = defaultdict(list)
        """By pid, or by context for jobs whose submit is not in the trace."""
        for work in works:
            job = work.job
            by_ring[job.ring].append(job)
            submitter = job.client and job.client.pid if job.queued is not None else None
            self.processes[submitter or (job.ring, job.context)].append(work)
        self.rings = {ring: self._ring_plan(ring, jobs) for ring, jobs in by_ring.items()}

    def pause(self, earlier: Work | None, work: Work) -> Pause | None:
        """The waits for replayed jobs that lie wholly between two submits of a process."""
        client, since = work.job.client, earlier.queued if earlier else self.run.start
        wakes = self._chains.wakes.get(client.pid, []) if client and client.pid else []
        low = bisect.bisect_right(wakes, since, key=lambda wake: wake.end)
        high = bisect.bisect_right(wakes, work.queued, key=lambda wake: wake.end)
        held = [
            wake
            for wake in wakes[low:high]
            if wake.start >= since and self.precedes(wake.job, work.job)
        ]
        if not held:
            return None
        start = min(wake.start for wake in held)
        return Pause(start, max(start, *(w.signaled for w in held)), [w.fence for w in held])

    def precedes(self, job: Job | None, other: Job) -> bool:
        return job in self.rank and self.rank[job] < self.rank[other]

    def _ring_plan(self, ring: Ring, jobs: list[Job]) -> RingPlan:
        changes = sorted(
            change
            for job in jobs
            for change in ((_entered(job), job.credits), (job.finish or 0, -job.credits))
        )
        level = peak = 0
        for _, change in changes:
            level += change
            peak = max(peak, level)
        policy = next((name for name, cls in POLICIES.items() if cls.__name__ == ring.policy), None)
        return RingPlan(
            policy or "fifo",
            max(ring.credit_limit or peak, *(job.credits for job in jobs), 1),
            self._wake_up(jobs),
            assumed=policy is None or not ring.credit_limit,
        )

    def _wake_up(self, jobs: list[Job]) -> int:
        """The scheduler's usual delay: from the last thing that could have woken it, to a run."""
        ends = sorted(job.done for job in jobs if job.done is not None)
        delays = []
        for job in jobs:
            ready = self._chains.phases.ready(job)
            if job.run is None or ready is None or (job.ahead and job.ahead.run == job.run):
                continue
            freed = bisect.bisect_right(ends, job.run)
            delays.append(job.run - min(job.run, max([ready, *ends[max(0, freed - 1) : freed]])))
        return statistics.median_low(delays or [0])


def _entered(job: Job) -> int:
    return job.first if job.run is None else job.run


def _works(ring: Ring) -> list[Work]:
    """The ring's jobs that are seen to end. Each takes the time for which it alone was in front."""
    works, free = [], 0
    spans = [(job.end, job.start, job) for job in ring.jobs if None not in (job.start, job.end)]
    for end, start, job in sorted(spans, key=lambda span: span[0] or 0):
        assert start is not None
        assert end is not None
        if job.finish is None:
            continue
        front = min(max(_entered(job), free), end)
        start = min(max(start, front), end)
        queued = _entered(job) if job.queued is None else job.queued
        works.append(Work(job, queued, start - front, end - start, max(0, job.finish - end)))
        free = end
    return works
