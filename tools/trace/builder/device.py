"""Takes the events of rings, firmware and engines, which every family of device shares."""

import sys

from accelemu.tools.trace.builder.kernel import SchedulerEvents
from accelemu.tools.trace.formats import Record
from accelemu.tools.trace.model import Client, Hold, Op, Partition, Source, Stall, Tenure


class DeviceEvents(SchedulerEvents):
    def __init__(self, source: Source) -> None:
        super().__init__(source)
        self.owners: dict[tuple[str, str], Client] = {}

    def close_spans(self) -> None:
        for state in self.rings.values():
            state.release(self.run.end)
            state.credits_came(self.run.end)
            state.restart(self.run.end)
            for entry, job in state.entries.items():
                job.doorbell = next((at for last, at in state.doorbells if last >= entry), None)

    def on_queue_create(self, time: int, record: Record) -> None:
        owner = self.client(record["client"], record["pid"])
        self.owners[record["dev"], record["context"]] = owner

    def on_ring_write(self, time: int, record: Record) -> None:
        state, job = self.ring(record), self.jobs.get(record["job"])
        if job is None or job.dev != state.ring.dev or job.done is not None:
            job = self.unscheduled_job(record, state.ring)
            job.run = time
        state.entries[record["entry"]] = job
        if self.run.source.header:
            self.recorded.add(job.ring)

    def on_doorbell(self, time: int, record: Record) -> None:
        self.ring(record).doorbells.append((record["entry"], time))

    def on_slot_wait(self, time: int, record: Record) -> None:
        state = self.ring(record)
        state.release(time)
        state.held = time, record["reason"]

    def on_slot_grant(self, time: int, record: Record) -> None:
        state, switch = self.ring(record), record.get("switch", 0)
        key = state.ring.dev, record["slot"]
        state.partition = partition = self.run.partitions.setdefault(key, Partition(*key))
        state.release(time, partition.tenures[-1].tenant if partition.tenures else "")
        partition.tenures.append(Tenure(state.ring.name, time, switch))
        partition.jobs.extend(state.running.values())
        if switch:
            state.ring.holds.append(Hold(time, time + switch, "switch"))

    def on_slot_release(self, time: int, record: Record) -> None:
        state = self.ring(record)
        state.partition = None
        if partition := self.run.partitions.get((state.ring.dev, record["slot"])):
            for tenure in reversed(partition.tenures):
                if tenure.tenant == state.ring.name and tenure.end is None:
                    tenure.end, tenure.reason = time, record.get("reason", "")
                    break

    def on_job_start(self, time: int, record: Record) -> None:
        state, entry = self.ring(record), record.get("entry")
        job = self.jobs.get(record["job"]) if entry is None else state.entries.pop(entry, None)
        job = job or self.unscheduled_job(record, state.ring)
        job.start, job.context = time, job.context or record.get("context", "")
        job.client = job.client or self.owners.get((job.dev, job.context))
        doorbells = state.doorbells
        while doorbells and entry is not None and doorbells[0][0] < entry:
            doorbells.popleft()
        if doorbells:
            job.doorbell = doorbells[0][1]
        if state.held is not None:
            state.release(time)
        if state.partition is not None:
            state.partition.jobs.append(job)
        self.on_device[state.ring.dev, job.id] = state.running[job.id] = job
        self.recorded.add(job.ring)

    def on_job_end(self, time: int, record: Record) -> None:
        if job := self.ring(record).running.pop(record["job"], None):
            job.end, job.status = time, record.get("status", "ok")

    def on_job_fault(self, time: int, record: Record) -> None:
        self.note(time, record, "fault", record["message"], self.device_job(record))

    def on_misuse(self, time: int, record: Record) -> None:
        self.note(time, record, "misuse", record["message"], self.device_job(record))

    def on_job_hang(self, time: int, record: Record) -> None:
        job = self.device_job(record) or self.jobs.get(record["job"])
        self.note(time, record, "hang", record["message"], job)

    def on_reset(self, time: int, record: Record) -> None:
        dev, name = record["dev"], record["ring"]
        for ring in self.run.rings.values():
            if ring.dev == dev and name in ("", ring.name):
                ring.holds.append(Hold(time - record["duration"], time, "reset"))
        outcome = "failed" if record.get("failed") else "done"
        self.note(time, record, "reset", f"reset of {name or 'the device'} {outcome}")

    def on_engine_add(self, time: int, record: Record) -> None:
        self.engine(record.get("dev", ""), record["engine"]).kind = record.get("kind", "")

    def on_engine_op(self, time: int, record: Record) -> None:
        get, start = record.get, record["start"]
        dev, name = get("dev", ""), record["engine"]
        queued = get("queued") or start
        engine = self.run.engines.get((dev, name)) or self.engine(dev, name)
        job = self.on_device.get((dev, get("job", -1)))
        if not queued <= start <= time:
            queued = start = min(start, time)
        op = Op(
            engine,
            job,
            sys.intern(get("op", "")),
            sys.intern(get("label", "")),
            sys.intern(get("thread", "")),
            queued,
            start,
            time,
            get("ddr_bytes", 0),
            get("scratch_top", 0),
        )
        engine.ops.append(op)
        if job is None:
            self.adopt_op(op)
        else:
            job.ops.append(op)

    def on_stall(self, time: int, record: Record) -> None:
        get, job, start = record.get, self.device_job(record), min(record["start"], time)
        names = get("dev", ""), get("thread", ""), record["cause"], get("on", "")
        dev, thread, cause, on = map(sys.intern, names)  # A long run has millions of each.
        stall = Stall(dev, thread, job, cause, on, start, time)
        self.run.stalls.append(stall)
        if job is None:
            self.adopt_stall(stall)
        else:
            job.stalls.append(stall)

    def adopt_op(self, op: Op) -> None:
        """Find the job of a command that names none, if the family knows how."""

    def adopt_stall(self, stall: Stall) -> None:
        """Likewise."""
