"""A partition: columns that run one context at a time, and the task that decides whose turn it is.

AMD's firmware is closed, so the order of service is a modelling choice, which docs/xdna.md states.
The highest priority with work goes first, and equals go in the order in which they began to wait.
A turn lasts while its context has work, until one of higher priority waits or, once the time quota
is used, one of the same. It can end only between commands and at preemption points.
"""

from __future__ import annotations

import contextlib
from typing import TYPE_CHECKING

from accelemu.firmware.core import Fault, PageFault
from accelemu.firmware.engines.bandwidth import gbps
from accelemu.firmware.platform.job_faults import disturb_job
from accelemu.firmware.sim import WaitQueue
from accelemu.firmware.xdna.chain import decode_chain
from accelemu.firmware.xdna.context import Chain, Context
from accelemu.firmware.xdna.seam import Overlay
from accelemu.uapi import abi
from accelemu.uapi.clock import NS, US
from accelemu.uapi.trace.engine import Stall
from accelemu.uapi.trace.queue import JobEnd, JobFault, JobStart, SlotGrant, SlotRelease, SlotWait
from accelemu.uapi.trace.xdna import ContextSwitch, PartitionJoin, PartitionLeave, Preempt

if TYPE_CHECKING:
    from accelemu.firmware.xdna.firmware import Firmware


