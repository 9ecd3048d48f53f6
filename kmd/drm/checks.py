"""What every ioctl refuses before it changes anything, so that the ABI can grow into that room."""

import errno
from typing import Any


def check_pad(args: Any) -> None:
    if args.pad:
        raise OSError(errno.EINVAL, "pad must be 0")


def check_flags(flags: int, known: int) -> None:
    if flags & ~known:
        raise OSError(errno.EINVAL, f"unknown flags {flags & ~known:#x}")
