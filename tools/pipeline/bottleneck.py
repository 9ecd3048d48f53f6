"""What held a pipeline back, from its trace events alone.

Whatever limits the rate of a pipeline is busy nearly all the time. If nothing is, and frames are
dropped all the same, the stages are waiting for one another.
"""

from collections import defaultdict
from collections.abc import Mapping
from typing import NamedTuple

import attrs

from accelemu.uapi.trace.engine import EngineOp
from accelemu.uapi.trace.queue import JobEnd, JobFault, JobStart, Reset
from accelemu.uapi.trace.tracer import Event

SATURATED = 0.8


class Bottleneck(NamedTuple):
    kind: str
    """`compute`, `bandwidth`, `synchronisation`, `recovery` or `none`."""
    where: str
    why: str


@attrs.define
class Load:
    """Of one device. Jobs that failed do not count."""

    jobs: int = 0
    busy: int = 0
    ddr_bytes: int = 0
    failed: bool = False
    since: int = 0


class Loads:
    """A trace sink. `stages` has the name of each device's stage."""

    def __init__(self, stages: Mapping[str, str], ddr_gbps: float) -> None:
        self.stages = stages
        self.ddr_gbps = ddr_gbps
        self.devices: dict[str, Load] = defaultdict(Load)
        self._start: int | None = None
        self._end = 0

    def __call__(self, time: int, event: Event) -> None:
        if isinstance(event, EngineOp):
            self.devices[event.dev].ddr_bytes += event.ddr_bytes
        elif isinstance(event, JobStart):
            self.devices[event.dev].since = time
            self._start = time if self._start is None else self._start
        elif isinstance(event, JobEnd) and event.status == "ok":
            load, self._end = self.devices[event.dev], time
            load.jobs += 1
            load.busy += time - load.since
        elif isinstance(event, Reset | JobFault):
            self.devices[event.dev].failed = True

    @property
    def span(self) -> int:
        return max(self._end - (self._start or 0), 1)

    def busy(self, dev: str) -> float:
        return self.devices[dev].busy / self.span

    @property
    def ddr_busy(self) -> float:
        moved = sum(load.ddr_bytes for load in self.devices.values())
        return moved * 1000 / self.ddr_gbps / self.span

    def bottleneck(self, *, kept_up: bool, host_late: bool) -> Bottleneck:
        busiest = max(self.stages, key=self.busy)
        stage, busy, ddr = self.stages[busiest], self.busy(busiest), self.ddr_busy
        usage = f"the busiest stage, {stage}, works {busy:.0%} of the time, and DDR {ddr:.0%}"
        if kept_up:
            return Bottleneck("none", "", f"it keeps up with the camera; {usage}")
        if ddr >= SATURATED:
            why = f"DDR carries {ddr:.0%} of its {self.ddr_gbps:g} GB/s, and the stages wait for it"
            return Bottleneck("bandwidth", "ddr", why)
        if busy >= SATURATED:
            why = f"{stage} works {busy:.0%} of the time, with DDR at {ddr:.0%}"
            return Bottleneck("compute", stage, why)
        if failed := [name for dev, name in self.stages.items() if self.devices[dev].failed]:
            return Bottleneck("recovery", failed[0], f"{failed[0]} failed; {usage}")
        if host_late:
            why = f"the host cannot submit jobs and pass fences this fast; {usage}"
            return Bottleneck("synchronisation", "host", why)
        why = f"frames wait for buffers that earlier ones hold, so deepen the pool; {usage}"
        return Bottleneck("synchronisation", "pool", why)
