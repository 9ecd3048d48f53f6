"""A rough model of the engines, by which a static schedule guesses what will have finished when.

A wrong guess only makes a pop wait. Times that are reported never come from here.
"""

import math
from collections import deque

import attrs

from accelemu.umd.fusion.hexagon.stages import HMX, Action
from accelemu.umd.fusion.hexagon.timing import Core, Piece

_LEAST_DMA_SHARE = 0.1


@attrs.define(eq=False)
class Entry:
    """Of a FIFO, with its owner."""

    task: int
    push: Action
    left: float
    """Picoseconds on HMX, or bytes."""
    done: bool = False
    popped: bool = False


class Fifo:
    """A pop retires the oldest entry whoever pushed it (HMXQ-8, DMAQ-6), so it takes a ledger."""

    def __init__(self, depth: int) -> None:
        self.unpopped: deque[Entry] = deque()
        self.unfinished: deque[Entry] = deque()
        self._depth = max(depth, 1)

    @property
    def blocker(self) -> Entry | None:
        """What must be popped before the next push."""
        return self.unpopped[0] if len(self.unpopped) >= self._depth else None

    def pop_through(self, entry: Entry | None) -> list[Entry]:
        """The entries that it takes to retire this one; none if another task's pop has."""
        popped = []
        while entry and not entry.popped:
            popped.append(self.unpopped.popleft())
            popped[-1].popped = True
        return popped


@attrs.define
class _Run:
    not_before: float
    left: float


class Forecast:
    def __init__(self, core: Core) -> None:
        self.now = 0.0
        self.hmx = Fifo(core.depths[HMX])
        self.rings = [Fifo(core.depths["dma"]) for _ in range(core.threads)]
        self.runs: dict[int, _Run] = {}
        """By thread."""
        self._core = core

    def fifo(self, action: Action, thread: int) -> Fifo:
        return self.hmx if action.queue == HMX else self.rings[thread]

    def push(self, task: int, piece: Piece, thread: int) -> Entry:
        push, core = piece.actions[0], self._core
        work = piece.time if push.queue == HMX else piece.traffic + core.dma_latency * core.ddr_rate
        entry, fifo = Entry(task, push, work), self.fifo(push, thread)
        fifo.unpopped.append(entry)
        fifo.unfinished.append(entry)
        return entry

    def run(self, piece: Piece, thread: int) -> None:
        self.runs[thread] = _Run(self.now + piece.time, piece.traffic)

    def duration(self, piece: Piece) -> float:
        """If it started now."""
        sharers = 1 + sum(run.left > 0 for run in self.runs.values())
        return max(piece.time, piece.traffic * sharers / self._core.cache_rate)

    def busy_for(self) -> float:
        """Until every thread is idle."""
        runs = self.runs.values()
        through = sum(run.left for run in runs) / self._core.cache_rate
        return max(through, 0, *(run.not_before - self.now for run in runs))

    def wait(self, duration: float) -> None:
        deadline = self.now + duration
        while self.now < deadline:
            self.advance(deadline)

    def advance(self, deadline: float = math.inf) -> None:
        """To the next end of anything."""
        core = self._core
        stores = [run for run in self.runs.values() if run.left > 0]
        rings = [ring for ring in self.rings if ring.unfinished]
        store_rate = core.cache_rate / max(len(stores), 1)
        spare = max(
            core.ddr_rate - core.cache_rate * bool(stores), _LEAST_DMA_SHARE * core.ddr_rate
        )
        queues = [(ring, spare / len(rings)) for ring in rings]
        queues += [(self.hmx, 1.0)] * bool(self.hmx.unfinished)
        until = min(
            [deadline]
            + [self.now + fifo.unfinished[0].left / rate for fifo, rate in queues]
            + [self.now + run.left / store_rate for run in stores]
            + [run.not_before for run in self.runs.values() if run.left <= 0]
        )
        assert until < math.inf, "a schedule waits for nothing"
        # A picosecond more, so that rounding leaves no remainder.
        step, self.now = max(until - self.now, 0) + 1, max(until, self.now)
        for fifo, rate in queues:
            entry = fifo.unfinished[0]
            entry.left -= step * rate
            if entry.left <= 0:
                fifo.unfinished.popleft().done = True
        for run in stores:
            run.left = max(run.left - step * store_rate, 0)
        for thread, run in list(self.runs.items()):
            if run.left <= 0 and run.not_before <= self.now:
                del self.runs[thread]
