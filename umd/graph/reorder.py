"""Launch and wait (QNN-4), and the reorder for parallelism (QNN-5).

One main thread is followed through estimated time. It launches what the queues have room for, then
runs the earliest op of the run list that is ready. A wait goes just before the first op that needs
it, so a wrong estimate costs time and never correctness.
"""

import enum
import heapq
from collections import deque
from collections.abc import Collection, Mapping, Sequence

from accelemu.umd.graph.runlist import Op

DEFAULT_DEPTH = 8
_AHEAD = 2
"""Unfinished entries in a queue. More would only get in the way of one that turns urgent."""
_PATIENCE = 0.25
"""Of an op's time. The thread idles that long for an earlier op, rather than start this one."""


class Action(enum.Enum):
    RUN = "run"
    LAUNCH = "launch"
    WAIT = "wait"


def reorder(
    ops: Sequence[Op], needs: Sequence[Collection[int]], depths: Mapping[str, int]
) -> list[tuple[Action, int]]:
    """What the main thread does, to the ops at which places. `needs` has each op's forerunners."""
    return _MainThread(ops, needs, depths).run()


class _MainThread:
    def __init__(
        self, ops: Sequence[Op], needs: Sequence[Collection[int]], depths: Mapping[str, int]
    ) -> None:
        self._ops, self._needs, self._depths = ops, needs, depths
        self._followers: list[list[int]] = [[] for _ in ops]
        for index, earlier in enumerate(needs):
            for other in earlier:
                self._followers[other].append(index)
        self._missing = [len(earlier) for earlier in needs]
        self._now = 0.0
        self._ends = [0.0] * len(ops)
        self._coming = [(0.0, index) for index, count in enumerate(self._missing) if not count]
        """A heap of the ops whose forerunners have been issued, by when those should end."""
        resources = dict.fromkeys(op.resource for op in ops if op.background)
        self._launchable: dict[str, list[int]] = {name: [] for name in resources}
        self._runnable: list[int] = []
        self._queues: dict[str, deque[int]] = {name: deque() for name in resources}
        self._steps: list[tuple[Action, int]] = []

    def run(self) -> list[tuple[Action, int]]:
        for _ in self._ops:
            while (index := self._choose()) is None:
                full = (self._room_at(name) for name, ready in self._launchable.items() if ready)
                self._now = min([*full, *(time for time, _ in self._coming[:1])])
            self._issue(index)
        for name in self._queues:
            self._drain(name, 0)
        return self._steps

    def _choose(self) -> int | None:
        coming = self._coming
        while coming and coming[0][0] <= self._now:
            op = self._ops[index := heapq.heappop(coming)[1]]
            heapq.heappush(
                self._launchable[op.resource] if op.background else self._runnable, index
            )
        for name, ready in self._launchable.items():
            if ready and self._room_at(name) <= self._now:
                return heapq.heappop(ready)
        while self._runnable:
            op = self._ops[index := self._runnable[0]]
            free = max(map(self._idle_at, op.excludes), default=0.0)
            if free > self._now:
                heapq.heappush(coming, (free, heapq.heappop(self._runnable)))
            elif coming and coming[0][1] < index and coming[0][0] < self._now + op.cost * _PATIENCE:
                return None
            else:
                return heapq.heappop(self._runnable)
        return None

    def _issue(self, index: int) -> None:
        op = self._ops[index]
        for other in sorted(self._needs[index]):
            queue = self._queues.get(self._ops[other].resource, ())
            while other in queue:
                self._drain(self._ops[other].resource, len(queue) - 1)
        for name in op.excludes:
            self._drain(name, 0)
        if op.background:
            self._drain(op.resource, max(self._depths.get(op.resource, DEFAULT_DEPTH), 1) - 1)
            self._ends[index] = max(self._now, self._idle_at(op.resource)) + op.cost
            self._queues[op.resource].append(index)
        else:
            self._ends[index] = self._now = self._now + op.cost
        self._steps.append((Action.LAUNCH if op.background else Action.RUN, index))
        for follower in self._followers[index]:
            self._missing[follower] -= 1
            if not self._missing[follower]:
                ready = max(self._ends[other] for other in self._needs[follower])
                heapq.heappush(self._coming, (ready, follower))

    def _drain(self, resource: str, leave: int) -> None:
        """A queue gives back its oldest entry first (HMXQ-8, DMAQ-6)."""
        queue = self._queues.get(resource, deque())
        while len(queue) > leave:
            self._steps.append((Action.WAIT, index := queue.popleft()))
            self._now = max(self._now, self._ends[index])

    def _idle_at(self, resource: str) -> float:
        queue = self._queues.get(resource)
        return self._ends[queue[-1]] if queue else 0.0

    def _room_at(self, resource: str) -> float:
        queue = self._queues[resource]
        return self._ends[queue[-_AHEAD]] if len(queue) >= _AHEAD else 0.0
