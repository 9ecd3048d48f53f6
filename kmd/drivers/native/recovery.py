"""From a timeout to a working device, or at least to one whose every fence has signalled.

The steps escalate: leave a slow job alone; reset the one ring; reset the device; declare it wedged.
Only one recovery runs at a time, under a lock that all the device's schedulers share (TDR-4).
"""

import errno
from typing import TYPE_CHECKING

from accelemu.firmware.platform.native import RecoveryConfig
from accelemu.firmware.sim import Mutex, WaitQueue
from accelemu.kmd.drivers.native.group import Queue
from accelemu.kmd.drivers.native.ring import QueueJob, Ring
from accelemu.kmd.kernel import Process
from accelemu.kmd.sched import TimeoutStatus
from accelemu.uapi.clock import MS, US, format_time
from accelemu.uapi.structs import abi
from accelemu.uapi.trace.queue import JobHang, Reset

if TYPE_CHECKING:
    from accelemu.kmd.drivers.native.device import NativeDevice

_INNOCENT = abi.DRM_ACCELEMU_GROUP_STATE_TIMEDOUT | abi.DRM_ACCELEMU_GROUP_STATE_INNOCENT
_PATIENCE = 1 * MS
"""How long after a reset was due the driver takes it to have failed."""


class Recovery:
    def __init__(self, device: "NativeDevice", config: RecoveryConfig) -> None:
        self.config = config
        self.lock = Mutex(device.sim, f"the recovery of {device.name}")
        self.queue_resets = 0
        self.device_resets = 0
        self._device = device
        self._sim = device.sim
        self._reset_done = WaitQueue(device.sim)
        self._answered = False

    def reset_done(self) -> None:
        self._answered = True
        self._reset_done.wake_all()

    async def job_timed_out(self, ring: Ring, job: QueueJob) -> TimeoutStatus:
        """A job is hung if it held a slot for half the timeout or more, and got nowhere."""
        device = self._device
        device.interrupt()  # In case one was lost, or is on its way.
        if job.finished.signaled:
            return TimeoutStatus.NO_HANG
        stalled = device.mailbox.stalled(job.queue.context)
        age = self._sim.now - ring.head_since
        if 2 * stalled >= self.config.timeout_ms * MS:
            reason = f"made no progress for {format_time(stalled)}"
        elif age >= self.config.job_limit_ms * MS:
            reason = f"had not ended after {format_time(age)} (recovery.job_limit_ms)"
        else:
            ring.kick()
            return TimeoutStatus.NO_HANG
        device.kernel.coredump(device.name, job, job.id)
        ring.in_flight[0][1].set_error(errno.ETIMEDOUT)
        await self._recover(ring, job.queue, job.id, reason)
        return TimeoutStatus.ENODEV if device.dead else TimeoutStatus.RESET

    async def ring_stuck(self, ring: Ring) -> None:
        """A long-running queue will not leave its slot (UQ-4)."""
        queue = ring.owner
        assert queue is not None
        await self.lock.acquire(owner := self._sim.current())
        try:
            if queue.context in self._device.queues and not queue.group.state:
                job_id = self._device.mailbox.report(queue.context).job_id
                stuck = ring.in_flight[0][2] if ring.in_flight else f"ring {ring.name}"
                self._device.kernel.coredump(self._device.name, stuck, job_id)
                await self._recover(ring, queue, job_id, "would not be preempted")
        finally:
            self.lock.release(owner)

    def firmware_crashed(self) -> None:
        """Its jobs are written off at once, so that no fence ends before its group knows why."""
        self._device.log("the firmware has crashed")
        self._lose_groups("the firmware crashed")
        self._sim.spawn(f"the recovery of {self._device.name}", self._reboot)

    def shut_down(self, error: int) -> None:
        """Stop the device for good, and end all its jobs with `error` (RESET-3, RESET-5)."""
        device = self._device
        for queue in device.queues.values():
            queue.save_busy_time()
        device.mailbox.online = False
        device.bus.disable()
        for ring in list(device.rings.values()):
            ring.fail(error)
        for entity in device.entities():
            entity.abort(error)
        self._reset_done.wake_all()

    async def _reboot(self) -> None:
        await self.lock.acquire(owner := self._sim.current())
        try:
            if self._device.mailbox.crashed:
                await self._reset_device(None, "the firmware crashed")
        finally:
            self.lock.release(owner)

    async def _recover(self, ring: Ring, queue: Queue, job_id: int, reason: str) -> None:
        device, group = self._device, queue.group
        report = device.mailbox.report(queue.context)
        message = "\n  ".join([f"job {job_id} {reason}", *report.text.splitlines()])
        device.log(f"{queue.name}: {message}")
        if self._sim.trace.on:
            self._sim.trace.emit(JobHang(device.name, queue.name, job_id, message))
        group.record(abi.DRM_ACCELEMU_GROUP_STATE_TIMEDOUT, job_id, message)
        group.kill(spare=queue)
        group.get()
        self.queue_resets += 1
        device.mailbox.command(abi.ACCELEMU_FW_RING_RESET, ring.index)
        if await self._wait_for_reset(ring.name, self.config.ring_reset_us * US):
            group.kill()
        elif not device.dead:
            await self._reset_device(group.creator, "the device was reset after another group hung")
        group.put()

    def _lose_groups(self, reason: str) -> None:
        """Groups with work in a ring are lost. Idle ones have no state to lose, and carry on."""
        for ring in self._device.rings.values():
            caught = [job.queue for _, _, job in ring.in_flight]
            if ring.owner is not None and ring.has_work:
                caught.append(ring.owner)
            for queue in caught:
                queue.group.record(_INNOCENT, 0, reason)

    async def _reset_device(self, culprit: Process | None, reason: str) -> None:
        device = self._device
        device.interrupt()
        self._lose_groups(reason)
        for queue in device.queues.values():
            queue.save_busy_time()
        self.device_resets += 1
        device.mailbox.online = False
        device.bus.write(abi.ACCELEMU_FW_REG_RESET, 1)
        if await self._wait_for_reset("", self.config.device_reset_us * US):
            self._restore()
            device.report_reset(culprit)
        elif not device.dead:
            device.wedge(culprit=culprit)

    def _restore(self) -> None:
        """The rings are still in memory, so the new firmware takes up where the old one stopped."""
        device = self._device
        device.mailbox.online = True
        for queue in device.queues.values():
            queue.open_context()
        for ring in device.rings.values():
            ring.open()
        for queue in list(device.queues.values()):
            if queue.group.state or queue.group.killed:
                queue.kill()
        for ring in list(device.rings.values()):
            ring.retire()
            ring.kick()

    async def _wait_for_reset(self, ring: str, duration: int) -> bool:
        began, device = self._sim.now, self._device
        deadline = began + duration + device.bus.interrupt_latency + _PATIENCE
        self._answered = False
        if not await self._reset_done.wait(f"the reset of {ring or device.name}", deadline):
            device.interrupt()  # A late or lost interrupt is no reason to harm other clients.
        succeeded = self._answered and not device.dead
        device.log(f"reset of {ring or 'the device'} {'succeeded' if succeeded else 'failed'}")
        if self._sim.trace.on:
            self._sim.trace.emit(
                Reset(device.name, ring, self._sim.now - began, int(not succeeded))
            )
        return succeeded
