"""XDNA's tile array, driven through its seam with programs written packet by packet."""

import random
import struct

import numpy as np
import pytest
from tile_rig import open_rig

from accelemu.firmware.core import Fault
from accelemu.uapi import InputError, abi
from accelemu.uapi.clock import MS, NS
from accelemu.uapi.cmd import aie
from accelemu.uapi.cmd.aie import CORE_MEMORY, TILE_MEMORY, Place
from accelemu.uapi.trace.engine import EngineOp
from accelemu.umd import CommandBuilder, Copy, DType, Matmul, Tile, Vector, VectorOp
from accelemu.umd.xdna import Target, compile_matmul
from accelemu.umd.xdna.dataflow.compiler import pack_control, pack_overlay

SHIM, MEM, CORE = Place(0, 0), Place(0, 1), Place(0, 2)
READ, WRITE = SHIM.channel(0, sends=True), SHIM.channel(0, sends=False)
ARG0, ARG1 = CommandBuilder().arg(0), CommandBuilder().arg(1)


def code(*packets):
    builder = CommandBuilder()
    for packet in packets:
        (builder.run if isinstance(packet, Copy | Vector | Matmul) else builder.emit)(packet)
    return bytes(builder)


def overlay(*setup, core=None, columns=1):
    programs = {} if core is None else {CORE.word: code(*core)}
    return pack_overlay(columns, {abi.ACCELEMU_AIE_SETUP: code(*setup)} | programs)


def control(*packets, buffers=0):
    return pack_control(code(*packets), buffers)


def txn(*opcodes):
    header = struct.pack("<6B2xII", 0, 1, 4, 6, 8, 1, len(opcodes), 16 + 4 * len(opcodes))
    return header + struct.pack(f"<{len(opcodes)}I", *opcodes)


def transfer(place, channel, *walk, number=0, acquire=0, release=0):
    return aie.Descriptor(place.word, number, acquire, release, 0, *walk), aie.DmaStart(
        channel, number
    )


def dump(size):
    """An overlay and control code that write the start of the first core's memory to buffer 0."""
    out = CORE.channel(0, sends=True)
    setup = overlay(aie.Route(out, WRITE), *transfer(CORE, out, CORE_MEMORY, size))
    return setup, control(*transfer(SHIM, WRITE, ARG0, size))


async def run(rig, image, commands, *buffers, tiles=None):
    tiles = tiles or rig.array.partition(0, 1)
    rig.load(tiles, image)
    command = rig.command(commands, *buffers)
    assert await rig.run(tiles, command) is None
    return [rig.memory.tail(address) for address in command.buffers]


async def test_descriptors_of_different_shapes_transpose_through_a_memory_tile(virtual_clock):
    into, out = MEM.channel(0, sends=False), MEM.channel(0, sends=True)
    image = overlay(
        aie.Route(READ, into),
        aie.Route(out, WRITE),
        *transfer(MEM, into, TILE_MEMORY, 140, release=1),
        *transfer(MEM, out, TILE_MEMORY, 4, 5, 28, 7, 4, number=1, acquire=1),
    )
    commands = control(
        *transfer(SHIM, READ, ARG0, 28, 5, 40), *transfer(SHIM, WRITE, ARG1, 14, 10, 14, number=1)
    )
    source = np.arange(50, dtype="<i4").reshape(5, 10)
    async with open_rig() as rig:
        _, result = await run(rig, image, commands, source, bytes(140))
    assert np.array_equal(result.view("<i4").reshape(7, 5), source[:, :7].T)


async def test_a_shim_channel_takes_the_measured_time(virtual_clock):
    """On Phoenix a write to the host takes 171 cycles, and one more for each word."""
    async with open_rig(1, overrides={"array.descriptor_ns": 0}) as rig:
        await run(rig, *dump(16384), bytes(16384), tiles=rig.array.partition(1, 1))
        assert rig.sim.now == (171 + 4096) * NS


async def test_a_transfer_without_its_lock_sends_stale_bytes(virtual_clock):
    fill = Vector(VectorOp.FILL, Tile(CORE_MEMORY, DType.I8), 256, 256, scalar=7.0)
    out, commands = CORE.channel(0, sends=True), dump(64)[1]
    async with open_rig(overrides={"array.descriptor_ns": 0}) as rig:
        for lock in (0, 1):
            setup = aie.Route(out, WRITE), *transfer(CORE, out, CORE_MEMORY, 64, acquire=lock)
            (result,) = await run(
                rig, overlay(*setup, core=[fill, aie.Release(0)]), commands, bytes(64)
            )
            assert (result == 7).all() == bool(lock)


