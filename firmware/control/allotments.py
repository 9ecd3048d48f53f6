"""The part of each scratchpad that a task has been given, where several share one job."""

from accelemu.firmware.core import Fault
from accelemu.uapi.cmd.tiles import SPACE_SHIFT


class Allotments:
    def __init__(self) -> None:
        self.ranges: dict[int, tuple[str, int, int]] = {}
        """By address space: the task's name, its first address and its size."""

    def confine(self, name: str, address: int, size: int) -> None:
        """Size 0 lifts the limit."""
        if size:
            self.ranges[address >> SPACE_SHIFT] = name, address, size
        else:
            self.ranges.pop(address >> SPACE_SHIFT, None)

    def require(self, scratchpad: str, address: int, size: int) -> None:
        name, start, available = self.ranges.get(address >> SPACE_SHIFT, ("", address, size))
        if address < start:
            raise Fault(f"{scratchpad} overflow: a layout starts below the range of '{name}'")
        if address + size > start + available:
            raise Fault(
                f"{scratchpad} overflow: a layout needs {address + size - start:,} bytes, and "
                f"'{name}' has {available:,}"
            )
