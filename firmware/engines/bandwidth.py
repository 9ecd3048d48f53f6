"""Bandwidth that is shared among whoever uses it.

Each transfer asks for the rate of its own port. While the sum exceeds the pool, all slow down by
the same factor, as behind a first-come memory controller. So every transfer advances on one common
clock of "service time", and a start or an end costs O(log n), not a new share for each.
"""

import heapq
import math
from collections.abc import Callable
from typing import TypeAlias

from accelemu.firmware.sim import Simulator, Timer

Transfer: TypeAlias = tuple[float, int, float, Callable[[], None]]
"""The service time at which it ends, its age, its rate and its callback."""


def gbps(rate: float) -> float:
    """10^9 bytes a second, in bytes a picosecond."""
    return rate / 1000


class Pool:
    """Rates are in bytes a picosecond."""

    def __init__(self, sim: Simulator, *capacity: float) -> None:
        """`capacity` is the total for one transfer, for two, and so on; the last holds for more."""
        self._sim = sim
        self._capacity = capacity or (math.inf,)
        self._transfers: list[Transfer] = []
        self._timer = Timer(sim, self._finish)
        self._started = 0
        self._demand = 0.0
        self._throttle = 1.0
        self._speed = 1.0
        self._service = 0.0
        self._updated = 0

    def start(self, size: int, rate: float, done: Callable[[], None]) -> Transfer:
        """Move `size` bytes at up to `rate`, then call `done`."""
        self._catch_up()
        self._started += 1
        transfer = (self._service + size / rate, self._started, rate, done)
        heapq.heappush(self._transfers, transfer)
        self._demand += rate
        self._plan()
        return transfer

    def cancel(self, transfer: Transfer) -> None:
        """Drop `transfer` if it has not ended."""
        if transfer in self._transfers:
            self._catch_up()
            self._transfers.remove(transfer)
            heapq.heapify(self._transfers)
            self._demand -= transfer[2]
            self._plan()

    def left(self, transfer: Transfer) -> int:
        """The bytes that a transfer which has not ended has yet to move."""
        service = self._service + (self._sim.now - self._updated) * self._speed
        return max(round((transfer[0] - service) * transfer[2]), 0)

    def throttle(self, factor: float) -> None:
        """Run every transfer at `factor` of its speed from now on, as interference does."""
        self._catch_up()
        self._throttle = factor
        self._plan()

    def _catch_up(self) -> None:
        now = self._sim.now
        self._service += (now - self._updated) * self._speed
        self._updated = now

    def _plan(self) -> None:
        transfers, capacities = self._transfers, self._capacity
        if not transfers:
            self._demand = self._service = self._speed = 0.0  # Rounding errors end here.
            self._timer.cancel()
            return
        capacity = capacities[len(transfers) - 1 if len(transfers) < len(capacities) else -1]
        share = capacity / self._demand if capacity < self._demand else 1.0
        self._speed = speed = self._throttle * share
        left = transfers[0][0] - self._service
        self._timer.start(round(left / speed) if left > 0 else 0)

    def _finish(self) -> None:
        self._catch_up()
        transfers = self._transfers
        reached = max(self._service, transfers[0][0])
        while transfers and transfers[0][0] <= reached:
            _, _, rate, done = heapq.heappop(transfers)
            self._demand -= rate
            done()
        self._plan()
