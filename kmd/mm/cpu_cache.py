"""The CPU's cache over a buffer, for devices that do not snoop it.

The cache is at its worst: it holds every line and never evicts one. So a forgotten sync gives stale
bytes every time, where silicon would only sometimes. Mappings are plain memory and stores cannot be
trapped, so a line counts as dirty when it differs from what the last sync left in it.
"""

import numpy as np
import numpy.typing as npt

from accelemu.firmware.platform.ram import Pages, Ram
from accelemu.uapi.structs import Bytes

LINE_SIZE = 64


class CpuCache:
    def __init__(self, ram: Ram, size: int) -> None:
        self._ram = ram
        self._pages: Pages = ram.allocate(2 * size)
        self.data = self._pages.data[:size]
        """What the CPU's mappings show."""
        self._clean = self._pages.data[size:]

    def write_back(self, memory: Bytes, start: int, end: int) -> None:
        """Let the device see the CPU's stores."""
        backing, cached, clean = self._lines(memory, start, end)
        dirty = np.flatnonzero((cached != clean).any(axis=1))
        backing[dirty] = clean[dirty] = cached[dirty]

    def invalidate(self, memory: Bytes, start: int, end: int) -> None:
        """Let the CPU see the device's stores, except in lines that it has written itself."""
        backing, cached, clean = self._lines(memory, start, end)
        stale = np.flatnonzero((cached == clean).all(axis=1) & (backing != clean).any(axis=1))
        cached[stale] = clean[stale] = backing[stale]

    def dirty_lines(self) -> npt.NDArray[np.intp]:
        """The numbers of the lines whose stores a device would miss."""
        return np.flatnonzero((self.data != self._clean).reshape(-1, LINE_SIZE).any(axis=1))

    def free(self) -> None:
        self._ram.free(self._pages)

    def _lines(self, memory: Bytes, start: int, end: int) -> list[Bytes]:
        lines = slice(start // LINE_SIZE, -(-end // LINE_SIZE))
        return [copy.reshape(-1, LINE_SIZE)[lines] for copy in (memory, self.data, self._clean)]