class Partition:
    def __init__(self, firmware: Firmware, start: int, width: int) -> None:
        self.columns = range(start, start + width)
        self.name = f"cols{start}-{start + width - 1}"
        self.contexts: list[Context] = []
        self.running: Context | None = None
        self._firmware = firmware
        self._config = firmware.config
        self._sim = firmware.bus.sim
        self._trace = self._sim.trace
        self._dev = firmware.bus.name
        self._tiles = firmware.array.partition(start, width)
        self._waiting: list[Context] = []
        self._loaded: Overlay | None = None
        self._to_preload: Context | None = None
        """The context whose overlay is to be loaded, or is being, ahead of its first command."""
        self._load_ends = 0
        self._saved_bytes = 0
        """State that the next reconfiguration must first write out."""
        self._turn_start = self._quota_start = 0
        self._work = WaitQueue(self._sim)
        self._start_task()

    @property
    def busy(self) -> int:
        """How long the present turn has lasted."""
        return self._sim.now - self._turn_start if self.running else 0

    @property
    def working(self) -> bool:
        """Its task has nothing to wait for but time, for as long as the tiles are active."""
        return self.running is not None and self._task.why is None

    def add(self, context: Context) -> None:
        self.contexts.append(context)
        if self._trace.on:
            start, width = self.columns.start, len(self.columns)
            self._trace.emit(
                PartitionJoin(self._dev, self.name, start, width, context.name, context.priority)
            )

    def remove(self, context: Context) -> None:
        """Drop its work, wherever that has got to, and wipe what it has in the tiles."""
        self.contexts.remove(context)
        if context in self._waiting:
            self._waiting.remove(context)
        if context.chains:
            chain = context.chains[0]
            for line in self.explain(context):
                self._firmware.log.add(line, chain.request.job)
            if chain.saved is not None:
                chain.saved.discard()
            if chain.started:
                self._trace_end(context, chain, "killed")
        if self._to_preload is context:
            self._to_preload = None
        if context is self.running or (self._loaded and self._loaded.memory is context.memory):
            self.halt()
            if self.running:
                self._end_turn(self.running, "reset")
            if self.contexts:
                self._start_task()
        elif not self.contexts:
            self.halt()
        if self._trace.on:
            self._trace.emit(PartitionLeave(self._dev, self.name, context.name))

    def halt(self) -> None:
        self._sim.kill(self._task)
        self._clear()

    def enqueue(self, context: Context) -> None:
        """`context` had no work, and has some."""
        left = self._load_ends - self._sim.now
        if left > 0 and context is self._to_preload and not (self._waiting or self.running):
            self._begin_turn(context)  # The rest of its preload becomes the start of its turn.
            self._grant(context.name, left)
            return
        if self._trace.on and (self.running or self._waiting or left > 0):
            self._trace.emit(SlotWait(self._dev, context.name, "slots"))
        self._waiting.append(context)
        self._work.wake_all()

    def preload(self, context: Context) -> None:
        """Load its first CU ahead of its first command, if that costs no other context anything."""
        if self._loaded is None and self._to_preload is None:
            self._to_preload = context
            self._work.wake_all()

    def position(self, context: Context) -> int:
        """Which operation of its control code a context has reached."""
        if context is self.running:
            return self._tiles.position
        return context.chains[0].resume_at if context.chains else 0

    def explain(self, context: Context) -> list[str]:
        if context is self.running:
            doing = f"waits for {self._task.why}" if self._task.why else "is running"
            return self._tiles.explain() or [f"{context.name}, on {self.name}, {doing}"]
        holder = f", which {self.running.name} holds" if self.running else ""
        return [f"{context.name} waits for its turn on {self.name}{holder}"]

    def _start_task(self) -> None:
        self._task = self._sim.spawn(f"partition {self._dev} {self.name}", self._main)

    async def _main(self) -> None:
        while True:
            if self._waiting:
                context = min(self._waiting, key=lambda each: each.priority)
                self._waiting.remove(context)
                self._begin_turn(context)
                self._end_turn(context, await self._take_turn(context, granting=True))
            elif self._to_preload:
                with contextlib.suppress(Fault):  # Its first command will meet it again.
                    await self._switch(self._to_preload.overlay(0), None, granting=False)
                self._to_preload = None
                if self.running:
                    self._end_turn(
                        self.running, await self._take_turn(self.running, granting=False)
                    )
            else:
                await self._work.wait(None, latency=round(self._config.wake_us * US))

    def _begin_turn(self, context: Context) -> None:
        self.running, self._turn_start, self._to_preload = context, self._sim.now, None

    def _grant(self, name: str, switch: int) -> None:
        """The quota runs from the end of the reconfiguration, which takes `switch` more."""
        self._quota_start = self._sim.now + switch
        if self._trace.on:
            self._trace.emit(SlotGrant(self._dev, name, self.name, switch))

    async def _take_turn(self, context: Context, *, granting: bool) -> str:
        """Run its commands, and return why they stopped. `granting` if `_grant` is still due."""
        while context.chains:
            chain = context.chains[0]
            try:
                stopped = await self._run_command(context, chain, granting=granting)
            except Fault as fault:
                self._fail(context, chain, fault)
                stopped = False
            granting = False
            if not context.chains:
                break
            inside = context.chains[0] is chain
            if inside and not (stopped or self._firmware.frame_preempt):
                continue
            if reason := self._reason_to_yield(context) or ("forced" if stopped else ""):
                if inside:
                    context.counters.preemptions += 1
                    if self._trace.on:
                        job = chain.request.job
                        self._trace.emit(Preempt(self._dev, self.name, context.name, job, reason))
                return reason
        return "idle"

    def _reason_to_yield(self, context: Context) -> str:
        if not self._waiting:
            return ""
        rival = min(each.priority for each in self._waiting)
        if rival < context.priority:
            return "priority"
        quota_used = self._sim.now - self._quota_start >= self._firmware.time_quota
        return "quantum" if rival == context.priority and quota_used else ""

    def _end_turn(self, context: Context, reason: str) -> None:
        self._firmware.add_busy_time(self.columns, self.busy)
        context.counters.busy_ns += self.busy // NS
        self.running = None
        if self._trace.on:
            self._trace.emit(SlotRelease(self._dev, context.name, self.name, reason))
        if context.chains and context in self.contexts:
            if self._trace.on:
                self._trace.emit(SlotWait(self._dev, context.name, "slots"))
            self._waiting.append(context)

    async def _run_command(self, context: Context, chain: Chain, *, granting: bool) -> bool:
        """Run the chain's next command. True if it stopped at a preemption point."""
        request, config = chain.request, self._config
        if chain.slots is None:
            if not request.count or request.size > abi.AIE2_CHAIN_SIZE:
                raise Fault(f"a chain of {request.count} commands in {request.size} bytes")
            data = context.memory.read(request.address, request.size)
            chain.slots = decode_chain(chain.message.opcode, data, request.count, request.job)
        slot = chain.slots[chain.index]
        overlay = context.overlay(slot.cu)
        if overlay != self._loaded or chain.saved is not None:
            await self._switch(overlay, chain, granting=granting)
        elif granting:
            self._grant(context.name, 0)
        if not chain.resume_at:
            overhead = config.command_us + (0 if chain.started else config.message_us)
            self._trace_start(context, chain)
            await self._sim.sleep(round(overhead * US))
            if self._sim.faults.armed and not chain.index:
                await disturb_job(self._sim, self._dev, context.name, request.address)

        def stop() -> bool:
            return slot.preemptible and bool(
                context.force_preempt or self._reason_to_yield(context)
            )

        resume_at = await self._tiles.run(slot.command, chain.resume_at, stop)
        chain.resume_at = resume_at or 0
        if resume_at is not None:
            chain.saved = self._tiles.save()
            self._saved_bytes = chain.saved.size
            return True
        context.counters.commands += 1
        chain.index += 1
        if chain.index == len(chain.slots):
            self._finish(context, chain, abi.AIE2_STATUS_SUCCESS)
        return False

    async def _switch(self, overlay: Overlay, chain: Chain | None, *, granting: bool) -> None:
        """Reconfigure the tiles, and bring back the state of a command that was preempted."""
        config, start = self._config, self._sim.now
        previous = self._loaded.context if self._loaded else ""
        state_bytes, self._saved_bytes = self._saved_bytes, 0
        self._clear()
        try:
            cores = self._tiles.load(overlay)
        except Fault as fault:
            self._clear()
            raise _LoadFault(str(fault)) from None
        self._loaded = overlay
        if chain and chain.saved is not None:
            state_bytes += chain.saved.size
            self._tiles.restore(chain.saved)
            chain.saved = None
        duration = round(
            (config.switch_us + cores * config.load_core_us) * US
            + state_bytes / gbps(config.save_gbps)
        )
        self._load_ends = start + duration
        if granting:
            self._grant(overlay.context, duration)
        await self._sim.sleep(duration)
        for context in self.contexts:
            context.counters.reconfigurations += context.memory is overlay.memory
        if self._trace.on:
            dev, name = self._dev, self.name
            self._trace.emit(
                ContextSwitch(dev, name, previous, overlay.context, start, cores, state_bytes)
            )
            if chain:
                self._trace.emit(
                    Stall(dev, name, chain.request.job, "reconfiguration", name, start)
                )

    def _clear(self) -> None:
        self._tiles.clear()
        self._loaded, self._load_ends = None, 0

    def _fail(self, context: Context, chain: Chain, fault: Fault) -> None:
        self._clear()
        if chain.saved is not None:
            chain.saved.discard()
        self._firmware.log.add(str(fault), chain.request.job)
        access, address, status = "", 0, abi.AIE2_STATUS_BAD_INSTRUCTION
        if isinstance(fault, PageFault):
            access, address, status = fault.access, fault.address, abi.AIE2_STATUS_DMA_ERROR
            self._firmware.report_dma_error(self.columns.start)
        elif isinstance(fault, _LoadFault):
            status = abi.AIE2_STATUS_LOAD_FAILED
        self._trace_start(context, chain)
        if self._trace.on:
            job = chain.request.job
            self._trace.emit(JobFault(self._dev, context.name, job, access, address, str(fault)))
        self._finish(context, chain, status)

    def _finish(self, context: Context, chain: Chain, status: int) -> None:
        context.chains.popleft()
        self._trace_end(context, chain, "fault" if status else "ok")
        reply = abi.aie2_run_chain_reply()
        if status:
            reply.status = reply.failed_status = status
            reply.failed_index = chain.index
        context.channel.reply(chain.message, reply)

    def _trace_start(self, context: Context, chain: Chain) -> None:
        if self._trace.on and not chain.started:
            name, request = context.name, chain.request
            self._trace.emit(JobStart(self._dev, name, request.entry, request.job, name))
        chain.started = True

    def _trace_end(self, context: Context, chain: Chain, status: str) -> None:
        if self._trace.on:
            name, request = context.name, chain.request
            self._trace.emit(JobEnd(self._dev, name, request.entry, request.job, name, status))


class _LoadFault(Fault):
    """The overlay was at fault, not the control code."""
