"""What is special to kernels on XDNA's compute tiles."""

import numpy as np
import pytest

from accelemu.tools import open_machine
from accelemu.tools.run.activity import Activity
from accelemu.umd import JobError, ops
from accelemu.umd.compiler import Options, tl


@tl.kernel
def number(out):
    i = tl.grid(out.shape[0])
    assert i < 40, "too many"
    out[i] = i * i
    if i == 17:
        print("block", i)


@pytest.mark.parametrize("disable", [(), "blockify"])
async def test_more_blocks_than_cores_all_run_and_can_print(virtual_clock, capsys, disable):
    out = np.zeros(40, np.int32)
    async with open_machine("xdna-npu1") as machine:
        device = await machine.open_device()
        with pytest.raises(JobError, match="too many"):
            await number.run(device, np.zeros(41, np.int32))
        capsys.readouterr()
        await number.run(device, out, options=Options(disable=disable))
    np.testing.assert_array_equal(out, np.arange(40) ** 2)
    assert "block 17" in capsys.readouterr().out


async def test_a_gather_uses_every_core_and_takes_as_long_with_no_arithmetic(virtual_clock, rng):
    table, indices = rng.random((9, 64), np.float32), rng.integers(0, 9, 128, np.int32)
    times = []
    for timing_only in (True, False):
        activity = Activity()
        async with open_machine("xdna-npu1", timing_only=timing_only, sinks=[activity]) as machine:
            await ops.gather(table, indices).run(await machine.open_device(), BM=4, BN=64)
        times.append(activity.device_time)
    busy = [name for name, share in activity.busy_fractions().items() if share]
    assert sum(name.startswith("core") for name in busy) == 16
    assert times[0] == times[1]


async def test_it_works_behind_a_cache_that_the_device_does_not_snoop(virtual_clock, rng):
    x = rng.random((5, 70), np.float32)
    async with open_machine("xdna-npu4", overrides={"host.coherent": False}, check=True) as machine:
        result = await ops.transpose(x).run(await machine.open_device())
    np.testing.assert_array_equal(result, x.T)
    assert not machine.findings
