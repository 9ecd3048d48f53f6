"""Runs a Trio program in virtual time, with Trio's own shuffle drawn from the seed.

Calls into a machine are ordered without this. It is for users' tasks that race on their own state,
so that those races replay too. Trio has no public switch, so this uses the two private names that
it keeps for Hypothesis, as pytest-trio does. No other module touches them.
"""

from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

import trio
from trio._core import _run

from accelemu.firmware.sim import VirtualClock

T = TypeVar("T")


def run_seeded(body: Callable[[], Awaitable[T]], seed: int, **options: Any) -> T:
    """`options` are those of `trio.run`."""

    async def main() -> T:  # Reports of hangs call the task by this name.
        return await body()

    internals: Any = _run
    before = internals._ALLOW_DETERMINISTIC_SCHEDULING, internals._r.getstate()
    internals._ALLOW_DETERMINISTIC_SCHEDULING = True
    internals._r.seed(seed)
    try:
        return trio.run(main, clock=options.pop("clock", None) or VirtualClock(), **options)
    finally:
        internals._ALLOW_DETERMINISTIC_SCHEDULING = before[0]
        internals._r.setstate(before[1])
