"""An active workload: an image that holds NSPs and one channel, and runs whenever it is triggered.

No call starts a run (QAIC-4). The workload waits on its channel's semaphores and doorbell, runs one
program on each NSP, and tells the channel through the semaphores again.
"""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import attrs

from accelemu.firmware.aic100.bridge import Bridge, Fifo
from accelemu.firmware.aic100.image import Image
from accelemu.firmware.aic100.memory import WorkloadMemory
from accelemu.firmware.aic100.resources import Resources
from accelemu.firmware.core import Context, Fault, Job, PageFault
from accelemu.firmware.platform.iommu import BusError
from accelemu.firmware.platform.job_faults import disturb_job
from accelemu.firmware.platform.ram import Pages
from accelemu.firmware.sim import Task, WaitQueue
from accelemu.uapi.clock import NS
from accelemu.uapi.qaic import SemaphoreOp, workload_name
from accelemu.uapi.structs import Bytes
from accelemu.uapi.trace.qaic import WorkloadActivate, WorkloadDeactivate
from accelemu.uapi.trace.queue import JobEnd, JobFault, JobStart, SlotGrant, SlotRelease


class Activation(NamedTuple):
    """What a user asked for."""

    user: int
    image: Image
    code: Bytes
    constants: Bytes
    requests: Fifo
    responses: Fifo


@attrs.define(eq=False)
class _Nsp:
    """One NSP's part in the workload. It is also the `Slot` that nobody ever asks back (QAIC-1)."""

    index: int
    ring: str
    program: Job
    context: Context
    job: int = 0
    """The id of its run, while it has one."""
    task: Task | None = None
    preempt_requested: bool = False

    async def preempt(self) -> None:
        pass

    def retire(self) -> None:
        pass


