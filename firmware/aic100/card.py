"""The card as the bus sees it: registers in, interrupts and DMA out."""

from collections.abc import Iterator

from accelemu.firmware.aic100.qsm import Qsm
from accelemu.firmware.aic100.resources import Resources
from accelemu.firmware.aic100.workload import Workload
from accelemu.firmware.control.unit import BootOptions
from accelemu.firmware.core import Fault
from accelemu.firmware.platform.bus import BusDevice
from accelemu.firmware.profile import Profile
from accelemu.uapi.structs import abi


class Card:
    """A `bus.Endpoint`. The registers of a DBC that has no workload read as 0."""

    def __init__(
        self, bus: BusDevice, profile: Profile, options: BootOptions, job_ids: Iterator[int]
    ) -> None:
        self.resources = Resources(bus, profile, options, job_ids)
        self.qsm = Qsm(self.resources)
        self.workloads: dict[int, Workload] = self.qsm.manager.workloads

    def read_register(self, offset: int) -> int:
        if offset == abi.QAIC_REG_EVENT:
            return self.resources.events.popleft() if self.resources.events else 0
        dbc, register = divmod(offset - abi.QAIC_DBC_BASE, abi.QAIC_DBC_STRIDE)
        return self.workloads[dbc].bridge.read_register(register) if dbc in self.workloads else 0

    def write_register(self, offset: int, value: int) -> None:
        dbc, register = divmod(offset - abi.QAIC_DBC_BASE, abi.QAIC_DBC_STRIDE)
        if offset == abi.QAIC_REG_SEND:
            self.qsm.receive(value)
        elif dbc in self.workloads:
            self.workloads[dbc].bridge.write_register(register, value)

    def doorbell(self, index: int, value: int) -> None:
        """It has none on the bus: a write to a tail register is enough."""

    def power_off(self) -> None:
        self.qsm.power_off()

    @property
    def progress(self) -> object:
        return [workload.progress for workload in self.workloads.values()]

    def explain(self, context: str) -> list[str]:
        found = (each for each in self.workloads.values() if each.name == context)
        return [line for each in found for line in each.explain()]

    def crash(self, dbc: int | None = None) -> None:
        """Crash every running workload, or that on `dbc`, as a watchdog or an ECC error would."""
        for workload in list(self.workloads.values()):
            if workload.running and dbc in (None, workload.dbc):
                workload.crash(Fault("an injected crash"))
