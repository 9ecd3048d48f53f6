"""Shared virtual addressing: the IOMMU lets a device use a process's own addresses.

The driver binds a process's page tables to a PASID, and the device tags each access with that
number. So only integers cross the bus, and a device reaches nothing that the process cannot.
"""

import errno
from collections.abc import Callable
from typing import TypeAlias

from accelemu.uapi.structs import Bytes

Walk: TypeAlias = Callable[[int], Bytes | None]
"""Gives the bytes from an address to the end of its mapping, or None if it is not mapped."""

MAX_PASID = 0xFFFF


class PasidTable:
    def __init__(self) -> None:
        self._walks: dict[int, Walk] = {}
        self._last = 0

    def bind(self, walk: Walk) -> int:
        """Numbers are given out cyclically, so that a stale one does not reach a new process."""
        if len(self._walks) == MAX_PASID:
            raise OSError(errno.ENOSPC, "every PASID is in use")
        while (pasid := self._last % MAX_PASID + 1) in self._walks:
            self._last = pasid
        self._last = pasid
        self._walks[pasid] = walk
        return pasid

    def unbind(self, pasid: int) -> None:
        del self._walks[pasid]

    def translate(self, pasid: int, address: int) -> Bytes | None:
        walk = self._walks.get(pasid)
        return walk(address) if walk else None