class Workload:
    """Making one takes the lowest free NSPs and channel, and `data`. `free` gives all back."""

    def __init__(
        self,
        card: Resources,
        asked: Activation,
        data: Pages,
        on_crash: Callable[["Workload", str], None],
    ) -> None:
        self.asked = asked
        self.dbc = min(card.free_dbcs)
        self.name = workload_name(asked.user, self.dbc)
        self.stopped_at: int | None = None
        self._card = card
        self._sim = card.sim
        self._dev = card.bus.name
        self._data = data
        self._on_crash = on_crash
        self._memory = WorkloadMemory(
            asked.code, asked.constants, data.data[: asked.image.data_bytes]
        )
        self.bridge = Bridge(card, self.dbc, asked.requests, asked.responses, self._memory)
        self._order = self.bridge.order
        if probe := card.sim.trace.probe:
            probe.allocate(f"the card memory of {self.name}", data.data)
        self._nsps = [
            _Nsp(
                index,
                f"{self.name}.nsp{index}",
                program,
                card.nsp(index).open(self.name, "compute", self._memory),
            )
            for index, program in zip(sorted(card.free_nsps), asked.image.programs, strict=False)
        ]
        card.free_dbcs.remove(self.dbc)
        card.free_nsps.difference_update(self.nsps)
        self._tasks: list[Task] = []
        self._runs = 0
        self._finished = WaitQueue(self._sim)

    @property
    def nsps(self) -> list[int]:
        return [nsp.index for nsp in self._nsps]

    @property
    def running(self) -> bool:
        return bool(self._tasks) and self.stopped_at is None

    @property
    def progress(self) -> object:
        return self._runs, self.bridge.served, [nsp.context.progress for nsp in self._nsps]

    async def prepare(self, duration: int) -> None:
        """Bring its NSPs up."""
        sim, start = self._sim, self._sim.now
        if sim.trace.on:
            for nsp in self._nsps:
                sim.trace.emit(SlotGrant(self._dev, nsp.ring, f"nsp{nsp.index}", duration))
        await sim.sleep(duration)
        if sim.trace.on:
            mask = sum(1 << index for index in self.nsps)
            sim.trace.emit(WorkloadActivate(self._dev, self.name, self.dbc, mask, start))

    def start(self) -> None:
        if self.stopped_at is None:
            self._tasks = [
                self._sim.spawn(f"DBC {self.dbc} of {self._dev}", self._serve_bridge),
                self._sim.spawn(f"workload {self.name}", self._repeat),
            ]

    def crash(self, fault: Fault, job: int = 0) -> None:
        if self.stopped_at is not None:
            return
        self.stop(culprit=job)
        if self._sim.trace.on:
            where = (fault.access, fault.address) if isinstance(fault, PageFault) else ("", 0)
            self._sim.trace.emit(JobFault(self._dev, self.name, job, *where, str(fault)))
        self._on_crash(self, str(fault))

    def stop(self, culprit: int = 0) -> None:
        """End all its work and its DMA where they stand."""
        if self.stopped_at is not None:
            return
        self.stopped_at = self._sim.now
        for task in (*self._tasks, *(nsp.task for nsp in self._nsps if nsp.task)):
            self._sim.kill(task)
        for nsp in self._nsps:
            nsp.context.close()
            if nsp.job:
                self._end_job(nsp, "fault" if nsp.job == culprit else "killed")
        if self._order:
            self._order.stop()

    def free(self, reason: str) -> None:
        assert self.stopped_at is not None
        if probe := self._sim.trace.probe:
            probe.free(self._data.data)
        self._card.memory.free(self._data)
        self._card.free_dbcs.add(self.dbc)
        self._card.free_nsps.update(self.nsps)
        if (trace := self._sim.trace).on:
            released = "reset" if reason == "crash" else "idle"
            for nsp in self._nsps:
                trace.emit(SlotRelease(self._dev, nsp.ring, f"nsp{nsp.index}", released))
            trace.emit(WorkloadDeactivate(self._dev, self.name, reason, self.stopped_at))

    def explain(self) -> list[str]:
        """Who waits for what, from the channel down to the threads of each NSP."""
        lines = [str(task) for task in self._tasks if task.why is not None]
        for nsp in self._nsps:
            if nsp.task is not None:
                waits = [f"NSP {nsp.index}: {line}" for line in nsp.context.explain()]
                lines += waits or ([] if nsp.task.why is None else [str(nsp.task)])
        return lines

    async def _serve_bridge(self) -> None:
        try:
            await self.bridge.serve()
        except BusError as error:
            self.crash(Fault(f"the FIFOs have gone: {error}"))

    async def _repeat(self) -> None:
        image = self.asked.image
        while True:
            await self._synchronise(image.before)
            if image.doorbell:
                word = self._memory.require(image.doorbell, 4, "write")
                while not word.any():
                    await self.bridge.doorbell_written.wait(f"its doorbell at {image.doorbell:#x}")
                word[:] = 0
                if self._order:
                    self._order.follow("workload", "doorbell")
            self._runs += 1
            for nsp in self._nsps:
                nsp.job = next(self._card.job_ids)
                if self._sim.trace.on:
                    self._sim.trace.emit(
                        JobStart(self._dev, nsp.ring, self._runs, nsp.job, self.name)
                    )
                nsp.task = self._sim.spawn(f"NSP {nsp.index} of {self._dev}", self._run, nsp)
            if self._order:
                self._order.start_run(self.name, [nsp.job for nsp in self._nsps])
            while any(nsp.job for nsp in self._nsps):
                await self._finished.wait("its NSPs to finish")
            await self._synchronise(image.after)

    async def _synchronise(self, ops: Iterable[SemaphoreOp]) -> None:
        for op in ops:
            await self.bridge.semaphores.perform(op)
            if self._order:
                self._order.semaphore("workload", op)

    async def _run(self, nsp: _Nsp) -> None:
        try:
            await self._sim.sleep(self._card.config.dispatch_ns * NS)
            if self._sim.faults.armed and nsp is self._nsps[0]:
                await disturb_job(self._sim, self._dev, self.name, nsp.program.address)
            if nsp.program.size:
                await nsp.context.run(attrs.evolve(nsp.program, id=nsp.job), nsp)
        except Fault as fault:
            nsp.task = None
            self.crash(fault, nsp.job)
        else:
            self._end_job(nsp, "ok")
            self._finished.wake_all()

    def _end_job(self, nsp: _Nsp, status: str) -> None:
        if self._sim.trace.on:
            self._sim.trace.emit(
                JobEnd(self._dev, nsp.ring, self._runs, nsp.job, self.name, status)
            )
        if self._order:
            self._order.end_job(self.name, nsp.job)
        nsp.job, nsp.task = 0, None
