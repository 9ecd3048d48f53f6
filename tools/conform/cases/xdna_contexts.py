"""amdxdna's hardware contexts: making, configuring, suspending and destroying them."""

import errno
import struct

from accelemu.tools.conform.case import case, expect, expect_equal, expect_errno
from accelemu.tools.conform.cases._xdna import (
    ABORT,
    CHUNK,
    COMPLETED,
    DEV,
    HEAP,
    Context,
    Npu,
    hardware,
    stand_in,
)
from accelemu.tools.conform.target import Target
from accelemu.uapi import abi
from accelemu.uapi.clock import MS, SEC


@case("XDNA-16")
async def order_of_checks(t: Target) -> None:
    """Each refusal hides those after it: fields, QoS, the limit, the heap, and the solver."""
    npu, hog = await Npu.open(t, heap=False), await Npu.open(t)
    held = [await hog.context() for _ in range((await hog.resources()).npu_task_max)]
    for fields, error in (
        ({"ext": 1, "qos_p": 0}, errno.EINVAL),
        ({"ext_flags": 1, "qos_p": 0}, errno.EINVAL),
        ({"qos_p": 0}, errno.EFAULT),
        ({}, errno.ENOSPC),
    ):
        with expect_errno(error):
            await npu.create_context(num_tiles=0, **fields)
    await hog.destroy(held[0])
    with expect_errno(errno.ENOENT):
        await npu.context(0)
    heap = await npu.create(CHUNK, HEAP)
    with expect_errno(errno.EAGAIN):
        await npu.context(0)
    await npu.map_heap(heap)
    with expect_errno(errno.EINVAL):
        await npu.context(0)


@case("XDNA-17", "XDNA-18")
async def handles_and_heap(t: Target) -> None:
    """A context takes four pieces of the heap, and its handle is not reused next."""
    npu = await Npu.open(t)
    made = await npu.create_context(max_opc=9, mem_size=9, umq_bo=9, log_buf_bo=9)
    expect_equal((made.handle, made.umq_doorbell), (1, 0xFFFFFFFF))
    expect_equal(await npu.heap_usage(), "16 KiB", "the heap's usage")
    expect_equal((await npu.buffer(kind=DEV)).address, 0x4020000, "the first address")
    await npu.destroy(Context(made.handle, 0))
    expect_equal((await npu.context()).handle, 2, "the next handle")


@case("XDNA-19", "XDNA-20")
async def configure_cus(t: Target) -> None:
    """CONFIG_CU is checked, and succeeds once."""
    npu = await Npu.open(t)
    context, cu, shared = await npu.context(), await npu.create(4096, DEV), await npu.create(4096)
    good = struct.pack("<QQ", 1, cu)
    for block in (
        b"",
        struct.pack("<QQ", 0, cu),
        struct.pack("<34Q", 33, *[cu] * 33),
        struct.pack("<QQ", 2, cu),
        struct.pack("<QQ", 1 | 1 << 16, cu),
        struct.pack("<QQ", 1, cu | 1 << 40),
        struct.pack("<QQ", 1, shared),
        struct.pack("<QQ", 1, 99),
    ):
        with expect_errno(errno.EINVAL):
            await npu.config(context, 0, block, len(block))
    for which, kind, pad in ((context, 3, 0), (context, 0, 1), (Context(9, 0), 0, 0)):
        with expect_errno(errno.EINVAL):
            await npu.config(which, kind, good, 16, pad)
    with expect_errno(errno.E2BIG):
        await npu.config(context, 0, good, 4097)
    await npu.configure(context, *[cu] * 32)
    with expect_errno(errno.EINVAL):
        await npu.configure(context, cu)


@case("XDNA-20")
async def configure_does_not_wait(t: Target) -> None:
    """CONFIG_CU needs no answer from the firmware."""
    npu = await Npu.open(t)
    t.machine.inject(f"lost-reply:opcode={abi.MSG_OP_CONFIG_CU}")
    expect_equal(await npu.run(await npu.context(1, b"overlay")), COMPLETED)


@case("XDNA-21")
async def debug_buffer(t: Target) -> None:
    """A DEV buffer is one context's debug buffer at most, and each change takes a number."""
    npu = await Npu.open(t)
    context, other, handle = await npu.context(), await npu.context(), await npu.create(4096, DEV)
    for kind, which in ((1, await npu.create(4096)), (2, handle)):
        with expect_errno(errno.EINVAL):
            await npu.config(context, kind, which)
    await npu.config(context, 1, handle)
    with expect_errno(errno.EBUSY):
        await npu.config(other, 1, handle)
    with expect_errno(errno.EINVAL):
        await npu.config(other, 2, handle)
    await npu.config(context, 2, handle)
    expect_equal(await npu.submit(context, await npu.command()), 2, "the sequence number")
    await npu.config(other, 1, handle)
    await npu.sync(handle, direction=1)
    expect_equal(await npu.query(other.syncobj), 1, "the point after a sync from the device")


