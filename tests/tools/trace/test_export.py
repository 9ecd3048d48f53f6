"""The exports, read by Perfetto's own message classes and by our reader of kernel text."""

import json
import re
import struct
from collections import defaultdict

import pytest
import trio
from made_trace import Made, ask, trace
from perfetto.protos.perfetto.trace.perfetto_trace_pb2 import Trace, TrackEvent

from accelemu.tools import VirtualClock, open_machine
from accelemu.tools.trace.export import protobuf
from accelemu.tools.trace.reader import load_run

HOSTILE = "</script><!--\n\ud800é"


@pytest.fixture
def run(tmp_path):
    made = Made(tmp_path / "run.jsonl")
    made.add(0, "process_start", pid=1, name=HOSTILE)
    made.job(1, 0, 1, 2, 50, 55, ring="copy")
    made.job(2, 3, 56, 60, 100, 105, after=[(10, 1)], pid=2)
    made.op("dma", 1, 2, 50, ddr_bytes=48_000, label=HOSTILE)
    made.op("mac", 2, 60, 80)
    made.op("mac", 2, 70, 100)
    made.wait((20, 1), 4, 110, pid=2)
    return made.save()


class Decoded:
    """Slices, counters and flows by the path of their track."""

    def __init__(self, path):
        self.slices, self.counters = defaultdict(list), defaultdict(list)
        self.flows, paths, open_slices = defaultdict(list), {0: ""}, {}
        for packet in Trace.FromString(path.read_bytes()).packet:
            assert packet.trusted_packet_sequence_id
            if packet.HasField("track_descriptor"):
                track = packet.track_descriptor
                paths[track.uuid] = f"{paths[track.parent_uuid]}/{track.name}"
                continue
            event, us = packet.track_event, packet.timestamp / 1000
            where = paths[event.track_uuid].removeprefix("/accelemu/")
            for flow in (*event.flow_ids, *event.terminating_flow_ids):
                self.flows[flow].append(event.name)
            if event.type == TrackEvent.TYPE_COUNTER:
                self.counters[where].append((us, event.counter_value))
            elif event.type == TrackEvent.TYPE_SLICE_END:
                self.slices[where].append((*open_slices.pop(event.track_uuid), us))
            elif event.type == TrackEvent.TYPE_INSTANT:
                self.slices[where].append((event.name, us))
            else:
                assert event.track_uuid not in open_slices
                open_slices[event.track_uuid] = event.name, us
        assert not open_slices


def export(run, name, *options):
    out = run.with_name(name)
    assert ask("export", run, "-o", out, *options)["bytes"] == out.stat().st_size
    return out


@pytest.mark.parametrize("value", [0, 1, 127, 128, 300, 2**63 - 1, -1, -(2**63)])
def test_numbers_are_encoded_as_protobuf_does(value):
    flow = struct.unpack("<Q", struct.pack("<q", value))[0]
    ours = protobuf.integer(30, value) + protobuf.fixed64(47, flow)
    assert ours == TrackEvent(counter_value=value, flow_ids=[flow]).SerializeToString()


def test_perfetto_gets_nested_tracks_flows_and_counters(run):
    found = Decoded(export(run, "out.pftrace"))
    assert found.slices["d/Rings/copy"] == [("job 1", 2, 50)]
    assert found.slices["d/Engines/mac"] == [("work", 60, 80), ("work", 70, 100)]
    assert found.slices["Fences/drm_sched made"] == [("10:1", 55), ("20:1", 105)]
    assert found.slices["Host/process [2] waits"] == [("wait for job 2", 4, 110)]
    assert list(found.flows.values()) == [["job 1", "job 2"]]
    assert found.counters["d/Scheduler/jobs queued"] == [(0, 1), (1, 0), (3, 1), (56, 0)]
    assert max(rate for _, rate in found.counters["d/Engines/DDR traffic"]) == 10**9


def test_filters_apply(run):
    assert "d/Rings/copy" not in Decoded(export(run, "out.pftrace", "--client", "2")).slices
    assert [job.ring.name for job in load_run(export(run, "a.txt", "--to", "2us")).jobs] == ["copy"]


@pytest.mark.parametrize("fails", [False, True])
def test_a_machine_records_straight_to_perfetto(tmp_path, fails):
    async def main():
        async with open_machine(trace=tmp_path / "run.pftrace") as machine:
            await (await machine.open_device()).noop(3)
            if fails:
                raise KeyError

    try:
        trio.run(main, clock=VirtualClock())
    except KeyError:
        assert fails
    rings = [each for at, each in Decoded(tmp_path / "run.pftrace").slices.items() if "Rings" in at]
    names = [piece[0] for ring in rings for piece in ring if piece[0].startswith("job")]
    assert names == ["job 1", "job 2", "job 3"]
    assert [path.name for path in tmp_path.iterdir()] == ["run.pftrace"]


def test_ftrace_text_has_linuxs_formats(run):
    """TRACE-1, TRACE-3, TRACE-9."""
    lines = trace("export", run, "--format", "ftrace", "-o", "-").splitlines()
    assert (
        "           <...>-2       [000] .....     0.000003: drm_sched_job_queue: "
        "dev=d, fence=20:1, ring=ring, job count:0, hw job count:0, client_id:2"
    ) in lines
    payloads = [line.split(": ", 1)[1] for line in lines if "0.000055" in line or "_dep" in line]
    assert payloads == [
        "drm_sched_job_add_dep: fence=20:1 depends on fence=10:1",
        "drm_sched_job_done: fence=10:1 signaled",
        "dma_fence_signaled: driver=drm_sched timeline=made context=10 seqno=1",
    ]


def test_our_reader_reads_the_text_back(run):
    def story(path):
        return [
            (str(j.fence), j.ring.name, j.queued, j.run, j.done, list(map(str, j.dependencies)))
            for j in load_run(path).jobs
        ]

    once = export(run, "once.ftrace")
    assert story(once) == story(run)
    assert story(export(once, "twice.ftrace")) == story(run)


def test_jobs_that_passed_no_scheduler_still_show_in_the_text(tmp_path):
    made = Made(tmp_path / "run.jsonl")
    for time, event in ((1, "job_start"), (9, "job_end")):
        made.add(time, event, dev="d", ring="user", job=7)
    assert ask("summary", export(made.save(), "out.txt"))["rings"]["user"]["busy_us"] == 8


@pytest.mark.parametrize("command", ["export", "report"])
def test_the_input_is_never_overwritten(run, command):
    before = run.read_bytes()
    assert "the trace being read" in trace(command, run, "-o", run, status=2)
    assert "cannot write" in trace(command, run, "-o", run / "below", status=2)
    assert run.read_bytes() == before


def test_the_report_is_one_file_in_which_names_are_data(run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    trace("report", run)
    page = (tmp_path / "run.html").read_text("utf-8")
    assert page.count("</script>") == 2
    assert "<!--" not in page
    assert not re.search(r"https?:|\bsrc=|url\(|innerHTML", page)
    data = json.loads(re.search(r'type="application/json">(.*?)</script>', page)[1])
    assert data["summary"] == ask("summary", run)
    headlines = [subject["headline"] for subject in data["subjects"]]
    assert ask("why", run, "2")["headline"] in headlines
