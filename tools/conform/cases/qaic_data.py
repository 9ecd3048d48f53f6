"""The Cloud AI 100's data path: buffers, their slices, and executing and waiting for them."""

import errno

import numpy as np

from accelemu.tools.conform.case import case, expect, expect_equal, expect_errno
from accelemu.tools.conform.cases._qaic import (
    DATA_BYTES,
    PAGE,
    SMALL_SEGMENTS,
    SPARE,
    open_user,
)
from accelemu.tools.conform.target import Target
from accelemu.uapi import abi
from accelemu.uapi.clock import MS
from accelemu.uapi.qaic import FROM_DEVICE, TO_DEVICE, SemaphoreOp
from accelemu.umd.qaic.card import Slice
from accelemu.umd.qaic.image import CONSTANTS, DATA


@case("QAIC-13")
async def buffers_are_zeroed_pages(t: Target) -> None:
    """A size rounds up to a page. CREATE_BO checks its pad, and MMAP_BO does not."""
    user = await open_user(t)
    for fields in ({"size": 0}, {"size": 1, "pad": 1}):
        with expect_errno(errno.EINVAL):
            await user.call(abi.DRM_IOCTL_QAIC_CREATE_BO, **fields)
    handle = (await user.call(abi.DRM_IOCTL_QAIC_CREATE_BO, size=1)).handle
    offset = (await user.call(abi.DRM_IOCTL_QAIC_MMAP_BO, handle=handle, pad=1)).offset
    mapping = await user.process.mmap(user.fd, PAGE, offset)
    expect_equal(mapping.data.tobytes(), bytes(PAGE), "a new buffer")
    with expect_errno(errno.EINVAL):
        await user.process.mmap(user.fd, 2 * PAGE, offset)


@case("QAIC-13")
async def unknown_handles(t: Target) -> None:
    """Every call that takes a buffer gives ENOENT for a handle that is none."""
    user = await open_user(t)
    dbc = await user.idle_dbc()
    for call in (
        lambda: user.call(abi.DRM_IOCTL_QAIC_MMAP_BO, handle=9),
        lambda: user.attach(9, dbc, TO_DEVICE, [Slice()]),
        lambda: user.execute(dbc, 9),
        lambda: user.execute_part(dbc, 9, 0),
        lambda: user.wait(dbc, 9),
        lambda: user.stats(dbc, 9),
        lambda: user.detach(9),
    ):
        with expect_errno(errno.ENOENT):
            await call()


@case("QAIC-14")
async def attach_checks_its_header(t: Target) -> None:
    """Slices may reach the rounded size, whatever `size` says, and a buffer is sliced once."""
    user = await open_user(t)
    good = {"dbc_id": await user.idle_dbc(), "handle": (await user.create_buffer(1)).handle}
    for header in ({"count": 0}, {"dir": 0}, {"dir": 3}, {"dbc_id": 16}, {"dbc_id": 15}):
        with expect_errno(errno.EINVAL):
            await user.attach_raw([Slice().entry()], **good | header)
    for bad in (Slice(size=PAGE + 1), Slice(size=1, offset=PAGE), Slice(size=2, offset=2**64 - 1)):
        with expect_errno(errno.EINVAL):
            await user.attach_raw([bad.entry()], **good)
    with expect_errno(errno.EINVAL):
        await user.attach_raw(0, **good)
    with expect_errno(errno.EFAULT):
        await user.attach_raw(PAGE, **good)
    await user.attach_raw([Slice(size=PAGE).entry()], **good, size=1)
    with expect_errno(errno.EINVAL):
        await user.attach_raw([Slice().entry()], **good)


@case("QAIC-15")
async def attach_checks_each_slice(t: Target) -> None:
    """Doorbells and semaphores are accepted up to their limits, and no further."""
    user = await open_user(t)
    good = {"dbc_id": await user.idle_dbc(), "handle": (await user.create_buffer(1)).handle}
    most = {"val": 4095, "index": 31, "presync": 1, "cmd": 6, "flags": 3, "pad": 0}
    bad: list[dict[str, object]] = [
        {"db_len": 4},
        {"db_len": 64},
        {"db_len": 16, "db_addr": 1},
        {"db_len": 32, "db_addr": 2},
        {"sem0": {"presync": 1}, "sem3": {"presync": 1}},
    ]
    bad += [{f"sem{at % 4}": {name: most[name] + 1}} for at, name in enumerate(most)]
    for fields in bad:
        with expect_errno(errno.EINVAL):
            await user.attach_raw([Slice().entry(), abi.qaic_attach_slice_entry(**fields)], **good)
    await user.attach_raw([abi.qaic_attach_slice_entry(sem2=most, db_len=8, db_addr=1)], **good)


