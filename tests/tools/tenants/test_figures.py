"""Figures and the picture, from events whose answer is known by construction."""

from accelemu.tools.tenants.figures import Recorder
from accelemu.tools.tenants.mix import Tenant
from accelemu.tools.tenants.picture import draw
from accelemu.uapi.clock import MS
from accelemu.uapi.trace.queue import JobEnd, JobStart, QueueCreate, SlotGrant, SlotRelease
from accelemu.uapi.trace.tenants import TenantRequest
from accelemu.uapi.trace.xdna import ContextSwitch, PartitionJoin

PERIODIC = Tenant(name="p", m=1, k=1, n=1, period_ms=8)
BATCH = Tenant(name="b", m=100, k=100, n=100)


def preempted_trial():
    """From 100 ms, the batch job runs 0-5 and 10-16. The other loads for 2, and runs 7-7.25."""
    recorder = Recorder()
    for ms, event in [
        (0, QueueCreate("d", "p", 1, 1, 0, "npu", 1)),
        (0, QueueCreate("d", "b", 2, 2, 0, "npu", 3)),
        (0, PartitionJoin("d", "cols1-2", 1, 2, "p", 1)),
        (0, PartitionJoin("d", "cols1-2", 1, 2, "b", 3)),
        (9, ContextSwitch("d", "cols1-2", "", "b", 5 * MS, 8, 0)),
        (100, SlotGrant("d", "b", "cols1-2", 0)),
        (100, JobStart("d", "b", 1, 1, "b")),
        (105, SlotRelease("d", "b", "cols1-2", "priority")),
        (105, SlotGrant("d", "p", "cols1-2", 2 * MS)),
        (107, ContextSwitch("d", "cols1-2", "b", "p", 105 * MS, 8, 0)),
        (107, JobStart("d", "p", 1, 2, "p")),
        (107.25, JobEnd("d", "p", 1, 2, "p", "ok")),
        (107.25, SlotRelease("d", "p", "cols1-2", "idle")),
        (107.25, SlotGrant("d", "b", "cols1-2", 11 * MS // 4)),
        (107.5, TenantRequest(1, 104 * MS)),
        (110, ContextSwitch("d", "cols1-2", "p", "b", 429 * MS // 4, 8, 0)),
        (116, JobEnd("d", "b", 1, 1, "b", "ok")),
    ]:
        recorder(round(ms * MS), event)
    return recorder.trial("temporal", range(100 * MS, 120 * MS), {1: PERIODIC, 2: BATCH})


def test_figures():
    periodic, batch = preempted_trial().usages
    assert (periodic.latency(50), periodic.due, periodic.late) == (3.5 * MS, 2, 1)
    assert (periodic.reconfigurations, batch.reconfigurations) == ([2 * MS], [2.75 * MS])
    assert (batch.matmuls, batch.rate, batch.gops, batch.latency(99)) == (1, 50, 0.1, None)


def test_percentiles_are_by_nearest_rank():
    recorder = Recorder()
    for latency in range(200, 0, -1):
        recorder(latency, TenantRequest(2, 0))
    [usage] = recorder.trial("spatial", range(MS), {2: BATCH}).usages
    assert (usage.latency(50), usage.latency(99)) == (100, 198)


def test_picture():
    assert draw(preempted_trial(), range(3), "col", 33).splitlines()[:3] == [
        "col 0 |....................|   0%",
        "col 1 |BBBBB##a##BBBBBB....|  56%",
        "col 2 |BBBBB##a##BBBBBB....|  56%",
    ]
