"""What a device spends on one layer, added up from trace events."""

from collections import Counter

from accelemu.uapi.clock import US
from accelemu.uapi.trace.engine import EngineOp, Stall
from accelemu.uapi.trace.queue import JobEnd, JobStart
from accelemu.uapi.trace.tracer import Event
from accelemu.umd.systolic import SystolicDevice


class Meter:
    """A trace sink. Call `lap` after each product, so that the host's time between is left out."""

    def __init__(self) -> None:
        self.time = 0
        self.stalled = 0
        self.ddr_bytes = 0
        self.busy: Counter[str] = Counter()
        """By engine."""
        self._start: int | None = None
        self._end = 0

    def __call__(self, time: int, event: Event) -> None:
        if isinstance(event, EngineOp):
            self.busy[event.engine] += time - event.start
            self.ddr_bytes += event.ddr_bytes
        elif isinstance(event, Stall):
            self.stalled += time - event.start
        elif isinstance(event, JobStart) and self._start is None:
            self._start = time
        elif isinstance(event, JobEnd):
            self._end = time

    def lap(self) -> None:
        if self._start is not None:
            self.time += self._end - self._start
        self._start = None

    def cycles(self, device: SystolicDevice) -> dict[str, int]:
        """Those in which its array worked, and those in which it waited for its scratchpads."""
        per_picosecond = device.figures["array.clock_mhz"] / US
        times = {"cycles": self.busy["array"], "stall_cycles": self.stalled}
        return {name: round(time * per_picosecond) for name, time in times.items()}
