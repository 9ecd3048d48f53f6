"""MANAGE: a user's transactions turned into their wire forms, and the card's answer turned back.

The driver reads only what involves the host: memory to lend, FIFOs to allocate, DBCs to assign.
It never looks inside a passthrough, so it does not know what an NSP or an image is (QAIC-9).
"""

from __future__ import annotations

import errno
from collections import deque
from typing import TYPE_CHECKING, Any

import numpy as np

from accelemu.kmd.drivers.qaic.channel import Exchange
from accelemu.kmd.drivers.qaic.dbc import Dbc, Fifos
from accelemu.kmd.kernel import Process
from accelemu.uapi import abi, qaic
from accelemu.uapi.qaic import MAX_MESSAGE, WIRE_HEADER
from accelemu.uapi.structs import sizeof

if TYPE_CHECKING:
    from accelemu.kmd.drivers.qaic.file import QaicFile

_MAX_TRANSACTIONS = MAX_MESSAGE // sizeof("qaic_manage_trans_hdr")


async def manage(file: QaicFile, caller: Process, args: Any) -> None:
    if args.len > MAX_MESSAGE:
        raise OSError(errno.EINVAL, f"a message has at most {MAX_MESSAGE} bytes, not {args.len}")
    request = bytes(caller.copy_from_user(args.data, args.len))
    if not 0 < args.count <= _MAX_TRANSACTIONS:
        raise OSError(errno.EINVAL, f"count must be from 1 to {_MAX_TRANSACTIONS}")
    message = _Message(file, caller)
    message.encode(request, args.count)
    exchange = file.device.channel.send(file.client_id, message.parts)
    exchange.on_end = message.decode
    while exchange.pending:
        await caller.sleep_on(exchange.ended, exchange)
    error = exchange.error
    if error is None or error.errno == errno.ECANCELED:  # The refusal's status is wanted too.
        caller.copy_to_user(args.data, message.reply)
        args.len, args.count = len(message.reply), len(exchange.reply)
    if error is not None:
        raise error


