"""The seam between XDNA's firmware and its tile array.

The firmware decides whose turn it is and charges for reconfiguration. The array runs control code
and computes. Only a partition's own task calls its `Tiles`, in this order:

    load, run, run, ..., clear            one context's turn
    load, run (stops), save, clear        a turn that ends at a preemption point
    load, restore, run (resumes), ...     and that context's next one

To abort a command the firmware kills that task, wherever it waits, and then calls `clear`. A
`Fault` from `load` or `run` ends the command in ERROR, and its message goes to the driver's log.
"""

from collections.abc import Callable
from typing import Protocol

import attrs

from accelemu.firmware.core import AddressSpace
from accelemu.firmware.platform.xdna import CORE_ROWS as CORE_ROWS
from accelemu.firmware.platform.xdna import ROWS as ROWS
from accelemu.firmware.platform.xdna import Geometry as Geometry
from accelemu.uapi.structs import Bytes


class HostMemory(AddressSpace, Protocol):
    """What one context can address: its file's heap, and the buffers that its process mapped."""

    def tail(self, address: int, access: str = "read") -> Bytes:
        """The bytes from `address` to the end of the heap chunk or the mapping that holds it."""


@attrs.frozen
class Overlay:
    """A CU's configuration. The firmware is told where it starts, but not how long it is."""

    context: str
    memory: HostMemory
    address: int | None
    """None if the context has no such CU, so that only no-ops can run."""
    function: int = 0


@attrs.frozen
class Command:
    """One run of control code. Its length is in its own header."""

    job: int
    """The scheduler's id, only to label trace events."""
    code: int
    buffers: tuple[int, ...]
    """The addresses that the control code's patch operations refer to by index."""


class SavedState(Protocol):
    @property
    def size(self) -> int:
        """Bytes, for the time that saving and restoring take."""

    def discard(self) -> None:
        """The command will never go on."""


class Tiles(Protocol):
    """The columns of one partition. They reach no other tiles, and no memory but the overlay's."""

    @property
    def position(self) -> int:
        """The index of the control code's operation that is running, for health reports."""

    def load(self, overlay: Overlay) -> int:
        """Configure cleared tiles, and return how many cores that programmed.

        An overlay in a foreign format programs none, and is no fault until a command needs it.
        """

    async def run(self, command: Command, start: int, stop: Callable[[], bool]) -> int | None:
        """Execute control code from operation `start`, and return None at its end.

        At a preemption point where `stop()` is true, return the operation to resume from instead.
        No-ops take no time here: the firmware charges what every command costs.
        """

    def save(self) -> SavedState:
        """What a command that stopped at a preemption point needs in order to go on."""

    def restore(self, saved: SavedState) -> None: ...

    def clear(self) -> None:
        """Stop every core and transfer, and wipe all that the last context left in the tiles."""

    def explain(self) -> list[str]:
        """Who, among the tiles, waits for what."""


class Array(Protocol):
    """All the columns of one device, and the DRAM bandwidth that they share."""

    def partition(self, start: int, width: int) -> Tiles:
        """Fence off columns that no live partition has. The firmware clears them when done."""

    def set_clock(self, mhz: float) -> None:
        """Run the tiles at this rate from now on. It is called before the first partition."""
