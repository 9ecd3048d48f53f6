"""Collects a machine's trace events, for tests that assert on times."""

from accelemu.uapi.trace.engine import EngineOp
from accelemu.uapi.trace.queue import JobEnd, JobStart


class Recorder:
    def __init__(self, machine):
        self.events = []
        machine.sim.trace.attach(lambda time, event: self.events.append((time, event)))

    def of(self, cls):
        return [(time, event) for time, event in self.events if isinstance(event, cls)]

    def ops(self, engine="", label=None):
        """(start, end, event) for each command of the engines whose names begin so."""
        return [
            (op.start, end, op)
            for end, op in self.of(EngineOp)
            if op.engine.startswith(engine) and label in (None, op.label)
        ]

    def span(self, engine=""):
        ops = self.ops(engine)
        return max(end for _, end, _ in ops) - min(start for start, _, _ in ops)

    def jobs(self):
        starts = {event.job: time for time, event in self.of(JobStart)}
        return {event.job: (starts[event.job], time) for time, event in self.of(JobEnd)}
