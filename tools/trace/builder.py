"""Folds a stream of records into a `Run`. Method `on_NAME` takes the event called NAME.

It assumes little, since a capture starts and ends anywhere: whatever an event mentions is made on
first sight. A field read with `[]` is required, and an event without it is skipped and counted.
"""

import errno
from collections import defaultdict, deque
from collections.abc import Iterable

import attrs

from accelemu.tools.trace.formats import Record
from accelemu.tools.trace.model import (
    Call,
    Client,
    Engine,
    Fence,
    Hold,
    Job,
    Note,
    Op,
    Partition,
    Ring,
    Run,
    Source,
    Stall,
    Tenure,
    Wait,
)
from accelemu.tools.trace.repair import fill_gaps


def build(records: Iterable[Record], source: Source) -> Run:
    builder = _Builder(source)
    run = builder.run
    handlers = {name[3:]: getattr(builder, name) for name in dir(builder) if name[:3] == "on_"}
    count = skipped = end = 0
    for count, record in enumerate(records, 1):
        time = record["t"]
        if count == 1:
            run.start = end = time
        elif time > end:
            end = time
        if handler := handlers.get(record["ev"]):
            try:
                handler(time, record)
            except KeyError:
                skipped += 1
    run.events, run.end = count, end
    if skipped:
        source.notes.append(f"{skipped:,} event{'s' * (skipped > 1)} skipped for a missing field")
        source.whole = False
    builder.close_spans()
    fill_gaps(run, builder.recorded)
    return run


@attrs.define
class _RingState:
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

    def release(self, time: int) -> None:
        if self.held is not None:
            self.ring.holds.append(Hold(self.held[0], time, self.held[1]))
            self.held = None

    def credits_came(self, time: int) -> None:
        if self.short is not None:
            self.ring.short_of_credits.append((self.short[0], time))
            self.short = None

    def restart(self, time: int) -> None:
        if self.stopped is not None:
            self.ring.holds.append(Hold(self.stopped, time, "stopped"))
            self.stopped = None


class _Parts:
    """Finds the parts of a run by their keys, or makes them."""

    def __init__(self, source: Source) -> None:
        self.run = Run(source)
        self.jobs: dict[int, Job] = {}
        self.rings: dict[tuple[str, str], _RingState] = {}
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

    def ring(self, record: Record) -> _RingState:
        key = record.get("dev", ""), record["ring"]
        if key not in self.rings:
            self.run.rings[key] = Ring(*key)
            self.rings[key] = _RingState(self.run.rings[key])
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
        note = Note(time, record.get("dev") or record.get("device", ""), kind, text)
        self.run.notes.append(note)
        if job is not None:
            job.notes += (note,)


class _KernelEvents(_Parts):
    def __init__(self, source: Source) -> None:
        super().__init__(source)
        self.in_call: dict[int, list[Job]] = defaultdict(list)
        """By pid, the jobs whose ioctl has not returned."""

    def on_lost(self, time: int, record: Record) -> None:
        self.run.losses.append(time)

    def on_process_start(self, time: int, record: Record) -> None:
        self.run.processes[record["pid"]] = record["name"]

    def on_drm_open(self, time: int, record: Record) -> None:
        self.client(record["client_id"], record["pid"])

    def on_ioctl(self, time: int, record: Record) -> None:
        pid, name, start = record["pid"], record["name"], record["start"]
        self.run.calls.append(Call(pid, name, start, time, record.get("errno", 0)))
        if pid in self.in_call and "WAIT" not in name.removesuffix("USERQ_WAIT"):
            for job in self.in_call.pop(pid):
                if start <= job.first:
                    job.submitted = start

    def on_driver_log(self, time: int, record: Record) -> None:
        self.note(time, record, "log", record["message"])

    def on_uevent(self, time: int, record: Record) -> None:
        self.note(time, record, "uevent", f"{record['action']} {record['variables']}".strip())

    def on_dma_fence_init(self, time: int, record: Record) -> None:
        fence = self.fence(record["context"], record["seqno"])
        fence.created = time
        fence.driver, fence.timeline = record.get("driver", ""), record.get("timeline", "")

    def on_dma_fence_member(self, time: int, record: Record) -> None:
        member = self.fence(record["member_context"], record["member_seqno"])
        self.fence(record["context"], record["seqno"]).members += (member,)

    def on_dma_fence_signaled(self, time: int, record: Record) -> None:
        fence = self.fence(record["context"], record["seqno"])
        if fence.signaled is None:
            fence.signaled, fence.error = time, record.get("error", 0)
            self.run.signals.append(fence)
        if not fence.driver:
            fence.driver, fence.timeline = record.get("driver", ""), record.get("timeline", "")

    def on_dma_fence_wait_start(self, time: int, record: Record) -> None:
        self.fence(record["context"], record["seqno"]).waits += (Wait(record.get("pid", 0), time),)

    def on_dma_fence_wait_end(self, time: int, record: Record) -> None:
        fence, pid = self.fence(record["context"], record["seqno"]), record.get("pid", 0)
        for wait in reversed(fence.waits):
            if wait.pid == pid and wait.end is None:
                wait.end = time
                return
        fence.waits += (Wait(pid, None, time),)

    def on_drm_syncobj_set(self, time: int, record: Record) -> None:
        if record["context"] < 0:
            return
        syncobj, point, waiting = record["syncobj"], record["point"], self.run.unsubmitted
        self.fence(record["context"], record["seqno"]).syncobjs += ((syncobj, point),)
        if waiting:
            for key in [key for key in waiting if key[0] == syncobj and key[1] <= point]:
                del waiting[key]

    def on_drm_syncobj_wait_for_submit(self, time: int, record: Record) -> None:
        key = record["syncobj"], record["point"]
        self.run.unsubmitted.setdefault(key, Wait(record["pid"], time))