@case("QAIC-16", "QAIC-18", overrides=SMALL_SEGMENTS)
async def a_buffer_must_fit_the_fifo(t: Target) -> None:
    """Each host segment takes an element. Over `queue_size` cannot attach, nor that many run."""
    user = await open_user(t)
    dbc = await user.idle_dbc(queue_size=4)
    buffer = await user.create_buffer(5 * PAGE)
    with expect_errno(errno.ENOSPC):
        await user.attach(buffer.handle, dbc, TO_DEVICE, [Slice(SPARE, 4 * PAGE, offset=1)])
    await user.attach(buffer.handle, dbc, TO_DEVICE, [Slice(SPARE, 4 * PAGE)])
    with expect_errno(errno.EAGAIN):
        await user.execute(dbc, buffer.handle)
    await user.execute_part(dbc, buffer.handle, 3 * PAGE)
    await user.wait(dbc, buffer.handle)


@case("QAIC-16")
async def an_empty_slice_still_signals(t: Target) -> None:
    """A slice of size 0 moves nothing, but does its semaphores and its doorbell."""
    user = await open_user(t)
    dbc = await user.idle_dbc()
    give = SemaphoreOp(abi.QAIC_SEM_INIT, 4, 9)
    empty = await user.sliced(dbc, TO_DEVICE, Slice(SPARE, semaphores=[give], doorbell=SPARE + 4))
    empty.mapping.data[:] = 0xFF
    await user.run(dbc, empty)
    take = SemaphoreOp(abi.QAIC_SEM_WAIT_EQUAL, 4, 9, presync=1)
    seen = await user.sliced(dbc, FROM_DEVICE, Slice(SPARE, 8, semaphores=[take]))
    await user.run(dbc, seen)
    expect_equal(seen.mapping.data[:8].tolist(), [0, 0, 0, 0, 1, 0, 0, 0], "card memory")


@case("QAIC-17")
async def execute_checks_its_buffers(t: Target) -> None:
    """It does not block, ignores `dir`, and refuses a buffer that is unsliced or still queued."""
    user = await open_user(t)
    echo = await user.echo(seconds=0.01)
    source, result = echo.source.handle, echo.result.handle
    unsliced = (await user.create_buffer(PAGE)).handle
    for dbc, handles in ((echo.dbc, []), (16, [source]), (echo.dbc, [unsliced])):
        with expect_errno(errno.EINVAL):
            await user.execute(dbc, *handles)
    with expect_errno(errno.EINVAL):
        await user.execute(echo.dbc, source, source)
    echo.source.mapping.data[:], start = 3, t.machine.now
    entries = [abi.qaic_execute_entry(handle=handle, dir=7) for handle in (source, result)]
    header = {"count": 2, "dbc_id": echo.dbc}
    await user.call(abi.DRM_IOCTL_QAIC_EXECUTE_BO, hdr=header, data=entries)
    expect(t.machine.now - start < MS, "EXECUTE_BO to return before the run ends")
    with expect_errno(errno.EINVAL):
        await user.execute(echo.dbc, result)
    await echo.wait()
    expect_equal(echo.result.mapping.data[0], 3, "what came back")


@case("QAIC-18")
async def a_full_fifo_takes_nothing(t: Target) -> None:
    """A FIFO of 4 holds 3, and a call that does not fit queues none of its buffers."""
    user = await open_user(t)
    dbc = await user.idle_dbc(queue_size=4)
    await user.stuck(dbc)
    handles = [(await user.sliced(dbc, TO_DEVICE, Slice())).handle for _ in range(3)]
    with expect_errno(errno.EAGAIN):
        await user.execute(dbc, *handles)
    await user.execute(dbc, *handles[:2])
    with expect_errno(errno.EAGAIN):
        await user.execute(dbc, handles[2])


@case("QAIC-19", overrides=SMALL_SEGMENTS)
async def partial_execute(t: Target) -> None:
    """Only the first `resize` bytes move, and every slice still rings its doorbell."""
    user = await open_user(t)
    bells = SPARE + 4 * PAGE
    for resize in (0, 10, PAGE + 1, 3 * PAGE, 3 * PAGE + 5, 4 * PAGE):
        dbc = await user.idle_dbc()
        first = Slice(SPARE, 3 * PAGE, doorbell=bells)
        second = Slice(SPARE + 3 * PAGE, PAGE, offset=3 * PAGE, doorbell=bells + 4)
        buffer = await user.sliced(dbc, TO_DEVICE, first, second, size=4 * PAGE)
        buffer.mapping.data[:] = 0xEE
        with expect_errno(errno.EINVAL):
            await user.execute_part(dbc, buffer.handle, 4 * PAGE + 1)
        await user.execute_part(dbc, buffer.handle, resize)
        await user.wait(dbc, buffer.handle)
        wanted = (b"\xee" * resize).ljust(4 * PAGE, b"\0") + b"\1\0\0\0" * 2
        expect(await user.peek(dbc, SPARE, len(wanted)) == wanted, f"{resize} bytes and 2 bells")
        await user.deactivate(dbc)


