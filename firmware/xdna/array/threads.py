"""The two kinds of thread in a partition: a core's, and the one that runs control code."""

from collections.abc import Awaitable
from typing import TYPE_CHECKING, Any

from accelemu.firmware.control.context import ControlContext
from accelemu.firmware.control.decoder import Instruction
from accelemu.firmware.control.thread import Thread
from accelemu.firmware.core import Fault
from accelemu.firmware.engines.memory import OFFSET_MASK, Memory
from accelemu.firmware.engines.operations import Operation, bind
from accelemu.firmware.engines.region import Region
from accelemu.firmware.sim import WaitQueue
from accelemu.firmware.xdna.array.dma import Channel, Stream
from accelemu.firmware.xdna.array.tile import Lock, Tile
from accelemu.firmware.xdna.array.transfers import Port, Transfer
from accelemu.uapi.clock import NS
from accelemu.uapi.cmd import aie, packets
from accelemu.uapi.cmd.packets import Command

if TYPE_CHECKING:
    from accelemu.firmware.xdna.array.run import Run

_BOUND_COMMANDS = 256


class ArrayThread(Thread):
    """A thread that tells its run when it blocks, so that the run knows when nothing can move."""

    preemptible = False

    def __init__(self, run: "Run", context: ControlContext, name: str) -> None:
        super().__init__(context, name)
        del self.handlers[packets.Poll]  # Locks are the only way to wait for another tile.
        self.run = run
        self.blocked_on: object = None
        self._wakeup = WaitQueue(self.sim)

    async def block(self, on: object, why: object) -> None:
        self.blocked_on = on
        self.run.rest()
        await self._wakeup.wait(why)

    def unblock(self) -> None:
        self.blocked_on = None
        self.run.active += 1
        self._wakeup.wake_all()


class CoreThread(ArrayThread):
    def __init__(self, run: "Run", tile: Tile) -> None:
        super().__init__(run, run.new_context(tile.scratchpads), str(tile))
        self.tile = tile
        self.memory = Memory(run.host, tile.scratchpads)
        """What its transfers and reports reach. The core itself has only `context.memory`."""
        self._engine = run.hardware.engine(self.name, "matrix")
        self._bound: dict[Command, tuple[Operation, float]] = {}
        """A core cycles through a few buffers, so each distinct command is checked only once."""
        self.handlers |= dict.fromkeys(packets.COMMANDS, self._command)
        self.handlers[aie.Acquire], self.handlers[aie.Release] = self._acquire, self._release
        self.handlers[aie.DmaLock] = self._dma_lock
        self.ports: dict[bool, Port] = {}
        """The channels that it drives itself, by whether they send."""

    def __str__(self) -> str:
        return f"task {self.label} on {self.name}" if self.label else self.name

    def scalar_region(self, address: int, size: int, access: str) -> Region:
        self.context.memory.check(Region(address, 1), access)
        return super().scalar_region(address, size, access)

    def _acquire(self, _: Instruction, packet: aie.Acquire, __: Any) -> Awaitable[None] | None:
        lock = self.tile.lock(packet.lock)
        if not lock.value:
            return self._wait_for(lock)
        lock.value -= 1
        if self.run.probe:
            lock.acquired(self.run.probe, self.name)
        return None

    async def _wait_for(self, lock: Lock) -> None:
        start = self.sim.now
        lock.waiters.append(self.unblock)
        await self.block(lock, lock)
        lock.acquired(self.run.probe, self.name)
        self.context.note_stall(self.name, "data", lock.name, start)

    def _release(self, _: Instruction, packet: aie.Release, __: Any) -> None:
        self.tile.lock(packet.lock).release(self.run.probe, self.name)

    def _dma_lock(self, _: Instruction, packet: aie.DmaLock, __: Any) -> Awaitable[None] | None:
        acquire, release = (self.tile.lock(lock - 1) if lock else None for lock in packet[1:])
        return self._port(bool(packet.sends)).push(Transfer(None, acquire, release))

    def _port(self, sends: bool) -> Port:
        if sends not in self.ports:
            self.ports[sends] = Port(self, sends)
        return self.ports[sends]

    def _command(
        self, at: Instruction, command: Command, regs: list[int]
    ) -> Awaitable[None] | None:
        self.at, regs[at.result] = at, 1
        if at.engine == packets.Engine.SELF:
            return self._compute(command)
        if at.engine != packets.Engine.DMA or not isinstance(command, packets.Copy):
            raise Fault("a core runs commands itself, or gives a COPY to its DMA")
        sends = command.dst <= OFFSET_MASK
        if sends == (command.src <= OFFSET_MASK):
            raise Fault("a core's DMA copies between its own memory and the host's")
        return self._port(sends).push(Transfer(bind(command, self.memory)))

    async def _compute(self, command: Command) -> None:
        context, hardware = self.context, self.run.hardware
        bound = self._bound.get(command)
        if bound is None:
            if len(self._bound) == _BOUND_COMMANDS:
                self._bound.clear()
            operation = bind(command, context.memory)
            bound = self._bound[command] = operation, hardware.core_cycles(operation)
        operation, cycles = bound
        if context.probe:
            context.probe.run(self, operation)
        await self._engine.occupy(operation, self.origin(), round(cycles * hardware.cycle))
        context.complete(operation, context.memory)


