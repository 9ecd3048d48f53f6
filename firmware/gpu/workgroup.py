"""A resident workgroup: its shared memory, its registers, and its waves.

While all its lanes follow one path and share tile commands, its waves move together, and one task
stands for them all. In a FORK they part, and each wave is a task of its own.
"""

import functools
from collections.abc import Awaitable
from typing import TYPE_CHECKING

from accelemu.firmware.control.decoder import Instruction
from accelemu.firmware.core import Fault
from accelemu.firmware.engines.memory import Memory, Scratchpad
from accelemu.firmware.engines.operations import Operation
from accelemu.firmware.generic.thread import BlockingThread
from accelemu.firmware.gpu.barrier import Barrier
from accelemu.firmware.gpu.config import Config
from accelemu.firmware.gpu.costs import Cost, cost_of
from accelemu.firmware.gpu.unit import ComputeUnit
from accelemu.firmware.gpu.wave import Wave
from accelemu.uapi.cmd import packets
from accelemu.uapi.cmd.gpu import REGISTER_BYTES
from accelemu.uapi.structs import abi
from accelemu.uapi.trace.gpu import GpuWave

if TYPE_CHECKING:
    from accelemu.firmware.gpu.dispatch import Launch


class Workgroup(BlockingThread):
    """One place on a compute unit, which the workgroups of a dispatch take in turn."""

    preemptible = False

    def __init__(self, launch: "Launch", unit: ComputeUnit, name: str) -> None:
        super().__init__(launch.context, name)
        self.config: Config = launch.config
        self.unit: ComputeUnit = unit
        self.index = 0
        self.simds: list[int] = []
        """Where each of its waves is."""
        self.handlers[packets.Fork] = self._fork
        del self.handlers[packets.Retire]  # No one workgroup can speak for the job.
        self._launch, self._threads = launch, launch.shape.threads
        self._entered = self._instructions = self._active = 0
        self._forked: list[Wave] = []
        seed, register_bytes = self.sim.seed, launch.needs.registers * REGISTER_BYTES
        scratchpads = {
            abi.ACCELEMU_SPACE_SHARED: Scratchpad(
                f"{name}.shared", launch.shape.shared_bytes, seed
            ),
            abi.ACCELEMU_SPACE_REGISTERS: Scratchpad(f"{name}.registers", register_bytes, seed),
        }
        self.memory = Memory(self.memory.virtual, scratchpads)

    def enter(self, index: int, label: str) -> None:
        self.index, self.label, self._entered = index, label, self.sim.now
        self._instructions = self._active = 0
        self._forked = []
        self.simds = self.unit.admit(self._launch.needs)
        if probe := self.context.probe:
            probe.hand_over(self.memory)

    def leave(self) -> None:
        self.unit.release(self._launch.needs, self.simds)
        if self.sim.trace.on:
            self._trace_waves()

    def pause(self, cycles: float) -> Awaitable[None]:
        """Let time pass with no pipe held."""
        return self.context.work(self.sim.sleep(self.config.time(cycles)))

    async def spend(self, operation: Operation) -> None:
        await self.pay(cost_of(operation, self.config, self._launch.cache_bytes))

    async def pay(self, cost: Cost) -> None:
        await self.context.work(self._pay(cost))

    async def _pay(self, cost: Cost) -> None:
        config, unit, name = self.config, self.unit, cost.name
        if cost.read_bytes:
            # Little's law: each round trip brings only what its waves can have in flight.
            at_once = len(self.simds) * config.gpu.lines_in_flight * config.simt.line_bytes
            trips = -(-cost.read_bytes // at_once)
            await unit.memory.move(self, name, cost.read_bytes, trips * config.latency)
        if cost.elements:
            cycles = config.simt.cycles(cost.elements, self._threads, cost.instructions)
            await unit.simd.issue(self, name, config.time(cycles), sorted({*self.simds}))
            self._instructions += round(-(-cost.elements // self._threads) * cost.instructions)
            self._active += round(cost.elements * cost.instructions)
        if cost.matrix_cycles:
            start = self.sim.now
            await unit.matrix.issue(self, name, config.time(cost.matrix_cycles))
            self.context.note_stall(self.name, "barrier", f"{unit.name}.matrix", start)
        if cost.written_bytes:  # Nobody waits for a store to arrive.
            await unit.memory.move(self, name, cost.written_bytes, 0)
        await self.sim.sleep(config.time(config.gpu.barrier_cycles))

    async def _fork(self, at: Instruction, packet: packets.Fork, registers: list[int]) -> None:
        if not 0 <= packet.count <= self._threads:
            raise Fault(f"a workgroup of {self._threads} threads has no {packet.count} lanes")
        waves = -(-packet.count // self.config.simt.warp)
        self._forked += (Wave(self, number) for number in range(len(self._forked), waves))
        barrier = Barrier(self, waves)
        for wave in self._forked[:waves]:
            run = functools.partial(wave.run, at, packet, registers, barrier)
            self._launch.spawn(f"wave {wave.number} of workgroup {self.index}", run)
        await barrier.join()
        await self.pause(self.config.gpu.barrier_cycles)
        registers[packet.result] = 1

    def _access_time(self) -> Awaitable[None]:
        return self.context.work(self.sim.sleep(self.config.latency))

    def _trace_waves(self) -> None:
        where = (self.context.unit.dev, self.context.job, self.unit.name)
        counts = [(self._instructions, self._active // len(self.simds))] * len(self.simds)
        for wave in self._forked:
            counts[wave.number] = (counts[-1][0] + wave.instructions, counts[-1][1] + wave.active)
        width, emit = self.config.simt.warp, self.sim.trace.emit
        for number, (simd, count) in enumerate(zip(self.simds, counts, strict=True)):
            emit(GpuWave(*where, simd, self.index, number, self._entered, *count, width))
