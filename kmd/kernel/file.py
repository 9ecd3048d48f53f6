"""An open file, as Linux's `struct file` with its operations, and what each does by default.

Descriptors, mappings and calls in progress each hold a reference, so a file lives until the last
of them has gone.
"""

from __future__ import annotations

import errno
import inspect
import os
from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, ClassVar

from accelemu.firmware.sim import WaitQueue
from accelemu.kmd.fence import Fence
from accelemu.kmd.kernel.kref import Kref
from accelemu.uapi.headers import IOC_READ, Request, RequestFields
from accelemu.uapi.structs import Bytes, ffi, pointer_type

if TYPE_CHECKING:
    from accelemu.kmd.kernel.kernel import Kernel
    from accelemu.kmd.kernel.process import Process

POLLIN, POLLPRI, POLLOUT, POLLERR, POLLHUP, POLLNVAL = (1 << bit for bit in range(6))
POLLRDNORM, POLLWRNORM = 0x40, 0x100


class Ioctl:
    """A row of an ioctl table.

    `handler(file, caller, args)` may be plain or async. `args` is cffi data over the kernel's own
    copy of the argument, which is copied back afterwards. To fail, it raises `OSError`.
    """

    __slots__ = ("blocks", "fields", "handler", "pointer", "primary_only", "request")

    def __init__(
        self,
        request: Request,
        handler: Callable[[Any, Process, Any], Any],
        *,
        primary_only: bool = False,
    ) -> None:
        self.request = request
        self.handler = handler
        self.primary_only = primary_only
        """Whether a DRM render node refuses it."""
        self.blocks = inspect.iscoroutinefunction(handler)
        self.fields = RequestFields.of(request)
        self.pointer = pointer_type(request.ctype or "void")


class PollTable:
    """What one `poll` call is waiting on. Files add to it while they are not ready."""

    def __init__(self, queue: WaitQueue) -> None:
        self.queue = queue
        self._watched: dict[object, dict[Any, None]] = {}

    def __str__(self) -> str:
        return f"poll on {' or '.join(map(str, self._watched)) or 'nothing that can change'}"

    def watch(self, what: object, callbacks: dict[Any, None]) -> None:
        """Poll again when `what` calls its `callbacks`, with any one argument."""
        self._watched[what] = callbacks
        callbacks[self._wake] = None

    def watch_fence(self, fence: Fence) -> None:
        self.watch(fence, fence.callbacks)

    @property
    def blockers(self) -> list[Fence]:
        return self.fences()

    def fences(self) -> list[Fence]:
        return [what for what in self._watched if isinstance(what, Fence)]

    def clear(self) -> None:
        for callbacks in self._watched.values():
            callbacks.pop(self._wake, None)
        self._watched.clear()

    def _wake(self, _: object) -> None:
        self.queue.wake_all()


class File(Kref):
    """`flags` are those of `open`."""

    ioctls: ClassVar[Mapping[int, Ioctl]] = {}
    """By exact request number."""

    def __init__(self, kernel: Kernel, flags: int = os.O_RDONLY) -> None:
        super().__init__(kernel)
        self.flags = flags & (os.O_ACCMODE | os.O_NONBLOCK)

    @property
    def readable(self) -> bool:
        return self.flags & os.O_ACCMODE in (os.O_RDONLY, os.O_RDWR)

    @property
    def writable(self) -> bool:
        return self.flags & os.O_ACCMODE in (os.O_WRONLY, os.O_RDWR)

    async def ioctl(self, caller: Process, request: int, address: int) -> None:
        entry = self.ioctls.get(request)
        if entry is None:
            raise OSError(errno.ENOTTY, f"{self} has no ioctl {request:#x}")
        data = caller.copy_from_user(address, entry.fields.size)
        returns = entry.fields.direction & IOC_READ
        if returns:
            caller.copy_to_user(address, data)  # Fail now, rather than leak a new descriptor.
        result = entry.handler(self, caller, ffi.from_buffer(entry.pointer, data))
        if entry.blocks:
            await result
        if returns:
            caller.copy_to_user(address, data)

    def poll(self, events: int, table: PollTable) -> int:
        """The events that hold now. It tells `table` what could make more of `events` hold."""
        return POLLIN | POLLOUT | POLLRDNORM | POLLWRNORM

    def mmap(self, offset: int, size: int, *, shared: bool) -> tuple[Bytes, Kref]:
        """`size` bytes to map, and the object that the mapping must keep alive besides the file."""
        raise OSError(errno.ENODEV, f"{self} cannot be mapped")

    def mapped(self, caller: Process, owner: Kref, address: int) -> None:
        """What `mmap` gave is now at `address`."""

    def lseek(self, offset: int, whence: int) -> int:
        raise OSError(errno.ESPIPE, f"{self} cannot seek")

    async def read(self, caller: Process, count: int) -> bytes:
        raise OSError(errno.EINVAL, f"{self} cannot be read")

    async def flush(self, caller: Process) -> None:
        """A descriptor is closing, and it is the last user if `refs` is 1. This may block."""

    def fdinfo(self) -> Iterator[tuple[str, object]]:
        """The file's own keys and values in /proc/PID/fdinfo."""
        return iter(())


def by_request(*entries: Ioctl) -> dict[int, Ioctl]:
    return {entry.request: entry for entry in entries}


def c_string(field: Any) -> str:
    """The text of a `char[N]` field, cut to leave room for a NUL."""
    return bytes(ffi.string(field, len(field) - 1)).decode("latin-1")
