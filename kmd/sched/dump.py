"""A scheduler's queues as text, for the debugfs-like dump and for reports of hangs."""

import errno
import itertools
from collections.abc import Iterator

from accelemu.kmd.sched.entity import Entity
from accelemu.kmd.sched.job import Job
from accelemu.kmd.sched.scheduler import Scheduler
from accelemu.uapi.clock import format_time

_JOBS_SHOWN = 8


def describe(scheduler: Scheduler) -> Iterator[str]:
    """Lines that say what is in the ring, what is queued, and what holds each entity up."""
    yield (
        f"{scheduler}: policy {type(scheduler.policy).__name__}, "
        f"{scheduler.credits} of {scheduler.credit_limit} credits in flight"
        + (", stopped" if scheduler.stopped else "")
    )
    for job in itertools.islice(scheduler.pending, _JOBS_SHOWN):
        yield f"  {job}, fence {job.finished.context}:{job.finished.seqno}: {_job_state(job)}"
    if len(scheduler.pending) > _JOBS_SHOWN:
        yield f"  and {len(scheduler.pending) - _JOBS_SHOWN} more in the ring"
    for entity in scheduler.entities:
        guilty = ", guilty" if entity.guilt.guilty else ""
        yield (
            f"  entity {entity.name} (pid {entity.pid}, {entity.priority.name}"
            f"{guilty}): {_entity_state(entity)}"
        )


def _job_state(job: Job) -> str:
    finished = job.finished
    if not finished.signaled:
        return (
            f"in the ring for {format_time(job.scheduler.sim.now - finished.scheduled.timestamp)}"
        )
    return f"failed with {errno.errorcode[finished.error]}" if finished.error else "finished"


def _entity_state(entity: Entity) -> str:
    if not entity.queue:
        return "nothing queued"
    job, scheduler = entity.queue[0], entity.scheduler
    available = scheduler.credit_limit - scheduler.credits
    if entity.dependency is not None:
        reason = f"waits for {entity.dependency}"
    elif job.credits > available:
        reason = f"waits for credits (needs {job.credits}, {available} free)"
    else:
        reason = "waits for its turn"
    return f"{entity.queued} queued, job {job.id} {reason}"
