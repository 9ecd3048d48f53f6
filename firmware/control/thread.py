"""A control thread: executes the scalar packets, and leaves the rest to its family.

Register arithmetic and branches take no time, since the engines they feed dwarf them. So that an
endless loop cannot stop the clock for ever, every trip is charged to the job's step budget.
"""

from collections.abc import Awaitable, Callable
from typing import Any, TypeAlias

import numpy as np

from accelemu.firmware.control.context import ControlContext
from accelemu.firmware.control.decoder import Instruction
from accelemu.firmware.control.report import report
from accelemu.firmware.core import Fault
from accelemu.firmware.engines.engine import Origin
from accelemu.firmware.engines.memory import OFFSET_MASK
from accelemu.firmware.engines.region import Region
from accelemu.firmware.sim import WaitQueue
from accelemu.uapi.clock import MS, NS, US
from accelemu.uapi.cmd import packets
from accelemu.uapi.structs import abi

_BLOCK: int = abi.ACCELEMU_REG_BLOCK

Handler: TypeAlias = Callable[[Instruction, Any, list[int]], Awaitable[None] | None]
"""Takes an instruction, its resolved packet and the registers. Only some have to be awaited."""


class Thread:
    """A family subclasses it, and adds `handlers` for tile commands and its own primitives."""

    preemptible = True
    """Whether the queue's slot may be taken while this thread delays, polls or yields."""

    def __init__(self, context: ControlContext, name: str) -> None:
        self.name = name
        self.label = ""
        self.at: Instruction | None = None
        """The packet that it last acted on, to blame for what comes to light later."""
        self.context = context
        self.memory = context.memory
        """What its addresses name. A family with several cores gives each its own."""
        self.sim = context.sim
        self.handlers: dict[type, Handler] = {
            packets.Nop: lambda *_: None,
            packets.Alu: lambda *_: None,  # Its `step` has done it.
            packets.Load: self._load,
            packets.Store: self._store,
            packets.Loop: self._loop,
            packets.While: self._while,
            packets.If: self._if,
            packets.Delay: lambda _, packet, __: self.delay(packet.picoseconds),
            packets.Poll: self._poll,
            packets.Yield: lambda *_: self._offer_slot(),
            packets.Label: self._label,
            packets.Require: self._require,
            packets.Report: lambda _, packet, registers: report(self, packet, registers[_BLOCK]),
            packets.Allot: self._allot,
            packets.Retire: lambda *_: context.retire(self.name),
        }

    def origin(self) -> Origin:
        return tuple.__new__(Origin, (self.context.job, self.label, self.name, self.sim.now))

    async def execute(self, block: list[Instruction], registers: list[int]) -> None:
        handlers = self.handlers
        try:
            for instruction in block:
                packet = instruction.step(registers)
                handler = handlers.get(packet.__class__)
                if handler is None:
                    raise Fault("this device has no such packet")
                waiting = handler(instruction, packet, registers)
                if waiting is not None:
                    await waiting
        except ZeroDivisionError:
            raise Fault(f"division by zero, on the way to the {instruction}") from None
        except Fault as fault:
            fault.locate(instruction)
            raise

    async def delay(self, duration: int) -> None:
        if duration < 0:
            raise Fault("a delay cannot be negative")
        done = 0
        while done < duration:
            step = min(duration - done, _check_interval(done)) if self.preemptible else duration
            start = self.sim.now
            await self.context.work(self.sim.sleep(step))
            self.context.note_stall(self.name, "delay", "", start)
            done += step
            if done < duration:
                await self._offer_slot()

    def _if(self, at: Instruction, packet: packets.If, regs: list[int]) -> Awaitable[None] | None:
        block = at.body if packet.condition else at.orelse
        return self.execute(block, regs) if block else None

    async def _loop(self, at: Instruction, packet: packets.Loop, registers: list[int]) -> None:
        index, start, stop, step = packet
        if step == 0:
            raise Fault("a loop with step 0 never ends")
        self.context.take_steps(max(0, -((start - stop) // step)))
        for registers[index] in range(start, stop, step):
            await self.execute(at.body, registers)

    async def _while(self, at: Instruction, _: packets.While, registers: list[int]) -> None:
        while at.resolve(registers).condition:
            self.context.take_while_step()
            await self.execute(at.body, registers)

    def _label(self, _: Instruction, packet: packets.Label, __: list[int]) -> None:
        self.label = packet.text

    def _require(self, _: Instruction, packet: packets.Require, __: list[int]) -> None:
        scratchpad = self.memory.scratchpad(packet.address)
        scratchpad.check(packet.address & OFFSET_MASK, packet.size, "a layout")
        self.context.allotments.require(scratchpad.name, packet.address, packet.size)

    def _allot(self, at: Instruction, packet: packets.Allot, _: list[int]) -> None:
        address, size, confines, name = packet
        if size < 0:
            raise Fault("an allotment cannot have a negative size")
        scratchpad = self.memory.scratchpad(address)
        scratchpad.check(address & OFFSET_MASK, size, f"allotment '{name}'")
        if confines:
            self.context.allotments.confine(name, address, size)
        if probe := self.context.probe:
            self.at = at
            probe.allot(self, name, Region(address, size), bool(confines))

    async def _load(self, at: Instruction, packet: packets.Load, registers: list[int]) -> None:
        await self._access_time()
        registers[packet.result] = self._read(packet.address, packet.size, signed=True)
        if probe := self.context.probe:
            self.at = at
            probe.scalar(self, Region(packet.address, packet.size), None)

    async def _store(self, at: Instruction, packet: packets.Store, __: list[int]) -> None:
        await self._access_time()
        region = self.scalar_region(packet.address, packet.size, "write")
        data = packet.value.to_bytes(8, "little", signed=True)[: packet.size]
        self.memory.write(region, np.frombuffer(data, np.uint8)[None])
        if probe := self.context.probe:
            self.at = at
            probe.scalar(self, region, int.from_bytes(data[:4], "little"))

    async def _poll(self, at: Instruction, packet: packets.Poll, __: list[int]) -> None:
        sim, nothing = self.sim, WaitQueue(self.sim)
        start = sim.now
        while (seen := self._read(packet.address, 4, signed=False)) < packet.value:
            why = f"the word at {packet.address:#x} to reach {packet.value}; it is {seen}"
            await nothing.wait(why, deadline=sim.now + _check_interval(sim.now - start))
            await self._offer_slot()
        if probe := self.context.probe:
            self.at = at
            probe.polled(self, packet.address, packet.value)
        self.context.note_stall(self.name, "data", f"{packet.address:#x}", start)

    async def _offer_slot(self) -> None:
        if self.preemptible and self.context.slot.preempt_requested:
            await self.context.slot.preempt()

    def _access_time(self) -> Awaitable[None]:
        return self.sim.sleep(round(self.context.unit.config.access_ns * NS))

    def scalar_region(self, address: int, size: int, access: str) -> Region:
        """Check a scalar access. A family with a cache also writes it back here."""
        if size not in (1, 2, 4, 8):
            raise Fault(f"a scalar has 1, 2, 4 or 8 bytes, not {size}")
        region = Region(address, size)
        self.memory.check(region, access)
        return region

    def _read(self, address: int, size: int, *, signed: bool) -> int:
        region = self.scalar_region(address, size, "read")
        self.context.refuse_if_skipped(region)
        return int.from_bytes(self.memory.read(region).tobytes(), "little", signed=signed)


def _check_interval(elapsed: int) -> int:
    """How soon a long wait looks again: often enough to be late by 6%, yet in few events."""
    return min(max(elapsed // 16, US), MS)
