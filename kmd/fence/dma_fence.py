"""Linux's `dma_fence`: a one-shot signal that some work has ended, well or badly.

Signalling is always on. Linux enables it lazily to save interrupts, which nobody can observe, and
here it means that `signaled` is a plain attribute and every fence has its true time in the trace.
Fences own nothing that must be given back, so they alone among kernel objects carry no refcount.
"""

import errno
from collections import deque
from collections.abc import Callable, Sequence
from typing import Protocol, TypeAlias

from accelemu.firmware.sim import Simulator, WaitQueue
from accelemu.uapi.probe import Mark
from accelemu.uapi.trace.fence import FenceInit, FenceSignaled, FenceWaitEnd, FenceWaitStart

Callback: TypeAlias = Callable[["Fence"], object]


class Sleeper(Protocol):
    """A process inside a system call. Unlike a kernel task's, its waits can be interrupted."""

    pid: int

    async def sleep_on(self, queue: WaitQueue, why: object, deadline: int | None = None) -> bool:
        """`queue.wait`, with the host's wake-up cost. Raises EINTR if a signal arrives."""


class FenceDomain:
    """What Linux keeps in globals for its fences, so that each machine has its own."""

    def __init__(self, sim: Simulator) -> None:
        self.sim = sim
        self.trace = sim.trace
        self.probe = sim.trace.probe
        self.pending: dict[Fence, None] = {}
        """Every fence that has not signalled, oldest first."""
        self.made = 0
        self._next_context = 1
        self._deferred: deque[Fence] = deque()
        self._stub_timeline = Timeline(self, 0, "stub", "stub")
        self.stub = self.signaled_stub(0)

    def timeline(self, driver: str, name: str) -> "Timeline":
        """Allocate a context. Two calls in a row give consecutive ones."""
        self._next_context += 1
        return Timeline(self, self._next_context - 1, driver, name)

    def signaled_stub(self, timestamp: int | None = None) -> "Fence":
        """A fence that stands for no work, and signalled at `timestamp` or now."""
        stub = Fence.__new__(Fence)
        stub.timeline, stub.context, stub.seqno = self._stub_timeline, 0, 0
        stub.signaled, stub.error, stub.deadline, stub.callbacks = True, 0, None, {}
        stub.timestamp = self.sim.now if timestamp is None else timestamp
        stub.mark = self.probe.mark() if self.probe else None
        return stub

    def signal_container(self, fence: "Fence") -> None:
        """Signal `fence` after the container now signalling, as `irq_work` does: no recursion."""
        deferred = self._deferred
        deferred.append(fence)
        if len(deferred) == 1:
            while deferred:
                deferred[0].signal()
                deferred.popleft()


class Timeline:
    """A fence context: its fences signal in the order of their seqnos."""

    __slots__ = ("context", "domain", "driver", "name")

    def __init__(self, domain: FenceDomain, context: int, driver: str, name: str) -> None:
        self.domain = domain
        self.context = context
        self.driver = driver
        self.name = name


