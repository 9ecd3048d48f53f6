"""Takes the events of processes, the runtime, fences and the scheduler."""

import errno
from collections import defaultdict

from accelemu.tools.trace.builder.parts import Parts
from accelemu.tools.trace.formats import Record
from accelemu.tools.trace.model import Call, Job, Source, Wait


class KernelEvents(Parts):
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

    def on_launch(self, time: int, record: Record) -> None:
        if job := self.jobs.get(record["job"]):
            job.name, job.requested = record.get("name", ""), min(record["requested"], job.first)

    def on_driver_log(self, time: int, record: Record) -> None:
        self.note(time, record, "log", record["message"])

    def on_uevent(self, time: int, record: Record) -> None:
        self.note(time, record, "uevent", f"{record['action']} {record['variables']}".strip())

    def on_fault_injected(self, time: int, record: Record) -> None:
        target = f" on {record['target']}" if record["target"] else ""
        self.note(time, record, "injected", f"{record['fault']}{target}")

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


class SchedulerEvents(KernelEvents):
    def on_drm_sched_init(self, time: int, record: Record) -> None:
        ring = self.ring(record).ring
        ring.policy, ring.credit_limit = record.get("policy", ""), record.get("credit_limit", 0)
        ring.policies.append((time, ring.policy))

    def on_drm_sched_job_queue(self, time: int, record: Record) -> None:
        job, pid = self.job(record), record.get("pid", 0)
        job.queued, job.context = time, record.get("entity", "")
        job.priority, job.credits = record.get("priority"), record.get("credits", 1)
        if pid or "client_id" in record:
            job.client = self.client(record.get("client_id") or pid, pid)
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
