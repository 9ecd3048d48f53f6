"""One machine's event heap, and the hand-off that keeps its tasks in a seeded order.

Model tasks are Trio tasks, but a trip through Trio's run loop costs as much as the rest of an
event. So at its first wait a model task detaches its coroutine, through Trio's public interface for
other runners, and from then on the simulator steps it from the clock's idle hook. It reattaches to
run a user's code, and to end. Ctrl-C may strike in a task's own code, but is put off during the
hand-off, where it would lose the task that was to run next.

A user's ("foreign") task may wake other tasks or set deadlines at any time. So the hand-off stops
when it wakes one, and the clock resumes the heap once it has parked and Trio is idle. Its place
among events of the same instant is a hash of the seed, the time and its spawn path, which does not
depend on the order in which Trio happened to run it.
"""

import contextlib
import functools
import math
import random
import types
from collections.abc import AsyncIterator, Awaitable, Callable, Generator
from heapq import heapify, heappop, heappush
from typing import Any, NoReturn, cast

import trio
from trio.lowlevel import (
    Abort,
    current_task,
    disable_ki_protection,
    enable_ki_protection,
    reattach_detached_coroutine_object,
    reschedule,
    temporarily_detach_coroutine_object,
    wait_task_rescheduled,
)

from accelemu.firmware.sim.clock import VirtualClock
from accelemu.firmware.sim.faults import Injector
from accelemu.firmware.sim.hangs import DeadlockError, HangDetector, LivelockError
from accelemu.firmware.sim.task import Killed, Task
from accelemu.uapi.clock import format_time
from accelemu.uapi.trace.tracer import Tracer

_RANK_BITS = 29
_RANK_MASK = (1 << _RANK_BITS) - 1
_STEPS_PER_CHORE = 256


class Timer:
    """A callback at a set time, like Linux's `timer_list`. It may be armed again and again.

    Callbacks are plain calls that cannot block. Those due at one instant run in the order they were
    armed, before any task that is due then.
    """

    __slots__ = ("_sim", "callback", "seq")

    def __init__(self, sim: "Simulator", callback: Callable[[], object]) -> None:
        self._sim = sim
        self.callback = callback
        self.seq = 0

    @property
    def pending(self) -> bool:
        return self.seq != 0

    def start(self, delay: int) -> None:
        """Fire `delay` picoseconds from now, instead of at any time set before."""
        sim = self._sim
        self.seq = sim._seq = seq = sim._seq + 1
        heappush(sim._heap, (sim.now + delay, 0, seq, self))

    def cancel(self) -> None:
        self.seq = 0


