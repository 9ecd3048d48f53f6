"""Time as every layer counts it: integer picoseconds, so that sums are exact and runs repeat."""

from typing import Protocol

NS = 1_000
US = 1_000_000
MS = 1_000_000_000
SEC = 1_000_000_000_000


class Clock(Protocol):
    """CLOCK_MONOTONIC of the machine that a process runs on."""

    @property
    def now(self) -> int:
        """Picoseconds."""

    async def sleep(self, duration: int) -> None:
        """Let `duration` picoseconds pass."""

    async def gate(self) -> None:
        """Await this before touching state that tasks share: they pass singly, in seeded order."""


def format_time(ps: float) -> str:
    """A duration in the largest unit that keeps it at 1 or more."""
    for unit, name in ((SEC, "s"), (MS, "ms"), (US, "us")):
        if abs(ps) >= unit:
            return f"{ps / unit:.4g} {name}"
    return f"{ps / NS:.4g} ns"
