"""A DMA bridge channel: its FIFO elements, semaphores, doorbells and interrupt."""

import errno
import struct

from accelemu.tools.conform.case import case, expect, expect_equal, expect_errno
from accelemu.tools.conform.cases._qaic import (
    DONE,
    NEVER,
    PAGE,
    SMALL_SEGMENTS,
    SPARE,
    WHEN_DONE,
    open_user,
)
from accelemu.tools.conform.target import Target
from accelemu.uapi import abi
from accelemu.uapi.clock import MS, US
from accelemu.uapi.qaic import FROM_DEVICE, TO_DEVICE, SemaphoreOp
from accelemu.umd.cmd.hexagon import HexagonBuilder
from accelemu.umd.qaic.card import Slice
from accelemu.umd.qaic.image import Program, build_image

SET, INC, DEC, EQUAL, AT_LEAST, TAKE = range(1, 7)


@case("QAIC-24")
async def the_order_within_a_request(t: Target) -> None:
    """Presync holds back the transfer, and a postsync holds back only the doorbell after it."""
    user = await open_user(t)
    dbc = await user.idle_dbc()
    buffer = await user.sliced(dbc, TO_DEVICE, Slice(SPARE, 8, doorbell=SPARE))
    buffer.mapping.data[:] = 0xFF
    await user.run(dbc, buffer)
    expect_equal(await user.peek(dbc, SPARE, 5), b"\1\0\0\0\xff", "a doorbell over the transfer")
    for presync, moved in ((1, 0xFF), (0, 0)):
        dbc = await user.idle_dbc()
        waits = [NEVER._replace(presync=presync)]
        buffer = await user.sliced(dbc, FROM_DEVICE, Slice(SPARE, 8, semaphores=waits))
        buffer.mapping.data[:] = 0xFF
        with expect_errno(errno.ETIMEDOUT):
            await user.run(dbc, buffer, 10)
        expect_equal(buffer.mapping.data[0], moved, f"the buffer with presync {presync}")


@case("QAIC-24")
async def requests_go_in_order(t: Target) -> None:
    """A blocked request holds up those behind it, and none of another DBC's."""
    user = await open_user(t)
    dbc = await user.idle_dbc()
    await user.stuck(dbc)
    with expect_errno(errno.ETIMEDOUT):
        await user.run(dbc, await user.sliced(dbc, TO_DEVICE, Slice()), 10)
    await (await user.echo()).check()


@case("QAIC-24")
async def semaphore_commands(t: Target) -> None:
    """Set, increment and decrement change a semaphore. Of the waits only the last one does."""
    user = await open_user(t)
    for steps, passes in (
        ([(SET, 5), (INC, 0), (EQUAL, 6), (EQUAL, 6)], True),
        ([(SET, 5), (DEC, 0), (AT_LEAST, 3), (EQUAL, 4)], True),
        ([(SET, 2), (TAKE, 0), (TAKE, 0), (EQUAL, 0)], True),
        ([(SET, 5), (EQUAL, 4)], False),
        ([(SET, 5), (AT_LEAST, 6)], False),
        ([(SET, 1), (TAKE, 0), (TAKE, 0)], False),
    ):
        dbc = await user.idle_dbc()
        ops = [SemaphoreOp(cmd, 7, value) for cmd, value in steps]
        buffer = await user.sliced(dbc, TO_DEVICE, Slice(semaphores=ops))
        if passes:
            await user.run(dbc, buffer, 10)
        else:
            with expect_errno(errno.ETIMEDOUT):
                await user.run(dbc, buffer, 10)
        await user.deactivate(dbc)


@case("QAIC-4", "QAIC-24")
async def semaphores_count_runs(t: Target) -> None:
    """A workload that takes a semaphore runs once for each time that it is given."""
    user, builder = await open_user(t), HexagonBuilder()
    builder.store(SPARE, builder.load(SPARE) + 1)
    before = [SemaphoreOp(TAKE, 2)]
    image = build_image([Program(bytes(builder))], 4 * PAGE, before=before, after=[DONE])
    dbc = await user.activate(await user.load_image(image))
    slices = [Slice(semaphores=[SemaphoreOp(SET, 2, 3)]), *[Slice(semaphores=[WHEN_DONE])] * 3]
    await user.run(dbc, await user.sliced(dbc, TO_DEVICE, *slices))
    await t.sleep(MS)
    expect_equal(await user.peek(dbc, SPARE, 1), b"\3", "the number of runs")


