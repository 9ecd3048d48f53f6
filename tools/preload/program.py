"""The program that `accelemu exec` runs: whether it can be intercepted, and its life and death."""

import contextlib
import ctypes
import os
import shutil
import signal
import stat
import struct
import time
from collections.abc import AsyncIterator, Mapping, Sequence
from pathlib import Path
from typing import BinaryIO, NoReturn

from accelemu.uapi.errors import InputError

_IGNORED_BY_PYTHON = (signal.SIGPIPE, signal.SIGXFSZ)
_GRACE_S = 3
_PT_DYNAMIC, _PT_INTERP, _DT_SONAME = 2, 3, 14
_PR_SET_CHILD_SUBREAPER = 36
_MAX_INTERPRETERS = 5


def watched_signals() -> list[int]:
    """All but SIGCHLD end a run. Under `nohup`, a hang-up does not."""
    hang_up = [] if signal.getsignal(signal.SIGHUP) == signal.SIG_IGN else [signal.SIGHUP]
    return [signal.SIGCHLD, signal.SIGALRM, signal.SIGINT, signal.SIGTERM, signal.SIGQUIT, *hang_up]


def find_program(name: str) -> str:
    """Its path, if the dynamic loader would preload a library into it."""
    path = shutil.which(name)
    if path is None:
        exists = os.sep in name and os.path.exists(name)
        raise InputError(f"{name}: {'not an executable file' if exists else 'no such program'}")
    runs = path
    for _ in range(_MAX_INTERPRETERS):
        try:
            with open(runs, "rb") as file:
                start = file.read(256)
                if start.startswith(b"#!") and (words := start[2:].split(b"\n")[0].split()):
                    runs = os.fsdecode(words[0])
                    continue
                why = _obstacle(file, start)
        except (OSError, ValueError, struct.error):
            break  # Let exec say what is wrong with it.
        if why:
            subject = "it" if runs == path else f"its interpreter {runs}"
            raise InputError(f"{name}: cannot be intercepted, because {subject} {why}")
        break
    return path


def replace_with(path: str, argv: Sequence[str], variables: Mapping[str, str]) -> NoReturn:
    """Become the program."""
    for number in _IGNORED_BY_PYTHON:
        signal.signal(number, signal.SIG_DFL)
    try:
        os.execve(path, list(argv), _environment(variables))
    except OSError as error:
        raise InputError(f"{argv[0]}: cannot run: {error.strerror}") from None


def spawn(path: str, argv: Sequence[str], variables: Mapping[str, str]) -> int:
    """Start the program. What it orphans comes to us, so that none of it outlives a Ctrl-C."""
    ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, *map(ctypes.c_ulong, (1, 0, 0, 0)))
    try:
        environment = _environment(variables)
        return os.posix_spawn(path, list(argv), environment, setsigdef=_IGNORED_BY_PYTHON)
    except OSError as error:
        raise InputError(f"{argv[0]}: cannot run: {error.strerror}") from None


async def supervise(pid: int, signals: AsyncIterator[int]) -> int:
    """Its exit status, as a shell gives it. `signals` has those of `watched_signals`.

    What the terminal sends, the program gets too, and may ignore, as a shell or a debugger does.
    Any other stop signal is passed on, and the program has a few seconds to end.
    """
    stopped, status = False, None
    try:
        async for number in signals:
            if number == signal.SIGALRM:
                break
            if number == signal.SIGCHLD:
                if (status := _reap().get(pid)) is not None:
                    return 128 - status if status < 0 else status
                continue
            stopped = True
            if number not in (signal.SIGINT, signal.SIGQUIT) or not _in_foreground():
                os.kill(pid, number)
                signal.alarm(signal.alarm(0) or _GRACE_S)  # Trio's own time may lag.
        return 128 + signal.SIGKILL
    finally:
        signal.alarm(0)
        if stopped or status is None:
            _kill_descendants()


def _environment(variables: Mapping[str, str]) -> dict[str, str]:
    """The user's, without what Python and our command line have added for themselves.

    Our library comes after the user's own, since a sanitizer must be the first.
    """
    entries = os.fsdecode(Path("/proc/self/environ").read_bytes()).split("\0")
    given = dict(entry.split("=", 1) for entry in entries if entry.find("=") > 0)
    others = given.get("LD_PRELOAD", "").replace(":", " ").split()
    preload = " ".join(dict.fromkeys([*others, variables["LD_PRELOAD"]]))
    return {**given, **variables, "LD_PRELOAD": preload}


def _obstacle(file: BinaryIO, header: bytes) -> str | None:
    if not header.startswith(b"\x7fELF"):
        return None
    if header[4] != 2:
        return "is a 32-bit program"
    status = os.fstat(file.fileno())
    if (status.st_mode & stat.S_ISUID and status.st_uid != os.getuid()) or (
        status.st_mode & stat.S_ISGID and status.st_gid != os.getgid()
    ):
        return "is set-user-ID or set-group-ID, and so ignores LD_PRELOAD"
    table, entry_size, count = struct.unpack_from("=32xQ14xHH", header)
    for index in range(count):
        file.seek(table + index * entry_size)
        kind, offset, size = struct.unpack("=I4xQ16xQ", file.read(40))
        if kind == _PT_INTERP:
            return None
        if kind == _PT_DYNAMIC:  # The loader itself has no interpreter either, but it has a name.
            file.seek(offset)
            tags = struct.iter_unpack("=q8x", file.read(min(size, 1 << 16)))
            if (_DT_SONAME,) in tags:
                return None
    return "is statically linked: link it dynamically"


def _in_foreground() -> bool:
    try:
        with open("/dev/tty", "rb", buffering=0) as terminal:
            return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    except OSError:
        return False


def _reap() -> dict[int, int]:
    ended = {}
    with contextlib.suppress(ChildProcessError):
        while (child := os.waitpid(-1, os.WNOHANG))[0]:
            ended[child[0]] = os.waitstatus_to_exitcode(child[1])
    return ended


def _kill_descendants() -> None:
    """Each generation becomes our children as the one above it dies."""
    deadline = time.monotonic() + _GRACE_S
    while (children := _children()) and time.monotonic() < deadline:
        for pid in children:
            with contextlib.suppress(PermissionError):
                os.kill(pid, signal.SIGKILL)
        time.sleep(0.01)
        _reap()


def _children() -> list[int]:
    found = []
    for path in Path("/proc").glob("[0-9]*/stat"):
        with contextlib.suppress(OSError, IndexError):
            if int(path.read_bytes().rpartition(b")")[2].split()[1]) == os.getpid():
                found.append(int(path.parent.name))
    return found
