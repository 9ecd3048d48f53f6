"""Hardware slots, and the firmware's choice of which rings hold them (UQ-1).

Priority is strict, and rings of equal priority take turns by quantum. A ring that runs out of work
stays loaded until its slot is needed, so a lone client never pays for a switch. The firmware can
only ask a running ring to leave: the core does so at its next safe point.
"""

import heapq
import itertools
from typing import Protocol

from accelemu.firmware.sim import Simulator, Timer


class Tenant(Protocol):
    """What a pool needs of a ring."""

    priority: int

    def granted(self, slot: str, *, switched: bool) -> None: ...

    def evicted(self) -> None:
        """Its slot went to another while it was idle."""

    def ask_to_leave(self, reason: str) -> None:
        """`reason` is `priority` or `quantum`, or empty to take the request back."""


class SlotPool:
    """The slots of one ring kind."""

    def __init__(self, sim: Simulator, kind: str, count: int, quantum: int) -> None:
        self._sim = sim
        self._quantum = quantum
        self._free = [f"{kind}.slot{index}" for index in range(count)]
        self._used: set[str] = set()
        self._slots: dict[Tenant, str] = {}
        self._idle: dict[Tenant, None] = {}
        self._busy: dict[Tenant, int] = {}
        """When each began its turn."""
        self._waiting: list[tuple[int, int, Tenant]] = []
        self._in_line: set[Tenant] = set()
        self._arrivals = itertools.count()
        self._tick = Timer(sim, self._rebalance)

    def __str__(self) -> str:
        return f"a slot; they are held by {', '.join(map(str, self._slots))}"

    def in_line(self, ring: Tenant) -> bool:
        return ring in self._in_line

    def request(self, ring: Tenant) -> None:
        """`ring` has work. If it is not loaded, it will be `granted` a slot in its turn."""
        if ring in self._idle:
            del self._idle[ring]
            self._busy[ring] = self._sim.now
        elif ring not in self._busy and ring not in self._in_line:
            self._in_line.add(ring)
            heapq.heappush(self._waiting, (-ring.priority, next(self._arrivals), ring))
            self._rebalance()

    def rest(self, ring: Tenant) -> None:
        """`ring` has run out of work."""
        if self._busy.pop(ring, None) is not None:
            self._idle[ring] = None
            if self._waiting:
                self._rebalance()

    def withdraw(self, ring: Tenant) -> None:
        """Take back the slot of `ring`, or its place in the line."""
        if ring in self._slots:
            self._free.append(self._slots.pop(ring))
            self._busy.pop(ring, None)
            self._idle.pop(ring, None)
        elif ring in self._in_line:
            self._in_line.remove(ring)
            self._waiting = [entry for entry in self._waiting if entry[2] is not ring]
            heapq.heapify(self._waiting)
        self._rebalance()

    def _rebalance(self) -> None:
        now, waiting = self._sim.now, self._waiting
        while waiting and (self._free or self._idle):
            if not self._free:
                sleeper = next(iter(self._idle))
                del self._idle[sleeper]
                self._free.append(self._slots.pop(sleeper))
                sleeper.evicted()
            ring = heapq.heappop(waiting)[2]
            self._in_line.remove(ring)
            slot = self._slots[ring] = self._free.pop(0)
            self._busy[ring] = now
            ring.granted(slot, switched=slot in self._used)
            self._used.add(slot)

        # The best waiter challenges the weakest holder, the next best the next, and so on.
        holders = sorted(self._busy, key=lambda ring: (ring.priority, self._busy[ring]))
        rivals = [entry[2].priority for entry in self._first_waiting(len(holders))]
        turn_ends = []
        for holder, rival in itertools.zip_longest(holders, rivals, fillvalue=None):
            assert holder is not None
            left = self._busy[holder] + self._quantum - now
            if rival is None or rival < holder.priority:
                holder.ask_to_leave("")
            elif rival > holder.priority:
                holder.ask_to_leave("priority")
            elif left > 0:
                holder.ask_to_leave("")
                turn_ends.append(left)
            else:
                holder.ask_to_leave("quantum")
        if turn_ends:
            self._tick.start(min(turn_ends))
        else:
            self._tick.cancel()

    def _first_waiting(self, count: int) -> list[tuple[int, int, Tenant]]:
        first = [heapq.heappop(self._waiting) for _ in range(min(count, len(self._waiting)))]
        for entry in first:
            heapq.heappush(self._waiting, entry)
        return first
