"""The firmware's times and order of service, and what the driver does when it fails."""

import contextlib
import errno

import numpy as np
import pytest
import trio

from accelemu.tools.conform.cases._xdna import (
    ABORT,
    COMPLETED,
    LOW,
    MARK,
    NOOP,
    PREEMPT,
    REALTIME,
    START_NPU,
    TIMEOUT,
    Npu,
    hardware,
    stand_in,
)
from accelemu.tools.conform.target import Target
from accelemu.tools.machine import open_machine
from accelemu.uapi import InputError, abi
from accelemu.uapi.clock import MS, SEC, US
from accelemu.uapi.trace.queue import JobHang, JobStart, SlotGrant
from accelemu.uapi.trace.xdna import ContextSwitch, Preempt
from accelemu.umd.xdna import compile_matmul


@contextlib.asynccontextmanager
async def rig(device, **overrides):
    """A privileged client, and a function that gives the events of one kind. Nothing may leak."""
    events = []
    overrides = {key.replace("__", "."): value for key, value in overrides.items()}
    sinks = [lambda now, event: events.append((now, event))]
    async with open_machine(device, overrides=overrides, sinks=sinks) as machine:
        t = Target(machine.nodes[0], [], machine)
        npu = await Npu.open(t, t.process(privileged=True))
        yield t, npu, lambda kind: [each for each in events if isinstance(each[1], kind)]
        for process in list(machine.kernel.processes.values()):
            await process.exit()
        await machine.sim.sleep(20 * SEC)
        assert machine.kernel.allocated() == {}


async def test_no_ops_take_the_time_reported_on_phoenix(virtual_clock):
    async with rig("xdna-npu1") as (t, npu, _):
        context, command = await npu.context(), await npu.command()
        chain = await npu.chain([command] * 24)

        async def microseconds(work, count):
            start = t.machine.now
            for _ in range(count):
                seq = await npu.submit(context, work)
            await npu.finish(context, seq)
            return (t.machine.now - start) / US / count

        await npu.run(context, command)
        assert await microseconds(command, 1) == pytest.approx(110.0, rel=0.01)
        assert 1e6 / await microseconds(command, 300) == pytest.approx(23385.2, rel=0.01)
        assert await microseconds(chain, 20) / 24 == pytest.approx(27.7, rel=0.01)


class Product:
    """A matmul in a context of its own."""

    @classmethod
    async def make(cls, machine, shape, priority="high"):
        self, device, (m, k, n) = cls(), await machine.open_device(), shape
        a, b = (np.random.default_rng(m).integers(-9, 9, s, np.int8) for s in ((m, k), (k, n)))
        self.wanted = a.astype(np.float32) @ b.astype(np.float32)
        self.kernel = compile_matmul(device.target(), m, k, n, tile=(32, 64, 32))
        self.context = await device.context(self.kernel.program, priority=priority)
        self.buffers = [await device.upload(each) for each in self.kernel.pack(a, b)]
        self.buffers.append(await device.buffer(self.kernel.result_bytes))
        return self

    async def submit(self):
        return await self.context.launch(self.kernel.program, *self.buffers)

    def is_right(self):
        return np.array_equal(self.kernel.unpack(self.buffers[-1].array), self.wanted)


@pytest.mark.parametrize(("device", "ms"), [("xdna-npu1", 3.4), ("xdna-npu4", 4.9)])
async def test_each_change_of_context_reconfigures_the_array(virtual_clock, device, ms):
    async with rig(device) as (t, _, events):
        a, b = [await Product.make(t.machine, (128, 64, 256)) for _ in range(2)]
        for product in (a, a, b, b, a):
            await (await product.submit()).wait()
        switches = events(ContextSwitch)
        assert [each.context for _, each in switches] == ["hwctx1", "hwctx2", "hwctx1"]
        assert [(now - each.start) / MS for now, each in switches] == pytest.approx([ms] * 3, 0.01)
        assert a.is_right()
        assert b.is_right()


async def test_a_command_sent_during_its_preload_waits_for_the_rest(virtual_clock):
    async with rig("xdna-npu4") as (t, _, events):
        product = await Product.make(t.machine, (128, 64, 256))
        await t.sleep(MS)
        await (await product.submit()).wait()
        [(granted, grant)], [(loaded, _)] = events(SlotGrant), events(ContextSwitch)
        assert 0 < grant.switch == loaded - granted < 4 * MS
        assert [now for now, _ in events(JobStart)] == [loaded]


async def test_a_higher_priority_stops_a_command_at_a_preemption_point(virtual_clock):
    """XDNA-35, XDNA-36."""
    async with rig("xdna-npu4") as (t, _, events):
        batch = await Product.make(t.machine, (1024, 64, 512), "low")
        urgent = await Product.make(t.machine, (128, 64, 256), "realtime")
        long = await batch.submit()
        await t.sleep(110 * US)
        await (await urgent.submit()).wait()
        assert urgent.is_right()
        assert not batch.is_right()
        await long.wait()
        assert batch.is_right()
        assert [(each.context, each.reason) for _, each in events(Preempt)] == [
            ("hwctx1", "priority")
        ]
        assert [each.state_bytes > 0 for _, each in events(ContextSwitch)] == [False, True, True]


async def test_destroying_a_preempted_context_leaves_no_task(virtual_clock):
    async with rig("xdna-npu4", amdxdna__tdr_timeout_ms=0) as (t, npu, events):
        batch = await Product.make(t.machine, (1024, 64, 512), "low")
        hog, command = await npu.context(1, stand_in(t, 9), priority=REALTIME), await npu.command()
        stopped = await batch.submit()
        await t.sleep(110 * US)
        await npu.submit(hog, command)
        await batch.context.close()
        assert (len(events(Preempt)), stopped.state) == (1, "ABORT")
        assert t.machine.sim.waits() == []


