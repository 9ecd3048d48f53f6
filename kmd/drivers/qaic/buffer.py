"""Buffers, and the slicing that turns one into request FIFO elements (QAIC-13 to 16, 19, 25).

Elements are encoded once, at ATTACH_SLICE_BO. Executing a buffer only stamps and copies them.
"""

from __future__ import annotations

import errno
import itertools
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

from accelemu.kmd.mm.gem import GemObject
from accelemu.uapi import abi
from accelemu.uapi.qaic import TO_DEVICE, SemaphoreOp
from accelemu.uapi.structs import Bytes, overlay

if TYPE_CHECKING:
    from accelemu.kmd.drivers.qaic.dbc import Dbc, Run

_DOORBELL_ATTRIBUTES = {
    0: 0,
    32: abi.QAIC_DBC_DOORBELL,
    16: abi.QAIC_DBC_DOORBELL | 1,
    8: abi.QAIC_DBC_DOORBELL | 2,
}


class QaicBuffer(GemObject):
    slicing: Slicing | None = None
    run: Run | None = None
    """Its latest, since it was sliced."""

    @property
    def queued(self) -> bool:
        return self.run is not None and self.run.pending

    def mmap(self, offset: int, size: int) -> Bytes:
        if self.imported:
            raise OSError(errno.EINVAL, "map an imported buffer through its dma-buf")
        return super().mmap(offset, size)


class Slice:
    """A checked `struct qaic_attach_slice_entry`."""

    def __init__(self, entry: Any, buffer_size: int) -> None:
        try:
            sems = (entry.sem0, entry.sem1, entry.sem2, entry.sem3)
            self.ops = [SemaphoreOp.checked(sem) for sem in sems]
        except ValueError as reason:
            raise OSError(errno.EINVAL, str(reason)) from None
        if sum(op.presync for op in self.ops) > 1:
            raise OSError(errno.EINVAL, "a slice may have only one presync")
        if entry.db_len not in _DOORBELL_ATTRIBUTES:
            raise OSError(errno.EINVAL, f"a doorbell has 8, 16 or 32 bits, not {entry.db_len}")
        if entry.db_len and entry.db_addr % (entry.db_len // 8):
            raise OSError(errno.EINVAL, f"doorbell address {entry.db_addr:#x} is misaligned")
        self.offset: int = entry.offset
        self.size: int = entry.size
        if self.offset + self.size > buffer_size:
            raise OSError(errno.EINVAL, f"a slice ends past the buffer's {buffer_size} bytes")
        self._entry = entry

    def segments(self, segment_bytes: int, resize: int) -> list[tuple[int, int]]:
        """Where its contiguous pieces below `resize` start and end. With none, an empty one."""
        start = self.offset
        end = max(start, min(start + self.size, resize))
        cuts = range(start - start % segment_bytes + segment_bytes, end, segment_bytes)
        return list(itertools.pairwise([start, *cuts, end]))

    def elements(
        self, pieces: Sequence[tuple[int, int]], host: int, direction: int
    ) -> Iterator[bytearray]:
        """One for each piece of the buffer that the card reaches at `host`."""
        entry = self._entry
        for start, end in pieces:
            ends = (host + start, (entry.dev_addr + start - self.offset) % 2**64)
            source, destination = ends if direction == TO_DEVICE else reversed(ends)
            moves = abi.QAIC_DBC_INBOUND if direction == TO_DEVICE else abi.QAIC_DBC_OUTBOUND
            request = abi.qaic_dbc_req(
                cmd=abi.QAIC_DBC_BULK | (moves if end > start else 0),
                src_addr=source,
                dest_addr=destination,
                len=end - start,
                sem_cmd=[op.word() if op.presync else 0 for op in self.ops],
            )
            if end == pieces[-1][1]:
                request.cmd |= abi.QAIC_DBC_RESPOND
                request.db_addr, request.db_data = entry.db_addr, entry.db_data
                request.db_attr = _DOORBELL_ATTRIBUTES[entry.db_len]
                request.sem_cmd = [op.word() for op in self._last_ops(len(pieces), direction)]
            yield bytearray(request.memory)

    def _last_ops(self, pieces: int, direction: int) -> list[SemaphoreOp]:
        """Unless a presync orders them, a fence keeps the last piece behind the others."""
        first, *rest = self.ops
        if pieces > 1 and not any(op.presync for op in self.ops):
            fence = (
                abi.QAIC_SEM_INSYNCFENCE if direction == TO_DEVICE else abi.QAIC_SEM_OUTSYNCFENCE
            )
            first = first._replace(flags=first.flags | fence)
        return [first, *rest]


class Slicing:
    """Ties a buffer to a DBC and a direction, and keeps it alive and mapped until `detach`."""

    def __init__(self, buffer: QaicBuffer, dbc: Dbc, direction: int, slices: list[Slice]) -> None:
        self.dbc = dbc
        self.direction = direction
        self.slices = slices
        self._segment_bytes = dbc.device.config.segment_bytes
        count = sum(len(each.segments(self._segment_bytes, buffer.size)) for each in slices)
        if count > dbc.queue_size:
            raise OSError(errno.ENOSPC, f"{count} elements are too many for {dbc.queue_size}")
        self.buffer = buffer.get()
        self._host = dbc.device.bus.iommu.map(buffer.data)
        self.elements = self._encode(buffer.size)
        buffer.slicing = self
        dbc.slicings[self] = None

    def stamped(self, req_id: int, resize: int | None) -> list[bytearray]:
        """The elements for one run, which moves only the first `resize` bytes if that is given."""
        elements = self.elements if resize is None else self._encode(resize)
        for element in elements:
            overlay("qaic_dbc_req", element).req_id = req_id
        return elements

    def detach(self) -> None:
        del self.dbc.slicings[self]
        self.dbc.device.bus.iommu.unmap(self._host)
        self.buffer.slicing = self.buffer.run = None
        self.buffer.put()

    def _encode(self, resize: int) -> list[bytearray]:
        return [
            element
            for each in self.slices
            for element in each.elements(
                each.segments(self._segment_bytes, resize), self._host, self.direction
            )
        ]
