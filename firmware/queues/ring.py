"""One ring in shared memory, and the firmware task that runs its entries in order.

The entries of a killed context are still consumed, each with a result, so the entries around them
complete and no fence is lost in a reset (INC-4). Nothing in a ring is trusted: userspace writes
those of user queues.
"""

from typing import TYPE_CHECKING, Any

from accelemu.firmware.core import Fault, Job
from accelemu.firmware.platform.job_faults import disturb_job
from accelemu.firmware.queues.context import QueueContext
from accelemu.firmware.queues.slots import SlotPool
from accelemu.firmware.sim import Timer, WaitQueue
from accelemu.uapi.clock import MS, NS
from accelemu.uapi.structs import abi, ffi, overlay, sizeof
from accelemu.uapi.trace.queue import Doorbell, JobEnd, JobStart, SlotGrant, SlotRelease, SlotWait

if TYPE_CHECKING:
    from accelemu.firmware.queues.firmware import QueueFirmware

_OK: int = abi.ACCELEMU_FW_RESULT_OK
_EVENT_RING: int = abi.ACCELEMU_FW_EVENT_RING
_RESULT_NAMES = {
    _OK: "ok",
    abi.ACCELEMU_FW_RESULT_FAULT: "fault",
    abi.ACCELEMU_FW_RESULT_KILLED: "killed",
}


