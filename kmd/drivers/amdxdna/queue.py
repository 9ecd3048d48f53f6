"""A context's jobs, from EXEC_CMD to the firmware and back, and their timeout (XDNA-24 to 34).

As in Linux, each context has a scheduler to itself, with one entity and four credits.
"""

from __future__ import annotations

import errno
import functools
from collections import deque
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from accelemu.firmware.sim import WaitQueue
from accelemu.kmd.drivers.amdxdna.buffers import Buffer
from accelemu.kmd.drivers.amdxdna.command import Command
from accelemu.kmd.fence import Fence
from accelemu.kmd.kernel import Process
from accelemu.kmd.mm.resv import Usage
from accelemu.kmd.sched import Entity, Job, Scheduler, TimeoutStatus
from accelemu.uapi import Struct, abi
from accelemu.uapi.clock import MS, NS, format_time
from accelemu.uapi.probe import Mark
from accelemu.uapi.trace.queue import Interrupt, JobHang, Reset, RingWrite

if TYPE_CHECKING:
    from accelemu.kmd.drivers.amdxdna.context import HwContext

DEPTH = 4


class XdnaJob(Job):
    """A user's `command`, or else the driver's own `message` for the firmware."""

    __slots__ = ("buffers", "command", "error", "fence", "health", "message", "seq", "timed_out")

    seq: int
    fence: Fence

    def __init__(
        self, entity: Entity, buffers: Sequence[Buffer], work: Buffer | tuple[int, Struct]
    ) -> None:
        super().__init__(entity)
        self.buffers = [buffer.get() for buffer in buffers]
        self.command = Command(work.get()) if isinstance(work, Buffer) else None
        self.message = None if isinstance(work, Buffer) else work
        self.error: int | None = None
        """What its hardware fence is to signal with, once that is known."""
        self.timed_out = False
        self.health: Struct | None = None

    def release(self) -> None:
        for buffer in self.buffers:
            buffer.put()
        if self.command:
            self.command.release()
            self.command.buffer.put()


