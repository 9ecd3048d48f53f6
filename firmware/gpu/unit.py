"""A compute unit: room for resident waves, and the pipes that they compete for.

No rule here hides latency. A wave that waits for memory simply holds no pipe, so another resident
wave gets it, and with too few of them the pipes stand idle.
"""

import operator
from collections.abc import Sequence

import attrs

from accelemu.firmware.control.thread import Thread
from accelemu.firmware.engines.bandwidth import Pool, Transfer, gbps
from accelemu.firmware.engines.engine import Engine
from accelemu.firmware.gpu.config import Config, Resources
from accelemu.firmware.platform.job_faults import disturb_engine
from accelemu.firmware.sim import Simulator, WaitQueue


class _Pipe:
    """Its users overlap, so the trace gets from each only the busy time that is not there yet."""

    def __init__(self, sim: Simulator, dev: str, name: str, kind: str) -> None:
        self._sim, self._dev = sim, dev
        self._engine = Engine(sim, dev, name, kind)
        self._recorded = 0

    async def _slowdown(self, thread: Thread) -> float:
        return await disturb_engine(self._sim, self._dev, self._engine.name, thread.context.job)

    def _record(self, thread: Thread, what: str, asked: int, start: int, size: int = 0) -> None:
        start, self._recorded = max(start, self._recorded), self._sim.now
        origin = thread.origin()._replace(queued=min(asked, start))
        self._engine.record(what, origin, start, size, 0)


class IssuePorts(_Pipe):
    """Each port serves the waves that are ready in their order of arrival."""

    def __init__(self, sim: Simulator, dev: str, name: str, kind: str, count: int) -> None:
        super().__init__(sim, dev, name, kind)
        self._free_at = [0] * count

    async def issue(
        self, thread: Thread, what: str, duration: int, ports: Sequence[int] = (0,)
    ) -> None:
        sim, free_at = self._sim, self._free_at
        if sim.faults.armed:
            duration = round(duration * await self._slowdown(thread))
        asked = sim.now
        start = max(asked, *(free_at[port] for port in ports))
        for port in ports:
            free_at[port] = start + duration
        await sim.sleep(start + duration - asked)
        if sim.trace.on:
            self._record(thread, what, asked, start)

    def clear(self) -> None:
        """Forget the turns of waves that were killed."""
        self._free_at[:] = [0] * len(self._free_at)


@attrs.define(eq=False)
class _Access:
    job: int
    untraced: int
    """Of its bytes."""
    transfer: Transfer | None = None


class MemoryPipe(_Pipe):
    """The way to global memory. Any number of waves can wait on it at once."""

    def __init__(self, sim: Simulator, dev: str, name: str, memory: Pool, rate: float) -> None:
        super().__init__(sim, dev, name, "dma")
        self._memory, self._rate = memory, rate
        self._accesses: list[_Access] = []
        self._busy_since = 0

    async def move(self, thread: Thread, what: str, size: int, latency: int) -> None:
        """Takes `latency`, or longer if the bandwidth for `size` bytes is not to be had."""
        sim, rate, arrived = self._sim, self._rate, WaitQueue(self._sim)
        if sim.faults.armed:
            factor = await self._slowdown(thread)
            rate, latency = rate / factor, round(latency * factor)
        asked, access = sim.now, _Access(thread.context.job, size)

        def moved() -> None:
            access.transfer = None
            arrived.wake_all(max(asked + latency - sim.now, 0))

        if not self._accesses:
            self._busy_since = asked
        self._accesses.append(access)
        access.transfer = self._memory.start(size, rate, moved)
        try:
            await arrived.wait(None)
            if sim.trace.on:
                self._record(thread, what, asked, self._busy_since, self._progress(access.job))
                thread.context.note_stall(thread.name, "data", "memory", asked)
        finally:
            self._accesses.remove(access)
            if access.transfer is not None:
                self._memory.cancel(access.transfer)

    def _progress(self, job: int) -> int:
        """The bytes that have moved for `job` since the last call."""
        total = 0
        for access in self._accesses:
            if access.job == job:
                left = 0 if access.transfer is None else self._memory.left(access.transfer)
                total, access.untraced = total + access.untraced - left, left
        return total


class ComputeUnit:
    def __init__(self, sim: Simulator, dev: str, name: str, config: Config, memory: Pool) -> None:
        self.name = name
        self.free = self._capacity = config.capacity
        self.simd = IssuePorts(sim, dev, f"{name}.simd", "vector", config.simt.schedulers)
        self.matrix = IssuePorts(sim, dev, f"{name}.matrix", "matrix", 1)
        self.memory = MemoryPipe(sim, dev, f"{name}.memory", memory, gbps(config.gpu.unit_gbps))
        self._waves_on = [0] * config.simt.schedulers

    def has_room(self, needs: Resources) -> bool:
        return all(map(operator.ge, self.free, needs))

    def admit(self, needs: Resources) -> list[int]:
        """Returns the SIMD that each wave will stay on: the one with the fewest."""
        self.free = Resources(*map(operator.sub, self.free, needs))
        simds = []
        for _ in range(needs.waves):
            simds.append(self._waves_on.index(min(self._waves_on)))
            self._waves_on[simds[-1]] += 1
        return simds

    def release(self, needs: Resources, simds: Sequence[int]) -> None:
        self.free = Resources(*map(operator.add, self.free, needs))
        for simd in simds:
            self._waves_on[simd] -= 1
        if self.free == self._capacity:
            self.simd.clear()
            self.matrix.clear()
