"""Writes the scheduler's and the fences' events as Linux prints them since 6.17 (TRACE-1 to 11).

It works from the records and not from the model, since Linux's order within one instant carries
meaning (TRACE-4). What Linux has no event for, such as errors and engines, is left out.
"""

import heapq
import itertools
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import BinaryIO

from accelemu.tools.text import printable
from accelemu.tools.trace.formats import Record
from accelemu.tools.trace.model import Fence, Job
from accelemu.tools.trace.selection import Selection
from accelemu.uapi.clock import US

_JOB = (
    "dev={dev}, fence={fence}, ring={ring}, job count:{job_count}, "
    "hw job count:{hw_job_count}, client_id:{client_id}"
)
_FENCE = "driver={driver} timeline={timeline} context={context} seqno={seqno}"
PAYLOADS = {
    "drm_sched_job_queue": _JOB,
    "drm_sched_job_add_dep": "fence={fence} depends on fence={dep_context}:{dep_seqno}",
    "drm_sched_job_unschedulable": (
        "fence={fence} depends on unsignalled fence={dep_context}:{dep_seqno}"
    ),
    "drm_sched_job_run": _JOB,
    "drm_sched_job_done": "fence={fence} signaled",
    "dma_fence_init": _FENCE,
    "dma_fence_signaled": _FENCE,
    "dma_fence_wait_start": _FENCE,
    "dma_fence_wait_end": _FENCE,
    "lost": "",
}
_HEADER = """\
# tracer: nop
#
# entries-in-buffer/entries-written: {count}/{count}   #P:1
#
#           TASK-PID     CPU#  |||||  TIMESTAMP  FUNCTION
#              | |         |   |||||     |         |
"""


def write_ftrace(selection: Selection, records: Iterable[Record], file: BinaryIO) -> int:
    """`records` are those of the selection's run that `PAYLOADS` names. Returns a line count."""
    printer = _Printer(selection)
    merged = heapq.merge(records, printer.stand_ins(), key=lambda record: record["t"])
    lines = [line for record in merged if (line := printer.line(record))]
    file.write(_HEADER.format(count=len(lines)).encode())
    file.writelines(f"{line}\n".encode(errors="replace") for line in lines)
    return len(lines)


class _Printer:
    def __init__(self, selection: Selection) -> None:
        self._selection, self._run = selection, selection.run
        self._origin = self._run.source.header.get("origin", 0)
        self._jobs = {job.id: job for job in selection.jobs if job.fence}
        self._chosen = set(selection.jobs)
        self._awaited = {fence for job in selection.jobs for fence in job.dependencies}
        self._queued: Counter[str] = Counter()
        self._in_flight: Counter[object] = Counter()

    def stand_ins(self) -> list[Record]:
        """Jobs that have no fence, such as a user queue's, are given one so that they show."""
        spare = itertools.count(max((key[0] for key in self._run.fences), default=0) + 2, 2)
        contexts: dict[object, tuple[int, Iterator[int]]] = {}
        records = []
        for job in self._selection.jobs:
            if job.fence is not None:
                continue
            if (key := (job.ring, job.context)) not in contexts:
                contexts[key] = next(spare), itertools.count(1)
            known = {"stand_in": job, "context": contexts[key][0], "seqno": next(contexts[key][1])}
            queued = job.queued if job.scheduled else job.first
            stages = {"queue": queued, "run": job.start if job.run is None else job.run}
            records += [
                {"t": time, "ev": f"drm_sched_job_{stage}", **known}
                for stage, time in {**stages, "done": job.finish}.items()
                if time is not None
            ]
        return sorted(records, key=lambda record: record["t"])

    def line(self, record: Record) -> str | None:
        time, event = record["t"], record["ev"]
        if event == "lost":
            return "CPU:0 [LOST EVENTS]" if self._selection.in_time(time, time) else None
        try:
            about = self._of_fence(record) if event.startswith("dma") else self._of_job(record)
            if about is None or not self._selection.in_time(time, time):
                return None
            pid, fields = about
            payload = printable(PAYLOADS[event].format_map(fields))
        except KeyError:  # The reader has already counted such events as damaged.
            return None
        task = printable(self._run.processes.get(pid, "<...>"))[:15] if pid else "<idle>"
        seconds, us = divmod((self._origin + time + US // 2) // US, 1_000_000)
        return f"{task:>16}-{pid:<7} [000] ..... {seconds:5}.{us:06}: {event}: {payload}"

    def _of_job(self, record: Record) -> tuple[int, Record] | None:
        job: Job | None = record.get("stand_in") or self._jobs.get(record["job"])
        if job is None:
            return None
        stage = record["ev"].removeprefix("drm_sched_job_")
        if stage == "run":
            self._queued[job.context] -= job.queued is not None or not job.scheduled
            self._in_flight[job.ring] += job.credits
        elif stage == "done" and (job.run is not None or not job.scheduled):
            self._in_flight[job.ring] -= job.credits
        fields = {  # Counted here for the formats that do not have them (TRACE-3).
            "job_count": self._queued[job.context],
            "hw_job_count": self._in_flight[job.ring],
            **record,
            "dev": job.dev,
            "ring": job.ring.name,
            "fence": f"{record['context']}:{record['seqno']}",
            "client_id": job.client.id if job.client else 0,
        }
        self._queued[job.context] += stage == "queue"
        return job.client.pid if job.client and stage in ("queue", "add_dep") else 0, fields

    def _of_fence(self, record: Record) -> tuple[int, Record] | None:
        fence = self._run.fences[record["context"], record["seqno"]]
        if not self._wants(fence):
            return None
        owner = fence.job.client if fence.job and fence.role != "hardware" else None
        made_by = owner.pid if owner and record["ev"] == "dma_fence_init" else 0
        return record.get("pid", made_by), {
            "driver": fence.driver or "unknown",
            "timeline": fence.timeline or "unknown",
            "context": fence.context & 0xFFFFFFFF,
            "seqno": fence.seqno & 0xFFFFFFFF,
        }

    def _wants(self, fence: Fence) -> bool:
        everyone = self._selection.owned is None and not self._selection.filters.engines
        return everyone or fence.job in self._chosen or fence in self._awaited
