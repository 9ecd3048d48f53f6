"""Compiles register arithmetic, and the reading of a packet's operands, to Python functions.

A tile command typically follows some twenty ALU packets that work out its addresses. Interpreted
one by one they cost more than the rest of the command; as one function they cost a tenth of that.
The source is made of this module's templates and of integers that the decoder has checked.
"""

import functools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from types import CodeType
from typing import Any, NamedTuple

from accelemu.uapi.cmd.encoding import fields
from accelemu.uapi.cmd.packets import Alu, AluOp, Packet
from accelemu.uapi.cmd.tiles import Tile

_SIGN = 1 << 63

_EXPRESSIONS = {
    AluOp.ADD: "{} + {}",
    AluOp.SUB: "{} - {}",
    AluOp.MUL: "{} * {}",
    AluOp.DIV: "{} // {}",
    AluOp.MOD: "{} % {}",
    AluOp.MIN: "{0} if {0} < {1} else {1}",
    AluOp.MAX: "{0} if {0} > {1} else {1}",
    AluOp.AND: "{} & {}",
    AluOp.OR: "{} | {}",
    AluOp.XOR: "{} ^ {}",
    AluOp.EQ: "1 if {} == {} else 0",
    AluOp.NE: "1 if {} != {} else 0",
    AluOp.LT: "1 if {} < {} else 0",
    AluOp.LE: "1 if {} <= {} else 0",
}


class Operands(NamedTuple):
    """A packet as it stands in the buffer."""

    packet: Packet
    words: list[int]
    registers: Mapping[int, int]
    """For each word that a register supplies, that register."""

    def source(self, start: int, stop: int) -> list[str]:
        return [
            f"r[{self.registers[at]:d}]" if at in self.registers else f"({self.words[at]:d})"
            for at in range(start, stop)
        ]


def compile_step(arithmetic: Sequence[Operands], operands: Operands) -> Callable[[list[int]], Any]:
    """A function of the registers that does `arithmetic`, and returns the packet filled in."""
    packet = operands.packet
    if isinstance(packet, Alu):  # One that ends a block has no other packet to lead up to.
        arithmetic, operands = [*arithmetic, operands], Operands(packet, operands.words, {})
    if not (arithmetic or operands.registers):
        return lambda _: packet
    names = {
        "new": tuple.__new__,
        "wrap": _wrap,
        "Tile": Tile,
        "packet": packet,
        "cls": type(packet),
    }
    lines = list(_statements(arithmetic))
    values = []
    for index, field in enumerate(fields(type(packet))):
        words = ", ".join(operands.source(field.start, field.stop))
        if not any(field.start <= at < field.stop for at in operands.registers):
            values.append(f"packet[{index}]")
        elif field.codec is None:
            values.append(words)
        elif isinstance(packet[index], Tile):
            values.append(f"new(Tile, ({words}))")
        else:
            names[f"decode{index}"] = field.codec.decode
            values.append(f"decode{index}([{words}])")
    lines.append(
        f"return new(cls, ({', '.join(values)},))" if operands.registers else "return packet"
    )
    exec(_compiled("def step(r):\n " + "\n ".join(lines)), names)
    return names["step"]  # type: ignore[return-value]


@functools.lru_cache(4096)
def _compiled(source: str) -> CodeType:
    """Unrolled code repeats a few shapes thousands of times."""
    return compile(source, "<packet>", "exec")


def _statements(arithmetic: Sequence[Operands]) -> Iterator[str]:
    """Only results that something looks at are wrapped: sums and products may wrap late."""
    unwrapped: set[int] = set()

    def wrap(registers: Iterable[int]) -> Iterator[str]:
        for register in sorted(unwrapped.intersection(registers)):
            unwrapped.remove(register)
            name = f"r[{register:d}]"
            yield f"if not {-_SIGN} <= {name} < {_SIGN}: {name} = wrap({name})"

    for alu in arithmetic:
        op, result = AluOp(alu.words[0]), alu.words[1]
        operands = list(alu.registers.values())
        if op not in (AluOp.ADD, AluOp.SUB) and (op != AluOp.MUL or len(operands) > 1):
            yield from wrap(operands)
        yield f"r[{result:d}] = {_EXPRESSIONS[op].format(*alu.source(2, 4))}"
        unwrapped.discard(result)
        if op in (AluOp.ADD, AluOp.SUB, AluOp.MUL) or (op == AluOp.DIV and _may_negate(alu)):
            unwrapped.add(result)
    yield from wrap(set(unwrapped))


def _may_negate(division: Operands) -> bool:
    """Dividing the most negative number by -1 is the one way for a quotient to overflow."""
    return 3 in division.registers or division.words[3] == -1


def _wrap(value: int) -> int:
    return (value + _SIGN) % (2 * _SIGN) - _SIGN