class _SchedulerEvents(_KernelEvents):
    def on_drm_sched_init(self, time: int, record: Record) -> None:
        ring = self.ring(record).ring
        ring.policy, ring.credit_limit = record.get("policy", ""), record.get("credit_limit", 0)
        ring.policies.append((time, ring.policy))

    def on_drm_sched_job_queue(self, time: int, record: Record) -> None:
        job, pid = self.job(record), record.get("pid", 0)
        job.queued, job.context = time, record.get("entity", "")
        job.priority, job.credits = record.get("priority"), record.get("credits", 1)
        if pid or "client_id" in record:
            job.client = self.client(record.get("client_id", pid), pid)
        self.in_call[pid].append(job)

    def on_drm_sched_job_add_dep(self, time: int, record: Record) -> None:
        self.job(record).dependencies += (self.fence(record["dep_context"], record["dep_seqno"]),)

    def on_drm_sched_job_unschedulable(self, time: int, record: Record) -> None:
        self.job(record).blocked_on += (self.fence(record["dep_context"], record["dep_seqno"]),)

    def on_drm_sched_job_no_credits(self, time: int, record: Record) -> None:
        state = self.ring(record)
        state.short = state.short[0] if state.short else time, record["job"]

    def on_drm_sched_job_run(self, time: int, record: Record) -> None:
        job, state = self.job(record), self.ring(record)
        job.run, job.ring = time, state.ring
        state.ring.jobs.append(job)
        if state.short is not None:
            state.credits_came(time)
        if job.client is None and "client_id" in record:
            job.client = self.client(record["client_id"], 0)
        job.context = job.context or record.get("entity", "")

    def on_drm_sched_job_done(self, time: int, record: Record) -> None:
        job = self.job(record)
        job.done, job.error = time, record.get("error", 0)
        if record.get("hw_context", -1) >= 0:
            hardware = self.fence(record["hw_context"], record["hw_seqno"])
            if hardware.job is None:
                hardware.job, hardware.role = job, "hardware"

    def on_drm_sched_job_killed(self, time: int, record: Record) -> None:
        job = self.job(record)
        job.done, job.killed, job.error = time, True, record.get("error", errno.ESRCH)
        state = self.rings.get((job.dev, job.ring.name))
        if state is not None and state.short is not None and state.short[1] == job.id:
            state.credits_came(time)

    def on_drm_sched_job_timedout(self, time: int, record: Record) -> None:
        job = self.job(record)
        self.note(time, record, "timeout", f"{job} went to the timeout handler", job)

    def on_drm_sched_stop(self, time: int, record: Record) -> None:
        self.ring(record).stopped = time

    def on_drm_sched_start(self, time: int, record: Record) -> None:
        self.ring(record).restart(time)


class _Builder(_SchedulerEvents):
    """Adds the events of firmware and engines."""

    def __init__(self, source: Source) -> None:
        super().__init__(source)
        self._owners: dict[tuple[str, str], Client] = {}

    def close_spans(self) -> None:
        for state in self.rings.values():
            state.release(self.run.end)
            state.credits_came(self.run.end)
            state.restart(self.run.end)
            for entry, job in state.entries.items():
                job.doorbell = next((at for last, at in state.doorbells if last >= entry), None)

    def on_queue_create(self, time: int, record: Record) -> None:
        owner = self.client(record["client"], record["pid"])
        self._owners[record["dev"], record["context"]] = owner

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
        state.release(time)
        state.partition = partition = self.run.partitions.setdefault(key, Partition(*key))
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
        job.client = job.client or self._owners.get((job.dev, job.context))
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
        get, start = record.get, min(record["start"], time)
        dev = get("dev", "")
        engine, job = self.engine(dev, record["engine"]), self.on_device.get((dev, get("job", -1)))
        op = Op(
            engine,
            job,
            get("op", ""),
            get("label", ""),
            get("thread", ""),
            get("queued", start),
            start,
            time,
            get("ddr_bytes", 0),
            get("scratch_top", 0),
        )
        engine.ops.append(op)
        if job is not None:
            job.ops.append(op)

    def on_stall(self, time: int, record: Record) -> None:
        get, job, start = record.get, self.device_job(record), min(record["start"], time)
        cause = record["cause"]
        stall = Stall(get("dev", ""), get("thread", ""), job, cause, get("on", ""), start, time)
        self.run.stalls.append(stall)
        if job is not None:
            job.stalls.append(stall)
