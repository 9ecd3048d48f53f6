"""How our own commands find a server and ask it something."""

import contextlib
import json
import os
import socket
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from accelemu.tools.preload.protocol import CREDENTIALS, REPLY, REQUEST, VERSION, Op
from accelemu.uapi.errors import InputError

_PATIENCE_S = 30


def require_linux() -> None:
    if (
        sys.platform != "linux"
        or sys.maxsize < 2**32
        or "CS_GNU_LIBC_VERSION" not in os.confstr_names
    ):
        raise InputError("running Linux programs needs 64-bit Linux with glibc")


def default_socket() -> Path:
    return Path(tempfile.gettempdir(), f"accelemu-{os.geteuid()}", "socket")


@contextlib.contextmanager
def by_descriptor(path: Path) -> Iterator[str]:
    """Another name for a path, short enough for a socket address."""
    fd = os.open(path, os.O_PATH)
    try:
        yield f"/proc/self/fd/{fd}"
    finally:
        os.close(fd)


def credentials(peer: socket.socket) -> tuple[int, int]:
    """The pid and uid at the other end."""
    found = peer.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, CREDENTIALS.size)
    pid, uid, _ = CREDENTIALS.unpack(found)
    return pid, uid


def status(path: Path | None = None) -> dict[str, Any]:
    """The machine's clients, engines and partitions as they are now."""
    return _ask(path, Op.STATUS)


def environment(path: Path | None = None) -> dict[str, str]:
    """The variables that put a program on the machine."""
    return _ask(path, Op.ENVIRONMENT)


def _ask(path: Path | None, op: Op) -> dict[str, Any]:
    require_linux()
    path = path or default_socket()
    try:
        with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as server:
            server.settimeout(_PATIENCE_S)
            with by_descriptor(path) as name:
                server.connect(name)
            if credentials(server)[1] != os.geteuid():
                raise InputError(f"{path}: that machine is another user's")
            server.send(REQUEST.pack(op, VERSION, 0, 0, 0, 0, 0))
            reply, fds, _, _ = socket.recv_fds(server, REPLY.size, 1)
    except (FileNotFoundError, ConnectionRefusedError):
        raise InputError(f"{path}: no machine is there: start one with `accelemu serve`") from None
    except OSError as error:
        raise InputError(f"{path}: {error.strerror or 'the server does not answer'}") from None
    if not fds:
        why = "is another version of accelemu" if reply else "has gone"
        raise InputError(f"{path}: the server {why}")
    with open(fds[0], "rb") as document:
        answer: dict[str, Any] = json.load(document)
    return answer
