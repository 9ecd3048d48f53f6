"""SIMT execution: threads in warps on a few schedulers, which reach memory a line at a time.

The GPU's compute units and Ascend 950's vector cores both take their costs from here. Lanes are
numpy arrays and not tasks. The shared operations compute a whole tile, and this module says what
that tile costs. That depends on no value, so a timing-only run gives the same times.
"""

from typing import ClassVar

import attrs
import numpy as np
import numpy.typing as npt

from accelemu.firmware.engines.region import Region
from accelemu.firmware.profile import Section, figure
from accelemu.uapi.cmd.packets import DIVISIONS, TRANSCENDENTAL, Copy, Gather, Vector

_MAX_REGISTERS = 127
_SLOW = TRANSCENDENTAL | DIVISIONS
_SLOW_INSTRUCTIONS = 4
_WORD = 4


def instructions_of(op: int) -> int:
    """What one element of a vector operation takes. Special functions run at a quarter rate."""
    return _SLOW_INSTRUCTIONS if op in _SLOW else 1


def work_of(command: Copy | Gather | Vector) -> tuple[int, int]:
    """The elements that threads share out, and the instructions for each."""
    if isinstance(command, Vector):
        return command.rows * command.columns, instructions_of(command.op)
    return command.rows * -(-command.row_bytes // _WORD), 1


@attrs.frozen
class SimtConfig(Section):
    TABLE: ClassVar[str] = "simt"

    max_threads: int = figure(high=1 << 16)
    """Resident on one unit, or 0 for a part without SIMT."""
    warp: int = figure(low=1, high=1024, default=32)
    schedulers: int = figure(low=1, high=64, default=4)
    register_file_bytes: int = figure(low=1024, default=128 << 10)
    line_bytes: int = figure(low=4, high=4096, default=128)
    min_cache_bytes: int = figure(default=32 << 10)
    max_cache_bytes: int = figure(default=128 << 10)
    issue_cycles: float = figure(low=0.001, high=1e6, default=4.0)
    """For one instruction of one warp."""

    def registers(self, threads: int) -> int:
        """How many 32-bit registers each of `threads` threads has. They come in powers of two."""
        return min(self.register_file_bytes // 4 >> (threads - 1).bit_length(), _MAX_REGISTERS)

    def cache_bytes(self, unallocated: int) -> int:
        """The cache that is made of the local memory which a kernel leaves, or 0 if too little."""
        return min(unallocated, self.max_cache_bytes) if unallocated >= self.min_cache_bytes else 0

    def cycles(self, elements: int, threads: int, instructions: float = 1) -> float:
        """For `threads` threads to run `instructions` on each element. Idle lanes cost time too."""
        warps, trips = -(-threads // self.warp), -(-elements // threads)
        return -(-warps // self.schedulers) * trips * instructions * self.issue_cycles

    def fetched(self, region: Region) -> int:
        """The bytes of the lines that hold `region`."""
        line = self.line_bytes
        if region.stride == region.row_bytes:
            region = Region(region.address, region.size)
        if region.stride % line == 0 or region.rows == 1:  # Then every row lies alike.
            each = (region.address % line + region.row_bytes - 1) // line + 1
            shared = (region.rows - 1) * (region.stride == (each - 1) * line)
            return (region.rows * each - shared) * line
        starts = region.address + np.arange(region.rows) * region.stride
        firsts, lasts = starts // line, (starts + region.row_bytes - 1) // line
        return int((lasts - firsts + 1).sum() - (firsts[1:] == lasts[:-1]).sum()) * line

    def coalesced(self, addresses: npt.NDArray[np.int64], size: int) -> int:
        """The bytes of the lines that one warp touches, with `size` bytes at each address."""
        line = self.line_bytes
        firsts, lasts = addresses // line, (addresses + (size - 1)) // line
        return len({*firsts.tolist(), *lasts.tolist()}) * line

    def bank_turns(self, addresses: npt.NDArray[np.int64]) -> int:
        """Local memory has a bank for each lane, and a bank gives one word at a time."""
        return int(np.bincount(np.unique(addresses // _WORD) % self.warp).max())

    def gathered(self, table: Region, rows: int, cache_bytes: int) -> int:
        """The bytes fetched for rows at unknown places. A table that fits is fetched only once."""
        each = -(-table.row_bytes // self.line_bytes) * self.line_bytes
        whole = self.fetched(table)
        if whole <= cache_bytes:
            return min(rows * each, whole)
        return round(rows * each * (1 - cache_bytes / whole))
