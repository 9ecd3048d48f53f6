"""A context's half in the firmware, which a suspend or a recovery destroys and builds again."""

from __future__ import annotations

import contextlib
import errno
from typing import TYPE_CHECKING

from accelemu.firmware.platform.xdna import Feature
from accelemu.kmd.drivers.amdxdna.heap import CHUNK
from accelemu.kmd.drivers.amdxdna.mailbox import Channel
from accelemu.uapi import Struct, abi

if TYPE_CHECKING:
    from accelemu.kmd.drivers.amdxdna.context import HwContext

_PRIORITIES = {
    abi.AMDXDNA_QOS_REALTIME_PRIORITY: abi.AIE2_PRIORITY_REALTIME,
    abi.AMDXDNA_QOS_NORMAL_PRIORITY: abi.AIE2_PRIORITY_NORMAL,
    abi.AMDXDNA_QOS_LOW_PRIORITY: abi.AIE2_PRIORITY_LOW,
}


class FirmwareLink:
    """Its coroutines need the device's lock."""

    def __init__(self, context: HwContext) -> None:
        self.id = 0
        self.channel: Channel | None = None
        """None while the firmware has no such context."""
        self.cus: Struct | None = None
        self.priority: int = abi.AIE2_PRIORITY_HIGH
        if Feature.PREEMPT in context.device.features:  # XDNA-35
            self.priority = _PRIORITIES.get(context.qos.priority, self.priority)
        self._context = context
        self._device = context.device
        self._call = context.device.management.call
        self._chunks = 0

    async def open(self) -> None:
        """Create it, and replay the heap and the CUs. After a failure none of that is left."""
        context, device = self._context, self._device
        request = abi.aie2_create_context(
            aie_type=1,
            start_col=context.start,
            num_col=context.width,
            num_unused_col=context.width - context.asked_width,
            num_queue_pairs=1,
            pasid=context.file.pasid,
            label=context.number,
            priority=self.priority,
        )
        reply = await self._call(abi.MSG_OP_CREATE_CONTEXT, request, "aie2_create_context_reply")
        self.id, self._chunks = reply.context_id, 0
        try:
            self.channel = Channel(
                device.bus, context.name, reply.pairs[0], reply.msix_id, device.log
            )
            if device.force_preempt and Feature.PREEMPT in device.features:
                setting = abi.aie2_setting(key=abi.AIE2_CONFIG_FORCE_PREEMPT, value=self.id)
                await self._call(abi.MSG_OP_SET_RUNTIME_CONFIG, setting)
            await self.map_heap(context.file.heap.reach)
            if self.cus:
                self.configure(self.cus)
        except OSError:
            await self._destroy()
            self.drop()
            raise

    async def close(self) -> None:
        await self.stop()
        self.drop()

    async def stop(self) -> None:
        """Have the firmware end its work. The messages for that stay pending until `drop`."""
        if self.channel:
            await self._destroy()

    def drop(self) -> None:
        """Stop the channel, which aborts whatever was sent on it (MBOX-4)."""
        channel, self.channel = self.channel, None
        if channel:
            channel.stop()

    async def map_heap(self, parts: int) -> None:
        for address in self._context.file.heap.chunks(parts)[self._chunks :]:
            request = abi.aie2_host_buffer(
                context_id=self.id,
                address_low=address & 0xFFFFFFFF,
                address_high=address >> 32,
                size_low=CHUNK,
            )
            first = not self._chunks
            await self._call(
                abi.MSG_OP_MAP_HOST_BUFFER if first else abi.MSG_OP_ADD_HOST_BUFFER, request
            )
            self._chunks += 1

    def configure(self, cus: Struct) -> None:
        """Send the CUs, and ignore the answer (XDNA-20)."""
        if self.channel is None:
            raise OSError(errno.ENODEV, f"the firmware has lost {self._context.name}")
        self.channel.post(abi.MSG_OP_CONFIG_CU, cus, lambda _: None)
        self.cus = cus

    async def health(self) -> Struct | None:
        """What a command that timed out is to report, if the firmware can say."""
        if self.channel and Feature.HEALTH_REPORT in self._device.features:
            with contextlib.suppress(OSError):
                request = abi.aie2_context_id(context_id=self.id)
                reply = await self._call(abi.MSG_OP_GET_APP_HEALTH, request, "aie2_health_reply")
                report: Struct = abi.amdxdna_ctx_health(version=1, txn_op_idx=reply.txn_op_idx)
                return report
        return None

    async def _destroy(self) -> None:
        try:
            await self._call(abi.MSG_OP_DESTROY_CONTEXT, abi.aie2_context_id(context_id=self.id))
        except OSError as error:
            self._device.log(f"cannot destroy {self._context.name}: {error.strerror}")
