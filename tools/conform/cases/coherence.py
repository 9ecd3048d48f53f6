"""A device that does not see the CPU's caches, where a forgotten DMA_BUF_IOCTL_SYNC shows."""

import numpy as np

from accelemu.tools.conform.case import case, expect_equal
from accelemu.tools.conform.cases._native import CODE, FREE, Memory, Native, map_op, native, program
from accelemu.tools.conform.client import END, READ, WRITE
from accelemu.tools.conform.target import Target

_INCOHERENT = {"host.coherent": False}
_OTHER_LINE = 64
"""The index of a word in another cache line than word 0."""


async def _set_up(t: Target) -> tuple[Native, Memory, int]:
    """A client whose program has reached memory, and a buffer at FREE with its dma-buf."""
    client = await native(t, syncs_caches=True)
    code, memory = await client.memory(), await client.memory()
    code.words.view(np.uint8)[: len(program())] = np.frombuffer(program(), np.uint8)
    await client.sync(await client.export_buffer(code.handle), WRITE | END)
    await client.bind(map_op(code, CODE), map_op(memory, FREE))
    return client, memory, await client.export_buffer(memory.handle)


@case("CPU-1", overrides=_INCOHERENT)
async def cpu_reads_stale_bytes_until_sync(t: Target) -> None:
    """The CPU sees what a job wrote only after it starts its access."""
    client, memory, dma_buf = await _set_up(t)
    await client.finish(await client.start(dst=FREE, value=7))
    expect_equal(int(memory.words[0]), 0, "the word before the sync")
    await client.sync(dma_buf, READ)
    expect_equal(int(memory.words[0]), 7, "the word after the sync")


@case("CPU-1", overrides=_INCOHERENT)
async def device_reads_stale_bytes_until_sync(t: Target) -> None:
    """A job sees what the CPU wrote only after the CPU ends its access."""
    client, memory, dma_buf = await _set_up(t)
    memory.words[0] = 40
    for wanted in (2, 42):
        await client.finish(await client.start(src=FREE, dst=FREE + 4 * _OTHER_LINE, value=2))
        await client.sync(dma_buf, WRITE | END)  # It must spare the line that the job wrote.
        await client.sync(dma_buf, READ)
        expect_equal(int(memory.words[_OTHER_LINE]), wanted, "the job's result")
