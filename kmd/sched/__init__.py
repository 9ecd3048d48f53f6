"""The job scheduler, after Linux's `drm_sched` (SCHED, POL, TDR and KILL in docs/rules/).

    Job --push--> Entity --head only--> RunQueue --policy, credits--> Scheduler --> Backend

A driver makes a `Scheduler` for each ring and an `Entity` for each stream of jobs that must stay in
order, subclasses `Job`, and implements `Backend`. `SchedModule` is what all of a machine's share.
"""

from accelemu.kmd.sched.backend import Backend, TimeoutStatus
from accelemu.kmd.sched.entity import Entity, Guilt
from accelemu.kmd.sched.fence import FinishedFence, ScheduledFence
from accelemu.kmd.sched.job import Job
from accelemu.kmd.sched.module import PolicyChoice, SchedConfig, SchedModule
from accelemu.kmd.sched.policies import Fair, Fifo, RoundRobin
from accelemu.kmd.sched.policy import EntityInfo, JobInfo, Policy, Priority
from accelemu.kmd.sched.scheduler import Scheduler

__all__ = [
    "Backend",
    "Entity",
    "EntityInfo",
    "Fair",
    "Fifo",
    "FinishedFence",
    "Guilt",
    "Job",
    "JobInfo",
    "Policy",
    "PolicyChoice",
    "Priority",
    "RoundRobin",
    "SchedConfig",
    "SchedModule",
    "ScheduledFence",
    "Scheduler",
    "TimeoutStatus",
]
