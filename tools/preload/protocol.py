"""The messages of csrc/protocol.h, which says what each one carries."""

import enum
import struct

VERSION = 1
TEXT_MAX = 256
MAX_FDS = 2

REQUEST = struct.Struct("=7Q")
REPLY = struct.Struct("=IIQ")
CREDENTIALS = struct.Struct("=iII")
"""SO_PEERCRED's pid, uid and gid."""


class Op(enum.IntEnum):
    HELLO = 1
    FORK = 2
    EXIT = 3
    OPEN = 4
    CLOSE = 5
    IOCTL = 6
    MMAP = 7
    MUNMAP = 8
    LSEEK = 9
    LEVEL = 10
    NAME = 11
    FDINFO = 12
    INTERRUPT = 13
    ANSWER = 14
    # Our own commands ask these, with only the version, and get a descriptor to read JSON from.
    ENVIRONMENT = 100
    STATUS = 101


class Kind(enum.IntEnum):
    DONE = 1
    ASK_SEND = 2
    ASK_INSTALL = 3
    ASK_SHARE = 4
    ASK_UNSHARE = 5


def signed(value: int) -> int:
    """An argument that was signed in C."""
    return value - (value >> 63 << 64)
