"""Choosing device addresses, which the native driver leaves to userspace."""

from sortedcontainers import SortedDict

from accelemu.uapi.syscalls import PAGE_SIZE

_FIRST = 1 << 20
_SLACK = 256 << 20
"""For the gaps and for command buffers, which do not count against a client's budget."""
_DMA_LIMIT = 1 << 32


class AddressAllocator:
    """Leaves a page unmapped after each buffer, and reuses an address as late as it can.

    So an overrun or a use after free is a page fault, not another buffer's data.
    """

    def __init__(self, size: int) -> None:
        self.size = size
        """The budget, in bytes mapped at one time."""
        self.used = 0
        self._charges: dict[int, int] = {}
        limit = _FIRST + size
        limit = max(limit, min(limit + _SLACK, _DMA_LIMIT))
        self._ends: SortedDict[int, int] = SortedDict({limit: 0})
        """The end of each range in use, by its start. The last entry marks the limit."""
        self._next = _FIRST

    def allocate(self, size: int, *, charged: bool = True) -> int | None:
        """None if it would pass the budget, or no hole is large enough."""
        charge = size * charged
        if self.used + charge > self.size:
            return None
        for address in (self._next, _FIRST):
            for start in self._ends.irange(address):
                if address + size + PAGE_SIZE <= start:
                    self._next = self._ends[address] = address + size + PAGE_SIZE
                    self._charges[address] = charge
                    self.used += charge
                    return address
                address = self._ends[start]
        return None

    def free(self, address: int) -> None:
        del self._ends[address]
        self.used -= self._charges.pop(address)
