"""The management processor's side of the control channel: one message at a time, in order."""

from collections import deque
from typing import Any

from accelemu.firmware.aic100.bridge import Fifo
from accelemu.firmware.aic100.config import QsmConfig
from accelemu.firmware.aic100.manager import Manager, Refusal
from accelemu.firmware.aic100.resources import Resources
from accelemu.firmware.aic100.workload import Workload
from accelemu.firmware.hexagon.config import DmaConfig, HvxConfig, VtcmConfig
from accelemu.firmware.platform.iommu import BusError
from accelemu.firmware.sim import WaitQueue
from accelemu.uapi import qaic
from accelemu.uapi.clock import US
from accelemu.uapi.qaic import MAX_MESSAGE, WIRE_HEADER
from accelemu.uapi.structs import Bytes, abi, sizeof

_ANSWER_ROOM = 24 + 16 * abi.QAIC_DBC_COUNT
"""The most that one transaction's answer takes, without text: a terminate of every DBC."""
_KINDS = {
    abi.ACCELEMU_QAIC_LOAD_CONSTANTS: "constants",
    abi.ACCELEMU_QAIC_LOAD_IMAGE: "image",
    abi.ACCELEMU_QAIC_UNLOAD_CONSTANTS: "constants",
    abi.ACCELEMU_QAIC_UNLOAD_IMAGE: "image",
}


class Qsm:
    def __init__(self, card: Resources) -> None:
        self.card = card
        self.config = card.profile.section(QsmConfig)
        self.manager = Manager(card, self.config)
        self._inbox: deque[int] = deque()
        self._arrived = WaitQueue(card.sim)
        self._task = card.sim.spawn(f"QSM of {card.bus.name}", self._serve)

    def receive(self, address: int) -> None:
        self._inbox.append(address)
        self._arrived.wake_all()

    def power_off(self) -> None:
        self.card.sim.kill(self._task)
        self.manager.power_off()

    def strikes(self, fault: str) -> bool:
        return self.card.sim.faults.strike(fault, self.card.bus.name) is not None

    async def _serve(self) -> None:
        try:
            while True:
                while not self._inbox:
                    await self._arrived.wait(None)
                await self.card.sim.sleep(self.config.message_us * US)
                address = self._inbox.popleft()
                if late := self.card.sim.faults.delay("late-reply", self.card.bus.name):
                    await self.card.sim.sleep(late)
                if not self.strikes("lost-reply"):
                    await self._handle(address)
        finally:
            self.card.memory.close()

    async def _handle(self, address: int) -> None:
        """A message that is damaged, or that the host has given up on, gets no answer."""
        try:
            message = self.card.bus.iommu.find(address)[1][MAX_MESSAGE:].tobytes()
            header = qaic.parse("qaic_wire_msg_hdr", message)
            parts = list(qaic.transactions(message[WIRE_HEADER : header.len], header.count))
        except (BusError, ValueError):
            return
        if header.magic_number != abi.QAIC_WIRE_MAGIC or header.len > abi.QAIC_WIRE_MAX_LENGTH:
            return
        if self.config.crc and not qaic.crc_is_valid(message[: header.len]):
            return
        request = _Request(self, header.handle, parts)
        await request.perform()
        self._answer(address, header, request.answers)
        for workload in request.activated:  # Only now, so that no crash precedes its activation.
            workload.start()

    def _answer(self, address: int, header: Any, answers: list[bytes]) -> None:
        reply = bytearray(
            qaic.wire_message(header.sequence_number, header.handle, answers, crc=self.config.crc)
        )
        if self.strikes("garbled-reply"):
            reply[0] ^= 1
        try:
            self.card.bus.iommu.view(address, len(reply)).data[:] = reply
        except BusError:
            return
        self.card.post(address | abi.QAIC_EVENT_REPLY)


