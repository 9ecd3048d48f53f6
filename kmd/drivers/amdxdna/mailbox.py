"""The driver's end of a mailbox channel (MBOX-1 to MBOX-4): ids, replies, and a broken channel."""

import errno
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

from accelemu.firmware.platform.bus import BusDevice
from accelemu.firmware.platform.mailbox import BadMessage, Message, Ring
from accelemu.uapi import Struct, abi
from accelemu.uapi.clock import US
from accelemu.uapi.structs import overlay, sizeof
from accelemu.uapi.trace.xdna import MailboxMessage

Notify: TypeAlias = Callable[[Any], None]
"""Takes the reply's structure, or None if the channel stopped first."""

_IDS: int = abi.MAILBOX_ID_MASK + 1
_MAGIC: int = abi.MAILBOX_ID_MAGIC
_FULL_RING_POLLS = 100


class _Pending(NamedTuple):
    reply: str
    notify: Notify


class Channel:
    """`rings` is a `struct mailbox_ring_pair`, and `vector` its doorbell and its interrupt."""

    def __init__(
        self, bus: BusDevice, name: str, rings: Any, vector: int, log: Callable[[str], None]
    ) -> None:
        self.name = name
        self.broken = False
        self._bus = bus
        self._vector = vector
        self._log = log
        try:
            self._requests = Ring(bus.vram, rings.x2i)
            self._replies = Ring(bus.vram, rings.i2x)
        except BadMessage as error:
            raise OSError(errno.EINVAL, f"the firmware offers {error}") from None
        self._pending: dict[int, _Pending] = {}
        self._next = 0
        bus.request_irq(vector, self._interrupt)

    def post(
        self, opcode: int, request: Struct, notify: Notify, reply: str = "aie2_status"
    ) -> None:
        """Send without waiting. The answer must be a `struct reply`, or a failure's status."""
        if self.broken:
            raise OSError(errno.EPIPE, f"the mailbox of {self.name} is broken")
        if len(self._pending) == _IDS:
            raise OSError(errno.EBUSY, f"the mailbox of {self.name} has no free id")
        while (id_ := _MAGIC | self._next % _IDS) in self._pending:
            self._next += 1
        message = Message(id_, opcode, bytes(request))
        if not self._requests.write(message):
            raise OSError(errno.ETIMEDOUT, f"the mailbox of {self.name} is full")
        self._next += 1
        self._pending[id_] = _Pending(reply, notify)
        self._trace("request", message)
        self._bus.ring(self._vector, 0)

    async def send(self, opcode: int, request: Struct, notify: Notify, reply: str) -> None:
        """`post`, polling a full ring for 100 us."""
        for _ in range(_FULL_RING_POLLS):
            try:
                return self.post(opcode, request, notify, reply)
            except TimeoutError:
                await self._bus.sim.sleep(US)
        return self.post(opcode, request, notify, reply)

    def stop(self) -> None:
        """Take the replies that have come, and end the other messages, oldest first."""
        self._interrupt()
        self.broken = True
        pending, self._pending = self._pending, {}
        for each in pending.values():
            each.notify(None)

    def _interrupt(self) -> None:
        try:
            while not self.broken and (message := self._replies.read()):
                self._deliver(message)
        except BadMessage as error:
            self.broken = True
            self._log(f"the mailbox of {self.name} is broken: {error}")

    def _deliver(self, message: Message) -> None:
        self._trace("reply", message)
        if message.id not in self._pending:
            raise BadMessage(f"a reply has the id {message.id:#x}, which no request has")
        reply, notify = self._pending[message.id]
        payload, size = message.payload, sizeof(reply)
        if len(payload) != size and not (len(payload) == 4 and any(payload)):
            raise BadMessage(f"a reply of {len(payload)} bytes is no {reply}")
        del self._pending[message.id]
        notify(overlay(reply, payload.ljust(size, b"\0")))

    def _trace(self, direction: str, message: Message) -> None:
        trace = self._bus.sim.trace
        if trace.on:
            id_, opcode, payload = message
            trace.emit(
                MailboxMessage(self._bus.name, self.name, direction, id_, opcode, len(payload))
            )
