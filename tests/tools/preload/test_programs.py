"""Whole programs that know nothing of the emulator, and whose right answers are known."""

import re
import sys
from pathlib import Path

import pytest
from ordinary_user import OrdinaryUser
from real_programs import DEVICES, ROOT, SCENARIOS, accelemu, build, command, needs_linux

pytestmark = [needs_linux, pytest.mark.slow]

RECORDINGS = ROOT / "tools" / "conform" / "recordings"


@pytest.fixture(scope="module")
def user():
    with OrdinaryUser() as user:
        yield user


@pytest.mark.parametrize("name", ["directed", "corners", "random"])
def test_replay_c_reproduces_the_recording(user, name):
    recorded = (RECORDINGS / f"{name}.txt").read_text()
    replay = build(RECORDINGS / "replay.c", user.home)
    run = user.start("exec", "--device", "gpu", "--device", "vgem", "--", replay, "-")
    replayed, errors = run.communicate(recorded, timeout=170)
    assert (run.returncode, errors) == (0, "")
    pairs = zip(recorded.split("\nscenario "), replayed.split("\nscenario "), strict=True)
    differing = [theirs.split()[0] for theirs, ours in pairs if theirs != ours]
    assert differing == ["device-cap-unknown-with-display"] * (name == "directed")


def test_every_scenario_needs_no_privilege(user):
    names = " ".join(re.findall(r"\tSCENARIO\((\w+)\)", SCENARIOS.read_text()))
    script = f"for name in {names}; do {build(SCENARIOS, user.home)} $name || exit; done"
    run = user.start("exec", *DEVICES, "--", "sh", "-c", script)
    assert (*run.communicate(timeout=170), run.returncode) == ("", "", 0)


@pytest.mark.parametrize("device", ["hexagon-v79", "xdna-npu4", "aic100"])
def test_our_runtime_multiplies(device):
    script = Path(__file__).with_name("real_umd.py")
    done = accelemu("exec", "--device", device, "--", sys.executable, script, "matmul")
    assert (done.stdout, done.stderr) == ("True\n", "")


@pytest.mark.parametrize(("device", "least"), [("hexagon-v79", 90), ("xdna-npu4", 80)])
def test_the_conformance_suite_passes_on_the_node(device, least):
    suite = command("conform", "--node", "/dev/accel/accel0", "--node", "/dev/dri/card0")
    done = accelemu("exec", "--device", device, "--device", "vgem", "--", *suite)
    failures = done.stdout.partition("\nFAIL ")[2]
    assert (done.returncode, failures) == (0, "")
    assert int(re.search(r"(\d+) passed", done.stdout)[1]) >= least
