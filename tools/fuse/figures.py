"""What one strategy's trace shows: its times, and what really ran beside what."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import Any

import attrs

from accelemu.tools.trace.model import Span
from accelemu.tools.trace.spans import union
from accelemu.uapi.clock import US
from accelemu.umd.fusion.profile import resource_of
from accelemu.umd.fusion.tuner import Trial


@attrs.frozen
class Figures:
    """Times are picoseconds."""

    time: int
    latencies: dict[str, int]
    """For each task, from the first job's start to the fence that it ends with."""
    engine_overlap: int
    """How long engines of two kinds or more were busy."""
    task_overlap: int
    """How long engines were busy for two tasks or more."""
    busy: dict[str, int]
    """By resource, summed over its engines."""
    scratch_bytes: int
    spill_bytes: int
    ddr_bytes: int
    tilings: dict[str, str]
    how: str

    @classmethod
    def of(cls, trial: Trial) -> "Figures":
        plan, recording = trial
        jobs = recording.jobs
        places = {job: place for place, job in enumerate(jobs)}
        by_kind, by_task = defaultdict[str, list[Span]](list), defaultdict[str, list[Span]](list)
        busy = Counter[str]()
        for op, end in recording.ops:
            by_kind[resource := resource_of(op.engine)].append((op.start, end))
            by_task[plan.owner(op, places[op.job])].append((op.start, end))
            busy[resource] += end - op.start
        by_task.pop("", None)
        names = [task.name for task in plan.tasks]
        ends = (recording.ends[jobs[fence]] - recording.start for fence in plan.fences)
        window = recording.start, recording.start + recording.time
        return cls(
            recording.time,
            dict(zip(names, ends, strict=True)),
            _two_or_more(union(spans, *window) for spans in by_kind.values()),
            _two_or_more(union(spans, *window) for spans in by_task.values()),
            dict(busy),
            plan.scratch_bytes,
            plan.spill_bytes,
            sum(op.ddr_bytes for op, _ in recording.ops),
            {name: tiling.name for name, tiling in zip(names, plan.tilings, strict=True)},
            plan.how,
        )

    def document(self) -> dict[str, Any]:
        return {
            "device_time_us": self.time / US,
            "latency_us": {name: time / US for name, time in self.latencies.items()},
            "engine_overlap": self.engine_overlap / self.time,
            "task_overlap": self.task_overlap / self.time,
            "peak_vtcm_bytes": self.scratch_bytes,
            "spill_bytes": self.spill_bytes,
            "ddr_bytes": self.ddr_bytes,
            "tilings": self.tilings,
            "how": self.how,
        }


def _two_or_more(tracks: Iterable[list[Span]]) -> int:
    edges = [edge for track in tracks for start, end in track for edge in ((start, 1), (end, -1))]
    total = depth = last = 0
    for time, change in sorted(edges):
        total += (time - last) * (depth >= 2)
        depth, last = depth + change, time
    return total
