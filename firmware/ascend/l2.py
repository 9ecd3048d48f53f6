"""The way to GM that all cores share: an L2 in front of one HBM.

It models time only; the bytes stay in the buffers. Both levels serve transfers in order of arrival,
so a transfer's end is known at its start and costs one event, where a `Pool` would plan anew for
every start and end on 72 cores. The L2 drops its oldest lines first. A hit then changes nothing,
so a tile that is loaded again costs one look-up.
"""

import weakref
from collections import deque
from collections.abc import Iterator
from typing import Any

import numpy as np
import numpy.typing as npt

from accelemu.firmware.ascend.config import HbmConfig, L2Config
from accelemu.firmware.core import AddressSpace
from accelemu.firmware.engines.bandwidth import gbps
from accelemu.firmware.engines.region import Region

_WINDOW_BITS = 18
_WINDOW = 1 << _WINDOW_BITS
_REMEMBERED = 1 << 16
_DIRTY = 1


class Tags:
    """For each line of one address space, how many bytes had entered the L2 when it last did."""

    def __init__(self) -> None:
        self.seen: dict[tuple[Region, bool], tuple[int, float]] = {}
        """For a read or a write made before: its oldest line's stamp, and its stretch."""
        self._windows: dict[int, npt.NDArray[np.int64]] = {}

    def parts(self, lines: range | npt.NDArray[np.int64]) -> Iterator[tuple[Any, Any]]:
        """The arrays that hold the stamps of `lines`, which ascend, and an index into each."""
        first, last = int(lines[0]) >> _WINDOW_BITS, int(lines[-1]) >> _WINDOW_BITS
        if isinstance(lines, range):
            for window in range(first, last + 1):
                base = window << _WINDOW_BITS
                yield self._window(window), slice(max(lines.start - base, 0), lines.stop - base)
        elif first == last:
            yield self._window(first), lines & _WINDOW - 1
        else:
            windows = lines >> _WINDOW_BITS
            for window in np.unique(windows).tolist():
                yield self._window(window), lines[windows == window] & _WINDOW - 1

    def _window(self, number: int) -> npt.NDArray[np.int64]:
        if number not in self._windows:
            self._windows[number] = np.zeros(_WINDOW, np.int64)
        return self._windows[number]


class L2:
    def __init__(self, l2: L2Config, hbm: HbmConfig) -> None:
        self.read_bytes = self.missed_bytes = 0
        """All that was read, and the lines that HBM had to supply."""
        self._capacity, self._line = l2.bytes, l2.line_bytes
        self._rate, self._hbm_rate, self._write_cost = gbps(l2.gbps), gbps(hbm.gbps), hbm.write_cost
        self._free_at = [0.0, 0.0]
        """Reads and writes have a port each."""
        self._hbm_free_at = 0.0
        self._evicted = 0
        """Lines with stamps up to this have left. New ones get it plus the capacity."""
        self._dirty: deque[tuple[int, int]] = deque()
        self._tags: weakref.WeakKeyDictionary[AddressSpace, Tags] = weakref.WeakKeyDictionary()

    def tags(self, space: AddressSpace) -> Tags:
        return self._tags.setdefault(space, Tags())

    def transfer(
        self, tags: Tags | None, region: Region, write: bool, now: int
    ) -> tuple[int, float]:
        """When the shared levels will have served `region`, and how misalignment stretches it.

        Without `tags` it goes past the L2.
        """
        size = region.rows * region.row_bytes
        if tags is None:
            stretch, from_hbm = self._lines(region)[1], 0 if write else size
            to_hbm = size - from_hbm
        else:
            oldest, stretch = tags.seen.get((region, write), (0, 1.0))
            from_hbm = to_hbm = 0
            if oldest <= self._evicted + _DIRTY:
                stretch, from_hbm = self._fill(tags, region, write)
                while self._dirty and self._dirty[0][0] <= self._evicted:
                    to_hbm += self._dirty.popleft()[1]
        if not write:
            self.read_bytes += size
            self.missed_bytes += from_hbm
        end = self._free_at[write] = max(self._free_at[write], now) + size * stretch / self._rate
        if from_hbm or to_hbm:
            cost = (from_hbm * stretch + to_hbm * self._write_cost) / self._hbm_rate
            self._hbm_free_at = max(self._hbm_free_at, now) + cost
            end = max(end, self._hbm_free_at)
        return round(end), stretch

    def _fill(self, tags: Tags, region: Region, write: bool) -> tuple[float, int]:
        """Bring in the lines that are absent. Gives the stretch, and the bytes read from HBM."""
        lines, stretch = self._lines(region)
        oldest = stamp = self._evicted + self._capacity
        absent = dirtied = 0
        for stamps, index in tags.parts(lines):
            ours = stamps[index]
            renew = ours <= self._evicted + _DIRTY
            absent += int(np.count_nonzero(renew))
            if write:
                renew |= ours & _DIRTY == 0
                dirtied += int(np.count_nonzero(renew))
            ours[renew] = stamp | write
            stamps[index] = ours
            oldest = min(oldest, int(ours.min()))
        if dirtied:
            self._dirty.append((stamp, dirtied * self._line))
        self._evicted += absent * self._line
        if len(tags.seen) >= _REMEMBERED:
            tags.seen.clear()
        tags.seen[region, write] = oldest, stretch
        return stretch, 0 if write else absent * self._line

    def _lines(self, region: Region) -> tuple[range | npt.NDArray[np.int64], float]:
        """Its lines; and how many its rows touch, over how many aligned rows would."""
        address, row_bytes, rows, stride = region
        line = self._line
        if rows == 1 or stride <= row_bytes:
            lines = range(address // line, (address + region.span - 1) // line + 1)
            return lines, len(lines) / -(-region.span // line)
        needed = -(-row_bytes // line)
        starts = np.arange(address, address + rows * stride, stride)
        firsts = starts // line
        if not (address | stride) % line:
            return (firsts[:, None] + np.arange(needed)).ravel(), 1.0
        touched = firsts[:, None] + np.arange(needed + 1)
        touched = touched[touched <= ((starts + (row_bytes - 1)) // line)[:, None]]
        stretch = len(touched) / (rows * needed)
        return np.unique(touched) if stride - row_bytes < line else touched, stretch
