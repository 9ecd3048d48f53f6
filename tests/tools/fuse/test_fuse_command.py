"""`accelemu fuse`, as a user calls it."""

import csv
import re
import shlex
from pathlib import Path

import command_line
import pytest
from command_line import accelemu

from accelemu.tools.fuse.assumptions import variations
from accelemu.tools.machine import load_profiles
from accelemu.umd.fusion.hexagon import fused

DOCS = Path(__file__).parents[3] / "docs"
STRATEGIES = ["serial", "async", "contexts", "launch_wait", "fused", "forced"]
PAIR = "matmul:m=64,n=128,k=256 softmax:m=64,n=256"


@pytest.fixture(autouse=True)
def _in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def document(line, status=0):
    return command_line.document(f"fuse {line}", status=status)


def test_every_strategy_is_right_and_the_gain_is_against_the_best_baseline():
    result = document(f"{PAIR} --check --trace t.jsonl")
    times = result["device_time_us"]
    assert list(times) == STRATEGIES
    assert (result["verified"], result["identical"], result["findings"]) == (True, True, [])
    best = min(times[strategy] for strategy in STRATEGIES[:4])
    assert result["gain"] == pytest.approx(best / times["fused"])
    low, high = result["forced_gain_range"]
    assert low <= best / times["forced"] <= high
    assert low < high
    assert 0 < result["lower_bound_us"] < times["fused"]
    overlaps = {name: each["task_overlap"] for name, each in result["strategies"].items()}
    assert overlaps["async"] == overlaps["contexts"] == 0 < overlaps["forced"]
    idle, control, *_ = (question["evidence"] for question in result["questions"])
    assert idle["serial"]["between_jobs_us"] == pytest.approx(
        times["serial"] - times["async"], abs=3
    )
    assert control["queued_ahead_us"] > 0
    profile = result["tasks"][1]["over_time"]
    assert sum(profile["ddr_bytes"]) == pytest.approx(2 * 64 * 256 * 4)
    accelemu("trace check t.jsonl")
    assert "softmax" in accelemu("trace lint t.jsonl").stdout


def test_the_report_has_the_stages_and_five_answers():
    text = accelemu(f"fuse {PAIR} --timing-only --vary none --stages --policy even").stdout
    assert re.findall(r"^(\d)\. .*\?$", text, re.MULTILINE) == list("12345")
    assert "hvx w_prep" in text
    assert "policy even" in text
    assert "not computed" in text


def test_a_scheduler_that_shared_a_region_would_be_caught(monkeypatch):
    monkeypatch.setattr(fused.Assembler, "action", _at_offset_zero(fused.Assembler.action))
    result = document("softmax:m=64 rms_norm:m=16 --check --vary none", status=1)
    assert result["verified"] is False
    assert result["findings"]


def _at_offset_zero(action):
    def moved(self, task, what, label, move):
        action(self, task, what, label, move if "#" in label else int)

    return moved


@pytest.mark.slow
def test_a_matrix_has_every_pair_and_self_pair():
    line = "copy:bytes=65536 softmax:m=16,name=soft --timing-only --vary none --matrix m.svg"
    pairs = document(line)["pairs"]
    rows = list(csv.DictReader(Path("m.csv").read_text().splitlines()))
    assert [(row["a"], row["b"]) for row in rows] == [
        ("copy", "copy"),
        ("copy", "soft"),
        ("soft", "soft"),
    ]
    for row, pair in zip(rows, pairs, strict=True):
        assert float(row["forced_us"]) == pytest.approx(pair["device_time_us"]["forced"], abs=0.01)
        assert f">{pair['forced_gain']:.2f}x<" in Path("m.svg").read_text()


