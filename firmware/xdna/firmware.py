"""The XDNA device as the bus sees it: registers, doorbells, and the firmware's state.

Cutting the power loses everything but the clock, as a suspend does on silicon. That is also how a
firmware that has crashed comes back.
"""

from collections import Counter

import numpy as np

from accelemu.firmware.platform.bus import BusDevice
from accelemu.firmware.platform.mailbox import BadMessage, Message
from accelemu.firmware.platform.sva import PasidTable
from accelemu.firmware.platform.xdna import Geometry
from accelemu.firmware.profile import Profile
from accelemu.firmware.xdna.channel import Log
from accelemu.firmware.xdna.config import FirmwareConfig
from accelemu.firmware.xdna.context import Context
from accelemu.firmware.xdna.management import Management
from accelemu.firmware.xdna.partition import Partition
from accelemu.firmware.xdna.seam import Array
from accelemu.uapi import abi
from accelemu.uapi.clock import NS


class Firmware:
    log: Log

    def __init__(self, bus: BusDevice, pasids: PasidTable, profile: Profile, array: Array) -> None:
        self.bus = bus
        self.pasids = pasids
        self.array = array
        self.config = profile.section(FirmwareConfig)
        self.geometry = profile.section(Geometry)
        self.contexts: dict[int, Context] = {}
        self.partitions: list[Partition] = []
        self.time_quota = 0
        """Picoseconds for which a turn is safe from contexts of the same priority."""
        self.frame_preempt = True
        """Whether a turn can end between the commands of a chain."""
        self.error_request: Message | None = None
        self._management: Management | None = None
        self._boot_info = 0
        self._crashed = False
        self._clock_mhz = 0
        self._busy: Counter[int] = Counter()

    def read_register(self, offset: int) -> int:
        if offset >= abi.AIE2_REG_COLUMN_BUSY:
            column = offset - abi.AIE2_REG_COLUMN_BUSY
            now = sum(each.busy for each in self.partitions if column in each.columns)
            return int(self._busy[column] + now) // NS
        values = {abi.AIE2_REG_BOOT_INFO: self._boot_info, abi.AIE2_REG_H_CLOCK: self._clock_mhz}
        return values.get(offset, 0)

    def write_register(self, offset: int, value: int) -> None:
        if offset == abi.AIE2_REG_POWER:
            self.power_off()
            if value:
                self._boot()
        elif offset == abi.AIE2_REG_H_CLOCK and value:
            if self.bus.sim.faults.strike("failed-clock-change", self.bus.name):
                return
            self._clock_mhz = value
            self.array.set_clock(min(value, self.config.clock_limit_mhz))

    def doorbell(self, index: int, value: int) -> None:
        owner = self.contexts.get(index - 1) if index else self._management
        if owner is not None and not self._crashed:
            try:
                owner.channel.drain()
            except BadMessage as error:
                self.log.add(f"crashed on channel {index}: {error}")
                self.crash()

    def power_off(self) -> None:
        if self._management is None:
            return
        self.crash()
        for context in list(self.contexts.values()):
            self.destroy_context(context)
        self._management.channel.close()
        self.log.free()
        self.bus.vram.unmap(self._boot_info)
        self._management, self._boot_info = None, 0

    def crash(self) -> None:
        """Stop all work and answer nothing more, until the power is cycled."""
        self._crashed = True
        self.error_request = None
        if self._management:
            self._management.halt()
        for partition in self.partitions:
            partition.halt()

    @property
    def progress(self) -> object:
        working = not self._crashed and any(each.working for each in self.partitions)
        return self.bus.sim.now if working else None

    def explain(self, context: str) -> list[str]:
        if self._crashed:
            return ["the firmware has crashed"]
        found = (each for each in self.contexts.values() if each.name == context and each.chains)
        return [line for each in found for line in each.partition.explain(each)]

    def destroy_context(self, context: Context) -> None:
        del self.contexts[context.id]
        context.partition.remove(context)
        if not context.partition.contexts:
            self.partitions.remove(context.partition)
        context.channel.close()

    def add_busy_time(self, columns: range, time: int) -> None:
        for column in columns:
            self._busy[column] += time

    def report_dma_error(self, column: int) -> None:
        request, self.error_request = self.error_request, None
        if request and self._management:
            self._management.channel.reply(request, abi.aie2_async_event(column=column))

    def _boot(self) -> None:
        self._crashed, self.time_quota, self.frame_preempt = False, 0, True
        self.log = Log(self.bus)
        self._management = Management(self)
        info = abi.aie2_boot_info(
            management=self._management.channel.info,
            log=self.log.info,
            msix_id=self._management.channel.vector,
            protocol_major=self.config.protocol_major,
            protocol_minor=self.config.protocol_minor,
        )
        self._boot_info = self.bus.vram.map(np.frombuffer(bytes(info), np.uint8))
