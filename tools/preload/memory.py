"""A real process's address space, reached through the /proc/self/mem that it handed over.

That needs no right to ptrace, and no help from a process that may have been stopped. But the file
ignores page protections, as a debugger wants, so each range is first looked up in its maps.
"""

import errno
import fcntl
import os
import struct
from collections.abc import Iterator

from accelemu.kmd.kernel.address_space import AddressSpace

_PROCMAP_QUERY = 0xC0686611
_QUERY = struct.Struct("=6Q56x")
"""Size, flags and address in; the mapping's start, end and protection out."""
_READABLE, _WRITABLE, _SHARED = 1, 2, 8
_LETTERS = {b"r": _READABLE, b"w": _WRITABLE, b"s": _SHARED}
_MAX_OFFSET = 1 << 63


class RealAddressSpace(AddressSpace):
    """Only emulated buffers are in its list of mappings."""

    size = _MAX_OFFSET


class RealMemory(RealAddressSpace):
    """It takes over both descriptors."""

    def __init__(self, mem: int, maps: int) -> None:
        super().__init__()
        self.writable: dict[int, int] = {}
        """Sizes by address, of arguments that the library has itself found to be writable."""
        self.sought: dict[bytes, int | None] = {}
        """Words to look out for in what is written, and the address that each last went to."""
        self._mem = mem
        self._maps = maps
        self._can_query = True

    @property
    def gone(self) -> bool:
        """Whether the process has lost its memory, which at exit comes before its files close."""
        try:
            return self._mem < 0 or not os.pread(self._mem, 1, 0)
        except OSError:
            return False

    def read(self, address: int, size: int) -> bytearray:
        try:
            if self._allows(address, size, _READABLE):
                data = bytearray(os.pread(self._mem, size, address) if size else 0)
                if len(data) == size:
                    return data
        except OSError:
            pass
        raise OSError(errno.EFAULT, f"cannot read {size} bytes at address {address:#x}")

    def write(self, address: int, data: bytes | bytearray) -> None:
        size = len(data)
        try:
            if self._allows(address, size, _WRITABLE) and (
                not size or os.pwrite(self._mem, data, address) == size
            ):
                for word in self.sought:
                    if word in data:
                        self.sought[word] = address + data.index(word)
                return
        except OSError:
            pass
        raise OSError(errno.EFAULT, f"cannot write {size} bytes at address {address:#x}")

    def is_private(self, address: int, size: int) -> bool:
        """Whether all of a range is ordinary writable memory."""
        return self._covers(address, size, _WRITABLE | _SHARED, _WRITABLE)

    def is_shared(self, address: int, size: int) -> bool:
        return self._covers(address, size, _READABLE | _SHARED, _READABLE | _SHARED)

    def close(self) -> None:
        os.close(self._mem)
        os.close(self._maps)
        self._mem = self._maps = -1

    def _allows(self, address: int, size: int, access: int) -> bool:
        if not size or (size <= self.writable.get(address, 0) and address + size < _MAX_OFFSET):
            return True
        return self._covers(address, size, access, access)

    def _covers(self, address: int, size: int, mask: int, wanted: int) -> bool:
        end = address + size
        if end >= _MAX_OFFSET:
            return False
        for start, stop, protection in self._mappings(address):
            if start > address or protection & mask != wanted:
                return False
            if (address := stop) >= end:
                return True
        return False

    def _mappings(self, address: int) -> Iterator[tuple[int, int, int]]:
        """Start, end and protection of each mapping, from the one that holds `address`."""
        while self._can_query:
            query = _QUERY.pack(_QUERY.size, 0, address, 0, 0, 0)
            try:
                found = fcntl.ioctl(self._maps, _PROCMAP_QUERY, query)
            except OSError as error:
                if error.errno != errno.ENOTTY:
                    return
                self._can_query = False  # Linux has it from 6.11.
            else:
                start, address, protection = _QUERY.unpack(found)[3:]
                yield start, address, protection
        with open(self._maps, "rb", closefd=False) as maps:
            maps.seek(0)
            for line in maps:
                span, modes, _ = line.split(maxsplit=2)
                start, stop = (int(edge, 16) for edge in span.split(b"-"))
                if stop > address:
                    yield start, stop, sum(bit for each, bit in _LETTERS.items() if each in modes)
