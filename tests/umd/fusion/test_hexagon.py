"""The fusion scheduler on Hexagon, and the baselines that it is held to."""

import random
from collections import Counter

import attrs
import numpy as np
import pytest

from accelemu.tools import open_machine
from accelemu.tools.trace import reasons
from accelemu.tools.trace.graphs import GraphRuns
from accelemu.uapi import InputError
from accelemu.uapi.clock import US
from accelemu.umd import ops
from accelemu.umd.compiler import tl
from accelemu.umd.fusion import FusionPolicy, Task, fuse
from accelemu.umd.fusion.hexagon import kernels
from accelemu.umd.fusion.hexagon.fused import interleave
from accelemu.umd.fusion.hexagon.launch_wait import Choices, prepare
from accelemu.umd.fusion.scheduler import launched, tuner_for, uploaded
from accelemu.umd.fusion.task import named_apart
from accelemu.umd.fusion.tuner import BASELINES
from accelemu.umd.hexagon.attention_plan import AttentionSpec
from accelemu.umd.hexagon.streaming import RmsNormKernel, SoftmaxKernel
from accelemu.umd.hexagon.target import Target
from accelemu.umd.matmul import MatmulSpec


def normal(*shape, dtype=np.float32):
    return np.random.default_rng(shape).standard_normal(shape).astype(dtype)


def matmul(target, m, n, k, **options):
    return kernels.matmul(target, MatmulSpec(m, n, k, **options), normal(m, k), normal(k, n))


def softmax(target, m, n):
    return kernels.rows(target, SoftmaxKernel, normal(m, n))


def attention(target, queries, keys):
    q, kv = normal(1, queries, 2, 64, dtype=np.float16), normal(1, keys, 64, dtype=np.float16)
    return kernels.attention(target, AttentionSpec(queries, keys, 2, 1, 64), q, kv, kv.copy())


def copy(size):
    return kernels.copy(np.random.default_rng(0).integers(256, size=size, dtype=np.uint8))


async def tuned(make, **overrides):
    async with open_machine(timing_only=True, overrides=overrides) as machine:
        device = await machine.open_device()
        tasks = named_apart(make(Target.of(device.figures)))
        async with uploaded(device, tasks) as buffers:
            tuning = await tuner_for(device).tune(tasks, buffers)
    return tuning, {strategy: trial.recording.time for strategy, trial in tuning.trials.items()}


def best_baseline(times):
    return min(times[strategy] for strategy in BASELINES)


async def profiled(device, tasks, buffers):
    tuner = tuner_for(device)
    await tuner.profile_all(tasks, buffers)
    return tuner, [tuner.kernel(task.tilings[0]) for task in tasks]


async def test_a_pair_that_gains(virtual_clock):
    """One waits for DDR and the other for HVX, each inside its fork-joins."""
    tuning, times = await tuned(
        lambda t: [matmul(t, 1, 1024, 2048), matmul(t, 64, 512, 1024, weights="q4_0")]
    )
    assert not tuning.declined
    assert max(tuning.bounds.values()) < times["fused"] < 0.85 * best_baseline(times)
    assert times["serial"] > times["async"] + 40 * US  # A trip to the host.
    assert times["contexts"] >= times["async"]  # A batch holds all of VTCM (VTCM-3).


async def test_launch_wait_hides_a_copy_behind_a_matmul_by_itself(virtual_clock):
    """So that gain is not put down to fusion."""
    tuning, times = await tuned(
        lambda t: [matmul(t, 64, 512, 1024, weights="q4_0", tile=(64, 1024, 128)), copy(1 << 20)]
    )
    copying = min(profile.time for profile in tuning.profiles[1].values())
    assert times["launch_wait"] < times["async"] - 0.7 * copying


async def test_a_pair_bound_by_ddr_cannot_gain(virtual_clock):
    x = np.zeros((256, 2048), np.float32)
    tuning, times = await tuned(lambda t: [kernels.rows(t, RmsNormKernel, x), copy(4 << 20)])
    traffic = 2 * x.nbytes + 2 * (4 << 20)
    assert tuning.bounds["ddr"] == max(tuning.bounds.values()) == pytest.approx(traffic / 0.0633)
    assert tuning.bounds["ddr"] < times["forced"]
    assert best_baseline(times) < 1.02 * times["forced"]


