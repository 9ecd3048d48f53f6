"""What a run did, gathered from its trace events as they happen."""

from collections import Counter
from collections.abc import Callable
from typing import Any

import attrs

from accelemu.tools.check.findings import Finding
from accelemu.tools.machine import Machine
from accelemu.tools.trace.gantt import Lane
from accelemu.uapi.clock import format_time
from accelemu.uapi.trace.engine import EngineAdd, EngineOp, Misuse
from accelemu.uapi.trace.fault import CoreDump, FaultInjected
from accelemu.uapi.trace.kernel import IoctlDone
from accelemu.uapi.trace.queue import JobEnd, JobFault, JobHang, JobStart
from accelemu.uapi.trace.runtime import Launch
from accelemu.uapi.trace.tracer import Event

_KEPT_SPANS = 200_000
_KEPT_JOBS = 100
_SUBMITS = ("SUBMIT", "EXEC")


@attrs.define
class JobRecord:
    name: str = ""
    start: int = 0
    end: int = 0


@attrs.define(eq=False)
class _EngineRecord:
    busy: int = 0
    spans: list[tuple[int, int]] = attrs.Factory(list)


class Activity:
    """A trace sink. It keeps totals for any run, and details only up to a bound."""

    outline = True

    def __init__(self) -> None:
        self.jobs: dict[int, JobRecord] = {}
        """The first few, by id."""
        self.job_count = 0
        self.first_start: int | None = None
        self.last_end = 0
        self.checked: Machine | None = None
        """The machine, if it has a checker."""
        self._misuses: dict[tuple[str, str], Finding] = {}
        self.failures: list[str] = []
        self.faults: list[str] = []
        """The first few injected faults that struck."""
        self.coredumps: list[str] = []
        self._engines: dict[tuple[str, str], _EngineRecord] = {}
        self._uncounted: Counter[_EngineRecord] = Counter()
        """Busy time since a job last ended. Transfers after the last one are no device time."""
        self._spans = 0
        self._first_submit: int | None = None
        self._last_wait = 0
        self._handlers: dict[type, Callable[[int, Any], None]] = {
            EngineAdd: self._engine_add,
            EngineOp: self._engine_op,
            JobStart: self._job_start,
            JobEnd: self._job_end,
            JobFault: self._failure,
            JobHang: self._failure,
            FaultInjected: self._fault,
            CoreDump: self._coredump,
            IoctlDone: self._ioctl,
            Launch: self._launch,
            Misuse: self._misuse,
        }

    def __call__(self, time: int, event: Event) -> None:
        if handler := self._handlers.get(event.__class__):
            handler(time, event)

    @property
    def findings(self) -> list[Finding]:
        """Without the checker, only the misuse that firmware notices by itself."""
        return self.checked.findings if self.checked else list(self._misuses.values())

    @property
    def device_time(self) -> int:
        """From the first job's start on the device to the last one's end."""
        return 0 if self.first_start is None else max(self.last_end - self.first_start, 0)

    @property
    def total_time(self) -> int:
        """From the first submit to the last wait."""
        start = self.first_start if self._first_submit is None else self._first_submit
        return 0 if start is None else max(self._last_wait, self.last_end, start) - start

    def busy_fractions(self) -> dict[str, float]:
        whole = self.device_time or 1
        return {name: min(engine.busy / whole, 1.0) for name, engine in self._named_engines()}

    def lanes(self, origin: int) -> list[Lane]:
        """Each engine that ran, with times from `origin`. Empty if the run was too long to keep."""
        return [
            Lane(name, [(start - origin, end - origin) for start, end in engine.spans])
            for name, engine in self._named_engines()
            if engine.busy and self._spans <= _KEPT_SPANS
        ]

    def _named_engines(self) -> list[tuple[str, _EngineRecord]]:
        several = len({dev for dev, _ in self._engines}) > 1
        return [
            (f"{dev}/{name}" if several else name, engine)
            for (dev, name), engine in self._engines.items()
        ]

    def _engine_add(self, _: int, event: EngineAdd) -> None:
        self._engines.setdefault((event.dev, event.engine), _EngineRecord())

    def _engine_op(self, time: int, event: EngineOp) -> None:
        engine = self._engines.get((event.dev, event.engine))
        if engine is None:
            engine = self._engines[event.dev, event.engine] = _EngineRecord()
        if self.first_start is None:
            return
        self._uncounted[engine] += time - max(event.start, self.first_start)
        self._spans += 1
        if self._spans <= _KEPT_SPANS:
            engine.spans.append((event.start, time))

    def _job(self, job: int) -> JobRecord:
        if job not in self.jobs and len(self.jobs) < _KEPT_JOBS:
            self.jobs[job] = JobRecord()
        return self.jobs.get(job) or JobRecord()

    def _launch(self, _: int, event: Launch) -> None:
        self._job(event.job).name = event.name

    def _job_start(self, time: int, event: JobStart) -> None:
        if self.first_start is None:
            self.first_start = time
        self.job_count += 1
        self._job(event.job).start = time

    def _job_end(self, time: int, event: JobEnd) -> None:
        self.last_end = self._job(event.job).end = time
        while self._uncounted:
            engine, busy = self._uncounted.popitem()
            engine.busy += busy

    def _failure(self, _: int, event: JobFault | JobHang) -> None:
        if len(self.failures) < _KEPT_JOBS:
            verb = "faulted" if isinstance(event, JobFault) else "hung"
            job = f"job {event.job} "
            self.failures.append(f"{job}{verb}: {event.message.removeprefix(job)}")

    def _fault(self, time: int, event: FaultInjected) -> None:
        if len(self.faults) < _KEPT_JOBS:
            where = " ".join(filter(None, (event.dev, event.target))) or "the host"
            self.faults.append(f"{event.fault} struck {where} at {format_time(time)}")

    def _coredump(self, _: int, event: CoreDump) -> None:
        if len(self.coredumps) < _KEPT_JOBS:
            self.coredumps.append(event.text)

    def _ioctl(self, time: int, event: IoctlDone) -> None:
        if "WAIT" in event.name:
            self._last_wait = time
        elif self._first_submit is None and any(word in event.name for word in _SUBMITS):
            self._first_submit = event.start

    def _misuse(self, time: int, event: Misuse) -> None:
        key = event.kind, event.message
        known = self._misuses.get(key) or Finding(*key, job=event.job, time=time, count=0)
        self._misuses[key] = attrs.evolve(known, count=known.count + 1)
