"""Ascend's time. tests/tools/calibrate/ holds the published rows that `accelemu calibrate` runs."""

import numpy as np
import pytest
from ascend_rig import A2, A5, add_kernel, matmul_kernel, on, read_kernel, run
from recorder import Recorder

from accelemu.tools import open_machine
from accelemu.uapi.clock import US

ELEMENTS = 8192 * 8192


@pytest.mark.slow
@pytest.mark.accelemu(A2, timing_only=True)
async def test_inputs_that_bypass_the_l2_leave_it_to_the_result(device, stream, recorder):
    """Row C5."""
    buffers = [await device.buffer(2 * ELEMENTS) for _ in range(3)]
    await stream.run(add_kernel(ELEMENTS, 16384, 2, bypass=True), *buffers, blocks=48)
    [(start, end)] = recorder.jobs().values()
    assert (end - start) / US == pytest.approx(187.68, rel=0.05)


@on(A2, timing_only=True, overrides={"l2.bytes": 1 << 20})
@pytest.mark.parametrize(("parts", "hits"), [(1, 0), (4, 0.75)])
async def test_the_l2_hits_only_what_fits(parts, hits, machine, device, stream):
    """ASC-4, as C12 and C13 in small."""
    kernel = read_kernel(1024, 1024, (16, 512), parts=parts, passes=4)
    await stream.run(kernel, await device.buffer(2 << 20), blocks=4)
    l2 = machine.hardware[0].core.l2
    assert 1 - l2.missed_bytes / l2.read_bytes == hits


@pytest.mark.parametrize("name", [A2, A5])
async def test_a_timing_only_run_takes_the_same_time(name, virtual_clock, rng):
    a, b = rng.integers(-2, 3, (2, 256, 256)).astype(np.float16)
    times = []
    for timing_only in (True, False):
        async with open_machine(name, timing_only=timing_only) as machine:
            recorder, device = Recorder(machine), await machine.open_device()
            kernel = matmul_kernel(device, 256, 64, 128, 64)
            *_, c = await run(await device.stream(), kernel, a, b, np.zeros_like(a), blocks=3)
            [(start, end)] = recorder.jobs().values()
            times.append(end - start)
    assert times[0] == times[1]
    assert (c == a.astype(np.float32) @ b).all()
