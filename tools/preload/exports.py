"""Emulated files as real descriptors.

Each is one end of a socket pair, with a name that tells the library what it stands for. The real
kernel counts its users through dup, fork, exec and descriptor passing, and our end hangs up when
the last has gone, however it went.
"""

from __future__ import annotations

import contextlib
import os
import secrets
import select
import socket
import stat
import weakref
from collections.abc import Callable
from typing import TYPE_CHECKING

from accelemu.firmware.sim import WaitQueue
from accelemu.kmd.fence.sync_file import SyncFile
from accelemu.kmd.fence.syncobj import SyncobjFile
from accelemu.kmd.kernel import File, Kernel, PollTable
from accelemu.kmd.kernel.file import POLLIN, POLLOUT
from accelemu.kmd.kernel.simple_files import EventFd, NullFile
from accelemu.kmd.mm.dma_buf import DmaBuf
from accelemu.tools.preload.clock import PacedClock

if TYPE_CHECKING:
    from accelemu.tools.preload.process import RealProcess

_LINKS: dict[type[File], str] = {
    SyncFile: "anon_inode:sync_file",
    SyncobjFile: "anon_inode:syncobj_file",
    DmaBuf: "/dmabuf:",
}
_ALL_EVENTS = 0xFFFF
_FILLER = bytes(2048)
"""Enough to make a socket with the smallest send buffer unwritable."""


class Level:
    """A socket that polls as a file does whose readiness comes and goes. We keep both its ends."""

    def __init__(self, file: File) -> None:
        self.polled, self._far = socket.socketpair(type=socket.SOCK_STREAM | socket.SOCK_NONBLOCK)
        self.polled.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 1)
        self._file = file
        self._events = POLLOUT
        self._table = PollTable(WaitQueue(file.kernel.sim))
        self._task = file.kernel.sim.spawn(f"the polling of {file}", self._follow)

    def refresh(self) -> None:
        self._table.clear()
        events = self._file.poll(POLLIN | POLLOUT, self._table)
        risen, fallen, self._events = events & ~self._events, self._events & ~events, events
        with contextlib.suppress(OSError):  # A client can meddle with it, to its own loss.
            if fallen & POLLIN:
                self.polled.recv(1, socket.MSG_DONTWAIT)
            if fallen & POLLOUT:
                self.polled.send(_FILLER, socket.MSG_DONTWAIT)
            if risen & POLLIN:
                self._far.send(b"\0")
            if risen & POLLOUT:
                self._far.recv(len(_FILLER))

    def close(self) -> None:
        self._file.kernel.sim.kill(self._task)
        self._table.clear()
        self.polled.close()
        self._far.close()

    async def _follow(self) -> None:
        while True:
            self.refresh()
            await self._table.queue.wait(None)


class Export:
    """It holds a reference to `file`. `user` is the process that last used it."""

    def __init__(
        self, number: int, file: File, end: socket.socket, user: RealProcess, path: str, device: int
    ) -> None:
        self.id = number
        self.file = file
        self.end = end
        self.user = user
        self.link = path or _LINKS.get(type(file), "anon_inode:[unknown]")
        """What /proc/PID/fd shows."""
        self.device = device
        self.closing = False

    def make_readable(self, _: object = None) -> None:
        """For good: unlike a byte, the end of the stream cannot be read away."""
        self.end.shutdown(socket.SHUT_WR)

    def has_hung_up(self) -> bool:
        return _polls(self.end.fileno(), select.POLLHUP)


class Exports:
    """Every file that real processes hold. `spawn` starts a task that shutdown will wait for."""

    def __init__(self, kernel: Kernel, clock: PacedClock, spawn: Callable[..., None]) -> None:
        self.label = f"accelemu/{secrets.token_hex(8)}"
        self.by_id: dict[int, Export] = {}
        self.levels: dict[Export, Level] = {}
        self._kernel = kernel
        self._clock = clock
        self._spawn = spawn
        self._released = WaitQueue(kernel.sim)

    def add(self, file: File, user: RealProcess, path: str = "", device: int = 0) -> socket.socket:
        """The end to give away, and then close. It takes over the reference even on failure."""
        if isinstance(file, SyncFile):
            events = POLLIN
        elif isinstance(file, DmaBuf):
            events = POLLIN | POLLOUT
        else:
            events = file.poll(_ALL_EVENTS, PollTable(WaitQueue(self._kernel.sim)))
        with contextlib.ExitStack() as undo:
            undo.callback(file.put)
            theirs, ours = map(undo.enter_context, socket.socketpair())
            number = os.fstat(theirs.fileno()).st_ino
            leveled = isinstance(file, DmaBuf)
            theirs.bind(f"\0{self.label}/{number:x}/{device:x}/{events:x}/{leveled:x}")
            theirs.setblocking(not file.flags & os.O_NONBLOCK)
            export = Export(number, file, ours, user, path, device)
            self._clock.watch(ours.fileno(), lambda: self._check(export), 0)
            undo.pop_all()
        self.by_id[number] = export
        waits = isinstance(file, SyncFile) and file.fence.add_callback(export.make_readable)
        if events & POLLIN and not waits:
            export.make_readable()
        return theirs

    def recognise(self, fd: int) -> File:
        """A new reference to the file for a descriptor that a process sent, which is taken over."""
        if os.readlink(f"/proc/self/fd/{fd}") == "anon_inode:[eventfd]":
            return _RealEventFd(self._kernel, fd)
        status = os.fstat(fd)
        os.close(fd)
        export = self.by_id.get(status.st_ino) if stat.S_ISSOCK(status.st_mode) else None
        return export.file.get() if export else NullFile(self._kernel)

    def level(self, export: Export) -> Level:
        if export not in self.levels:
            self.levels[export] = Level(export.file)
        return self.levels[export]

    async def settle(self, number: int, closer: RealProcess) -> None:
        """If a file has lost its last descriptor, wait until the driver has dealt with that."""
        if export := self.by_id.get(number):
            export.user = closer
            self._check(export)
            while export.closing and self.by_id.get(number) is export:
                await self._released.wait(f"the closing of {export.file}")

    def close_all(self) -> None:
        for export in self.by_id.values():
            if not export.closing:
                self._close(export)

    def _check(self, export: Export) -> None:
        if not export.closing and export.has_hung_up():
            self._close(export)

    def _close(self, export: Export) -> None:
        export.closing = True
        if isinstance(export.file, SyncFile):
            export.file.fence.remove_callback(export.make_readable)
        if level := self.levels.pop(export, None):
            level.close()
        self._clock.forget(export.end.fileno())
        export.end.close()
        self._spawn(f"the closing of {export.file}", self._release, export)

    async def _release(self, export: Export) -> None:
        export.user.notice_death()
        with contextlib.suppress(InterruptedError):
            await export.file.flush(export.user)
        del self.by_id[export.id]
        export.file.put()
        self._released.wake_all()


class _RealEventFd(EventFd):
    """A process's own eventfd. Our copy stays open for as long as anything may signal it."""

    def __init__(self, kernel: Kernel, fd: int) -> None:
        super().__init__(kernel, 0, 0)
        self._fd = fd
        weakref.finalize(self, os.close, fd)

    def signal(self, _: object = None) -> None:
        if _polls(self._fd, select.POLLOUT):  # A write to a full one would block.
            os.eventfd_write(self._fd, 1)


def _polls(fd: int, event: int) -> bool:
    poller = select.poll()
    poller.register(fd, event)
    return any(found & event for _, found in poller.poll(0))