class Simulator:
    """Virtual time for one machine. Make one with `open_simulator`."""

    def __init__(self, clock: VirtualClock, nursery: trio.Nursery, seed: int) -> None:
        self.now = clock.now
        self.seed = seed
        self.trace = Tracer(self)
        self.faults = Injector(self, seed, self.trace)
        self.hangs = HangDetector(lambda *_: self.waits())
        self._clock = clock
        self._nursery = nursery
        self._random_bits = random.Random(seed).getrandbits
        self._heap: list[tuple[int, int, int, Any]] = []
        """A time, a rank among the events of that time, an age, and a task or a timer."""
        self._compact_at = 64
        self._seq = self._chores_at = 0
        self._trio_timer = (math.inf, 0)
        """Trio's next deadline, and the step at which it was first seen."""
        self._horizon: float = 0
        """Hand-off stops before this time: Trio or another machine has something due then."""
        self._baton: Task | None = None
        """The detached task that is being stepped."""
        self._tasks: dict[trio.lowlevel.Task, Task] = {}
        self._caller: Task | None = None
        """The user's task that called last, kept because it is likely to call next."""
        self._closed = False

    def call_later(self, delay: int, callback: Callable[[], object]) -> Timer:
        timer = Timer(self, callback)
        timer.start(delay)
        return timer

    def spawn(self, name: str, body: Callable[..., Awaitable[object]], *args: object) -> Task:
        """Start a model task. It must wait only on this simulator, except in `foreign_code`."""
        task = Task(name, functools.partial(body, *args))
        self.wake(task)
        return task

    def kill(self, task: Task) -> None:
        """End a model task at the wait it is in, or at its next one."""
        if task.killed:
            return
        task.killed = True
        if task.scope and task.foreign and not task.parked:
            task.scope.cancel()
        elif task.parked:
            self.wake(task)
        else:
            task.seq = 0

    def interrupt(self, task: Task, error: BaseException) -> None:
        """Raise `error` in a model task at the wait it is in. If it is in none, do nothing."""
        if task.parked and not task.killed:
            self._interrupt(task, functools.partial(_raise, error))

    def current(self) -> Task:
        """The calling task. A user's task is known to the simulator only while it waits here."""
        if self._baton is not None:
            return self._baton
        trio_task = current_task()
        task = self._tasks.get(trio_task)
        if task is None:
            task = self._caller
            if task is None or task.trio_task is not trio_task:
                task = self._caller = Task(f"task {trio_task.name.rpartition('.')[2]}", None)
                self._adopt(task, trio_task)
        return task

    @contextlib.asynccontextmanager
    async def foreign_code(self) -> AsyncIterator[None]:
        """Let the calling model task run a user's code, which may use any of Trio."""
        task = self.current()
        was_foreign, task.foreign = task.foreign, True
        self._clock.advance(self.now)
        try:
            await self._attach(task)
            yield
        finally:
            task.foreign = was_foreign

    def shielded(self) -> contextlib.AbstractContextManager[object]:
        """Hold off a user's cancellation. A model task is cancelled only with its machine."""
        return trio.CancelScope(shield=True) if self.current().foreign else contextlib.nullcontext()

    async def gate(self) -> None:
        """As `sleep(0)`, but a user's task that has only just come through goes straight on."""
        if self._baton is not None or self._clock.admitted is not current_task():
            await self.sleep(0)

    async def sleep(self, duration: int) -> None:
        """Let `duration` picoseconds pass. For a user's task this is the gate into the model."""
        when, task, heap = self.now + duration, self._baton, self._heap
        if task is None:
            await self.park(self.current(), when)
        elif when < self._horizon and not (task.killed or (heap and heap[0][0] <= when)):
            self.now = when
        else:
            await self.park(task, when)

    def wake(self, task: Task, delay: int = 0) -> None:
        """Resume a parked task after `delay`, instead of at the time it asked for."""
        task.seq = self._seq = seq = self._seq + 1
        heappush(self._heap, (self.now + delay, self._random_bits(_RANK_BITS) + 1, seq, task))

    @enable_ki_protection
    @types.coroutine
    def park(self, task: Task, when: int | None) -> Generator[Any, Any, None]:
        """Block the calling `task` until `when`, or until it is woken."""
        if task.killed:
            raise Killed
        task.parked = True
        if task is self._baton:
            if when is not None:
                task.seq = self._seq = seq = self._seq + 1
                heappush(self._heap, (when, self._random_bits(_RANK_BITS) + 1, seq, task))
            if (successor := self._next_task()) is not task:
                yield successor
        else:
            yield from self._park_in_trio(task, when).__await__()
        task.parked = False
        if task.killed:
            raise Killed
        if task.raise_cancel is not None:
            raise_cancel, task.raise_cancel = task.raise_cancel, None
            raise_cancel()

    def waiting(self) -> list[Task]:
        """The tasks that wait for more than work or time."""
        return sorted((task for task in self._tasks.values() if task.why is not None), key=str)

    def waits(self) -> list[str]:
        return [str(task) for task in self.waiting()]

    # The clock's side.

    def next_event(self) -> float:
        heap = self._heap
        while heap and heap[0][3].seq != heap[0][2]:
            heappop(heap)
        return heap[0][0] if heap else math.inf

    def extend(self, horizon: float) -> None:
        """Let the hand-off in progress go on until a later time."""
        self._horizon = horizon

    def resume(self, horizon: float) -> None:
        """Run what is due before `horizon`, until that is a task that Trio has to run."""
        self._horizon = horizon
        task = self._next_task()
        while task is not None:
            task = task.step(None)

    def note_trio_timer(self) -> None:
        """Count a step that only Trio takes, so that a user's heartbeat cannot hide a hang."""
        self._seq += 1
        if self._seq > self._chores_at:
            self._do_chores()

    def report_deadlock(self, *, force: bool) -> bool:
        """Fail the call that a user's task is blocked in or, with `force`, the whole machine."""
        callers = [task for task in self._tasks.values() if task.scope is None]
        if not (callers or force) or self._nursery.cancel_scope.cancel_called:
            return False
        waits = self.hangs.explain() or [
            "no task is waiting on the machine (virtual time does not wait for sockets or pipes)"
        ]
        error = DeadlockError("\n  ".join([f"deadlock at {format_time(self.now)}:", *waits]))
        self._fail(callers, error)
        return True

    @enable_ki_protection
    def close(self) -> None:
        self._closed = True
        self.trace.close()
        self._clock.advance(max(self.now, self._clock.now))
        self._clock.timelines.remove(self)
        self._heap.clear()
        self._nursery.cancel_scope.cancel()
        self._horizon, self._clock.admitted = 0, None
        for task in list(self._tasks.values()):
            if (task.parked or task.detached) and task.trio_task is not None:
                error = trio.ClosedResourceError("the machine has been shut down")
                task.raise_cancel = task.raise_cancel or functools.partial(_raise, error)
                task.killed = task.scope is not None
                task.parked = False
                if task.detached:
                    self._baton = task
                    task.step(None)
                else:
                    reschedule(task.trio_task)

    # Chores.

    def _do_chores(self) -> None:
        self._chores_at = self._seq + _STEPS_PER_CHORE
        heap = self._heap
        if len(heap) > self._compact_at:
            # Timeouts that never expire would otherwise pile up without bound.
            heap[:] = [entry for entry in heap if entry[3].seq == entry[2]]
            heapify(heap)
            self._compact_at = 2 * len(heap) + 64
        if self._trio_timer[0] != self._clock.deadline:
            self._trio_timer = self._clock.deadline, self._seq
        if self.hangs.is_stuck(self._seq, self.now):
            self.call_later(0, self._report_livelock)

    def _report_livelock(self) -> None:
        hangs, waiting = self.hangs, self.waiting()
        callers = [task for task in waiting if task.scope is None]
        # A model task that waits with a time limit is polling.
        wanted = callers or hangs.polling or any(task.seq for task in waiting)
        timers = [(when, seq) for when, _, seq, item in self._heap if item.seq == seq]
        if wanted and not hangs.has_hope([*timers, self._trio_timer], self._seq, self.now):
            title = (
                f"livelock at {format_time(self.now)}: for {format_time(self.now - hangs.since)} "
                "only polls and timers have run (host.livelock_steps):"
            )
            waits = hangs.explain(*filter(None, [hangs.polling]))
            callers = callers or [task for task in self._tasks.values() if task.scope is None]
            self._fail(callers, LivelockError("\n  ".join([title, *waits])))
        hangs.restart(self._seq, self.now)

    def _fail(self, callers: list[Task], error: DeadlockError) -> None:
        if callers:
            self._interrupt(min(callers, key=self._rank), functools.partial(_raise, error))
        else:
            self._crash(error)

    # Hand-off.

    def _next_task(self) -> Task | None:
        """Run timers until a task is due. One that is detached gets the baton, and is returned."""
        heap, horizon = self._heap, self._horizon
        self._baton = None
        while heap and heap[0][0] < horizon:
            if self._seq > self._chores_at:
                self._do_chores()
                break  # Trio gets a turn too, for its threads and signals.
            when, _, seq, item = heappop(heap)
            if item.seq != seq:
                continue
            item.seq = 0
            self.now = when
            if item.__class__ is Timer:
                try:
                    item.callback()
                except BaseException as error:
                    self._crash(error)
                    break
                continue
            item.parked = False
            if item.detached:
                self._baton = item
                return item  # type: ignore[no-any-return]
            self._clock.advance(when)
            if item.body is not None:
                self._nursery.start_soon(self._run, item, name=item.name)
            else:
                self._clock.admitted = item.trio_task
                reschedule(item.trio_task)
            break
        return None

    async def _park_in_trio(self, task: Task, when: int | None) -> None:
        assert task.trio_task is not None
        if self._closed:
            task.parked = False
            await trio.lowlevel.checkpoint()
            raise trio.ClosedResourceError("the machine has been shut down")
        if when is not None and not task.foreign and task.trio_task is self._clock.admitted:
            self.wake(task, when - self.now)
        elif when is not None:
            self._schedule(task, when)
        if not task.foreign:
            task.detached, task.step = True, cast(Any, task.trio_task.coro).send
            await temporarily_detach_coroutine_object(task.abort)
            return
        self._tasks[task.trio_task] = task
        try:
            await wait_task_rescheduled(task.abort)
        finally:
            if task.scope is None:
                del self._tasks[task.trio_task]

    @enable_ki_protection
    async def _attach(self, task: Task) -> None:
        """Give the calling task back to Trio, which ends the hand-off."""
        if task.detached:
            assert task.trio_task is not None
            task.detached, self._baton = False, None
            await reattach_detached_coroutine_object(task.trio_task, None)

    def _adopt(self, task: Task, trio_task: trio.lowlevel.Task) -> None:
        task.trio_task = trio_task
        task.abort = functools.partial(self._abort, task)

    def _rank(self, task: Task) -> int:
        return (hash((self.seed, self.now, self._clock.paths[task.trio_task])) & _RANK_MASK) + 1

    def _schedule(self, task: Task, when: int) -> None:
        """Put a task on the heap, at a place that does not depend on when Trio ran the caller."""
        task.seq = self._seq = seq = self._seq + 1
        heappush(self._heap, (when, self._rank(task), seq, task))

    def _abort(self, task: Task, raise_cancel: Callable[[], NoReturn]) -> Abort:
        # Cancellations go through the heap too, so that tasks unwind one by one in our order.
        self._interrupt(task, raise_cancel)
        return Abort.FAILED

    def _interrupt(self, task: Task, raise_error: Callable[[], NoReturn]) -> None:
        task.raise_cancel = raise_error
        self._schedule(task, self.now)

    @disable_ki_protection
    async def _run(self, task: Task) -> None:
        body, task.body = task.body, None
        assert body is not None
        trio_task = self._clock.admitted = current_task()
        self._adopt(task, trio_task)
        self._tasks[trio_task] = task
        try:
            with trio.CancelScope() as task.scope:
                try:
                    if not self._closed:
                        await body()
                finally:
                    task.killed, task.seq = True, 0
                    await self._attach(task)
        except* Killed:
            pass
        finally:
            del self._tasks[trio_task]

    def _crash(self, error: BaseException) -> None:
        async def fail() -> None:
            raise error

        self._nursery.start_soon(fail)


def _raise(error: BaseException) -> NoReturn:
    raise error


@contextlib.asynccontextmanager
async def open_simulator(seed: int = 0) -> AsyncIterator[Simulator]:
    """Run a simulator for the length of the block. Its tasks and timers end with it."""
    clock = trio.lowlevel.current_clock()
    if not isinstance(clock, VirtualClock):
        raise RuntimeError("a machine needs virtual time: use trio.run(main, clock=VirtualClock())")
    try:
        async with trio.open_nursery() as nursery:
            sim = Simulator(clock, nursery, seed)
            clock.timelines.append(sim)
            try:
                yield sim
            finally:
                sim.close()
    except BaseExceptionGroup as group:
        if len(group.exceptions) > 1:
            raise
        error = group.exceptions[0]
    else:
        return
    raise error  # The nursery is ours; callers should not have to unwrap its group.
