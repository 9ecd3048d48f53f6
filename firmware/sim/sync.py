"""Waiting in virtual time, after Linux's wait queues. Every wait says what it is for."""

from collections import deque

from accelemu.firmware.sim.simulator import Simulator
from accelemu.firmware.sim.task import Task


class WaitQueue:
    """Tasks that sleep until something changes. Test the condition in a loop around `wait`."""

    __slots__ = ("_sim", "_waiters")

    def __init__(self, sim: Simulator) -> None:
        self._sim = sim
        self._waiters: list[Task] = []

    def __bool__(self) -> bool:
        return bool(self._waiters)

    async def wait(self, why: object, deadline: int | None = None, latency: int = 0) -> bool:
        """Sleep until woken, and `latency` longer. False if the absolute `deadline` came first.

        `why` completes "<task> waits for ..." in reports, and is turned into text only then. It is
        None for a worker that merely has nothing to do.
        """
        sim = self._sim
        task = sim.current()
        task.why, task.latency = why, latency
        waiters = self._waiters
        waiters.append(task)
        try:
            await sim.park(task, None if deadline is None else max(deadline, sim.now))
        finally:
            task.why = None
            woken = waiters is not self._waiters
            if not woken:
                waiters.remove(task)
        return woken

    def wake_all(self, delay: int = 0) -> None:
        if self._waiters:
            waiters, self._waiters = self._waiters, []
            for task in waiters:
                if not (task.killed or task.raise_cancel):
                    self._sim.wake(task, task.latency + delay)


class Mutex:
    """A lock that is granted in order of arrival, and names its owner to whoever waits for it."""

    def __init__(self, sim: Simulator, name: str) -> None:
        self.name = name
        self._line: deque[object] = deque()
        self._moved = WaitQueue(sim)

    def __str__(self) -> str:
        return f"{self.name}, held by {self.owner}"

    @property
    def owner(self) -> object:
        return self._line[0] if self._line else None

    @property
    def blockers(self) -> list[object]:
        return [self.owner]

    @property
    def contended(self) -> bool:
        return len(self._line) > 1

    async def acquire(self, owner: object) -> None:
        self._line.append(owner)
        try:
            while self._line[0] is not owner:
                await self._moved.wait(self)
        except BaseException:
            self.release(owner)
            raise

    def release(self, owner: object) -> None:
        """Give up the lock, or the place in its line. Does nothing if `owner` has neither."""
        if owner in self._line:
            self._line.remove(owner)
            self._moved.wake_all()
