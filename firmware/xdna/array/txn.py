"""The vendor's control code (TXN), as far as it can be honoured: no-ops and preemption points.

Every other operation pokes the registers of tiles that run vendor machine code. Skipping those
would complete a command whose results were never computed, so they are refused.
"""

import struct

from accelemu.firmware.core import AddressSpace, Fault

NOOP, PREEMPTION_POINT = 5, 6

_HEADER = struct.Struct("<BB6xII")
_WORD = 4
_NAMES = {
    0x00: "a register write",
    0x01: "a block write",
    0x03: "a masked write",
    0x08: "an overlay load",
    0x80: "a wait for a task token",
    0x81: "an address patch",
}


def read_operations(memory: AddressSpace, address: int, limit: int) -> bytes:
    """The opcodes, each `NOOP` or `PREEMPTION_POINT`. Anything else is a `Fault`."""
    major, _, count, size = _HEADER.unpack(memory.read(address, _HEADER.size, "execute"))
    if major > 1 or not _HEADER.size + _WORD * count <= size <= limit:
        raise Fault("the control code is neither TXN nor in accelemu's own format")
    opcodes = memory.read(address, size, "execute")[_HEADER.size :: _WORD]
    for index, opcode in enumerate(opcodes[:count]):
        if opcode not in (NOOP, PREEMPTION_POINT):
            raise Fault(
                f"TXN operation {index} is {_NAMES.get(opcode, 'unknown')} (opcode {opcode:#x}). "
                "It drives vendor machine code, which accelemu does not run: build the kernel "
                "with the dataflow API, or bind a stand-in to the overlay"
            )
    if size != _HEADER.size + _WORD * count:
        raise Fault(f"the TXN header counts {count} operations, which do not fill {size} bytes")
    return opcodes
