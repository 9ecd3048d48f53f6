"""The contract between the layers: C headers, system calls, command packets and trace events.

It imports no other layer.
"""

from accelemu.uapi.errors import InputError
from accelemu.uapi.structs import Struct, abi
from accelemu.uapi.syscalls import Mapping, Syscalls

__all__ = ["InputError", "Mapping", "Struct", "Syscalls", "abi"]
