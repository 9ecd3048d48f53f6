"""The GPU's execution model, against closed forms and plain Python run for each lane."""

import numpy as np
import pytest
import trio
from command_line import accelemu

from accelemu.firmware.engines.region import Region
from accelemu.firmware.engines.simt import SimtConfig
from accelemu.uapi.clock import NS
from accelemu.uapi.cmd import packets
from accelemu.uapi.errors import InputError
from accelemu.uapi.trace.gpu import GpuDispatch, GpuWave
from accelemu.uapi.trace.queue import SlotRelease
from accelemu.umd import (
    CommandBuilder,
    Copy,
    DType,
    GpuBuilder,
    JobError,
    Matmul,
    Tile,
    Vector,
    VectorOp,
    ops,
)

BARE = {"gpu.start_cycles": 0, "gpu.barrier_cycles": 0, "queues.dispatch_ns": 0}
ONE_UNIT = BARE | {"gpu.compute_units": 1}
pytestmark = pytest.mark.accelemu("gpu", check=True)


def on(overrides, **options):
    return pytest.mark.accelemu("gpu", overrides=overrides, **options)


async def nanoseconds(stream, recorder, cb, *args, blocks=1):
    event = await stream.launch(cb, *args, blocks=blocks)
    await event.wait()
    start, end = recorder.jobs()[event.job]
    return (end - start) / NS


def most_resident(recorder):
    waves = recorder.of(GpuWave)
    return max(sum(w.start <= first.start < end for end, w in waves) for _, first in waves)


# Lanes.


