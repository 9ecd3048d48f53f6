"""The words in which time is accounted for. Their values are the keys of the JSON output."""

import enum
from typing import NamedTuple

from accelemu.tools.trace.model import Fence, Job


class Layer(enum.StrEnum):
    RUNTIME = "runtime"
    SCHEDULER = "scheduler"
    FIRMWARE = "firmware"
    ENGINE = "engine"
    DRIVER = "driver"


class Cause(enum.StrEnum):
    NOTHING_SUBMITTED = "nothing_submitted"
    HOST = "host_latency"
    DEPENDENCY = "dependency"
    CREDITS = "credits"
    SLOT = "firmware_slot"
    CONTROL_BLOCKED = "control_blocked"
    CONTROL_BUSY = "control_busy"
    DATA = "data"
    LOCK = "lock"
    RECONFIGURATION = "reconfiguration"
    RECOVERY = "recovery"
    OTHER_JOBS = "other_jobs"
    UNRECORDED = "unrecorded"
    ORDER = "order"
    RUNNING = "running"

    @property
    def words(self) -> str:
        return _WORDS.get(self, self.value.replace("_", " "))


_WORDS = {
    Cause.HOST: "host or driver latency",
    Cause.CONTROL_BLOCKED: "control thread blocked",
    Cause.CONTROL_BUSY: "control thread busy",
    Cause.DATA: "data not there yet",
    Cause.LOCK: "resource lock",
    Cause.RECOVERY: "hang or reset",
    Cause.OTHER_JOBS: "jobs filtered out",
    Cause.UNRECORDED: "not recorded",
    Cause.ORDER: "behind an earlier job",
}

IDLE_CAUSES: tuple[Cause, ...] = tuple(c for c in Cause if c not in (Cause.ORDER, Cause.RUNNING))
"""Those that an engine's idle time can have."""

_STALLS = {
    "pop": Cause.CONTROL_BLOCKED,
    "join": Cause.CONTROL_BLOCKED,
    "delay": Cause.CONTROL_BUSY,
    "data": Cause.DATA,
    "cache": Cause.CONTROL_BUSY,
    "lock": Cause.LOCK,
    "reconfiguration": Cause.RECONFIGURATION,
}


def stall_cause(name: str) -> Cause:
    return _STALLS.get(name, Cause.CONTROL_BLOCKED)


class Step(NamedTuple):
    """A stretch of a job's life with one cause. `text` names no job, so like steps add up."""

    start: int
    end: int
    layer: Layer
    cause: Cause
    text: str
    job: Job | None
    blocker: Job | Fence | None = None
    """What it was waiting for, if that has a story of its own."""

    @property
    def duration(self) -> int:
        return self.end - self.start
