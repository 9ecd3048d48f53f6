"""Groups of queues: what a client submits to, and what dies together after a fault or a hang.

A queue is a scheduler entity and a firmware context. It runs on the device's shared rings, where
the kernel's policy orders it against others, or on a ring of its own, where the firmware does
(SCHED-2). A group outlives its handle until its last job is freed, and keeps its VM (INC-11).
"""

import errno
from typing import TYPE_CHECKING, Any

from accelemu.kmd.drivers.native.limits import MAX_PENDING_JOBS
from accelemu.kmd.drivers.native.mailbox import Report
from accelemu.kmd.drivers.native.ring import Ring
from accelemu.kmd.drivers.native.userq import UserRing
from accelemu.kmd.fence import Fence
from accelemu.kmd.kernel import Kref, Process
from accelemu.kmd.sched import Entity, Priority
from accelemu.uapi.structs import abi
from accelemu.uapi.trace.queue import QueueCreate

if TYPE_CHECKING:
    from accelemu.kmd.drivers.native.client import Client
    from accelemu.kmd.drivers.native.vm import Vm

QUEUE_PRIORITIES = 16

_SCHED_PRIORITIES = {
    abi.DRM_ACCELEMU_GROUP_PRIORITY_LOW: Priority.LOW,
    abi.DRM_ACCELEMU_GROUP_PRIORITY_MEDIUM: Priority.NORMAL,
    abi.DRM_ACCELEMU_GROUP_PRIORITY_HIGH: Priority.HIGH,
    abi.DRM_ACCELEMU_GROUP_PRIORITY_REALTIME: Priority.HIGH,
}


class Queue:
    def __init__(self, group: "Group", index: int, args: Any) -> None:
        self.group = group
        self.index = index
        self.kind: int = args.ring
        self.device = device = group.vm.device
        self.context = device.kernel.next_id("context")
        self.name = f"ctx{self.context}"
        self.slot_priority: int = group.priority * QUEUE_PRIORITIES + args.priority
        self.jobs = 0
        """Pushed and not freed."""
        self.last_fence: Fence | None = None
        self._earlier_busy = 0

        rings = device.shared_rings[self.kind]
        self.own_ring: Ring | None = None
        if args.flags or group.vm.long_running or not rings:
            name = f"{device.ring_kinds[self.kind]}.{self.name}"
            size = args.ring_entries or device.queue_config.ring_entries
            make = UserRing if args.flags & abi.DRM_ACCELEMU_QUEUE_USER else Ring
            self.own_ring = make(device, name, self.kind, size, self)
            rings = [self.own_ring]
        device.queues[self.context] = self
        self.open_context()
        if self.own_ring is not None:
            self.own_ring.open()
        self.entity = Entity(
            [ring.scheduler for ring in rings],
            _SCHED_PRIORITIES[group.priority],
            name=self.name,
            client_id=group.client.client_id,
            pid=group.creator.pid,
        )
        if device.sim.trace.on:
            kind, client = device.ring_kinds[self.kind], group.client.client_id
            device.sim.trace.emit(
                QueueCreate(
                    device.name,
                    self.name,
                    client,
                    group.creator.pid,
                    group.handle,
                    kind,
                    group.priority,
                )
            )

    @property
    def busy_time(self) -> int:
        return self._earlier_busy + self.device.mailbox.report(self.context).busy

    def check_room(self, jobs: int) -> None:
        if self.jobs + jobs > MAX_PENDING_JOBS:
            raise OSError(errno.EBUSY, f"the limit is {MAX_PENDING_JOBS} pending jobs on a queue")

    def save_busy_time(self) -> None:
        """The firmware is about to forget it."""
        self._earlier_busy = self.busy_time

    def open_context(self) -> None:
        self.device.mailbox.command(
            abi.ACCELEMU_FW_CONTEXT_OPEN,
            self.context,
            kind=self.kind,
            address=self.group.vm.tables.root,
            text=self.name.encode(),
        )

    def kill(self) -> None:
        self.device.mailbox.command(abi.ACCELEMU_FW_CONTEXT_KILL, self.context)
        if isinstance(self.own_ring, UserRing):
            self.own_ring.abandon()

    def close(self) -> None:
        self.group.client.retired_busy[self.kind] += self.busy_time
        if self.own_ring is not None:
            self.own_ring.close()
        self.device.mailbox.command(abi.ACCELEMU_FW_CONTEXT_CLOSE, self.context)
        del self.device.queues[self.context]


class Group(Kref):
    """Its handle and each of its jobs hold a reference."""

    def __init__(self, client: "Client", creator: Process, vm: "Vm", priority: int) -> None:
        super().__init__(client.kernel)
        self.client = client
        self.creator = creator
        self.handle = client.groups.add(self)
        self.vm = vm.get()
        self.priority = priority
        self.state = 0
        self.fatal_queues = 0
        self.report = Report()
        """Why it died."""
        self.killed = False
        self.queues: list[Queue] = []
        vm.groups[self] = client.live_groups[self] = None

    def __str__(self) -> str:
        return f"group {self.handle} of client {self.client.client_id}"

    def add_queue(self, args: Any) -> None:
        self.queues.append(Queue(self, len(self.queues), args))

    def queue(self, index: int) -> Queue:
        """The queue at `index`, if it can take work."""
        self.vm.check_usable()
        if index >= len(self.queues):
            raise OSError(errno.EINVAL, f"the group has no queue {index}")
        if self.state:
            raise OSError(errno.EINVAL, f"the group is dead: {self.report.text}")
        queue = self.queues[index]
        if self.killed or queue.entity.stopped:  # KILL-6
            raise OSError(errno.EINVAL, "the group was destroyed, or its last user was killed")
        return queue

    def record(self, state: int, job_id: int, message: str) -> None:
        """Note the first cause of death, and refuse new jobs from now on."""
        if not self.state:
            self.state = state
            self.report = Report(job_id=job_id, text=message)

    def faulted(self, queue: Queue, report: Report) -> None:
        self.fatal_queues |= 1 << queue.index
        if not self.state:
            self.report = report
        self.state |= abi.DRM_ACCELEMU_GROUP_STATE_FATAL_FAULT
        self.state &= ~abi.DRM_ACCELEMU_GROUP_STATE_INNOCENT
        self.kill()

    def kill(self, spare: Queue | None = None) -> None:
        """Stop its work on the device. What is queued follows, and ends with ECANCELED."""
        self.killed = True
        for queue in self.queues:
            if queue is not spare:
                queue.kill()

    async def flush(self, caller: Process, deadline: int) -> None:
        """Let queued jobs reach their rings (KILL-1). SIGKILL does not wait for that (KILL-2)."""
        if self.vm.long_running:
            return
        for queue in self.queues:
            if caller.killed:
                await queue.entity.flush(0, caller.pid)
            else:
                await queue.entity.flush(max(deadline - self.kernel.sim.now, 0))

    def close(self) -> None:
        """Drop the handle. Jobs in a ring run on (KILL-3), unless they need never end."""
        if self.vm.long_running:
            self.kill()
        for queue in self.queues:
            queue.entity.kill()
        self.put()

    def release(self) -> None:
        for queue in self.queues:
            queue.close()
        del self.vm.groups[self], self.client.live_groups[self]
        self.vm.cancel_orphaned_binds()
        self.vm.put()
