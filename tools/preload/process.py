"""A real process as the kernel's `current`, so that drivers serve it as they serve any other.

Its descriptor table is the real kernel's, which only the process itself can read or add to, and the
server must never stop to wait for it. So a driver that looks up a descriptor has its ioctl
restarted once the process has sent it; and a new descriptor gets a made-up number, which is
overwritten in the argument once the process has said what the real one is.
"""

import contextlib
import errno
import os
import random
import signal
import struct
from collections.abc import Callable, Sequence

from accelemu.firmware.sim import Task, WaitQueue
from accelemu.kmd.fence import Fence
from accelemu.kmd.kernel import File, Kernel, Kref, Process
from accelemu.kmd.kernel.fd_table import FdTable
from accelemu.kmd.kernel.process import ERESTARTSYS
from accelemu.tools.preload.channel import Channel
from accelemu.tools.preload.clock import PacedClock
from accelemu.tools.preload.exports import Exports
from accelemu.tools.preload.memory import RealMemory
from accelemu.tools.preload.protocol import Kind
from accelemu.tools.preload.user_pages import UserPages

_FD = struct.Struct("=i")
_MAX_LOOKUPS = 64


class Thread:
    """The state of one connection's call in progress."""

    def __init__(self, channel: Channel) -> None:
        self.channel = channel
        self.files: dict[int, File | None] = {}
        """The descriptors that are known, with a reference to each that is open."""
        self.wanted: int | list[range] = -1
        """The descriptor, or the private memory, that the call must be restarted for."""
        self.made: dict[int, tuple[File, bool]] = {}
        """By made-up number, each new file and whether it is to be close-on-exec."""


class _ThreadsFiles(FdTable):
    """What the calling thread knows of the real table."""

    __slots__ = ("_caller", "_memory")

    def __init__(self, caller: Callable[[], Thread], memory: RealMemory) -> None:
        super().__init__()
        self._caller = caller
        self._memory = memory

    def __getitem__(self, fd: int) -> File:
        if (file := self.get(fd)) is None:
            raise OSError(errno.EBADF, f"no descriptor {fd}")
        return file

    def get(self, fd: int) -> File | None:
        thread = self._caller()
        if fd < 0 or fd in thread.files or len(thread.files) > _MAX_LOOKUPS:
            return thread.files.get(fd)
        thread.wanted = fd
        raise OSError(ERESTARTSYS, f"descriptor {fd} has yet to be fetched")

    def add(self, entry: File) -> int:
        number = random.randrange(1 << 30, 1 << 31)
        self._caller().made[number] = entry, False
        self._memory.sought[_FD.pack(number)] = None
        return number

    def set_cloexec(self, fd: int, on: bool) -> None:
        made = self._caller().made
        if fd in made:
            made[fd] = made[fd][0], on


class RealProcess(Process):
    memory: RealMemory

    def __init__(
        self,
        kernel: Kernel,
        name: str,
        credentials: tuple[int, int],
        memory: RealMemory,
        exports: Exports,
        clock: PacedClock,
    ) -> None:
        pid, uid = credentials
        super().__init__(kernel, name, privileged=uid == 0, pid=pid)
        self.threads: dict[Task, Thread] = {}
        self.said_goodbye = False
        self.memory = memory
        self.user_pages = UserPages(kernel, memory)
        self.copy_from_user, self.copy_to_user = memory.read, memory.write
        for console in self._files.drain():
            console.put()
        self._files = _ThreadsFiles(self._caller, memory)
        self._exports = exports
        self._paced = clock
        self._visible = pid != 0
        """Whether it is in our pid namespace. If not, its pid is made up."""

    async def real_ioctl(
        self, thread: Thread, file: File, fd: int, request: int, address: int, writable: int
    ) -> None:
        thread.files[fd] = file.get()
        copies: list[Kref] = []
        self.memory.writable[address] = writable
        try:
            while True:
                try:
                    await self.ioctl(fd, request, address)
                    return
                except OSError as error:
                    if error.errno != ERESTARTSYS:
                        raise
                channel, wanted = thread.channel, thread.wanted
                if isinstance(wanted, int):
                    await channel.ask(Kind.ASK_SEND, wanted)
                    sent = channel.fds
                    thread.files[wanted] = self._exports.recognise(sent.pop()) if sent else None
                else:
                    for part in wanted:
                        copies.append(await self.user_pages.share(channel, part))
        finally:
            for copy in copies:
                copy.put()
            self.memory.writable.pop(address, None)
            while thread.files:
                if held := thread.files.popitem()[1]:
                    held.put()

    def send_sigkill(self) -> None:
        """For an injected fault. What follows is then as after any other kill."""
        if self._visible and not self.memory.gone:
            with contextlib.suppress(ProcessLookupError):
                os.kill(self.pid, signal.SIGKILL)

    def notice_death(self) -> None:
        self.killed = not self.said_goodbye and self.memory.gone

    async def end(self) -> None:
        """Its last connection has closed."""
        self.notice_death()
        await self._exit(killed=self.killed)
        self.user_pages.close()
        self.memory.close()

    def prepare_to_pin(self, ranges: Sequence[tuple[int, int]]) -> None:
        for address, size in ranges:
            if parts := self.user_pages.private_parts(address, size):
                self._caller().wanted = parts
                raise OSError(ERESTARTSYS, "the pages have yet to be shared")

    def has_passed(self, deadline: int) -> bool:
        return super().has_passed(deadline) or deadline <= self._paced.wall()

    async def sleep_on(self, queue: WaitQueue, why: object, deadline: int | None = None) -> bool:
        """A signal interrupts only the thread that it was delivered to."""
        if (thread := self.threads.get(self._sim.current())) is None:
            return await super().sleep_on(queue, why, deadline)
        channel = thread.channel
        if not channel.interrupted:
            channel.asleep_on = queue
            try:
                woken = await super().sleep_on(queue, why, deadline)
            finally:
                channel.asleep_on = None
            if not channel.interrupted:
                return woken
        raise OSError(errno.EINTR, f"interrupted while waiting for {why}")

    async def sleep_on_fences(
        self, queue: WaitQueue, why: object, deadline: int | None, fences: Sequence[Fence]
    ) -> bool:
        """The deadline is the process's own, so it holds even while virtual time lags."""
        if deadline is not None:
            self._paced.alarms[queue] = deadline
        try:
            return await super().sleep_on_fences(queue, why, deadline, fences)
        finally:
            self._paced.alarms.pop(queue, None)

    def _caller(self) -> Thread:
        return self.threads[self._sim.current()]

    async def _dispatch(self, file: File, request: int, address: int) -> None:
        thread = self._caller()
        try:
            await file.ioctl(self, request, address)
        finally:
            while thread.made:
                await self._hand_over(thread, next(iter(thread.made)))

    async def _hand_over(self, thread: Thread, number: int) -> None:
        file, cloexec = thread.made.pop(number)
        address = self.memory.sought.pop(_FD.pack(number))
        with self._exports.add(file, self) as end:
            fd = await thread.channel.ask(Kind.ASK_INSTALL, cloexec, end.fileno())
        installed = fd < 1 << 31
        if address is not None:
            with contextlib.suppress(OSError):
                self.copy_to_user(address, _FD.pack(fd if installed else -1))
        if not installed:
            raise OSError(errno.EMFILE, f"{self} has too many open files")
