"""Linux's `drm_syncobj`: a slot that holds a fence or nothing, and the host's waits on such slots.

A timeline is not a second kind of object: it is a slot whose fence is a chain. So every quirk of
mixing binary and timeline use follows from the chain's rules, as it does in Linux.
"""

import errno
from collections.abc import Callable, Sequence

from accelemu.firmware.sim import WaitQueue
from accelemu.kmd.fence.containers import FenceChain
from accelemu.kmd.fence.dma_fence import Fence
from accelemu.kmd.fence.marks import PointMarks
from accelemu.kmd.kernel import File, Kernel, Kref, Process
from accelemu.kmd.kernel.waits import Poll
from accelemu.uapi.clock import SEC
from accelemu.uapi.trace.fence import SyncobjSet, SyncobjWaitForSubmit

WAIT_FOR_SUBMIT_TIMEOUT = 5 * SEC
NO_INDEX = 0xFFFFFFFF


class Syncobj(Kref):
    __slots__ = ("_marks", "_watchers", "fence", "id")

    def __init__(self, kernel: Kernel) -> None:
        super().__init__(kernel)
        self.id = kernel.next_id("syncobj")
        self.fence: Fence | None = None
        self._watchers: dict[Callable[[Fence], object], int] = {}
        self._marks = PointMarks(kernel.trace.probe) if kernel.trace.probe else None

    def __str__(self) -> str:
        return f"syncobj {self.id}"

    def replace(self, fence: Fence | None) -> None:
        """Hold `fence` instead of whatever was here, timeline and all."""
        self._set(fence, 0)

    def add_point(self, fence: Fence, point: int) -> None:
        """Extend the timeline. `fence` is plain or an array."""
        self._set(FenceChain(self.fence, fence, point), point)

    def attach(self, fence: Fence, point: int) -> None:
        """Make `fence` a job's output: point 0 replaces, and any other extends."""
        if point:
            self.add_point(fence, point)
        else:
            self.replace(fence)

    def find(self, point: int) -> Fence | None:
        """The fence for `point`, or for the whole object at 0. None if there is none yet."""
        fence = self.fence
        if not point:
            return fence
        if not isinstance(fence, FenceChain) or fence.seqno < point:
            return None
        if self._marks:
            return self._marks.fence_for(point, fence.find(point), self.kernel.fences)
        return fence.find(point) or self.kernel.fences.stub

    def require(self, point: int) -> Fence:
        """`find`, for a job's input: EINVAL if there is no fence yet."""
        fence = self.find(point)
        if fence is None:
            raise OSError(errno.EINVAL, f"nothing has been submitted to {self.describe(point)}")
        return fence

    async def wait_for_submit(self, caller: Process, point: int) -> Fence:
        """`find`, blocking for up to 5 s until there is a fence."""
        wait = SyncobjWait([self], [point], wait_all=True, available=True)
        await wait.run(caller, self.kernel.sim.now + WAIT_FOR_SUBMIT_TIMEOUT)
        assert wait.fences[0] is not None
        return wait.fences[0]

    def query(self, *, last_submitted: bool = False) -> int:
        fence = self.fence
        if not isinstance(fence, FenceChain):
            return 0
        return fence.seqno if last_submitted else fence.reached()

    def when_submitted(self, point: int, callback: Callable[[Fence], object]) -> None:
        """Call back with the fence for `point`, now or as soon as there is one."""
        fence = self.find(point)
        if fence is None:
            self._watchers[callback] = point
        else:
            callback(fence)

    def forget(self, callback: Callable[[Fence], object]) -> None:
        self._watchers.pop(callback, None)

    def describe(self, point: int) -> str:
        return f"point {point} of {self}" if point else str(self)

    def _set(self, fence: Fence | None, point: int) -> None:
        self.fence = fence
        if self._marks:
            self._marks.set(fence, extends=bool(point))
        if self.kernel.trace.detailed:
            context, seqno = (fence.context, fence.seqno) if fence else (-1, 0)
            self.kernel.trace.emit(SyncobjSet(self.id, point, context, seqno))
        if self._watchers:
            for callback, wanted in list(self._watchers.items()):
                if found := self.find(wanted):
                    del self._watchers[callback]
                    callback(found)


