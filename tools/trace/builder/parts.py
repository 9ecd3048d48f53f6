"""The tables in which events look up the parts of a run while it is being built."""

from collections import deque

import attrs

from accelemu.tools.trace.formats import Record
from accelemu.tools.trace.model import (
    Client,
    Engine,
    Fence,
    Hold,
    Job,
    Note,
    Partition,
    Ring,
    Run,
    Source,
)


@attrs.define
class RingState:
    """What is open on a ring, while the events go by."""

    ring: Ring
    entries: dict[int, Job] = attrs.Factory(dict)
    doorbells: deque[tuple[int, int]] = attrs.Factory(deque)
    held: tuple[int, str] | None = None
    stopped: int | None = None
    short: tuple[int, int] | None = None
    """Since when which job has lacked credits."""
    partition: Partition | None = None
    running: dict[int, Job] = attrs.Factory(dict)

    def release(self, time: int, by: str = "") -> None:
        if self.held is not None:
            self.ring.holds.append(Hold(self.held[0], time, self.held[1], by))
            self.held = None

    def credits_came(self, time: int) -> None:
        if self.short is not None:
            self.ring.short_of_credits.append((self.short[0], time))
            self.short = None

    def restart(self, time: int) -> None:
        if self.stopped is not None:
            self.ring.holds.append(Hold(self.stopped, time, "stopped"))
            self.stopped = None


class Parts:
    """Finds the parts of a run by their keys, or makes them."""

    def __init__(self, source: Source) -> None:
        self.run = Run(source)
        self.jobs: dict[int, Job] = {}
        self.rings: dict[tuple[str, str], RingState] = {}
        self.on_device: dict[tuple[str, int], Job] = {}
        """The job that last started under each id. A user queue may repeat one."""
        self.recorded: set[Ring] = set()
        """The rings whose firmware is in the trace."""
        self._nowhere = Ring("", "")

    def fence(self, context: int, seqno: int) -> Fence:
        fence = self.run.fences.get((context, seqno))
        if fence is None:
            fence = self.run.fences[context, seqno] = Fence(context, seqno)
        return fence

    def ring(self, record: Record) -> RingState:
        key = record.get("dev", ""), record["ring"]
        if key not in self.rings:
            self.run.rings[key] = Ring(*key)
            self.rings[key] = RingState(self.run.rings[key])
        return self.rings[key]

    def job(self, record: Record) -> Job:
        """The scheduler's job that an event is about."""
        job = self.jobs.get(record["job"])
        if job is None:
            job = self.jobs[record["job"]] = Job(record["job"], self._nowhere)
            self.run.jobs.append(job)
        if job.ring is self._nowhere and "ring" in record:
            job.ring = self.ring(record).ring
        if job.fence is None and "seqno" in record:
            job.fence = fence = self.fence(record["context"], record["seqno"])
            fence.job, fence.role = job, "finished"
        return job

    def unscheduled_job(self, record: Record, ring: Ring) -> Job:
        job = Job(record["job"], ring, scheduled=False)
        self.run.jobs.append(job)
        ring.jobs.append(job)
        return job

    def device_job(self, record: Record) -> Job | None:
        return self.on_device.get((record.get("dev", ""), record.get("job", -1)))

    def client(self, number: int, pid: int) -> Client:
        client = self.run.clients.get(number)
        if client is None:
            client = self.run.clients[number] = Client(number, pid)
        return client

    def engine(self, dev: str, name: str) -> Engine:
        engine = self.run.engines.get((dev, name))
        if engine is None:
            engine = self.run.engines[dev, name] = Engine(dev, name)
        return engine

    def note(self, time: int, record: Record, kind: str, text: str, job: Job | None = None) -> None:
        text = "; ".join(line.strip() for line in text.splitlines())
        note = Note(time, record.get("dev") or record.get("device", ""), kind, text)
        self.run.notes.append(note)
        if job is not None:
            job.notes += (note,)
