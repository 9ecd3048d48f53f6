"""Race detection in one memory: for each distinct region, its last writer and its last readers.

Kernels go over the same few regions again and again. So geometry is done once, when a region is
first seen and is linked to those that it meets. From then on an access costs one look-up and a
comparison of clocks for each link, however many rows it has.
"""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

from accelemu.firmware.engines.region import Region
from accelemu.tools.check.regions import RegionIndex, covers

if TYPE_CHECKING:
    from accelemu.tools.check.job import JobRecord

_FIRST_SWEEP = 256
_NONE: frozenset["Cell"] = frozenset()
"""Shared, since most cells cover none and there may be millions."""


class Site(NamedTuple):
    """Where a command came from."""

    order: int
    """Commands are numbered as they are issued."""
    job: "JobRecord | None"
    """None on the host."""
    thread: str
    at: Any
    """A packet, a line of Python, or None."""
    label: str


class Event(NamedTuple):
    """One step of one agent, which may touch several regions."""

    slot: int
    number: int
    agent: str
    what: str
    site: Site


class Touch(NamedTuple):
    event: Event
    region: Region
    writes: bool


OnRace: TypeAlias = Callable[[Touch, Touch], None]


class Cell:
    """The reads of one region, or its writes."""

    __slots__ = ("covered", "events", "region", "rivals", "vetted", "writes")

    def __init__(self, region: Region, writes: bool) -> None:
        self.region = region
        self.writes = writes
        self.events: dict[int, Event] = {}
        """The latest of each slot."""
        self.rivals: list[Cell] = []
        """Those that it meets, where one of the two writes. A cell of writes is its own rival."""
        self.covered: set[Cell] | frozenset[Cell] = _NONE
        """Other rivals whose past a write here makes redundant, if it follows it."""
        self.vetted = False
        """For the memory: whether it is in the shadow, and past the checks that are done once."""

    def cover(self, rival: "Cell") -> None:
        if isinstance(self.covered, set):
            self.covered.add(rival)
        else:
            self.covered = {rival}


class Shadow:
    def __init__(self, on_race: OnRace, is_past: Callable[[Event], bool] = lambda _: False) -> None:
        """`is_past` says whether an event precedes all that can still happen."""
        self._on_race = on_race
        self._is_past = is_past
        self._reads: RegionIndex[Cell] = RegionIndex()
        self._writes: RegionIndex[Cell] = RegionIndex()
        self._sweep_at = _FIRST_SWEEP
        self._size = 0
        """Its cells and their links."""

    def cell(self, region: Region, writes: bool) -> Cell:
        cell = (self._writes if writes else self._reads).values.get(region)
        if cell is not None:
            return cell
        if self._size > self._sweep_at:
            self._sweep()
        cell = Cell(region, writes)
        rivals = self._writes.meeting(region)
        if writes:
            rivals += self._reads.meeting(region)
            cell.rivals.append(cell)
        for other_region, other in rivals:
            cell.rivals.append(other)
            other.rivals.append(cell)
            if writes and covers(region, other_region):
                cell.cover(other)
            if other.writes and covers(other_region, region):
                other.cover(cell)
        (self._writes if writes else self._reads).put(region, cell)
        self._size += 1 + len(rivals)
        return cell

    def touch(self, cell: Cell, event: Event, seen: memoryview) -> None:
        """Record an access by an agent whose clock is `seen`, and report what it races with."""
        own = event[0]
        for rival in cell.rivals:
            if events := rival.events:
                ordered = True
                for slot in events:
                    if seen[slot] < events[slot][1] and events[slot] is not event:
                        ordered = False
                        self._on_race(
                            Touch(events[slot], rival.region, rival.writes),
                            Touch(event, cell.region, cell.writes),
                        )
                if rival is cell:
                    # Its own entry is about to be replaced, which is cheaper than a new table.
                    if ordered and (slot != own or len(events) > 1):
                        events.clear()
                elif ordered and rival in cell.covered:
                    events.clear()
        cell.events[own] = event

    def cells(self) -> tuple[Cell, ...]:
        return (*self._reads.values.values(), *self._writes.values.values())

    def touches(self, region: Region) -> list[Touch]:
        """The accesses on record that meet `region`."""
        return [
            Touch(event, cell.region, cell.writes)
            for index in (self._writes, self._reads)
            for _, cell in index.meeting(region)
            for event in cell.events.values()
        ]

    def _sweep(self) -> None:
        """Drop the cells that hold nothing that could still race. Its cost is amortised."""
        old = self.cells()
        live = {cell for cell in old if not all(map(self._is_past, cell.events.values()))}
        if len(live) < len(old) * 3 // 4:
            self._reads, self._writes, self._size = RegionIndex(), RegionIndex(), 0
            for cell in filter(live.__contains__, old):
                cell.rivals = [rival for rival in cell.rivals if rival in live]
                cell.covered = cell.covered & live or _NONE
                (self._writes if cell.writes else self._reads).put(cell.region, cell)
                self._size += 1 + len(cell.rivals) // 2
            for cell in old:
                cell.vetted &= cell in live
        self._sweep_at = 2 * self._size + self._sweep_at // 2 + 4 * _FIRST_SWEEP
