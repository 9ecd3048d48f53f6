"""A ring as the driver sees it: the backend of one scheduler, and the source of hardware fences.

A job costs one credit and one entry, so the scheduler's credit limit is the ring's back-pressure.
A dead group's jobs go through the ring like any others and come back as killed. That keeps every
fence in order without a second path for cancelling them.
"""

import errno
from collections import deque
from typing import TYPE_CHECKING, Any

import numpy as np

from accelemu.firmware.sim import WaitQueue
from accelemu.kmd.fence import Fence
from accelemu.kmd.sched import Job, Scheduler, TimeoutStatus
from accelemu.uapi.structs import Bytes, abi, ffi, overlay, sizeof
from accelemu.uapi.trace.queue import RingWrite

if TYPE_CHECKING:
    from accelemu.kmd.drivers.native.device import NativeDevice
    from accelemu.kmd.drivers.native.group import Queue

ENTRY_SIZE = sizeof("drm_accelemu_ring_entry")


class QueueJob(Job):
    """It keeps its group, and so its VM and every buffer mapped there, until it is freed."""

    __slots__ = ("command", "queue")

    def __init__(self, queue: "Queue", command: tuple[Any, ...]) -> None:
        Job.__init__(self, queue.entity)
        self.queue = queue
        self.command = command
        """The fields of its ring entry after the id."""

    def push(self) -> None:
        queue = self.queue
        queue.jobs += 1
        queue.last_fence = self.finished
        queue.group.get()
        self.entity.push(self)


class Ring:
    """Shared by any queues of its kind, unless it has an `owner`."""

    def __init__(
        self,
        device: "NativeDevice",
        name: str,
        kind: int,
        size: int,
        owner: "Queue | None" = None,
        memory: tuple[Bytes, Bytes] | None = None,
    ) -> None:
        self.device = device
        self.name = name
        self.size = size
        self.owner = owner
        self.index = next(device.ring_indices)
        self.submitted = 0
        self.suspended = False
        self.limit: int = abi.ACCELEMU_FW_NO_LIMIT
        self.in_flight: deque[tuple[int, Fence, QueueJob]] = deque()
        """Each job in the ring, after the entry number that completes it and its hardware fence."""
        self.head_since = 0
        """When the oldest job in flight became the oldest."""
        self.news = WaitQueue(device.sim)
        self._kind = kind
        entries, status = memory or (
            np.zeros(size * ENTRY_SIZE, np.uint8),
            np.zeros(sizeof("accelemu_fw_ring_status"), np.uint8),
        )
        self._iovas = device.bus.iommu.map(entries), device.bus.iommu.map(status)
        self._entries = ffi.from_buffer("struct drm_accelemu_ring_entry[]", entries)
        self.status: Any = overlay("accelemu_fw_ring_status", status)
        self._timeline = device.kernel.fences.timeline("accelemu", name)
        self._seqno = 0
        self._long_running = owner is not None and owner.group.vm.long_running
        self.scheduler = self._make_scheduler()
        device.rings[self.index] = self

    def _make_scheduler(self) -> Scheduler:
        return self.device.make_scheduler(self, self.name, self.size, timed=not self._long_running)

    def open(self) -> None:
        """Tell the firmware of the ring, when it is new and after each device reset."""
        owner, mailbox = self.owner, self.device.mailbox
        setup = {"status": self._iovas[1], "limit": self.limit, "entries": self.size}
        if owner is None:
            setup |= {"flags": abi.ACCELEMU_FW_RING_SHARED, "priority": 0, "context": 0}
        else:
            flags = abi.ACCELEMU_FW_RING_WATCHED if self._long_running else 0
            setup |= {"flags": flags, "priority": owner.slot_priority, "context": owner.context}
        mailbox.command(
            abi.ACCELEMU_FW_RING_OPEN,
            self.index,
            kind=self._kind,
            address=self._iovas[0],
            ring=setup,
            text=self.name.encode(),
        )
        if self.suspended:
            mailbox.command(abi.ACCELEMU_FW_RING_SUSPEND, self.index)

    def close(self) -> None:
        self.device.mailbox.command(abi.ACCELEMU_FW_RING_CLOSE, self.index)
        del self.device.rings[self.index]
        self.scheduler.fini()
        for iova in self._iovas:
            self.device.bus.iommu.unmap(iova)
        self.news.wake_all()

    @property
    def has_work(self) -> bool:
        return bool(self.in_flight)

    def kick(self) -> None:
        """Ring the doorbell again, in case the firmware has missed it."""
        self.device.bus.ring(self.index, self.submitted)

    def set_suspended(self, suspended: bool) -> None:
        self.suspended = suspended
        command = abi.ACCELEMU_FW_RING_SUSPEND if suspended else abi.ACCELEMU_FW_RING_RESUME
        self.device.mailbox.command(command, self.index)

    def retire(self, if_killed: int = errno.ECANCELED) -> None:
        """Signal the hardware fences of the entries that the firmware has completed."""
        status, in_flight, sim = self.status, self.in_flight, self.device.sim
        completed, results = status.completed, status.results
        while in_flight and in_flight[0][0] <= completed:
            entry, fence, _ = in_flight.popleft()
            self.head_since = sim.now
            if result := results[(entry - 1) % self.size]:
                error = errno.EINVAL if result == abi.ACCELEMU_FW_RESULT_FAULT else if_killed
                fence.signal(fence.error or error)
            else:
                fence.signal()
        self.news.wake_all()

    def fail(self, error: int) -> None:
        """End every job in the ring without the firmware, which will complete no more."""
        self.retire(error)
        while self.in_flight:
            fence = self.in_flight.popleft()[1]
            fence.signal(fence.error or error)

    def _track(self, entry: int, job: QueueJob) -> Fence:
        self._seqno += 1
        fence = Fence(self._timeline, self._seqno)
        if not self.in_flight:
            self.head_since = self.device.sim.now
        self.in_flight.append((entry, fence, job))
        return fence

    # The scheduler's backend.

    def prepare_job(self, job: QueueJob) -> None:
        return None

    def run_job(self, job: QueueJob) -> Fence | None:
        device = self.device
        self._entries[self.submitted % self.size] = (job.id, *job.command)
        self.submitted = entry = self.submitted + 1
        if device.sim.trace.detailed:
            device.sim.trace.emit(RingWrite(device.name, self.name, entry, job.id))
        device.bus.ring(self.index, entry)
        return self._track(entry, job)

    async def timedout_job(self, job: QueueJob) -> TimeoutStatus:
        return await self.device.recovery.job_timed_out(self, job)

    def free_job(self, job: QueueJob) -> None:
        job.queue.jobs -= 1
        job.queue.group.put()

    def cancel_job(self, job: QueueJob) -> None:
        self.fail(errno.ECANCELED)
