"""A DMA engine that no program commands: it feeds or drains another engine while that one works."""

from accelemu.firmware.engines.bandwidth import Pool, Transfer
from accelemu.firmware.engines.engine import Engine, Origin
from accelemu.firmware.sim import Simulator, WaitQueue


class Streamer:
    """It has one transfer at a time, through `pool`, at up to `rate` bytes a picosecond."""

    def __init__(self, sim: Simulator, dev: str, name: str, pool: Pool, rate: float) -> None:
        self.name = name
        self._sim, self._pool, self._rate = sim, pool, rate
        self._engine = Engine(sim, dev, name, "dma")
        self._transfer: Transfer | None = None
        self._ended = WaitQueue(sim)

    def start(self, size: int, origin: Origin) -> None:
        began = self._sim.now

        def done() -> None:
            self._transfer = None
            if self._sim.trace.on:
                self._engine.record("stream", origin, began, size, 0)
            self._ended.wake_all()

        if size:
            self._transfer = self._pool.start(size, self._rate, done)

    async def wait(self) -> None:
        while self._transfer is not None:
            await self._ended.wait(f"a transfer of {self.name}")

    def cancel(self) -> None:
        if self._transfer is not None:
            self._pool.cancel(self._transfer)
            self._transfer = None
