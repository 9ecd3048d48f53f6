"""Launching programs: buffers, streams, many arguments, and the limits of Hexagon's queues."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sample_kernels import add, halves, normal

from accelemu.uapi.errors import InputError
from accelemu.umd.compiler import Options, tl

pytestmark = pytest.mark.accelemu(check=True)


async def test_programs_chain_on_buffers_across_streams(device, rng):
    x = halves(rng, 1000)
    a, b, c = [await device.upload(x) for _ in range(3)]
    program, one, other = add.compile(device, a, a, b), await device.stream(), await device.stream()
    first = await program.launch(one, a, a, b)
    second = await program.launch(other, b, a, c, wait=first.events)
    await second.wait()
    await first.wait()
    assert_array_equal(c.array, 3 * x)
    with pytest.raises(InputError, match=r"y must be .* float16\[1000\], not float16\[999\]"):
        await program.run(device, a, x[1:], c)


@pytest.mark.accelemu("hexagon-v79", "hexagon-v73")
async def test_a_program_is_refused_by_a_device_with_other_figures(machine, device):
    x = np.zeros(4, np.float32)
    with pytest.raises(InputError, match="compiled for other figures"):
        await add.compile(device, x, x, x).run(await machine.open_device(1), x, x, x)


@tl.kernel
def last_rows(a, b, c, d, out):
    rows = [tl.load(x, (*(side - 1 for side in x.shape[:-1]), 0), 4) for x in (a, b, c, d)]
    tl.store(out, 0, sum(rows))


async def test_more_arguments_than_a_launch_has_slots(device, rng):
    arrays, out = [halves(rng, 2, n, 3, 2, 4) for n in (1, 2, 3, 4)], np.zeros(4, np.float16)
    await last_rows.run(device, *arrays, out, options=Options(dynamic=True))
    assert_array_equal(out, sum(x[-1, -1, -1, -1] for x in arrays))


@tl.kernel
def corner(x, out, R: tl.constexpr):
    tl.store(out, (0, 0), tl.load(x, (0, 0), (R, 2)))


@pytest.mark.accelemu("hexagon-v73", check=True)
@pytest.mark.parametrize("dynamic", [False, True])
async def test_a_stride_too_long_for_a_descriptor_goes_row_by_row(device, rng, dynamic):
    """DMAQ-3, and more rows than the ring has entries."""
    x, out = np.zeros((300, 1 << 14), np.float32), np.zeros((300, 2), np.float32)
    x[:, :2] = normal(rng, 300, 2)
    await corner.run(device, x, out, 300, options=Options(dynamic=dynamic))
    assert_array_equal(out, x[:, :2])


@tl.kernel
def chatter(x):
    for _ in range(20):
        print(tl.load(x, 0, 10_000))


async def test_a_full_log_says_how_much_it_lost(device, capsys):
    with pytest.warns(UserWarning, match="lost 7 records"):
        await chatter.run(device, np.zeros(1, np.float32))
    assert capsys.readouterr().out.count("[[") == 13