class SyncobjFile(File):
    """A descriptor for the object itself. Importing it gives a new handle to the same slot."""

    def __init__(self, syncobj: Syncobj) -> None:
        super().__init__(syncobj.kernel)
        self.syncobj = syncobj.get()

    def __str__(self) -> str:
        return f"a descriptor of {self.syncobj}"

    def release(self) -> None:
        self.syncobj.put()


class SyncobjWait:
    """One host wait. Each entry stays with the first fence that it finds."""

    __slots__ = ("_available", "_points", "_queue", "_syncobjs", "_wait_all", "fences")

    def __init__(
        self,
        syncobjs: Sequence[Syncobj],
        points: Sequence[int],
        *,
        wait_all: bool,
        available: bool,
    ) -> None:
        self._syncobjs = syncobjs
        self._points = points
        self._wait_all = wait_all
        self._available = available
        self._queue = WaitQueue(syncobjs[0].kernel.sim)
        self.fences = [obj.find(point) for obj, point in zip(syncobjs, points, strict=True)]

    def __str__(self) -> str:
        return (" and " if self._wait_all else " or ").join(
            f"{self._syncobjs[index].describe(self._points[index])}, which "
            + (f"is {fence}" if fence else "nobody has submitted")
            for index, fence in enumerate(self.fences)
            if not self._is_ready(fence)
        )

    @property
    def blockers(self) -> list[Fence | Syncobj]:
        entries = zip(self.fences, self._syncobjs, strict=True)
        return [fence or syncobj for fence, syncobj in entries if not self._is_ready(fence)]

    async def run(self, caller: Process, timeout: int | None, hint: int | None = None) -> int:
        """The index to report as first signalled, or ETIME at the absolute `timeout`."""
        ready = self._ready()
        first = ready[0] if ready else NO_INDEX
        if self._is_over(ready):
            if caller.trace.probe:
                self._observe(ready)
            return first
        watchers = {}
        for index, fence in enumerate(self.fences):
            if fence is None:
                watchers[index] = self._watch(index, caller)
                continue
            fence.add_callback(self._changed)
            if hint is not None:
                fence.set_deadline(hint)
        try:
            while not self._is_over(ready):
                if timeout is not None and caller.has_passed(timeout):
                    poll = caller.kernel.sim.hangs.polled = Poll(caller, str(self), self.blockers)
                    raise OSError(errno.ETIME, f"timed out waiting for {poll.what}")
                pending = [fence for fence in self.fences if fence and not self._is_ready(fence)]
                await caller.sleep_on_fences(self._queue, self, timeout, pending)
                ready = self._ready()
        finally:
            for index, watcher in watchers.items():
                self._syncobjs[index].forget(watcher)
            for fence in filter(None, self.fences):
                fence.remove_callback(self._changed)
        if caller.trace.probe:
            self._observe(ready)
        return first if self._wait_all else ready[0]

    def _observe(self, ready: list[int]) -> None:
        """A wait for any tells userspace of the first alone."""
        for index in ready if self._wait_all else ready[:1]:
            if (fence := self.fences[index]) and not self._available:
                fence.observe()

    def _is_ready(self, fence: Fence | None) -> bool:
        return fence is not None and (self._available or fence.signaled)

    def _ready(self) -> list[int]:
        return [index for index, fence in enumerate(self.fences) if self._is_ready(fence)]

    def _is_over(self, ready: list[int]) -> bool:
        return len(ready) == len(self.fences) if self._wait_all else bool(ready)

    def _changed(self, _: Fence) -> None:
        self._queue.wake_all()

    def _watch(self, index: int, caller: Process) -> Callable[[Fence], None]:
        def submitted(fence: Fence) -> None:
            self.fences[index] = fence
            fence.add_callback(self._changed)
            self._queue.wake_all()

        syncobj, point = self._syncobjs[index], self._points[index]
        if caller.trace.detailed:
            caller.trace.emit(SyncobjWaitForSubmit(syncobj.id, point, caller.pid))
        syncobj.when_submitted(point, submitted)
        return submitted