async def test_forced_preemption_is_for_later_contexts_and_two_opcodes(virtual_clock):
    """XDNA-36."""
    async with rig("xdna-npu4") as (_, npu, events):
        before = await npu.context()
        await npu.set(abi.DRM_AMDXDNA_SET_FORCE_PREEMPT, 1)
        after, code = await npu.context(), await npu.code(NOOP, MARK, MARK, NOOP)
        for context, opcode in ((before, PREEMPT), (after, START_NPU), (after, PREEMPT)):
            assert await npu.run(context, await npu.command(opcode, code)) == COMPLETED
        assert [(each.job, each.reason) for _, each in events(Preempt)] == [(3, "forced")] * 2


@pytest.mark.parametrize(("enabled", "order"), [(1, "lhll"), (0, "lllh")])
async def test_frame_boundary_preemption_splits_chains(virtual_clock, enabled, order):
    async with rig("xdna-npu4") as (t, npu, _):
        ran = []
        await npu.set(abi.DRM_AMDXDNA_SET_FRAME_BOUNDARY_PREEMPT, enabled)
        await t.sleep(6 * SEC)  # The setting must survive a suspend.
        low = await npu.context(1, stand_in(t, 0.01, lambda _: ran.append("l")), priority=LOW)
        high = await npu.context(1, stand_in(t, 0.01, lambda _: ran.append("h")))
        await npu.submit(low, await npu.chain([await npu.command()] * 3))
        await t.sleep(MS)
        await npu.run(high)
        await npu.finish(low)
        assert "".join(ran) == order


async def test_a_context_blamed_for_anothers_hang_is_told_whom_it_waited_for(virtual_clock):
    """XDNA-33: the later send puts off the culprit's verdict, so the waiter's comes first."""
    async with rig("xdna-npu4") as (t, npu, events):
        hung, waiter = await npu.context(1, stand_in(t, 100)), await npu.context()
        await npu.submit(hung, await npu.command())
        await t.sleep(SEC)
        assert await npu.run(waiter) == TIMEOUT
        [(_, hang)] = events(JobHang)
        assert hang.message == "hwctx2 waits for its turn on cols0-7, which hwctx1 holds"


async def test_a_crashed_firmware_fails_every_command_and_returns_after_a_suspend(virtual_clock):
    async with rig("xdna-npu4-spatial") as (t, npu, _):
        contexts = [await npu.context(1, stand_in(t, 0.1)) for _ in range(2)]
        commands = [await npu.command() for _ in contexts]
        for context, command in zip(contexts, commands, strict=True):
            await npu.submit(context, command)
        await t.sleep(MS)
        hardware(t).firmware.crash()
        for context in contexts:
            await npu.finish(context)
        assert [each.state for each in commands] == [TIMEOUT, TIMEOUT]
        assert await npu.run(contexts[0]) == ABORT
        await t.sleep(6 * SEC)
        assert [await npu.run(context) for context in contexts] == [COMPLETED, COMPLETED]


async def test_a_failed_resume_fails_that_call_alone(virtual_clock):
    async with rig("xdna-npu4") as (t, npu, _):
        contexts = [await npu.context(), await npu.context()]
        await t.sleep(6 * SEC)
        t.machine.inject(f"refused-request:opcode={abi.MSG_OP_MAP_HOST_BUFFER}")
        with pytest.raises(OSError, match="refused") as failed:
            await npu.run(contexts[0])
        assert failed.value.errno == errno.EINVAL
        assert [await npu.run(context) for context in contexts] == [COMPLETED, COMPLETED]


async def test_a_cancelled_create_runs_to_its_end(virtual_clock):
    async with rig("xdna-npu4") as (t, npu, _):
        with trio.move_on_after(0.001):
            context = await npu.context()
        assert len(hardware(t).firmware.contexts) == 1
        assert await npu.run(context) == COMPLETED


async def test_a_destroy_ends_a_submit_that_waits_for_room(virtual_clock):
    async with rig("xdna-npu4") as (t, npu, _):
        context, command = await npu.context(1, stand_in(t, 0.2)), await npu.command()
        for _ in range(4):
            await npu.submit(context, command)
        async with t.blocked(lambda: npu.submit(context, command)) as fifth:
            await npu.destroy(context)
            with pytest.raises(OSError, match="destroyed"):
                await fifth.result()


async def test_handles_go_round_and_skip_live_ones(virtual_clock):
    """XDNA-18."""
    async with rig("xdna-npu4") as (_, npu, _):
        await npu.context()
        handles = []
        for _ in range(255):
            handles.append((context := await npu.context()).handle)
            await npu.destroy(context)
        assert handles == [*range(2, 256), 2]


async def test_the_firmware_refuses_what_the_driver_should_not_ask(virtual_clock):
    async with rig("xdna-npu4-spatial", amdxdna__contexts=3, firmware__contexts=2) as (t, npu, _):
        await npu.context(4)
        overlap = abi.aie2_create_context(start_col=2, num_col=4)
        with pytest.raises(OSError, match=r"0x2000006.*overlap cols0-3"):
            await hardware(t).device.management.call(abi.MSG_OP_CREATE_CONTEXT, overlap)
        await npu.context(4)
        with pytest.raises(OSError, match="0x2000003"):
            await npu.context(4)


@pytest.mark.parametrize(
    ("key", "value"), [("firmware.protocol_minor", 3), ("npu.first_column", 8)]
)
async def test_an_impossible_profile_is_refused_by_its_key(virtual_clock, key, value):
    with pytest.raises(InputError, match=key.split(".")[1]):
        async with open_machine("xdna-npu4", overrides={key: value}):
            pass
