"""The system-call interface: all that userspace may ask of a kernel.

An emulated process implements it, and so can a real Linux one, so the runtime and the conformance
suite run unchanged on either. Descriptors are plain integers, flags are those of Python's `os`,
`mmap` and `select` modules, and a failure is an `OSError` with Linux's errno.
"""

import mmap
import os
from collections import abc
from typing import Protocol, TypeVar

import attrs

from accelemu.uapi.clock import Clock
from accelemu.uapi.structs import Bytes
from accelemu.uapi.trace.tracer import Tracer

Arg = TypeVar("Arg")

PAGE_SIZE = 4096


@attrs.frozen(eq=False)
class Mapping:
    """A range of a process's address space, as `mmap` returns it."""

    address: int
    data: Bytes = attrs.field(repr=False)
    """The mapped bytes themselves; read-only without PROT_WRITE."""


class Syscalls(Protocol):
    """One process. Calls may block, so all are awaited; cancelling one interrupts it."""

    @property
    def pid(self) -> int: ...

    @property
    def clock(self) -> Clock:
        """The clock that absolute timeouts refer to. The ABI counts nanoseconds: `now // 1000`."""

    @property
    def trace(self) -> Tracer:
        """Where userspace adds its own events to the machine's trace."""

    async def open(self, path: str, flags: int = os.O_RDWR) -> int: ...

    async def close(self, fd: int) -> None: ...

    async def ioctl(self, fd: int, request: int, arg: Arg) -> Arg:
        """Pass `arg`, which is a structure, a buffer or a raw address, and return it as updated."""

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
        """Map part of a file, or fresh memory with MAP_ANONYMOUS."""

    async def munmap(self, mapping: Mapping) -> None: ...

    async def poll(self, fds: abc.Mapping[int, int], timeout_ms: int = -1) -> dict[int, int]:
        """Wait for the events asked of each descriptor, and return those that have any."""

    async def dup(self, fd: int) -> int: ...

    async def fcntl(self, fd: int, command: int, arg: int = 0) -> int: ...

    async def lseek(self, fd: int, offset: int, whence: int) -> int: ...

    async def eventfd(self, initial: int = 0, flags: int = 0) -> int: ...

    async def read(self, fd: int, count: int) -> bytes: ...


async def drm_ioctl(process: Syscalls, fd: int, request: int, arg: Arg) -> Arg:
    """As libdrm's `drmIoctl`: make the call again if a signal interrupts it."""
    while True:
        try:
            return await process.ioctl(fd, request, arg)
        except InterruptedError:
            continue
