"""The server's end of one connection. Nothing here ever waits on the socket itself.

A peer that sends out of turn, sends garbage or stops reading is hung up on, and that is all.
"""

import array
import os
import socket
from typing import NamedTuple

from accelemu.firmware.sim import Simulator, WaitQueue
from accelemu.tools.preload.clock import PacedClock
from accelemu.tools.preload.protocol import MAX_FDS, REPLY, REQUEST, TEXT_MAX, Kind, Op

_SIZE = REQUEST.size + TEXT_MAX
_CONTROL_SIZE = socket.CMSG_SPACE(4 * MAX_FDS)
_CLOEXEC = int(socket.MSG_CMSG_CLOEXEC)
_INTERRUPT, _ANSWER = int(Op.INTERRUPT), int(Op.ANSWER)


class HangUp(Exception):
    """The peer has gone, or is not worth listening to."""


class Message(NamedTuple):
    op: int
    args: list[int]
    text: bytes


class Channel:
    def __init__(self, sim: Simulator, clock: PacedClock, peer: socket.socket) -> None:
        self.interrupted = False
        """Whether the call in progress has met a signal, or lost its caller."""
        self.asleep_on: WaitQueue | None = None
        """What to wake when it does."""
        self.fds: list[int] = []
        """What came with the last message. Those that are not taken out get closed."""
        self._clock = clock
        self._peer = peer
        self._open = True
        self._peers_turn = True
        self._message: Message | None = None
        self._arrived = WaitQueue(sim)
        peer.setblocking(False)
        clock.watch(peer.fileno(), self._read)

    async def receive(self) -> Message:
        if self._open and self._message is None:
            self._clock.linger()
        while self._open and self._message is None:
            await self._arrived.wait(None)
        message, self._message = self._message, None
        if message is None or not self._open:
            raise HangUp
        return message

    def send(self, kind: int, error: int, value: int, text: bytes = b"", fd: int = -1) -> None:
        if self.fds:
            self._close_fds()
        self._peers_turn = True
        data = REPLY.pack(kind, error, value) + text
        try:
            if fd < 0:
                self._peer.send(data)
            else:
                socket.send_fds(self._peer, [data], [fd])
        except OSError:
            raise HangUp from None

    async def ask(self, kind: Kind, value: int, fd: int = -1, text: bytes = b"") -> int:
        self.send(kind, 0, value, text, fd)
        answer = await self.receive()
        if answer.op != Op.ANSWER:
            raise HangUp
        return answer.args[0]

    def close(self) -> None:
        if self._open:
            self._open = False
            self._clock.forget(self._peer.fileno())
            self._peer.close()
            self._close_fds()
            self._interrupt()
            self._arrived.wake_all()

    def _read(self) -> None:
        try:
            data, control, _, _ = self._peer.recvmsg(_SIZE, _CONTROL_SIZE, _CLOEXEC)
        except BlockingIOError:
            return
        except OSError:
            data, control = b"", []
        for _, _, rights in control:
            self.fds += array.array("i", rights)
        if len(data) < REQUEST.size:
            self.close()
            return
        op, *args = REQUEST.unpack_from(data)
        if op == _INTERRUPT and not control:
            self._interrupt()
        elif self._peers_turn:
            self._peers_turn = False
            if op != _ANSWER:
                self.interrupted = False
            self._message = Message(op, args, data[REQUEST.size :])
            self._arrived.wake_all()
        else:
            self.close()

    def _interrupt(self) -> None:
        self.interrupted = True
        if self.asleep_on is not None:
            self.asleep_on.wake_all()

    def _close_fds(self) -> None:
        while self.fds:
            os.close(self.fds.pop())
