"""A line for each ioctl, in the manner of `strace -f -T`, with the driver's reason for a refusal.

The first half of a line is written when the call begins, so that one which hangs can be seen.
"""

import contextlib
import errno
from collections.abc import Iterator
from typing import TextIO

from accelemu.kmd.drm import DrmFile
from accelemu.kmd.kernel import File, Process
from accelemu.kmd.kernel.process import ERESTARTSYS
from accelemu.tools.clients.decode import Fields, decode, join
from accelemu.tools.text import printable
from accelemu.uapi import abi
from accelemu.uapi.clock import SEC, format_time
from accelemu.uapi.headers import Request, RequestFields
from accelemu.uapi.trace.kernel import DriverLog
from accelemu.uapi.trace.tracer import Event

_ERRNO_NAMES = {**errno.errorcode, errno.EOPNOTSUPP: "EOPNOTSUPP"}
"""As the kernel spells them, where Python says ENOTSUP."""


class IoctlLog:
    """A `Kernel.ioctl_watcher`."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream
        self._unfinished: object = None
        """The call whose line is half written."""

    @contextlib.contextmanager
    def __call__(
        self, caller: Process, fd: int, file: File, number: int, address: int
    ) -> Iterator[None]:
        request, start = _look_up(file, number), caller.clock.now
        name, size = request.name or hex(number), RequestFields.of(number).size
        before = _read_argument(caller, request, address, size)
        call = caller.pid, fd, number, address
        if self._unfinished != call:
            argument = hex(address) if before is None else join(before)
            self._start_line(caller.clock.now, f"[pid {caller.pid}] ioctl({fd}, {name}, {argument}")
            self._unfinished = call
        result = "?"
        try:
            yield
            result = "0"
        except OSError as error:
            code = _ERRNO_NAMES.get(error.errno or 0, error.errno)
            # A restarted call is the same call to its maker, so its line stays open.
            reason = printable(error.strerror or "")
            result = "" if error.errno == ERESTARTSYS else f"-1 {code} ({reason})"
            raise
        finally:
            if result:
                if self._unfinished != call:
                    self._start_line(caller.clock.now, f"[pid {caller.pid}] <... {name} resumed>")
                after = _read_argument(caller, request, address, size)
                self._end_line(before or {}, after or {}, result, caller.clock.now - start)

    def show_driver_log(self, time: int, event: Event) -> None:
        """A trace sink. A command that fails says why only there."""
        if isinstance(event, DriverLog):
            self._start_line(time, f"{event.device}: {printable(event.message)}\n")
            self._unfinished = None

    def _end_line(self, before: Fields, after: Fields, result: str, blocked: int) -> None:
        changed = {name: text for name, text in after.items() if text != before.get(name)}
        output = f" => {join(changed)}" if changed else ""
        duration = f" <{format_time(blocked)}>" if blocked else ""
        self._write(f"{output}) = {result}{duration}\n")
        self._unfinished = None

    def _start_line(self, time: int, text: str) -> None:
        cut = "" if self._unfinished is None else " <unfinished ...>\n"
        self._write(f"{cut}{time / SEC:.6f} {text}")

    def _write(self, text: str) -> None:
        with contextlib.suppress(OSError):  # A full disk must not fail the client's call.
            self._stream.write(text)
            self._stream.flush()


def _look_up(file: File, number: int) -> Request:
    """Drivers share a range of numbers, so only the file knows which ioctl one is."""
    fields, entry = RequestFields.of(number), file.ioctls.get(number)
    if isinstance(file, DrmFile) and fields.type == abi.DRM_IOCTL_BASE:
        entry = file.device.table.get(fields.nr)
    return entry.request if entry else Request(number)


def _read_argument(caller: Process, request: Request, address: int, size: int) -> Fields | None:
    if request.ctype is None:
        return None
    try:
        return decode(request.ctype, caller.copy_from_user(address, size), caller.copy_from_user)
    except OSError:
        return None
