"""Who has VTCM. A client takes all of it, and gives it up only between batches (VTCM-1 to 4)."""

from collections import deque

from accelemu.firmware.core import Fault
from accelemu.firmware.engines.memory import Scratchpad
from accelemu.firmware.hexagon.config import VtcmConfig
from accelemu.firmware.sim import Simulator, Timer, WaitQueue
from accelemu.uapi.clock import MS, NS, format_time


class Vtcm:
    def __init__(self, sim: Simulator, config: VtcmConfig) -> None:
        self.scratchpad = Scratchpad("VTCM", config.bytes, sim.seed)
        self.holder: object = None
        self._sim = sim
        self._config = config
        self._line: deque[object] = deque()
        self._released = WaitQueue(sim)
        self._idle_time = round(config.idle_release_ms * MS)
        self._idle_until: int | None = None
        """Between its batches, when the holder will lose VTCM."""
        self._idle = Timer(sim, self._expire)

    def __str__(self) -> str:
        return f"VTCM, held by {self.holder}"

    @property
    def in_use(self) -> bool:
        """Whether a batch is running, or about to."""
        return bool(self._line) or (self.holder is not None and self._idle_until is None)

    def keep(self, client: object) -> bool:
        """Whether `client` still holds VTCM from its last batch. If so, it goes on holding it."""
        if self.holder is client:
            self._idle_until = None
        return self.holder is client

    async def acquire(self, client: object) -> None:
        """Return once `client` holds VTCM, whose contents are then undefined."""
        if self._idle_until is not None:
            self._release()
        timeout = round(self._config.acquire_timeout_ms * MS)
        deadline = self._sim.now + timeout
        self._line.append(client)
        try:
            while self.holder is not None or self._line[0] is not client:
                if not await self._released.wait(self, deadline):
                    raise Fault(f"gave up after waiting {format_time(timeout)} for {self}")
        except BaseException:
            self._released.wake_all()  # The next in line may now be first.
            raise
        finally:
            self._line.remove(client)
        self.holder = client
        self.scratchpad.forget()
        await self._sim.sleep(round(self._config.acquire_ns * NS))

    def end_batch(self) -> None:
        if self._line:
            self._release()
        else:
            self._idle_until = self._sim.now + self._idle_time
            if not self._idle.pending:
                self._idle.start(self._idle_time)

    def abandon(self, client: object) -> None:
        if self.holder is client:
            self._release()

    def _expire(self) -> None:
        """The timer is not moved at each batch, so it may be early."""
        if self._idle_until == self._sim.now:
            self._release()
        elif self._idle_until is not None:
            self._idle.start(self._idle_until - self._sim.now)

    def _release(self) -> None:
        self.holder = self._idle_until = None
        self._idle.cancel()
        self._released.wake_all()
