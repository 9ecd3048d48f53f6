"""`accelemu explore` on scripts with known bugs, and on our own stack."""

import json
import shlex
import shutil
import textwrap
from pathlib import Path

import pytest
from command_line import accelemu

ROOT = Path(__file__).parents[2]
RIVALS = shlex.quote(str(ROOT / "tests" / "rival_clients.py"))
FAMILIES = ["hexagon-v79", "gpu", "xdna-npu1", "xdna-npu4", "aic100", "ascend-a2"]
FAMILIES += ["ascend-950", "systolic", "soc"]


@pytest.fixture(autouse=True)
def _in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copy(ROOT / "docs" / "examples" / "stale_read.py", tmp_path)


def explore(line, status=1):
    return json.loads(accelemu(f"explore -j1 --device gpu --json {line}", status=status).stdout)


def script(text):
    Path("my script.py").write_text(textwrap.dedent(text))
    return "'my script.py'"


def replay(failure):
    return accelemu(failure["replay"].removeprefix("accelemu "), status=1).stderr


def test_it_finds_shrinks_and_replays_a_bug_that_a_plain_run_misses():
    accelemu("run stale_read.py --device gpu", status=0)
    [failure] = explore("stale_read.py")["failures"]
    assert len(failure["perturbations"]) == 1
    assert "read too early" in replay(failure)
    summary = accelemu(f"trace summary {next(Path().glob('*.jsonl'))}", status=0).stdout
    assert f"injected  {failure['perturbations'][0]}" in summary


@pytest.mark.slow
def test_many_processes_give_the_answer_of_one():
    line = "stale_read.py --seeds 40 --keep-going"
    assert explore(f"{line} -j2") == explore(line)


def test_a_failure_that_needs_two_faults_keeps_just_those():
    name = script("""
        from accelemu.umd import JobError

        async def main(machine, tries=1):
            device = await machine.open_device()
            for _ in range(tries):
                try:
                    await device.noop(2)
                except JobError:
                    continue
            return sum("page fault" in line for line in machine.dmesg()) < 2
    """)
    explore(f"{name} -p tries=4 --seeds 10", 0)
    [failure] = explore(f"{name} -p tries=4 --kinds mmu-fault --seed 3")["failures"]
    assert [each.partition(":")[0] for each in failure["perturbations"]] == ["mmu-fault"] * 2
    assert "the result is wrong" in replay(failure)


def test_a_race_among_the_scripts_own_tasks_replays():
    name = script("""
        import trio

        async def main(machine):
            order = []

            async def add(number):
                order.append(number)

            async with trio.open_nursery() as nursery:
                for number in range(4):
                    nursery.start_soon(add, number)
            assert order != [2, 0, 3, 1]
    """)
    [failure] = explore(f"{name} --seeds 300")["failures"]
    assert all("AssertionError" in replay(failure) for _ in range(3))


def test_an_endless_loop_meets_the_time_limit():
    name = script("async def main(machine):\n    while True: pass")
    assert "still running" in explore(f"{name} --time-limit 0.1")["failures"][0]["message"]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("absent.py", "absent.py: No such file"),
        ("stale_read.py -p x=1", "no such parameter"),
        ("noop --kinds hung", "did you mean 'hang'"),
        ("noop --kinds lost-reply", "cannot happen"),
        ("noop --fault hang:nth=x", "'nth' must be"),
    ],
)
def test_bad_input(line, message):
    assert message in accelemu(f"explore {line}", status=2).stderr


def test_run_says_when_a_fault_never_struck():
    assert "hang:nth=2 never struck" in accelemu("run noop --fault hang:nth=2", status=0).stderr


@pytest.mark.slow
@pytest.mark.parametrize("device", FAMILIES)
def test_our_own_stack_survives(device):
    line = f"explore {RIVALS} --device {device} --faults --seeds 35 -j1 --json"
    assert len(json.loads(accelemu(line, status=0).stdout)["perturbations"]) > 12
