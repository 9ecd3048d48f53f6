"""Takes the events of qaic, whose card starts its own runs and knows of no jobs.

What a program submits and waits for there is the transfer of a buffer, so each becomes a job, on a
ring for its DMA bridge channel. They are numbered after the runs.
"""

from collections import deque

import attrs

from accelemu.tools.trace.builder.device import DeviceEvents
from accelemu.tools.trace.formats import Record
from accelemu.tools.trace.model import Hold, Job, Op, Source, Stall

_DIRECTIONS = {1: "inbound", 2: "outbound"}


@attrs.define
class _Transfer:
    job: Job
    request: int
    op: str
    elements: int


class QaicEvents(DeviceEvents):
    def __init__(self, source: Source) -> None:
        super().__init__(source)
        self._channels: dict[tuple[str, str], str] = {}
        """By device and context, the name of its engine."""
        self._open: dict[tuple[str, str], deque[_Transfer]] = {}
        """By device and engine."""
        self._transfers: list[Job] = []

    def close_spans(self) -> None:
        super().close_spans()
        last = max((job.id for job in self.run.jobs), default=0)
        for number, job in enumerate(self._transfers, last + 1):
            job.id = number
        if not self._transfers:
            return
        ends = {(job.dev, job.context, job.end): job for job in self.run.jobs if job.run is None}
        for job in self._transfers:
            for stall in job.stalls:  # The run that ends as the wait does gave the semaphore.
                run = ends.get((job.dev, job.context, stall.end))
                hold = Hold(stall.start, stall.end, "semaphore", run.ring.name if run else "")
                job.ring.holds.append(hold)

    def on_qaic_activate(self, time: int, record: Record) -> None:
        self._channels[record["dev"], record["context"]] = f"dbc{record['dbc']}"

    def on_qaic_bo_queue(self, time: int, record: Record) -> None:
        dev, context = record["dev"], record["context"]
        channel, op = self._channels[dev, context], _DIRECTIONS.get(record["direction"], "")
        job = self.unscheduled_job({"job": 0}, self.ring({"dev": dev, "ring": context}).ring)
        job.name, job.context = f"{op} buffer {record['handle']}", context
        job.queued = job.run = time
        if client := self.owners.get((dev, context)):
            job.client = client
            self.in_call[client.pid].append(job)
        self.recorded.add(job.ring)
        self._transfers.append(job)
        transfer = _Transfer(job, record["req_id"], op, record["elements"])
        self._open.setdefault((dev, channel), deque()).append(transfer)

    def on_qaic_bo_done(self, time: int, record: Record) -> None:
        transfers = self._open[record["dev"], self._channels[record["dev"], record["context"]]]
        if found := next((each for each in transfers if each.request == record["req_id"]), None):
            transfers.remove(found)
            found.job.done, found.job.error = time, record["error"]

    def adopt_op(self, op: Op) -> None:
        for transfer in self._open.get((op.engine.dev, op.engine.name), ()):
            if transfer.op == op.name and len(transfer.job.ops) < transfer.elements:
                op.job = job = transfer.job
                job.ops.append(op)
                job.start, job.end, job.status = job.ops[0].queued, op.end, "ok"
                return

    def adopt_stall(self, stall: Stall) -> None:
        for transfer in self._open.get((stall.dev, stall.thread), ()):
            if len(transfer.job.ops) < transfer.elements:
                stall.job = transfer.job
                transfer.job.stalls.append(stall)
                return
