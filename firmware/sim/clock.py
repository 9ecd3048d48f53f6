"""Trio's clock, driven by the simulators, so that `trio.sleep` and the model share one time.

Trio calls `deadline_to_sleep_time` only when no task is runnable. That makes it the idle hook: the
clock lets the simulator with the earliest event run, or jumps to Trio's own next deadline if that
comes first. It uses only Trio's public API.
"""

import math
from typing import Protocol

import trio

from accelemu.uapi.clock import SEC


class Timeline(Protocol):
    """What the clock needs of a simulator."""

    now: int

    def next_event(self) -> float: ...

    def resume(self, horizon: float) -> None: ...

    def note_trio_timer(self) -> None: ...

    def report_deadlock(self, *, force: bool) -> bool: ...


class VirtualClock(trio.abc.Clock, trio.abc.Instrument):
    """Pass one to `trio.run(..., clock=VirtualClock())` to run machines in it."""

    def __init__(self) -> None:
        self.now = 0
        self.timelines: list[Timeline] = []
        self.paths: dict[trio.lowlevel.Task | None, int] = {None: 0}
        """A hash of each task's place in the spawn tree: a name that Trio's shuffle cannot move."""
        self._children: dict[trio.lowlevel.Task | None, int] = {}
        self._seconds = 0.0
        self.deadline = math.inf
        """Trio's own next one, in picoseconds, as of when it was last idle."""
        self.admitted: trio.lowlevel.Task | None = None
        """The task that a simulator has woken since then."""

    def start_clock(self) -> None:
        trio.lowlevel.add_instrument(self)

    def current_time(self) -> float:
        return self._seconds

    def advance(self, now: int) -> None:
        """Show Trio and every simulator the time that one of them has reached."""
        self.now = now
        if (seconds := now / SEC) > self._seconds:
            self._seconds = seconds
        for timeline in self.timelines:
            timeline.now = now

    def deadline_to_sleep_time(self, deadline: float) -> float:
        limit = deadline * SEC
        if limit != math.inf:
            limit = round(limit) if limit > 0 else 0
        self.deadline, self.admitted = limit, None
        first, when, horizon = None, limit, limit
        for timeline in self.timelines:
            if timeline.now > self.now:
                self.now = timeline.now
            due = timeline.next_event()
            if due < when:
                first, when, horizon = timeline, due, min(horizon, when + 1)
            else:
                horizon = min(horizon, due + 1)
        if first is not None:
            first.resume(horizon)
        elif limit != math.inf:
            # Rounding must not leave the time short of the deadline, or Trio would ask for ever.
            self._seconds = max(self._seconds, deadline)
            self.advance(max(self.now, int(limit)))
            for timeline in self.timelines:
                timeline.note_trio_timer()
        else:
            self.advance(self.now)
            # A thread may yet come back with work to do, so nothing is stuck until it has.
            threads = trio.to_thread.current_default_thread_limiter().borrowed_tokens
            for force in () if threads else (False, True):
                if any(timeline.report_deadlock(force=force) for timeline in self.timelines):
                    return 0
            return math.inf
        return 0

    def task_spawned(self, task: trio.lowlevel.Task) -> None:
        parent = trio.lowlevel.current_task() if trio.lowlevel.in_trio_task() else None
        index = self._children[parent] = self._children.get(parent, 0) + 1
        self.paths[task] = hash((self.paths.get(parent, 0), index))

    def task_exited(self, task: trio.lowlevel.Task) -> None:
        self.paths.pop(task, None)
        self._children.pop(task, None)
