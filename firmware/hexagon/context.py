"""`htp_context`: one client's queues on the core, and the frame around each of its batches."""

import contextlib
from typing import TYPE_CHECKING

from accelemu.firmware.control.context import ControlContext
from accelemu.firmware.control.decoder import Instruction
from accelemu.firmware.core import AddressSpace, Fault, Job
from accelemu.firmware.engines.memory import OFFSET_MASK, Port
from accelemu.firmware.engines.operations import Operation
from accelemu.firmware.hexagon.cache import DataCache
from accelemu.firmware.hexagon.dma_queue import DmaQueue
from accelemu.firmware.hexagon.hmx_queue import HmxQueue
from accelemu.firmware.hexagon.thread import HvxThread
from accelemu.firmware.hexagon.work_queue import WorkQueue
from accelemu.uapi.cmd.packets import Signal
from accelemu.uapi.cmd.tiles import SPACE_SHIFT, VTCM

if TYPE_CHECKING:
    from accelemu.firmware.hexagon.core import HexagonCore


class HtpContext(ControlContext):
    """A job is one batch."""

    thread: HvxThread

    def __init__(self, core: "HexagonCore", name: str, virtual: AddressSpace) -> None:
        super().__init__(core.unit, name, virtual, {VTCM >> SPACE_SHIFT: core.vtcm.scratchpad})
        self.core = core
        self.units = core.units
        self.cache = DataCache(self.memory, self.units.cache_config.bytes)
        self.dma_queues: dict[DmaQueue, None] = {}
        """Those that this batch has pushed to."""
        self.threads = [HvxThread(self, index) for index in range(len(self.units.hvx))]
        self.thread = self.threads[0]
        self.work_queue = WorkQueue(self)
        self.hmx_queue = HmxQueue(self)

    async def run_batch(self, program: list[Instruction], job: Job) -> None:
        vtcm = self.core.vtcm
        if not vtcm.keep(self):
            start, acquisition = self.sim.now, vtcm.acquire(self)
            # Waiting for a rival's batch has a timeout of its own, and must not look like a hang.
            await (self.work(acquisition) if vtcm.in_use else acquisition)
            self.note_stall(self.thread.name, "lock", "VTCM", start)
        self.work_queue.awake = True
        hmx, start = self.hmx_queue, self.sim.now
        if not (bystander := hmx.is_bystander(program)):
            hmx.push(Signal.WAKEUP)  # HMXQ-13

        await ControlContext.run_batch(self, program, job)

        self.thread.at = None  # What follows is the firmware's doing.
        if self.probe:
            for thread in self.threads:
                thread.dma.report_unpopped(self.probe)
        # Work that the job forgot to pop must not run on into another client's VTCM.
        if bystander:
            await hmx.stand_by(start)
        else:
            hmx.push(Signal.SUSPEND)
            await hmx.flush()
            await hmx.wait_idle()
        for queue in self.dma_queues:
            await queue.wait_idle()
        self.dma_queues.clear()
        if self.probe or self.cache.held:
            await self.thread.flush_cache()  # CACHE-1
        vtcm.end_batch()

    def complete(self, operation: Operation, port: Port) -> None:
        if not self.unit.timing_only:
            if operation.output.address > OFFSET_MASK:
                for engine in self.units.engines:
                    if engine.running is not None:
                        engine.running.keep_sources(operation, self.memory)
        elif operation.ddr_bytes and port is self.cache:
            # The cache must fill as it would with values, for flushes to take the same time.
            for region in operation.sources:
                self.cache.hold(region, None, dirty=False)
            self.cache.hold(operation.output, None, dirty=True)
        ControlContext.complete(self, operation, port)

    def wait_for(self, agent: str) -> str:
        if agent == self.units.hmx.name:
            return "an HMX pop that retires it (a pop retires only the oldest job, HMXQ-8)"
        if any(agent == engine.name for engine in self.units.dma):
            return f"a waiting pop of {agent} that retires it (DMAQ-9)"
        return "the end of a fork-join"

    def close(self) -> None:
        super().close()
        with contextlib.suppress(Fault):  # Its memory may be gone already.
            self.cache.flush()
        self.core.hmx_lock.release(self)
        self.core.vtcm.abandon(self)
