"""The two kinds of memory, and the rules that each has beside the one against races."""

import bisect
import functools
from collections.abc import Callable, Hashable
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
import numpy.typing as npt

from accelemu.firmware.engines.memory import Scratchpad
from accelemu.firmware.engines.region import Region
from accelemu.tools.check.clocks import Clock, join
from accelemu.tools.check.regions import RegionIndex, end_of, meet, shared_runs
from accelemu.tools.check.shadow import Cell, Event, Shadow, Touch
from accelemu.tools.check.wording import Reporter, short, where
from accelemu.uapi.probe import Line

if TYPE_CHECKING:
    from accelemu.tools.check.caches import CacheState

_CPU_LINE = 64

_Unwritten: TypeAlias = dict[tuple[Event, Region], Hashable]
"""Reads that found unwritten bytes, and the key of each one's finding."""


class Words:
    """For the polls on one memory: the rising values that each word was given, and their stamps."""

    def __init__(self) -> None:
        self._history: dict[int, tuple[list[int], list[Clock]]] = {}

    def store(self, offset: int, value: int, stamp: Clock, *, adds: bool = False) -> None:
        values, stamps = self._history.setdefault(offset, ([], []))
        if values and (value < values[-1] or (value == values[-1] and not adds)):
            del values[:], stamps[:]  # It has been reset, perhaps by a command or a raw mapping.
        values.append(value)
        stamps.append(join(stamps[-1], stamp) if adds and stamps else stamp)

    def reached(self, offset: int, value: int) -> Clock | None:
        values, stamps = self._history.get(offset, ([], []))
        at = bisect.bisect_left(values, value)
        return stamps[at] if at < len(stamps) else None

    def forget(self, region: Region) -> None:
        """It is overwritten by other means."""
        if self._history:
            for offset in [at for at in self._history if meet(region, Region(at, 4))]:
                del self._history[offset]


class ScratchpadState:
    """A scratchpad during one job.

    What an earlier job left there counts as never written, because it survives only if no other
    client happens to come between (VTCM-4).
    """

    def __init__(self, scratchpad: Scratchpad, reporter: Reporter) -> None:
        self.scratchpad = scratchpad
        self.name = scratchpad.name
        self._unwritten_reads: _Unwritten = {}
        self.shadow = Shadow(functools.partial(_race, reporter, self.name, self._unwritten_reads))
        self.words = Words()
        self.allotments: dict[Region, str] = {}
        self._reporter = reporter
        self._written = np.zeros(scratchpad.size, np.uint8)
        self._writer = "job"

    def vet(self, cell: Cell, event: Event, needed: list[Region]) -> None:
        """Of a read, only the bytes in `needed` must have been written."""
        if cell.writes:
            self._rows(cell.region)[...] = 1
        for part in needed:
            if not (rows := self._rows(part)).all():
                self._report_unwritten(Touch(event, cell.region, False), part, rows)
                return
        cell.vetted = True

    def forget_writes(self) -> None:
        """Another block has it now. Which blocks share a core is up to the dispatcher."""
        self._writer = "block"
        self._written.fill(0)
        for cell in self.shadow.cells():
            cell.vetted = False

    def allot(self, name: str, region: Region, own: Region | None) -> None:
        """It replaces those that it meets, except `own`, the range of the task that it is in."""
        if self.allotments.get(region) != name:
            kept = {
                old: text
                for old, text in self.allotments.items()
                if old == own or not meet(old, region)
            }
            self.allotments = kept | {region: name}

    def check_bounds(self, touch: Touch, allotments: dict[Region, str], own: Region | None) -> None:
        """It must stay in its task's range, `own`, and in any allotment that it starts in."""
        start, end = touch.region.address, end_of(touch.region)
        for home in allotments:
            low, high = home.address, home.address + home.row_bytes
            if (home == own or low <= start < high) and not low <= start <= end <= high:
                span = (max(start, high), end) if end > high else (start, min(end, low))
                hit = [
                    f"'{name}'"
                    for other, name in allotments.items()
                    if other != home and meet(other, touch.region)
                ]
                verb = "overwrites" if touch.writes else "reads"
                message = (
                    f"{where(self.name, span)} is outside '{allotments[home]}', which has "
                    f"{home.row_bytes:,} bytes from {low:#x}"
                    + (f"; it {verb} {' and '.join(hit)}" if hit else "")
                )
                self._reporter.report("out-of-range", message, [touch], memory=self.name, span=span)
                return

    def _rows(self, region: Region) -> npt.NDArray[np.uint8]:
        address, row_bytes, rows, stride = region
        return np.ndarray((rows, row_bytes), np.uint8, self._written, address, (stride, 1))

    def _report_unwritten(self, touch: Touch, needed: Region, rows: npt.NDArray[np.uint8]) -> None:
        flat = rows.reshape(-1)
        first, last = (
            needed.address + at // needed.row_bytes * needed.stride + at % needed.row_bytes
            for at in (int(flat.argmin()), flat.size - 1 - int(flat[::-1].argmin()))
        )
        span, size = (first, last + 1), flat.size - int(np.count_nonzero(flat))
        message = f"this {self._writer} has not written {where(self.name, span, size)}"
        self._unwritten_reads[touch.event, touch.region] = self._reporter.report(
            "unwritten-read", message, [touch], memory=self.name, span=span
        )


