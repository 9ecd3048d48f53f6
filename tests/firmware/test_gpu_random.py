"""Random and damaged kernels, and faults in the middle of one."""

import contextlib
import operator
import random

import numpy as np
import pytest

from accelemu.tools import open_machine
from accelemu.uapi.trace.queue import JobEnd
from accelemu.umd import CommandBuilder, Copy, GpuBuilder, JobError, maximum, minimum, ops

LANES = 70
OPERATORS = [
    *(operator.add, operator.sub, operator.mul, operator.and_, operator.xor, operator.lt),
    *(minimum, maximum, lambda a, b: a // (b | 1), lambda a, b: a % (b | 1)),
]


def random_program(cb, lane, seed):
    """It leaves four 64-bit words for `lane`, at the first argument."""
    choose = random.Random(seed).choice
    variables = [cb.variable(lane * each - 40) for each in (1, 3, 2**61 + 1, -7)]

    def value():
        return choose(OPERATORS)(choose(variables), choose([*variables, 3, -5]))

    def block(depth):
        for _ in range(3):
            kind = choose("==ilwm" if depth < 2 else "=")
            if kind == "=":
                cb.assign(choose(variables), value())
            elif kind == "m":
                cb.store(cb.arg(0) + 32 * lane, value(), size := choose([1, 2, 4, 8]))
                cb.assign(choose(variables), cb.load(cb.arg(0) + 32 * lane, size))
            elif kind == "i":
                for side in (cb.when(value() % 2), cb.otherwise()):
                    with side:
                        block(depth + 1)
            elif kind == "l":
                with cb.loop(value() % 4, value() % 4, choose([1, -1, 2])) as index:
                    cb.assign(variables[0], variables[0] + index)
                    block(depth + 1)
            else:
                left = cb.variable(value() % 3)
                with cb.repeat_while(left):
                    cb.assign(left, left - 1)
                    block(depth + 1)

    block(0)
    for at, variable in enumerate(variables):
        cb.store(cb.arg(0) + 32 * lane + 8 * at, variable, 8)


@pytest.mark.accelemu("gpu")
@pytest.mark.parametrize(
    "seed", [pytest.param(seed, marks=[pytest.mark.slow] * (seed >= 2)) for seed in range(20)]
)
async def test_lanes_under_masks_equal_the_scalar_unit_run_once_for_each(device, stream, seed):
    scalar, simt = CommandBuilder(), GpuBuilder(LANES)
    random_program(scalar, scalar.block, seed)
    with simt.lanes() as lane:
        random_program(simt, lane, seed)
    expected, got = [await device.buffer((LANES, 4), np.int64) for _ in range(2)]
    await stream.run(scalar, expected, blocks=LANES)
    await stream.run(simt, got)
    assert expected.array.any()
    np.testing.assert_array_equal(got.array, expected.array)


@pytest.mark.slow
@pytest.mark.accelemu(
    "gpu",
    overrides={"control.max_steps": 300, "control.max_while_steps": 100},
    check=True,
    allow_findings=True,
)
async def test_a_damaged_kernel_runs_or_faults_and_frees_its_units(machine, device, rng):
    cb, buffer = GpuBuilder(40, shared_bytes=256), await device.buffer(4096)
    cb.run(Copy(cb.shared, cb.arg(0), 64, 4, 0, 100))
    with cb.lanes() as lane:
        cb.store(cb.shared + 4 * lane, cb.math(2, lane, 1.0))
        cb.barrier()
        random_program(cb, lane, 1)
    words, faults = np.frombuffer(bytes(cb), np.int64), 0
    for _ in range(300):
        damaged, stream = words.copy(), await device.stream()
        at = rng.integers(rng.choice([40, len(words)]))
        damaged[at] = rng.choice([0, 1, -1, 33, 2**40, 2**63 - 1, -(2**63), rng.choice(words)])
        try:
            await stream.run(damaged.tobytes(), buffer, blocks=2)
        except JobError:
            faults += 1
        await stream.close()
    assert 30 < faults < 270
    core = machine.hardware[0].core
    assert all(unit.free == core.config.capacity for unit in core.units)


@pytest.mark.slow
@pytest.mark.parametrize("fault", ["firmware-crash:delay=4us", "slow-engine:engine=cu1.simd"])
async def test_a_kernel_runs_after_a_fault_in_the_one_before(virtual_clock, fault):
    x = np.ones((512, 512), np.float32)
    async with open_machine("gpu", faults=fault) as machine:
        with contextlib.suppress(JobError):
            await (await machine.open_device()).softmax(x)
        assert machine.faults[0].struck
        assert ((await (await machine.open_device()).softmax(x)) == 1 / 512).all()


@pytest.mark.slow
async def test_one_seed_gives_one_trace_with_or_without_values(virtual_clock):
    async def events(**options):
        found, x = [], np.ones((100, 200), np.float16)
        sinks = [lambda time, event: found.append((time - start, event))]
        start = virtual_clock.now
        async with open_machine("gpu", seed=3, sinks=sinks, **options) as machine:
            await ops.matmul(x, x, transpose_b=True).run(await machine.open_device())
        return [(time, type(event)) for time, event in found]

    first = await events()
    assert JobEnd in dict(map(reversed, first))
    assert first == await events(timing_only=True) == await events(check=True)
