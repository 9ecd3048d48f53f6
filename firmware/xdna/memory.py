"""Host memory as one context sees it: a window on its heap, and its process's addresses."""

from collections.abc import Iterator

import numpy as np

from accelemu.firmware.core import PageFault
from accelemu.firmware.platform.sva import PasidTable
from accelemu.uapi import abi
from accelemu.uapi.structs import Bytes

_HEAP_BASE: int = abi.AIE2_HEAP_BASE
_CHUNK: int = abi.AIE2_HEAP_CHUNK


class ContextMemory:
    def __init__(self, pasids: PasidTable, pasid: int) -> None:
        self.heap: list[int] = []
        """The process's address of each chunk."""
        self._pasids = pasids
        self._pasid = pasid

    def tail(self, address: int, access: str = "read") -> Bytes:
        data = self._translate(address)
        if data is None:
            raise PageFault(address, access, "it is neither in the heap nor mapped by the process")
        if access == "write" and not data.flags.writeable:
            raise PageFault(address, access, "the mapping is read-only")
        return data

    def view(self, address: int, size: int, access: str) -> Bytes | None:
        data = self._translate(address)
        if data is None or len(data) < size or (access == "write" and not data.flags.writeable):
            return None
        return data[:size]

    def check(self, address: int, size: int, access: str) -> None:
        for _ in self._pieces(address, size, access):
            pass

    def read(self, address: int, size: int, access: str = "read") -> bytes:
        return b"".join([piece.tobytes() for piece in self._pieces(address, size, access)])

    def write(self, address: int, data: bytes) -> None:
        rest = np.frombuffer(data, np.uint8)
        for piece in list(self._pieces(address, len(data), "write")):
            piece[:], rest = rest[: len(piece)], rest[len(piece) :]

    def _translate(self, address: int) -> Bytes | None:
        chunk, offset = divmod(address - _HEAP_BASE, _CHUNK)
        if not 0 <= chunk < len(self.heap):
            return self._pasids.translate(self._pasid, address)
        data = self._pasids.translate(self._pasid, self.heap[chunk] + offset)
        return None if data is None else data[: _CHUNK - offset]

    def _pieces(self, address: int, size: int, access: str) -> Iterator[Bytes]:
        end = address + size
        while address < end:
            piece = self.tail(address, access)[: end - address]
            yield piece
            address += len(piece)
