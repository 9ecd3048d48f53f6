"""As much of protobuf's wire format as a trace needs. A message is its fields, joined."""

import struct

_VARINT, _FIXED64, _DELIMITED = 0, 1, 2
_SMALL = [bytes([value]) for value in range(0x80)]


def varint(value: int) -> bytes:
    if 0 <= value < 0x80:
        return _SMALL[value]
    value &= (1 << 64) - 1  # A negative number goes as its two's complement.
    out = bytearray()
    while value >= 0x80:
        out.append(value & 0x7F | 0x80)
        value >>= 7
    out.append(value)
    return bytes(out)


def integer(field: int, value: int) -> bytes:
    return varint(field << 3 | _VARINT) + varint(value)


def fixed64(field: int, value: int) -> bytes:
    return varint(field << 3 | _FIXED64) + struct.pack("<Q", value)


def message(field: int, *fields: bytes) -> bytes:
    body = b"".join(fields)
    return varint(field << 3 | _DELIMITED) + varint(len(body)) + body


def string(field: int, text: str) -> bytes:
    return message(field, text.encode(errors="replace"))