def test_only_assumed_times_and_rates_are_varied():
    (profile,) = load_profiles(["hexagon-v79"], {"vtcm.bytes": 1 << 20})
    _, slow = variations(profile, "together").values()
    ratios = {
        k: slow.figures[k].value / f.value
        for k, f in profile.figures.items()
        if slow.figures[k] != f
    }
    assert ratios["hvx.fork_ns"] == 2
    assert ratios["hvx.ddr_gbps"] == 0.5
    assert not ratios.keys() & {"vtcm.bytes", "ddr.gbps", "recovery.timeout_ms"}
    assert len(variations(profile, "each")) == 2 * len(ratios)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("matmul", "two tasks or more"),
        ("matmull copy", "did you mean 'matmul'"),
        ("matmul:q=1 copy", "task matmul:q=1: q: matmul has no such parameter"),
        ("matmul:m copy", "expected KEY=VALUE"),
        ("matmul:m=0 copy", "m=0: must be at least 1"),
        ("copy:name=a/b copy", "name is 1 to 18"),
        ("missing.py copy", "missing.py"),
        ("copy:bytes=9 copy:bytes=9 --policy best", "unknown fusion policy"),
        ("copy copy --matrix m.pdf", ".png, .svg or .csv"),
        ("copy:bytes=9 copy:bytes=9 --device aic100", "Hexagon, Ascend or XDNA"),
    ],
)
def test_bad_input(line, message):
    assert message in accelemu(f"fuse {line}", status=2).stderr


def test_a_policy_that_fails_is_blamed_by_its_line():
    Path("mine.py").write_text(
        "from accelemu.umd.fusion import FusionPolicy\n"
        "class Mine(FusionPolicy):\n"
        "    def priority(self, task):\n"
        "        return task.urgency\n"
    )
    error = accelemu("fuse softmax:m=8 softmax:m=8 --policy mine.py:Mine", status=1).stderr
    assert '"mine.py", line 4' in error


@pytest.mark.slow
def test_a_users_kernel_and_policy():
    kernel, policy = (shlex.quote(str(DOCS / "examples" / f)) for f in ("kernel.py", "fusion.py"))
    line = f"{kernel}:m=100,n=128,k=256 softmax:m=200 add:m=64 --policy {policy}:SoftmaxFirst"
    result = document(f"{line} --check --vary none")
    assert (result["verified"], result["findings"]) == (True, [])
    assert [task["name"] for task in result["tasks"]] == ["dense", "softmax", "add"]
    assert "SoftmaxFirst" in result["strategies"]["forced"]["how"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("device", "more"),
    [
        ("ascend-a2", ""),
        ("ascend-950", "attention:queries=64,keys=64,heads=2"),
        ("xdna-npu1", ""),
    ],
)
def test_other_families(device, more):
    result = document(
        f"matmul:m=64,n=128,k=128 softmax:m=16 {more} --device {device} --check --vary none"
    )
    assert (result["verified"], result["findings"]) == (True, [])
    forced = result["strategies"]["forced"]
    assert forced["task_overlap"] > 0 == result["strategies"]["async"]["task_overlap"]
    assert (len(set(forced["latency_us"].values())) > 1) == device.startswith("ascend")


def study():
    page = (DOCS / "fusion-study.md").read_text("utf-8")
    specs = {
        spec: re.search(r"name=([\w-]+)", spec) for spec in re.findall(r"^ +(\w+:\S+)", page, re.M)
    }
    names = {found[1] if found else spec.partition(":")[0]: spec for spec, found in specs.items()}
    rows = csv.DictReader((DOCS / "images" / "fusion-study.csv").read_text().splitlines())
    return page, names, {(row["a"], row["b"]): row for row in rows}


def test_the_study_page_has_every_pair_and_explains_each_shortfall():
    page, names, rows = study()
    assert (len(names), len(rows)) == (7, 28)
    for (a, b), row in rows.items():
        listed = re.search(rf"^{a} \+ {b} +\S+ +\S+ +(\S+)", page, re.MULTILINE)[1]
        assert int(listed.replace(",", "")) == pytest.approx(float(row["forced_us"]), abs=0.51)
        falls_short = float(row["lower_bound_us"]) < 0.8 * float(row["serial_us"])
        falls_short &= float(row["recovered"]) < 0.7
        assert (f"\n{a} + {b}: " in page) == falls_short


@pytest.mark.slow
@pytest.mark.parametrize("pair", [("fp16", "softmax"), ("q4", "q4-decode"), ("rms_norm", "copy")])
def test_the_study_is_current(pair):
    _, names, rows = study()
    times = document(f"{names[pair[0]]} {names[pair[1]]} --timing-only --vary none")[
        "device_time_us"
    ]
    for strategy in STRATEGIES:
        assert times[strategy] == pytest.approx(float(rows[pair][f"{strategy}_us"]), rel=0.02)
