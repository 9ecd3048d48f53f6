"""What users stored with a release opens in every later one.

`stored/N/` holds a file of each format as version N wrote it. Never regenerate one: when a format
changes, add a folder. The trace's is beside its own tests, in `tools/trace/`.
"""

from pathlib import Path

import numpy as np
import pytest

from accelemu.tools import open_machine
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
