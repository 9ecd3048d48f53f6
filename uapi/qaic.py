"""The Cloud AI 100's byte formats that more than one layer packs or unpacks."""

import struct
import zlib
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from accelemu.uapi.structs import abi, overlay, sizeof

TO_DEVICE, FROM_DEVICE = 1, 2
MAX_MESSAGE: int = abi.QAIC_MANAGE_MAX_MSG_LENGTH
WIRE_HEADER = sizeof("qaic_wire_msg_hdr")
REQUEST_SIZE = sizeof("qaic_dbc_req")
RESPONSE_SIZE = sizeof("qaic_dbc_rsp")

_HEADER = struct.Struct("<II")


def parse(name: str, data: bytes) -> Any:
    """A copy of the start of `data` as `struct name`. What `data` lacks reads as zeros."""
    size = sizeof(name)
    return overlay(name, bytearray(data[:size].ljust(size, b"\0")))


def transaction(name: str, kind: int, tail: bytes = b"", **fields: int) -> bytes:
    """`struct name`, which starts with a transaction header, and then `tail`."""
    header = {"type": kind, "len": sizeof(name) + len(tail)}
    return bytes(getattr(abi, name)(hdr=header, **fields)) + tail


def passthrough(kind: int, payload: bytes) -> bytes:
    return transaction("qaic_manage_trans_passthrough", kind, payload + bytes(-len(payload) % 8))


def payload_of(passthrough: bytes) -> bytes:
    return passthrough[_HEADER.size :]


def transactions(data: bytes, count: int | None = None) -> Iterator[tuple[int, bytes]]:
    """The type and the bytes of each. Raises `ValueError` on reaching one that does not fit, or
    at the end if there were not `count`.
    """
    offset = seen = 0
    while offset < len(data) and seen != count:
        kind, size = _HEADER.unpack(data[offset : offset + _HEADER.size].ljust(_HEADER.size, b"\0"))
        if not _HEADER.size <= size <= len(data) - offset:
            raise ValueError(f"the transaction at offset {offset} has the bad length {size}")
        yield kind, data[offset : offset + size]
        offset, seen = offset + size, seen + 1
    if count is not None and (offset, seen) != (len(data), count):
        raise ValueError(f"{len(data)} bytes are not {count} transactions")


def wire_message(sequence: int, user: int, parts: Sequence[bytes], *, crc: bool) -> bytes:
    """Transactions under the header that they cross the control channel with (QAIC-12)."""
    body = b"".join(parts)
    header = abi.qaic_wire_msg_hdr(
        magic_number=abi.QAIC_WIRE_MAGIC,
        sequence_number=sequence,
        len=WIRE_HEADER + len(body),
        count=len(parts),
        handle=user,
        partition_id=abi.QAIC_WIRE_NO_PARTITION,
    )
    if crc:
        header.crc32 = zlib.crc32(bytes(header) + body)
    return bytes(header) + body


def crc_is_valid(message: bytes) -> bool:
    return zlib.crc32(bytes(4) + message[4:]) == int.from_bytes(message[:4], "little")


def dbc_register(dbc: int, offset: int) -> int:
    return int(abi.QAIC_DBC_BASE + dbc * abi.QAIC_DBC_STRIDE + offset)


def workload_name(user: int, dbc: int) -> str:
    """What the driver and the card both call an active workload, in traces and messages."""
    return f"client{user}.dbc{dbc}"


class SemaphoreOp(NamedTuple):
    """`struct qaic_sem`, and the word that it becomes in a FIFO element."""

    cmd: int = 0
    number: int = 0
    val: int = 0
    presync: int = 0
    flags: int = 0

    @classmethod
    def checked(cls, sem: Any) -> "SemaphoreOp":
        """From a `struct qaic_sem`. Raises `ValueError` for a field out of range (QAIC-15)."""
        for field, most in _SEMAPHORE_LIMITS.items():
            if (value := getattr(sem, field)) > most:
                raise ValueError(f"a semaphore's {field} is {value}, and the most is {most}")
        return cls(sem.cmd, sem.index, sem.val, sem.presync, sem.flags)

    @classmethod
    def from_word(cls, word: int) -> "SemaphoreOp":
        cmd = word >> 24 & 7 if word >> 31 else abi.QAIC_SEM_NOP
        return cls(cmd, word >> 16 & 0x1F, word & 0xFFF, word >> 22 & 1, word >> 29 & 3)

    def word(self) -> int:
        cmd, index, val, presync, flags = self
        return bool(cmd) << 31 | flags << 29 | cmd << 24 | presync << 22 | index << 16 | val


_SEMAPHORE_LIMITS = {
    "val": abi.QAIC_DBC_SEM_MAX,
    "index": abi.QAIC_DBC_SEMAPHORES - 1,
    "presync": 1,
    "cmd": abi.QAIC_SEM_WAIT_GT_0,
    "flags": abi.QAIC_SEM_INSYNCFENCE | abi.QAIC_SEM_OUTSYNCFENCE,
    "pad": 0,
}
