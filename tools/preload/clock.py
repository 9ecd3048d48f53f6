"""Virtual time paced by the wall clock, and the loop that serves real descriptors between events.

An event never runs before its time on the wall clock, so a timeout or a watchdog means what it
says. When the model is slower than the device, virtual time falls behind, and catches up as soon as
the machine idles: slow emulation never looks like a hang.

The descriptors are watched from Trio's idle hook, on an epoll of our own. A request then costs at
most one task switch, where `wait_readable` and the gate into the model would cost three.
"""

import contextlib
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
_CATCH_UP_S = 0.01
"""CPU time spent on overdue events before requests are let in at a time that lags."""
_MAX_READY = 40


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
        self._trios_turn = 0.0
        self._catch_up_until: float | None = None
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

    def linger(self) -> None:
        """Have the running model task look at the descriptors itself, if it has nothing else to do.

        A client that makes call after call is then served with no task switch at all.
        """
        sim = self._sim
        if sim is not None and (wall := self.wall()) < self._trios_turn:
            due = min(sim.next_event(), self._trios_turn)
            if due > wall:
                self._look(sim, due, wall)
                sim.extend(sim.now + _SLICE)

    def deadline_to_sleep_time(self, deadline: float) -> float:
        sim = self._sim
        if sim is None:
            return super().deadline_to_sleep_time(deadline)
        limit = deadline * SEC
        wall, busy = self._look(sim, min(sim.next_event(), limit), self.wall())
        self._trios_turn = min(limit, wall + _LINGER)
        self.advance(sim.now)
        if wall - sim.now > MS:
            for queue, alarm in self.alarms.items():
                if alarm <= wall:
                    queue.wake_all()
        event = sim.next_event()
        if event < limit and event <= max(wall, sim.now):
            sim.resume(min(limit, event + _SLICE))
        elif limit <= wall:
            self._seconds = max(self._seconds, deadline)
        elif not (busy or self.scans) and (gap := min(event, limit) - wall) > _LINGER:
            return (gap - _LINGER) / SEC
        return 0

    def _look(self, sim: Simulator, due: float, wall: int) -> tuple[int, bool]:
        """Wait a little for requests, not past `due`. Gives the wall time, and if any came."""
        gap = min(due - wall, _SCAN if self.scans else _LINGER)
        ready = self._epoll.poll(0 if gap < _SPIN else gap / SEC, _MAX_READY)
        wall = self.wall()
        if (now := wall if wall < due else int(due)) > sim.now:
            sim.now = now
        for scan in self.scans:
            scan()
        if due > wall:
            self._catch_up_until = None
        elif ready and self._is_catching_up():
            return wall, True
        if len(ready) > 1:  # What a process closed as it ended comes before what its parent asks.
            ready.sort(key=lambda item: not item[1] & select.EPOLLHUP)
        for fd, _ in ready:
            if handler := self._handlers.get(fd):
                handler()
        return wall, bool(ready)

    def _is_catching_up(self) -> bool:
        """Whether requests should wait for events that are overdue, as after we lost the CPU."""
        if self._catch_up_until is None:
            self._catch_up_until = time.thread_time() + _CATCH_UP_S
        return time.thread_time() < self._catch_up_until

    async def _end_trios_sleep(self, scope: trio.CancelScope) -> None:
        with scope:
            while True:
                await trio.lowlevel.wait_readable(self._epoll)
