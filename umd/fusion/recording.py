"""What the device did during one run, as its trace events tell. All times here are measured."""

import contextlib
from collections.abc import Iterator

from accelemu.uapi.trace.engine import EngineOp, Stall
from accelemu.uapi.trace.queue import JobEnd, JobStart, RingWrite
from accelemu.uapi.trace.tracer import Event, Tracer


class Recording:
    """A trace sink. Times are picoseconds of the machine's clock."""

    def __init__(self) -> None:
        self.ops: list[tuple[EngineOp, int]] = []
        """With their ends, in the order of those."""
        self.stalls: list[tuple[Stall, int]] = []
        self.queued: dict[int, int] = {}
        self.starts: dict[int, int] = {}
        self.ends: dict[int, int] = {}
        """By job. A job's end is when the firmware reports it, which signals its fence."""

    def __call__(self, time: int, event: Event) -> None:
        if isinstance(event, EngineOp):
            self.ops.append((event, time))
        elif isinstance(event, Stall):
            self.stalls.append((event, time))
        elif isinstance(event, RingWrite):
            self.queued[event.job] = time
        elif isinstance(event, JobStart):
            self.starts.setdefault(event.job, time)
        elif isinstance(event, JobEnd):
            self.ends[event.job] = time

    @property
    def start(self) -> int:
        return min(self.starts.values())

    @property
    def time(self) -> int:
        """From the first job's start on the device to the last one's end."""
        return max(self.ends.values()) - self.start

    @property
    def jobs(self) -> list[int]:
        """In the order of submission."""
        return sorted(self.starts)


@contextlib.contextmanager
def recorded(trace: Tracer) -> Iterator[Recording]:
    trace.attach(recording := Recording())
    try:
        yield recording
    finally:
        trace.detach(recording)