class _Request:
    """One message. Its DMA and activate transactions only supply its passthrough commands."""

    def __init__(self, qsm: Qsm, user: int, parts: list[tuple[int, bytes]]) -> None:
        self.answers: list[bytes] = []
        self.activated: list[Workload] = []
        self._qsm = qsm
        self._manager = qsm.manager
        self._user = user
        self._parts = parts
        self._fifos = deque(data for kind, data in parts if kind == abi.QAIC_TRANS_ACTIVATE_TO_DEV)

    async def perform(self) -> None:
        """Work through it, for as long as the reply has room for another answer."""
        for kind, data in self._parts:
            if self._room() < _ANSWER_ROOM:
                return
            if kind == abi.QAIC_TRANS_PASSTHROUGH_TO_DEV:
                await self._passthrough(qaic.parse("accelemu_qaic_request", qaic.payload_of(data)))
            elif kind == abi.QAIC_TRANS_STATUS_TO_DEV:
                self._answer_status()
            elif kind == abi.QAIC_TRANS_TERMINATE_TO_DEV:
                await self._manager.terminate(qaic.parse("qaic_wire_terminate", data).handle)
                self._answer("qaic_wire_terminate_reply", abi.QAIC_TRANS_TERMINATE_FROM_DEV)
        if self._fifos and self._room() >= _ANSWER_ROOM:  # No command said what to activate.
            self._answer_activate(abi.ACCELEMU_QAIC_INVALID)

    async def _passthrough(self, request: Any) -> None:
        """Its answer goes ahead of those for the driver, which copies out none after a refusal."""
        handlers = {
            abi.ACCELEMU_QAIC_LOAD_CONSTANTS: self._load,
            abi.ACCELEMU_QAIC_LOAD_IMAGE: self._load,
            abi.ACCELEMU_QAIC_UNLOAD_CONSTANTS: self._unload,
            abi.ACCELEMU_QAIC_UNLOAD_IMAGE: self._unload,
            abi.ACCELEMU_QAIC_ACTIVATE: self._activate,
            abi.ACCELEMU_QAIC_DEACTIVATE: self._deactivate,
            abi.ACCELEMU_QAIC_STATUS: self._status,
            abi.ACCELEMU_QAIC_TERMINATE: self._terminate,
            abi.ACCELEMU_QAIC_RESOURCES: self._resources,
        }
        position = len(self.answers)
        reply = abi.accelemu_qaic_reply(command=(request.command + 1) % 2**32)
        try:
            if request.command not in handlers:
                raise Refusal(f"there is no command {request.command}")
            if self._qsm.strikes("refused-request"):
                raise Refusal("an injected failure", abi.ACCELEMU_QAIC_BUSY)
            tail = await handlers[request.command](request, reply)
        except Refusal as refusal:
            reply.status, tail = refusal.status, str(refusal).encode()
        payload = (bytes(reply) + tail)[: self._room() - sizeof("qaic_manage_trans_hdr")]
        self.answers.insert(
            position, qaic.passthrough(abi.QAIC_TRANS_PASSTHROUGH_FROM_DEV, payload)
        )

    async def _load(self, request: Any, reply: Any) -> bytes:
        pieces = self._lent(request.argument)
        reply.id = await self._manager.load(self._user, _KINDS[request.command], pieces)
        return b""

    async def _unload(self, request: Any, reply: Any) -> bytes:
        self._manager.unload(self._user, _KINDS[request.command], request.argument)
        return b""

    async def _activate(self, request: Any, reply: Any) -> bytes:
        if not self._fifos:
            raise Refusal("the message has no activate transaction to give the workload its FIFOs")
        wire = qaic.parse("qaic_wire_activate", self._fifos.popleft())
        fifos = Fifo(wire.req_q_addr, wire.req_q_size), Fifo(wire.rsp_q_addr, wire.rsp_q_size)
        try:
            workload = await self._manager.activate(
                self._user, request.argument, request.constants, *fifos
            )
        except Refusal as refusal:
            self._answer_activate(refusal.status)
            raise
        self.activated.append(workload)
        self._answer_activate(0, workload.dbc)
        reply.id = workload.dbc
        return b""

    async def _deactivate(self, request: Any, reply: Any) -> bytes:
        workload = self._manager.active(self._user, request.argument)
        if request.flags & abi.ACCELEMU_QAIC_IF_IDLE and not workload.bridge.idle:
            self._answer_deactivate(abi.ACCELEMU_QAIC_BUSY, workload.dbc)
            raise Refusal("\n".join(["it is busy", *workload.explain()]), abi.ACCELEMU_QAIC_BUSY)
        await self._manager.deactivate([workload], "deactivate")
        self._answer_deactivate(0, workload.dbc)
        return b""

    async def _status(self, request: Any, reply: Any) -> bytes:
        return self._manager.crashes.get(self._user, "").encode()

    async def _terminate(self, request: Any, reply: Any) -> bytes:
        for dbc in await self._manager.terminate(self._user):
            self._answer_deactivate(0, dbc)
        return b""

    async def _resources(self, request: Any, reply: Any) -> bytes:
        card = self._qsm.card
        resources = abi.accelemu_qaic_resources(
            nsps=card.config.nsps,
            free_nsps=len(card.free_nsps),
            dbcs=abi.QAIC_DBC_COUNT,
            free_dbcs=len(card.free_dbcs),
            ddr_bytes=card.memory.limit,
            free_ddr_bytes=card.memory.limit - card.memory.used,
            vtcm_bytes=card.profile.section(VtcmConfig).bytes,
            hvx_threads=card.profile.section(HvxConfig).threads,
            dma_field_bits=card.profile.section(DmaConfig).field_bits,
        )
        return bytes(resources)

    def _lent(self, tag: int) -> list[Bytes]:
        """The host memory of the DMA transaction with this tag."""
        step = sizeof("qaic_wire_addr_size_pair")
        for kind, data in self._parts:
            if kind == abi.QAIC_TRANS_DMA_XFER_TO_DEV:
                if qaic.parse("qaic_wire_dma_xfer", data).tag != tag:
                    continue
                starts = range(sizeof("qaic_wire_dma_xfer"), len(data), step)
                pairs = [qaic.parse("qaic_wire_addr_size_pair", data[at:]) for at in starts]
                try:
                    return [self._qsm.card.bus.iommu.view(pair.addr, pair.size) for pair in pairs]
                except BusError as error:
                    raise Refusal(str(error)) from None
        raise Refusal(f"the message has no DMA transaction with tag {tag}")

    def _answer_status(self) -> None:
        config, failed = self._qsm.config, self._qsm.strikes("refused-request")
        self._answer(
            "qaic_manage_trans_status_from_dev",
            abi.QAIC_TRANS_STATUS_FROM_DEV,
            abi.ACCELEMU_QAIC_BUSY if failed else 0,
            major=config.protocol_major,
            minor=config.protocol_minor,
            status_flags=abi.QAIC_WIRE_FLAG_CRC if config.crc else 0,
        )

    def _answer_activate(self, status: int, dbc: int = 0) -> None:
        kind = abi.QAIC_TRANS_ACTIVATE_FROM_DEV
        self._answer("qaic_manage_trans_activate_from_dev", kind, status, dbc_id=dbc)

    def _answer_deactivate(self, status: int, dbc: int) -> None:
        kind = abi.QAIC_TRANS_DEACTIVATE_FROM_DEV
        self._answer("qaic_wire_deactivate_reply", kind, status, dbc_id=dbc)

    def _answer(self, name: str, kind: int, status: int = 0, **fields: int) -> None:
        self.answers.append(qaic.transaction(name, kind, b"", status=status % 2**32, **fields))

    def _room(self) -> int:
        return MAX_MESSAGE - WIRE_HEADER - sum(map(len, self.answers))
