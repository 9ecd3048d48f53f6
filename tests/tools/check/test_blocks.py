"""The checker on launches whose blocks take turns on a core, and on a GPU's lanes."""

import numpy as np
import pytest

from accelemu.umd import Copy, GpuBuilder
from accelemu.umd.ascend import UB, AscendBuilder, Pipe

pytestmark = pytest.mark.accelemu(check=True, allow_findings=True)


def kinds(machine):
    return [finding.kind for finding in machine.findings]


@pytest.mark.accelemu("gpu", overrides={"gpu.compute_units": 1})
@pytest.mark.parametrize("fixed", [False, True])
async def test_a_workgroup_counts_on_the_shared_memory_of_the_last(machine, device, stream, fixed):
    cb = GpuBuilder(1024, shared_bytes=128)
    with cb.lanes(32) as lane:
        with cb.when(cb.block < 1 + fixed):
            cb.store(cb.shared + 4 * lane, 7)
        cb.store(cb.arg(0) + 4 * (32 * cb.block + lane), cb.load(cb.shared + 4 * lane))
    out = await device.buffer(64, np.int32)
    await stream.run(cb, out, blocks=2)
    assert (out.array == 7).all()
    assert kinds(machine) == ["unwritten-read"] * (not fixed)


@pytest.mark.accelemu("ascend-a2")
@pytest.mark.parametrize("fixed", [False, True])
async def test_a_block_counts_on_the_ub_of_the_last(machine, device, stream, fixed):
    cb, cores = AscendBuilder(), 48
    with cb.when(cb.block < cores + fixed):
        cb.post(Copy(UB, cb.arg(0), 32))
    cb.set_flag(Pipe.MTE2, Pipe.MTE3)
    cb.wait_flag(Pipe.MTE2, Pipe.MTE3)
    cb.post(Copy(cb.arg(1) + 32 * cb.block, UB, 32))
    table, out = await device.upload(np.full(8, 7, np.int32)), await device.buffer(392, np.int32)
    await stream.run(cb, table, out, blocks=cores + 1)
    assert (out.array == 7).all()
    assert kinds(machine) == ["unwritten-read"] * (not fixed)


@pytest.mark.accelemu("gpu")
@pytest.mark.parametrize(("step", "expected"), [(6, ["misaligned"]), (8, [])])
async def test_any_lane_can_be_misaligned(machine, device, stream, step, expected):
    cb = GpuBuilder(32)
    with cb.lanes() as lane:
        cb.store(cb.arg(0) + step * lane, lane)
    await stream.run(cb, await device.buffer(64, np.int32))
    assert kinds(machine) == expected
