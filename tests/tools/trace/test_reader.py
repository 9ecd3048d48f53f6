"""Trace files as people have them."""

import codecs
import gzip
import json
import random

import pytest
from made_trace import Made, ask, trace

from accelemu.tools.trace.reader import load_run

COMMANDS = ["summary", "timeline", "fences", "why", "critical-path", "check"]


@pytest.fixture
def sample(tmp_path):
    made = Made(tmp_path / "sample.jsonl")
    for n in range(1, 4):
        t = 10 * n
        made.job(n, t, t + 1, t + 2, t + 8, t + 9, entity="d\xe9j\xe0", after=[(t - 10, 1)])
        made.stall(n, "pop", t + 2, t + 4, "mac")
        made.op("mac", n, t + 2, t + 7, ddr_bytes=n)
        made.wait((t, 1), t, t + 10)
    text = made.save().read_text().replace("\\u00e9", "\xe9")
    made.path.write_text(text, "utf-8")
    return made.path


def with_line(text, line):
    lines = text.splitlines(keepends=True)
    return "".join([*lines[:5], line, *lines[5:]]).encode()


FORMS = {
    "gzip": lambda text: gzip.compress(text.encode()),
    "two gzip members": lambda t: gzip.compress(t[:500].encode()) + gzip.compress(t[500:].encode()),
    "CRLF": lambda text: text.replace("\n", "\r\n").encode(),
    "CR": lambda text: text.replace("\n", "\r").encode(),
    "BOM": lambda text: codecs.BOM_UTF8 + text.encode(),
    "UTF-16": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "UTF-16 with no BOM": lambda text: text.encode("utf-16-be"),
    "gzipped UTF-16": lambda text: gzip.compress(text.encode("utf-16")),
    "header lines": lambda text: f"$ cat run.jsonl\n# Tuesday\n\n{text}".encode(),
    "blank lines": lambda text: text.replace("\n", "\n\n").encode(),
    "no last newline": lambda text: text.rstrip().encode(),
    "a comment": lambda text: with_line(text, "# look here\n"),
    "an unknown event": lambda text: with_line(text, '{"t":0,"ev":"novel","x":[1]}\n'),
    "unknown fields": lambda text: text.replace('"ev"', '"novel": 1.5, "ev"').encode(),
}


@pytest.mark.parametrize("form", FORMS)
def test_the_form_of_a_file_changes_nothing(sample, form):
    expected, other = ask("critical-path", sample), sample.with_name("other.txt")
    other.write_bytes(FORMS[form](sample.read_text("utf-8")))
    found = ask("critical-path", other)
    assert (found.pop("trace")["whole"], expected.pop("trace")["whole"]) == (True, True)
    assert found == expected


@pytest.mark.parametrize("pack", [bytes, lambda data: gzip.compress(data, 0)])
def test_a_file_cut_anywhere_opens_and_shows_no_fault(sample, pack):
    data = pack(sample.read_bytes())
    for size in range(150, len(data) - 45, 131):
        sample.write_bytes(data[:size])
        assert ask("check", sample)["trace"]["notes"] == ["the file ends before the run did"]
        trace("summary", sample)


@pytest.mark.parametrize(
    "line", ['{"t":5,"ev":"stall","sta\n', '{"t":"x","ev":"stall"}\n', '{"t":1,"ev":[]}\n', "{}\n"]
)
def test_a_damaged_line_is_skipped_and_said_to_be(sample, line):
    sample.write_bytes(with_line(sample.read_text("utf-8"), line))
    summary = ask("summary", sample)
    assert (summary["trace"]["notes"], summary["jobs"]["complete"]) == (
        ["1 damaged line skipped"],
        3,
    )


@pytest.mark.parametrize("seed", range(12))
def test_nonsense_in_a_well_formed_trace_crashes_nothing(sample, seed):
    rng = random.Random(seed)
    header, *records = map(json.loads, sample.read_text("utf-8").splitlines())
    for record in rng.sample(records, 12):
        key = rng.choice(list(record))
        record[key] = rng.choice([0, -1, 1, 2, 20, 25_000_000, 2**64, "", None, record[key]])
        if rng.random() < 0.2:
            del record[key]
    sample.write_text("".join(f"{json.dumps(each)}\n" for each in (header, *records)))
    for command in COMMANDS[:-1]:
        assert trace(command, sample)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "not a trace: the file is empty"),
        (b"name,time\nmatmul,3\n", "not a trace: it has no events"),
        (b'[{\n "format": "accelemu-trace",\n', "one event a line"),
        (b'{"traceEvents": []}', "not a trace"),
        (bytes(range(256)) * 9, "not a trace"),
        (b"\x1f\x8b\x08 no gzip at all", "not a trace"),
        (b"\x17\x08Dtracing6\0", "trace-cmd report"),
        (b'{"format":"accelemu-trace","version":2}\n', "version 2, and this release reads up to"),
        (b'{"format":"accelemu-trace","version":"1"}\n', "version: expected a number"),
        (b'{"format":"accelemu-trace","vers', "header of this trace is cut off"),
        (b'{"format":"accelemu-trace","version":1}\n' * 2, "holds several traces"),
    ],
)
def test_what_cannot_be_read_gets_one_message(tmp_path, content, message):
    (path := tmp_path / "file").write_bytes(content)
    [line] = trace("summary", path, status=2).splitlines()
    assert line.startswith(f"accelemu: {path}: ")
    assert message in line


def test_a_missing_file_and_a_folder(tmp_path):
    assert "No such file" in trace("summary", tmp_path / "none", status=2)
    assert "directory" in trace("summary", tmp_path, status=2)


def test_execution_is_inferred_where_only_the_scheduler_is_recorded(tmp_path):
    """TRACE-5."""
    made = Made(tmp_path / "capture")
    made.job(1, 0, 1, None, None, 50)
    made.job(2, 5, 6, None, None, 70)
    made.job(3, 80, 81, None, None, 90)
    made.events = [event for event in made.events if event["ev"] != "ring_write"]
    spans = [(job.start // 10**6, job.end // 10**6) for job in load_run(made.save()).jobs]
    assert spans == [(1, 50), (50, 70), (81, 90)]