class JobQueue:
    def __init__(self, context: HwContext) -> None:
        self.submissions = 0
        self.completions = 0
        self.jobs: deque[XdnaJob] = deque()
        """From the push until they are freed."""
        self.closed = False
        self._context = context
        self._device = device = context.device
        self._sim = device.sim
        self._timeout = device.config.tdr_timeout_ms * MS
        self._scheduler = Scheduler(
            device.kernel.sched,
            self,
            device=device.name,
            name=context.name,
            credit_limit=DEPTH,
            timeout=self._timeout or None,
            latency=device.config.scheduler_ns * NS,
        )
        self.entity = Entity(
            [self._scheduler], name=context.name, client_id=context.file.client_id, pid=context.pid
        )
        self._timeline = device.kernel.fences.timeline("amdxdna", context.name)
        self._unfinished = 0
        self._marks: deque[Mark] = deque()
        self._sent: deque[XdnaJob] = deque()
        self._changed = WaitQueue(self._sim)

    async def submit(self, caller: Process, job: XdnaJob) -> None:
        """Queue `job`, or release it and fail."""
        device = self._device
        device.power.get()
        try:
            if device.power.suspended:
                async with device.awake("a submit"):
                    pass
            while self._unfinished == DEPTH and not self.closed:
                await caller.sleep_on(self._changed, f"room in the queue of {self._context.name}")
            if self.closed:
                raise OSError(errno.EINVAL, f"{self._context.name} has been destroyed")
        except BaseException:
            device.power.put()
            job.release()
            raise
        job.seq = self.submissions
        self.submissions += 1
        self._unfinished += 1
        self.jobs.append(job)
        finished = job.arm()
        if probe := self._sim.trace.probe:
            self._marks.append(finished.mark)
            if len(self._marks) > DEPTH:  # Getting room tells the caller that this one has ended.
                probe.observe(self._marks.popleft())
        finished.add_callback(self._make_room)
        for buffer in job.buffers:
            buffer.resv.add(finished, Usage.WRITE)
        job.push()
        self._context.syncobj.add_point(finished, job.seq)

    def close(self) -> None:
        """Take no more jobs."""
        self.closed = True
        self._changed.wake_all()

    async def destroy(self) -> None:
        """The channel has stopped: abort the jobs that were never sent, and free them all."""
        await self.entity.destroy()
        self._scheduler.fini()

    async def wait_until_released(self) -> None:
        while self.jobs:
            await self._changed.wait(f"the jobs of {self._context.name} to be released")

    def _make_room(self, _: Fence) -> None:
        self._unfinished -= 1
        self._changed.wake_all()

    # The scheduler's backend.

    def prepare_job(self, job: XdnaJob) -> None:
        return None

    def run_job(self, job: XdnaJob) -> Fence:
        job.fence = Fence(self._timeline, job.seq + 1)
        self._sent.append(job)
        if self._context.link.channel is None:
            self._notify(job, None)
            return job.fence
        try:
            self._send(job)
        except OSError as error:
            self._device.log(f"{job} was not sent: {error.strerror}")
            self._end(job, error.errno or errno.EINVAL)
        return job.fence

    async def timedout_job(self, job: XdnaJob) -> TimeoutStatus:
        async with self._device.locked(f"the recovery of {self._context.name}"):
            if self._scheduler.closed:
                return TimeoutStatus.ENODEV
            quiet = self._sim.now - self._device.last_progress
            if job.finished.signaled or quiet < self._timeout:  # XDNA-33
                return TimeoutStatus.NO_HANG
            await self._recover(job, quiet)
        return TimeoutStatus.RESET

    def free_job(self, job: XdnaJob) -> None:
        self.jobs.remove(job)
        job.release()
        self._device.power.put()
        if self.closed:
            self._changed.wake_all()

    def cancel_job(self, job: XdnaJob) -> None:
        self._notify(job, None)

    # The firmware's side.

    def _send(self, job: XdnaJob) -> None:
        context, device = self._context, self._device
        channel, notify = context.link.channel, functools.partial(self._notify, job)
        assert channel is not None
        if job.command:
            job.command.set_state(abi.ERT_CMD_STATE_NEW)
            opcode, slots, count = job.command.encode(device.features, context.file.command_buffer)
            address = context.chain_buffers[job.seq % DEPTH]
            context.file.heap.view(address, len(slots)).data[:] = slots
            request = abi.aie2_run_chain(
                entry=job.seq + 1 & 0xFFFFFFFF,
                job=job.id & 0xFFFFFFFF,
                address=address,
                size=len(slots),
                count=count,
            )
            channel.post(opcode, request, notify, "aie2_run_chain_reply")
            if self._sim.trace.on:
                self._sim.trace.emit(RingWrite(device.name, context.name, job.seq + 1, job.id))
        elif job.message:
            channel.post(*job.message, notify)
        device.last_progress = self._sim.now

    def _notify(self, job: XdnaJob, reply: Any) -> None:
        """Write the outcome. Only an abort gives the fence an error: ERROR is the packet's."""
        device, command = self._device, job.command
        device.last_progress = self._sim.now
        self.completions += 1
        if reply is None:
            if command and job.timed_out:
                command.fail(abi.ERT_CMD_STATE_TIMEOUT, health=job.health)
            elif command:
                command.fail(abi.ERT_CMD_STATE_ABORT)
            self._end(job, errno.ETIMEDOUT if job.timed_out else errno.ECANCELED)
            return
        if command and self._sim.trace.on:
            self._sim.trace.emit(Interrupt(device.name, self._context.name, job.seq + 1))
        if reply.status:
            reason = "; ".join(device.management.read_log(job.id))
            device.log(f"{job} failed with status {reply.status:#x}{reason and ': '}{reason}")
            if command:
                command.fail(abi.ERT_CMD_STATE_ERROR, reply.failed_index)
        elif command:
            command.set_state(abi.ERT_CMD_STATE_COMPLETED)
        self._end(job, errno.EINVAL if reply.status and not command else 0)

    def _end(self, job: XdnaJob, error: int) -> None:
        """Fences signal in order, even past a job that was refused or whose reply was lost."""
        job.error = error
        sent = self._sent
        while sent and sent[0].error is not None:
            done = sent.popleft()
            done.fence.signal(done.error or 0)

    async def _recover(self, job: XdnaJob, quiet: int) -> None:
        """Rebuild this context in the firmware, and touch no other (XDNA-34)."""
        context, device, trace = self._context, self._device, self._sim.trace
        start, failed = self._sim.now, 0
        device.kernel.coredump(device.name, job, job.id)
        self._scheduler.stop()
        job.timed_out = True
        job.health = await context.link.health()
        await context.link.stop()
        lines = device.management.read_log(job.id) or ["the firmware has not answered it"]
        device.log(f"{job} timed out, with no command sent or ended for {format_time(quiet)}")
        for line in lines:
            device.log(f"  {line}")
        if trace.on:
            trace.emit(JobHang(device.name, context.name, job.id, "\n".join(lines)))
        context.link.drop()
        try:
            if self._sim.faults.strike("failed-reset", device.name):
                raise OSError(errno.EIO, "an injected failure")
            await context.link.open()
        except OSError as error:
            failed = 1
            device.log(f"cannot restart {context.name}: {error.strerror}")
        if trace.on:
            trace.emit(Reset(device.name, context.name, self._sim.now - start, failed))
        for each in self.jobs:
            if each in self._scheduler.pending and not each.finished.signaled:
                each.reattach(each.fence)
        self._scheduler.start()
