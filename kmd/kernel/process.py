"""An emulated process: the system calls of `uapi.Syscalls`, and the `current` of the kernel's code.

Any number of Trio tasks may act as its threads. Every call first sleeps for its cost, which is also
the gate that puts users' tasks into the seeded order, and touches no state before that.
"""

from __future__ import annotations

import contextlib
import errno
import mmap
import os
import struct
from collections import abc
from typing import TYPE_CHECKING, Any, TypeVar

from accelemu.firmware.platform.ram import page_align
from accelemu.firmware.sim import WaitQueue
from accelemu.kmd.fence import Fence
from accelemu.kmd.kernel.address_space import AddressSpace
from accelemu.kmd.kernel.fd_table import VFS_IOCTLS, FdTable
from accelemu.kmd.kernel.file import POLLERR, POLLHUP, POLLNVAL, File, PollTable
from accelemu.kmd.kernel.mmap import do_mmap
from accelemu.kmd.kernel.simple_files import EFD_SEMAPHORE, EventFd
from accelemu.kmd.kernel.waits import Blocked, Poll
from accelemu.uapi.clock import MS
from accelemu.uapi.headers import Request
from accelemu.uapi.structs import constants
from accelemu.uapi.syscalls import PAGE_SIZE, Arg, Mapping
from accelemu.uapi.trace.fence import FenceWaitEnd, FenceWaitStart
from accelemu.uapi.trace.kernel import IoctlDone, ProcessExit, ProcessStart

if TYPE_CHECKING:
    from accelemu.kmd.kernel.kernel import Kernel

F = TypeVar("F", bound=File)

MAX_ARRAY = 1 << 20
"""Elements in one array that an ioctl points to."""

ERESTARTSYS = 85
"""Linux's ERESTART: the call has done nothing yet, and is to be made again. No user sees it."""

_SEEK_MAX = 4
_REQUEST_NAMES: dict[int, str] = {
    value: name for name, value in constants.items() if isinstance(value, Request)
}


