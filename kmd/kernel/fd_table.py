"""A process's descriptors, and the calls that concern a descriptor whatever its file is."""

import errno
import os

from accelemu.kmd.kernel.address_space import AddressSpace
from accelemu.kmd.kernel.file import File
from accelemu.kmd.kernel.idr import Idr
from accelemu.uapi.syscalls import PAGE_SIZE

MAX_FDS = 1 << 13

F_GETFD, F_SETFD, F_GETFL, F_SETFL = 1, 2, 3, 4
VFS_IOCTLS = FIGETBSZ, FIONBIO, FIONCLEX, FIOCLEX, FIOASYNC = 2, 0x5421, 0x5450, 0x5451, 0x5452


class FdTable(Idr[File]):
    """Each entry holds a reference to its file."""

    __slots__ = ("_cloexec",)

    def __init__(self) -> None:
        super().__init__("descriptor", MAX_FDS, first=0, missing=errno.EBADF, full=errno.EMFILE)
        self._cloexec: set[int] = set()

    def set_cloexec(self, fd: int, on: bool) -> None:
        (self._cloexec.add if on else self._cloexec.discard)(fd)

    def fcntl(self, fd: int, command: int, arg: int) -> int:
        file = self[fd]
        if command == F_GETFD:
            return int(fd in self._cloexec)
        if command == F_GETFL:
            return file.flags
        if command == F_SETFD:
            self.set_cloexec(fd, bool(arg & 1))
        elif command == F_SETFL:
            file.flags = file.flags & ~os.O_NONBLOCK | arg & os.O_NONBLOCK
        else:
            raise OSError(errno.EINVAL, f"fcntl command {command} is not emulated")
        return 0

    def vfs_ioctl(self, fd: int, request: int, memory: AddressSpace, address: int) -> None:
        if request in (FIOCLEX, FIONCLEX):
            self.set_cloexec(fd, request == FIOCLEX)
        elif request == FIGETBSZ:
            memory.write(address, PAGE_SIZE.to_bytes(4, "little"))
        elif request == FIONBIO:
            self.fcntl(fd, F_SETFL, os.O_NONBLOCK * any(memory.read(address, 4)))
        elif any(memory.read(address, 4)):
            raise OSError(errno.ENOTTY, "no file here can send SIGIO")

    def fdinfo(self, fd: int) -> str:
        """The text of /proc/PID/fdinfo/FD."""
        file = self[fd]
        flags = file.flags | (os.O_CLOEXEC if fd in self._cloexec else 0)
        pairs = [("pos", 0), ("flags", f"0{flags:o}"), *file.fdinfo()]
        return "".join(f"{key}:\t{value}\n" for key, value in pairs)
