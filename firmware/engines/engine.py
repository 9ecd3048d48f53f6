"""An engine: a unit that spends time on one operation after another, and then does it."""

from collections.abc import Iterable
from typing import NamedTuple, TypeAlias

from accelemu.firmware.engines.bandwidth import Pool, Transfer
from accelemu.firmware.engines.operations import Operation
from accelemu.firmware.platform.job_faults import disturb_engine
from accelemu.firmware.sim import Simulator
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
        sim.trace.engine_kinds[dev, name] = kind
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
                transfers = _Transfers(sim, demands, start + compute, latency)
                try:
                    await sim.park(transfers.task, None)
                except BaseException:
                    transfers.cancel()
                    raise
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
    """Wakes a task once, when its transfers in several pools have ended and a time has come."""

    __slots__ = ("_latency", "_left", "_not_before", "_sim", "_started", "task")

    def __init__(
        self, sim: Simulator, demands: Iterable[Demand], not_before: int, latency: int
    ) -> None:
        self.task = sim.current()
        self._sim = sim
        self._not_before = not_before
        self._latency = latency
        self._started: list[tuple[Pool, Transfer]] = []
        for pool, size, rate in demands:
            self._started.append((pool, pool.start(size, rate, self._done)))
        self._left = len(self._started)

    def cancel(self) -> None:
        for pool, transfer in self._started:
            pool.cancel(transfer)

    def _done(self) -> None:
        self._left -= 1
        if not (self._left or self.task.killed or self.task.raise_cancel):
            left = self._not_before - self._sim.now
            self._started.clear()  # Which also breaks the cycle through `_done`.
            self._sim.wake(self.task, left + self._latency if left > 0 else self._latency)
