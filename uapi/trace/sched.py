"""Events of the job scheduler.

The five `drm_sched_job_*` events that Linux has carry all its fields. The rest is what Linux leaves
out and a diagnosis needs: errors, owners, credit stalls, timeouts and kills.

`job` is unique in the machine, and the firmware's events carry it too. `context` and `seqno` name
the job's *finished* fence; its *scheduled* fence has the context before. A ring is (`dev`, `ring`).
"""

from typing import NamedTuple

from accelemu.uapi.trace.tracer import tracepoint


@tracepoint("drm_sched_init")
class SchedInit(NamedTuple):
    """A scheduler is made, or changes its policy."""

    dev: str
    ring: str
    policy: str
    credit_limit: int
    timeout: int
    """Picoseconds, or 0 for none."""


@tracepoint("drm_sched_job_queue")
class JobQueue(NamedTuple):
    job: int
    context: int
    seqno: int
    dev: str
    ring: str
    job_count: int
    """The entity's other queued jobs."""
    hw_job_count: int
    """Credits in flight on the ring."""
    client_id: int
    pid: int
    entity: str
    priority: int
    """0 kernel, 1 high, 2 normal, 3 low."""
    credits: int


@tracepoint("drm_sched_job_add_dep")
class JobAddDep(NamedTuple):
    """Follows `JobQueue`, once for each fence that the job depends on."""

    job: int
    context: int
    seqno: int
    dep_context: int
    dep_seqno: int


@tracepoint("drm_sched_job_unschedulable")
class JobUnschedulable(NamedTuple):
    """The job blocks its entity until this fence signals, which may be a *scheduled* one."""

    job: int
    context: int
    seqno: int
    dep_context: int
    dep_seqno: int


@tracepoint("drm_sched_job_no_credits")
class JobNoCredits(NamedTuple):
    """The job is next and does not fit, so nothing runs on this ring until that changes."""

    job: int
    dev: str
    ring: str
    credits: int
    available: int


@tracepoint("drm_sched_job_run")
class JobRun(NamedTuple):
    """The job goes to the driver, to be put in the ring. It need not execute yet."""

    job: int
    context: int
    seqno: int
    dev: str
    ring: str
    job_count: int
    hw_job_count: int
    """Credits in flight, with this job's."""
    client_id: int


@tracepoint("drm_sched_job_done")
class JobDone(NamedTuple):
    """The job's credits are back, and its *finished* fence signals next."""

    job: int
    context: int
    seqno: int
    error: int
    """A positive errno, or 0."""
    hw_context: int
    """With `hw_seqno`, the hardware fence that ended the job. Context -1 is none."""
    hw_seqno: int


@tracepoint("drm_sched_job_timedout")
class JobTimedOut(NamedTuple):
    """The ring's oldest job goes to the driver's timeout handler."""

    job: int
    dev: str
    ring: str
    cause: str
    """`timeout`, or `fault` if the driver asked for it."""


@tracepoint("drm_sched_job_verdict")
class JobVerdict(NamedTuple):
    """The timeout handler returns."""

    job: int
    status: str
    """`RESET`, `ENODEV` or `NO_HANG`."""


@tracepoint("drm_sched_stop")
class SchedStop(NamedTuple):
    """The ring takes no jobs until `SchedStart`."""

    dev: str
    ring: str


@tracepoint("drm_sched_start")
class SchedStart(NamedTuple):
    dev: str
    ring: str


@tracepoint("drm_sched_entity_kill")
class EntityKill(NamedTuple):
    """None of the entity's queued jobs will run. Each ends with a `JobKilled`."""

    context: int
    entity: str
    job_count: int


@tracepoint("drm_sched_job_killed")
class JobKilled(NamedTuple):
    """A job of a killed entity ends without having run."""

    job: int
    context: int
    seqno: int
    error: int
    """ESRCH, unless the device has gone."""
