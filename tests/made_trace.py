"""Traces written by hand, in microseconds, so that what an analysis should say is known."""

import json

from command_line import accelemu

US = 1_000_000
HEADER = {"format": "accelemu-trace", "version": 1, "seed": 0, "profiles": [{"name": "made"}]}


def trace(*arguments, status=0):
    """The output of `accelemu trace ...`."""
    result = accelemu("trace", *arguments, status=status)
    return result.stderr if status == 2 else result.stdout


def ask(*arguments, status=0):
    return json.loads(trace(*arguments, "--json", status=status))


def nonzero(times):
    return {name: round(time, 6) for name, time in times.items() if time}


class Made:
    """Job N has the fence `10*N:1` in an entity of its own, unless `fence` says otherwise."""

    def __init__(self, path):
        self.path = path
        self.events = []
        self.entries = {}

    def add(self, time, name, /, **fields):
        if time is not None:
            for key in fields.keys() & {"start", "queued", "switch", "duration", "requested"}:
                fields[key] *= US
            self.events.append({"t": time * US, "ev": name, **fields})

    def fence(self, context, seqno, created, signaled, driver="sw_sync", members=(), error=0):
        name = {"context": context, "seqno": seqno}
        self.add(created, "dma_fence_init", **name, driver=driver, timeline="made")
        for member in members:
            self.add(
                created,
                "dma_fence_member",
                **name,
                member_context=member[0],
                member_seqno=member[1],
            )
        self.add(signaled, "dma_fence_signaled", **name, error=error)

    def job(self, job, *times, ring="ring", fence=None, after=(), priority=2, pid=1, entity=None):
        """`times` are queued, run, start, end and done, for as many of those as it reached."""
        queued, run, start, end, done = (*times, *[None] * 5)[:5]
        context, seqno = fence or (10 * job, 1)
        name, where = {"job": job, "context": context, "seqno": seqno}, {"dev": "d", "ring": ring}
        entity = entity or f"ctx{context}"
        self.entries[ring] = entry = self.entries.get(ring, 0) + 1
        owner = {"client_id": pid, "pid": pid, "entity": entity, "priority": priority}
        self.add(queued, "drm_sched_job_queue", **name, **where, **owner)
        for dep in after:
            self.add(queued, "drm_sched_job_add_dep", **name, dep_context=dep[0], dep_seqno=dep[1])
        self.add(run, "drm_sched_job_run", **name, **where)
        self.add(run, "ring_write", **where, entry=entry, job=job)
        self.add(start, "job_start", **where, entry=entry, job=job, context=entity)
        self.add(end, "job_end", **where, entry=entry, job=job, context=entity, status="ok")
        self.add(done, "drm_sched_job_done", **name, error=0)
        self.fence(context, seqno, queued, done, "drm_sched")

    def op(self, engine, job, start, end, thread="main", queued=None, **fields):
        queued = start if queued is None else queued
        what = {"engine": engine, "job": job, "op": "work", "thread": thread}
        self.add(end, "engine_op", dev="d", **what, queued=queued, start=start, **fields)

    def stall(self, job, cause, start, end, on="", thread="main"):
        self.add(end, "stall", dev="d", thread=thread, job=job, cause=cause, on=on, start=start)

    def wait(self, fence, start, end, pid=1):
        for time, name in ((start, "start"), (end, "end")):
            self.add(time, f"dma_fence_wait_{name}", context=fence[0], seqno=fence[1], pid=pid)

    def save(self, *, whole=True, until=0):
        events = sorted(self.events, key=lambda event: event["t"])
        if whole:
            events.append({"t": max(events[-1]["t"], until * US), "ev": "trace_end"})
        self.path.write_text("".join(f"{json.dumps(each)}\n" for each in (HEADER, *events)))
        return self.path