class Ring:
    """It is a `slots.Tenant` to its pool, and the `core.Slot` of the job that it runs."""

    def __init__(self, firmware: "QueueFirmware", name: str, pool: SlotPool, mailbox: Any) -> None:
        setup, iommu = mailbox.ring, firmware.bus.iommu
        self.index: int = mailbox.index
        self.name = name
        self.priority: int = setup.priority
        self.preempt_requested = False
        """Whether the running job should give up the slot."""
        self._slot_wanted = False
        self._firmware = firmware
        self._sim = sim = firmware.sim
        self._dev = firmware.bus.name
        self._pool = pool
        self._size: int = setup.entries
        memory = iommu.view(mailbox.address, self._size * sizeof("drm_accelemu_ring_entry"))
        self._entries = ffi.from_buffer("struct drm_accelemu_ring_entry[]", memory)
        memory = iommu.view(setup.status, sizeof("accelemu_fw_ring_status"))
        self._status = overlay("accelemu_fw_ring_status", memory)
        self._submitted: int = self._status.submitted
        self._completed: int = self._status.completed
        self._limit: int = setup.limit
        shared = setup.flags & abi.ACCELEMU_FW_RING_SHARED
        self._owner = None if shared else firmware.contexts[setup.context]
        if self._owner is not None:
            self._owner.own_ring = self
        self._running: QueueContext | None = None
        self._slot: str | None = None
        self._switch = 0
        self._leave_reason = ""
        self._suspended = False
        self._status.resident = False
        self._changed = WaitQueue(sim)
        self._watched = bool(setup.flags & abi.ACCELEMU_FW_RING_WATCHED)
        self._watchdog = Timer(sim, self._check_stuck)
        self._task = sim.spawn(f"ring {name}", self._serve)

    def __str__(self) -> str:
        return self.name

    def explain(self) -> list[str]:
        """What it waits for, if that is more than work or time."""
        return [] if self._task.why is None else [str(self._task)]

    # Commands.

    def doorbell(self, submitted: int) -> None:
        if self._sim.trace.detailed:
            self._sim.trace.emit(Doorbell(self._dev, self.name, submitted))
        if self._submitted <= submitted <= self._completed + self._size:
            self._submitted = self._status.submitted = submitted
            self._changed.wake_all()
        elif self._owner is not None:
            valid = f"from {self._submitted} to {self._completed + self._size}"
            self._firmware.fault(self._owner, Fault(f"doorbell value {submitted} is not {valid}"))

    def hold(self, limit: int) -> None:
        self._limit = limit
        self._changed.wake_all()

    def suspend(self) -> None:
        self._suspended = True
        if self._running is None or self._slot is None:
            self._leave("suspended")
            self._changed.wake_all()
        self._update_request()

    def resume(self) -> None:
        self._suspended = False
        self._update_request()
        self._changed.wake_all()

    def abort_job(self) -> None:
        """End the running job where it stands, and carry on with the next entry."""
        self._sim.kill(self._task)
        self._complete(abi.ACCELEMU_FW_RESULT_KILLED)
        self._task = self._sim.spawn(f"ring {self.name}", self._serve)

    def drain(self) -> None:
        """Its only context is dead, so the entries that are left need no slot and no barrier."""
        self._leave("reset")
        self.hold(abi.ACCELEMU_FW_NO_LIMIT)

    def reset(self, duration: int) -> None:
        """Kill the running context, and run nothing for `duration`."""
        if self._running is not None:
            self._running.kill()
            self._sim.wake(self._task, duration)

    def close(self) -> None:
        if self._running is not None:
            self._running.kill()
        if self._owner is not None:
            self._owner.own_ring = None
        self._sim.kill(self._task)
        self._leave("idle")

    # The pool's calls.

    def granted(self, slot: str, *, switched: bool) -> None:
        self._slot, self._status.resident = slot, True
        self._switch = self._firmware.queues.switch_ns * NS if switched else 0
        if self._sim.trace.on:
            self._sim.trace.emit(SlotGrant(self._dev, self.name, slot, self._switch))
        self._changed.wake_all()

    def evicted(self) -> None:
        self._unload("idle")

    def ask_to_leave(self, reason: str) -> None:
        if reason != self._leave_reason:
            self._leave_reason = reason
            self._update_request()

    # The task.

    async def preempt(self) -> None:
        """Give up the slot in the middle of a job, and return once the ring has one again."""
        context = self._running
        assert context is not None
        if self.preempt_requested:
            context.pause()
            self._leave("suspended" if self._suspended else self._leave_reason)
            await self._get_slot(context)
            context.resume()

    def retire(self) -> int | None:
        context, following = self._running, self._completed + 1
        if context is None or self._owner is None or following >= min(self._submitted, self._limit):
            return None
        self._complete(_OK)
        job: int = self._entries[following % self._size].job_id
        self._begin(context, job)
        return job

    async def _serve(self) -> None:
        while True:
            if self._completed == self._submitted or self._completed >= self._limit:
                if self._completed != self._submitted:
                    self._trace_wait("barrier")
                self._pool.rest(self)
                await self._changed.wait(None)
                continue
            entry = self._entries[self._completed % self._size]
            context = self._owner or self._firmware.contexts.get(entry.context)
            if context is None or context.dead:
                self._complete(abi.ACCELEMU_FW_RESULT_KILLED)
                continue
            if self._slot_wanted:
                self._leave(self._leave_reason)
            if self._slot is None:
                await self._get_slot(context)
                if context.dead:
                    continue
            self._pool.request(self)
            await self._run(context, entry)

    async def _get_slot(self, context: QueueContext) -> None:
        while self._slot is None and not context.dead:
            if self._suspended:
                self._trace_wait("suspended")
                await self._changed.wait("the kernel to resume it")
                continue
            self._pool.request(self)
            if self._slot is None:
                self._trace_wait("slots")
            while self._pool.in_line(self):
                await self._changed.wait(self._pool)
            if self._slot is not None and self._switch:
                await self._sim.sleep(self._switch)

    async def _run(self, context: QueueContext, entry: Any) -> None:
        sim, count = self._sim, entry.arg_count
        args = tuple(entry.args[0 : min(count, abi.DRM_ACCELEMU_MAX_ARGS)]) if count else ()
        job = Job(entry.job_id, entry.stream_addr, entry.stream_size, args, entry.blocks or 1)
        self._begin(context, job.id)
        try:
            await sim.sleep(self._firmware.dispatch_time)
            if sim.faults.armed:
                await disturb_job(sim, self._dev, context.name, job.address)
            if count > len(args) or job.address % 64 or job.size % 8:
                raise Fault(f"bad ring entry: {count} arguments, {job.size} B at {job.address:#x}")
            if job.size:
                await context.core.run(job, self)
        except Fault as fault:
            self._complete(abi.ACCELEMU_FW_RESULT_FAULT)
            self._firmware.fault(context, fault)
        else:
            self._complete(_OK)
        if self._suspended:
            self._leave("suspended")

    def _begin(self, context: QueueContext, job: int) -> None:
        self._running = context
        context.begin_job(self, job)
        if self._sim.trace.on:
            number = self._completed + 1
            self._sim.trace.emit(JobStart(self._dev, self.name, number, job, context.name))

    def _complete(self, result: int) -> None:
        self._status.results[self._completed % self._size] = result
        self._completed = self._status.completed = self._completed + 1
        if (context := self._running) is not None:
            self._running = None
            context.end_job()
            if self._sim.trace.on:
                number, status = self._completed, _RESULT_NAMES[result]
                event = JobEnd(self._dev, self.name, number, context.job_id, context.name, status)
                self._sim.trace.emit(event)
        self._firmware.post(_EVENT_RING, self.index)

    def _leave(self, reason: str) -> None:
        self._unload(reason)
        self._pool.withdraw(self)
        if self._suspended:
            self._firmware.post(_EVENT_RING, self.index)

    def _unload(self, reason: str) -> None:
        if self._slot is not None and self._sim.trace.on:
            self._sim.trace.emit(SlotRelease(self._dev, self.name, self._slot, reason))
        self._slot, self._status.resident, self._leave_reason = None, False, ""
        self._update_request()

    def _update_request(self) -> None:
        wanted = self._slot is not None and (self._suspended or bool(self._leave_reason))
        if wanted != self._slot_wanted:
            self._slot_wanted = wanted
            self.preempt_requested = wanted and self._firmware.queues.preempts_jobs
            if wanted and self._watched:
                self._watchdog.start(self._firmware.recovery.timeout_ms * MS)
            else:
                self._watchdog.cancel()

    def _check_stuck(self) -> None:
        """A ring may finish slow work before it yields to another, but not to the kernel (UQ-4)."""
        if self._running is None:
            return
        if self._suspended or self._running.stalled():
            self._firmware.post(abi.ACCELEMU_FW_EVENT_STUCK, self.index)
        else:
            self._watchdog.start(self._firmware.recovery.timeout_ms * MS)

    def _trace_wait(self, reason: str) -> None:
        if self._sim.trace.on:
            self._sim.trace.emit(SlotWait(self._dev, self.name, reason))
