"""The trace format is a promise: its page is true, and a stored file opens in every release."""

import gzip
import json
import re
import typing
from pathlib import Path

import pytest
from made_trace import ask, trace

from accelemu.tools.trace.formats.native import registry

DOCS = Path(__file__).parents[3] / "docs"
VERSION_1 = Path(__file__).with_name("version-1.jsonl.gz")
"""Never record this again. On gpu it has a job of 1 ms, one of 2 ms that waits for it, a hang and a
fault; then comes a matmul on each of hexagon-v79, xdna-npu1 and aic100."""


def test_the_page_lists_every_event_with_its_fields():
    page = (DOCS / "trace-format.md").read_text("utf-8")
    rows = re.findall(r"^\| `(\w+)` \| (`.*?`) \| \S.* \|$", page, re.M)
    assert dict(rows) == {
        name: " ".join(
            f'`"{field}"`' if kind is str else f"`{field}`"
            for field, kind in typing.get_type_hints(event).items()
        )
        for name, event in registry().items()
        if event.__module__.startswith("accelemu.")
    }


def test_no_event_or_field_of_version_1_has_gone_or_changed_its_type():
    _, *records, _ = map(json.loads, gzip.decompress(VERSION_1.read_bytes()).splitlines())
    for record in {record["ev"]: record for record in records}.values():
        kinds = {"t": int, "ev": str} | typing.get_type_hints(registry()[record["ev"]])
        assert {key: type(value) for key, value in record.items()}.items() <= kinds.items()


def test_version_1_opens_whole():
    summary = ask("summary", VERSION_1)
    assert [summary["trace"][key] for key in ("events", "whole", "notes")] == [705, True, []]
    assert [summary["jobs"][key] for key in ("complete", "incomplete", "failed")] == [9, 0, 2]
    assert sum(engine["commands"] for engine in summary["engines"].values()) == 80
    why = ask("why", VERSION_1, "2")
    assert why["causes_us"]["running"] == 2000
    assert why["causes_us"]["dependency"] == pytest.approx(1000, abs=10)
    assert ask("why", VERSION_1, "3")["error"] == "ETIMEDOUT"


@pytest.mark.parametrize("command", ["timeline", "fences", "critical-path", "check"])
def test_version_1_in_each_command(command):
    assert len(trace(command, VERSION_1)) > 20
