"""Where the waves of one FORK meet. As in hardware, a wave that has ended is not waited for."""

from accelemu.firmware.control.probe import Stamp
from accelemu.firmware.control.thread import Thread
from accelemu.firmware.sim import WaitQueue


class Barrier:
    def __init__(self, workgroup: Thread, waves: int) -> None:
        self._workgroup, self._probe = workgroup, workgroup.context.probe
        self._running, self._arrived = waves, 0
        self._opened, self._ended = WaitQueue(workgroup.sim), WaitQueue(workgroup.sim)
        self._stamps: list[Stamp] = []
        self._passed: Stamp = self._probe and self._probe.release(workgroup.name)
        """All that was done before the barrier last opened."""

    def enter(self, wave: Thread) -> None:
        if self._probe:
            self._probe.acquire(wave.name, self._passed)

    async def wait(self, wave: Thread) -> None:
        start = wave.sim.now
        self._arrived += 1
        if not self._arrive(wave):
            await self._opened.wait("the other waves of its workgroup, at a barrier")
        self.enter(wave)
        wave.context.note_stall(wave.name, "join", "the barrier", start)

    def leave(self, wave: Thread) -> None:
        self._running -= 1
        self._arrive(wave)
        if not self._running:
            self._ended.wake_all()

    async def join(self) -> None:
        """The workgroup waits for every wave to end."""
        if self._running:
            await self._ended.wait(None)

    def _arrive(self, wave: Thread) -> bool:
        """Whether it was the last."""
        if self._probe:
            self._stamps.append(self._probe.release(wave.name))
        if self._arrived < self._running:
            return False
        if self._probe:
            while self._stamps:
                self._probe.acquire(self._workgroup.name, self._stamps.pop())
            self._passed = self._probe.release(self._workgroup.name)
        self._arrived = 0
        self._opened.wake_all()
        return True
