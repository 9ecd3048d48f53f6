"""AutoSync, judged by the race checker: any missing, doubled or leftover flag is a finding."""

import re

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sample_kernels import FAMILIES, add, halves, normal

from accelemu.umd.compiler import Options, Program, tl


@tl.kernel
def divide_after_a_loop(x, y, out, n):
    a, b = tl.load(x, 0, 64), tl.load(y, 0, 64)
    for i in range(1, n):
        a = a + b * tl.load(x, i * 64, 64)
    tl.store(out, 0, a / b)


@pytest.mark.accelemu(each=FAMILIES, check=True)
async def test_a_wait_is_not_left_inside_a_loop_that_may_not_run(device, rng):
    """B2."""
    x, y, out = normal(rng, 4 * 64), normal(rng, 64), np.zeros(64, np.float32)
    for n in (1, 2, 4):
        await divide_after_a_loop.run(device, x, y, out, n)
        assert_allclose(out, (x[:64] + y * x.reshape(4, 64)[1:n].sum(0)) / y, rtol=1e-4, atol=1e-4)


@tl.kernel
def sum_of_planes(x, out):
    for row in range(x.shape[1]):
        tiles = [tl.load(x, (plane, row, 0), (1, 64)) for plane in range(x.shape[0])]
        tl.store(out, (row, 0), sum(tiles))


@pytest.mark.accelemu("ascend-a2", check=True)
async def test_more_buffers_than_flag_ids(device, rng):
    x, out = halves(rng, 9, 5, 64), np.zeros((5, 64), np.float16)
    await sum_of_planes.run(device, x, out)
    assert_array_equal(out, x.sum(0))
    program = sum_of_planes.compile(device, x, out)
    assert program.ir().count("copies=2") == 10
    assert max(map(int, re.findall(r"^    set\((\d+)", program.ir(), re.MULTILINE))) == 5


@tl.kernel
def running_sum(x):
    for row in range(1, x.shape[0]):
        tl.store(x, (row, 0), tl.load(x, (row - 1, 0), 64) + tl.load(x, (row, 0), 64))


@pytest.mark.accelemu(each=FAMILIES, check=True)
async def test_a_load_waits_for_the_store_before_it(device, rng):
    x = halves(rng, 6, 64)
    expected = x.cumsum(0)
    await running_sum.run(device, x)
    assert_array_equal(x, expected)


@tl.kernel
def phases(x, out, n):
    for part in tl.static_range(3):
        for row in range(part, n):
            tile = tl.load(x, (row, 0), (1, 12_000))
            if row % 2:
                tile = tile * tl.load(x, (row - 1, 0), (1, 12_000))
            tl.store(out[part], (row, 0), tile + part)


@pytest.mark.accelemu("ascend-a2", check=True)
@pytest.mark.parametrize("n", [1, 5])
async def test_buffers_that_share_bytes_take_turns(device, rng, n):
    x, out = halves(rng, 5, 12_000), np.zeros((3, 5, 12_000), np.float16)
    await phases.run(device, x, out, n)
    addresses = re.findall(r"address=(\w+)", phases.compile(device, x, out, n).ir())
    assert len(set(addresses)) < len(addresses)
    x[1::2] *= x[:-1:2]
    for part in range(3):
        assert_array_equal(out[part, part:n], x[part:n] + part)


@pytest.mark.accelemu(each=FAMILIES[:2], check=True, allow_findings=True)
async def test_the_checker_would_see_a_missing_wait(machine, device, rng):
    x = halves(rng, 256)
    text = add.compile(device, x, x, x, B=256).ir()
    await Program.from_ir(device, re.sub(r" +(set|wait)\(.*\n", "", text)).run(
        device, x, x, x.copy()
    )
    assert "race" in str(machine.findings[0])


@tl.kernel
def by_hand(x, out):
    tile = tl.load(x, 0, 64)
    tl.set_flag("dma", "hvx", 0)
    tl.wait_flag("dma", "hvx", 0)
    tl.store(out, 0, tile * 2)


@pytest.mark.accelemu(check=True)
async def test_a_kernel_with_its_own_flags_gets_no_more(device, rng):
    x, out = normal(rng, 64), np.zeros(64, np.float32)
    await by_hand.run(device, x, out)
    assert_array_equal(out, x * 2)
    program = by_hand.compile(device, x, out, options=Options())
    assert program.modules["auto_sync"].functions == program.modules["plan_memory"].functions
