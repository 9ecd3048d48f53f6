"""Gathers the lines that speak of one job (TRACE-1 to TRACE-8).

A capture may show a job through the scheduler's events, its driver's, its fences', or all of them,
and each names it in its own way: by fence number, by fence pointer, by ring and id, or by hardware
context and sequence number. Where two share no name, they are joined because one task or CPU emits
them back to back.
"""

import itertools
import re
from collections import defaultdict
from collections.abc import Callable, Hashable
from typing import NamedTuple

import attrs

from accelemu.tools.trace.formats.ftrace.lines import Line, Scan
from accelemu.tools.trace.model import FenceId
from accelemu.uapi.clock import US

SCHEDULER_DRIVERS = ("drm_sched", "amd_sched")
_BACK_TO_BACK = 200 * US
"""The longest that one function is taken to spend between two of its tracepoints."""

_N = r"(\d{1,20})"
_FENCE = rf"fence={_N}:{_N}"
_COUNTS = rf"ring=(.*?), job count:{_N}, hw job count:(-?\d{{1,20}})"
_SCHED_JOB = re.compile(rf"dev=(.*?), {_FENCE}, {_COUNTS}(?:, client_id:{_N})?")
_OLD_JOB = re.compile(rf"entity=([^,]+), id={_N}, fence=([^,]+), {_COUNTS}")
_AMDGPU_JOB = re.compile(
    rf"(?:sched_job={_N}, )?timeline=(.*?), (?:fence=|context=){_N}(?::|, seqno=){_N},"
)
_DMA_FENCE = re.compile(rf"driver=(.*?),? timeline=(.*?),? context={_N},? seqno={_N}")

PAYLOADS = {
    "drm_sched_job_queue": _SCHED_JOB,
    "drm_sched_job_run": _SCHED_JOB,
    "drm_sched_job_add_dep": re.compile(rf"{_FENCE} depends on {_FENCE}"),
    "drm_sched_job_unschedulable": re.compile(rf"{_FENCE} depends on unsignalled {_FENCE}"),
    "drm_sched_job_done": re.compile(rf"{_FENCE} signaled"),
    "drm_sched_job": _OLD_JOB,
    "drm_run_job": _OLD_JOB,
    "drm_sched_job_wait_dep": re.compile(
        rf"job ring=(.*?), id={_N}, depends fence=([^,]+), context={_N}, seq={_N}"
    ),
    "drm_sched_process_job": re.compile(r"fence=(\S+) signaled"),
    "amdgpu_cs_ioctl": _AMDGPU_JOB,
    "amdgpu_sched_run_job": _AMDGPU_JOB,
    "xdna_job": re.compile(
        rf"fence=\(context:{_N}, seqno:{_N}\), (.*?) seq#:(-?\d{{1,20}}) ([a-z][a-z ]*[a-z])"
    ),
    "amdxdna_debug_point": re.compile(r"(.*):(-?\d{1,20}) (.*\S)"),
    **{
        f"dma_fence_{name}": _DMA_FENCE
        for name in ("init", "emit", "enable_signal", "signaled", "wait_start", "wait_end")
    },
}


class Dependency(NamedTuple):
    line: Line
    target: FenceId
    blocks: bool | None
    """Whether the job stopped to wait for it. None where the event does not say (TRACE-6)."""


@attrs.define(eq=False)
class Job:
    """What has been seen of one job."""

    first: Line
    fence: FenceId | None = None
    driver: str = ""
    dev: str = ""
    ring: str = ""
    entity: str = ""
    """The pointer that the old events give."""
    id: str = ""
    hwctx: str = ""
    client_id: int | None = None
    ioctl: Line | None = None
    queue: Line | None = None
    run: Line | None = None
    done: Line | None = None
    counts: dict[str, tuple[int, int]] = attrs.Factory(dict)
    """`job count` and `hw job count`, at `queue` and at `run` (TRACE-3)."""
    hardware: FenceId | None = None
    dependencies: list[Dependency] = attrs.Factory(list)


