"""What each tenant got in a trial, read off the trace events of the driver and the device."""

import math
from collections import defaultdict
from collections.abc import Mapping
from fractions import Fraction
from typing import NamedTuple

import attrs

from accelemu.tools.tenants.mix import Tenant
from accelemu.uapi.clock import MS, SEC
from accelemu.uapi.trace.qaic import WorkloadActivate, WorkloadDeactivate
from accelemu.uapi.trace.queue import JobEnd, JobStart, QueueCreate, SlotGrant, SlotRelease
from accelemu.uapi.trace.tenants import TenantRequest
from accelemu.uapi.trace.tracer import Event
from accelemu.uapi.trace.xdna import ContextSwitch, PartitionJoin


class Span(NamedTuple):
    """Columns that worked for a tenant. Times are picoseconds from the start of the window."""

    start: int
    end: int
    columns: tuple[int, ...]
    reconfiguring: bool


@attrs.frozen
class Usage:
    """One tenant's figures for the window."""

    tenant: Tenant
    duration: int
    spans: list[Span]
    columns: list[int]
    """Those that it was given at any time."""
    matmuls: int
    latencies: list[int]
    """Of each request, in rising order."""
    due: int
    """How many requests a periodic tenant should have made."""

    @property
    def rate(self) -> float:
        """Matmuls a second."""
        return self.matmuls * SEC / self.duration

    @property
    def gops(self) -> float:
        return 2 * self.tenant.m * self.tenant.k * self.tenant.n * self.rate / 1e9

    @property
    def late(self) -> int:
        """Requests that were not done by the time that the next was due."""
        return self.due - sum(each <= _period(self.tenant) for each in self.latencies[: self.due])

    @property
    def reconfigurations(self) -> list[int]:
        return [span.end - span.start for span in self.spans if span.reconfiguring]

    def latency(self, percent: int) -> int | None:
        """By nearest rank, so always one that happened."""
        rank = math.ceil(len(self.latencies) * percent / 100)
        return self.latencies[rank - 1] if rank else None


@attrs.frozen
class Trial:
    way: str
    duration: int
    usages: list[Usage]


def due_times(tenant: Tenant, window: range) -> range:
    """A periodic tenant starts half a period in, when the others are already under way."""
    if not tenant.periodic:
        return range(0)
    period = _period(tenant)
    return range(window.start + min(period, window.stop - window.start) // 2, window.stop, period)


class Recorder:
    """A trace sink. A ring is running while it has both a job and a slot that has been loaded."""

    def __init__(self) -> None:
        self._pids: dict[str, int] = {}
        self._slots: dict[str, tuple[int, ...]] = {}
        self._columns: dict[str, tuple[int, ...]] = {}
        self._rings_per_job: dict[str, int] = {}
        self._held: dict[str, tuple[str, int]] = {}
        """By ring: its slot, and when that is ready."""
        self._jobs: dict[str, tuple[str, int]] = {}
        """By ring: its job's context, and when the job began."""
        self._spans: dict[str, list[Span]] = defaultdict(list)
        self._ends: dict[str, list[tuple[int, Fraction]]] = defaultdict(list)
        """By context: when each job ended, and how much of a matmul it was."""
        self._latencies: dict[int, list[int]] = defaultdict(list)

    def __call__(self, time: int, event: Event) -> None:
        match event:
            case QueueCreate(context=context, pid=pid):
                self._pids[context] = pid
            case PartitionJoin(partition=partition, start=start, width=width, context=context):
                self._slots[partition] = self._columns[context] = tuple(range(start, start + width))
            case (
                ContextSwitch(context=context, start=start)
                | WorkloadDeactivate(context=context, start=start)
            ):
                self._spans[context].append(Span(start, time, self._columns[context], True))
            case WorkloadActivate(context=context, nsps=mask, start=start):
                nsps = tuple(at for at in range(mask.bit_length()) if mask >> at & 1)
                self._slots |= {f"nsp{at}": (at,) for at in nsps}
                self._columns[context], self._rings_per_job[context] = nsps, len(nsps)
                self._spans[context].append(Span(start, time, nsps, True))
            case SlotGrant(ring=ring, slot=slot, switch=switch):
                self._held[ring] = slot, time + switch
            case SlotRelease(ring=ring):
                self._stop(ring, time)
                self._held.pop(ring, None)
            case JobStart(ring=ring, context=context):
                self._jobs[ring] = context, time
            case JobEnd(ring=ring, context=context, status=status):
                self._stop(ring, time)
                del self._jobs[ring]
                if status == "ok":
                    share = Fraction(1, self._rings_per_job.get(context, 1))
                    self._ends[context].append((time, share))
            case TenantRequest(pid=pid, due=due):
                self._latencies[pid].append(time - due)

    def trial(self, way: str, window: range, tenants: Mapping[int, Tenant]) -> Trial:
        """`tenants` are by pid."""
        usages = [self._usage(pid, tenant, window) for pid, tenant in tenants.items()]
        return Trial(way, window.stop - window.start, usages)

    def _usage(self, pid: int, tenant: Tenant, window: range) -> Usage:
        contexts = [context for context, owner in self._pids.items() if owner == pid]
        spans = [span for context in contexts for span in self._spans[context]]
        start, duration = window.start, window.stop - window.start
        clipped = (
            span._replace(start=max(span.start - start, 0), end=min(span.end - start, duration))
            for span in spans
        )
        ends = (end for context in contexts for end in self._ends[context])
        return Usage(
            tenant,
            duration,
            spans=sorted(span for span in clipped if span.start < span.end),
            columns=sorted({column for span in spans for column in span.columns}),
            matmuls=int(sum(share for time, share in ends if time in window)),
            latencies=sorted(self._latencies[pid]),
            due=len(due_times(tenant, window)),
        )

    def _stop(self, ring: str, time: int) -> None:
        if ring in self._held and ring in self._jobs:
            (slot, ready), (context, began) = self._held[ring], self._jobs[ring]
            self._spans[context].append(Span(max(ready, began), time, self._slots[slot], False))


def _period(tenant: Tenant) -> int:
    return round((tenant.period_ms or 0) * MS)
