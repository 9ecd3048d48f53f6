"""Frames across the devices of `soc`."""

import json
from pathlib import Path

import numpy as np
import pytest
from command_line import accelemu

from accelemu.uapi import InputError
from accelemu.umd import CommandBuilder, Copy, JobError, Stream

NODES = {"camera": "accel1", "isp": "accel2", "gpu": "card0", "npu": "accel0", "encoder": "accel3"}
FENCES = ("implicit", "explicit")


@pytest.fixture(autouse=True)
def _in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run(options="", status=0, figures=(), **parameters):
    if "--in" not in options:
        parameters = {"width": 50, "height": 21, "frames": 30, "fps": 1000} | parameters
    words = [f"-p {key}={value}" for key, value in parameters.items()]
    words += [f"--set {key}={value}" for key, value in dict(figures).items()]
    line = f"run pipeline --device soc {' '.join(words)} {options}"
    return accelemu(line, status=status)


def document(options="", *arguments, **keywords):
    return json.loads(run(f"{options} --json", *arguments, **keywords).stdout)


def events(*kinds):
    with open("t.jsonl", encoding="utf-8") as file:
        return [event for event in map(json.loads, file) if event.get("ev") in kinds]


@pytest.mark.parametrize("fences", FENCES)
def test_frames_overlap_come_out_right_and_leave_the_checker_content(fences):
    result = document("--check --trace t.jsonl", fences=fences, fps=15_000, frames=12)
    assert (result["verified"], result["findings"], result["delivered"]) == (True, [], 12)
    assert result["latency_us"]["p50"] > 1e6 / 15_000
    assert result["fps"] == pytest.approx(15_000, rel=0.02)
    assert result["bottleneck"]["kind"] == "none"
    assert {stage["stage"]: stage["device"] for stage in result["stages"]} == NODES
    # No copies: the only one is the capture itself.
    assert {op["dev"] for op in events("engine_op") if op["op"] == "copy"} == {NODES["camera"]}
    transfers = [call for call in events("ioctl") if "SYNCOBJ_TRANSFER" in call["name"]]
    assert len(transfers) == (fences == "explicit") * 12 * 4 * 2


@pytest.mark.parametrize("fences", FENCES)
def test_without_its_fences_the_output_is_wrong_and_the_checker_says_why(monkeypatch, fences):
    launch = Stream.launch
    monkeypatch.setattr(Stream, "launch", lambda *args, name, **_: launch(*args, name=name))
    result = document("--check", 1, fences=fences, frames=2)
    assert result["verified"] is False
    assert result["findings"]


SET_UPS = {
    ("compute", "isp"): ({"isp.gops": 0.001}, 4),
    ("compute", "npu"): ({"array.clock_mhz": 0.05}, 4),
    ("bandwidth", "ddr"): ({"ddr.gbps": 0.008}, 4),
    ("synchronisation", "pool"): ({"host.interrupt_ns": 500_000}, 1),
}


def measure(figures, depth):
    return document("--timing-only", figures=figures, depth=depth, frames=60)


@pytest.mark.parametrize("bottleneck", SET_UPS, ids="-".join)
def test_the_bottleneck_is_named(bottleneck):
    result = measure(*SET_UPS[bottleneck])
    assert (result["bottleneck"]["kind"], result["bottleneck"]["where"]) == bottleneck
    assert result["dropped"] == 60 - result["delivered"] > 20


@pytest.mark.slow
@pytest.mark.parametrize("bottleneck", SET_UPS, ids="-".join)
def test_it_alone_speeds_the_pipeline_up_when_doubled(bottleneck):
    figures, depth = SET_UPS[bottleneck]
    figures = {"isp.gops": 2, "array.clock_mhz": 800, "ddr.gbps": 25} | figures
    base = measure(figures, depth)
    keys = {"isp": "isp.gops", "npu": "array.clock_mhz", "ddr": "ddr.gbps"}
    rates = {
        where: measure(figures | {k: 2 * figures[k]}, depth)["fps"] for where, k in keys.items()
    }
    rates["pool"] = measure(figures, 2 * depth)["fps"]
    assert rates.pop(bottleneck[1]) > 1.7 * base["fps"]
    assert max(rates.values()) < 1.2 * base["fps"]


def test_a_busy_ddr_is_not_blamed_while_a_stage_is_busier():
    result = measure({"isp.gops": 0.001, "ddr.gbps": 0.009}, 8)
    assert result["ddr_busy"] > 0.8
    assert result["bottleneck"]["where"] == "isp"


def test_a_host_that_cannot_keep_up_is_named():
    result = document("--timing-only", figures={"host.ioctl_ns": 500_000}, depth=16)
    assert (result["bottleneck"]["kind"], result["bottleneck"]["where"]) == (
        "synchronisation",
        "host",
    )