async def test_a_context_cannot_see_what_the_previous_one_left(virtual_clock):
    fill = Vector(VectorOp.FILL, Tile(CORE_MEMORY, DType.I8), 1, 4096, scalar=90.0)
    async with open_rig() as rig:
        tiles = rig.array.partition(0, 1)
        await run(rig, overlay(core=[fill]), control(), tiles=tiles)
        (seen,) = await run(rig, *dump(4096), bytes(4096), tiles=tiles)
    assert (seen == 90).mean() < 0.02
    assert len(set(seen.tolist())) > 200


BAD_PROGRAMS = {
    "outside the partition": overlay(aie.SetLock(Place(1, 2).word, 0, 1, "")),
    "row 6 is outside": overlay(aie.SetLock(Place(0, 6).word, 0, 1, "")),
    "needs 2 columns": overlay(columns=2),
    "no lock 16": overlay(core=[aie.Acquire(16)]),
    "no descriptor 48": overlay(aie.Descriptor(MEM.word, 48, 0, 0, 0, TILE_MEMORY, 4)),
    "no DMA channel 2": overlay(aie.Route(CORE.channel(2, sends=True), WRITE)),
    "mem0 overflow": overlay(aie.Descriptor(MEM.word, 0, 0, 0, 0, TILE_MEMORY, 4, 2, 512 << 10)),
    "core0.2 overflow": overlay(core=[Copy(CORE_MEMORY + 65530, CORE_MEMORY, 8)]),
    "in no scratchpad": overlay(core=[Copy(CORE_MEMORY, TILE_MEMORY, 8)]),
    "only a shim's DMA": overlay(core=[Copy(CORE_MEMORY, 1 << 32, 8)]),
    "page fault": overlay(aie.Descriptor(SHIM.word, 0, 0, 0, 0, 4096, 4)),
    "has no route": overlay(*transfer(MEM, MEM.channel(0, sends=True), TILE_MEMORY, 4)),
    "already has a route": overlay(aie.Route(READ, WRITE), aie.Route(READ, WRITE)),
    "never written": overlay(aie.Route(READ, WRITE), aie.DmaStart(READ, 3)),
    "4 tasks queued": overlay(aie.Route(READ, WRITE), *transfer(SHIM, READ, 1 << 32, 4) * 5),
    "released past 63": overlay(aie.SetLock(CORE.word, 0, 63, ""), core=[aie.Release(0)]),
    "integers by integers": overlay(
        core=[Matmul(*[Tile(CORE_MEMORY, t) for t in (DType.F32, DType.F32, DType.I8)], 4, 4, 4)]
    ),
    "in format 2": overlay()[:8] + b"\2" + overlay()[9:],
    "vendor machine code is not run": bytes(range(256)),
}


@pytest.mark.parametrize("message", BAD_PROGRAMS)
async def test_a_bad_overlay_faults_and_says_why_but_still_runs_no_ops(virtual_clock, message):
    async with open_rig() as rig:
        with pytest.raises(Fault, match=message):
            await run(rig, BAD_PROGRAMS[message], control())
        assert message.encode() in rig.memory.buffers[1].tobytes()
        await run(rig, BAD_PROGRAMS[message], txn(5, 6, 5))


async def test_the_first_column_of_npu1_has_no_shim(virtual_clock):
    async with open_rig(1) as rig:
        with pytest.raises(Fault, match="column 0 has no shim"):
            await run(rig, *dump(4), bytes(4), tiles=rig.array.partition(0, 5))


@pytest.mark.parametrize(
    ("commands", "message"),
    [
        (txn(5, 0, 0, 0x1D000, 0, 1, 24), "operation 1 is a register write.*vendor machine code"),
        (bytes(64), "neither TXN nor"),
        (txn(5, 5)[:8] + struct.pack("<I", 1) + txn(5, 5)[12:], "do not fill"),
        (control(buffers=2), "needs 2 buffers"),
    ],
    ids=["vendor", "zeros", "hidden operations", "too few buffers"],
)
async def test_control_code_that_cannot_be_honoured_is_refused(virtual_clock, commands, message):
    async with open_rig() as rig:
        with pytest.raises(Fault, match=message):
            await run(rig, overlay(), commands)


