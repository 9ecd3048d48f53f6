"""A core's scalar unit, for the length of one block: its waits, its loads and its stores.

It is a control thread like any other, but its coroutine is resumed by the launch and not by Trio.
A full queue stalls it after nearly every command, and this way that costs a call and no switch.
"""

import types
from collections.abc import Awaitable, Coroutine, Generator
from typing import TYPE_CHECKING, Any

import numpy as np

from accelemu.firmware.ascend.dcache import DataCache
from accelemu.firmware.ascend.l2 import Tags
from accelemu.firmware.ascend.pipe import Pipe
from accelemu.firmware.ascend.sync import Flag, Member
from accelemu.firmware.control.context import ControlContext
from accelemu.firmware.control.decoder import Instruction
from accelemu.firmware.control.thread import Thread
from accelemu.firmware.core import Fault
from accelemu.firmware.engines.memory import OFFSET_MASK
from accelemu.firmware.engines.region import Region
from accelemu.firmware.sim import Timer
from accelemu.uapi.clock import MS, NS
from accelemu.uapi.cmd import ascend, packets

if TYPE_CHECKING:
    from accelemu.firmware.ascend.chip import Core
    from accelemu.firmware.ascend.launch import Launch

_MAX_BYPASSES = 64


@types.coroutine
def pause() -> Generator[None, None, None]:
    """Give up control until the launch wakes this unit."""
    yield


class _CoreContext(ControlContext):
    """A job as one core sees it: with that core's scratchpads, and the job's step budget."""

    def __init__(self, job: ControlContext, core: "Core") -> None:
        super().__init__(job.unit, job.name, job.memory.virtual, core.scratchpads)
        self.job, self.probe = job.job, job.probe
        self._whole = job

    def take_steps(self, count: int) -> None:
        self._whole.take_steps(count)

    def take_while_step(self) -> None:
        self._whole.take_while_step()


