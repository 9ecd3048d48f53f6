"""The worked example and the programs of docs/xdna-dataflow.md run, and say what the page says."""

import re
import runpy
from pathlib import Path

import pytest

from accelemu.tools.machine import open_machine

DOCS = Path(__file__).parents[3] / "docs"
PAGE = (DOCS / "xdna-dataflow.md").read_text(encoding="utf-8")


def frame_times(text):
    rows = re.findall(r"^ *(\S.*?) +([\d,]+) us a frame", text, re.MULTILINE)
    return {name: int(time.replace(",", "")) for name, time in rows}


@pytest.mark.parametrize("timing_only", [True, pytest.param(False, marks=pytest.mark.slow)])
async def test_the_orchestration_study_prints_the_documented_times(
    virtual_clock, capsys, timing_only
):
    main = runpy.run_path(str(DOCS / "examples" / "orchestration.py"))["main"]
    async with open_machine("xdna-npu4-spatial", timing_only=timing_only) as machine:
        verified = await main(machine)
    assert verified is (None if timing_only else True)
    printed = frame_times(capsys.readouterr().out)
    assert len(printed) == 5
    assert printed == pytest.approx(frame_times(PAGE), rel=0.03)


@pytest.mark.parametrize("profile", ["xdna-npu1", "xdna-npu4"])
async def test_the_pages_scripts_verify(virtual_clock, profile):
    scripts = re.findall(r"```python\n(import .*?)```", PAGE, re.DOTALL)
    assert len(scripts) == 2
    for script in scripts:
        names = {}
        exec(script, names)
        async with open_machine(profile) as machine:
            assert await names["main"](machine)
