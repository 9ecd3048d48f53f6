"""The DSP's write-back data cache, as far as software has to manage it (CACHE-1, CACHE-2, DMAQ-9).

HVX reaches DDR through it and bypassing DMA does not, so each can miss the other's writes. It holds
the regions that commands touched, oldest out first, rather than lines: that shows the same stale
bytes at a cost for each command instead of for each line. Hits save no time.
"""

from collections import deque
from typing import NamedTuple

from accelemu.firmware.engines.memory import OFFSET_MASK, Memory
from accelemu.firmware.engines.region import Region
from accelemu.uapi.structs import Bytes

_MAX_BLOCKS = 256


class _Block(NamedTuple):
    region: Region
    rows: Bytes | None
    """None in a timing-only run."""
    dirty: bool


class DataCache:
    """A `Port`. Scratchpad addresses pass straight through."""

    def __init__(self, memory: Memory, capacity: int) -> None:
        self._memory = memory
        self._capacity = capacity
        self._blocks: deque[_Block] = deque()
        self.held = 0
        self.room = capacity
        """How much can be stored before dirty bytes have to leave."""

    def read(self, region: Region) -> Bytes:
        rows = self._memory.read(region)
        if region.address > OFFSET_MASK:
            return rows
        rows = rows.copy()
        for block in self._blocks:
            if block.rows is None:
                continue
            if block.region == region:
                rows[...] = block.rows
                continue
            for row, at, their_row, their_at, length in region.shared(block.region):
                rows[row, at : at + length] = block.rows[their_row, their_at : their_at + length]
        self.hold(region, rows, dirty=False)
        return rows

    def write(self, region: Region, rows: Bytes) -> None:
        if region.address > OFFSET_MASK:
            self._memory.write(region, rows)
        else:
            self.hold(region, rows.copy(), dirty=True)

    def hold(self, region: Region, rows: Bytes | None, *, dirty: bool) -> None:
        """Take in a region, pushing out what no longer fits: its own first rows, if it is large."""
        address, row_bytes, count, stride = region
        if address > OFFSET_MASK or not region.size:
            return
        excess = count - self._capacity // row_bytes
        if 0 < excess < count:
            head = Region(address, row_bytes, excess, stride)
            tail = Region(address + excess * stride, row_bytes, count - excess, stride)
            self._add(_Block(head, None if rows is None else rows[:excess], dirty))
            self._add(_Block(tail, None if rows is None else rows[excess:], dirty))
        else:
            self._add(_Block(region, rows, dirty))

    def flush(self, region: Region | None = None) -> int:
        """Write back and drop `region`, or everything. Returns the dirty bytes."""
        if not self._blocks:
            return 0
        leaving: list[_Block] = []
        staying: deque[_Block] = deque()
        for block in reversed(self._blocks):
            # An older block under a leaving one leaves too, or its bytes would come back later.
            if region is None or any(
                map(block.region.near, [region, *(b.region for b in leaving)])
            ):
                leaving.append(block)
            else:
                staying.appendleft(block)
        self._blocks = staying
        for block in reversed(leaving):
            self._evict(block)
        return sum(block.region.size for block in leaving if block.dirty)

    def _add(self, block: _Block) -> None:
        self._blocks.append(block)
        self.held += block.region.size
        self.room -= block.region.size * block.dirty
        while self.held > self._capacity or len(self._blocks) > _MAX_BLOCKS:
            self._evict(self._blocks.popleft())

    def _evict(self, block: _Block) -> None:
        self.held -= block.region.size
        self.room += block.region.size * block.dirty
        if block.dirty and block.rows is not None:
            self._memory.write(block.region, block.rows)
