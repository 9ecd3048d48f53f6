"""A context as the firmware keeps it: a channel, the CUs, and the chains that wait for a turn."""

from __future__ import annotations

from collections import deque
from typing import TYPE_CHECKING, Any

import attrs

from accelemu.firmware.platform.mailbox import Message
from accelemu.firmware.xdna.chain import SLOT_FORMATS, Slot
from accelemu.firmware.xdna.channel import Channel, Refusal, unpack
from accelemu.firmware.xdna.memory import ContextMemory
from accelemu.firmware.xdna.seam import Overlay, SavedState
from accelemu.uapi import abi
from accelemu.uapi.trace.queue import Doorbell

if TYPE_CHECKING:
    from accelemu.firmware.xdna.firmware import Firmware
    from accelemu.firmware.xdna.partition import Partition


@attrs.define(eq=False)
class Chain:
    """One run message, and how far it has got."""

    message: Message
    request: Any
    """Its `struct aie2_run_chain`."""
    slots: list[Slot] | None = None
    """None until it has been fetched."""
    index: int = 0
    started: bool = False
    resume_at: int = 0
    saved: SavedState | None = None


class Context:
    def __init__(self, firmware: Firmware, id_: int, partition: Partition, request: Any) -> None:
        """`request` is a `struct aie2_create_context`."""
        self.id = id_
        self.name = f"hwctx{request.label}"
        self.priority: int = request.priority
        self.partition = partition
        self.memory = ContextMemory(firmware.pasids, request.pasid)
        self.chains: deque[Chain] = deque()
        self.force_preempt = False
        self.counters = abi.aie2_context_counters()
        self.channel = Channel(firmware.bus, id_ + 1, firmware.config.ring_bytes, self._receive)
        self._firmware = firmware
        self._overlays: list[Overlay] = []
        self._no_overlay = Overlay(self.name, self.memory, None)

    def overlay(self, cu: int) -> Overlay:
        return self._overlays[cu] if cu < len(self._overlays) else self._no_overlay

    def _receive(self, message: Message) -> None:
        status = abi.AIE2_STATUS_SUCCESS
        try:
            if message.opcode in SLOT_FORMATS:
                self._queue(Chain(message, unpack("aie2_run_chain", message)))
                return
            if message.opcode == abi.MSG_OP_CONFIG_CU:
                self._configure(unpack("aie2_config_cu", message))
            elif message.opcode in (abi.MSG_OP_CONFIG_DEBUG_BO, abi.MSG_OP_SYNC_BO):
                unpack("aie2_debug_bo", message)  # This firmware has no debug output to put there.
            else:
                raise Refusal(abi.AIE2_STATUS_INVALID_COMMAND, f"no opcode {message.opcode:#x}")
        except Refusal as refusal:
            self._firmware.log.add(f"{self.name}: {refusal}")
            status = refusal.status
        self.channel.reply(message, abi.aie2_status(status=status))

    def _queue(self, chain: Chain) -> None:
        bus = self._firmware.bus
        if bus.sim.trace.on:
            bus.sim.trace.emit(Doorbell(bus.name, self.name, chain.request.entry))
        self.chains.append(chain)
        if len(self.chains) == 1:
            self.partition.enqueue(self)

    def _configure(self, request: Any) -> None:
        self._overlays = [
            Overlay(
                self.name,
                self.memory,
                (word & abi.AIE2_CU_ADDRESS_MASK) << abi.AIE2_HEAP_SHIFT,
                word >> abi.AIE2_CU_FUNCTION_SHIFT & 0xFF,
            )
            for word in list(request.cus)[: request.num_cus]
        ]
        self.partition.preload(self)
