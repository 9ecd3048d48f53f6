"""What a newcomer gets wrong is answered with what to do instead."""

import os
import subprocess
import sys

import pytest
from command_line import accelemu

from accelemu.tools.run.request import Request


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("runn matmul", "unknown command 'runn'; did you mean 'run'?"),
        ("run matmul -p m=4,n=4", "give each parameter a -p of its own"),
        ("run matmul -p weights=q4_0 --device xdna-npu4", "needs dtype=fp16, not int8"),
        ("run mine.toml", "as in --device mine.toml"),
        ("run noop --set vtcm.bytes=8", "must be from 2,048 to 1,073,741,824, not 8"),
    ],
)
def test_one_line_says_what_to_do(line, message):
    result = accelemu(line, status=2)
    assert (result.stdout, result.stderr.count("\n")) == ("", 1)
    assert message in result.stderr


def test_a_script_that_imports_a_missing_extra_is_told_of_it(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "triton", None)
    (script := tmp_path / "kernel.py").write_text("import triton\n")
    assert "pip install '.[triton]'" in accelemu("run", script, status=1).stderr


def test_no_input_is_generated_for_a_result_that_is_too_large(monkeypatch):
    monkeypatch.delattr(Request, "generate")
    assert "limited to 4 GiB" in accelemu("run matmul -p m=1000000 -p n=1000000", status=2).stderr


@pytest.mark.slow
@pytest.mark.parametrize("line", ["chatty.py", "pipeline --device soc -p frames=1 --csv t.csv"])
def test_a_closed_pipe_ends_a_run_quietly_and_loses_no_file(tmp_path, line):
    (tmp_path / "chatty.py").write_text("async def main(machine):\n    print(1, flush=True)\n")
    reader, writer = os.pipe()
    os.close(reader)
    command = [sys.executable, "-m", "accelemu.tools", "run", "--timing-only", *line.split()]
    done = subprocess.run(command, cwd=tmp_path, stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (done.returncode, done.stderr) == (141, b"")
    assert (tmp_path / "t.csv").exists() == ("--csv" in line)


@pytest.mark.slow
@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")
def test_a_full_disk_is_one_message():
    with open("/dev/full", "w") as full:
        command = [sys.executable, "-m", "accelemu.tools", "devices"]
        done = subprocess.run(command, stdout=full, stderr=subprocess.PIPE, text=True)
    assert (done.returncode, done.stderr) == (
        2,
        "accelemu: cannot write: No space left on device\n",
    )