def short(fence: FenceId) -> FenceId:
    """As the dma_fence events print it (TRACE-7)."""
    return fence[0] & 0xFFFFFFFF, fence[1] & 0xFFFFFFFF


def fence_of(line: Line) -> FenceId:
    """The fence of a dma_fence event."""
    return int(line.fields[2]), int(line.fields[3])


class Joiner:
    def __init__(self, scan: Scan) -> None:
        self.jobs: list[Job] = []
        self.by_fence: dict[FenceId, Job] = {}
        """By the `short` form of the *finished* fence."""
        self.fence_lines: list[Line] = []
        self.signals: dict[FenceId, Line] = {}
        self.notes: list[str] = []
        self._by_pointer: dict[str, Job] = {}
        self._by_name: dict[tuple[str, str], Job] = {}
        """By ring and id, or by hardware context and sequence number."""
        self._latest: dict[tuple[str, int], tuple[Line, Job]] = {}
        """The last job that each task queued and ran, and that each CPU ended."""
        self._recent: dict[tuple[str, int], Line] = {}
        handlers: dict[str, Callable[[Line], None]] = {
            "drm_sched_job_queue": self._sched_job,
            "drm_sched_job_run": self._sched_job,
            "drm_sched_job_add_dep": self._dependency,
            "drm_sched_job_unschedulable": self._dependency,
            "drm_sched_job_done": self._sched_done,
            "drm_sched_job": self._old_job,
            "drm_run_job": self._old_job,
            "drm_sched_job_wait_dep": self._old_dependency,
            "drm_sched_process_job": self._old_done,
            "amdgpu_cs_ioctl": self._amdgpu_job,
            "amdgpu_sched_run_job": self._amdgpu_job,
            "xdna_job": self._xdna_job,
            "amdxdna_debug_point": self._xdna_point,
        }
        for line in scan.lines:
            handlers.get(line.event, self._fence)(line)
        self._number_fences(lossless=not scan.losses)
        self._share_names()
        self._stand_in_for_submits()

    # gpu_scheduler since 6.17.

    def _sched_job(self, line: Line) -> None:
        dev, context, seqno, ring, queued, credits, client_id = line.fields
        job = self._numbered(line, (int(context), int(seqno)))
        job.dev, job.ring = dev, ring
        if client_id:
            job.client_id = int(client_id)
        self._reach(job, line, line.event.endswith("queue"), (int(queued), int(credits)))

    def _dependency(self, line: Line) -> None:
        context, seqno, dep_context, dep_seqno = map(int, line.fields)
        blocks = line.event.endswith("unschedulable")
        job = self._numbered(line, (context, seqno))
        job.dependencies.append(Dependency(line, (dep_context, dep_seqno), blocks))

    def _sched_done(self, line: Line) -> None:
        self._end(self._numbered(line, (int(line.fields[0]), int(line.fields[1]))), line)

    # gpu_scheduler before that.

    def _old_job(self, line: Line) -> None:
        entity, number, pointer, ring, queued, credits = line.fields
        queues = line.event == "drm_sched_job"
        job = self._by_pointer.get(pointer)
        if job is None or (job.ring, job.id) != (ring, number):  # Its end was lost (TRACE-6).
            job = self._open(ring, number)
            if job is None or job.entity:
                job = self._new(line)
        job.entity, job.ring, job.id = entity, ring, number
        self._by_pointer[pointer] = self._by_name[ring, number] = job
        made = self._just_before(line, "init", line.pid)
        if queues and made is not None:
            self._name(job, fence_of(made))
        self._reach(job, line, queues, (int(queued), int(credits)))

    def _old_dependency(self, line: Line) -> None:
        ring, number, pointer, context, seqno = line.fields
        job = self._open(ring, number) or self._new(line)
        job.ring, job.id = ring, number
        self._by_name[ring, number] = job
        fence = int(context), int(seqno)
        if other := self._by_pointer.get(pointer):
            self._name(other, fence)
        job.dependencies.append(Dependency(line, fence, None))

    def _old_done(self, line: Line) -> None:
        job = self._by_pointer.pop(line.fields[0], None)
        self._end(job or self._new(line), line)

    # The drivers' own events.

    def _amdgpu_job(self, line: Line) -> None:
        number, ring, context, seqno = line.fields
        fence = int(context), int(seqno)
        job = self._open(ring, number) if number else None
        if job is None or job.fence is not None or short(fence) in self.by_fence:
            job = self._numbered(line, fence)
        self._name(job, fence)
        job.driver, job.ring = "amdgpu", job.ring or ring
        if number:
            job.id = number
            self._by_name[ring, number] = job
        self._reach(job, line, line.event == "amdgpu_cs_ioctl")

    def _xdna_job(self, line: Line) -> None:
        context, seqno, hwctx, number, step = line.fields
        fence = int(context), int(seqno)
        job = self.by_fence.get(short(fence)) or self._open(hwctx, number)
        if job is None and step == "job free":
            return
        runs = step in ("job run", "sent to device")
        if job is None and runs:
            job = self._unclaimed(line, "run")
        job = job or self._new(line)
        self._name(job, fence)
        self._claim(job, hwctx, number)
        if runs:
            self._reach(job, line, queues=False)
        elif step == "signaling fence":
            job.done = job.done or line

    def _xdna_point(self, line: Line) -> None:
        hwctx, number, step = line.fields
        if step == "job received":
            self._recent["ioctl", line.pid] = line
        elif step == "job pushed":
            job = self._by_name.get((hwctx, number))
            job = job or self._unclaimed(line, "queue") or self._new(line)
            self._claim(job, hwctx, number)
            job.ioctl = self._recent.pop(("ioctl", line.pid), None)
            job.queue = job.queue or line

    def _unclaimed(self, line: Line, stage: str) -> Job | None:
        """The job that the scheduler's event has just shown this task to queue or run."""
        seen, job = self._latest.get((stage, line.pid), (line, None))
        return job if job and not job.hwctx and line.time - seen.time <= _BACK_TO_BACK else None

    def _claim(self, job: Job, hwctx: str, number: str) -> None:
        job.driver, job.hwctx = "amdxdna", hwctx
        self._by_name[hwctx, number] = job

    # dma_fence.

    def _fence(self, line: Line) -> None:
        self.fence_lines.append(line)
        fence, of_scheduler = fence_of(line), line.fields[0] in SCHEDULER_DRIVERS
        if line.event == "dma_fence_init" and of_scheduler:
            self._recent["init", line.pid] = line  # *Finished* is the second of the two (TRACE-4).
        if line.event != "dma_fence_signaled":
            return
        self.signals.setdefault(fence, line)
        seen, ended = self._latest.pop(("done", line.cpu), (line, None))
        if ended and of_scheduler and line.time - seen.time <= _BACK_TO_BACK:
            self._name(ended, fence)
        job = self.by_fence.get(fence)
        if job is not None and job.run is not None and job.done is None:
            self._end(job, line)
        if of_scheduler or job is not None:
            self._recent.pop(("hardware", line.cpu), None)
        else:
            self._recent["hardware", line.cpu] = line

    # Bookkeeping.

    def _new(self, line: Line) -> Job:
        self.jobs.append(Job(line))
        return self.jobs[-1]

    def _numbered(self, line: Line, fence: FenceId) -> Job:
        job = self.by_fence.get(short(fence)) or self._new(line)
        job.fence = max(job.fence or fence, fence)  # The 64-bit form, if any event has it.
        self.by_fence[short(fence)] = job
        return job

    def _name(self, job: Job, fence: FenceId) -> None:
        if job.fence is None and short(fence) not in self.by_fence:
            job.fence = fence
            self.by_fence[short(fence)] = job

    def _open(self, ring: str, number: str) -> Job | None:
        job = self._by_name.get((ring, number))
        return job if job and job.done is None else None

    def _just_before(self, line: Line, what: str, where: int) -> Line | None:
        earlier = self._recent.pop((what, where), None)
        return earlier if earlier and line.time - earlier.time <= _BACK_TO_BACK else None

    def _reach(
        self, job: Job, line: Line, queues: bool, counts: tuple[int, int] | None = None
    ) -> None:
        """The job is queued or run. Only the scheduler's events have counts, and theirs win."""
        stage = "queue" if queues else "run"
        if queues and (counts or job.queue is None):
            job.ioctl, job.queue = job.ioctl or job.queue, line
        elif not queues:
            job.run = job.run or line
        if counts:
            job.counts.setdefault(stage, counts)
            self._latest[stage, line.pid] = line, job

    def _end(self, job: Job, line: Line) -> None:
        job.done = line
        if hardware := self._just_before(line, "hardware", line.cpu):
            job.hardware = fence_of(hardware)
        if job.fence is None:
            self._latest["done", line.cpu] = line, job

    # What only the whole capture shows.

    def _number_fences(self, lossless: bool) -> None:
        """Give a fence to each job that the old events show by pointer alone.

        An entity's seqnos count its jobs, so one known fence numbers the rest, unless some may be
        missing. Failing that, contexts are made up, above all the real ones.
        """
        entities: dict[Hashable, list[Job]] = defaultdict(list)
        for job in self.jobs:
            entities[job.entity or job.hwctx or job.ring].append(job)
        named = [d.target for job in self.jobs for d in job.dependencies]
        taken = [*self.by_fence, *map(fence_of, self.fence_lines), *named]
        spare = itertools.count(max((fence[0] for fence in taken), default=0) + 2, 2)
        for jobs in entities.values():
            if all(job.fence for job in jobs):
                continue
            bases = {(j.fence[0], j.fence[1] - at) for at, j in enumerate(jobs) if j.fence}
            context, first = next(spare), 1
            if lossless and len(bases) == 1 and (jobs[0].entity or jobs[0].hwctx):
                context, first = bases.pop()
            else:
                self.notes[:] = ["some jobs' fence numbers were not recorded, and are made up"]
            for at, job in enumerate(jobs):
                self._name(job, (context, first + at))
                job.fence = job.fence or (next(spare), 1)

    def _share_names(self) -> None:
        """Fill in device, ring and owner from the other jobs of the same context or ring."""
        contexts: dict[int, list[Job]] = defaultdict(list)
        for job in self.jobs:
            assert job.fence is not None
            contexts[job.fence[0]].append(job)
        for jobs in contexts.values():
            for field in ("driver", "dev", "ring", "entity", "hwctx", "client_id"):
                known = next((v for job in jobs if (v := getattr(job, field))), None)
                for job in jobs:
                    if known and not getattr(job, field):
                        setattr(job, field, known)
        devices: dict[str, set[str]] = defaultdict(set)
        drivers = {job.ring: job.driver for job in self.jobs if job.driver}
        for job in self.jobs:
            if job.dev:
                devices[job.ring].add(job.dev)
        for job in self.jobs:
            if not job.dev:
                only = min(devices[job.ring]) if len(devices[job.ring]) == 1 else ""
                job.dev = only or job.driver or drivers.get(job.ring, "drm")
            # Each hardware context has its own scheduler, though they may all have one name.
            job.ring = job.hwctx or job.ring or "unknown"

    def _stand_in_for_submits(self) -> None:
        """`xdna_job` alone is a common choice of event, and shows all but the submission."""
        jobs = [job for job in self.jobs if job.driver == "amdxdna"]
        if jobs and not any(job.queue for job in jobs):
            self.notes.append("no amdxdna submissions were recorded: a job is queued when it runs")
            for job in jobs:
                job.queue = job.run