@case("QAIC-15", "QAIC-24")
async def doorbell_widths(t: Target) -> None:
    """A doorbell writes 8, 16 or 32 bits of its data."""
    user = await open_user(t)
    dbc, buffer = await user.idle_dbc(), await user.create_buffer(PAGE)
    entries = [
        abi.qaic_attach_slice_entry(db_addr=SPARE + 4 * at, db_len=bits, db_data=0x04030201)
        for at, bits in enumerate((8, 16, 32, 0))
    ]
    await user.attach_raw(entries, dbc_id=dbc, handle=buffer.handle)
    await user.run(dbc, buffer)
    wanted = bytes([1, 0, 0, 0, 1, 2, 0, 0, 1, 2, 3, 4, 0, 0, 0, 0])
    expect_equal(await user.peek(dbc, SPARE, 16), wanted, "card memory")


@case("QAIC-16", "QAIC-25", overrides=SMALL_SEGMENTS)
async def element_bytes(t: Target) -> None:
    """Every element of a slice has its req_id and presync, and only the last has the rest."""
    user = await open_user(t)
    dbc = await user.idle_dbc()
    await user.stuck(dbc)
    ops = [SemaphoreOp(INC, 3), SemaphoreOp(AT_LEAST, 2, 9, presync=1)]
    split = Slice(SPARE, PAGE + 10, offset=100, semaphores=ops, doorbell=SPARE)
    unordered = Slice(SPARE, 2, offset=PAGE - 1)
    buffer = await user.sliced(dbc, TO_DEVICE, split, unordered, size=2 * PAGE)
    await user.execute(dbc, buffer.handle)
    fifo = user.hardware.card.workloads[dbc].asked.requests.address
    raw = user.hardware.bus.iommu.view(fifo + 64, 4 * 64).tobytes()
    elements = list(struct.iter_unpack("<HxB4x8xQI4xQB3xI4I", raw))
    presync, increment, fence = 0x85420009, 0x82030000, 0x40000000
    wanted = [
        (1, 0x09, SPARE, PAGE - 100, 0, 0, 0, 0, presync, 0, 0),
        (1, 0x19, SPARE + PAGE - 100, 110, SPARE, 0x80, 1, increment, presync, 0, 0),
        (1, 0x09, SPARE, 1, 0, 0, 0, 0, 0, 0, 0),
        (1, 0x19, SPARE + 1, 1, 0, 0, 1, fence, 0, 0, 0),
    ]
    expect_equal(elements, wanted, "the elements")


@case("QAIC-18", "QAIC-25")
async def fifos_wrap(t: Target) -> None:
    """Both FIFOs go round many times, even when the host is slow to drain responses."""
    user = await open_user(t)
    dbc = await user.idle_dbc(queue_size=3)
    buffers = [await user.sliced(dbc, TO_DEVICE, Slice(SPARE + at, 1)) for at in range(9)]
    for at, buffer in enumerate(buffers):
        buffer.mapping.data[0] = at + 1
        while True:
            try:
                await user.execute(dbc, buffer.handle)
                break
            except BlockingIOError:
                await t.sleep(10 * US)
    for buffer in buffers:
        await user.wait(dbc, buffer.handle)
    expect_equal(await user.peek(dbc, SPARE, 9), bytes(range(1, 10)), "card memory")


@case("QAIC-26", overrides={"qaic.poll_us": 200})
async def interrupt_mitigation(t: Target) -> None:
    """For ten polls after a response, the next is seen at a poll. After that, at once again."""
    user = await open_user(t)
    dbc = await user.idle_dbc()
    buffer = await user.sliced(dbc, TO_DEVICE, Slice())
    for pause, polled in ((0, False), (0, True), (1800 * US, True), (2000 * US, False)):
        await t.sleep(pause)
        start = t.machine.now
        await user.run(dbc, buffer)
        took = t.machine.now - start
        expect((took > 100 * US) == polled, f"polling to be {polled} after {pause // US} us")