class Sequencer(ArrayThread):
    """Runs the overlay's setup section, and then the command's control code."""

    def __init__(self, run: "Run") -> None:
        super().__init__(run, run.context, f"control{run.first_column}")
        self.descriptor_time = 0
        """Nothing during setup, which reconfiguration has paid for."""
        self.handlers |= {
            packets.Yield: lambda *_: run.preemption_point(),
            aie.SetLock: self._set_lock,
            aie.Descriptor: self._descriptor,
            aie.Route: self._route,
            aie.DmaStart: lambda at, packet, _: run.channel(packet[0]).push(packet.descriptor, at),
            aie.DmaWait: lambda _, packet, __: self.drain(run.channel(packet[0]), packet.pending),
        }

    def __str__(self) -> str:
        return "the control code"

    def charge_descriptors(self) -> None:
        self.descriptor_time = round(self.run.hardware.config.descriptor_ns * NS)

    async def drain(self, channel: Channel, pending: int = 0) -> None:
        start = self.sim.now
        while len(channel.tasks) > max(pending, 0):
            channel.on_task_end = self.unblock
            await self.block(channel, channel)
        while self.run.probe and channel.ends and len(channel.ends) + len(channel.tasks) > pending:
            self.run.probe.acquire(self.name, channel.ends.popleft())
        self.context.note_stall(self.name, "pop", channel.name, start)

    def unblock(self) -> None:
        if isinstance(self.blocked_on, Channel):
            self.blocked_on.on_task_end = None
        super().unblock()

    def _set_lock(self, _: Instruction, packet: aie.SetLock, __: Any) -> None:
        lock = self.run.tile(packet.tile).lock(packet.lock)
        if not 0 <= packet.value <= aie.LOCK_MAX:
            raise Fault(f"a lock counts from 0 to {aie.LOCK_MAX}, not {packet.value}")
        lock.name, lock.value = packet.name or lock.name, 0
        lock.initial = packet.value
        lock.stamps.clear()
        for _count in range(packet.value):
            lock.release(self.run.probe, self.name)

    def _descriptor(
        self, _: Instruction, packet: aie.Descriptor, __: Any
    ) -> Awaitable[None] | None:
        tile = self.run.tile(packet.tile)
        descriptor = tile.write_descriptor(packet)
        if self.run.timing_only and tile.place.row >= aie.FIRST_CORE_ROW:
            self.context.unit.skipped.add(descriptor.extent)
        return self.sim.sleep(self.descriptor_time) if self.descriptor_time else None

    def _route(self, _: Instruction, packet: aie.Route, __: Any) -> None:
        source, target = self.run.channel(packet.source), self.run.channel(packet.target)
        if not source.sends or target.sends:
            raise Fault("a route goes from an MM2S channel to an S2MM channel")
        (source.stream or Stream(self.run, source)).connect(target)
