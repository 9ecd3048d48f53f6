"""An engine: a unit that spends time on one operation after another, and then does it."""

from collections.abc import Iterable
from typing import NamedTuple, TypeAlias

from accelemu.firmware.engines.bandwidth import Pool
from accelemu.firmware.engines.operations import Operation
from accelemu.firmware.platform.job_faults import disturb_engine
from accelemu.firmware.sim import Simulator, WaitQueue
from accelemu.uapi.trace.engine import EngineAdd, EngineOp

Demand: TypeAlias = tuple[Pool, int, float]
"""Bytes to move through a pool, and the most that this engine's port can move in a picosecond."""


class Origin(NamedTuple):
    """Who asked for an operation, and when."""

    job: int
    label: str
    thread: str
    queued: int


class Engine:
    """Its owner runs one operation at a time on it, from a model task."""

    def __init__(self, sim: Simulator, dev: str, name: str, kind: str) -> None:
        self.name = name
        self.running: Operation | None = None
        self._sim = sim
        self._dev = dev
        if sim.trace.on:
            sim.trace.emit(EngineAdd(dev, name, kind))

    async def occupy(
        self,
        operation: Operation,
        origin: Origin,
        compute: int,
        demands: Iterable[Demand] = (),
        latency: int = 0,
    ) -> None:
        """Stay busy until `compute` has passed and every demand is met, and `latency` longer."""
        sim = self._sim
        start = sim.now
        self.running = operation
        try:
            if sim.faults.armed:
                factor = await disturb_engine(sim, self._dev, self.name, origin.job)
                compute, latency = round(compute * factor), round(latency * factor)
                demands = [(pool, size, rate / factor) for pool, size, rate in demands]
            if demands:
                await _Transfers(sim, start + compute, latency).run(demands)
            else:
                await sim.sleep(compute + latency)
        finally:
            self.running = None
        if sim.trace.on:
            self.record(operation.name, origin, start, operation.ddr_bytes, operation.scratch_top)

    def record(self, op: str, origin: Origin, start: int, ddr_bytes: int, scratch_top: int) -> None:
        """Trace work that ends now. An owner that is no task keeps the time itself."""
        job, label, thread, queued = origin
        self._sim.trace.emit(
            EngineOp(
                self._dev, self.name, job, op, label, thread, queued, start, ddr_bytes, scratch_top
            )
        )


class _Transfers:
    """Waits for transfers in several pools and for a time, with a single wake-up."""

    __slots__ = ("_ended", "_latency", "_left", "_not_before", "_sim")

    def __init__(self, sim: Simulator, not_before: int, latency: int) -> None:
        self._sim = sim
        self._not_before = not_before
        self._latency = latency
        self._ended = WaitQueue(sim)

    async def run(self, demands: Iterable[Demand]) -> None:
        transfers = [(pool, pool.start(size, rate, self._done)) for pool, size, rate in demands]
        self._left = len(transfers)
        try:
            await self._ended.wait(None)
        finally:
            if self._left:
                for pool, transfer in transfers:
                    pool.cancel(transfer)

    def _done(self) -> None:
        self._left -= 1
        if not self._left:
            self._ended.wake_all(max(self._not_before - self._sim.now, 0) + self._latency)
