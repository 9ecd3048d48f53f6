"""A wave: lanes that share one program counter, and run a FORK's packets under a mask.

Both sides of a branch run if any lane takes each, and a loop runs until its last lane is done. An
instruction costs the same however few of its lanes are on. The wave is the task; a lane is only an
element of its arrays.
"""

from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, TypeAlias

import numpy as np

from accelemu.firmware.control.decoder import Instruction
from accelemu.firmware.control.scalar import Operands
from accelemu.firmware.control.thread import Thread
from accelemu.firmware.core import Fault
from accelemu.firmware.engines.memory import OFFSET_MASK
from accelemu.firmware.engines.region import Region
from accelemu.firmware.engines.simt import instructions_of
from accelemu.firmware.gpu.barrier import Barrier
from accelemu.firmware.gpu.lanes import Lanes, Mask, float_op, integer_op, runs
from accelemu.uapi.cmd import gpu, packets

if TYPE_CHECKING:
    from accelemu.firmware.gpu.workgroup import Workgroup

_Handler: TypeAlias = Callable[[Instruction, Mask], Awaitable[None] | None]
_LONGEST_BURST = 64
"""Instructions after which a wave lets the others of its SIMD have a turn."""


class Wave(Thread):
    def __init__(self, workgroup: "Workgroup", number: int) -> None:
        super().__init__(workgroup.context, f"{workgroup.name}.wave{number}")
        self.number, self.memory = number, workgroup.memory
        self.instructions = self.active = 0
        self._workgroup, self._config, self._unit = workgroup, workgroup.config, workgroup.unit
        self._width = workgroup.config.simt.warp
        self._unpaid = 0
        """Instructions that have had their effect, and have yet to take their time."""
        self._uniform: list[int] = []
        self._registers: dict[int, Lanes] = {}
        self._masked: dict[type, _Handler] = {
            packets.Nop: lambda _, mask: self._count(mask),
            packets.Alu: lambda at, mask: self._alu(at.operands, mask),
            gpu.Float: self._float,
            packets.Load: self._load_lanes,
            packets.Store: self._store_lanes,
            packets.If: self._branch,
            packets.Loop: self._count_up,
            packets.While: self._repeat,
            packets.Label: lambda at, _: self._label(at, at.packet, []),
            gpu.Barrier: self._meet,
        }

    async def run(
        self, at: Instruction, fork: packets.Fork, registers: list[int], barrier: Barrier
    ) -> None:
        lanes = np.arange(self._width) + self.number * self._width
        self._uniform, self._registers = registers, {fork.index: lanes}
        self._barrier, self._launched = barrier, lanes < fork.count
        self.label = self._workgroup.label
        barrier.enter(self)
        await self._block(at.body, self._launched)
        await self._pay()
        barrier.leave(self)

    async def _block(self, block: list[Instruction], mask: Mask) -> None:
        try:
            for at in block:
                for alu in at.arithmetic:
                    self._alu(alu, mask)
                if (handler := self._masked.get(type(at.packet))) is None:
                    raise Fault("lanes cannot run this packet: it is for a whole workgroup")
                if (waiting := handler(at, mask)) is not None:
                    await waiting
                if self._unpaid >= _LONGEST_BURST:
                    await self._pay()
        except Fault as fault:
            fault.locate(at)
            raise

    # Registers.

    def _operand(self, operands: Operands, word: int) -> Lanes:
        number = operands.registers.get(word)
        if number is None:
            return np.full(self._width, operands.words[word])
        if number not in self._registers:
            self._registers[number] = np.full(self._width, self._uniform[number])
        return self._registers[number]

    def _set(self, number: int, values: Lanes, mask: Mask) -> None:
        old = self._registers.get(number, self._uniform[number])
        self._registers[number] = np.where(mask, values, old)

    def _alu(self, alu: Operands, mask: Mask) -> None:
        op, result = alu.words[:2]
        self._set(result, integer_op(op, self._operand(alu, 2), self._operand(alu, 3), mask), mask)
        self._count(mask)

    def _float(self, at: Instruction, mask: Mask) -> None:
        a, b = self._operand(at.operands, 2), self._operand(at.operands, 3)
        self._set(at.packet.result, float_op(at.packet.op, a, b), mask)
        self._count(mask, instructions_of(at.packet.op))

    # Control flow.

    async def _branch(self, at: Instruction, mask: Mask) -> None:
        taken = self._operand(at.operands, 0) != 0
        self._count(mask)
        for block, lanes in ((at.body, mask & taken), (at.orelse, mask & ~taken)):
            if block and lanes.any():
                await self._block(block, lanes)

    async def _count_up(self, at: Instruction, mask: Mask) -> None:
        start, stop, step = (self._operand(at.operands, word) for word in (1, 2, 3))
        if not step[mask].all():
            raise Fault("a loop with step 0 never ends")
        bounds = zip(*(each[mask].tolist() for each in (start, stop, step)), strict=True)
        counts = [max(0, -((low - high) // each)) for low, high, each in bounds]
        self.context.take_steps(max(counts))
        trips = np.zeros_like(start)
        trips[mask] = counts
        for trip in range(max(counts)):
            lanes = trips > trip
            self._set(at.packet.index, start + trip * step, lanes)
            self._count(lanes)
            await self._block(at.body, lanes)

    async def _repeat(self, at: Instruction, mask: Mask) -> None:
        while (mask := mask & (self._operand(at.operands, 0) != 0)).any():
            self.context.take_while_step()
            self._count(mask)
            await self._block(at.body, mask)

    async def _meet(self, _: Instruction, mask: Mask) -> None:
        if (mask != self._launched).any():
            raise Fault("a barrier in a divergent branch: only some of a wave's lanes reach it")
        self._count(mask)
        await self._pay()
        await self._barrier.wait(self)
        await self._workgroup.pause(self._config.gpu.barrier_cycles)

    # Memory.

    async def _load_lanes(self, at: Instruction, mask: Mask) -> None:
        size, addresses = at.packet.size, self._operand(at.operands, 1)[mask]
        loaded = np.empty(len(addresses), np.int64)
        for lanes, region in await self._access(at, addresses, mask, "read"):
            self.context.refuse_if_skipped(region)
            loaded[lanes] = self.memory.read(region)[0].view(f"<i{size}")
        values = np.zeros(self._width, np.int64)
        values[mask] = loaded
        self._set(at.packet.result, values, mask)

    async def _store_lanes(self, at: Instruction, mask: Mask) -> None:
        """Of lanes that store to one address, the last wins."""
        addresses, values = (self._operand(at.operands, word)[mask] for word in (0, 1))
        for lanes, region in await self._access(at, addresses, mask, "write"):
            data = values[lanes].astype(f"<i{at.packet.size}")
            self.memory.write(region, data.view(np.uint8)[None])

    async def _access(
        self, at: Instruction, addresses: Lanes, mask: Mask, access: str
    ) -> list[tuple[slice, Region]]:
        """Spend the time of one access by each lane that is on, and check it."""
        size, simt, write = at.packet.size, self._config.simt, access == "write"
        self.scalar_region(int(addresses[0]), size, access)
        local = addresses > OFFSET_MASK
        self._count(mask, simt.bank_turns(addresses[local]) if local.any() else 1)
        await self._pay()
        what = "store" if write else "load"
        if not local.all():
            moved = simt.coalesced(addresses[~local], size)
            latency = 0 if write else self._config.latency
            await self.context.work(self._unit.memory.move(self, what, moved, latency))
        found = list(runs(addresses, size))
        regions = [region for _, region in found]
        for region in regions:
            self.memory.check(region, access)
        if probe := self.context.probe:
            if (odd := addresses[addresses % size != 0]).size:
                message = f"a lane's scalar of {size} bytes is at {odd[0] & OFFSET_MASK:#x}"
                probe.report("misaligned", message, at)
            probe.access(self.name, what, self.memory, regions, at, write=write)
        return found

    # Time.

    def _count(self, mask: Mask, instructions: int = 1) -> None:
        self._unpaid += instructions
        self.instructions += instructions
        self.active += instructions * int(np.count_nonzero(mask))

    async def _pay(self) -> None:
        if self._unpaid:
            time = self._config.time(self._unpaid * self._config.simt.issue_cycles)
            self._unpaid, simd = 0, self._workgroup.simds[self.number]
            await self.context.work(self._unit.simd.issue(self, "lanes", time, (simd,)))