@pytest.mark.parametrize(
    ("stage", "fault", "fences"),
    [
        pytest.param("isp", "firmware-crash", "implicit", marks=pytest.mark.slow),
        ("isp", "firmware-crash", "explicit"),
        pytest.param("camera", "firmware-crash", "explicit", marks=pytest.mark.slow),
        ("encoder", "firmware-crash", "implicit"),
        ("gpu", "hang", "explicit"),
        pytest.param("npu", "hang", "implicit", marks=pytest.mark.slow),
    ],
)
def test_a_reset_of_one_stage_loses_only_its_frames_in_flight(stage, fault, fences):
    options = f"--check --trace t.jsonl --fault {fault}:device={NODES[stage]},nth=4"
    figures = {"recovery.timeout_ms": 4, "recovery.device_reset_us": 4000}
    result = document(options, figures=figures, fences=fences, frames=20)
    assert (result["verified"], result["findings"]) == (True, [])
    assert {reset["dev"] for reset in events("reset")} == {NODES[stage]}
    # Its frames in flight are those whose jobs it had been given, and did not finish.
    finished = {end["job"] for end in events("job_end") if end["status"] == "ok"}
    unfinished = [each["name"] for each in events("launch") if each["job"] not in finished]
    assert unfinished == [f"{stage} {frame}" for frame in result["lost_frames"]]
    assert result["lost_frames"] == ([3, 4, 5, 6] if fault == "hang" else [3])
    assert events("launch")[-1]["name"] == "encoder 19"
    assert result["delivered"] + result["dropped"] + result["lost"] == 20
    assert (result["bottleneck"]["kind"], result["bottleneck"]["where"]) == ("recovery", stage)


def test_an_unplugged_stage_ends_the_run_with_one_message():
    result = run("--fault unplug:device=accel2,nth=3", 1, figures={"isp.gops": 0.001})
    assert "accel2 is unplugged" in result.stderr


@pytest.mark.parametrize("shape", [(3, 9, 11), (3, 9, 11, 3), (3, 9, 11, 4), (9, 11), (9, 11, 3)])
def test_a_users_frames_come_back_encoded(shape):
    count = 3 if shape[0] == 3 else 1
    levels = np.array([200, 16, 255])[:count]
    np.save("in.npy", np.asfortranarray(np.repeat(levels, np.prod(shape) // count).reshape(shape)))
    text = run("--in frames=in.npy --out encoded=out.npy --csv stages.csv").stdout
    assert "verified  yes" in text
    encoded = np.load("out.npy")
    assert encoded.shape == (count, 9, 11)
    # Decoded, the centre of a grey frame has its level after black level and gain, in steps of 4.
    centres = 4 * encoded.cumsum(axis=1)[:, 4, 5]
    np.testing.assert_allclose(centres, np.minimum((levels - 16) * 1.25, 255), atol=8)


@pytest.mark.parametrize(
    ("frames", "options", "message"),
    [
        (np.full((2, 8, 8), 0.5), "", "whole numbers from 0 to 255"),
        (np.full((2, 8, 8), 256), "", "whole numbers from 0 to 255"),
        (np.zeros(8), "", "not of shape (8,)"),
        (np.zeros((2, 3, 8, 8)), "", "not of shape (2, 3, 8, 8)"),
        (np.zeros((2, 8, 8)), "-p width=9", "width=9 does not match"),
        (np.zeros((2, 8, 8)), "-p fences=explict", "did you mean 'explicit'"),
        (np.zeros((2, 8, 8)), "-p fps=0", "fps=0: must be from"),
        (np.zeros((2, 8, 8)), "-p depth=0", "depth=0: must be at least 1"),
    ],
)
def test_bad_input_is_named(frames, options, message):
    np.save("in.npy", frames)
    assert message in run(f"--in frames=in.npy {options}", 2).stderr


@pytest.mark.accelemu("soc")
async def test_a_device_reaches_anothers_buffer_only_by_importing_it(machine):
    process, cb = machine.process(), CommandBuilder()
    isp, npu = [await machine.open_device(f"soc-{n}", process=process) for n in ("isp", "npu")]
    assert len({id(each.bus.iommu) for each in machine.hardware}) == len(set(machine.nodes)) == 5
    cb.run(Copy(cb.arg(0), cb.arg(1), 64))
    await isp.buffer(1 << 20)  # Puts the next at an address that the NPU does not use.
    theirs, ours = await isp.upload(np.arange(64), np.uint8), await npu.buffer(64)
    with pytest.raises(JobError, match="page fault"):
        await (await npu.stream()).run(cb, ours, theirs.address)
    fd = await theirs.export()
    with pytest.raises(InputError, match="too few"):
        await npu.import_buffer(fd, 4097)
    imported = await npu.import_buffer(fd, 64)
    with pytest.raises(InputError, match="already has"):
        await npu.import_buffer(fd, 64)
    assert np.shares_memory(imported.array, theirs.array)
    await process.close(fd)
    await isp.close()
    await (await npu.stream()).run(cb, ours, imported)
    assert (ours.array == np.arange(64)).all()


@pytest.mark.parametrize("fences", FENCES)
def test_the_example_of_a_shared_buffer(fences):
    script = Path(__file__).parents[2] / "docs" / "examples" / "shared_buffer.py"
    assert (
        "verified  yes" in accelemu(f"run --device soc --check -p fences={fences}", script).stdout
    )
