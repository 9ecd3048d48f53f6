"""The firmware's end of a mailbox channel, and of its log. It owns their memory in the SRAM."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from accelemu.firmware.platform.bus import BusDevice
from accelemu.firmware.platform.mailbox import MAX_PAYLOAD, Message, Ring
from accelemu.uapi import Struct, abi
from accelemu.uapi.structs import overlay, sizeof

_LOG_BYTES = 1 << 16


class Refusal(Exception):
    """A message that cannot be carried out. The text goes to the log."""

    def __init__(self, status: int, reason: str) -> None:
        super().__init__(reason)
        self.status = status


def unpack(name: str, message: Message) -> Any:
    """The payload as `struct name`."""
    if len(message.payload) != sizeof(name):
        raise Refusal(abi.AIE2_STATUS_INVALID_PARAM, f"{len(message.payload)} bytes are no {name}")
    return overlay(name, message.payload)


class _SramRing(Ring):
    def __init__(self, bus: BusDevice, size: int) -> None:
        self._sram = bus.vram
        self._address = at = bus.vram.map(np.zeros(size + 8, np.uint8))
        self.info = {
            "buf_addr": at,
            "buf_size": size,
            "head_addr": at + size,
            "tail_addr": at + size + 4,
        }
        super().__init__(bus.vram, abi.mailbox_ring_info(**self.info))

    def free(self) -> None:
        self._sram.unmap(self._address)


class Channel:
    """`receive` is called with each request. `vector` is its doorbell and its interrupt."""

    def __init__(
        self, bus: BusDevice, vector: int, size: int, receive: Callable[[Message], None]
    ) -> None:
        self.vector = vector
        self._bus = bus
        self._receive = receive
        self._requests = _SramRing(bus, size)
        self._replies = _SramRing(bus, size)

    @property
    def info(self) -> dict[str, dict[str, int]]:
        """The fields of its `struct mailbox_ring_pair`."""
        return {"x2i": self._requests.info, "i2x": self._replies.info}

    def drain(self) -> None:
        while message := self._requests.read():
            self._receive(message)

    def reply(self, request: Message, answer: Struct) -> None:
        """The driver never has enough unanswered to fill the ring, so a full one drops it."""
        sim, message = self._bus.sim, Message(request.id, request.opcode, bytes(answer))
        if sim.faults.armed:
            lost, late, garbled = (
                sim.faults.strike(kind, self._bus.name, opcode=request.opcode)
                for kind in ("lost-reply", "late-reply", "garbled-reply")
            )
            message = message._replace(id=0) if garbled else message
            if late and not lost:
                sim.call_later(late.delay, functools.partial(self._send, message))
            if late or lost:
                return
        self._send(message)

    def _send(self, message: Message) -> None:
        self._replies.write(message)
        self._bus.raise_irq(self.vector)

    def close(self) -> None:
        self._requests.free()
        self._replies.free()


class Log(_SramRing):
    """Says what a status cannot. The driver reads it after any failure; a full one drops lines."""

    def __init__(self, bus: BusDevice) -> None:
        super().__init__(bus, _LOG_BYTES)

    def add(self, text: str, job: int = 0) -> None:
        line = text.encode(errors="replace")[:MAX_PAYLOAD]
        self.write(Message(job, 0, line + bytes(-len(line) % 4)))
