"""Task durations against Huawei's published profiles. docs/ascend.md lists the rows."""

import numpy as np
import pytest
from ascend_rig import A2, A5, add_kernel, matmul_kernel, on, read_kernel, run
from recorder import Recorder

from accelemu.tools import open_machine
from accelemu.uapi.clock import US
from accelemu.uapi.trace.queue import JobEnd, JobStart

SIDE, ELEMENTS = 12288, 8192 * 8192
START_US = 3.5
SLOW = pytest.mark.slow


def row(name, device, us, blocks, kernel, share=1, marks=()):
    """With `share`, only that part of a uniform workload is run."""
    return pytest.param(device, us, blocks, kernel, share, id=f"{name}-{device}", marks=marks)


@pytest.mark.parametrize(
    ("device", "us", "blocks", "kernel", "share"),
    [
        row("C2", A2, 6909.6, 1, lambda _: add_kernel(ELEMENTS // 64, 4096, 1), 1 / 64),
        row("C2", A5, 8924.0, 1, lambda _: add_kernel(ELEMENTS // 64, 4096, 1), 1 / 64),
        row("C3", A2, 268.5, 48, lambda _: add_kernel(ELEMENTS, 16384, 1), marks=SLOW),
        row("C4", A2, 264.0, 48, lambda _: add_kernel(ELEMENTS, 16384, 2), marks=SLOW),
        row("C4", A5, 247.7, 64, lambda _: add_kernel(ELEMENTS, 16384, 2), marks=SLOW),
        row("C5", A2, 187.7, 48, lambda _: add_kernel(ELEMENTS, 16384, 2, bypass=True), marks=SLOW),
        row("C7", A2, 564.8, 48, lambda _: read_kernel(48, SIDE, (1, 64)), 1 / 256),
        row("C8", A2, 215.8, 48, lambda _: read_kernel(SIDE, SIDE, (64, 1024))),
        row("C8", A5, 188.5, 64, lambda _: read_kernel(SIDE, SIDE, (64, 1024))),
        row("C9", A2, 275.3, 48, lambda _: read_kernel(SIDE, SIDE - 1, (64, 1024))),
        row("C9", A5, 192.1, 64, lambda _: read_kernel(SIDE, SIDE - 1, (64, 1024))),
        row(
            "C10",
            A2,
            230.2,
            24,
            lambda _: read_kernel(SIDE, SIDE, (64, 256), into_l1=True),
            marks=SLOW,
        ),
        row(
            "C11",
            A2,
            438.8,
            24,
            lambda _: read_kernel(SIDE, SIDE - 1, (64, 256), into_l1=True),
            marks=SLOW,
        ),
        row(
            "C12",
            A2,
            828.1,
            48,
            lambda _: read_kernel(SIDE, SIDE, (64, 1024), passes=4),
            marks=SLOW,
        ),
        row("C13", A2, 365.7, 48, lambda _: read_kernel(SIDE, SIDE, (64, 1024), parts=4, passes=4)),
        row("C14", A2, 4121.2, 24, lambda d: matmul_kernel(d, 8192, 128, 256, 64), marks=SLOW),
        row("C14", A5, 2572.0, 32, lambda d: matmul_kernel(d, 8192, 256, 256, 64), marks=SLOW),
    ],
)
async def test_published_duration(device, us, blocks, kernel, share, virtual_clock):
    async with open_machine(device, timing_only=True) as machine:
        opened = await machine.open_device()
        buffers = [await opened.buffer(size) for size in (2 * SIDE**2 + 2, *[2 * ELEMENTS] * 2)]
        stream = await opened.stream()
        marks = {}
        machine.sim.trace.attach(lambda time, event: marks.update({type(event): time}))
        await stream.run(kernel(opened), *buffers, blocks=blocks)
    elapsed = (marks[JobEnd] - marks[JobStart]) / US
    assert (elapsed - START_US) / share + START_US == pytest.approx(us, rel=0.1)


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
