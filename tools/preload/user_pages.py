"""A real process's own memory, for a driver that pins it so that a device can use it in place.

The server cannot map private pages. So for as long as they are pinned, the process has a shared
copy mapped in their place, and afterwards it makes that private again.
"""

import struct

from accelemu.kmd.kernel import Kernel
from accelemu.kmd.kernel.address_space import AddressSpace, Vma
from accelemu.kmd.kernel.mmap import AnonymousMemory
from accelemu.tools.preload.channel import Channel
from accelemu.tools.preload.memory import RealMemory
from accelemu.tools.preload.protocol import Kind

_CHUNK = 1 << 24
_RANGE = struct.Struct("=2Q")


class UserPages:
    def __init__(self, kernel: Kernel, memory: RealMemory) -> None:
        self.copies: dict[AnonymousMemory, int] = {}
        """The address of each, with a reference to it."""
        self._kernel = kernel
        self._memory = memory

    def private_parts(self, address: int, size: int) -> list[range]:
        """The parts of a range that need a copy, and can have one."""
        end, parts = address + size, []
        for start, resume in (
            *((vma.address, vma.end) for vma in self._memory.overlaps(address, size)),
            (end, end),
        ):
            if address < start and self._memory.is_private(address, start - address):
                parts.append(range(address, start))
            address = resume
        return parts

    async def share(self, channel: Channel, part: range) -> AnonymousMemory:
        """Returns the copy with a new reference, which keeps it in place until it is pinned."""
        copy = AnonymousMemory(self._kernel, len(part))
        pages = copy.pages
        try:
            for at in range(0, len(part), _CHUNK):
                size = min(_CHUNK, len(part) - at)
                pages.data.data[at : at + size] = self._memory.read(part.start + at, size)
            where = _RANGE.pack(part.start, part.stop)
            if error := await channel.ask(Kind.ASK_SHARE, pages.offset, pages.memfd, where):
                raise OSError(error & 0xFFF, "the process could not map a shared copy")
            self._memory.map(Vma(part.start, pages.data, (copy,)))
            self.copies[copy.get()] = part.start
        except BaseException:
            copy.put()
            raise
        return copy

    async def unshare_unpinned(self, channel: Channel) -> None:
        memory = self._memory
        for copy, address in list(self.copies.items()):
            overlaps = memory.overlaps(address, copy.pages.size)
            mapped = [vma for vma in overlaps if vma.owners[0] is copy]
            if copy not in self.copies or copy.refs > 1 + len(mapped):
                continue
            del self.copies[copy]
            try:
                for vma in mapped:
                    memory.unmap(vma.address, len(vma.data))
                for vma in mapped:  # The allocator may have unmapped it, unseen by the library.
                    if memory.is_shared(vma.address, len(vma.data)):
                        await channel.ask(
                            Kind.ASK_UNSHARE, 0, -1, _RANGE.pack(vma.address, vma.end)
                        )
            finally:
                copy.put()

    def withhold_from(self, child: AddressSpace) -> None:
        """A child makes its pages private as it starts."""
        for copy, address in self.copies.items():
            for vma in child.overlaps(address, copy.pages.size):
                if vma.owners[0] is copy:
                    child.unmap(vma.address, len(vma.data))

    def close(self) -> None:
        while self.copies:
            self.copies.popitem()[0].put()
