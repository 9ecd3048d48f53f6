"""The Cloud AI 100's runtime, and what its card shows in a trace."""

import errno

import numpy as np
import pytest
import trio

from accelemu.tools.machine import open_machine
from accelemu.uapi import InputError
from accelemu.uapi.clock import MS
from accelemu.uapi.trace.engine import EngineOp
from accelemu.uapi.trace.queue import JobEnd, JobFault, JobStart
from accelemu.umd import Copy, HexagonBuilder, JobError
from accelemu.umd.qaic import CardLayout


class Events(list):
    def __call__(self, time, event):
        self.append((time, event))

    def of(self, kind):
        return [event for _, event in self if type(event) is kind]

    def device_time(self):
        times = [time for time, event in self if type(event) in (JobStart, JobEnd)]
        return times[-1] - times[0]


def operands(m, k, n):
    rng = np.random.default_rng(m * k + n)
    return rng.integers(-128, 128, (m, k), np.int8), rng.integers(-128, 128, (k, n), np.int8)


def copier(layout):
    cb = HexagonBuilder()
    cb.run(Copy(layout.output, layout.input, layout.input_bytes))
    return cb


@pytest.mark.parametrize(
    ("m", "k", "n", "nsps", "used"),
    [
        (1, 1, 1, 16, 1),
        (3, 70, 1000, 16, 16),
        (257, 33, 65, 16, 10),
        (130, 100, 200, 3, 3),
        (100, 64, 100, 1, 1),
    ],
)
async def test_integer_matmul_is_exact_on_any_number_of_nsps(virtual_clock, m, k, n, nsps, used):
    a, b, events = *operands(m, k, n), Events()
    async with open_machine("aic100", overrides={"card.nsps": nsps}, sinks=[events]) as machine:
        async with await machine.open_device() as device:
            np.testing.assert_array_equal(await device.matmul(a, b), a.astype(np.int32) @ b)
            assert (await device.card.resources()).free_ddr_bytes == 32 << 30
        assert not machine.kernel.allocated()
    assert len(events.of(JobStart)) == used
    assert sum(op.engine == "dbc0" for op in events.of(EngineOp)) == 2


@pytest.mark.parametrize(
    "options", [{}, {"weights": "q8_0"}, {"out": "fp16", "tile": (32, 32, 32)}]
)
async def test_float_matmul_matches_numpy(virtual_clock, options):
    a, b = (each / 128 for each in operands(150, 96, 170))
    async with open_machine("aic100") as machine:
        c = await (await machine.open_device()).matmul(a, b, **options)
    np.testing.assert_allclose(c, a @ b, atol=0.08)


async def test_buffers_of_many_host_segments(virtual_clock):
    layout = CardLayout(20_001, 20_001)
    async with open_machine("aic100", overrides={"qaic.segment_bytes": 4096}) as machine:
        workload = await (await machine.open_device()).load(copier(layout), layout)
        for seed in range(2):
            data = np.random.default_rng(seed).bytes(layout.input_bytes)
            assert bytes(await workload.run(data)) == data


async def test_nsps_share_ddr_and_timing_only_changes_no_time(virtual_clock):
    async def took(timing_only=True, **card):
        events, overrides = Events(), {f"card.{key}": value for key, value in card.items()}
        options = {"overrides": overrides, "timing_only": timing_only, "sinks": [events]}
        async with open_machine("aic100", **options) as machine:
            await (await machine.open_device()).matmul(*operands(512, 512, 512))
        return events.device_time(), sum(op.ddr_bytes for op in events.of(EngineOp) if op.job)

    (one, _), (four, _) = await took(nsps=1), await took(nsps=4)
    assert one / 4 < four < one / 1.5
    assert (await took(False, nsps=4))[0] == four
    starved, size = await took(nsps=4, ddr_gbps=1)
    assert starved >= size * 1000


async def test_rival_matmuls_take_turns(virtual_clock):
    async def client(machine, m):
        a, b = operands(m, 32, 128)
        c = await (await machine.open_device()).matmul(a, b)
        np.testing.assert_array_equal(c, a.astype(np.int32) @ b)

    async with (
        open_machine("aic100", overrides={"card.nsps": 2}) as machine,
        trio.open_nursery() as nursery,
    ):
        for m in (40, 41, 42):
            nursery.start_soon(client, machine, m)


