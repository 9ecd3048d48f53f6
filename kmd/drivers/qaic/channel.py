"""The control channel: messages to the card's management processor, and its answers.

An answer is acted on as it arrives, not by the caller that waits for it. So the driver's view of
each DBC changes in the order in which the card changed its own, even if that caller has since
been interrupted or killed.
"""

import errno
import functools
from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np

from accelemu.firmware.platform.bus import ALL_ONES, BusDevice
from accelemu.firmware.sim import Timer, WaitQueue
from accelemu.uapi import abi, qaic
from accelemu.uapi.qaic import MAX_MESSAGE, WIRE_HEADER

Reply: TypeAlias = list[tuple[int, bytes]]
"""The type and the bytes of each transaction."""


class Exchange:
    """One message in flight. `on_end` runs once, when it has a `reply` or an `error`."""

    def __init__(self, bus: BusDevice, sequence: int, message: bytes) -> None:
        self.sequence = sequence
        self.memory = np.frombuffer(bytearray(MAX_MESSAGE) + message, np.uint8)
        self.address = bus.iommu.map(self.memory)
        self.reply: Reply = []
        self.error: OSError | None = None
        self.pending = True
        self.ended = WaitQueue(bus.sim)
        self.on_end: Callable[[Exchange], None] = lambda _: None
        self.timeout: Timer

    def __str__(self) -> str:
        return f"the card's answer to control message {self.sequence}"


class ControlChannel:
    """`on_restart` is given a DBC and its new state. `timeout` is in picoseconds."""

    def __init__(
        self, bus: BusDevice, timeout: int, on_restart: Callable[[int, int], None]
    ) -> None:
        self.sends_crc = True
        self.checks_crc = False
        """The card's first status reply says whether either is needed."""
        self.exchanges: dict[int, Exchange] = {}
        self._bus = bus
        self._timeout = timeout
        self._on_restart = on_restart
        self._sequence = 0
        bus.request_irq(abi.QAIC_IRQ_CONTROL, self._interrupt)

    def send(self, user: int, parts: Sequence[bytes]) -> Exchange:
        sequence, self._sequence = self._sequence, (self._sequence + 1) % 2**32
        message = qaic.wire_message(sequence, user, parts, crc=self.sends_crc)
        exchange = Exchange(self._bus, sequence, message)
        self.exchanges[exchange.address] = exchange
        silence = OSError(errno.ETIMEDOUT, f"the card did not answer control message {sequence}")
        expire = functools.partial(self._end, exchange, silence)
        exchange.timeout = self._bus.sim.call_later(self._timeout, expire)
        self._bus.write(abi.QAIC_REG_SEND, exchange.address)
        return exchange

    def abort(self) -> None:
        for exchange in list(self.exchanges.values()):
            self._end(exchange, OSError(errno.EIO, "the card went away before it answered"))

    def _interrupt(self) -> None:
        while (event := self._bus.read(abi.QAIC_REG_EVENT)) not in (0, ALL_ONES):
            kind = event & 0xFF
            if kind != abi.QAIC_EVENT_REPLY:
                self._on_restart(event >> 8, kind)
            elif exchange := self.exchanges.get(event - kind):
                self._receive(exchange)

    def _receive(self, exchange: Exchange) -> None:
        data = exchange.memory[:MAX_MESSAGE].tobytes()
        header = qaic.parse("qaic_wire_msg_hdr", data)
        expected = (abi.QAIC_WIRE_MAGIC, exchange.sequence)
        if (header.magic_number, header.sequence_number) != expected:
            return  # It is nobody's answer, and the caller times out.
        message, error = data[: header.len], None
        if self.checks_crc and not qaic.crc_is_valid(message):
            error = OSError(errno.EPIPE, "the card's answer has a bad CRC")
        else:
            try:
                exchange.reply = list(qaic.transactions(message[WIRE_HEADER:], header.count))
            except ValueError as reason:
                error = OSError(errno.EINVAL, f"the card's answer is malformed: {reason}")
        self._end(exchange, error)

    def _end(self, exchange: Exchange, error: OSError | None) -> None:
        del self.exchanges[exchange.address]
        self._bus.iommu.unmap(exchange.address)
        exchange.timeout.cancel()
        exchange.pending, exchange.error = False, error
        exchange.on_end(exchange)
        exchange.ended.wake_all()
