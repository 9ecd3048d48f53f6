"""A device's doorbell page in a real process, whose stores cannot be trapped, and so are polled."""

from accelemu.kmd.kernel import Kernel, Kref
from accelemu.tools.preload.clock import PacedClock
from accelemu.uapi.structs import Bytes

_WORD = slice(8)


class PolledPage(Kref):
    """Ordinary memory to map in place of `registers`, to which its first word is passed on."""

    def __init__(self, kernel: Kernel, clock: PacedClock, registers: Bytes) -> None:
        self.pages = kernel.ram.allocate(len(registers))
        super().__init__(kernel)
        self._clock = clock
        self._registers = registers
        self.pages.data[_WORD] = registers[_WORD]
        self._seen = self.pages.data[_WORD].tobytes()
        clock.scans[self._scan] = None

    def release(self) -> None:
        self._scan()
        del self._clock.scans[self._scan]
        self.kernel.ram.free(self.pages)

    def _scan(self) -> None:
        word = self.pages.data[_WORD].tobytes()
        if word != self._seen and self._registers.flags.writeable:
            self._seen = word
            self._registers[_WORD] = list(word)
