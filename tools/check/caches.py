"""Stale data behind a device's write-back cache, which DMA and other devices go past (DMAQ-9).

The cache may evict a line at any time or never, so only a flush counts, and only one that is itself
ordered between the two accesses. Pairs that are not ordered at all are races, and are left to that.
"""

import bisect

from accelemu.firmware.engines.region import Region
from accelemu.tools.check.clocks import Agent, Clock, has_seen
from accelemu.tools.check.regions import RegionIndex, shared_runs
from accelemu.tools.check.shadow import Event, Touch
from accelemu.tools.check.wording import Reporter

_LINE = 128
_FLUSH = "a cache flush of the range between the two (CACHE-2), or DMA through the cache (DMAQ-8)"


class CacheState:
    """What one job's cache may hold of one buffer, which that job sees at `base`."""

    def __init__(self, name: str, size: int, base: int, reporter: Reporter) -> None:
        self._name = name
        self._size = size
        self._base = base
        self._reporter = reporter
        self._dirty: RegionIndex[Event] = RegionIndex()
        self._clean: RegionIndex[Event] = RegionIndex()
        self._outdated: RegionIndex[tuple[Touch, Touch] | None] = RegionIndex()
        """A read that filled the cache, and a write that then went past it."""
        self._flushes: RegionIndex[dict[int, list[Clock]]] = RegionIndex()
        """For each range, by the flusher's slot, its stamps in order."""

    def flush(self, region: Region | None, slot: int, stamp: Clock) -> None:
        start, end = 0, self._size
        if region is not None:
            low, high = region.address, region.address + region.span
            start = max(low - low % _LINE - self._base, start)
            end = min(high + -high % _LINE - self._base, end)
        if start < end:
            lines = Region(start, end - start)
            stamps = self._flushes.values.get(lines, {})
            stamps.setdefault(slot, []).append(stamp)
            self._flushes.put(lines, stamps)

    def through(self, touch: Touch, agent: Agent) -> None:
        (self._dirty if touch.writes else self._clean).put(touch.region, touch.event)
        for region, pair in self._outdated.meeting(touch.region):
            if pair is None:
                continue
            filled, write = pair
            if touch.writes:
                self._outdated.put(region, None)
            elif _follows(agent, write.event) and self._held(filled, region, agent, touch.region):
                verdict = "the data cache still holds the old bytes of"
                self._reporter.conflict("stale-data", verdict, self._name, write, touch, _FLUSH)

    def past(self, touch: Touch, agent: Agent) -> None:
        for region, event in self._dirty.meeting(touch.region):
            write = Touch(event, region, True)
            if _follows(agent, event) and self._held(write, touch.region, agent):
                verdict = (
                    "a dirty cache line will overwrite a later write to"
                    if touch.writes
                    else "a read past the dirty data cache gets the old bytes of"
                )
                self._reporter.conflict("stale-data", verdict, self._name, write, touch, _FLUSH)
        if touch.writes:
            for region, event in self._clean.meeting(touch.region):
                read = Touch(event, region, False)
                if self._held(read, touch.region, agent):
                    runs = shared_runs(region, touch.region)
                    start, end = int(runs[0, 0]), int(runs[-1, 1])
                    dense = touch.region.rows == region.rows == 1
                    both = Region(start, end - start) if dense else touch.region
                    self._outdated.put(both, (read, touch))

    def _held(
        self, cached: Touch, region: Region, agent: Agent, also: Region | None = None
    ) -> bool:
        """Whether some byte that `cached` shares with the regions has had no flush since."""
        runs = shared_runs(cached.region, region).tolist()
        if also is not None:
            runs = [part for a, b in runs for part in shared_runs(Region(a, b - a), also).tolist()]
        for start, end in runs:
            flushed = sorted(
                lines
                for lines, stamps in self._flushes.meeting(Region(start, end - start))
                if any(_between(cached.event, slot, stamps[slot], agent) for slot in stamps)
            )
            for lines in flushed:
                if lines.address <= start:
                    start = max(start, lines.address + lines.row_bytes)
            if start < end:
                return True
        return False


def _follows(agent: Agent, event: Event) -> bool:
    return agent.seen[event.slot] >= event.number


def _between(event: Event, slot: int, stamps: list[Clock], agent: Agent) -> bool:
    """Whether one of a flusher's flushes follows `event`, and precedes what `agent` does now."""
    at = bisect.bisect_left(stamps, True, key=lambda s: has_seen(s, event.slot, event.number))
    return at < len(stamps) and agent.seen[slot] >= stamps[at].item(slot)
