"""Refuses an array that this computer has no memory for, before it is made."""

from accelemu.uapi.errors import InputError
from accelemu.uapi.host import available_memory

_SMALL = 1 << 24
"""Asking the system costs more than making an array of this many bytes."""


def check_room(what: str, size: int) -> None:
    if size > _SMALL and (free := available_memory()) is not None and size > free:
        raise InputError(
            f"{what} needs {size / 2**20:,.0f} MiB, which is more than the {free / 2**20:,.0f} MiB "
            "that this computer has free"
        )
