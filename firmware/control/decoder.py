"""Turns a command buffer into a tree of instructions, once, however often its loops then run.

The buffer comes from userspace, so all that can be checked without running it is checked here, and
a garbage buffer faults before any engine starts.
"""

import functools
import struct
from collections.abc import Callable
from typing import Any

from accelemu.firmware.control.scalar import Operands, compile_step
from accelemu.firmware.core import Fault
from accelemu.uapi.cmd import aie, ascend, gpu, packets  # noqa: F401 (importing registers packets)
from accelemu.uapi.cmd.encoding import HEADER, fields
from accelemu.uapi.cmd.packets import COMMANDS, OPCODES, Packet
from accelemu.uapi.structs import abi

_CLASSES = {opcode: cls for cls, opcode in OPCODES.items()}
_OPENERS = (packets.Loop, packets.While, packets.If, packets.Fork)
_ISSUE_WORDS = 2
_LONGEST_RUN = 100
"""Of ALU packets compiled together. It bounds how far a number can grow before it is wrapped."""


class Instruction:
    """A packet, with the ALU packets that lead up to it and the block that it opens."""

    code: bytes
    """The whole buffer that it is in."""

    def __init__(self, cls: type[Packet], offset: int, words: list[int], mask: int) -> None:
        self.offset = offset
        self.body: list[Instruction] = []
        self.orelse: list[Instruction] = []
        self.arithmetic: list[Operands] = []
        self.engine = self.result = 0
        if cls in COMMANDS:
            if mask & (1 << _ISSUE_WORDS) - 1:
                raise Fault("its engine and result must be immediate")
            self.engine, self.result = [*words, 0, 0][:_ISSUE_WORDS]
            _check_register(self.result)
            words, mask = words[_ISSUE_WORDS:], mask >> _ISSUE_WORDS
        layout = fields(cls)
        size = layout[-1].stop if layout else 0
        if len(words) > size:
            raise Fault(f"it has more than the {size} operands of {cls.__name__.upper()}")
        words = words + [0] * (size - len(words))
        registers = {at: _check_register(words[at]) for at in range(size) if mask >> at & 1}
        for field in layout:
            if field.fixed and field.start in registers:
                raise Fault(f"its '{field.name}' must be immediate")
            if field.name in ("result", "index"):
                _check_register(words[field.start])
        self.packet: Any = tuple.__new__(cls, [field.value(words) for field in layout])
        """With register numbers where `resolve` gives their values."""
        self.operands = Operands(self.packet, words, registers)

    def __str__(self) -> str:
        return f"{type(self.packet).__name__.upper()} at offset {self.offset:#x}"

    @functools.cached_property
    def step(self) -> Callable[[list[int]], Any]:
        """Does the arithmetic on the registers that it is given, and then as `resolve`."""
        return compile_step(self.arithmetic, self.operands)

    @functools.cached_property
    def resolve(self) -> Callable[[list[int]], Any]:
        """Gives the packet with each register operand replaced by that register's value."""
        return compile_step((), self.operands)


def decode(code: bytes) -> list[Instruction]:
    """The top-level instructions of `code`."""
    top: list[Instruction] = []
    blocks: list[tuple[Instruction | None, list[Instruction]]] = [(None, top)]
    offset = 0
    while offset < len(code):
        try:
            instruction, size = _decode_one(code, offset)
            instruction.code = code
            _place(instruction, blocks)
        except Fault as fault:
            raise Fault(f"bad command buffer: packet at offset {offset:#x}: {fault}") from None
        offset += size
    if len(blocks) > 1:
        raise Fault(f"bad command buffer: the {blocks[-1][0]} has no END")
    return top


def _decode_one(code: bytes, offset: int) -> tuple[Instruction, int]:
    if offset + HEADER.size > len(code):
        raise Fault("the buffer ends inside its header")
    opcode, count, mask = HEADER.unpack_from(code, offset)
    if opcode not in _CLASSES:
        raise Fault(f"unknown opcode {opcode:#x}")
    size = HEADER.size + 8 * count
    if offset + size > len(code):
        raise Fault(f"its {count} operands run past the end of the buffer")
    if mask >> count:
        raise Fault("it names registers for operands that it lacks")
    words = list(struct.unpack_from(f"<{count}q", code, offset + HEADER.size))
    return Instruction(_CLASSES[opcode], offset, words, mask), size


def _place(
    instruction: Instruction, blocks: list[tuple[Instruction | None, list[Instruction]]]
) -> None:
    opener, body = blocks[-1]
    packet = instruction.packet
    if isinstance(packet, packets.End):
        if opener is None:
            raise Fault("END with no block open")
        blocks.pop()
    elif isinstance(packet, packets.Else):
        if opener is None or not isinstance(opener.packet, packets.If) or body is opener.orelse:
            raise Fault("ELSE with no IF open")
        blocks[-1] = (opener, opener.orelse)
    elif isinstance(packet, packets.Alu) and not 0 <= packet.op < len(packets.AluOp):
        raise Fault(f"unknown ALU operation {packet.op}")
    else:
        last = body[-1] if body else None
        if last and isinstance(last.packet, packets.Alu) and len(last.arithmetic) < _LONGEST_RUN:
            alu = body.pop()
            instruction.arithmetic = alu.arithmetic
            instruction.arithmetic.append(alu.operands)
        body.append(instruction)
        if isinstance(packet, _OPENERS):
            if len(blocks) > abi.ACCELEMU_MAX_NESTING:
                raise Fault(f"blocks nest more than {abi.ACCELEMU_MAX_NESTING} deep")
            blocks.append((instruction, instruction.body))


def _check_register(number: int) -> int:
    if not 0 <= number < abi.ACCELEMU_REGISTERS:
        raise Fault(f"there is no register {number}")
    return number