@case("QAIC-20")
async def done_means_every_slice(t: Target) -> None:
    """A buffer is not done while one of its slices is unanswered."""
    user = await open_user(t)
    dbc = await user.idle_dbc()
    blocked = Slice(semaphores=[SemaphoreOp(abi.QAIC_SEM_WAIT_GT_0, 1, presync=1)])
    with expect_errno(errno.ETIMEDOUT):
        await user.run(dbc, await user.sliced(dbc, TO_DEVICE, Slice(), blocked), 10)


@case("QAIC-20")
async def a_failed_transfer_is_only_logged(t: Target) -> None:
    """A transfer outside the workload's data moves nothing, and the wait still returns 0."""
    user = await open_user(t)
    dbc = await user.idle_dbc()
    for count, address in enumerate((0, CONSTANTS, DATA + DATA_BYTES - 1), 1):
        buffer = await user.sliced(dbc, FROM_DEVICE, Slice(address, 2))
        buffer.mapping.data[:] = 0xFF
        await user.run(dbc, buffer)
        expect(np.all(buffer.mapping.data == 0xFF), "the buffer to be untouched")
        logged = sum("failed with status" in line for line in t.machine.dmesg())
        expect_equal(logged, count, "the number of failures logged")


@case("QAIC-21")
async def wait_timeouts(t: Target) -> None:
    """Timeout 0 is 5 s, expiry leaves the buffer queued, and one never executed is done."""
    user = await open_user(t)
    dbc = await user.idle_dbc()
    await user.wait(dbc, (await user.create_buffer(PAGE)).handle)
    handle = await user.stuck(dbc)
    for timeout, expected in ((7, 7), (0, 5000)):
        start = t.machine.now
        with expect_errno(errno.ETIMEDOUT):
            await user.wait(dbc, handle, timeout)
        expect_equal((t.machine.now - start) // MS, expected, "the milliseconds waited")
    with expect_errno(errno.EINVAL):
        await user.execute(dbc, handle)
    for fields in ({"dbc_id": dbc, "pad": 1}, {"dbc_id": 16}):
        with expect_errno(errno.EINVAL):
            await user.call(abi.DRM_IOCTL_QAIC_WAIT_BO, handle=handle, **fields)


@case("QAIC-22")
async def detach(t: Target) -> None:
    """A sliced buffer that is not queued can be detached, and sliced for another DBC."""
    user = await open_user(t)
    echo, other = await user.echo(seconds=0.01), await user.idle_dbc()
    handle = echo.result.handle
    await echo.start()
    with expect_errno(errno.EBUSY):
        await user.detach(handle)
    await echo.wait()
    with expect_errno(errno.EINVAL):
        await user.detach(handle, pad=1)
    stranger = await open_user(t, user.process)
    shared = await stranger.client.import_buffer(await user.client.export_buffer(handle))
    with expect_errno(errno.EINVAL):
        await stranger.detach(shared)
    await user.detach(handle)
    with expect_errno(errno.EINVAL):
        await user.detach(handle)
    await user.attach(handle, other, TO_DEVICE, [Slice(SPARE, PAGE)])
    await user.run(other, echo.result)
    expect_equal(await user.peek(other, SPARE, 2), b"\1\1", "what reached the other workload")


@case("QAIC-23")
async def perf_stats(t: Target) -> None:
    """They describe a buffer's latest run, whose device latency is 0 until it completes."""
    user = await open_user(t)
    echo, other = await user.echo(seconds=0.01), await user.idle_dbc()
    handle = echo.result.handle
    for dbc, bad in ((other, handle), (echo.dbc, (await user.create_buffer(1)).handle)):
        with expect_errno(errno.EINVAL):
            await user.stats(dbc, bad)
    for _ in range(2):
        await echo.start()
        stats = await user.stats(echo.dbc, handle)
        seen = (stats.queue_level_before, stats.num_queue_element, stats.device_latency_us)
        expect_equal(seen, (1, 1, 0), "level, elements and latency while it is queued")
        await echo.wait()
        latency = (await user.stats(echo.dbc, handle)).device_latency_us
        expect(10_000 <= latency < 10_500, f"the run's 10 ms as its latency, not {latency} us")


@case("QAIC-11", "QAIC-14")
async def slices_keep_a_buffer_alive(t: Target) -> None:
    """An imported buffer can be sliced, and closing a queued one's handle harms nothing."""
    user = await open_user(t)
    echo, vgem = await user.echo(seconds=0.01), await t.vgem(user.process)
    foreign = await vgem.create_buffer()
    view = await user.process.mmap(vgem.fd, PAGE, foreign.offset)
    handle = await user.client.import_buffer(await vgem.export_buffer(foreign.handle))
    await user.attach(handle, echo.dbc, FROM_DEVICE, [Slice(DATA + 2 * PAGE, PAGE)])
    await echo.start(6)
    await user.execute(echo.dbc, handle)
    await user.call(abi.DRM_IOCTL_GEM_CLOSE, handle=handle)
    await t.sleep(20 * MS)
    expect_equal(set(view.data.tolist()), {6}, "what reached the other device's buffer")