async def test_a_refusal_says_who_has_the_nsps(virtual_clock):
    layout = CardLayout(4, 4)
    async with open_machine("aic100") as machine:
        first, second = await machine.open_device(), await machine.open_device()
        await (await first.load(copier(layout), layout, nsps=15)).activate()
        workload = await second.load(copier(layout), layout, nsps=2)
        with pytest.raises(OSError, match=r"1 of 16 are free; client1\.dbc0 has 15") as refusal:
            await workload.activate()
        assert refusal.value.errno == errno.ENOSPC
        await first.close()
        assert bytes(await workload.run(b"next")) == b"next"


async def test_a_crash_is_explained_and_the_next_run_recovers(virtual_clock):
    layout, cb, events = CardLayout(8, 1), HexagonBuilder(), Events()
    cb.run(Copy(layout.output, cb.load(layout.input, 8), 1))
    async with open_machine("aic100", sinks=[events]) as machine:
        device = await machine.open_device()
        workload = await device.load(cb, layout, constants=b"abc")
        with pytest.raises(JobError, match="past the 3 bytes of its constants"):
            await workload.run(np.int64(layout.constants + 3))
        assert bytes(await workload.run(np.int64(layout.constants + 2))) == b"c"
    assert [end.status for end in events.of(JobEnd)] == ["fault", "ok"]
    assert [fault.address for fault in events.of(JobFault)] == [layout.constants + 3]


async def test_a_hang_is_explained_and_a_cancelled_run_forgotten(virtual_clock):
    layout = CardLayout(4, 4)
    cb = copier(layout)
    cb.poll(layout.input, 1)
    async with open_machine("aic100") as machine:
        workload = await (await machine.open_device()).load(cb, layout)
        with pytest.raises(JobError, match=r"(?s)after 0.01 s.*NSP 0.*to reach 1; it is 0"):
            await workload.run(np.int32(0), timeout=0.01)
        with trio.move_on_after(0.01) as scope:
            await workload.run(np.int32(0))
        assert scope.cancelled_caught
        start = machine.now
        assert (await workload.run(np.int32(7))).view(np.int32) == 7
        assert machine.now - start < 5 * MS


async def test_a_workload_that_crashed_unseen_leaves_its_successor_alone(virtual_clock):
    layout = CardLayout(4, 4)
    async with open_machine("aic100") as machine:
        device = await machine.open_device()
        first, second = [await device.load(copier(layout), layout) for _ in range(2)]
        await first.activate()
        machine.hardware[0].crash(first.dbc)
        await trio.sleep(1)
        await second.activate()
        await first.deactivate()
        assert (second.dbc, bytes(await second.run(b"2222"))) == (0, b"2222")
        assert bytes(await first.run(b"1111")) == b"1111"


@pytest.mark.parametrize("seconds", [0.001, 0.0023])
async def test_a_cancelled_matmul_gives_its_nsps_back(virtual_clock, seconds):
    async with open_machine("aic100", timing_only=True) as machine:
        device = await machine.open_device()
        with trio.move_on_after(seconds) as scope:
            await device.matmul(*operands(1024, 32, 1024))
        assert scope.cancelled_caught
        assert (await device.card.resources()).free_nsps == 16


async def test_bad_input(virtual_clock):
    layout = CardLayout(4, 4)
    async with open_machine("aic100") as machine:
        device = await machine.open_device()
        with pytest.raises(InputError, match="from 1 to 16"):
            await device.load(b"", layout, nsps=17)
        with pytest.raises(OSError, match="vendor machine code"):
            await device.card.load_image(b"\x7fELF" + bytes(200))
        workload = await device.load(copier(layout), layout)
        with pytest.raises(InputError, match="4 bytes, not 5"):
            await workload.run(b"12345")
        await workload.close()
        with pytest.raises(InputError, match="unloaded"):
            await workload.run(b"1234")
