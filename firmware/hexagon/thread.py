"""An HVX thread, and the packets that drive Hexagon's queues from a command buffer."""

from collections.abc import Awaitable
from typing import TYPE_CHECKING

from accelemu.firmware.control.decoder import Instruction
from accelemu.firmware.control.thread import Thread
from accelemu.firmware.core import Fault
from accelemu.firmware.engines.operations import bind
from accelemu.firmware.engines.region import Region
from accelemu.firmware.hexagon.dma_queue import DmaQueue
from accelemu.firmware.hexagon.op import HtpThread
from accelemu.uapi.cmd import packets
from accelemu.uapi.cmd.packets import Command, Engine, Matmul, PopMode, Signal

if TYPE_CHECKING:
    from accelemu.firmware.hexagon.context import HtpContext

# Looking a member up costs as much as a call.
_HMX, _DMA, _DMA_CACHED, _WAIT = Engine.HMX, Engine.DMA, Engine.DMA_CACHED, PopMode.WAIT
_PARALLEL_FLUSH_BYTES = range(4 << 10, (4 << 20) + 1)


class HvxThread(Thread):
    """Thread 0 is also the control thread."""

    context: "HtpContext"
    preemptible = False  # A batch keeps the core until it ends (VTCM-3).

    def __init__(self, context: "HtpContext", index: int) -> None:
        super().__init__(context, context.units.hvx[index].name)
        self.index: int = index
        self.dma: DmaQueue = DmaQueue(self)
        self.handlers |= dict.fromkeys(packets.COMMANDS, self._issue)
        self.handlers |= {
            packets.Fork: self._fork,
            packets.Pop: self._pop,
            packets.HmxSignal: self._signal,
            packets.CacheFlush: lambda _, packet, __: self.flush_cache(*packet),
            packets.Call: self._call,
        }

    async def run(self, command: Command) -> None:
        """Execute a command on this thread's HVX unit."""
        context = self.context
        operation = bind(command, context.memory)
        if context.probe:
            context.probe.run(self, operation, cached=True)
        rivals, room = len(context.work_queue.posted), context.cache.room
        context.working += 1  # As `context.work`, whose frame would add a twentieth to a command.
        try:
            await context.units.run_hvx(self.index, operation, self.origin(), rivals, room)
        finally:
            context.working -= 1
            context.last_work = self.sim.now
        context.complete(operation, context.cache)

    async def flush_cache(self, address: int = 0, size: int = 0) -> None:
        """Middling ranges are shared out among the threads, and huge ones flush all (CACHE-2)."""
        context, start = self.context, self.sim.now
        whole = not 0 < size < _PARALLEL_FLUSH_BYTES.stop
        if context.probe:
            context.probe.flush(self.name, None if whole else Region(address, size))
        if dirty := context.cache.flush(None if whole else Region(address, size)):
            cycles = dirty / context.units.cache_config.flush_bytes_per_cycle
            if size in _PARALLEL_FLUSH_BYTES:
                cycles /= len(context.threads)
            await context.work(self.sim.sleep(round(cycles * context.units.cycle)))
            context.note_stall(self.name, "cache", "flush", start)

    def scalar_region(self, address: int, size: int, access: str) -> Region:
        region = super().scalar_region(address, size, access)
        self.context.cache.flush(region)
        if self.context.probe:
            self.context.probe.flush(self.name, region)
        return region

    def _issue(self, at: Instruction, command: Command, regs: list[int]) -> Awaitable[None] | None:
        self.at = at
        if not at.engine:  # Engine.SELF
            regs[at.result] = 1
            return self.run(command)
        if at.engine == _HMX:
            regs[at.result] = self.context.hmx_queue.push(command)  # type: ignore[arg-type]
        elif at.engine in (_DMA, _DMA_CACHED):
            cached = at.engine == _DMA_CACHED
            regs[at.result] = self.dma.push(command, cached=cached)  # type: ignore[arg-type]
        else:
            raise Fault(f"this device has no engine {at.engine}")
        return None

    async def _fork(self, at: Instruction, packet: packets.Fork, registers: list[int]) -> None:
        def subtask(thread: HvxThread) -> Awaitable[None]:
            own = registers.copy()
            own[packet.index] = thread.index
            return thread.execute(at.body, own)

        self.at = at
        registers[packet.result] = await self.context.work_queue.run_async(subtask, packet.count)

    async def _pop(self, _: Instruction, packet: packets.Pop, registers: list[int]) -> None:
        engine, mode, result = packet
        hmx = self.context.hmx_queue
        if engine == _DMA and mode == _WAIT:
            registers[result], _src = await self.dma.pop()
        elif engine == _DMA and mode == PopMode.NOWAIT:
            registers[result], _src = self.dma.pop_nowait()
        elif engine == _HMX and mode in (_WAIT, PopMode.ONE):
            item = await (hmx.pop() if mode == _WAIT else hmx.pop_one())
            signal = int(item) if isinstance(item, Signal) else 0
            registers[result] = item.dst.address if isinstance(item, Matmul) else signal
        elif engine in (_DMA, _HMX) and mode == PopMode.FLUSH:
            await (self.dma if engine == _DMA else hmx).flush()
        else:
            raise Fault(f"engine {engine} has no pop of mode {mode}")

    def _signal(self, at: Instruction, packet: packets.HmxSignal, registers: list[int]) -> None:
        if not 0 <= packet.signal < len(Signal):
            raise Fault(f"unknown signal {packet.signal}")
        self.at = at
        registers[packet.result] = self.context.hmx_queue.push(Signal(packet.signal))

    async def _call(self, at: Instruction, packet: packets.Call, _: list[int]) -> None:
        op = self.context.unit.ops.get(packet.op)
        if op is None:
            raise Fault(f"no Python op is registered as number {packet.op}")
        self.at = at
        await self.context.await_user(op, HtpThread(self), *packet.args[: max(packet.count, 0)])