async def test_a_pair_that_loses_through_vtcm_pressure_is_declined(virtual_clock):
    def pair(target):
        return [matmul(target, 128, 64, 512, weights="q4_0") for _ in range(2)]

    tuning, times = await tuned(pair, **{"vtcm.bytes": 340 << 10})
    assert tuning.declined
    assert times["forced"] > 1.1 * times["fused"] == 1.1 * best_baseline(times)
    forced, alone = tuning.trials["forced"], tuning.trials["async"]
    assert forced.plan.scratch_bytes <= 340 << 10
    assert sum(op.ddr_bytes for op, _ in forced.recording.ops) > sum(
        op.ddr_bytes for op, _ in alone.recording.ops
    )
    _, roomy = await tuned(pair)
    assert roomy["forced"] < best_baseline(roomy)


async def test_two_tasks_kept_apart_only_by_address_reuse(machine):
    device = await machine.open_device()
    tasks = named_apart([softmax(Target.of(device.figures), 64, 512) for _ in range(2)])
    runs = {}
    async with uploaded(device, tasks) as buffers:
        tuner, timed = await profiled(device, tasks, buffers)
        for window in (0, 100):
            kernels = [(each, tuner.layout(each.tiling)) for each in timed]
            plan = prepare(tuner.core, tasks, kernels, Choices((0, 1), window, (0, 0), False), "")
            with GraphRuns().attached(machine.sim.trace) as sink:
                time = (await plan.measure(device, buffers)).time
            verdicts = reasons.verdicts(sink.runs[0], "softmax.1", "softmax.2")
            kinds = Counter({reason.kind: pairs for reason, pairs in verdicts})
            runs[window] = time, plan.scratch_bytes, kinds
    (slow, small, shared), (fast, large, apart) = runs.values()
    assert shared[reasons.SHARED]
    assert not shared[reasons.DATA]
    assert apart[reasons.OVERLAPPED] > shared[reasons.OVERLAPPED]
    assert not apart[reasons.SHARED]
    assert fast < slow
    assert large > small


@pytest.mark.accelemu(timing_only=True)
async def test_fusing_a_task_with_nothing_gains_nothing(machine):
    """So no gain comes from a better kernel than the baselines have."""
    device = await machine.open_device()
    target = Target.of(device.figures)
    for task in (matmul(target, 192, 384, 512, tile=(192, 512, 192)), softmax(target, 384, 512)):
        async with uploaded(device, [task]) as buffers:
            tuner, timed = await profiled(device, [task], buffers)
            plan = interleave(tuner.core, [task], timed, [0], FusionPolicy(), 12 * US, "")
            time = (await plan.measure(device, buffers)).time
        assert time == pytest.approx(timed[0].profile.time, rel=0.01)


@pytest.mark.accelemu(timing_only=True)
async def test_profiles_show_what_names_do_not(machine):
    device = await machine.open_device()
    task = matmul(Target.of(device.figures), 64, 256, 512, weights="q4_0")
    async with uploaded(device, [task]) as buffers:
        _, (timed,) = await profiled(device, [task], buffers)
    demand, stages = timed.profile.demand, timed.profile.stages()
    assert demand["hvx"] > 3 * demand["hmx"] > 0
    assert stages["w_fetch"]["ddr"] == 256 * 512 * 18 // 32
    assert stages["w_dequant"]["hvx"]
    assert not stages["w_dequant"]["hmx"]


class Capricious(FusionPolicy):
    def __init__(self, seed):
        self.random = random.Random(seed)

    def priority(self, task):
        return self.random.random()

    def quota(self, task, threads, tasks):
        return self.random.randrange(-1, 9)

    def allowance(self, task, room):
        return self.random.choice([0, room, 1e9])


