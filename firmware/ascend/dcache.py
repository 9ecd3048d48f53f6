"""A scalar unit's data cache, which the hardware does not keep coherent with GM (ASC-27)."""

import numpy as np

from accelemu.firmware.engines.memory import Memory
from accelemu.firmware.engines.region import Region

_LINE = 64


class DataCache:
    def __init__(self, memory: Memory) -> None:
        self._memory = memory
        self._lines: dict[int, bytearray] = {}
        self._stores: dict[int, int] = {}
        """The bytes that GM does not have yet, by address."""

    def holds(self, address: int) -> bool:
        return address // _LINE in self._lines

    def hides(self, region: Region) -> bool:
        """Whether it has a store to `region` that GM has not seen."""
        offsets = (at - region.address for at in self._stores)
        pitch = max(region.stride, region.row_bytes)
        return any(0 <= at < region.span and at % pitch < region.row_bytes for at in offsets)

    def outdated(self, region: Region) -> bool:
        """Whether GM has changed under its copy of a scalar."""
        now = self._memory.read(region).tobytes()
        return not self.hides(region) and self.read(region.address, region.row_bytes) != now

    def read(self, address: int, size: int) -> bytes:
        return bytes(self._line(at)[at % _LINE] for at in range(address, address + size))

    def write(self, address: int, data: bytes) -> None:
        for at, byte in enumerate(data, address):
            self._line(at)[at % _LINE] = self._stores[at] = byte

    def flush(self, region: Region | None = None) -> None:
        """Write back and drop the lines of `region`, or all."""
        lines = range(1 << 62)
        if region is not None:
            lines = range(region.address // _LINE, -(-(region.address + region.span) // _LINE))
        for at in [at for at in self._stores if at // _LINE in lines]:
            self._memory.write(Region(at, 1), np.array([[self._stores.pop(at)]], np.uint8))
        self._lines = {line: data for line, data in self._lines.items() if line not in lines}

    def _line(self, address: int) -> bytearray:
        line = address // _LINE
        if line not in self._lines:
            self._lines[line] = bytearray(self._memory.read(Region(line * _LINE, _LINE)).tobytes())
        return self._lines[line]
