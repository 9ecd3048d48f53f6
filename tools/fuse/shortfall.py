"""Where there is much to gain and fusion gets too little of it: why."""

from accelemu.tools.fuse.comparison import Comparison
from accelemu.tools.fuse.questions import waits
from accelemu.uapi.clock import US

ROOM = 0.8
"""There is much to gain if the bound is under this share of the serial time."""
GOAL = 0.7
"""The share of that difference which fusion should recover."""

_NOTABLE = 0.02


def has_room(comparison: Comparison) -> bool:
    return comparison.bound[1] < ROOM * comparison.figures["serial"].time


def explanation(comparison: Comparison) -> str:
    """Empty if there is nothing to explain."""
    if not has_room(comparison) or comparison.recovered >= GOAL:
        return ""
    serial, forced = comparison.figures["serial"], comparison.figures["forced"]
    goal = serial.time - GOAL * (serial.time - comparison.bound[1])
    alone, shrunk = ([p.time for p in comparison.profiles(s)] for s in ("serial", "forced"))
    if max(alone) > goal:
        name = comparison.tasks[alone.index(max(alone))].name
        return f"{name} alone takes {_us(max(alone))}, over the goal of {_us(goal)}"
    parts = []
    if sum(shrunk) - sum(alone) > _NOTABLE * forced.time:
        parts.append(f"tiling again costs {_us(sum(shrunk) - sum(alone))}")
    if "hvx" in forced.busy:
        threads = max(profile.units["hvx"] for profile in comparison.profiles("forced"))
        busy, popping = (
            forced.busy["hvx"] / threads,
            waits(comparison.tuning.trials["forced"].recording).total(),
        )
        parts.append(
            f"HVX works {_us(busy)} (its bound is {_us(comparison.tuning.bounds['hvx'])}), waits "
            f"{_us(popping)} in pops and idles {_us(max(forced.time - busy - popping, 0))} at joins"
        )
    else:
        parts.append(f"the tasks overlap for only {_us(forced.task_overlap)}")
    return f"the goal is {_us(goal)}; {'; '.join(parts)}"


def _us(time: float) -> str:
    return f"{time / US:,.0f} us" if time >= 10 * US else f"{time / US:.1f} us"
