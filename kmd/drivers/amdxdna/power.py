"""The clock (SOLVER-10), and runtime power management (XDNA-23).

Every ioctl that needs the firmware, and every job, holds the device awake. Suspending and resuming
happen under the device's lock, as does all other work on contexts.
"""

from __future__ import annotations

import contextlib
import errno
from typing import TYPE_CHECKING

from accelemu.firmware.sim import Timer
from accelemu.uapi import abi
from accelemu.uapi.clock import MS, US
from accelemu.uapi.trace.xdna import PowerState

if TYPE_CHECKING:
    from accelemu.kmd.drivers.amdxdna.device import AmdxdnaDevice


class Power:
    def __init__(self, device: AmdxdnaDevice) -> None:
        self.mode: int = abi.POWER_MODE_DEFAULT
        self.level = self.top_level = len(device.chip.h_clocks) - 1
        self.suspended = False
        """From the start of a suspend to the end of the resume."""
        self._device = device
        self._users = 0
        self._idle_timer = Timer(device.sim, self._idle_expired)

    def follow(self, default_level: int, mode: int | None = None) -> None:
        """Set the clock for the solver's level, in the present power mode or a new one."""
        mode = self.mode if mode is None else mode
        levels = {
            abi.POWER_MODE_DEFAULT: default_level,
            abi.POWER_MODE_LOW: 0,
            abi.POWER_MODE_MEDIUM: self.top_level // 2,
        }
        level = levels.get(mode, self.top_level)
        if level != self.level:
            self.set_level(level)
        self.mode = mode

    def set_level(self, level: int) -> None:
        bus, mhz = self._device.bus, self._device.chip.h_clocks[level]
        bus.write(abi.AIE2_REG_H_CLOCK, mhz)
        if bus.read(abi.AIE2_REG_H_CLOCK) != mhz:
            raise OSError(errno.EINVAL, f"the power controller refused {mhz} MHz")
        self.level = level
        self._trace(mhz)

    def get(self) -> None:
        """Keep the device from suspending. If it has already, `resume` it too."""
        self._users += 1
        self._idle_timer.cancel()

    def put(self) -> None:
        self._users -= 1
        delay = self._device.config.autosuspend_ms * MS
        if delay and not (self._users or self.suspended or self._device.dead):
            self._idle_timer.start(delay)

    async def resume(self) -> None:
        device = self._device
        if not self.suspended:
            return
        await device.sim.sleep(round(device.config.resume_us * US))
        try:
            device.management.start()
            await device.management.call(abi.MSG_OP_RESUME)
            await device.configure_firmware()
            for context in device.contexts():
                await context.link.open()
        except OSError as error:
            device.log(f"cannot resume: {error.strerror}")
            device.cut_power()
            raise
        self.suspended = False
        self._trace(device.chip.h_clocks[self.level])

    def _idle_expired(self) -> None:
        self._device.sim.spawn(f"the suspending of {self._device}", self._suspend)

    async def _suspend(self) -> None:
        device = self._device
        async with device.locked("a suspend"):
            if self._users or self.suspended or device.dead:
                return
            self.suspended = True
            for context in device.contexts():
                await context.link.close()
            with contextlib.suppress(OSError):
                await device.management.call(abi.MSG_OP_SUSPEND)
            device.cut_power()
            self._trace(0)

    def _trace(self, mhz: int) -> None:
        trace = self._device.sim.trace
        if trace.on:
            trace.emit(PowerState(self._device.name, self.level, mhz))
