"""What a simulator knows about one Trio task: when it wakes, and what it is waiting for."""

from collections.abc import Awaitable, Callable
from typing import NoReturn

import trio


class Killed(BaseException):
    """Unwinds a model task after `Simulator.kill`."""


class Task:
    """A model task (an engine, a scheduler) or a user's task that has called into the model."""

    __slots__ = (
        "abort",
        "body",
        "detached",
        "foreign",
        "killed",
        "latency",
        "name",
        "parked",
        "raise_cancel",
        "scope",
        "seq",
        "step",
        "trio_task",
        "why",
    )

    abort: Callable[[Callable[[], NoReturn]], trio.lowlevel.Abort]
    """What Trio calls to cancel its wait."""
    step: Callable[[None], "Task | None"]
    """Runs it, while it is detached, up to its next wait. Gives the task to step next."""

    def __init__(self, name: str, body: Callable[[], Awaitable[object]] | None) -> None:
        self.name = name
        self.body = body
        """The function of a model task, until it starts."""
        self.foreign = body is None
        """Whether it runs code that may wake other tasks or set deadlines behind our back."""
        self.detached = False
        """Whether the simulator runs its coroutine, and not Trio."""
        self.trio_task: trio.lowlevel.Task | None = None
        self.scope: trio.CancelScope | None = None
        """Around a model task, for killing it while it runs a user's code."""
        self.seq = 0
        """Which heap entry may wake it. Any other entry for it is stale."""
        self.why: object = None
        """What it waits for, if more than time. Reports read its `str`, and any `blockers`."""
        self.latency = 0
        self.parked = False
        self.killed = False
        self.raise_cancel: Callable[[], NoReturn] | None = None

    def __str__(self) -> str:
        return self.name if self.why is None else f"{self.name} waits for {self.why}"