async def test_each_lane_follows_its_own_path(device, stream):
    def plain(n):
        steps = 0
        while n != 1:
            n, steps = 3 * n + 1 if n % 2 else n // 2, steps + 1
        return steps + sum(range(steps % 5, 0, -2))

    cb = GpuBuilder(48)
    with cb.lanes(40) as lane:
        n, steps = cb.variable(cb.block * 40 + lane + 1), cb.variable(0)
        with cb.repeat_while(n != 1):
            with cb.when(n % 2):
                cb.assign(n, 3 * n + 1)
            with cb.otherwise():
                cb.assign(n, n // 2)
            cb.assign(steps, steps + 1)
        with cb.loop(steps % 5, 0, -2) as each:
            cb.assign(steps, steps + each)
        cb.store(cb.arg(0) + 2 * (cb.block * 40 + lane), steps, 2)
    out = await device.buffer(81, np.int16)
    await stream.run(cb, out, blocks=2)
    assert out.array.tolist() == [*map(plain, range(1, 81)), 0]


async def test_lanes_compute_in_float32(device, stream, rng):
    x, cb = rng.standard_normal(32, np.float32), GpuBuilder(32)
    with cb.lanes() as lane:
        value = cb.load(cb.arg(0) + 4 * lane)
        with cb.when(cb.math(VectorOp.LT, value, 0)):
            power, number = cb.math(VectorOp.EXP, value), cb.math(VectorOp.MOVE, lane)
            cb.store(cb.arg(0) + 4 * lane, cb.math(VectorOp.ADD, power, number))
    await stream.run(cb, buffer := await device.upload(x))
    np.testing.assert_allclose(buffer.array, np.where(x < 0, np.exp(x) + np.arange(32), x), 1e-6)


async def test_a_lane_that_is_masked_off_cannot_fault(device, stream):
    cb = GpuBuilder(32)
    with cb.lanes() as lane, cb.when((lane > 0) & (lane < 3)):
        cb.store(cb.arg(0) + (lane >= 3) * 2**40 + 4 * lane, 6 // lane)
    await stream.run(cb, out := await device.buffer(3, np.int32))
    assert out.array.tolist() == [0, 6, 3]


@pytest.mark.accelemu("gpu", check=True, allow_findings=True)
@pytest.mark.parametrize("barrier", [True, False])
async def test_waves_exchange_through_shared_memory(machine, device, stream, barrier):
    cb = GpuBuilder(128, shared_bytes=512)
    with cb.lanes() as lane:
        with cb.when(lane >= 96):
            cb.load(cb.arg(0) + 512)  # The last wave is late.
        cb.store(cb.shared + 4 * lane, lane)
        if barrier:
            cb.barrier()
        cb.store(cb.arg(0) + 4 * lane, cb.load(cb.shared + 4 * (127 - lane)))
    await stream.run(cb, out := await device.buffer(129, np.int32))
    assert (out.array[:128].tolist() == list(range(127, -1, -1))) == barrier
    assert {finding.kind for finding in machine.findings} == (set() if barrier else {"race"})


async def test_tile_commands_and_lanes_take_turns_in_one_kernel(device, stream, rng):
    x, cb = rng.integers(-99, 99, 64, np.int32), GpuBuilder(64, shared_bytes=256)
    cb.run(Copy(cb.shared, cb.arg(0), 256))
    with cb.lanes() as lane, cb.when(lane >= 32):  # The first wave ends at once.
        cb.barrier()
        cb.store(cb.shared + 4 * lane, 0)
    cb.run(Vector(VectorOp.ROW_SUM, Tile(cb.arg(0), DType.I32), 1, 64, Tile(cb.shared, DType.I32)))
    await stream.run(cb, buffer := await device.upload(x))
    assert buffer.array[0] == x[:32].sum()


@pytest.mark.accelemu("gpu", check=True, allow_findings=True)
async def test_workgroups_are_not_ordered(machine, device, stream):
    cb = GpuBuilder(32)
    cb.store(cb.arg(0), cb.block)
    await stream.run(cb, await device.buffer(1, np.int32), blocks=2)
    assert [finding.kind for finding in machine.findings] == ["race"]


# Time.


@on(ONE_UNIT)
@pytest.mark.parametrize(("divisor", "sides", "active"), [(32, 1, 1.0), (1, 2, 0.5)])
async def test_a_divergent_wave_pays_for_both_sides(stream, recorder, divisor, sides, active):
    """Four waves, each alone on its SIMD, at an instruction a nanosecond."""
    cb = GpuBuilder(128)
    with cb.lanes() as lane:
        for side in (cb.when(lane // divisor % 2), cb.otherwise()):
            with side:
                for _ in range(200):
                    cb.nop()
    assert await nanoseconds(stream, recorder, cb) == pytest.approx(200 * sides, abs=3)
    for _, wave in recorder.of(GpuWave):
        assert wave.active / wave.instructions / 32 == pytest.approx(active, abs=0.01)


@on(ONE_UNIT)
@pytest.mark.parametrize(
    ("sizes", "waves", "limit"),
    [
        ({"threads": 256}, 48, "waves"),
        ({"threads": 256, "registers": 128}, 16, "registers"),
        ({"threads": 256, "shared_bytes": 40 << 10}, 24, "shared memory"),
        ({"threads": 33}, 32, "workgroups"),
    ],
)
async def test_occupancy(stream, recorder, sizes, waves, limit):
    cb = GpuBuilder(**sizes)
    cb.delay(1e-6)
    rounds = -(-20 * -(-cb.threads // 32) // waves)
    assert await nanoseconds(stream, recorder, cb, blocks=20) == 1000 * rounds
    [(_, dispatch)] = recorder.of(GpuDispatch)
    assert (dispatch.resident, dispatch.limit, most_resident(recorder)) == (waves, limit, waves)


def test_a_lanes_variables_count_as_registers():
    cb = GpuBuilder()
    with cb.lanes():
        cb.variable()
        before = cb.registers
        for _ in range(100):
            cb.variable()
    assert cb.registers == before + 100


@on(ONE_UNIT)
@pytest.mark.parametrize(("shared_kib", "resident"), [(128, 1), (32, 4), (8, 16)])
async def test_resident_waves_hide_latency(device, stream, recorder, shared_kib, resident):
    cb = GpuBuilder(32, shared_bytes=shared_kib << 10)
    with cb.lanes(), cb.loop(3):
        cb.load(cb.arg(0))
    time = await nanoseconds(stream, recorder, cb, await device.buffer(4), blocks=16)
    assert time == pytest.approx(16 / resident * 3 * 400, rel=0.03)


@on(ONE_UNIT | {"gpu.memory_gbps": 0.25})
@pytest.mark.parametrize(("stride", "lines"), [(0, 1), (4, 1), (8, 2), (128, 32), (4096, 32)])
async def test_a_wave_pays_for_every_line_that_it_touches(device, stream, recorder, stride, lines):
    cb = GpuBuilder(32)
    with cb.lanes() as lane:
        cb.load(cb.arg(0) + lane * stride)
    time = await nanoseconds(stream, recorder, cb, await device.buffer(32 * 4096))
    assert time == pytest.approx(lines * 128 / 0.25, abs=3)
    assert sum(op.ddr_bytes for *_, op in recorder.ops()) == lines * 128


@on(ONE_UNIT)
@pytest.mark.parametrize(("words", "turns"), [(1, 1), (2, 2), (32, 32), (33, 1)])
async def test_lanes_on_one_bank_take_turns(stream, recorder, words, turns):
    cb = GpuBuilder(32, shared_bytes=8192)
    with cb.lanes() as lane:
        cb.store(cb.shared + lane * (4 * words), 0)
    assert await nanoseconds(stream, recorder, cb) == 2 + turns


@on(ONE_UNIT)
@pytest.mark.parametrize("threads", [32, 128])
async def test_a_tile_load_obeys_littles_law(device, stream, recorder, threads):
    cb = GpuBuilder(threads, shared_bytes=1 << 16)
    cb.run(Copy(cb.shared, cb.arg(0), 1 << 16))
    trips, issue = 2**16 / (threads // 32 * 8 * 128), 2**14 / threads
    time = await nanoseconds(stream, recorder, cb, await device.buffer(1 << 16))
    assert time == trips * 400 + issue


@on(BARE, timing_only=True)
@pytest.mark.parametrize(("dtype", "macs"), [(DType.F16, 512), (DType.I8, 1024), (DType.F32, 128)])
async def test_a_plain_command_is_spread_over_every_unit(device, stream, recorder, dtype, macs):
    buffer, cb = await device.buffer((2048, 2048), np.float32), CommandBuilder()
    operand = Tile(cb.arg(0), dtype)
    cb.run(Matmul(Tile(cb.arg(0), DType.F32), operand, operand, 2048, 2048, 2048))
    arithmetic, traffic = 2048**3 / macs / 8, 3 * 2048**2 * 4 / 200
    assert arithmetic <= await nanoseconds(stream, recorder, cb, buffer) <= arithmetic + traffic
    assert len({wave.unit for _, wave in recorder.of(GpuWave)}) == 8


@pytest.mark.slow
async def test_a_gather_is_one_command_and_wastes_most_of_each_line(device, recorder, rng):
    table, rows = rng.standard_normal((1 << 20, 1), np.float32), rng.permutation(1024)
    rows = rows.astype(np.int32)
    assert np.array_equal(await ops.gather(table, rows).run(device), table[rows])
    assert sum(op.ddr_bytes for *_, op in recorder.ops()) > 0.95 * 1024 * 128
    assert recorder.span() < 5000 * NS


@pytest.mark.parametrize(
    "workload",
    [
        "matmul -p m=70 -p n=33 -p k=200",
        "softmax -p m=33 -p n=70",
        "attention -p queries=40 -p keys=70 -p heads=2 -p kv_heads=1 -p head_size=32",
        "add -p m=33 -p n=70",
        "copy -p bytes=10001",
    ],
)
@pytest.mark.slow
def test_the_workloads_are_right_and_clean(workload):
    result = accelemu(f"run {workload} --device gpu --check")
    assert "findings  none\nverified  yes" in result.stdout


def test_the_lines_of_a_region(rng):
    simt = SimtConfig(max_threads=32, line_bytes=16)
    for _ in range(300):
        address, size, rows, gap = map(int, rng.integers([0, 1, 1, 0], [40, 40, 5, 20]))
        region = Region(address, size, rows, size + gap)
        lines = {(start + at) // 16 for start in region.starts() for at in range(size)}
        assert simt.fetched(region) == 16 * len(lines)


# Several contexts.


def hog(seconds):
    """Each workgroup takes a whole compute unit."""
    cb = GpuBuilder(32, shared_bytes=128 << 10)
    cb.delay(seconds)
    return cb


@on(ONE_UNIT)
async def test_two_rings_share_the_units_a_workgroup_at_a_time(device, recorder):
    streams = await device.stream(), await device.stream()
    events = [await stream.launch(hog(50e-6), blocks=4) for stream in streams]
    for event in events:
        await event.wait()
    order = "".join("ab"[wave.job == events[1].job] for _, wave in recorder.of(GpuWave))
    assert order == "aabababb"


@on(ONE_UNIT | {"queues.shared_rings": 0, "queues.slots": 1, "queues.quantum_us": 120})
async def test_the_firmware_preempts_between_workgroups(device, recorder):
    long = await (await device.stream()).launch(hog(50e-6), blocks=6)
    await (await device.stream()).run(hog(1e-6))
    await long.wait()
    assert [wave.job == long.job for _, wave in recorder.of(GpuWave)].index(False) == 3
    assert "quantum" in [event.reason for _, event in recorder.of(SlotRelease)]


@on(ONE_UNIT | {"recovery.timeout_ms": 1})
async def test_waiting_for_a_workgroup_with_no_room_hangs_and_harms_no_rival(device, stream):
    cb = GpuBuilder(32, shared_bytes=128 << 10)
    with cb.when(cb.block == 0):
        cb.poll(cb.arg(0), 1)
    cb.store(cb.arg(0), 1)
    stuck = await stream.launch(cb, await device.buffer(4), blocks=2)
    await trio.sleep(100e-6)
    rival = await (await device.stream()).launch(hog(1e-6))
    with pytest.raises(JobError, match=r"(?s)hung.*wait for room.*: 1.*workgroup 0"):
        await stuck.wait()
    await rival.wait()


@on({"recovery.timeout_ms": 1}, faults="hung-engine:engine=cu3.memory")
@pytest.mark.slow
async def test_a_hung_unit_fails_its_job_and_is_then_free(device):
    x = np.ones((512, 512), np.float32)
    with pytest.raises(JobError, match=r"cu3\.memory"):
        await ops.elementwise("add", x, x).run(device)
    assert (await ops.elementwise("add", x, x).run(device) == 2).all()


# Refusals.


def in_lanes(body):
    def build(cb):
        with cb.lanes() as lane:
            body(cb, lane)

    return build


def divergent_barrier(cb, lane):
    with cb.when(lane < 5):
        cb.barrier()


def endless(cb, lane):
    with cb.repeat_while(lane == 7):
        cb.nop()


def too_many_lanes(cb):
    with cb.lanes(257):
        cb.nop()


@on({"control.max_while_steps": 50}, allow_findings=True)
@pytest.mark.parametrize(
    ("sizes", "build", "message"),
    [
        ({"threads": 1025}, CommandBuilder.nop, "1 to 1,024 threads"),
        ({"registers": 256}, CommandBuilder.nop, "1 to 255 registers"),
        ({"threads": 1024, "registers": 65}, CommandBuilder.nop, "needs 66,560 registers"),
        ({"shared_bytes": 1 << 20}, CommandBuilder.nop, "131,072 bytes of shared"),
        ({}, too_many_lanes, "no 257 lanes"),
        ({}, in_lanes(divergent_barrier), "divergent branch"),
        ({}, in_lanes(endless), "step budget"),
        ({}, in_lanes(lambda cb, lane: cb.variable(1 // (lane - 200))), "division by zero"),
        ({}, in_lanes(lambda cb, lane: cb.load(cb.arg(0) + lane * 2**30)), "page fault"),
        ({"shared_bytes": 64}, in_lanes(lambda cb, i: cb.load(cb.shared + i)), "shared overflow"),
        ({}, in_lanes(lambda cb, lane: cb.load(cb.arg(0), 3)), "1, 2, 4 or 8"),
        ({}, in_lanes(lambda cb, lane: cb.math(VectorOp.ROW_SUM, lane)), "not elementwise"),
        ({}, in_lanes(lambda cb, _: cb.run(Copy(0, 0, 0))), "for a whole workgroup"),
    ],
)
async def test_a_bad_kernel_faults_and_leaves_the_units_free(device, stream, sizes, build, message):
    build(cb := GpuBuilder(**sizes))
    with pytest.raises(JobError, match=message):
        await stream.run(cb, await device.buffer(4), blocks=3)
    await (await device.stream()).run(GpuBuilder(1024, registers=64), blocks=8)


@on({})
async def test_kernels_need_a_dispatch_and_the_compute_ring(device, stream):
    cb = CommandBuilder()
    cb.emit(packets.Fork(32, 1, 0))
    cb.emit(packets.End())
    with pytest.raises(JobError, match="one DISPATCH"):
        await stream.run(cb)
    with pytest.raises(JobError, match="no such packet"):
        await (await device.stream(ring="copy")).run(GpuBuilder())
    with pytest.raises(InputError, match="belongs inside"):
        GpuBuilder().barrier()
