"""Packets to operand words and back, worked out from the packet classes' own annotations."""

import functools
import operator
import struct
import typing
from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple

from accelemu.uapi.cmd.packets import OPCODES, Packet
from accelemu.uapi.cmd.tiles import Tile, Word

HEADER = struct.Struct("<HHI")
"""`struct accelemu_cmd_header`."""

LABEL_BYTES = 32
CALL_ARGS = 16

_LABEL = struct.Struct(f"<{LABEL_BYTES // 8}q")
_WORD, _DOUBLE = struct.Struct("<q"), struct.Struct("<d")


class _Codec(NamedTuple):
    """How one kind of field, other than a plain word, is stored."""

    words: int
    encode: Callable[[Any], Sequence[Word]]
    decode: Callable[[list[int]], Any]


_CODECS: dict[object, _Codec] = {
    Tile: _Codec(len(Tile._fields), tuple, functools.partial(tuple.__new__, Tile)),
    float: _Codec(
        1,
        lambda value: _WORD.unpack(_DOUBLE.pack(value)),
        lambda words: _DOUBLE.unpack(_WORD.pack(*words))[0],
    ),
    str: _Codec(
        LABEL_BYTES // 8,
        lambda text: _LABEL.unpack(text.encode()[:LABEL_BYTES].ljust(LABEL_BYTES, b"\0")),
        lambda words: _LABEL.pack(*words).rstrip(b"\0").decode(errors="ignore"),
    ),
    tuple[Word, ...]: _Codec(CALL_ARGS, lambda args: [*args, *[0] * CALL_ARGS][:CALL_ARGS], tuple),
}


class Field(NamedTuple):
    name: str
    start: int
    """Its first word."""
    codec: _Codec | None
    fixed: bool
    """Whether it must be immediate: those annotated `int` select what the packet does."""

    def value(self, words: list[int]) -> Any:
        if self.codec is None:
            return words[self.start]
        return self.codec.decode(words[self.start : self.stop])

    @property
    def stop(self) -> int:
        return self.start + (self.codec.words if self.codec else 1)


@functools.cache
def fields(cls: type[Packet]) -> tuple[Field, ...]:
    found: list[Field] = []
    for name, hint in typing.get_type_hints(cls).items():
        found.append(Field(name, found[-1].stop if found else 0, _CODECS.get(hint), hint is int))
    return tuple(found)


def to_words(packet: Packet) -> list[Word]:
    words: list[Word] = []
    for field, value in zip(fields(type(packet)), packet, strict=True):
        if field.codec is _CODECS[Tile] and not isinstance(value, Tile):
            raise TypeError(f"{type(packet).__name__}.{field.name} must be a Tile, not {value!r}")
        words += field.codec.encode(value) if field.codec else [value]
    return words


def pack(cls: type[Packet], words: Sequence[int], registers: Collection[int] = ()) -> bytes:
    """One packet. The words whose positions are in `registers` hold register numbers."""
    values = [operator.index(word) for word in words]
    for value in values:
        if not -(2**63) <= value < 2**64:
            raise OverflowError(f"{cls.__name__}: {value} does not fit in a 64-bit operand")
    while values and values[-1] == 0 and len(values) - 1 not in registers:
        values.pop()
    header = HEADER.pack(OPCODES[cls], len(values), sum(1 << index for index in registers))
    return header + struct.pack(f"<{len(values)}Q", *(value % 2**64 for value in values))
