"""Stage profiles: what a task asks of each resource, and when, measured as it runs alone.

Whether two tasks complement each other is judged from these. A name says nothing: a quantised
matmul keeps HVX busier than HMX.
"""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import attrs

from accelemu.umd.fusion.recording import Recording

DDR = "ddr"


class Span(NamedTuple):
    """One command on one engine. Times are picoseconds from the job's start."""

    start: int
    end: int
    resource: str
    stage: str
    ddr_bytes: int
    scratch_top: int


@attrs.frozen(eq=False)
class StageProfile:
    time: int
    spans: Sequence[Span]
    units: Mapping[str, int]
    """How many engines of each resource it could have used."""
    demand: Mapping[str, float]
    """For each resource that bounds a run, how long the work takes with all of it busy."""

    def stages(self) -> dict[str, Counter[str]]:
        """For each stage, its busy time by resource, shared among the units, and its DDR bytes."""
        stages: dict[str, Counter[str]] = {}
        for span in self.spans:
            totals = stages.setdefault(span.stage, Counter())
            totals[span.resource] += (span.end - span.start) // self.units[span.resource]
            totals[DDR] += span.ddr_bytes
        return stages


def resource_of(engine: str) -> str:
    """`hvx` for `hvx3`, `cube` for `aic0.cube`, and `core` or `dma` for XDNA's."""
    unit, _, pipe = engine.partition(".")
    name = re.match(r"[a-z]*", unit)[0]  # type: ignore[index]
    if name in ("aic", "aiv"):
        return pipe if pipe in ("cube", "vector") else "mte"
    return name if name in ("hmx", "hvx", "core") else "dma"


def spans_of(recording: Recording) -> list[Span]:
    origin = recording.start
    return [
        Span(
            op.start - origin,
            end - origin,
            resource_of(op.engine),
            op.label.rpartition("/")[2] or op.op,
            op.ddr_bytes,
            op.scratch_top,
        )
        for op, end in recording.ops
    ]


def measured(recording: Recording, units: Mapping[str, int]) -> StageProfile:
    """With a demand for each of `units`. Engines that only move data are counted as they appear."""
    spans, busy = spans_of(recording), Counter[str]()
    for span in spans:
        busy[span.resource] += span.end - span.start
    seen = Counter(map(resource_of, {op.engine for op, _ in recording.ops}))
    demand = {resource: busy[resource] / count for resource, count in units.items()}
    return StageProfile(recording.time, spans, {**seen, **units}, demand)


def lower_bounds(choices: Iterable[Sequence[StageProfile]]) -> dict[str, float]:
    """By resource, for tasks that may each take any of their tilings."""
    bounds: dict[str, float] = {}
    for profiles in choices:
        for resource in profiles[0].demand:
            least = min(profile.demand[resource] for profile in profiles)
            bounds[resource] = bounds.get(resource, 0) + least
    return bounds
