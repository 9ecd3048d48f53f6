"""The firmware's management task, which serves the one channel that belongs to no context.

It checks the driver's requests as if it did not trust them: a solver with a bug cannot make two
partitions overlap.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from accelemu.firmware.platform.iommu import BusError
from accelemu.firmware.platform.mailbox import Message
from accelemu.firmware.platform.xdna import CORE_ROWS, ROWS
from accelemu.firmware.sim import WaitQueue
from accelemu.firmware.xdna.channel import Channel, Refusal, unpack
from accelemu.firmware.xdna.context import Context
from accelemu.firmware.xdna.partition import Partition
from accelemu.uapi import Struct, abi
from accelemu.uapi.clock import US
from accelemu.uapi.cmd.aie import Place
from accelemu.uapi.structs import sizeof

if TYPE_CHECKING:
    from accelemu.firmware.xdna.firmware import Firmware

_BAD: int = abi.AIE2_STATUS_INVALID_PARAM


class Management:
    def __init__(self, firmware: Firmware) -> None:
        self._firmware = firmware
        self._sim = firmware.bus.sim
        self._inbox: deque[Message] = deque()
        self._work = WaitQueue(self._sim)
        self.channel = Channel(firmware.bus, 0, firmware.config.ring_bytes, self._receive)
        self._handlers: dict[int, Callable[[Message], Struct | None]] = {
            abi.MSG_OP_CREATE_CONTEXT: self._create_context,
            abi.MSG_OP_DESTROY_CONTEXT: self._destroy_context,
            abi.MSG_OP_MAP_HOST_BUFFER: self._add_heap_chunk,
            abi.MSG_OP_ADD_HOST_BUFFER: self._add_heap_chunk,
            abi.MSG_OP_GET_APP_HEALTH: self._health,
            abi.MSG_OP_SET_RUNTIME_CONFIG: self._set,
            abi.MSG_OP_UPDATE_PROPERTY: self._set,
            abi.MSG_OP_GET_FIRMWARE_VERSION: self._firmware_version,
            abi.MSG_OP_QUERY_AIE_VERSION: self._array_version,
            abi.MSG_OP_QUERY_AIE_TILE_INFO: self._tile_info,
            abi.MSG_OP_QUERY_COL_STATUS: self._column_status,
            abi.MSG_OP_GET_TELEMETRY: self._telemetry,
            abi.MSG_OP_SUSPEND: lambda _: None,  # It keeps nothing across a loss of power.
            abi.MSG_OP_RESUME: lambda _: None,
        }
        self._task = self._sim.spawn(f"the firmware of {firmware.bus.name}", self._main)

    def halt(self) -> None:
        self._sim.kill(self._task)

    def _receive(self, message: Message) -> None:
        if message.opcode == abi.MSG_OP_REGISTER_ASYNC_EVENT:
            self._firmware.error_request = message
        else:
            self._inbox.append(message)
            self._work.wake_all()

    async def _main(self) -> None:
        config = self._firmware.config
        while True:
            while not self._inbox:
                await self._work.wait(None)
            message = self._inbox.popleft()
            creates = message.opcode == abi.MSG_OP_CREATE_CONTEXT
            await self._sim.sleep(
                round((config.create_context_us if creates else config.message_us) * US)
            )
            self.channel.reply(message, self._serve(message))

    def _serve(self, message: Message) -> Struct:
        dev = self._firmware.bus.name
        try:
            if message.opcode not in self._handlers:
                raise Refusal(abi.AIE2_STATUS_INVALID_COMMAND, f"no opcode {message.opcode:#x}")
            if self._sim.faults.strike("refused-request", dev, opcode=message.opcode):
                raise Refusal(abi.AIE2_STATUS_NO_RESOURCE, "an injected failure")
            reply: Struct = self._handlers[message.opcode](message) or abi.aie2_status()
        except Refusal as refusal:
            self._firmware.log.add(str(refusal))
            reply = abi.aie2_status(status=refusal.status)
        return reply

    def _context(self, id_: int) -> Context:
        if id_ not in self._firmware.contexts:
            raise Refusal(_BAD, f"no context {id_}")
        return self._firmware.contexts[id_]

    def _create_context(self, message: Message) -> Struct | None:
        firmware, request = self._firmware, unpack("aie2_create_context", message)
        free = set(range(firmware.config.contexts)) - firmware.contexts.keys()
        if not free:
            raise Refusal(abi.AIE2_STATUS_NO_RESOURCE, "every context slot is taken")
        partition = self._partition(range(request.start_col, request.start_col + request.num_col))
        context = firmware.contexts[min(free)] = Context(firmware, min(free), partition, request)
        partition.add(context)
        reply: Struct = abi.aie2_create_context_reply(
            context_id=context.id,
            msix_id=context.channel.vector,
            num_queue_pairs=1,
            pairs=[context.channel.info],
        )
        return reply

    def _partition(self, columns: range) -> Partition:
        firmware = self._firmware
        if not columns or columns.stop > firmware.geometry.columns:
            raise Refusal(_BAD, f"there are no {len(columns)} columns from {columns.start}")
        for partition in firmware.partitions:
            if partition.columns == columns:
                return partition
            if set(partition.columns) & set(columns):
                raise Refusal(abi.AIE2_STATUS_BUSY, f"the columns overlap {partition.name}")
        firmware.partitions.append(Partition(firmware, columns.start, len(columns)))
        return firmware.partitions[-1]

    def _destroy_context(self, message: Message) -> None:
        self._firmware.destroy_context(self._context(unpack("aie2_context_id", message).context_id))

    def _add_heap_chunk(self, message: Message) -> None:
        request = unpack("aie2_host_buffer", message)
        heap = self._context(request.context_id).memory.heap
        address = request.address_low | request.address_high << 32
        first = message.opcode == abi.MSG_OP_MAP_HOST_BUFFER
        if (request.size_low, request.size_high) != (abi.AIE2_HEAP_CHUNK, 0) or first == bool(heap):
            raise Refusal(_BAD, "a heap is mapped once, and then extended, 64 MiB at a time")
        if self._firmware.config.aligned_heap and address % abi.AIE2_HEAP_CHUNK:
            raise Refusal(_BAD, f"the heap is mapped at {address:#x}, not on a 64 MiB boundary")
        heap.append(address)

    def _health(self, message: Message) -> Struct | None:
        context = self._context(unpack("aie2_context_id", message).context_id)
        reply: Struct = abi.aie2_health_reply(txn_op_idx=context.partition.position(context))
        return reply

    def _set(self, message: Message) -> None:
        setting = unpack("aie2_setting", message)
        if setting.key == abi.AIE2_PROPERTY_TIME_QUOTA_US:
            self._firmware.time_quota = setting.value * US
        elif setting.key == abi.AIE2_CONFIG_FORCE_PREEMPT:
            self._context(setting.value).force_preempt = True
        elif setting.key == abi.AIE2_CONFIG_NO_FRAME_PREEMPT:
            self._firmware.frame_preempt = not setting.value
        else:
            raise Refusal(_BAD, f"no setting {setting.key}")

    def _firmware_version(self, message: Message) -> Struct | None:
        config = self._firmware.config
        reply: Struct = abi.aie2_version_reply(
            major=1, patch=config.protocol_major, build=config.protocol_minor
        )
        return reply

    def _array_version(self, message: Message) -> Struct | None:
        reply: Struct = abi.aie2_version_reply(major=1, minor=1)
        return reply

    def _tile_info(self, message: Message) -> Struct | None:
        rows = [2, 1, 0]
        capacities = [Place(0, row).capacity for row in rows]
        reply: Struct = abi.aie2_tile_info_reply(
            col_size=sizeof("aie2_column_status"),
            cols=self._firmware.geometry.columns,
            rows=ROWS,
            row_count=[CORE_ROWS, 1, 1],
            row_start=rows,
            dma_channels=[each.channels for each in capacities],
            locks=[each.locks for each in capacities],
        )
        return reply

    def _column_status(self, message: Message) -> None:
        columns = [abi.aie2_column_status() for _ in range(self._firmware.geometry.columns)]
        for partition in self._firmware.partitions:
            for column in partition.columns:
                columns[column].contexts = len(partition.contexts)
                columns[column].running = partition.running is not None
        self._dump(message, columns)

    def _telemetry(self, message: Message) -> None:
        slots = [abi.aie2_context_counters() for _ in range(self._firmware.config.contexts)]
        for context in self._firmware.contexts.values():
            slots[context.id] = context.counters
        self._dump(message, slots)

    def _dump(self, message: Message, records: list[Struct]) -> None:
        request = unpack("aie2_dump", message)
        data = np.frombuffer(b"".join(map(bytes, records))[: request.size], np.uint8)
        try:
            self._firmware.bus.iommu.view(request.address, len(data))[:] = data
        except BusError as error:
            raise Refusal(abi.AIE2_STATUS_DMA_ERROR, str(error)) from None