def _race(reporter: Reporter, name: str, unwritten: _Unwritten, first: Touch, then: Touch) -> None:
    """A read that overtook its write is one bug, and the same one under any timing."""
    if key := unwritten.pop((first.event, first.region), None):
        reporter.findings.withdraw(key)
    reporter.race(name, first, then)


class BufferState:
    """A buffer in system or card memory, for as long as it is allocated. It starts as zeros."""

    def __init__(
        self, name: str, size: int, reporter: Reporter, is_past: Callable[[Event], bool]
    ) -> None:
        self.name = name
        self.size = self.used = size
        """`used` leaves out the rest of the last page, if the user asked for less."""
        self.shadow = Shadow(lambda a, b: reporter.race(self.name, a, b), is_past)
        self.words = Words()
        self.caches: dict[object, CacheState] = {}
        """By running job, for those that have reached it through a device's data cache."""
        self.dirty_lines: Callable[[], npt.NDArray[Any]] | None = None
        """Set if the CPU has a cache over it that devices do not snoop."""
        self._reporter = reporter
        self._unseen: RegionIndex[Event] = RegionIndex()
        """Devices' writes since the CPU's cache last dropped them."""

    def describe(self, size: int, line: Line | None) -> None:
        self.used = size
        if line is not None:
            self.name += f" (made at {short(line)})"

    def overrun(self, touch: Touch) -> None:
        span = (max(touch.region.address, self.used), end_of(touch.region))
        message = f"{where(self.name, span)} is past the {self.used:,} bytes that it has"
        self._reporter.report("out-of-range", message, [touch], memory=self.name, span=span)

    # The CPU's cache.

    def device_touch(self, touch: Touch, dirty: npt.NDArray[Any]) -> None:
        """`dirty` numbers the lines that the CPU has written and not cleaned."""
        if touch.writes:
            self._unseen.put(touch.region, touch.event)
        if not dirty.size:
            return
        runs = shared_runs(touch.region, touch.region)
        firsts = dirty.searchsorted(runs[:, 0] // _CPU_LINE)
        lasts = dirty.searchsorted(-(-runs[:, 1] // _CPU_LINE))
        if not (hit := np.flatnonzero(firsts < lasts)).size:
            return
        start = max(int(dirty[firsts[hit[0]]]) * _CPU_LINE, int(runs[hit[0], 0]))
        end = min(int(dirty[lasts[hit[-1]] - 1] + 1) * _CPU_LINE, int(runs[hit[-1], 1]))
        writers = [
            each
            for each in self.shadow.touches(Region(start, end - start))
            if each.writes and each.event.site.job is None
        ]
        self._reporter.report(
            "stale-data",
            f"the host's writes to {where(self.name, (start, end))} are still in the CPU's cache",
            [*writers[-1:], touch],
            memory=self.name,
            span=(start, end),
            missing="a sync of the buffer for the device, after the host writes it",
        )

    def host_read(self, touch: Touch, seen: memoryview) -> None:
        for region, event in self._unseen.meeting(touch.region):
            if seen[event.slot] >= event.number:  # Otherwise it is a race, and reported as one.
                self._reporter.conflict(
                    "stale-data",
                    "the CPU's cache hides a device's write to",
                    self.name,
                    Touch(event, region, True),
                    touch,
                    "a sync of the buffer for the CPU, after the wait for the job",
                )

    def invalidate(self, start: int, end: int, seen: memoryview) -> None:
        """Only writes that the host has waited for are sure to be in memory by now."""
        start, end = start - start % _CPU_LINE, end + -end % _CPU_LINE
        old, self._unseen = self._unseen, RegionIndex()
        for region, event in old.values.items():
            waited = event.slot < len(seen) and seen[event.slot] >= event.number
            for part in _outside(region, start, end) if waited else [region]:
                self._unseen.put(part, event)


def _outside(region: Region, start: int, end: int) -> list[Region]:
    """What is left of `region` without a range. Of a strided one, only whole rows are."""
    address, row_bytes, rows, stride = region
    if rows == 1:
        after = max(end, address)
        parts = [
            Region(address, min(start - address, row_bytes)),
            Region(after, address + row_bytes - after),
        ]
        return [part for part in parts if part.row_bytes > 0]
    before = min((start - address - row_bytes) // stride + 1, rows)
    first = max(-((address - end) // stride), 0)
    kept = [(address, before), (address + first * stride, rows - first)]
    return [Region(at, row_bytes, count, stride * (count > 1)) for at, count in kept if count > 0]
