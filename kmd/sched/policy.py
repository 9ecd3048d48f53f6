"""The interface through which a policy, built in or a user's own, orders a ring's entities.

A policy only ranks. Dependencies, credits and the order within an entity stay with the scheduler,
so no policy can make a result wrong. It ranks each job once, when it reaches the head of its
entity, which keeps a decision O(log n) however many entities wait. Linux's three all fit this.
"""

import abc
import enum
from typing import Any, Protocol


class Priority(enum.IntEnum):
    """The scheduler's levels (POL-2). A smaller number is more urgent."""

    KERNEL = 0
    HIGH = 1
    NORMAL = 2
    LOW = 3


class EntityInfo(Protocol):
    """What a policy may read of an entity: one context's queue of jobs. Use it as a dict key."""

    @property
    def name(self) -> str: ...

    @property
    def pid(self) -> int:
        """The process that made it."""

    @property
    def client_id(self) -> int:
        """The open file that it belongs to."""

    @property
    def priority(self) -> Priority: ...

    @property
    def queued(self) -> int:
        """How many of its jobs have not been put in the ring yet."""


class JobInfo(Protocol):
    """What a policy may read of a job."""

    @property
    def id(self) -> int:
        """Rises in order of submission, and is the `job` of trace events."""

    @property
    def entity(self) -> EntityInfo: ...

    @property
    def credits(self) -> int: ...

    @property
    def pushed_at(self) -> int:
        """When it was submitted, in picoseconds."""


class Policy(abc.ABC):
    """Decides whose job enters a ring next. Each ring has its own instance.

    Only `key` is required. A policy installed on a busy ring meets its entities in mid-life, so
    any method may be the first to see one.
    """

    @abc.abstractmethod
    def key(self, job: JobInfo) -> Any:
        """Rank a job that has become the first of its entity, with a number or a tuple of them.

        Of the jobs that are not waiting for a fence, the smallest key runs next. Equal keys go in
        the order they were given.
        """

    def on_run(self, job: JobInfo) -> None:  # noqa: B027
        """`job` has left its entity for the ring. `key` follows for the next, if there is one."""

    def on_done(self, job: JobInfo, duration: int) -> None:  # noqa: B027
        """`job` has ended, after `duration` picoseconds at the front of the ring (POL-6)."""

    def forget(self, entity: EntityInfo) -> None:  # noqa: B027
        """`entity` was killed or has moved to another ring: drop what is kept about it."""
