"""What users stored with a release opens in every later one.

`stored/N/` holds a file of each format as version N wrote it. Never regenerate one: when a format
changes, add a folder. A trace of each family is beside its own tests, in `tools/trace/`, and
an xclbin in `tools/clients/programs/`.
"""

import shutil
from pathlib import Path

import numpy as np
import pytest
from command_line import document

from accelemu.tools import open_machine
from accelemu.tools.sweep.journal import open_journal
from accelemu.tools.tenants.mix import load_mix
from accelemu.umd import JobError, compiler, xdna

V1 = Path(__file__).parent / "stored" / "1"


@pytest.mark.parametrize("path", sorted(V1.glob("profile-*.toml")), ids=lambda path: path.stem)
async def test_a_whole_profile_boots_and_runs_a_job(virtual_clock, path):
    """These name no base, so a figure that is added later needs a default."""
    async with open_machine(path) as machine:
        await (await machine.open_device()).noop()
        assert f"profile-{machine.profiles[0].name}" == path.stem


async def test_a_command_buffer(device, stream, rng):
    a, b = rng.integers(-3, 4, (2, 64, 64))
    inputs = [await device.upload(a, np.float32), await device.upload(b.T, np.float16)]
    c = await device.buffer((64, 64), np.float32)
    await stream.run((V1 / "hexagon-matmul.cmd").read_bytes(), *inputs, c)
    assert (c.array == a @ b).all()


@pytest.mark.accelemu("xdna-npu4")
async def test_an_overlay_and_its_control_code(device):
    images = ((V1 / f"xdna-increment.{part}").read_bytes() for part in ("overlay", "control"))
    program, values = xdna.Program(*images, columns=8), np.arange(1024).reshape(4, 256)
    x, y = await device.upload(values, np.int32), await device.buffer((4, 256), np.int32)
    await (await device.context(program)).run(program, x, y)
    assert (y.array == values + 1).all()


@pytest.mark.parametrize("level", ["first", "last"])
async def test_an_ir_dump(device, rng, level):
    x, w, bias = (rng.integers(-3, 4, s).astype(np.float16) for s in ((40, 96), (96, 64), 64))
    y = np.empty((40, 64), np.float32)
    program = compiler.Program.from_ir(device, (V1 / f"dense-{level}.ir").read_text("utf-8"))
    await program.run(device, y, x, w, bias)
    assert (y == np.maximum(x @ w + bias, 0)).all()


@pytest.mark.accelemu(faults=[V1 / "faults.toml"])
async def test_a_fault_file(device):
    await device.noop(2)
    with pytest.raises(JobError, match="job 3 hung"):
        await device.noop()


def test_a_tenant_mix():
    names = [tenant.name for tenant in load_mix(V1 / "mix.toml").tenants]
    assert names == ["microphone", "search", "thumbnails"]


def test_a_family_file():
    """Four squares of weights, each written in 5 us and then given 100 rows at 10 ns."""
    result = document(
        "run matmul -p m=100 -p n=256 -p k=256 -p tile=128x256x256 --device", V1 / "crossbar.toml"
    )
    assert result["verified"]
    assert result["device_time_us"] > 4 * (5 + 100 * 0.01)


def test_measurements_and_the_profile_that_was_fitted_to_them():
    result = document("calibrate -j1", V1 / "copies.csv", "--device", V1 / "profile-phone.toml")
    assert [row["measured"] for row in result["rows"]] == [60, 114, 223, 169]
    assert result["errors"]["worst_error"] < 0.1


def test_a_sweeps_results():
    result = document("sweep --from", V1 / "sweep.csv")
    assert result["axes"] == ["device", "ddr.gbps", "m", "n", "seed"]
    failed, *_, last = result["points"]
    assert failed["error"] == "-p m=0: must be at least 1"
    assert (last["n"], last["device_time_us"], last["verified"]) == (64, 5.538521, True)


def test_a_sweeps_journal(tmp_path):
    with open_journal(Path(shutil.copy(V1 / "sweep.csv.journal", tmp_path))) as journal:
        assert [figures["square"] for figures in journal.known.values()] == [1, 4]


def test_a_trace_of_a_graph():
    (profile,) = document("trace lint", V1 / "graph-hexagon.jsonl.gz")["profiles"]
    cycles = {node["name"]: node["cycles"] for node in profile["nodes"]}
    assert cycles == {"matmul0a": 1828, "norm0a": 4291, "add0a": 1602}


def test_a_trace_of_waves():
    (kernel,) = document("trace summary", V1 / "waves-gpu.jsonl.gz")["kernels"]
    assert (kernel["name"], kernel["workgroups"], kernel["waves"]) == ("softmax_kernel", 4, 4)
