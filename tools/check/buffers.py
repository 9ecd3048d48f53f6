"""Which buffer an address names.

A buffer is known by where its bytes lie in this Python process. So every handle, mapping, import
and device leads to the same record, and none of them has to tell the checker how it translates.
"""

import bisect
from collections.abc import Iterator
from typing import Any

import numpy.typing as npt

from accelemu.firmware.core import AddressSpace
from accelemu.firmware.engines.region import Region
from accelemu.tools.check.memories import BufferState
from accelemu.tools.check.regions import normal
from accelemu.uapi.syscalls import PAGE_SIZE

Piece = tuple[BufferState, Region, int]
"""A buffer, a region of offsets into it, and the device address of its offset 0."""


def pointer(array: npt.NDArray[Any]) -> int:
    return array.ctypes.data


class Buffers:
    def __init__(self) -> None:
        self._starts: list[int] = []
        self._states: dict[int, BufferState] = {}
        self._views: dict[BufferState, list[int]] = {}

    def add(self, data: npt.NDArray[Any], state: BufferState) -> None:
        """`data` is all of the buffer, or all of a cache's copy of it."""
        start = pointer(data)
        bisect.insort(self._starts, start)
        self._states[start] = state
        self._views.setdefault(state, []).append(start)

    def remove(self, state: BufferState) -> None:
        for start in self._views.pop(state):
            del self._starts[bisect.bisect_left(self._starts, start)], self._states[start]

    def find(self, data: npt.NDArray[Any]) -> tuple[BufferState, int] | None:
        """The buffer in which `data` starts, and the offset. None for any other memory."""
        address = pointer(data)
        if at := bisect.bisect_right(self._starts, address):
            start = self._starts[at - 1]
            if address - start < self._states[start].size:
                return self._states[start], address - start
        return None

    def pieces(self, virtual: AddressSpace, region: Region) -> list[Piece]:
        address, row_bytes, rows, stride = region
        data = virtual.view(address, (rows - 1) * stride + row_bytes, "read")
        if data is None:
            return list(self._scattered(virtual, normal(*region)))
        if found := self.find(data):
            return [(found[0], normal(found[1], row_bytes, rows, stride), address - found[1])]
        return []

    def _scattered(self, virtual: AddressSpace, region: Region) -> Iterator[Piece]:
        """Halve a region that crosses mappings, until each part lies in one or is sparse."""
        address, row_bytes, rows, stride = region
        if rows > 1:
            half = rows // 2
            parts = [
                Region(address, row_bytes, half, stride),
                Region(address + half * stride, row_bytes, rows - half, stride),
            ]
        elif address % PAGE_SIZE + row_bytes > PAGE_SIZE:
            middle = address + row_bytes // 2
            cut = max(middle - middle % PAGE_SIZE, address - address % PAGE_SIZE + PAGE_SIZE)
            parts = [Region(address, cut - address), Region(cut, address + row_bytes - cut)]
        else:
            return
        for part in parts:
            yield from self.pieces(virtual, part)