async def test_txn_stops_only_at_its_preemption_points(virtual_clock):
    async with open_rig() as rig:
        tiles, command = rig.array.partition(0, 1), rig.command(txn(5, 6, 5, 6, 5))
        rig.load(tiles, b"foreign overlay")
        stops = [await rig.run(tiles, command, start, lambda: True) for start in (0, 2, 4)]
    assert stops == [2, 4, None]


async def test_a_matmul_survives_preemption_at_every_point(virtual_clock):
    rng = np.random.default_rng(0)
    a, b = rng.integers(-128, 128, (96, 40), np.int8), rng.integers(-128, 128, (40, 32), np.int8)
    kernel = compile_matmul(Target(2), 96, 40, 32, tile=(8, 8, 8))
    fill = Vector(VectorOp.FILL, Tile(CORE_MEMORY, DType.I8), 256, 256, scalar=1.0)
    async with open_rig() as rig:
        tiles, stops, start = rig.array.partition(2, 2), 0, 0
        rig.load(tiles, kernel.program.overlay)
        command = rig.command(
            kernel.program.control, *kernel.pack(a, b), bytes(kernel.result_bytes)
        )
        while start := await rig.run(tiles, command, start, lambda: True):
            saved, stops = tiles.save(), stops + 1
            assert saved.size > 0
            await run(rig, overlay(core=[fill]), control(), tiles=tiles)
            rig.load(tiles, kernel.program.overlay)
            tiles.restore(saved)
        assert stops == 3 * 2 - 1
        assert np.array_equal(kernel.unpack(rig.memory.tail(command.buffers[2])), a @ b.astype(int))


async def test_a_discarded_command_leaves_no_task_behind(virtual_clock):
    kernel = compile_matmul(Target(1), 64, 8, 8, tile=(8, 8, 8))
    async with open_rig() as rig:
        tiles = rig.array.partition(0, 1)
        rig.load(tiles, kernel.program.overlay)
        command = rig.command(kernel.program.control, *[bytes(4096)] * 3)
        await rig.run(tiles, command, 0, lambda: True)
        assert any("data in tensor a" in line for line in rig.sim.waits())
        tiles.save().discard()
        await rig.sim.sleep(1)
        assert rig.sim.waits() == []


async def test_a_stand_in_takes_its_time_and_is_marked_in_the_trace(virtual_clock):
    def double(source, target):
        target[:] = source * 2

    events = []
    async with open_rig(events=events) as rig:
        rig.array.bind_stand_in(b"vendor image", double, 0.003)
        _, result = await run(rig, b"vendor image\0\0", txn(0x81), bytes([1, 2, 3]), bytes(3))
        assert (result.tolist(), rig.sim.now) == ([2, 4, 6], 3 * MS)
        with pytest.raises(Fault, match=r"the stand-in double raised TypeError"):
            await run(rig, b"vendor image", txn(0x81), bytes(3))
        with pytest.raises(Fault, match="vendor machine code"):
            await run(rig, b"another image", txn(0x81), bytes(3), bytes(3))
        with pytest.raises(InputError, match="duration"):
            rig.array.bind_stand_in(b"vendor image", double, -1)
    (op,) = [event for _, event in events if isinstance(event, EngineOp)]
    assert (op.op, op.label, op.start) == ("stand-in", "double", 0)


async def test_a_corrupted_program_faults_hangs_or_completes_but_never_crashes(virtual_clock):
    program, rng = compile_matmul(Target(1), 16, 16, 16, tile=(8, 8, 8)).program, random.Random(0)
    faults = 0

    async def attempt(tiles, command):
        nonlocal faults
        try:
            await tiles.run(command, 0, lambda: False)
        except Fault:
            faults += 1

    async with open_rig(overrides={"control.max_steps": 500}) as rig:
        for _ in range(150):
            images = [bytearray(program.overlay), bytearray(program.control[:-2048])]
            image = rng.choice(images)
            for _ in range(rng.randint(1, 2)):
                at = rng.randrange(len(image) // 8) * 8 + rng.choice([0, 0, 0, 1, 2, 7])
                image[at] = rng.choice([0, 1, 2, 3, 255, rng.randrange(256)])
            tiles = rig.array.partition(0, 1)
            rig.load(tiles, images[0])
            command = rig.command(images[1] + bytes(2048), *[bytes(1024)] * 3)
            task = rig.sim.spawn("partition", attempt, tiles, command)
            await rig.sim.sleep(MS)
            tiles.explain()
            rig.sim.kill(task)
            tiles.clear()
    assert 30 < faults < 150
