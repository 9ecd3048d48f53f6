"""Rival processes create, destroy and submit at random, and multiply real matrices."""

import contextlib
import errno
import functools

import numpy as np
import trio
from hypothesis import example, given, settings
from hypothesis import strategies as st

from accelemu.firmware.sim import VirtualClock
from accelemu.tools.machine import open_machine
from accelemu.uapi import abi
from accelemu.uapi.clock import SEC, US
from accelemu.uapi.trace.queue import JobStart, SlotGrant, SlotRelease
from accelemu.uapi.trace.xdna import PartitionJoin, PartitionLeave
from accelemu.umd.xdna import compile_matmul

M, K, N = 256, 32, 64
WHICH = st.integers(0, 5)
CREATE = st.tuples(
    st.just("create"), st.integers(1, 4), st.sampled_from(["low", "high", "realtime"])
)
SUBMIT = st.tuples(st.just("submit"), WHICH)
STEP = st.one_of(
    CREATE,
    SUBMIT,
    SUBMIT.map(tuple),
    st.tuples(st.just("destroy"), WHICH),
    st.tuples(st.just("sleep"), st.sampled_from([10 * US, 1000 * US, 6 * SEC])),
    st.tuples(st.just("spoil"), st.sampled_from([abi.MSG_OP_CREATE_CONTEXT, 0x106])),
    st.tuples(st.just("kill")),
)
SCRIPT = st.builds(
    lambda *parts: [*parts[:2], *parts[2]], CREATE, SUBMIT, st.lists(STEP, max_size=8)
)


class Watcher:
    """Holds the firmware, from its events alone, to one context on a column at a time."""

    def __init__(self):
        self.columns, self.holders, self.broken = {}, {}, []

    def __call__(self, now, event):
        if isinstance(event, PartitionJoin):
            mine = set(range(event.start, event.start + event.width))
            if any(mine & other and mine != other for other in self.columns.values()):
                self.broken.append(event)
            self.columns[event.context] = mine
        elif isinstance(event, PartitionLeave):
            del self.columns[event.context]
        elif isinstance(event, SlotGrant):
            if self.holders.setdefault(event.slot, event.ring) != event.ring:
                self.broken.append(event)
        elif isinstance(event, SlotRelease):
            del self.holders[event.slot]
        elif isinstance(event, JobStart) and event.ring not in self.holders.values():
            self.broken.append(event)


@functools.cache
def kernel_for(target):
    return compile_matmul(target, M, K, N, tile=(16, 32, 16))


async def play(machine, number, script):
    process, rng = machine.process(), np.random.default_rng(number)
    device = await machine.open_device(process=process)
    contexts, runs = [], []

    @contextlib.contextmanager
    def may_be_refused():
        try:
            yield
        except OSError as error:
            if error.errno not in (errno.ENODEV, errno.ENOSPC) and "injected" not in str(error):
                raise

    for action, *values in script:
        if action == "create":
            kernel = kernel_for(device.target(values[0]))
            with may_be_refused():
                contexts.append((await device.context(kernel.program, priority=values[1]), kernel))
        elif action == "submit" and contexts:
            context, kernel = contexts[values[0] % len(contexts)]
            a, b = (rng.integers(-128, 128, shape, np.int8) for shape in ((M, K), (K, N)))
            buffers = [await device.upload(each) for each in kernel.pack(a, b)]
            buffers.append(await device.buffer(kernel.result_bytes))
            with may_be_refused():
                command = await context.launch(kernel.program, *buffers)
                runs.append((command, kernel, buffers[-1], a.astype(int) @ b.astype(int)))
        elif action == "destroy" and contexts:
            await contexts.pop(values[0] % len(contexts))[0].close()
        elif action == "sleep":
            await machine.sim.sleep(values[0])
        elif action == "spoil":
            machine.inject(f"refused-request:opcode={values[0]}")
        elif action == "kill":
            await process.kill()
            return
    for command, kernel, result, wanted in runs:
        await command.wait()
        np.testing.assert_array_equal(kernel.unpack(result.array), wanted)
    await process.exit()


@settings(max_examples=12, deadline=None)
@given(
    st.sampled_from(["xdna-npu1", "xdna-npu4", "xdna-npu4-spatial"]),
    st.lists(SCRIPT, min_size=1, max_size=4),
    st.integers(0, 1000),
)
@example(
    "xdna-npu4",
    [
        [("create", 4, "low"), ("sleep", 29_000 * US), *[("submit", 0)] * 6, ("kill",)],
        [("create", 2, "realtime"), *[("submit", 0), ("sleep", 3000 * US)] * 3],
    ],
    0,
)
def test_partitions_never_overlap_results_are_numpys_and_nothing_leaks(device, scripts, seed):
    """SOLVER-7, SOLVER-11, XDNA-22, XDNA-23."""

    async def main():
        watcher = Watcher()
        async with open_machine(device, seed=seed, sinks=[watcher]) as machine:
            async with trio.open_nursery() as nursery:
                for number, script in enumerate(scripts):
                    nursery.start_soon(play, machine, number, script)
            await machine.sim.sleep(8 * SEC)
            driver = machine.hardware[0].device
            assert (watcher.broken, watcher.columns, watcher.holders) == ([], {}, {})
            assert (machine.kernel.allocated(), machine.sim.waits()) == ({}, [])
            assert (driver.solver.partitions, driver.clients, driver.bus.vram.mapped) == ((), [], 0)

    trio.run(main, clock=VirtualClock())
