"""The RETIRE packet: several fences from one command buffer."""

import pytest

from accelemu.tools import open_machine
from accelemu.uapi.clock import US
from accelemu.uapi.cmd.tiles import VTCM
from accelemu.umd import Copy, HexagonBuilder, JobError


async def two_halves(machine, second_half, *, pop=True):
    device = await machine.open_device()
    stream, result = await device.stream(), await device.buffer(4096)
    source = await device.upload(list(range(256)) * 16, "uint8")
    cb, placeholder = HexagonBuilder(), HexagonBuilder()
    cb.delay(50e-6)
    cb.dma_push(Copy(cb.arg(0), cb.arg(1), 4096))
    if pop:
        cb.dma_pop()
    cb.retire()
    second_half(cb)
    placeholder.store(0, 1)  # It would fault if it ran.
    return result, await stream.launch(cb, result, source), await stream.launch(placeholder)


def long_delay(cb):
    cb.delay(1e-3)
    cb.dma_flush()


@pytest.mark.parametrize("pop", [True, False])
async def test_the_first_fence_signals_early_and_covers_only_what_was_waited_for(
    virtual_clock, pop
):
    async with open_machine(check=True) as machine:
        result, first, second = await two_halves(machine, long_delay, pop=pop)
        await first.wait()
        early = machine.now
        assert result.array[255] == 255
        assert not await second.done()
        await second.wait()
        assert machine.now - early > 900 * US
        assert bool(machine.findings) != pop


async def test_a_later_fault_fails_only_the_later_fence(virtual_clock):
    async with open_machine() as machine:
        _, first, second = await two_halves(machine, lambda cb: cb.require(VTCM, 1 << 30))
        await first.wait()
        with pytest.raises(JobError, match="VTCM"):
            await second.wait()


async def test_with_no_job_behind_it_it_does_nothing(virtual_clock):
    async with open_machine() as machine:
        stream, cb = await (await machine.open_device()).stream(), HexagonBuilder()
        cb.retire()
        cb.delay(1e-3)
        await stream.run(cb)
        assert machine.now > 1000 * US
