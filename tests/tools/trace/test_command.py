"""What `accelemu trace` prints: charts, graphs, names, and its answers to bad usage."""

import re

import pytest
from made_trace import US, Made, ask, trace

from accelemu.tools.trace.gantt import ASCII, Lane, gantt

HOSTILE = 'a"];x->y[b="\\N<b>&lt;\x1b[2J\n'


@pytest.fixture
def run(tmp_path):
    made = Made(tmp_path / "run.jsonl")
    made.add(0, "process_start", pid=1, name=HOSTILE)
    made.job(1, 0, 0, 0, 50, 50, entity=HOSTILE, ring=HOSTILE)
    made.job(2, 0, 50, 50, 100, 100, entity="second", after=[(10, 1)], pid=2)
    made.op(HOSTILE, 1, 0, 50, label=HOSTILE)
    made.op("mac", 2, 50, 100)
    made.fence(5, 1, 0, 70, error=5)
    made.wait((20, 1), 1, 100)
    return made.save()


def test_a_glyph_is_the_busy_share_of_its_cell():
    spans = [(0, 10), (5, 20), (20, 21), (30, 35), (40, 49), (95, 300)]
    chart = gantt([Lane("e", [(a * US, b * US) for a, b in spans])], 0, 100 * US, 19, ASCII)
    assert chart.splitlines()[0] == "e |##.:+    :|  40%"


def test_ticks_stand_at_their_times():
    _, ticks, labels = gantt([Lane("e", [])], 100 * US, 200 * US, 59).splitlines()
    assert [match.start() - 3 for match in re.finditer(r"\+", ticks)][1:-1] == [0, 10, 20, 30, 40]
    assert labels[3:].split("    ")[:3] == ["100 us", "120 us", "140 us"]


@pytest.mark.parametrize("width", [24, 40, 80, 200])
def test_the_timeline_fits_its_width(run, width):
    lengths = [len(line) for line in trace("timeline", run, "--width", width).splitlines()]
    assert max(lengths) == width


def test_the_timeline_zooms(run):
    zoom = ("--engine", "mac", "--from", "40us", "--to", "0.06ms")
    chart = trace("timeline", run, *zoom, "--ascii", "--width", 39)
    assert f"mac         |{' ' * 10}{'#' * 10}|  50%" in chart
    assert ask("timeline", run, *zoom)["lanes"][-1]["spans_us"] == [[50, 60]]


@pytest.mark.parametrize(
    "command", ["summary", "timeline", "timeline --jobs", "fences", "why", "critical-path"]
)
def test_a_name_cannot_steer_the_terminal(run, command):
    text = trace(*command.split(), run, "--client", "1")
    assert "\\x1b[2J" in text
    assert text.replace("\n", "").isprintable()


def test_the_graph_has_the_dependencies_and_a_name_stays_a_string(run, tmp_path):
    dot = trace("fences", run, "--dot")
    strings = r'"(?:[^"\\]|\\.)*"'
    assert re.findall(rf"({strings}) -> ({strings})", dot) == [
        ('"10:1"', '"20:1"'),
        ('"20:1"', '"pid 1"'),
    ]
    assert "x->y" not in re.sub(strings, "", dot)
    assert "\\\\N<b>&amp;lt;" in dot
    trace("fences", run, "--dot", tmp_path / "out.dot")
    assert (tmp_path / "out.dot").read_text() == dot
    assert "the trace itself" in trace("fences", run, "--dot", run, status=2)


def test_fences_have_states_errors_and_waiters(run):
    fences = {f["fence"]: f for line in ask("fences", run)["timelines"] for f in line["fences"]}
    assert (fences["5:1"]["state"], fences["5:1"]["error"]) == ("error", "EIO")
    assert fences["10:1"]["waiting_jobs"] == [2]
    assert [(wait["pid"], wait["end_us"]) for wait in fences["20:1"]["waiters"]] == [(1, 100)]
    assert [line["context"] for line in ask("fences", run, "--context", 5)["timelines"]] == [5]


@pytest.mark.parametrize(
    "choice",
    ["--client 2", "--context second", "--context SEC*", "--context 20", "--engine mac"],
)
def test_filters_choose_jobs(run, choice):
    assert ask("summary", run, *choice.split())["jobs"]["total"] == 1
    assert ask("why", run, *choice.split())["job"] == 2


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("summary --from 5", "with its unit"),
        ("summary --from 9us --to 3us", "later than"),
        ("summary --from 1s", "ends at 100 us"),
        ("summary --engine max", "did you mean 'mac'"),
        ("summary --client 7", "not in this trace"),
        ("why 7", "its jobs go from 1 to 2"),
        ("why 7:7", "has no fence 7:7"),
        ("why soon", "neither a job"),
        ("why 1 --client 2", "filters leave out job 1"),
    ],
)
def test_bad_usage(run, arguments, message):
    command, *rest = arguments.split()
    assert message in trace(command, run, *rest, status=2)
