"""Tells a livelock from a long run.

A deadlock is plain to see: no event is left. In a livelock, polls and timers go on for ever. So
every few thousand steps this reads meters that move only when work gets done, and it gives up once
they have stood still for long while somebody waits and no timer that could end the wait is near.
It counts steps and never reads the wall clock, so a seed hangs at the same point on any computer.
"""

import math
from collections.abc import Callable, Iterable
from typing import Protocol

from accelemu.uapi.clock import SEC

_STEPS_PER_LOOK = 4096
_LEAST_TIME = SEC
_SPIN_FACTOR = 3
"""A tight spin covers so little virtual time that it gets this much more patience instead."""
_HOPE = 60 * SEC
"""A timer that is due within this time may yet end a wait."""
_MAX_HOPES = 4
"""After so many have come and changed nothing, they are a slow heartbeat."""


class DeadlockError(RuntimeError):
    """Every task is waiting and no timer is left. The message says who waits for what."""


class LivelockError(DeadlockError):
    """Only polls and periodic timers are left. The message says who waits for what."""


class Inspectable(Protocol):
    """A device, as a debugger attached to it would see it."""

    @property
    def progress(self) -> object:
        """Changes while it gets work done, and stays equal while it only waits or polls."""

    def explain(self, context: str) -> list[str]:
        """Who waits for what on behalf of a context. A holder is given by its context's name."""


class HangDetector:
    def __init__(self, explain: Callable[..., list[str]]) -> None:
        self.patience = 100_000
        """In steps: timers, wake-ups and system calls. 0 waits for ever."""
        self.explain = explain
        """Gives the waits as lines of text, with those of any further things that it is passed."""
        self.devices: dict[str, Inspectable] = {}
        self.meters: list[Callable[[], object]] = []
        self.polled: object = None
        """What the host last asked about, and found not ready."""
        self.polling: object = None
        """The same, but only if that was between the last two looks."""
        self.since = 0
        """When the meters were last seen to move."""
        self._first_step = self._last_look = 0
        self._reading: object = None
        self._hopes: set[float] = set()

    def is_stuck(self, step: int, now: int) -> bool:
        """Whether nothing has been done for too long."""
        if not self.patience or step - self._last_look < _STEPS_PER_LOOK:
            return False
        self._last_look, self.polling, self.polled = step, self.polled, None
        reading = [each.progress for each in self.devices.values()], [m() for m in self.meters]
        if reading != self._reading:
            self._reading = reading
            self._hopes.clear()
            self.restart(step, now)
        spinning = now - self.since < _LEAST_TIME
        return step - self._first_step >= self.patience * (_SPIN_FACTOR if spinning else 1)

    def has_hope(self, timers: Iterable[tuple[float, int]], step: int, now: int) -> bool:
        """Whether a timer that is no part of the loop is near. Each has its time and first step."""
        old = step - self.patience // 2
        due = min((when for when, since in timers if since < old), default=math.inf)
        if due > now + _HOPE:
            return False
        self._hopes.add(due)
        return len(self._hopes) <= _MAX_HOPES

    def restart(self, step: int, now: int) -> None:
        self._first_step, self.since = step, now
