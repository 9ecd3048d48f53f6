"""The driver's end of `accelemu_fw.h`: one function for each thing that it asks of the firmware.

While the device is rebooting or gone, commands are dropped. The driver's own tables are the truth,
and it opens everything in them again after a reset.
"""

from collections.abc import Iterator
from typing import Any

import attrs
import numpy as np

from accelemu.firmware.platform.bus import ALL_ONES, BusDevice
from accelemu.uapi.structs import abi, ffi, overlay, sizeof


@attrs.frozen
class Report:
    """What the firmware says of a context. `busy` is in picoseconds."""

    busy: int = 0
    job_id: int = 0
    fault_address: int = 0
    fault_access: int = 0
    text: str = ""


class Mailbox:
    def __init__(self, bus: BusDevice) -> None:
        self.online = True
        self._bus = bus
        memory = np.zeros(sizeof("accelemu_fw_mailbox"), np.uint8)
        self._box: Any = overlay("accelemu_fw_mailbox", memory)
        bus.write(abi.ACCELEMU_FW_REG_MAILBOX, bus.iommu.map(memory))

    @property
    def crashed(self) -> bool:
        return self._bus.read(abi.ACCELEMU_FW_REG_CRASHED) == 1

    def command(self, command: int, index: int = 0, **fields: object) -> bool:
        """False if the firmware is not there to hear it."""
        if not self.online or self.crashed:
            return False
        self._box.index = index
        for name, value in fields.items():
            setattr(self._box, name, value)
        self._bus.write(abi.ACCELEMU_FW_REG_COMMAND, command)
        return True

    def ring_kinds(self) -> list[str]:
        kinds: list[str] = []
        while self.command(abi.ACCELEMU_FW_KIND_QUERY, len(kinds)) and (name := self._text()):
            kinds.append(name)
        return kinds

    def report(self, context: int) -> Report:
        if not self.command(abi.ACCELEMU_FW_CONTEXT_REPORT, context):
            return Report()
        got = self._box.report
        return Report(got.busy_ps, got.job_id, got.fault_address, got.fault_access, self._text())

    def stalled(self, context: int) -> int:
        """How long its job has held a slot and made no progress, as far as these calls can tell."""
        sent = self.command(abi.ACCELEMU_FW_CONTEXT_PROBE, context)
        return int(self._box.stalled_ps) if sent else 0

    def invalidate_tlb(self, root: int) -> bool:
        """False if the device may still hold old translations."""
        sent = self.command(abi.ACCELEMU_FW_TLB_INVALIDATE, address=root)
        return not (sent and self._box.failed)

    def events(self) -> Iterator[tuple[int, int]]:
        """Take each waiting event, as its type and its index."""
        while (event := self._bus.read(abi.ACCELEMU_FW_REG_EVENT)) not in (0, ALL_ONES):
            yield event >> 32, event & 0xFFFFFFFF

    def _text(self) -> str:
        return str(ffi.string(self._box.text).decode(errors="replace"))
