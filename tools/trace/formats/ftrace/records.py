"""Tells a capture's story in native events, each at the place of the line that showed it."""

import bisect
import errno
import itertools
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from accelemu.tools.trace.formats import Record
from accelemu.tools.trace.formats.ftrace.joiner import Job, Joiner, fence_of, short
from accelemu.tools.trace.formats.ftrace.lines import Line, Loss
from accelemu.tools.trace.model import FenceId
from accelemu.uapi.clock import US

_DETACHED = "detached-driver"
_CONTAINERS = ("dma_fence_array", "dma_fence_chain")
_IRQ_WORK = 50 * US
"""The longest that a container is taken to lag behind its last member."""
_HWCTX = re.compile(r"hwctx\.(\d{1,10})\.")
_IOCTLS = {"amdgpu": "DRM_IOCTL_AMDGPU_CS", "amdxdna": "DRM_IOCTL_AMDXDNA_EXEC_CMD"}


def translate(joiner: Joiner, losses: Sequence[Loss], origin: int) -> Iterator[Record]:
    story = _Story(joiner, losses, origin)
    story.told.sort(key=lambda entry: (entry[1]["t"], entry[0]))
    return (record for _, record in story.told)


class _Story:
    def __init__(self, joiner: Joiner, losses: Sequence[Loss], origin: int) -> None:
        self.told: list[tuple[int, Record]] = []
        self._joiner, self._origin = joiner, origin
        self._tasks: dict[int, str] = {}
        self._last_signal: dict[int, Line] = {}
        self._ids = {job: number for number, job in enumerate(joiner.jobs, 1)}
        spans = sorted(losses)
        self._loss_starts = [loss.start for loss in spans]
        self._loss_ends = list(itertools.accumulate((loss.end for loss in spans), max))
        rings: dict[tuple[str, str], list[Job]] = defaultdict(list)
        for job in joiner.jobs:
            _undo_skew(job)
            rings[job.dev, job.ring].append(job)
        self._credits = {
            job: credits for jobs in rings.values() for job, credits in self._weigh(jobs).items()
        }
        for job in joiner.jobs:
            self._tell_job(job)
        for line in joiner.fence_lines:
            self._tell_fence(line)
        for pid, name in self._tasks.items():
            self.told.append((-1, {"t": 0, "ev": "process_start", "pid": pid, "name": name}))
        for loss in losses:
            self.told.append((-1, {"t": max(loss.end - origin, 0), "ev": "lost"}))

    def _tell(self, line: Line, event: str, **fields: Any) -> None:
        self.told.append((line.number, {"t": line.time - self._origin, "ev": event, **fields}))

    def _pid(self, line: Line) -> int:
        """The process of a line, named after its main thread if that is ever seen."""
        if line.task != "<...>" and (line.pid == line.tgid or line.tgid not in self._tasks):
            self._tasks[line.tgid] = line.task
        return line.tgid

    def _wide(self, fence: FenceId) -> FenceId:
        """With the bits that the dma_fence events cut off, if it is a job's (TRACE-7)."""
        for offset in (0, 1):
            job = self._joiner.by_fence.get(short((fence[0] + offset, fence[1])))
            if job is not None and job.fence is not None:
                return job.fence[0] - offset, job.fence[1]
        return fence

    def _lossy(self, start: int, end: int) -> bool:
        before = bisect.bisect_right(self._loss_starts, end)
        return before > 0 and self._loss_ends[before - 1] >= start

    def _tell_job(self, job: Job) -> None:
        assert job.fence is not None
        context, seqno = job.fence
        known = {"job": self._ids[job], "context": context, "seqno": seqno}
        place: Record = {**known, "dev": job.dev, "ring": job.ring, "entity": job.hwctx}
        if job.client_id is not None:
            place["client_id"] = job.client_id
        if job.queue is not None:
            owner = _HWCTX.match(job.hwctx) if job.queue.event == "xdna_job" else None
            pid = int(owner[1]) if owner else self._pid(job.queue)  # The scheduler emits xdna_job.
            credits = self._credits.get(job, 1)
            counts = _counts(job, "queue")
            self._tell(
                job.queue, "drm_sched_job_queue", **place, **counts, pid=pid, credits=credits
            )
            if job.ioctl is not None:
                start = min(job.ioctl.time, job.queue.time) - self._origin
                name = _IOCTLS.get(job.driver, "submit")
                self._tell(job.queue, "ioctl", pid=pid, name=name, start=start)
        for line, target, blocks in job.dependencies:
            line = _later(line, job.queue)
            awaited = self._wide(target) if blocks else None
            if not blocks:
                dep_context, dep_seqno = target = self._wide(target)
                event = "drm_sched_job_add_dep"
                self._tell(line, event, **known, dep_context=dep_context, dep_seqno=dep_seqno)
            if blocks is None:
                awaited = self._awaited(job, line, target)
            if awaited is not None:
                event = "drm_sched_job_unschedulable"
                self._tell(line, event, **known, dep_context=awaited[0], dep_seqno=awaited[1])
        if job.run is not None:
            self._tell(job.run, "drm_sched_job_run", **place, **_counts(job, "run"))
        self._tell_end(job, place)

    def _tell_end(self, job: Job, place: Record) -> None:
        assert job.fence is not None
        signals, (context, seqno) = self._joiner.signals, job.fence
        finished = signals.get(short(job.fence))
        if job.done is not None:
            hardware = job.hardware or (-1, 0)
            self._tell(
                job.done,
                "drm_sched_job_done",
                **place,
                hw_context=hardware[0],
                hw_seqno=hardware[1],
            )
        elif (
            job.queue is not None
            and job.run is None
            and finished is not None
            and "queue" in job.counts
            and short((context - 1, seqno)) in signals
            and not self._lossy(job.queue.time, finished.time)
        ):  # Both signals, and neither run nor done (TRACE-5).
            self._tell(finished, "drm_sched_job_killed", **place, error=errno.ESRCH)

    def _awaited(self, job: Job, line: Line, target: FenceId) -> FenceId | None:
        """The fence, if any, on which an old `wait_dep` really blocked (TRACE-6, SCHED-8, 9)."""
        assert job.fence is not None
        if job.fence[0] - 1 <= target[0] <= job.fence[0]:
            return None
        other = self._joiner.by_fence.get(short(target))
        signal = self._joiner.signals.get(short(target)) or (other.done if other else None)
        if other is not None and (other.dev, other.ring) == (job.dev, job.ring):
            target, signal = (target[0] - 1, target[1]), other.run
        if signal is None:
            return target if other is not None and job.run is None else None
        return target if signal[:2] > line[:2] else None

    def _weigh(self, jobs: list[Job]) -> dict[Job, int]:
        """Each job's credits: by how much it raised its ring's count when it ran (TRACE-3)."""
        steps = [
            (line, stage, job)
            for job in jobs
            for line, stage in ((job.queue, "queue"), (job.run, "run"), (job.done, "done"))
            if line is not None and (stage == "done" or stage in job.counts)
        ]
        credits: dict[Job, int] = {}
        level, since = None, 0
        for line, stage, job in sorted(steps, key=lambda step: step[0][:2]):
            if stage == "done":
                level = None if level is None else max(0, level - credits.get(job, 1))
                continue
            count = job.counts[stage][1]
            if stage == "run" and level is not None and not self._lossy(since, line.time):
                credits[job] = max(1, count - level)
            level, since = count, line.time
        return credits

    def _tell_fence(self, line: Line) -> None:
        context, seqno = self._wide(fence_of(line))
        fields: Record = {"context": context, "seqno": seqno}
        if line.fields[0] != _DETACHED:
            fields.update(driver=line.fields[0], timeline=line.fields[1])
        if line.event.startswith("dma_fence_wait"):
            fields["pid"] = self._pid(line)
        if line.event == "dma_fence_signaled":
            self._tell_member(line, fields)
        if line.event not in ("dma_fence_emit", "dma_fence_enable_signal"):
            self._tell(line, line.event, **fields)

    def _tell_member(self, line: Line, container: Record) -> None:
        """Linux does not say what an array or a point holds, but signals it right after that."""
        context, seqno = fence_of(line)
        if line.fields[0] not in _CONTAINERS:
            if short((context + 1, seqno)) not in self._joiner.by_fence:  # Not a *scheduled* fence.
                self._last_signal[line.cpu] = line
        elif (last := self._last_signal.get(line.cpu)) and line.time - last.time <= _IRQ_WORK:
            context, seqno = self._wide(fence_of(last))
            member = {"member_context": context, "member_seqno": seqno}
            self._tell(line, "dma_fence_member", **container, **member)


def _counts(job: Job, stage: str) -> dict[str, int]:
    return dict(zip(("job_count", "hw_job_count"), job.counts.get(stage, ()), strict=False))


def _later(line: Line, other: Line | None) -> Line:
    return other if other is not None and other[:2] > line[:2] else line


def _undo_skew(job: Job) -> None:
    """Stages can show out of order: CPUs' clocks differ, and `job pushed` follows the push."""
    if job.run and job.done and job.run[:2] > job.done[:2]:
        job.run = job.run._replace(time=job.done.time, number=job.done.number)
    following = job.run or job.done
    if job.queue and following and job.queue[:2] > following[:2]:
        job.queue = job.queue._replace(time=following.time, number=following.number)
