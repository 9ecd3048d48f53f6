"""The fake file offsets at which a device's buffers are mapped: `drm_vma_offset_manager`.

Offsets are reused as Linux reuses them (the smallest hole that fits, and the newest among equals),
so a stale offset reaches the same buffer here as it would there.
"""

import errno
import itertools
from typing import Generic, TypeVar

from sortedcontainers import SortedList

T = TypeVar("T")


class MmapOffsets(Generic[T]):
    def __init__(self, start: int = 1 << 32, size: int = 1 << 48) -> None:
        self.owners: dict[int, T] = {}
        self._holes: SortedList[tuple[int, int, int]] = SortedList()
        """(size, minus age, start)."""
        self._by_start: dict[int, tuple[int, int, int]] = {}
        self._start_by_end: dict[int, int] = {}
        self._age = itertools.count()
        self._add_hole(start, size)

    def add(self, owner: T, size: int) -> int:
        at = self._holes.bisect_left((size, -(2**63), 0))
        if at == len(self._holes):
            raise OSError(errno.ENOSPC, "no mmap offset is left")
        start = self._holes[at][2]
        spare = self._take_hole(start) - size
        if spare:
            self._add_hole(start + size, spare)
        self.owners[start] = owner
        return start

    def remove(self, start: int, size: int) -> None:
        del self.owners[start]
        if start + size in self._by_start:
            size += self._take_hole(start + size)
        if start in self._start_by_end:
            start = self._start_by_end[start]
            size += self._take_hole(start)
        self._add_hole(start, size)

    def _add_hole(self, start: int, size: int) -> None:
        self._by_start[start] = hole = (size, -next(self._age), start)
        self._start_by_end[start + size] = start
        self._holes.add(hole)

    def _take_hole(self, start: int) -> int:
        hole = self._by_start.pop(start)
        del self._start_by_end[start + hole[0]]
        self._holes.remove(hole)
        return hole[0]