class _Message:
    """One call's transactions, and what the host holds for them until the card has answered."""

    def __init__(self, file: QaicFile, caller: Process) -> None:
        self.parts: list[bytes] = []
        self.reply = b""
        self._file = file
        self._device = file.device
        self._caller = caller
        self._lent: list[int] = []
        self._fifos: deque[Fifos] = deque()
        self._blocked: list[Dbc] = []

    def encode(self, request: bytes, count: int) -> None:
        """A failure leaves nothing changed."""
        encoders = {
            abi.QAIC_TRANS_PASSTHROUGH_FROM_USR: self._encode_passthrough,
            abi.QAIC_TRANS_DMA_XFER_FROM_USR: self._encode_dma,
            abi.QAIC_TRANS_ACTIVATE_FROM_USR: self._encode_activate,
            abi.QAIC_TRANS_DEACTIVATE_FROM_USR: self._encode_deactivate,
            abi.QAIC_TRANS_STATUS_FROM_USR: self._encode_status,
        }
        try:
            try:
                for kind, data in qaic.transactions(request, count):
                    if kind not in encoders:
                        raise ValueError(f"transaction type {kind} is not for users")
                    encoders[kind](data)
            except ValueError as reason:
                raise OSError(errno.EINVAL, str(reason)) from None
        except OSError:
            for dbc in self._blocked:
                dbc.blocked = False
            self._free()
            raise

    def decode(self, exchange: Exchange) -> None:
        """Act on every transaction, but report only those up to the first that failed."""
        decoders = {
            abi.QAIC_TRANS_PASSTHROUGH_FROM_DEV: lambda _: None,
            abi.QAIC_TRANS_ACTIVATE_FROM_DEV: self._decode_activate,
            abi.QAIC_TRANS_DEACTIVATE_FROM_DEV: self._decode_deactivate,
            abi.QAIC_TRANS_STATUS_FROM_DEV: self._decode_status,
        }
        for kind, data in exchange.reply:
            if exchange.error is None and kind != abi.QAIC_TRANS_DEACTIVATE_FROM_DEV:
                self.reply += data
            try:
                if kind not in decoders:
                    raise OSError(errno.EINVAL, f"the card answered with the unknown type {kind}")
                decoders[kind](data)
            except OSError as error:
                exchange.error = exchange.error or error
        self._free()

    def _encode_passthrough(self, data: bytes) -> None:
        if len(data) % 8:
            raise ValueError(f"a passthrough of {len(data)} bytes is not a multiple of 8")
        payload = qaic.payload_of(data)
        self.parts.append(qaic.passthrough(abi.QAIC_TRANS_PASSTHROUGH_TO_DEV, payload))

    def _encode_dma(self, data: bytes) -> None:
        dma = qaic.parse("qaic_manage_trans_dma_xfer", data)
        if not dma.size or dma.addr + dma.size >= 2**64:
            raise ValueError(f"a DMA of {dma.size} bytes at {dma.addr:#x} is empty or wraps")
        # A bounce buffer, where Linux pins the pages: one segment, so never a continuation.
        memory = np.frombuffer(self._caller.copy_from_user(dma.addr, dma.size), np.uint8)
        self._lent.append(self._device.bus.iommu.map(memory))
        pair = bytes(abi.qaic_wire_addr_size_pair(addr=self._lent[-1], size=dma.size))
        kind = abi.QAIC_TRANS_DMA_XFER_TO_DEV
        self.parts.append(qaic.transaction("qaic_wire_dma_xfer", kind, pair, tag=dma.tag, count=1))

    def _encode_activate(self, data: bytes) -> None:
        self._check_room(sizeof("qaic_wire_activate"))
        activate = qaic.parse("qaic_manage_trans_activate_to_dev", data)
        if activate.pad:
            raise ValueError("an activate transaction's pad must be 0")
        fifos = Fifos(self._device, activate.queue_size)
        self._fifos.append(fifos)
        part = qaic.transaction(
            "qaic_wire_activate",
            abi.QAIC_TRANS_ACTIVATE_TO_DEV,
            req_q_addr=fifos.address,
            rsp_q_addr=fifos.address + fifos.response_offset,
            req_q_size=fifos.queue_size,
            rsp_q_size=fifos.queue_size,
            buf_len=fifos.pages.size,
            options=activate.options,
        )
        self.parts.append(part)

    def _encode_deactivate(self, data: bytes) -> None:
        deactivate = qaic.parse("qaic_manage_trans_deactivate", data)
        if deactivate.pad:
            raise ValueError("a deactivate transaction's pad must be 0")
        dbc = self._device.dbc(deactivate.dbc_id)
        dbc.check_user(self._file, errno.EPERM)
        dbc.blocked = True
        self._blocked.append(dbc)

    def _encode_status(self, data: bytes) -> None:
        self._check_room(len(data))
        kind = abi.QAIC_TRANS_STATUS_TO_DEV
        self.parts.append(qaic.transaction("qaic_manage_trans_status_to_dev", kind))

    def _check_room(self, size: int) -> None:
        if WIRE_HEADER + sum(map(len, self.parts)) + size > MAX_MESSAGE:
            raise OSError(errno.ENOSPC, f"it would end past byte {MAX_MESSAGE} on the wire")

    def _decode_activate(self, data: bytes) -> None:
        reply = qaic.parse("qaic_manage_trans_activate_from_dev", data)
        if not self._fifos:
            raise OSError(errno.EINVAL, "the card answered an activation that nobody asked for")
        fifos = self._fifos.popleft()
        try:
            dbc = self._device.dbc(reply.dbc_id, errno.ENODEV)
            _check_status("activation", reply.status)
        except OSError:
            fifos.free()
            raise
        dbc.assign(self._file, fifos)

    def _decode_deactivate(self, data: bytes) -> None:
        reply = qaic.parse("qaic_wire_deactivate_reply", data)
        dbc = self._device.dbc(reply.dbc_id, errno.ENODEV)
        dbc.blocked = False
        _check_status("deactivation", reply.status)
        dbc.release()

    def _decode_status(self, data: bytes) -> None:
        _check_status("status query", qaic.parse("qaic_manage_trans_status_from_dev", data).status)

    def _free(self) -> None:
        while self._lent:
            self._device.bus.iommu.unmap(self._lent.pop())
        while self._fifos:
            self._fifos.pop().free()


def _check_status(what: str, status: int) -> None:
    if status:
        signed = status - (status >> 31 << 32)
        raise OSError(errno.ECANCELED, f"the card refused the {what} with status {signed}")