@case("XDNA-22", "MBOX-4", overrides={"amdxdna.tdr_timeout_ms": 0})
async def destroy_waits_then_aborts(t: Target) -> None:
    """Destroying gives the jobs 2 s and aborts the rest. The syncobj outlives the context."""
    npu = await Npu.open(t)
    context = await npu.context(1, stand_in(t, 1.5))
    commands = [await npu.command() for _ in range(3)]
    for command in commands:
        await npu.submit(context, command)
    with expect_errno(errno.EINVAL):
        await npu.destroy(context, pad=1)
    start = t.machine.now
    await npu.destroy(context)
    expect(2 * SEC <= t.machine.now - start < 2 * SEC + MS, "it to take 2 s")
    expect_equal([each.state for each in commands], [COMPLETED, ABORT, ABORT], "the states")
    expect_equal((await npu.query(context.syncobj), await npu.listing()), (2, []))
    with expect_errno(errno.EINVAL):
        await npu.destroy(context)


@case("XDNA-22")
async def closing_destroys(t: Target) -> None:
    """The last close, or the last unmap after it, destroys the file's contexts."""
    watcher, closer, unmapper = [await Npu.open(t) for _ in range(3)]
    for npu in (closer, unmapper):
        context = await npu.context()
        await npu.destroy_syncobj(context.syncobj)
        await npu.submit(context, await npu.command())
    await closer.close()
    await unmapper.sys.close(unmapper.fd)
    expect_equal(len(await watcher.listing()), 1, "the contexts that a mapping keeps")
    for mapping in unmapper.mappings:
        await unmapper.sys.munmap(mapping)
    await t.sleep(MS)
    expect_equal(await watcher.listing(), [], "the contexts left")


@case("XDNA-23")
async def suspend_and_resume(t: Target) -> None:
    """After 5 s idle the firmware loses its contexts, and the next use rebuilds them."""
    npu, ran = await Npu.open(t), []
    firmware, gone = hardware(t).firmware, await npu.context()
    context = await npu.context(1, stand_in(t, 0, lambda _: ran.append(True)))
    await npu.destroy(gone)
    place, command = await npu.place(context), await npu.command()
    await npu.run(context, command)
    await t.sleep(4990 * MS)
    expect_equal(len(firmware.contexts), 1, "the firmware's contexts before 5 s")
    await t.sleep(20 * MS)
    expect_equal(len(firmware.contexts), 0, "the firmware's contexts after 5 s")
    expect_equal(await npu.submit(context, command), 1, "the sequence number")
    await npu.finish(context, 1)
    expect_equal((command.state, len(ran)), (COMPLETED, 2), "the state, and runs of the overlay")
    [partition] = firmware.partitions
    expect_equal((partition.columns.start, len(partition.columns)), place, "its columns")


@case("MBOX-5")
async def management_goes_silent(t: Target) -> None:
    """Silence is ETIME after 5 s and ENODEV from then on, until the device has suspended."""
    npu = await Npu.open(t)
    survivor, start = await npu.context(), t.machine.now
    t.machine.inject(f"lost-reply:opcode={abi.MSG_OP_CREATE_CONTEXT}")
    with expect_errno(errno.ETIME):
        await npu.context()
    expect_equal(round((t.machine.now - start) / SEC, 2), 5, "the seconds that it waited")
    with expect_errno(errno.ENODEV):
        await npu.context()
    expect_equal(await npu.run(survivor), COMPLETED, "a command on another channel")
    await t.sleep(6 * SEC)
    expect_equal([await npu.run(await npu.context()), await npu.run(survivor)], [COMPLETED] * 2)


@case("MBOX-1", "MBOX-2", "MBOX-3", overrides={"firmware.ring_bytes": 512})
async def rings_and_ids_wrap(t: Target) -> None:
    """A channel carries on past the end of its rings, and past its 256th message."""
    npu = await Npu.open(t)
    context, commands = await npu.context(), [await npu.command() for _ in range(4)]
    for at in range(260):
        seq = await npu.submit(context, commands[at % 4])
    await npu.finish(context, seq)
    expect_equal((await npu.entry(context)).command_completions, 260, "the completions")
    expect_equal([each.state for each in commands], [COMPLETED] * 4, "the states")
