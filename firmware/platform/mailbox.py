"""One direction of an XDNA mailbox: a ring of messages in the device's SRAM (MBOX-1 to MBOX-3).

The driver and the firmware each make their own `Ring` over the same bytes, from the same
description. The writer owns the tail and the reader the head.
"""

import struct
from typing import Any, NamedTuple

from accelemu.firmware.platform.iommu import Aperture
from accelemu.uapi import abi

_HEADER = struct.Struct("<4I")
_WORD = struct.Struct("<I")
_TOMBSTONE: int = abi.MAILBOX_TOMBSTONE
_VERSION_BITS: int = abi.MAILBOX_VERSION << abi.MAILBOX_VERSION_SHIFT
MAX_PAYLOAD: int = abi.MAILBOX_SIZE_MASK & ~3


class BadMessage(Exception):
    """The ring holds something that no correct writer would have put there."""


class Message(NamedTuple):
    id: int
    opcode: int
    payload: bytes


class Ring:
    def __init__(self, sram: Aperture, info: Any) -> None:
        """`info` is a `struct mailbox_ring_info`."""
        self._size: int = info.buf_size
        if self._size.bit_count() != 1:
            raise BadMessage(f"a ring of {self._size} bytes, which is not a power of two")
        self._buffer = sram.view(info.buf_addr, self._size).data
        self._head = sram.view(info.head_addr, 4).data.cast("I")
        self._tail = sram.view(info.tail_addr, 4).data.cast("I")

    def write(self, message: Message) -> bool:
        """False, with nothing written, if there is no room."""
        payload = message.payload
        assert len(payload) <= MAX_PAYLOAD
        assert len(payload) % 4 == 0
        head, start, size = self._head[0], self._tail[0], _HEADER.size + len(payload)
        if start >= head and start + size > self._size - _WORD.size:
            if size >= head:
                return False
            _WORD.pack_into(self._buffer, start, _TOMBSTONE)
            start = 0
        elif start < head <= start + size:
            return False
        header = (len(payload), len(payload) | _VERSION_BITS, message.id, message.opcode)
        self._buffer[start : start + size] = _HEADER.pack(*header) + payload
        self._tail[0] = start + size
        return True

    def read(self) -> Message | None:
        """Take the oldest message, if there is one."""
        head, tail = self._head[0], self._tail[0]
        if head == tail:
            return None
        if max(head, tail) > self._size - _WORD.size:
            raise BadMessage(f"head {head:#x} or tail {tail:#x} is outside the ring")
        if tail < head and _WORD.unpack_from(self._buffer, head)[0] == _TOMBSTONE:
            head = 0
        start, limit = head + _HEADER.size, tail if head <= tail else self._size - _WORD.size
        if start > limit:
            raise BadMessage(f"no room for a header at {head:#x}")
        size, size_and_version, id_, opcode = _HEADER.unpack_from(self._buffer, head)
        if size % 4 or start + size > limit or size_and_version != size | _VERSION_BITS:
            raise BadMessage(f"a message at {head:#x} has a bad size or version")
        self._head[0] = start + size
        return Message(id_, opcode, bytes(self._buffer[start : start + size]))
