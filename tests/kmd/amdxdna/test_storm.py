"""Threads that share files misuse them at random, while the firmware fails in every way it can."""

import contextlib
import random

import numpy as np
import pytest
import trio

from accelemu.tools.conform.cases._xdna import (
    CHUNK,
    DEV,
    MARK,
    PREEMPT,
    Context,
    Npu,
    hardware,
    stand_in,
)
from accelemu.tools.conform.target import Target
from accelemu.tools.machine import open_machine
from accelemu.uapi import abi
from accelemu.uapi.clock import MS, SEC, US

DEVICES = ("xdna-npu1", "xdna-npu4", "xdna-npu4-spatial")
OPCODES = (0x2, 0x3, 0x11, 0x14, 0x18, 0x18, 0x101, 0x102, 0x106, 0x114, 0x115)


async def misuse(t, npu, rng, contexts, commands, images):
    """One random act. `commands` and `contexts` may hold things that are gone."""
    context, command, hw = rng.choice(contexts), rng.choice(commands), hardware(t)
    match rng.choices(range(12), (12, 5, 30, 4, 4, 3, 3, 8, 4, 2, 0.6, 0.4))[0]:
        case 0:
            priority = rng.choice((0x100, 0, 0x280))
            contexts.append(
                await npu.context(rng.randint(1, 4), rng.choice(images), priority=priority)
            )
        case 1:
            await npu.destroy(context)
        case 2:
            await npu.submit(context, command, [rng.choice(commands).handle])
        case 3:
            commands.append(await npu.chain(rng.choices(commands, k=3)))
        case 4:
            commands.append(await npu.command(PREEMPT, await npu.code(MARK, MARK), [0]))
        case 5:
            command.data[rng.randrange(48)] = rng.randrange(256)
            npu.heaps[0].data[0x8000 * rng.randrange(4) + rng.randrange(64)] = rng.randrange(256)
        case 6:
            await npu.config(context, rng.choice((1, 2)), rng.randrange(1, 12))
        case 7:
            await t.sleep(rng.choice((50 * US, 20 * MS, 3 * SEC, 5 * SEC)))
        case 8:
            kind = rng.choice(("lost-reply", "garbled-reply", "refused-request"))
            t.machine.inject(f"{kind}:opcode={rng.choice(OPCODES)}")
        case 9:
            await npu.free(rng.randrange(1, 12))
            await npu.get(rng.randrange(14), np.zeros(rng.randrange(1, 300), np.uint8))
            await npu.set(abi.DRM_AMDXDNA_SET_FORCE_PREEMPT, 1)
            await npu.add_heap()
            await npu.create(CHUNK, DEV)
        case 10:
            await npu.sys.kill()
        case 11:
            rng.choice((hw.firmware.crash, hw.firmware.crash, hw.unplug))()


@pytest.mark.parametrize("seed", range(9))
async def test_every_fence_signals_and_nothing_leaks(virtual_clock, seed):
    async def thread(npu, rng, *state):
        for _ in range(60):
            with contextlib.suppress(OSError), trio.move_on_after(rng.choice((0.01, 100))):
                await misuse(t, npu, rng, *state)

    async with open_machine(DEVICES[seed % 3], seed=seed) as machine:
        t = Target(machine.nodes[0], [], machine)
        images = [stand_in(t, seconds) for seconds in (0, 0.004, 0.05, 100)]
        clients = [await Npu.open(t, t.process(privileged=True)) for _ in range(3)]
        states = [([Context(1, 1)], [await npu.command()], images) for npu in clients]
        async with trio.open_nursery() as nursery:
            for at in range(6):
                rng = random.Random(6 * seed + at)
                nursery.start_soon(thread, clients[at % 3], rng, *states[at % 3])
        for npu in clients:
            await npu.sys.exit()
        await machine.sim.sleep(100 * SEC)
        device = hardware(t).device
        assert (machine.kernel.allocated(), machine.sim.waits()) == ({}, [])
        assert (device.solver.partitions, device.clients, device.bus.vram.mapped) == ((), [], 0)
