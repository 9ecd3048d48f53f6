"""The plugin, in a project of its own with no configuration."""

import re
import subprocess
import sys
from pathlib import Path

import pytest
from made_trace import trace

DOCS = Path(__file__).parents[2] / "docs"

SUITE = """
import numpy as np
import pytest
from accelemu.umd import CommandBuilder

async def test_plain(machine, accelemu_seed, accelemu_device):
    assert (machine.sim.seed, machine.profiles[0].name) == (accelemu_seed, accelemu_device)

@pytest.mark.accelemu("gpu", faults="hang")
async def test_hang(machine):
    await (await machine.open_device()).noop()

@pytest.mark.accelemu("gpu")
async def test_race(machine):
    device, cb = await machine.open_device(), CommandBuilder()
    cb.store(cb.arg(0), 1)
    word = await device.buffer(1, np.int32)
    for event in [await (await device.stream()).launch(cb, word) for _ in range(2)]:
        await event.wait()
"""


def pytest_in(folder, text, *options):
    (folder / "test_it.py").write_text(text)
    command = [sys.executable, "-m", "pytest", "-rA", "--tb=short", *options]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True).stdout


def test_the_page_is_a_suite_that_passes(tmp_path):
    blocks = re.findall(r"```python\n(.*?)```", (DOCS / "testing.md").read_text("utf-8"), re.DOTALL)
    assert " 10 passed in " in pytest_in(tmp_path, "\n\n".join(blocks))


@pytest.mark.slow
def test_options_findings_and_the_trace_of_a_failure(tmp_path):
    options = ["--accelemu-seeds=2", "--accelemu-check", "--accelemu-traces=kept"]
    output = pytest_in(tmp_path, SUITE, *options, "--accelemu-device=gpu", "--accelemu-device=vgem")
    assert " 4 failed, 4 passed in " in output, output
    assert "PASSED test_it.py::test_plain[vgem-seed1]" in output
    assert re.search(r"FAILED test_it.py::test_race\[seed0\] - Failed: .*race", output)
    assert "timeout on card0" in output
    kept = sorted((tmp_path / "kept").iterdir())
    assert len(kept) == 4
    assert str(kept[0]) in output
    assert "made no progress" in trace("summary", kept[0])
