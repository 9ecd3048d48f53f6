"""The analyses on what each family really records, held against the model's own figures."""

from pathlib import Path

import numpy as np
import pytest
import trio
from command_line import accelemu
from made_trace import ask, nonzero

from accelemu.tools import VirtualClock, open_machine
from accelemu.umd import CommandBuilder, JobError


def record(tmp_path, device, program, **options):
    async def main():
        async with open_machine(device, trace=path, timing_only=True, **options) as machine:
            await program(await machine.open_device())

    path = tmp_path / "run.jsonl.gz"
    trio.run(main, clock=VirtualClock())
    return path


def delay(seconds):
    commands = CommandBuilder()
    commands.delay(seconds)
    return commands


@pytest.mark.parametrize("device", ["hexagon-v79", "xdna-npu4", "aic100"])
def test_all_of_a_matmul_is_accounted_for(tmp_path, device):
    matrix = np.ones((256, 256), np.float16)
    path = record(tmp_path, device, lambda device: device.matmul(matrix, matrix))
    summary = ask("summary", path)
    length = summary["window"]["length_us"]
    assert summary["jobs"]["incomplete"] == 0
    assert any(e["busy_us"] for e in summary["engines"].values() if e["kind"] == "matrix")
    assert summary["memory"]["ddr_bytes"] >= 3 * matrix.nbytes
    for lane in (*summary["engines"].values(), *summary["rings"].values()):
        assert lane["busy_us"] + sum(lane["idle_causes_us"].values()) == pytest.approx(length)
        assert lane["idle_causes_us"]["unrecorded"] == 0
    critical = ask("critical-path", path)
    assert critical["length_us"] == pytest.approx(length)
    assert any(part["text"].startswith("matmul") for part in critical["parts"])
    assert ask("check", path)["ok"]


def test_a_dependency_across_rings(tmp_path):
    async def program(device):
        copy, compute = await device.stream(ring="copy"), await device.stream(ring="compute")
        first = await copy.launch(delay(1e-3), name="first")
        await (await compute.launch(delay(2e-3), wait=[first], name="second")).wait()

    path = record(tmp_path, "gpu", program)
    why = ask("why", path)
    assert "(second, " in why["headline"]
    assert why["causes_us"]["dependency"] == pytest.approx(1000, abs=20)
    assert why["causes_us"]["running"] == 2000
    idle = ask("summary", path)["engines"]["cu0.simd"]["idle_causes_us"]
    assert idle["dependency"] == why["causes_us"]["dependency"]


def test_the_example_of_the_docs(tmp_path):
    script = Path(__file__).parents[3] / "docs" / "examples" / "late_frame.py"
    options = ["--device", "gpu", "--set", "queues.shared_rings=1", "--trace", tmp_path / "a"]
    accelemu("run", script, *options)
    causes = ask("why", tmp_path / "a", "--client", "game")["causes_us"]
    assert list(causes)[:3] == ["order", "dependency", "running"]
    idle = nonzero(ask("summary", tmp_path / "a")["engines"]["copy"]["idle_causes_us"])
    assert idle["nothing_submitted"] > 0.95 * sum(idle.values())  # Whatever the compute ring does.


def test_credits(tmp_path):
    async def program(device):
        streams = [await device.stream(), await device.stream()]
        for stream in streams:
            await stream.launch(delay(1e-3))
        await streams[1].synchronize()

    overrides = {"queues.shared_rings": 1, "queues.ring_entries": 1}
    why = ask("why", record(tmp_path, "gpu", program, overrides=overrides), "2")
    assert why["causes_us"]["credits"] == pytest.approx(1000, abs=20)


def test_two_hexagon_contexts_meet_at_the_vtcm_lock(tmp_path):
    async def program(device):
        streams = [await device.stream(), await device.stream()]
        for stream in streams:
            await stream.launch(delay(1e-3))
        await streams[1].synchronize()

    path = record(tmp_path, "hexagon-v79", program, overrides={"queues.shared_rings": 0})
    assert ask("why", path, "2")["causes_us"]["lock"] == pytest.approx(1000, abs=50)
    critical = ask("critical-path", path)
    assert critical["causes_us"]["running"] == 2000
    assert [job["slack_us"] for job in critical["jobs"]] == [0, 0]


def test_the_path_goes_through_each_wait_for_a_qaic_buffer(tmp_path):
    path = ask("critical-path", record(tmp_path, "aic100", lambda device: device.noop(3)))
    assert sum(step["text"].startswith("wake-up") for step in path["steps"]) == 2


def test_a_hang_is_explained_and_breaks_no_invariant(tmp_path):
    async def program(device):
        commands, word = CommandBuilder(), await device.buffer(4)
        commands.poll(commands.arg(0), 1)
        with pytest.raises(JobError):
            await (await device.stream()).run(commands, word)

    path = record(tmp_path, "gpu", program, overrides={"recovery.timeout_ms": 10})
    why = ask("why", path)
    assert why["error"] == "ETIMEDOUT"
    assert next(iter(nonzero(why["causes_us"]))) == "recovery"
    assert any("waits for the word at" in remark for remark in why["remarks"])
    assert ask("check", path)["ok"]
