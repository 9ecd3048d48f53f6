"""`accelemu run --check`, and the built-in workloads under it."""

import json
from pathlib import Path

import pytest
from command_line import accelemu

ROOT = Path(__file__).parents[3]
EXAMPLE = "docs/examples/missing_pop.py"
SHAPE = "-p m=70 -p n=200 -p k=200"


def run(line, status=0):
    result = accelemu(f"run {line}", status=status)
    return json.loads(result.stdout) if "--json" in line else result.output


@pytest.fixture(autouse=True)
def _in_the_checkout(monkeypatch):
    monkeypatch.chdir(ROOT)


def test_the_example_gives_the_right_numbers_and_still_fails():
    plain, checked = run(f"{EXAMPLE} --json"), run(f"{EXAMPLE} --check --json", 1)
    assert (plain["verified"], plain["findings"]) == (True, [])
    assert checked | {"findings": []} == plain
    assert {finding["kind"] for finding in checked["findings"]} == {"race"}
    assert checked["findings"][0]["accesses"][0]["file"] == EXAMPLE
    assert run(f"{EXAMPLE} --check --json --timing-only", 1)["findings"] == checked["findings"]
    assert "findings  none" in run(f"{EXAMPLE} --check -p fixed=true")


def test_the_docs_show_what_the_example_prints():
    findings = [part for part in run(f"{EXAMPLE} --check", 1).split("\n\n") if "missing:" in part]
    assert findings[0] in (ROOT / "docs" / "checking.md").read_text("utf-8")


def test_findings_are_printed_when_the_job_faults(tmp_path):
    script = tmp_path / "null.py"
    script.write_text(
        "from accelemu.umd import CommandBuilder\n"
        "async def main(machine):\n"
        "    cb = CommandBuilder()\n"
        "    cb.store(0, 1)\n"
        "    await (await (await machine.open_device()).stream()).run(cb)\n"
    )
    assert f"from {script}:4" in run(f"{script} --check", 1)
    assert run(f"{script} --check --json", 1)["findings"][0]["kind"] == "out-of-range"


def test_checking_leaves_the_trace_as_it_is(tmp_path):
    for name, flag in (("plain", ""), ("checked", "--check")):
        run(f"matmul {SHAPE} --trace {tmp_path / name}.jsonl {flag}")
    assert (tmp_path / "plain.jsonl").read_bytes() == (tmp_path / "checked.jsonl").read_bytes()


@pytest.mark.parametrize(
    "line",
    [
        *(
            f"matmul {SHAPE} --device {device}"
            for device in ("hexagon-v73", "xdna-npu1", "xdna-npu4", "aic100", "ascend-a2")
        ),
        *(f"add -p m=9 -p n=99 --device {device}" for device in ("xdna-npu4", "ascend-950")),
        f"matmul {SHAPE} -p dtype=int8",
        f"matmul {SHAPE} --set host.coherent=false",
        "matmul -p m=70 -p n=200 -p k=256 -p weights=q4_0",
        "matmul -p m=1 -p n=200 -p k=256 -p weights=q8_0",
        "attention -p queries=100 -p keys=700 -p heads=4 -p kv_heads=2",
        "softmax -p m=100 -p n=100",
        "copy",
        "overlap",
        *(f"noop -p jobs=9 --device {device}" for device in ("gpu", "xdna-npu4", "aic100")),
    ],
)
def test_a_built_in_workload_is_clean(line):
    assert run(f"{line} --check --timing-only --json")["findings"] == []
