"""Works out what a trace implies and does not state. Real captures state very little."""

import bisect
import itertools
import operator
from collections.abc import Collection

from accelemu.tools.trace.model import Fence, Job, Ring, Run


def fill_gaps(run: Run, recorded: Collection[Ring]) -> None:
    """`recorded` has the rings for which the trace shows the device's side."""
    _join_entities(run)
    for job in run.jobs:
        _join_fences(run, job)
    for fence in run.fences.values():  # Members are older than what holds them.
        if fence.members:
            fence.slowest = max(fence.members, key=_lateness).decider
    run.signals.sort(key=operator.attrgetter("signaled"))
    _infer_execution(run, recorded)
    for ring in run.rings.values():
        ring.holds.sort()
        _join_ring(ring)
    _find_triggers(run)
    for engine in run.engines.values():
        engine.ops.sort(key=operator.attrgetter("start"))
    for client in run.clients.values():
        client.name = run.processes.get(client.pid, "")
    # An interval is recorded at its end, so it can begin before the first event.
    firsts = (engine.ops[0].start for engine in run.engines.values() if engine.ops)
    run.start = min([run.start, *firsts, *(job.first for job in run.jobs[:1])])


def _lateness(fence: Fence) -> tuple[bool, int]:
    return fence.signaled is None and not fence.stub, fence.signaled or 0


def _join_entities(run: Run) -> None:
    """Order the jobs of each entity, and share out what only some of their events said."""
    entities: dict[int | tuple[str, str], list[Job]] = {}
    for job in run.jobs:
        if job.scheduled and (job.fence or job.context):
            key = job.fence.context if job.fence else (job.dev, job.context)
            entities.setdefault(key, []).append(job)
    for key, jobs in entities.items():
        client = next((job.client for job in jobs if job.client), None)
        ring = next((job.ring for job in jobs if job.ring.name), jobs[0].ring)
        name = next((job.context for job in jobs if job.context), f"context {key}")
        previous = None
        for job in jobs:
            job.previous, previous = previous, job
            job.client, job.context = job.client or client, job.context or name
            if not job.ring.name:
                job.ring = ring


def _join_ring(ring: Ring) -> None:
    """In a user queue the scheduler's jobs are only marks, each behind one of the user's."""
    users = [job for job in ring.jobs if not job.scheduled]
    jobs = users or ring.jobs
    for ahead, job in itertools.pairwise(jobs):
        job.ahead = ahead
    for mark in ring.jobs if users else ():
        if mark.scheduled and mark.run is not None:
            at = bisect.bisect_right(users, mark.run, key=operator.attrgetter("first"))
            mark.ahead = users[at - 1] if at else None


def _find_triggers(run: Run) -> None:
    if started := [job for job in run.jobs if job.start is not None and job.first == job.start]:
        ends = {(job.dev, job.context, job.end): job for job in run.jobs if job.end != job.start}
        for job in started:
            if not job.scheduled:
                job.trigger = ends.get((job.dev, job.context, job.start))


def _join_fences(run: Run, job: Job) -> None:
    finished = job.fence
    if finished is None:
        return
    if job.done is None:
        job.done, job.error = finished.signaled, finished.error
    elif finished.signaled is None and not run.whole:  # dma_fence events may be off.
        finished.signaled, finished.error = job.done, job.error
        run.signals.append(finished)
    scheduled = run.fences.get((finished.context - 1, finished.seqno))
    if scheduled is not None and scheduled.job is None:
        scheduled.job, scheduled.role = job, "scheduled"
        if scheduled.signaled is None and not run.whole:
            scheduled.signaled = job.run


def _infer_execution(run: Run, recorded: Collection[Ring]) -> None:
    """A job starts when it is in the ring and the one before it is done (TRACE-5)."""
    free_since: dict[Ring, int] = {}
    finished = [job for job in run.jobs if job.done is not None and not job.killed]
    for job in sorted(finished, key=operator.attrgetter("done")):
        if job.ring not in recorded and job.done is not None:
            if job.run is not None:
                job.start = min(max(job.run, free_since.get(job.ring, job.run)), job.done)
                job.end, job.inferred = job.done, True
            free_since[job.ring] = job.done
