"""Contexts, commands and buffers over the amdxdna ioctls."""

import errno
import struct

import numpy as np
import pytest
import trio

from accelemu.tools.machine import open_machine
from accelemu.uapi import InputError
from accelemu.uapi.clock import MS
from accelemu.uapi.trace.xdna import Preempt
from accelemu.umd import JobError
from accelemu.umd.xdna import Program, compile_matmul

WAIT_FOR_TOKEN = struct.pack("<6B2x6I", 0, 1, 4, 6, 1, 1, 1, 32, 0x80, 16, 0, 0)
VENDOR = Program(overlay=b"a vendor's overlay", control=WAIT_FOR_TOKEN)


class Product:
    """A random matmul, ready to launch."""

    @classmethod
    async def make(cls, device, columns, size, tile=None, seed=0):
        self, rng = cls(), np.random.default_rng(seed)
        a, b = rng.integers(-128, 128, (2, size, size), np.int8)
        self.kernel = compile_matmul(device.target(columns), size, size, size, tile=tile)
        self.program, self.expected = self.kernel.program, a.astype(float) @ b
        inputs = [await device.upload(array) for array in self.kernel.pack(a, b)]
        self.call = [self.program, *inputs, await device.buffer(self.kernel.result_bytes)]
        return self

    @property
    def right(self):
        return np.array_equal(self.kernel.unpack(self.call[-1].array), self.expected)


async def test_vendor_code_ends_in_error_until_a_stand_in_is_bound(virtual_clock):
    def negate(source, target):
        target[:16].view(np.int32)[:] = -source[:16].view(np.int32)

    async with open_machine("xdna-npu1") as machine:
        device = await machine.open_device()
        context = await device.context(VENDOR)
        x, y = await device.upload(np.int32([1, 2, 3, 4])), await device.buffer(4, np.int32)
        with pytest.raises(JobError, match="ended in ERROR"):
            await context.run(VENDOR, x, y)
        assert "vendor machine code" in machine.dmesg()[-1]
        machine.bind_stand_in(VENDOR.overlay, negate, 0.02)
        start = machine.now
        await context.run(VENDOR, x, y)
        assert y.array.tolist() == [-1, -2, -3, -4]
        assert 20 * MS < machine.now - start < 21 * MS


async def test_the_first_commands_wait_does_not_cover_later_ones(virtual_clock):
    """XDNA-28 would have it so, if the runtime waited on point 0."""
    async with open_machine("xdna-npu4") as machine:
        machine.bind_stand_in(VENDOR.overlay, lambda: None, 0.01)
        context = await (await machine.open_device()).context(VENDOR)
        start = machine.now
        first, _, last = [await context.launch(VENDOR) for _ in range(3)]
        await first.wait()
        assert 10 * MS < machine.now - start < 20 * MS
        await last.wait()
        assert machine.now - start > 30 * MS


async def test_a_realtime_context_preempts_a_matmul_and_both_are_right(virtual_clock):
    events = []
    async with open_machine("xdna-npu4", sinks=[lambda _, event: events.append(event)]) as machine:
        device = await machine.open_device()
        long, short = (
            await Product.make(device, 1, 192, (16, 96, 8)),
            await Product.make(device, 2, 40),
        )
        batch = await device.context(long.program, priority="low")
        urgent = await device.context(short.program, priority="realtime")
        command = await batch.launch(*long.call)
        await trio.sleep(100e-6)
        await urgent.run(*short.call)
        assert short.right
        assert not long.right
        await command.wait()
        assert long.right
    assert [event.reason for event in events if isinstance(event, Preempt)] == ["priority"]


async def test_partitions_run_at_once_and_share_only_dram(virtual_clock):
    async def finish_times(count, dram_gbps):
        async with open_machine(
            "xdna-npu4-spatial", overrides={"array.dram_gbps": dram_gbps}
        ) as machine:
            device = await machine.open_device()
            products = [await Product.make(device, 2, 256, seed=seed) for seed in range(count)]
            contexts = [await device.context(product.program) for product in products]
            await trio.sleep(0.01)
            start = machine.now
            async with trio.open_nursery() as nursery:
                for context, product in zip(contexts, products, strict=True):
                    nursery.start_soon(context.run, *product.call)
            assert all(product.right for product in products)
            return machine.now - start

    assert await finish_times(4, 1e6) == pytest.approx(await finish_times(1, 1e6), rel=0.1)
    assert await finish_times(4, 0.5) == pytest.approx(4 * await finish_times(1, 0.5), rel=0.1)


async def test_a_context_switches_among_its_programs_and_frees_all_it_took(virtual_clock):
    async with open_machine("xdna-npu1") as machine:
        before, process = machine.kernel.allocated(), machine.process()
        async with await machine.open_device(process=process) as device:
            products = [await Product.make(device, columns, 24) for columns in (1, 2)]
            async with await device.context(*(each.program for each in products)) as context:
                for product in products * 5:
                    await context.launch(*product.call)
                await products[1].call[1].free()
                assert all(product.right for product in products)
                assert len(context.spare_packets) <= 5
            with pytest.raises(InputError, match="context has been closed"):
                await context.launch(*products[0].call)
        await process.exit()
        await trio.sleep(1)
        assert machine.kernel.allocated() == before


async def test_mistakes_are_refused_before_the_device_sees_them(virtual_clock):
    async with open_machine("xdna-npu1") as machine:
        device = await machine.open_device()
        product = await Product.make(device, 4, 64)
        program, a, b, c = product.call
        context = await device.context(program)
        freed = await device.buffer(4096)
        await freed.free()
        for call, message in (
            (lambda: context.launch(program, a, b), "a buffer for each of a, b, c"),
            (lambda: context.launch(program, a, b, a), "tensor c has 16,384 bytes"),
            (lambda: context.launch(program, a, b, c.array), "use `device.upload`"),
            (lambda: context.launch(program, freed, b, c), "has been freed"),
            (lambda: context.launch(VENDOR), "not one of those"),
            (lambda: context.load(VENDOR), "loaded once"),
            (lambda: device.context(columns=6), "from 1 to 5"),
            (lambda: device.context(priority="hihg"), "did you mean 'high'"),
        ):
            with pytest.raises(InputError, match=message):
                await call()
        with pytest.raises(OSError, match="columns") as refused:
            await device.context(columns=1)
        assert refused.value.errno == errno.ENODEV
        await context.run(*product.call)
        assert product.right


@pytest.mark.accelemu("xdna-npu1")
async def test_a_cancelled_operator_gives_its_columns_back(machine, device):
    a, solver = np.ones((64, 64), np.int8), machine.kernel.devices[0].solver
    await device.matmul(a, a)
    start = trio.current_time()
    await device.matmul(a, a)
    whole = trio.current_time() - start
    for part in (0.01, 0.5, 0.9, 0.99, 0.995, 0.998, 0.9995):
        with trio.move_on_after(part * whole):
            await device.matmul(a, a)
        assert not solver.partitions


@pytest.mark.accelemu("xdna-npu1")
async def test_a_cancelled_block_closes_its_device(machine):
    with trio.move_on_after(1):
        async with await machine.open_device() as device:
            await device.context(columns=2)
            await trio.sleep_forever()
    await trio.sleep(1)
    assert not machine.kernel.devices[0].solver.partitions
