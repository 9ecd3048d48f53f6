"""What held a pipeline back, from its trace events alone.

Whatever limits the rate of a pipeline is busy nearly all the time. If nothing is, and frames are
dropped all the same, the stages are waiting for one another.
"""

from collections.abc import Mapping
from typing import NamedTuple

import attrs

from accelemu.firmware.engines.bandwidth import gbps
from accelemu.uapi.trace.engine import EngineOp
from accelemu.uapi.trace.queue import JobEnd, JobFault, JobStart, Reset
from accelemu.uapi.trace.tracer import Event

_SATURATED = 0.8
_MARGIN = 0.02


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
    started: int = 0
    """When its latest job did."""
    first_end: int = 0
    last_end: int = 0

    def per_job(self, total: int) -> float:
        return total / (self.jobs or 1)


class Loads:
    """A trace sink. `stages` has the name of each device's stage, in the pipeline's order."""

    def __init__(self, stages: Mapping[str, str], ddr_gbps: float) -> None:
        self.stages = stages
        self.ddr_gbps = ddr_gbps
        self.devices = {dev: Load() for dev in stages}

    def __call__(self, time: int, event: Event) -> None:
        if (load := self.devices.get(getattr(event, "dev", ""))) is None:
            return
        if isinstance(event, EngineOp):
            load.ddr_bytes += event.ddr_bytes
        elif isinstance(event, JobStart):
            load.started = time
        elif isinstance(event, JobEnd) and event.status == "ok":
            load.jobs += 1
            load.busy += time - load.started
            load.first_end, load.last_end = load.first_end or time, time
        elif isinstance(event, Reset | JobFault):
            load.failed = True

    def busy(self, dev: str) -> float:
        load = self.devices[dev]
        return self._share(load.per_job(load.busy))

    @property
    def ddr_busy(self) -> float:
        moved = sum(load.per_job(load.ddr_bytes) for load in self.devices.values())
        return self._share(moved / gbps(self.ddr_gbps))

    def _share(self, time: float) -> float:
        """Of the time between two frames' leaving, so that filling and draining do not count."""
        first, *_, last = self.devices.values()
        if last.jobs > 1:
            interval = (last.last_end - last.first_end) / (last.jobs - 1)
        else:
            interval = last.last_end - first.started
        return min(time / interval, 1) if interval > 0 else 0

    def bottleneck(self, *, kept_up: bool, host_late: bool) -> Bottleneck:
        busiest = max(self.stages, key=self.busy)
        stage, busy, ddr = self.stages[busiest], self.busy(busiest), self.ddr_busy
        usage = f"the busiest stage, {stage}, works {busy:.0%} of the time, and DDR {ddr:.0%}"
        if kept_up:
            return Bottleneck("none", "", f"it keeps up with the camera; {usage}")
        # A stage that waits for DDR is busy too, but then DDR is busy for as long.
        if ddr >= max(_SATURATED, busy - _MARGIN):
            why = f"DDR carries {ddr:.0%} of its {self.ddr_gbps:g} GB/s, and the stages wait for it"
            return Bottleneck("bandwidth", "ddr", why)
        if busy >= _SATURATED:
            why = f"{stage} works {busy:.0%} of the time, with DDR at {ddr:.0%}"
            return Bottleneck("compute", stage, why)
        if failed := [name for dev, name in self.stages.items() if self.devices[dev].failed]:
            return Bottleneck("recovery", failed[0], f"{failed[0]} failed; {usage}")
        if host_late:
            why = f"the host cannot submit jobs and pass fences this fast; {usage}"
            return Bottleneck("synchronisation", "host", why)
        why = f"frames wait for buffers that earlier ones hold, so deepen the pool; {usage}"
        return Bottleneck("synchronisation", "pool", why)
