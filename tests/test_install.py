"""An installed accelemu works away from its checkout, with only what it declares."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent

pytestmark = pytest.mark.slow


def call(*command, cwd):
    done = subprocess.run(list(map(str, command)), cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture
def source(tmp_path):
    """A repository of the working tree, so that uncommitted changes are tested too."""
    copy = tmp_path / "source"
    litter = shutil.ignore_patterns(".*", "__pycache__", "*.egg-info", "build", "dist")
    shutil.copytree(ROOT, copy, ignore=litter)
    identity = ("-c", "user.name=test", "-c", "user.email=test@example.invalid")
    for arguments in (("init",), ("add", "."), (*identity, "commit", "-m", "Test")):
        call("git", *arguments, cwd=copy)
    return copy


@pytest.mark.parametrize("route", ["wheel", "git"])
def test_the_demo_runs_from_an_install(tmp_path, source, route):
    call(sys.executable, "-m", "venv", "env", cwd=tmp_path)
    pip, accelemu = (tmp_path / "env" / "bin" / name for name in ("pip", "accelemu"))
    requirement = f"git+{source.as_uri()}"
    if route == "wheel":
        call(pip, "wheel", "--no-deps", "--wheel-dir", "wheels", source, cwd=tmp_path)
        [requirement] = (tmp_path / "wheels").glob("*.whl")
    call(pip, "install", "--no-compile", requirement, cwd=tmp_path)
    shutil.rmtree(source)

    result = json.loads(call(accelemu, "run", "overlap", "--json", "--trace", "t", cwd=tmp_path))
    assert result["verified"] is True
    assert result["overlapped_time_us"] < result["serial_time_us"]
    call(accelemu, "conform", "--device", "vgem", cwd=tmp_path)
    call(accelemu, "trace", "report", "t", "-o", "report.html", cwd=tmp_path)
