"""llama.cpp's profile log, written by hand from its format. The DSP runs at 2 cycles a ns."""

import pytest
from made_trace import US, ask, trace

from accelemu.tools.trace.reader import load_run

WRAP = 1 << 32


class Log:
    def __init__(self, path, zero=5000):
        self.path, self.zero, self.lines = path, zero, ["load_backend: loaded Hexagon backend"]

    def cycles(self, us):
        return self.zero + 2000 * us

    def batch(self, start, usec, ops, counts="----", session="HTP0"):
        self.lines.append(
            f"ggml-hex: {session} profile-op OPBATCH|----|n-ops {ops}|{counts}|----|----|"
            f"usec {usec} cycles {2000 * usec} start {self.cycles(start)} mhz 2000.0"
        )

    def op(self, name, start, usec, tail="", session="HTP0"):
        self.lines.append(
            f"ggml-hex: {session} profile-op {name}|w x a -> c|64:32 x 64:8 -> 32:8|"
            f"q4_0 x f32 -> f32|36:1152 x 256:2048 -> 128:1024|hmx-tiled vtcm 4096|usec {usec} "
            f"cycles {2000 * usec} start {self.cycles(start) % WRAP} mhz 2000.0{tail}"
        )

    def events(self, name, thread, *marks):
        """A mark is (info, "start" or "stop", time)."""
        self.lines += [
            f"ggml-hex: HTP0 trace-evt {name}: thread {thread} info {info} {what} "
            f"{self.cycles(us) % WRAP}"
            for info, what, us in marks
        ]

    def save(self, prefix=""):
        self.path.write_text("".join(f"{prefix}{line}\n" for line in self.lines))
        return self.path


@pytest.fixture
def log(tmp_path):
    return Log(tmp_path / "llama.log")


def spans(run, engine):
    return [(op.name, op.start / US, op.end / US) for op in run.engines["HTP0", engine].ops]


@pytest.mark.parametrize("tail", ["", " pmu [1,2,3,4,5,6,7,8]"])
@pytest.mark.parametrize("prefix", ["", "0.01.234.567 D "])
def test_batches_are_jobs_and_ops_their_work(log, tail, prefix):
    """PROF-1, PROF-2."""
    log.batch(0, 100, 2)
    log.op("RMS_NORM+MUL", 5, 20, tail)
    log.op("MUL_MAT", 30, 60, tail)
    log.batch(250, 50, 1)
    log.op("ADD", 251, 40, tail)
    run = load_run(log.save(prefix))
    assert [(job.start / US, job.end / US, len(job.ops)) for job in run.jobs] == [
        (0, 100, 2),
        (250, 300, 1),
    ]
    assert spans(run, "ops") == [("RMS_NORM+MUL", 5, 25), ("MUL_MAT", 30, 90), ("ADD", 251, 291)]
    summary = ask("summary", log.path)
    assert (summary["jobs"]["complete"], summary["memory"]["scratchpad_peak_bytes"]) == (2, 4096)


@pytest.mark.parametrize("zero", [5000, WRAP - 60_000, 7 * WRAP - 60_000])
def test_threads_become_engines_across_a_wrap(log, zero):
    """PROF-3, PROF-4."""
    log.zero = zero
    log.batch(0, 100, 1)
    log.op("MUL_MAT", 5, 90)
    log.events("HVX_COMP", 2, (0, "start", 10))
    log.events("HVX_W_DEQUANT", 2, (0, "start", 20), (0, "stop", 40))
    log.events("HVX_COMP", 2, (0, "stop", 50))
    log.events("HMX_COMP", 10, (3, "start", 35), (3, "stop", 80))
    run = load_run(log.save())
    pieces = [("HVX_COMP", 10, 20), ("HVX_W_DEQUANT", 20, 40), ("HVX_COMP", 40, 50)]
    assert (spans(run, "hvx2"), spans(run, "hmx")) == (pieces, [("HMX_COMP", 35, 80)])
    overlaps = ask("summary", log.path)["overlap"]["kinds"]
    assert [o["time_us"] for o in overlaps if sorted(o["of"]) == ["matrix", "vector"]] == [15]


def test_a_dma_lasts_until_its_pop_and_the_user_is_told(log):
    """PROF-5."""
    log.batch(0, 100, 0)
    log.events("DMA", 0, (0, "start", 10), (1, "start", 11), (0, "stop", 30), (1, "stop", 70))
    assert spans(load_run(log.save()), "dma0") == [("DMA", 10, 30), ("DMA", 30, 70)]
    assert "overstated" in trace("summary", log.path)


def test_dropped_events_and_a_ragged_start_are_no_faults(log):
    """PROF-2, PROF-3."""
    log.op("ADD", 0, 10)
    log.batch(50, 100, 1, "evt-cnt 9,0,0,0,0,0,0,0,0,0,0")
    log.op("MUL_MAT", 55, 90)
    log.events("HVX_COMP", 0, (0, "start", 60), (0, "stop", 70), (1, "start", 80))
    summary = ask("summary", log.save())
    assert (summary["jobs"]["complete"], summary["jobs"]["incomplete"]) == (1, 1)
    assert summary["engines"]["hvx0"]["busy_us"] == 10
    assert "6 trace events were dropped" in summary["trace"]["notes"]
    assert ask("check", log.path)["ok"]


def test_sessions_share_the_clock_and_may_report_out_of_order(log):
    log.batch(40, 100, 0, session="HTP1")
    log.batch(0, 30, 0)
    starts = {job.dev: job.start / US for job in load_run(log.save()).jobs}
    assert starts == {"HTP0": 0, "HTP1": 40}


@pytest.mark.parametrize("cut", [14, 30, 100])
def test_a_last_line_cut_short_is_left_out(log, cut):
    log.batch(0, 100, 2)
    log.op("ADD", 5, 20)
    log.op("MUL", 30, 20)
    log.path.write_text(log.save().read_text()[:-cut])
    assert spans(load_run(log.path), "ops") == [("ADD", 5, 25)]


@pytest.mark.parametrize("command", ["timeline", "fences", "why", "critical-path"])
def test_every_question_has_an_answer(log, command):
    log.batch(0, 100, 1)
    log.op("MUL_MAT", 5, 90)
    log.events("L2FLUSH", 0, (0, "start", 1), (0, "stop", 4))
    assert ask(command, log.save())["trace"]["format"] == "llama.cpp Hexagon profile"
