"""What a newcomer gets wrong is answered with what to do instead."""

import sys

import pytest
from command_line import accelemu

from accelemu.tools.run.request import Request


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("runn matmul", "unknown command 'runn'; did you mean 'run'?"),
        ("run matmul -p m=4,n=4", "give each parameter a -p of its own"),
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
