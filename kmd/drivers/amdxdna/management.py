"""Starts and stops the firmware, and makes the calls of its management channel (MBOX-5)."""

import contextlib
import errno
from collections.abc import Callable
from typing import Any

import numpy as np

from accelemu.firmware.platform.bus import ALL_ONES, BusDevice
from accelemu.firmware.platform.mailbox import BadMessage, Ring
from accelemu.firmware.sim import WaitQueue
from accelemu.kmd.drivers.amdxdna.mailbox import Channel
from accelemu.uapi import Struct, abi
from accelemu.uapi.clock import SEC, US
from accelemu.uapi.structs import overlay, sizeof

CALL_TIMEOUT = 5 * SEC
_SHIM_DMA_ERROR = 2 << 40 | 5 << 32 | 3 << 24 | 4 << 16 | 11
"""XRT's error code: class AIE, module shim, severity critical, driver AIE, number DMA."""


class Management:
    def __init__(self, bus: BusDevice, log: Callable[[str], None]) -> None:
        self.protocol = (0, 0)
        self.last_error = abi.amdxdna_async_error()
        self._bus = bus
        self._log = log
        self._channel: Channel | None = None
        self._firmware_log: Ring | None = None

    def start(self) -> None:
        bus = self._bus
        bus.write(abi.AIE2_REG_POWER, 1)
        address = bus.read(abi.AIE2_REG_BOOT_INFO)
        if address in (0, ALL_ONES):
            raise OSError(errno.ENODEV, "the firmware did not start")
        info = overlay("aie2_boot_info", bus.vram.view(address, sizeof("aie2_boot_info")))
        self.protocol = info.protocol_major, info.protocol_minor
        self._channel = Channel(bus, "management", info.management, info.msix_id, self._log)
        self._firmware_log = Ring(bus.vram, info.log)
        self._ask_for_errors()

    def stop(self) -> None:
        self._close_channel()
        self._bus.write(abi.AIE2_REG_POWER, 0)

    async def call(
        self, opcode: int, request: Struct | None = None, reply: str = "aie2_status"
    ) -> Any:
        """Send a message and return its answer, a `struct reply`."""
        sim, answers = self._bus.sim, []
        answered = WaitQueue(sim)

        def notify(answer: Any) -> None:
            answers.append(answer)
            answered.wake_all()

        if self._channel is None:
            raise OSError(errno.ENODEV, "the firmware's management channel is gone")
        await self._channel.send(opcode, request or abi.aie2_status(), notify, reply)
        what = f"message {opcode:#x}"
        if not await answered.wait(f"the firmware to answer {what}", sim.now + CALL_TIMEOUT):
            self._close_channel()
            self._log(f"the firmware did not answer {what}, so its management channel is closed")
            raise OSError(errno.ETIME, f"the firmware did not answer {what}")
        if answers[0] is None:
            raise OSError(errno.ENODEV, f"the firmware went away before it answered {what}")
        if status := answers[0].status:
            reason = "; ".join(self.read_log())
            raise OSError(errno.EINVAL, f"the firmware refused {what} with {status:#x}: {reason}")
        return answers[0]

    async def dump(self, opcode: int, size: int, kind: int = 0) -> bytes:
        """Lend the firmware a buffer to fill."""
        buffer = np.zeros(size, np.uint8)
        address = self._bus.iommu.map(buffer)
        try:
            await self.call(opcode, abi.aie2_dump(address=address, size=size, type=kind))
        finally:
            self._bus.iommu.unmap(address)
        return buffer.tobytes()

    def read_log(self, job: int = 0) -> list[str]:
        """What the firmware has to say about a job, or about none. Its other lines are logged."""
        lines = []
        with contextlib.suppress(BadMessage):
            while self._firmware_log and (message := self._firmware_log.read()):
                text = message.payload.rstrip(b"\0").decode(errors="replace")
                if message.id == job:
                    lines.append(text)
                else:
                    self._log(f"job {message.id}: {text}" if message.id else text)
        return lines

    def _close_channel(self) -> None:
        channel, self._channel = self._channel, None
        if channel:
            channel.stop()

    def _ask_for_errors(self) -> None:
        if self._channel:
            with contextlib.suppress(OSError):
                self._channel.post(
                    abi.MSG_OP_REGISTER_ASYNC_EVENT,
                    abi.aie2_status(),
                    self._record_error,
                    "aie2_async_event",
                )

    def _record_error(self, event: Any) -> None:
        if event is not None:
            self.last_error = abi.amdxdna_async_error(
                err_code=_SHIM_DMA_ERROR, ts_us=self._bus.sim.now // US, ex_err_code=event.column
            )
            self._ask_for_errors()
