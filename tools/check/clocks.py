"""Vector clocks, whose width follows how much work is unordered and not how much there has been.

Each agent counts its accesses in a slot. A job's agents end with it, and a later job that starts
after them takes their slots over and counts on. That loses nothing: whoever has seen the new count
has also seen the old.
"""

from collections.abc import Iterable
from typing import TypeAlias

import numpy as np
import numpy.typing as npt

Clock: TypeAlias = npt.NDArray[np.uint32]
"""For each slot, the latest count that is in the past. Only an agent's own clock ever changes.

Every lock and flag copies one, so its size in the CPU's cache is much of what checking costs.
"""

HOST = 0
"""The slot of the host."""

_FIRST_WIDTH = 16
_WORN_OUT = 1 << 31
"""A slot with this count is not used again, so that no count overflows."""


def zeros(width: int) -> Clock:
    return np.zeros(width, np.uint32)


def join(a: Clock, b: Clock) -> Clock:
    if len(a) == len(b):
        return np.maximum(a, b)
    if len(a) < len(b):
        a, b = b, a
    joined = a.copy()
    np.maximum(a[: len(b)], b, out=joined[: len(b)])
    return joined


def has_seen(clock: Clock, slot: int, count: int) -> bool:
    return slot < len(clock) and clock.item(slot) >= count


class Slots:
    def __init__(self) -> None:
        self.width = _FIRST_WIDTH
        self._used = HOST + 1
        self._free: dict[int, int] = {}
        """The last count of each slot that no agent has."""

    def take(self, start: Clock) -> tuple[int, int]:
        """A slot and its count, for an agent that starts at `start`."""
        for slot in reversed(self._free):
            if has_seen(start, slot, self._free[slot]):
                return slot, self._free.pop(slot)
        self._used += 1
        if self._used > self.width:
            self.width += max(_FIRST_WIDTH, self.width // 8)
        return self._used - 1, 0

    def give_back(self, agent: "Agent") -> None:
        if agent.count < _WORN_OUT:
            self._free[agent.slot] = agent.count


class Agent:
    """One whose accesses end in order. They need not start in order: see `step`."""

    __slots__ = ("_slots", "clock", "count", "name", "seen", "slot")

    def __init__(self, name: str, slots: Slots, slot: int, count: int, start: Clock) -> None:
        self.name = name
        self.slot = slot
        self.count = count
        self._slots = slots
        self.clock = start
        self._widen()

    def step(self, in_order: bool = True) -> int:
        """Count an access, which follows the agent's earlier ones only if `in_order`."""
        if len(self.seen) < self._slots.width:
            self._widen()
        count = self.count = self.count + 1
        if in_order:
            self.seen[self.slot] = count
        return count

    def release(self) -> Clock:
        stamp = self.clock.copy()
        if self.seen[self.slot] != self.count:
            stamp[self.slot] = self.count
        return stamp

    def acquire(self, stamp: Clock) -> None:
        clock = self.clock
        if len(stamp) != len(clock):
            if len(stamp) > len(clock):
                self._widen()
            clock = self.clock[: len(stamp)]
        np.maximum(clock, stamp, out=clock)

    def _widen(self) -> None:
        clock = zeros(self._slots.width)
        clock[: len(self.clock)] = self.clock
        self.clock = clock
        self.seen = clock.data
        """The clock again, in a form that is quicker to index."""


class Point:
    """A `uapi.probe.Mark`. What it follows may be running, so its clock is worked out late."""

    __slots__ = ("after", "clock", "observed", "pending")

    def __init__(self, clock: Clock, after: Iterable["Point | None"] = ()) -> None:
        self.clock = clock
        self.observed = False
        """Whether the host's clock has taken it in."""
        self.after: list[Point] = [point for point in after if point and not point.observed]
        self.pending = False
        """Whether it is the end of a job that has not retired."""

    def resolve(self) -> Clock:
        """Its clock. Ask only once it has been reached. Chains are long, so this cannot recurse."""
        stack = [self]
        while stack:
            point = stack[-1]
            if not point.after:
                stack.pop()
            elif point.after[-1].after:
                stack.append(point.after[-1])
            else:
                point.clock = join(point.clock, point.after.pop().clock)
        return self.clock
