"""XDNA cores that move their own tiles, through the shim channels of their column."""

import numpy as np
import pytest
from tile_rig import open_rig

from accelemu.firmware.core import Fault
from accelemu.uapi import abi
from accelemu.uapi.cmd import aie
from accelemu.uapi.cmd.aie import CORE_MEMORY, Place
from accelemu.uapi.cmd.packets import Engine
from accelemu.umd import CommandBuilder, Copy, DType, Tile, Vector, VectorOp
from accelemu.umd.xdna.dataflow.compiler import pack_control, pack_overlay

SIZE = 4000
VALUES = np.arange(4 * SIZE, dtype=np.int32)


def increment(*, wait=True):
    """Each block adds 1 to its share of buffer 0, into buffer 1."""
    cb, tile = CommandBuilder(), Tile(CORE_MEMORY, DType.I32)
    cb.issue(Engine.DMA, Copy(CORE_MEMORY, cb.arg(0) + cb.block * 4 * SIZE, 4 * SIZE))
    cb.emit(aie.DmaLock(sends=0, release=1))
    if wait:
        cb.emit(aie.Acquire(0))
    cb.run(Vector(VectorOp.ADD, tile, 1, SIZE, tile, scalar=1))
    cb.issue(Engine.DMA, Copy(cb.arg(1) + cb.block * 4 * SIZE, CORE_MEMORY, 4 * SIZE))
    return bytes(cb)


async def run(code, cores=1, setup=b""):
    """The second buffer, and the picoseconds taken."""
    sections = {abi.ACCELEMU_AIE_SETUP: setup} | {Place(0, 2 + i).word: code for i in range(cores)}
    async with open_rig() as rig:
        tiles = rig.array.partition(0, 1)
        rig.load(tiles, pack_overlay(1, sections))
        command = rig.command(pack_control(b"", 2), VALUES.tobytes(), bytes(VALUES.nbytes))
        start = rig.sim.now
        await rig.run(tiles, command)
        return rig.memory.tail(command.buffers[1]).view(np.int32), rig.sim.now - start


async def test_two_cores_run_side_by_side_and_four_take_turns_on_the_shim(virtual_clock):
    times = {}
    for cores in (1, 2, 4):
        result, times[cores] = await run(increment(), cores)
        np.testing.assert_array_equal(result[: cores * SIZE], VALUES[: cores * SIZE] + 1)
    assert times[2] == times[1]
    assert 1.4 * times[1] < times[4] < 2 * times[1]


async def test_a_core_that_skips_its_lock_gets_wrong_numbers(virtual_clock):
    result, _ = await run(increment(wait=False))
    assert (result[:SIZE] != VALUES[:SIZE] + 1).mean() > 0.9


async def test_one_channel_can_wait_for_the_other_and_a_full_queue_stalls(virtual_clock):
    cb = CommandBuilder()
    with cb.loop(20) as row:
        cb.issue(Engine.DMA, Copy(CORE_MEMORY + row * 8, cb.arg(0) + row * 16, 8))
        cb.emit(aie.DmaLock(sends=0, release=3))
        cb.emit(aie.DmaLock(sends=1, acquire=3))
        cb.issue(Engine.DMA, Copy(cb.arg(1) + row * 8, CORE_MEMORY + row * 8, 8))
    result, _ = await run(bytes(cb))
    np.testing.assert_array_equal(result[:40], VALUES[:80].reshape(20, 4)[:, :2].ravel())


async def test_a_channel_with_a_route_is_not_the_cores_to_drive(virtual_clock):
    setup = CommandBuilder()
    setup.emit(aie.Route(Place(0, 0).channel(0, sends=True), Place(0, 1).channel(0, sends=False)))
    with pytest.raises(Fault, match=r"shim0\.mm2s0 has a route"):
        await run(increment(), setup=bytes(setup))


async def test_a_cores_dma_has_one_end_in_host_memory(virtual_clock):
    cb = CommandBuilder()
    cb.issue(Engine.DMA, Copy(cb.arg(1), cb.arg(0), 8))
    with pytest.raises(Fault, match="between its own memory and the host's"):
        await run(bytes(cb))