class Process:
    """`privileged` stands for all of root's capabilities."""

    def __init__(
        self, kernel: Kernel, name: str, *, privileged: bool = False, pid: int | None = None
    ) -> None:
        self.kernel = kernel
        self.name = name
        self.privileged = privileged
        self.pid = pid or kernel.next_id("pid", 100)
        self.clock = self._sim = kernel.sim
        self.trace = kernel.trace
        self.memory = AddressSpace()
        self.copy_from_user = self.memory.read
        """(address, size) to a bytearray, or EFAULT."""
        self.copy_to_user = self.memory.write
        """(address, bytes), or EFAULT."""
        self.memlock_limit: int | None = None
        """RLIMIT_MEMLOCK in bytes, which does not bind a privileged process."""
        self.exiting = False
        self.killed = False
        """Whether it is exiting because of SIGKILL."""
        self._files = FdTable()
        for _ in range(3):
            self._files.add(kernel.console.get())
        self._sleeping: list[WaitQueue] = []
        self._signals = 0
        self._exiting_task: object = None
        kernel.processes[self.pid] = self
        if self.trace.on:
            self.trace.emit(ProcessStart(self.pid, name))

    def __str__(self) -> str:
        return f"{self.name} (pid {self.pid})"

    # System calls.

    async def open(self, path: str, flags: int = os.O_RDWR) -> int:
        await self._enter()
        file = self.kernel.open(self, os.fspath(path), flags)
        return self.install(file, cloexec=bool(flags & os.O_CLOEXEC))

    async def close(self, fd: int) -> None:
        await self._enter()
        await self._close(fd)

    async def ioctl(self, fd: int, request: int, arg: Arg) -> Arg:
        sim = self._sim
        start = sim.now
        await sim.sleep(self.kernel.ioctl_cost)
        if sim.faults.armed:
            await self._disturb_ioctl()
        if self.exiting:
            raise self._gone()
        error = errno.EINTR
        try:
            file = self._files[fd]
            pointee: Any = 0 if arg is None else arg
            if isinstance(pointee, int):
                address, slots = pointee % 2**64, range(0)
            else:
                address, slots = self.memory.lend(pointee)
            file.refs += 1
            try:
                if request in VFS_IOCTLS:
                    self._files.vfs_ioctl(fd, request, self.memory, address)
                elif watcher := self.kernel.ioctl_watcher:
                    with watcher(self, fd, file, request & 0xFFFFFFFF, address):
                        await self._dispatch(file, request & 0xFFFFFFFF, address)
                else:
                    await self._dispatch(file, request & 0xFFFFFFFF, address)
            finally:
                self.memory.take_back(slots)
                file.put()
            error = 0
        except OSError as failure:
            error = failure.errno or 0
            failure.filename = _request_name(request)
            raise
        finally:
            if self.trace.on and error != ERESTARTSYS:
                self.trace.emit(IoctlDone(self.pid, _request_name(request), start, error))
        return arg

    async def mmap(
        self,
        fd: int,
        length: int,
        offset: int = 0,
        *,
        prot: int = mmap.PROT_READ | mmap.PROT_WRITE,
        flags: int = mmap.MAP_SHARED,
        address: int = 0,
    ) -> Mapping:
        await self._enter()
        if offset % PAGE_SIZE:
            raise OSError(errno.EINVAL, "the offset must be a multiple of the page size")
        file = None if flags & mmap.MAP_ANONYMOUS else self._files[fd]
        request = {"address": address, "length": length, "prot": prot, "flags": flags}
        return do_mmap(self, file, offset=offset, **request)

    async def munmap(self, mapping: Mapping) -> None:
        await self._enter()
        if mapping.address % PAGE_SIZE or not len(mapping.data):
            raise OSError(errno.EINVAL, "the range must start at a page, and not be empty")
        self.memory.unmap(mapping.address, page_align(len(mapping.data)))

    async def poll(self, fds: abc.Mapping[int, int], timeout_ms: int = -1) -> dict[int, int]:
        await self._enter()
        deadline = None if timeout_ms < 0 else self._sim.now + timeout_ms * MS
        table = PollTable(WaitQueue(self._sim))
        held = [self._files[fd].get() for fd in fds if fd in self._files]
        try:
            while True:
                table.clear()
                ready = {
                    fd: found
                    for fd, events in fds.items()
                    if fd >= 0 and (found := self._poll(fd, events | POLLERR | POLLHUP, table))
                }
                if ready or (deadline is not None and deadline <= self._sim.now):
                    if not ready:
                        self._sim.hangs.polled = Poll(self, "descriptors", table.fences())
                    return ready
                await self.sleep_on_fences(table.queue, table, deadline, table.fences())
        finally:
            table.clear()
            for file in held:
                file.put()

    async def dup(self, fd: int) -> int:
        await self._enter()
        return self.install(self._files[fd].get())

    async def fcntl(self, fd: int, command: int, arg: int = 0) -> int:
        await self._enter()
        return self._files.fcntl(fd, command, arg)

    async def lseek(self, fd: int, offset: int, whence: int) -> int:
        await self._enter()
        file = self._files[fd]
        if not 0 <= whence <= _SEEK_MAX:
            raise OSError(errno.EINVAL, f"bad whence {whence}")
        return file.lseek(offset, whence)

    async def eventfd(self, initial: int = 0, flags: int = 0) -> int:
        await self._enter()
        if flags & ~(EFD_SEMAPHORE | os.O_NONBLOCK | os.O_CLOEXEC):
            raise OSError(errno.EINVAL, f"unknown flags {flags:#x}")
        file = EventFd(self.kernel, initial & 0xFFFFFFFF, flags)
        return self.install(file, cloexec=bool(flags & os.O_CLOEXEC))

    async def read(self, fd: int, count: int) -> bytes:
        await self._enter()
        file = self._files[fd]
        if not file.readable:
            raise OSError(errno.EBADF, f"{file} is not open for reading")
        if count < 0:
            raise OSError(errno.EINVAL, "the count is negative")
        file.get()
        try:
            return await file.read(self, count)
        finally:
            file.put()

    # What other processes, and the process as a whole, can do.

    async def send_fd(self, fd: int, receiver: Process) -> int:
        """Pass a descriptor as SCM_RIGHTS does, and return its number in `receiver`."""
        await self._enter()
        if receiver.kernel is not self.kernel:
            raise OSError(errno.EXDEV, f"{receiver} runs on another machine")
        return receiver.install(self._files[fd].get())

    def interrupt(self) -> None:
        """Deliver a signal that has a handler: calls now blocked interruptibly give EINTR."""
        self._signals += 1
        for queue in self._sleeping:
            queue.wake_all()

    async def exit(self) -> None:
        """Unmap and close everything. Blocked calls give EINTR, and later ones ESRCH."""
        await self._exit(killed=False)

    async def kill(self) -> None:
        """End it with SIGKILL, which drivers may take as a reason to cancel its queued work."""
        await self._exit(killed=True)

    def send_sigkill(self) -> None:
        """`kill`, without waiting for the end."""
        self._sim.spawn(f"the exit of {self}", self.kill)

    # For the kernel's code.

    def open_files(self) -> list[File]:
        return [file for _, file in self._files.items()]

    def has_fd(self, fd: int) -> bool:
        return fd in self._files

    def file(self, fd: int, kind: type[F], error: int, closed: int = errno.EBADF) -> F:
        """The file at `fd`, with no new reference. `error` if it is of another kind."""
        file = self._files.get(fd)
        if file is None:
            raise OSError(closed, f"descriptor {fd} is not open")
        if not isinstance(file, kind):
            raise OSError(error, f"descriptor {fd} is {file}, not a {kind.__name__}")
        return file

    def install(self, file: File, *, cloexec: bool = False) -> int:
        """Give `file` a descriptor, which takes over the caller's reference even on failure."""
        try:
            if self.exiting:
                raise self._gone()
            fd = self._files.add(file)
        except OSError:
            file.put()
            raise
        self._files.set_cloexec(fd, cloexec)
        return fd

    def copy_array(self, address: int, count: int, code: str) -> tuple[int, ...]:
        """`count` integers from userspace; `code` is `struct`'s letter for their type."""
        if count > MAX_ARRAY:
            raise OSError(errno.EINVAL, f"the limit is {MAX_ARRAY} elements, not {count}")
        layout = f"<{count}{code}"
        return struct.unpack(layout, self.copy_from_user(address, struct.calcsize(layout)))

    def prepare_to_pin(self, ranges: abc.Sequence[tuple[int, int]]) -> None:
        """Have `memory` list the pages at each address and length. It may raise ERESTARTSYS."""

    def has_passed(self, deadline: int) -> bool:
        """Whether the process's own clock has reached a deadline that it gave."""
        return deadline <= self._sim.now

    async def sleep_on(self, queue: WaitQueue, why: object, deadline: int | None = None) -> bool:
        """Wait interruptibly: as `queue.wait`, with the wake-up cost, but EINTR after a signal."""
        signals, latency, faults = self._signals, self.kernel.wakeup_cost, self._sim.faults
        if faults.armed and not self.exiting:
            latency += faults.delay("late-wakeup", process=self)
            if faults.strike("eintr", process=self):
                raise OSError(errno.EINTR, f"interrupted while waiting for {why} (injected)")
        if not self.exiting or self._sim.current().trio_task is self._exiting_task:
            self._sleeping.append(queue)
            try:
                woken = await queue.wait(Blocked(self, why), deadline, latency)
            finally:
                self._sleeping.remove(queue)
            if signals == self._signals:
                return woken
        raise OSError(errno.EINTR, f"interrupted while waiting for {why}")

    async def sleep_on_fences(
        self, queue: WaitQueue, why: object, deadline: int | None, fences: abc.Sequence[Fence]
    ) -> bool:
        """`sleep_on`, telling the trace which fences could end the sleep."""
        if not self.trace.on:
            return await self.sleep_on(queue, why, deadline)
        for fence in fences:
            self.trace.emit(FenceWaitStart(fence.context, fence.seqno, self.pid))
        try:
            return await self.sleep_on(queue, why, deadline)
        finally:
            for fence in fences:
                self.trace.emit(FenceWaitEnd(fence.context, fence.seqno, self.pid))

    def fdinfo(self, fd: int) -> str:
        """The text of /proc/PID/fdinfo/FD."""
        return self._files.fdinfo(fd)

    async def _enter(self) -> None:
        await self._sim.sleep(self.kernel.syscall_cost)
        if self.exiting:
            raise self._gone()

    async def _disturb_ioctl(self) -> None:
        sim = self._sim
        if kill := sim.faults.strike("kill", process=self):
            sim.call_later(kill.delay, self.send_sigkill)
        if delay := sim.faults.delay("late-ioctl", process=self):
            await sim.sleep(delay)

    def _dispatch(self, file: File, request: int, address: int) -> abc.Awaitable[None]:
        return file.ioctl(self, request, address)

    def _gone(self) -> OSError:
        return OSError(errno.ESRCH, f"{self} has {'been killed' if self.killed else 'exited'}")

    def _poll(self, fd: int, events: int, table: PollTable) -> int:
        file = self._files.get(fd)
        return POLLNVAL if file is None else file.poll(events, table) & events

    async def _close(self, fd: int) -> None:
        file = self._files.remove(fd)
        try:
            await file.flush(self)
        finally:
            file.put()

    async def _exit(self, *, killed: bool) -> None:
        await self._sim.sleep(self.kernel.syscall_cost)
        if self.exiting:
            return
        self.exiting, self.killed = True, killed
        self._exiting_task = self._sim.current().trio_task
        blocked = bool(self._sleeping)
        self.interrupt()
        try:
            if blocked:  # The other threads leave the kernel first.
                await self._sim.sleep(self.kernel.wakeup_cost + 1)
            self.memory.clear()
            for fd in sorted(fd for fd, _ in self._files.items()):
                with contextlib.suppress(InterruptedError):
                    await self._close(fd)
        finally:
            self.memory.clear()
            for file in self._files.drain():
                file.put()
            if self.kernel.processes.get(self.pid) is self:  # A real one keeps its pid at exec.
                del self.kernel.processes[self.pid]
            if self.trace.on:
                self.trace.emit(ProcessExit(self.pid, int(killed)))


def _request_name(request: int) -> str:
    return getattr(request, "name", "") or _REQUEST_NAMES.get(request) or f"{request:#x}"
