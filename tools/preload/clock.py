"""Virtual time paced by the wall clock, and the loop that serves real descriptors between events.

An event never runs before its time on the wall clock, so a timeout or a watchdog means what it
says. When the model is slower than the device, virtual time falls behind, and catches up as soon as
the machine idles: slow emulation never looks like a hang.

The descriptors are watched from Trio's idle hook, on an epoll of our own. A request then costs one
task switch, where `wait_readable` and the gate into the model would cost three.
"""

import contextlib
import math
import select
import time
from collections.abc import Callable, Iterator

import trio

from accelemu.firmware.sim import Simulator, VirtualClock, WaitQueue
from accelemu.uapi.clock import MS, NS, SEC, US

_SLICE = 5 * US
"""How much virtual time may pass between two looks at the descriptors."""
_SPIN = 100 * US
"""A wait this short is not worth an epoll timeout, which is whole milliseconds."""
_LINGER = 5 * MS
"""How long to wait here, deaf to Trio's signals, before leaving the waiting to Trio."""
_SCAN = 1 * MS


class PacedClock(VirtualClock):
    """An ordinary `VirtualClock`, except inside `paced`."""

    def __init__(self) -> None:
        super().__init__()
        self.epoch_ns = 0
        self.alarms: dict[WaitQueue, int] = {}
        """Queues to wake when the wall clock reaches a time, even if virtual time has not."""
        self.scans: dict[Callable[[], None], None] = {}
        """Called before every step and at least each millisecond, to look at shared memory."""
        self._sim: Simulator | None = None
        self._epoll = select.epoll()
        self._handlers: dict[int, Callable[[], None]] = {}

    def wall(self) -> int:
        """The virtual time that the wall clock has reached."""
        return (time.monotonic_ns() - self.epoch_ns) * NS

    def watch(self, fd: int, handler: Callable[[], None], events: int = select.EPOLLIN) -> None:
        """Call `handler` while there is one of `events`, or a hang-up. It may be called idly."""
        self._epoll.register(fd, events)
        self._handlers[fd] = handler

    def forget(self, fd: int) -> None:
        self._epoll.unregister(fd)
        del self._handlers[fd]

    @contextlib.contextmanager
    def paced(self, sim: Simulator) -> Iterator[None]:
        self.epoch_ns = time.monotonic_ns() - sim.now // NS
        self._sim, scope = sim, trio.CancelScope()
        trio.lowlevel.spawn_system_task(self._end_trios_sleep, scope)
        try:
            yield
        finally:
            self._sim = None
            scope.cancel()

    def close(self) -> None:
        self._epoll.close()

    def deadline_to_sleep_time(self, deadline: float) -> float:
        sim = self._sim
        if sim is None:
            return super().deadline_to_sleep_time(deadline)
        limit = deadline * SEC
        due = min(sim.next_event(), limit)
        gap = due - self.wall()
        longest = _SCAN if self.scans else _LINGER
        ready = self._epoll.poll(0 if gap < _SPIN else min(gap, longest) / SEC, 256)
        wall = self.wall()
        self.advance(max(self.now, sim.now, int(min(wall, due))))
        if self.scans:
            for scan in self.scans:
                scan()
        if len(ready) > 1:  # What a process closed as it ended comes before what its parent asks.
            ready.sort(key=lambda item: not item[1] & select.EPOLLHUP)
        for fd, _ in ready:
            if handler := self._handlers.get(fd):
                handler()
        if wall - sim.now > MS:
            for queue, alarm in self.alarms.items():
                if alarm <= wall:
                    queue.wake_all()

        event = sim.next_event()
        if event < limit and event <= max(wall, sim.now):
            sim.resume(min(limit, event + _SLICE))
        elif limit <= wall:
            self._seconds = max(self._seconds, deadline)
        elif not (ready or self.scans) and (gap := min(event, limit) - wall) > _LINGER:
            return math.inf if gap == math.inf else (gap - _LINGER) / SEC
        return 0

    async def _end_trios_sleep(self, scope: trio.CancelScope) -> None:
        with scope:
            while True:
                await trio.lowlevel.wait_readable(self._epoll)
