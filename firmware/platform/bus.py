"""The wires between a driver and its device: registers, doorbells, interrupts and DMA.

A `BusDevice` is all that the two have in common, and only integers and memory cross it. A register
access takes effect at once. Doorbells and interrupts arrive later, and are plain calls rather than
tasks. An interrupt raised while the last is on its way merges with it, so handlers must drain.
"""

from collections import deque
from collections.abc import Callable
from typing import Any, Protocol

import attrs
import numpy as np

from accelemu.firmware.platform.iommu import Aperture, IommuDomain
from accelemu.firmware.profile import Section, figure
from accelemu.firmware.sim import Simulator, Timer
from accelemu.firmware.sim.hangs import Inspectable
from accelemu.uapi.clock import NS
from accelemu.uapi.structs import Bytes
from accelemu.uapi.syscalls import PAGE_SIZE

ALL_ONES = 2**64 - 1
"""What every register of an absent device reads as."""


@attrs.frozen
class BusConfig(Section):
    TABLE = "bus"
    doorbell_ns: int = figure(default=500)


class Endpoint(Inspectable, Protocol):
    """The device's end of the bus."""

    def read_register(self, offset: int) -> int: ...

    def write_register(self, offset: int, value: int) -> None: ...

    def doorbell(self, index: int, value: int) -> None: ...

    def power_off(self) -> None:
        """Stop all work, for good."""

    def crash(self) -> None:
        """Fail as its firmware would after a bug of its own."""


class BusDevice:
    """One device as the bus sees it, like Linux's `pci_dev`.

    `power_on` builds the hardware when the driver enables it. The latency is in picoseconds.
    """

    def __init__(
        self,
        sim: Simulator,
        config: BusConfig,
        interrupt_latency: int,
        power_on: Callable[["BusDevice"], Endpoint],
    ) -> None:
        self.sim = sim
        self.name = ""
        self.iommu = IommuDomain()
        self.vram = Aperture("VRAM", PAGE_SIZE)
        self.endpoint: Endpoint | None = None
        """None until it is enabled, and once it is gone."""
        self._power_on = power_on
        self._on_remove: Callable[[], object] = lambda: None
        self._doorbell_latency = config.doorbell_ns * NS
        self._doorbells_held_until = 0
        self._doorbells: deque[tuple[int, int, int]] = deque()
        """Those on their way: when each arrives, its index and its value."""
        self.interrupt_latency = interrupt_latency
        self._interrupts: dict[int, Timer] = {}

    # The driver's side.

    def enable(self, name: str, on_remove: Callable[[], object]) -> None:
        """Start the device. `name` labels its trace events, and `on_remove` reports an unplug."""
        self.name, self._on_remove = name, on_remove
        self.endpoint = self._power_on(self)
        self.sim.hangs.devices[name] = self.endpoint
        self.sim.faults.actions["unplug", name] = self.unplug
        self.sim.faults.actions["firmware-crash", name] = self._crash

    def read(self, offset: int) -> int:
        return self.endpoint.read_register(offset) if self.endpoint else ALL_ONES

    def write(self, offset: int, value: int) -> None:
        if self.endpoint:
            self.endpoint.write_register(offset, value)

    def ring(self, index: int, value: int) -> None:
        delay = self._doorbell_latency
        if self.sim.faults.armed or self._doorbells_held_until:
            if (late := self.doorbell_delay()) is None:
                return
            delay += late
        due = self.sim.now + delay
        if not self._doorbells or self._doorbells[-1][0] != due:  # A burst shares one timer.
            self.sim.call_later(delay, self._deliver)
        self._doorbells.append((due, index, value))

    def doorbell_delay(self) -> int | None:
        """What injected faults add to a doorbell, or None if it is lost. They stay in order."""
        now, faults = self.sim.now, self.sim.faults
        if late := faults.delay("late-doorbell", self.name):
            self._doorbells_held_until = max(self._doorbells_held_until, now + late)
        if faults.strike("lost-doorbell", self.name):
            return None
        return max(self._doorbells_held_until - now, 0)

    def doorbell_page(self, index: int) -> Bytes:
        """A page for userspace to map. A store to it rings with its first 64 bits."""
        page = np.zeros(PAGE_SIZE, np.uint8)
        word = page.view(np.uint64)
        trapped = page.view(_TrappedMemory)
        trapped.on_store = lambda: self.ring(index, int(word[0]))
        return trapped

    def request_irq(self, vector: int, handler: Callable[[], object]) -> None:
        self._interrupts[vector] = Timer(self.sim, handler)

    def disable(self) -> None:
        """Cut the device off, so that it does no more DMA and raises no more interrupts."""
        endpoint, self.endpoint = self.endpoint, None
        if endpoint:
            endpoint.power_off()
        for timer in self._interrupts.values():
            timer.cancel()

    # The device's side.

    def raise_irq(self, vector: int) -> None:
        timer = self._interrupts.get(vector)
        if timer is not None and not timer.pending:
            faults, delay = self.sim.faults, self.interrupt_latency
            if faults.armed:
                delay += faults.delay("late-irq", self.name)
                if faults.strike("lost-irq", self.name):
                    return
            timer.start(delay)

    def unplug(self) -> None:
        """Pull the device out, with no warning to its driver."""
        self.disable()
        self._on_remove()

    def _crash(self) -> None:
        if self.endpoint:
            self.endpoint.crash()

    def _deliver(self) -> None:
        while self._doorbells and self._doorbells[0][0] <= self.sim.now:
            _, index, value = self._doorbells.popleft()
            if self.endpoint:
                self.endpoint.doorbell(index, value)


class _TrappedMemory(np.ndarray[Any, Any]):
    """Reports item assignments, also through its slices and views, as hardware sees a store."""

    on_store: Callable[[], object] | None

    def __array_finalize__(self, source: Any) -> None:
        self.on_store = getattr(source, "on_store", None) if self.base is not None else None

    def __setitem__(self, key: Any, value: Any) -> None:
        super().__setitem__(key, value)
        if self.on_store:
            self.on_store()
