"""Choosing device addresses, which the native driver leaves to userspace."""

from sortedcontainers import SortedDict

from accelemu.uapi.syscalls import PAGE_SIZE

_FIRST = 1 << 20


class AddressAllocator:
    """Leaves a page unmapped after each buffer, and reuses an address as late as it can.

    So an overrun or a use after free is a page fault, not another buffer's data.
    """

    def __init__(self, size: int) -> None:
        self.size = size
        self._ends: SortedDict[int, int] = SortedDict({_FIRST + size: 0})
        """The end of each range in use, by its start. The last entry marks the limit."""
        self._next = _FIRST

    def allocate(self, size: int) -> int | None:
        """None if no hole is large enough."""
        for address in (self._next, _FIRST):
            for start in self._ends.irange(address):
                if address + size + PAGE_SIZE <= start:
                    self._next = self._ends[address] = address + size + PAGE_SIZE
                    return address
                address = self._ends[start]
        return None

    def free(self, address: int) -> None:
        del self._ends[address]