@pytest.mark.parametrize(
    "seed", [0, *(pytest.param(s, marks=pytest.mark.slow) for s in range(1, 6))]
)
async def test_no_policy_changes_a_value_or_makes_a_race(virtual_clock, seed):
    draw = random.Random(seed)
    small = {"hmx.queue_capacity": 4, "dma.ring_capacity": 8, "hvx.threads": draw.choice([4, 6])}
    async with open_machine(check=True, overrides=small) as machine:
        device = await machine.open_device()
        target = Target.of(device.figures)
        tasks = named_apart(
            [
                matmul(
                    target, draw.choice([70, 200]), 130, 256, weights="q4_0", tile=(96, 128, 64)
                ),
                matmul(target, 2, 300, 512),
                attention(target, draw.choice([40, 100]), 200),
                softmax(target, 300, draw.choice([250, 512])),
                copy(100_000),
            ]
        )
        tasks = [attrs.evolve(task, tilings=task.tilings[:1]) for task in tasks]
        async with uploaded(device, tasks) as buffers:
            tuner, timed = await profiled(device, tasks, buffers)
            alone = [np.array(own[0].array) for own in buffers]
        rings = draw.sample([0, 0, 0, draw.choice([0, 2]), 3], 5)
        plan = interleave(
            tuner.core, tasks, timed, rings, Capricious(seed), draw.choice([1, 9]) * US, ""
        )
        async with launched(device, plan):
            pass
        assert machine.findings == []
    assert any(pop.retires != pop.task for pop in plan.pops())
    for task, expected in zip(tasks, alone, strict=True):
        assert expected.any()
        np.testing.assert_array_equal(task.results()[0], expected, task.name)


@pytest.mark.accelemu(check=True, overrides={"vtcm.bytes": 1 << 20})
async def test_a_short_task_signals_early_and_a_third_takes_its_place(machine):
    device = await machine.open_device()
    target = Target.of(device.figures)
    tasks = named_apart([copy(8 << 20), *(softmax(target, 80, 512) for _ in range(2))])
    tasks = [attrs.evolve(task, tilings=task.tilings[:1]) for task in tasks]
    fusion = await fuse(device, *tasks, policy="shortest", force=True)
    async with fusion.launch() as (long, first, second):
        await first.wait()
        await second.wait()
        assert not await long.done()
    for task in tasks[1:]:
        np.testing.assert_allclose(task.results()[0].sum(axis=1), 1, rtol=1e-5)
    assert [region.offset for region in fusion._plan.regions if region.size] == [0, 0]
    assert machine.findings == []


async def test_conflicting_buffers_are_refused(machine):
    device, x, y = await machine.open_device(), normal(8, 64), np.zeros((16, 64), np.float32)
    first = Task.of_op(device, ops.softmax(x), y[:8], name="first")
    for source, out, verb in ((y[4:12], x.copy(), "reads"), (x, y[4:12], "writes too")):
        with pytest.raises(InputError, match=f"first is a result, which second {verb}"):
            await fuse(device, first, Task.of_op(device, ops.softmax(source), out, name="second"))
    await (await fuse(device, first, Task.of_op(device, ops.softmax(x), y[8:]))).run()
    np.testing.assert_allclose(y.sum(axis=1), 1, rtol=1e-5)


@tl.kernel
def increment(x):
    tl.store(x, (0, 0), tl.load(x, (0, 0), (8, 64)) + 1)


@tl.kernel
def steered(x, rows):
    if rows[0]:
        tl.store(x, (0, 0), tl.zeros((1, 64), tl.float32))


async def test_trial_runs_leave_the_operands_alone(machine):
    device = await machine.open_device()
    array, buffer = np.zeros((8, 64), np.float32), await device.buffer((8, 64), np.float32)
    fusion = await fuse(device, *(Task.of_kernel(device, increment, x) for x in (array, buffer)))
    assert not array.any()
    assert not buffer.array.any()
    await fusion.run()
    assert (array == 1).all()
    assert (buffer.array == 1).all()


@pytest.mark.slow
async def test_a_kernel_that_its_data_steers_is_refused(machine):
    device, x = await machine.open_device(), normal(8, 64)
    task = Task.of_kernel(device, steered, x, np.zeros(1, np.int32))
    with pytest.raises(InputError, match="steered cannot be fused: it has a LOAD"):
        await fuse(device, task, copy(64))