class ScalarUnit(Thread):
    preemptible = False

    def __init__(self, launch: "Launch", core: "Core", member: Member) -> None:
        super().__init__(_CoreContext(launch.context, core), core.name)
        self.launch: Launch = launch
        self.core = core
        self.member = member
        self.pipes: dict[int, Pipe] = {
            number: Pipe(self, engine) for number, engine in core.engines.items()
        }
        self.ready = False
        self.why: object = None
        """What it waits for, if that is more than time."""
        self.cache = DataCache(self.memory)
        self._bypasses: list[range] = []
        self._timer = Timer(self.sim, self._resume)
        self._coroutine: Coroutine[Any, Any, None] | None = None
        self.handlers[packets.CacheFlush] = self._flush
        self.handlers[ascend.BypassL2] = self._bypass
        self.handlers[packets.Retire] = lambda *_: launch.context.retire(self.name)

    def start(self, program: list[Instruction], registers: list[int]) -> None:
        self._coroutine = self._run(program, registers)
        self.launch.wake(self)

    def advance(self) -> None:
        if self._coroutine is not None:
            try:
                self._coroutine.send(None)
            except StopIteration:
                self._coroutine = None
                self.launch.finished(self)

    def stop(self) -> None:
        self._timer.cancel()
        for pipe in self.pipes.values():
            pipe.stop()
        if self._coroutine is not None:
            self._coroutine.close()
            self._coroutine = None

    def explain(self) -> list[str]:
        lines = [line for pipe in self.pipes.values() if (line := pipe.explain())]
        if self._coroutine is not None and self.why is not None:
            missing = self.launch.cross.missing(self.why) if isinstance(self.why, Flag) else ""
            lines.append(f"{self.name} waits for {self.why}{missing}")
        return lines

    def tags(self, region: Region) -> Tags | None:
        """What the L2 knows of this job's memory, unless `region` goes past it."""
        if self._bypasses and any(region.address in each for each in self._bypasses):
            return None
        return self.launch.tags

    # Waiting.

    async def delay(self, duration: int) -> None:
        if duration < 0:
            raise Fault("a delay cannot be negative")
        start = self.sim.now
        if duration:
            self.launch.busy_until = max(self.launch.busy_until, start + duration)
            await self._sleep(duration)
        self.context.note_stall(self.name, "delay", "", start)

    async def take(self, flag: Flag) -> None:
        start, self.why = self.sim.now, flag
        while not flag.take(self.launch, self):
            await pause()
        self.why = None
        self.context.note_stall(self.name, "flag", flag.name, start)

    async def drain(self) -> None:
        """ASC-19."""
        for pipe in self.pipes.values():
            start = self.sim.now
            while pipe.queue or pipe.flights:
                pipe.watched, self.why = True, f"{pipe.name} to drain"
                await pause()
            self.context.note_stall(self.name, "barrier", pipe.name, start)
            if probe := self.launch.probe:
                probe.acquire(self.name, probe.release(pipe.name))
        self.why = None

    async def _run(self, program: list[Instruction], registers: list[int]) -> None:
        await self._sleep(round(self.launch.config.aicore.block_start_ns * NS))
        await self.execute(program, registers)
        await self.drain()
        self.cache.flush()

    async def _sleep(self, duration: int) -> None:
        self._timer.start(duration)
        while self._timer.pending:
            await pause()

    def _resume(self) -> None:
        self.launch.wake(self)
        self.launch.settle()

    # Memory.

    def scalar_region(self, address: int, size: int, access: str) -> Region:
        if size not in (1, 2, 4, 8):
            raise Fault(f"a scalar has 1, 2, 4 or 8 bytes, not {size}")
        reachable = (0, ascend.SSBUF) if self.core.is_cube else (0, ascend.SSBUF, ascend.UB)
        if address & ~OFFSET_MASK not in reachable:
            raise Fault(f"this scalar unit cannot {access} {address % 2**64:#x} (ASC-4)")
        self.memory.check(region := Region(address, size), access)
        return region

    async def _load(self, at: Instruction, packet: packets.Load, registers: list[int]) -> None:
        result, address, size = packet
        await self._reach(address)
        region = self.scalar_region(address, size, "read")
        self.context.refuse_if_skipped(region)
        if address <= OFFSET_MASK:
            data = self.cache.read(address, size)
            if self.launch.probe:
                self._check_fresh(region, at)
        else:
            data = self.memory.read(region).tobytes()
        registers[result] = int.from_bytes(data, "little", signed=True)
        if probe := self.launch.probe:
            self.at = at
            probe.scalar(self, region, None)

    async def _store(self, at: Instruction, packet: packets.Store, __: list[int]) -> None:
        address, value, size = packet
        await self._reach(address)
        region = self.scalar_region(address, size, "write")
        data = value.to_bytes(8, "little", signed=True)[:size]
        if address <= OFFSET_MASK:
            self.cache.write(address, data)
            if self.launch.probe:
                self.launch.writers[self] = at
        else:
            self.memory.write(region, np.frombuffer(data, np.uint8)[None])
        if probe := self.launch.probe:
            self.at = at
            probe.scalar(self, region, int.from_bytes(data[:4], "little"))

    async def _poll(self, at: Instruction, packet: packets.Poll, __: list[int]) -> None:
        """Each look invalidates the word's line first."""
        start, least = self.sim.now, round(self.context.unit.config.access_ns * NS)
        while True:
            region = self.scalar_region(packet.address, 4, "read")
            self.context.refuse_if_skipped(region)
            self.cache.flush(region)
            seen = int.from_bytes(self.memory.read(region).tobytes(), "little")
            if seen >= packet.value:
                break
            self.why = f"the word at {packet.address:#x} to reach {packet.value}; it is {seen}"
            await self._sleep(min(max((self.sim.now - start) // 16, least), MS))
        self.why = None
        if probe := self.launch.probe:
            self.at = at
            probe.polled(self, packet.address, packet.value)
        self.context.note_stall(self.name, "data", f"{packet.address:#x}", start)

    def _check_fresh(self, region: Region, at: Instruction) -> None:
        self.launch.check_flushed(region, at, but=self)
        if self.launch.probe and self.cache.outdated(region):
            message = f"{self.name} loads a word that has changed since it was cached (ASC-27)"
            self.launch.probe.report("stale-data", message, at)

    def _reach(self, address: int) -> Awaitable[None]:
        """Like a spinning loop on any other device, scalar accesses are not progress."""
        if address <= OFFSET_MASK and not self.cache.holds(address):
            return self._sleep(round(self.context.unit.config.access_ns * NS))
        return self._sleep(self.launch.config.time(self.launch.config.aicore.scalar_cycles))

    def _flush(self, _: Instruction, packet: packets.CacheFlush, __: list[int]) -> Awaitable[None]:
        self.cache.flush(Region(*packet) if packet.size > 0 else None)
        return self._sleep(round(self.context.unit.config.access_ns * NS))

    def _bypass(self, _: Instruction, packet: ascend.BypassL2, __: list[int]) -> None:
        if len(self._bypasses) == _MAX_BYPASSES:
            raise Fault(f"at most {_MAX_BYPASSES} ranges can bypass the L2")
        self._bypasses.append(range(packet.address, packet.address + packet.size))
