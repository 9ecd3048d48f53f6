"""The files that belong to no driver: eventfd, /dev/null, and the text of procfs and debugfs."""

from __future__ import annotations

import errno
import os
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

from accelemu.firmware.sim import WaitQueue
from accelemu.kmd.kernel.file import POLLIN, POLLOUT, File, PollTable

if TYPE_CHECKING:
    from accelemu.kmd.kernel.kernel import Kernel
    from accelemu.kmd.kernel.process import Process

EFD_SEMAPHORE = 1


class EventFd(File):
    def __init__(self, kernel: Kernel, count: int, flags: int) -> None:
        super().__init__(kernel, os.O_RDWR | flags & os.O_NONBLOCK)
        self._count = count
        self._semaphore = bool(flags & EFD_SEMAPHORE)
        self._readers = WaitQueue(kernel.sim)
        self._pollers: dict[Callable[[object], None], None] = {}

    def __str__(self) -> str:
        return "an eventfd"

    def signal(self, _: object = None) -> None:
        self._count += 1
        self._readers.wake_all()
        for poller in self._pollers:
            poller(self)

    def poll(self, events: int, table: PollTable) -> int:
        table.watch(self, self._pollers)
        return POLLOUT | (POLLIN if self._count else 0)

    def lseek(self, offset: int, whence: int) -> int:
        return 0

    async def read(self, caller: Process, count: int) -> bytes:
        if count < 8:
            raise OSError(errno.EINVAL, "an eventfd is read 8 bytes at a time")
        while not self._count:
            if self.flags & os.O_NONBLOCK:
                raise OSError(errno.EAGAIN, "the eventfd's count is 0")
            await caller.sleep_on(self._readers, self)
        taken = 1 if self._semaphore else self._count
        self._count -= taken
        return taken.to_bytes(8, "little")

    def fdinfo(self) -> Iterator[tuple[str, object]]:
        yield "eventfd-count", f"{self._count:x}"


class NullFile(File):
    def __str__(self) -> str:
        return "/dev/null"

    def lseek(self, offset: int, whence: int) -> int:
        return 0

    async def read(self, caller: Process, count: int) -> bytes:
        return b""


class TextFile(File):
    """Text that is made afresh whenever it is read from the start, as with `seq_file`."""

    def __init__(self, kernel: Kernel, show: Callable[[], str]) -> None:
        super().__init__(kernel)
        self._show = show
        self._text = b""
        self._position = 0

    def lseek(self, offset: int, whence: int) -> int:
        position = offset + (self._position if whence == os.SEEK_CUR else 0)
        if position < 0 or whence not in (os.SEEK_SET, os.SEEK_CUR):
            raise OSError(errno.EINVAL, "bad offset or whence")
        self._position = position
        return position

    async def read(self, caller: Process, count: int) -> bytes:
        if not (self._position and self._text):
            self._text = self._show().encode()
        data = self._text[self._position : self._position + count]
        self._position += len(data)
        return data