class Fence:
    """Times are picoseconds, and `error` is a positive errno or 0."""

    __slots__ = (
        "callbacks",
        "context",
        "deadline",
        "error",
        "mark",
        "seqno",
        "signaled",
        "timeline",
        "timestamp",
    )

    def __init__(self, timeline: Timeline, seqno: int) -> None:
        self.timeline = timeline
        self.context = timeline.context
        self.seqno = seqno
        self.signaled = False
        self.error = 0
        self.timestamp = 0
        self.deadline: int | None = None
        self.callbacks: dict[Callback, None] = {}
        self.mark: Mark = None
        """For the checker: what its signal comes after."""
        domain = timeline.domain
        domain.pending[self] = None
        domain.made += 1
        if domain.trace.detailed:
            domain.trace.emit(FenceInit(self.context, seqno, timeline.driver, timeline.name))

    def __str__(self) -> str:
        return f"fence {self.context}:{self.seqno} ({self.timeline.driver} {self.timeline.name})"

    def __repr__(self) -> str:
        return f"<{self}, status {self.status}>"

    @property
    def status(self) -> int:
        """0 while pending, 1 after success, the negative errno after failure."""
        return (-self.error or 1) if self.signaled else 0

    @property
    def names(self) -> tuple[str, str]:
        """Driver and timeline as userspace sees them: a signalled fence may outlive both."""
        if self.signaled and self.context:
            return "detached-driver", "signaled-timeline"
        return self.timeline.driver, self.timeline.name

    def is_later(self, other: "Fence") -> bool:
        """Whether this comes after `other`, which has the same context. Seqnos wrap at 32 bits."""
        return 0 < (self.seqno - other.seqno) & 0xFFFFFFFF < 0x80000000

    def set_error(self, error: int) -> None:
        assert not self.signaled, f"{self} got an error after it had signalled"
        self.error = error

    def signal(self, error: int = 0) -> None:
        """Store `error` if there is one, and run the callbacks. A second signal changes nothing."""
        if self.signaled:
            return
        if error:
            self.error = error
        domain = self.timeline.domain
        self.signaled = True
        self.timestamp = domain.sim.now
        del domain.pending[self]
        if domain.trace.detailed:
            domain.trace.emit(FenceSignaled(self.context, self.seqno, self.error))
        callbacks = self.callbacks
        if len(callbacks) == 1:
            callbacks.popitem()[0](self)
        elif callbacks:
            for callback in tuple(callbacks):
                if callback in callbacks:  # An earlier callback may have removed it.
                    del callbacks[callback]
                    callback(self)

    def add_callback(self, callback: Callback) -> bool:
        """Call `callback(fence)` at the signal. False, and no call, if that has already been.

        A callback cannot block. Adding an equal one again changes nothing.
        """
        if self.signaled:
            return False
        self.callbacks[callback] = None
        return True

    def remove_callback(self, callback: Callback) -> bool:
        """True if `callback` had not run yet."""
        return self.callbacks.pop(callback, False) is None

    def set_deadline(self, deadline: int) -> None:
        """Hint that someone needs the signal by then. The soonest hint stands."""
        if not self.signaled and (self.deadline is None or deadline < self.deadline):
            self.deadline = deadline
            self.pass_deadline(deadline)

    def pass_deadline(self, deadline: int) -> None:
        """For a fence that stands for others: hand them its new deadline."""

    async def wait(self, caller: Sleeper | None = None, deadline: int | None = None) -> bool:
        """True once signalled, even with an error; False if the absolute `deadline` comes first."""
        ended = self.signaled or await wait_any((self,), caller, deadline) is not None
        if ended and caller:
            self.observe()
        return ended

    def observe(self) -> None:
        """Userspace has learned of the signal, or could. Only the checker cares."""
        if probe := self.timeline.domain.probe:
            probe.observe(self.mark)

    def leave_to_host(self) -> None:
        """It will be signalled by userspace, and so after all that userspace has seen by then."""
        if probe := self.timeline.domain.probe:
            self.mark = probe.mark()
            self.add_callback(lambda _: probe.signal(self.mark))


class _AnyOf:
    def __init__(self, fences: Sequence[Fence]) -> None:
        self.blockers = fences

    def __str__(self) -> str:
        return " or ".join(map(str, self.blockers))


async def wait_any(
    fences: Sequence[Fence], caller: Sleeper | None = None, deadline: int | None = None
) -> int | None:
    """The lowest index of a signalled fence, or None if the absolute `deadline` comes first."""
    if not fences:
        raise OSError(errno.EINVAL, "no fence to wait for")
    domain = fences[0].timeline.domain
    sim, trace, pid = domain.sim, domain.trace, caller.pid if caller else 0
    queue, why = WaitQueue(sim), _AnyOf(fences)

    def wake(_: Fence) -> None:
        queue.wake_all()

    for fence in fences:
        fence.add_callback(wake)
        if trace.detailed:
            trace.emit(FenceWaitStart(fence.context, fence.seqno, pid))
    try:
        while True:
            for index, fence in enumerate(fences):
                if fence.signaled:
                    return index
            if deadline is not None and deadline <= sim.now:
                return None
            await (caller.sleep_on(queue, why, deadline) if caller else queue.wait(why, deadline))
    finally:
        for fence in fences:
            fence.remove_callback(wake)
            if trace.detailed:
                trace.emit(FenceWaitEnd(fence.context, fence.seqno, pid))
