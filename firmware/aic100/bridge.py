"""A DMA bridge channel: the card's end of a pair of FIFOs in host memory (QAIC-24 to 26).

Requests are served strictly in order, one at a time. The real card may let later ones pass one
that is blocked; a client that works here does not depend on that. It also makes fences free.
"""

from typing import Any, NamedTuple

from accelemu.firmware.aic100.memory import WorkloadMemory
from accelemu.firmware.aic100.order import ChannelOrder
from accelemu.firmware.aic100.resources import Resources
from accelemu.firmware.aic100.semaphores import Semaphores
from accelemu.firmware.core import PageFault
from accelemu.firmware.engines.bandwidth import gbps
from accelemu.firmware.engines.engine import Origin
from accelemu.firmware.engines.operations import Operation
from accelemu.firmware.platform.iommu import BusError
from accelemu.firmware.sim import WaitQueue
from accelemu.uapi.clock import NS
from accelemu.uapi.qaic import REQUEST_SIZE, RESPONSE_SIZE, SemaphoreOp, parse
from accelemu.uapi.structs import Bytes, abi, overlay
from accelemu.uapi.trace.engine import Stall


class Fifo(NamedTuple):
    address: int
    size: int
    """In elements."""


class _Transfer(Operation):
    """What a trace says of a transfer. It is no tile command, so it is never bound or performed."""

    __slots__ = ()

    def __init__(self, name: str, size: int) -> None:
        self.name, self.ddr_bytes, self.scratch_top = name, size, 0


class Bridge:
    """It lasts as long as one activation, so its registers and semaphores start afresh."""

    def __init__(
        self, card: Resources, index: int, requests: Fifo, responses: Fifo, memory: WorkloadMemory
    ) -> None:
        self.semaphores = Semaphores(card.sim)
        self.doorbell_written = WaitQueue(card.sim)
        self.order: ChannelOrder | None = None
        if card.probe and card.sim.trace.probe:
            self.order = ChannelOrder(card.sim.trace.probe, card.probe, card.bus.name, index)
        self.served = 0
        self._card = card
        self._sim = card.sim
        self._index = index
        self._engine = card.dbc_engine(index)
        self._requests = requests
        self._responses = responses
        self._memory = memory
        self._req_head = self._req_tail = self._rsp_head = self._rsp_tail = 0
        self._host_moved = WaitQueue(card.sim)

    @property
    def idle(self) -> bool:
        return self._req_head == self._req_tail

    def read_register(self, offset: int) -> int:
        return {
            abi.QAIC_DBC_REQ_HEAD: self._req_head,
            abi.QAIC_DBC_REQ_TAIL: self._req_tail,
            abi.QAIC_DBC_RSP_HEAD: self._rsp_head,
            abi.QAIC_DBC_RSP_TAIL: self._rsp_tail,
        }.get(offset, 0)

    def write_register(self, offset: int, value: int) -> None:
        late: int | None = 0
        if offset == abi.QAIC_DBC_REQ_TAIL:
            self._req_tail = value % self._requests.size
            late = self._card.bus.doorbell_delay()
        elif offset == abi.QAIC_DBC_RSP_HEAD:
            if self.order:
                self.order.responses_read((value - self._rsp_head) % self._responses.size)
            self._rsp_head = value % self._responses.size
        if late is not None:
            self._host_moved.wake_all(late)

    async def serve(self) -> None:
        """Runs until it is killed. Raises `BusError` if the host takes the FIFOs away."""
        while True:
            while self.idle:
                await self._host_moved.wait(None)
            await self._sim.sleep(self._card.config.request_ns * NS)
            element = self._host(
                self._requests.address + self._req_head * REQUEST_SIZE, REQUEST_SIZE
            )
            request = parse("qaic_dbc_req", element.tobytes())
            status = await self._perform(request)
            self._req_head = (self._req_head + 1) % self._requests.size
            self.served += 1
            if request.cmd & abi.QAIC_DBC_RESPOND:
                await self._respond(request, status)

    async def _perform(self, request: Any) -> int:
        """A bad address spoils the status, but the steps after it still happen."""
        status, origin = 0, Origin(0, "", self._engine.name, self._sim.now)
        ops = [SemaphoreOp.from_word(word) for word in request.sem_cmd if word]
        await self._synchronise([op for op in ops if op.presync])
        try:
            await self._transfer(request, origin)
        except (PageFault, BusError):
            status = abi.QAIC_DBC_STATUS_BAD_ADDRESS
        await self._synchronise([op for op in ops if not op.presync])
        if request.db_attr & abi.QAIC_DBC_DOORBELL:
            width = 4 >> (request.db_attr & 3)
            try:
                self._memory.write(request.db_addr, request.db_data.to_bytes(4, "little")[:width])
            except PageFault:
                status = abi.QAIC_DBC_STATUS_BAD_ADDRESS
            if self.order:
                self.order.follow("doorbell", "channel")
            self.doorbell_written.wake_all()
        return status

    async def _synchronise(self, ops: list[SemaphoreOp]) -> None:
        for op in ops:
            start = self._sim.now
            await self.semaphores.perform(op)
            if self.order:
                self.order.semaphore("channel", op)
            if self._sim.trace.on and start < self._sim.now:
                who = (self._card.bus.name, self._engine.name)
                self._sim.trace.emit(Stall(*who, 0, "lock", f"semaphore {op.number}", start))

    async def _transfer(self, request: Any, origin: Origin) -> None:
        if not request.cmd & (abi.QAIC_DBC_INBOUND | abi.QAIC_DBC_OUTBOUND):
            return
        card, size = self._card, request.len
        inbound = request.cmd & abi.QAIC_DBC_INBOUND
        host, ours = (
            (request.src_addr, request.dest_addr)
            if inbound
            else (request.dest_addr, request.src_addr)
        )
        memory = self._memory.require(ours, size, "write" if inbound else "read")
        rate = gbps(card.config.pcie_gbps)
        demands = [(card.inbound if inbound else card.outbound, size, rate), (card.ddr, size, rate)]
        await self._engine.occupy(
            _Transfer("inbound" if inbound else "outbound", size), origin, 0, demands
        )
        theirs = self._host(host, size)
        target, source = (memory, theirs) if inbound else (theirs, memory)
        target[:] = source
        if self.order:
            self.order.transfer(target, source)

    async def _respond(self, request: Any, status: int) -> None:
        while (tail := (self._rsp_tail + 1) % self._responses.size) == self._rsp_head:
            await self._host_moved.wait("room in the response FIFO")
        element = self._host(
            self._responses.address + self._rsp_tail * RESPONSE_SIZE, RESPONSE_SIZE
        )
        response = overlay("qaic_dbc_rsp", element)
        response.req_id, response.status = request.req_id, status
        if self.order:
            self.order.respond()
        was_empty, self._rsp_tail = self._rsp_tail == self._rsp_head, tail
        if was_empty or request.cmd & abi.QAIC_DBC_FORCE_IRQ:
            self._card.bus.raise_irq(abi.QAIC_IRQ_DBC + self._index)

    def _host(self, address: int, size: int) -> Bytes:
        return self._card.bus.iommu.view(address, size)
