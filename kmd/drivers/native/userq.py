"""A ring that userspace writes, and rings the doorbell of, with no system call (UQ-1 to UQ-3).

The kernel still has a scheduler for it, whose jobs are only marks at a place in the ring: a signal,
whose fence ends when the firmware gets there, or a barrier, which the firmware does not pass until
the job's dependencies are met. That puts these fences under the ordinary timeout (INC-12).
"""

import errno
from collections import deque
from typing import TYPE_CHECKING

import numpy as np

from accelemu.kmd.drivers.native.limits import MAX_PENDING_JOBS
from accelemu.kmd.drivers.native.ring import ENTRY_SIZE, QueueJob, Ring
from accelemu.kmd.drm import DrmFile
from accelemu.kmd.fence import Fence
from accelemu.kmd.mm.gem import GemObject
from accelemu.kmd.sched import Scheduler
from accelemu.uapi.structs import Bytes, abi
from accelemu.uapi.syscalls import PAGE_SIZE

if TYPE_CHECKING:
    from accelemu.kmd.drivers.native.device import NativeDevice
    from accelemu.kmd.drivers.native.group import Queue


class QueuePages(GemObject):
    """Part of a user queue. It has no handle, and only the queue's own file may map it."""

    def __init__(self, file: DrmFile, size: int) -> None:
        super().__init__(file.device, size, coherent=True)
        self.file = file
        self.cpu_view = self.data[:]

    def mmap(self, offset: int, size: int) -> Bytes:
        return self.cpu_view[offset : offset + size]


class UserRing(Ring):
    def __init__(
        self, device: "NativeDevice", name: str, kind: int, size: int, owner: "Queue"
    ) -> None:
        self.pages: list[QueuePages] = []
        """The entries, the status and the doorbell."""
        try:
            for length in (size * ENTRY_SIZE, PAGE_SIZE, PAGE_SIZE):
                self.pages.append(QueuePages(owner.group.client, length))
        except OSError:
            self._free_pages()
            raise
        entries, status, doorbell = self.pages
        super().__init__(device, name, kind, size, owner, (entries.data, status.data))
        status.cpu_view.flags.writeable = False
        doorbell.cpu_view = device.bus.doorbell_page(self.index)
        self._doorbell = doorbell.cpu_view.view(np.uint64)
        self._barriers: deque[int] = deque()

    def _make_scheduler(self) -> Scheduler:
        return self.device.make_scheduler(self, self.name, MAX_PENDING_JOBS, timed=True)

    def close(self) -> None:
        super().close()
        self._free_pages()

    @property
    def has_work(self) -> bool:
        return bool(self.status.submitted != self.status.completed)

    def kick(self) -> None:
        self.submitted = int(self._doorbell[0])
        super().kick()

    def mark(self, queue: "Queue", *, barrier: bool) -> QueueJob:
        """A job that stands after the entries rung so far. The caller must push it."""
        self.kick()  # The firmware now hears of this value for sure, and faults if it is bad.
        if barrier:
            self._barriers.append(self.submitted)
            self._hold()
        return QueueJob(queue, (None if barrier else self.submitted,))

    def abandon(self) -> None:
        """Its context is dead, and its doorbell may name entries that will never complete."""
        self.fail(errno.ECANCELED)

    def run_job(self, job: QueueJob) -> Fence:
        (entry,) = job.command
        if entry is None:
            job.finished.observe()  # The checker starts a user queue's jobs after the host.
            self._barriers.popleft()
            self._hold()
        fence = self._track(entry or 0, job)
        if job.queue.group.killed:
            self.abandon()
        else:
            self.retire()
        return fence

    def _hold(self) -> None:
        self.limit = self._barriers[0] if self._barriers else abi.ACCELEMU_FW_NO_LIMIT
        self.device.mailbox.command(
            abi.ACCELEMU_FW_RING_HOLD, self.index, ring={"limit": self.limit}
        )

    def _free_pages(self) -> None:
        for pages in self.pages:
            pages.put()
