"""What a server puts on disk: a private folder with the machine's tree in it, and its socket."""

import contextlib
import fcntl
import os
import shutil
import socket
import stat
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path

from accelemu.tools.clients.sysfs import Entry, Node, Text, roots, write_tree
from accelemu.tools.preload.client import by_descriptor, default_socket
from accelemu.uapi.errors import InputError

_PREFIX = "accelemu-run-"
_IN_USE = "in-use"


@contextlib.contextmanager
def private_folder() -> Iterator[Path]:
    """A temporary folder. It is locked, so that a later run can tell if its server was killed."""
    _remove_abandoned()
    folder = Path(tempfile.mkdtemp(prefix=_PREFIX)).resolve()
    fd = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(fd, fcntl.LOCK_EX)
        (folder / _IN_USE).touch()
        yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)
        os.close(fd)


def publish(tree: Mapping[str, Entry], root: Path) -> list[str]:
    """Write the tree with csrc/tree.c's placeholders. Returns the paths to redirect to it."""
    write_tree(tree, root)
    for name, entry in tree.items():
        if isinstance(entry, Node) or (isinstance(entry, Text) and entry.live):
            path = root / name.lstrip("/")
            path.unlink()
            path.write_text(name)
            device = os.makedev(entry.major, entry.minor) if isinstance(entry, Node) else 0
            path.chmod(stat.S_ISVTX | (0o666 if device else 0o444))
            os.utime(path, (device, device))
    return sorted({_first_missing(path) for path in roots(tree)})


@contextlib.contextmanager
def listen(path: Path) -> Iterator[socket.socket]:
    """A socket that only this user can connect to. One that a dead server left is replaced."""
    with contextlib.ExitStack() as stack:
        listener = stack.enter_context(socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET))
        try:
            if path == default_socket():
                stack.enter_context(_own_folder(path.parent))
            _remove_stale_socket(path)
            os.fchmod(listener.fileno(), 0o600)  # The file that bind makes takes this mode.
            with by_descriptor(path.parent) as folder:
                listener.bind(f"{folder}/{path.name}")
        except OSError as error:
            raise InputError(f"{path}: cannot listen: {error.strerror or error}") from None
        stack.callback(path.unlink, missing_ok=True)
        listener.listen(socket.SOMAXCONN)
        listener.setblocking(False)
        yield listener


def _first_missing(path: str) -> str:
    """A host with no PCI bus, say, has no folder for ours to lie in."""
    parent = os.path.dirname(path)
    return path if os.path.exists(parent) else _first_missing(parent)


def _remove_abandoned() -> None:
    for folder in Path(tempfile.gettempdir()).glob(f"{_PREFIX}*"):
        with contextlib.suppress(OSError), contextlib.ExitStack() as stack:
            fd = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
            stack.callback(os.close, fd)
            if os.fstat(fd).st_uid == os.geteuid() and (folder / _IN_USE).exists():
                fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
                shutil.rmtree(folder)


@contextlib.contextmanager
def _own_folder(folder: Path) -> Iterator[None]:
    folder.mkdir(mode=0o700, exist_ok=True)
    status = folder.lstat()
    if not stat.S_ISDIR(status.st_mode) or status.st_uid != os.geteuid() or status.st_mode & 0o077:
        raise InputError(f"{folder}: not a folder that is yours alone: remove it, or give --socket")
    try:
        yield
    finally:
        with contextlib.suppress(OSError):
            folder.rmdir()


def _remove_stale_socket(path: Path) -> None:
    if not os.path.lexists(path):
        return
    if not stat.S_ISSOCK(path.lstat().st_mode):
        raise InputError(f"{path}: the file exists, and is not a socket")
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as probe, by_descriptor(path) as name:
        probe.setblocking(False)
        try:
            probe.connect(name)
        except ConnectionRefusedError:
            path.unlink()
            return
    raise InputError(f"{path}: a machine is already being served there; give another --socket")
