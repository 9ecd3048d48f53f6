"""`uapi.Syscalls` on the real Linux that this runs on, for holding a real driver to the same tests.

Calls that may block run in worker threads, so other tasks carry on. A thread cannot be interrupted
without a signal handler, which is not ours to install: a cancelled call is left to end by itself.
"""

import functools
import mmap
import os
import select
import sys
import time
from collections import abc
from typing import Any, TypeVar

import cffi
import numpy as np
import trio

from accelemu.uapi.clock import NS, SEC
from accelemu.uapi.errors import InputError
from accelemu.uapi.structs import Struct, abi, link
from accelemu.uapi.syscalls import Arg, Mapping
from accelemu.uapi.trace.tracer import Tracer

T = TypeVar("T")

_ffi: Any = cffi.FFI()
_ffi.cdef("""
    int ioctl(int fd, unsigned long request, ...);
    int fcntl(int fd, int command, ...);
    int dup(int fd);
    int open(const char *path, int flags, ...);
    intptr_t mmap(uintptr_t address, size_t length, int prot, int flags, int fd, uint64_t offset);
    int munmap(uintptr_t address, size_t length);
""")


class MonotonicClock:
    @property
    def now(self) -> int:
        return time.monotonic_ns() * NS

    async def sleep(self, duration: int) -> None:
        await trio.sleep(duration / SEC)

    async def gate(self) -> None:
        await trio.lowlevel.checkpoint()


class LinuxProcess:
    """Remembers what it opens and maps, so that `exit` can give it back.

    As in C, touching a `Mapping` after it has been unmapped is a segmentation fault.
    """

    def __init__(self) -> None:
        if sys.platform != "linux" or sys.maxsize < 2**32:
            raise InputError("real device nodes need 64-bit Linux")
        self.pid = os.getpid()
        self.clock = MonotonicClock()
        self.trace = Tracer(self.clock)
        self._libc = _ffi.dlopen(None)
        self._fds: set[int] = set()
        self._mappings: list[Mapping] = []

    async def open(self, path: str, flags: int = os.O_RDWR) -> int:
        # Python's own open and dup would add close-on-exec.
        return self._own(_checked(self._libc.open(os.fsencode(path), flags), path))

    async def close(self, fd: int) -> None:
        self._fds.discard(fd)
        await _in_thread(os.close, fd)

    async def ioctl(self, fd: int, request: int, arg: Arg) -> Arg:
        pinned: list[Any] = []

        def place(view: memoryview) -> int:
            # Not cffi's from_buffer: CPython 3.11 crashes if it collects that and `view` together.
            pinned.append(np.frombuffer(view, np.uint8))
            return int(pinned[-1].ctypes.data)

        def call() -> None:
            pointee: Any = 0 if arg is None else arg
            address = pointee if isinstance(pointee, int) else link(pointee, place)
            result = self._libc.ioctl(fd, request, _ffi.cast("uintptr_t", address))
            _checked(result, getattr(request, "name", None))

        await _in_thread(call)
        self._own_returned_fd(request, arg)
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
        address = _checked(self._libc.mmap(address, length, prot, flags, fd, offset))
        data = np.frombuffer(_ffi.buffer(_ffi.cast("char *", address), length), np.uint8)
        data.flags.writeable = bool(prot & mmap.PROT_WRITE)
        self._mappings.append(Mapping(address, data))
        return self._mappings[-1]

    async def munmap(self, mapping: Mapping) -> None:
        if mapping in self._mappings:
            self._mappings.remove(mapping)
            _checked(self._libc.munmap(mapping.address, len(mapping.data)))

    async def poll(self, fds: abc.Mapping[int, int], timeout_ms: int = -1) -> dict[int, int]:
        poller = select.poll()
        for fd, events in fds.items():
            if fd >= 0:
                poller.register(fd, events)
        return dict(await _in_thread(poller.poll, timeout_ms))

    async def dup(self, fd: int) -> int:
        return self._own(_checked(self._libc.dup(fd)))

    async def fcntl(self, fd: int, command: int, arg: int = 0) -> int:
        return _checked(self._libc.fcntl(fd, command, _ffi.cast("long", arg)))

    async def lseek(self, fd: int, offset: int, whence: int) -> int:
        return os.lseek(fd, offset, whence)

    async def eventfd(self, initial: int = 0, flags: int = 0) -> int:
        return self._own(os.eventfd(initial, flags))

    async def read(self, fd: int, count: int) -> bytes:
        return await _in_thread(os.read, fd, count)

    async def exit(self) -> None:
        while self._mappings:
            await self.munmap(self._mappings[-1])
        while self._fds:
            os.close(self._fds.pop())

    def _own(self, fd: int) -> int:
        self._fds.add(fd)
        return fd

    def _own_returned_fd(self, request: int, arg: object) -> None:
        if isinstance(arg, Struct) and request in _FD_FIELDS:
            self._own(getattr(arg, _FD_FIELDS[request]))


_FD_FIELDS = {
    abi.DRM_IOCTL_PRIME_HANDLE_TO_FD: "fd",
    abi.DRM_IOCTL_SYNCOBJ_HANDLE_TO_FD: "fd",
    abi.DMA_BUF_IOCTL_EXPORT_SYNC_FILE: "fd",
    abi.SYNC_IOC_MERGE: "fence",
    abi.SW_SYNC_IOC_CREATE_FENCE: "fence",
}
"""The ioctls that make a descriptor, and where they put it."""


def _checked(result: int, what: str | None = None) -> int:
    if result == -1:
        raise OSError(_ffi.errno, os.strerror(_ffi.errno), what)
    return result


async def _in_thread(function: abc.Callable[..., T], *args: object) -> T:
    return await trio.to_thread.run_sync(functools.partial(function, *args), abandon_on_cancel=True)
