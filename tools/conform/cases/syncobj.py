"""Binary sync objects: the slot, the host's waits, and sharing by descriptor."""

import errno
import functools
import itertools
import os

from accelemu.tools.conform.case import case, expect, expect_equal, expect_errno
from accelemu.tools.conform.client import ALL, AVAILABLE, FOR_SUBMIT
from accelemu.tools.conform.target import Target
from accelemu.uapi import abi
from accelemu.uapi.clock import MS, SEC


@case("SYNC-1")
async def signal_and_reset(t: Target) -> None:
    """An object holds a fence or nothing, and signal and reset replace what it holds."""
    client = await t.syncobj_client()
    handle = await client.create_syncobj()
    await client.signal(handle)
    expect(await client.is_signaled(handle), "a signalled object")
    await client.import_fence((await t.gate(client.sys)).fd, handle)
    expect(not await client.is_signaled(handle), "the pending fence to replace the signalled one")
    await client.reset(handle)
    with expect_errno(errno.EINVAL):
        await client.wait([handle])


@case("SYNC-2")
async def export_is_a_snapshot(t: Target) -> None:
    """A sync file keeps the fence that it was made from, whatever becomes of the object."""
    client = await t.syncobj_client()
    gate = await t.gate(client.sys)
    handle = await client.import_fence(gate.fd)
    exported = await client.export_fence(handle)
    await client.signal(handle)
    await client.destroy_syncobj(handle)
    expect_equal(await client.status(exported), 0, "the status")
    await gate.signal()
    expect_equal(await client.status(exported), 1, "the status")


@case("SYNC-2")
async def wait_keeps_its_fence(t: Target) -> None:
    """A blocked wait stays with the fence that it found: signalling the object does not end it."""
    client = await t.syncobj_client()
    gate = await t.gate(client.sys)
    handle = await client.import_fence(gate.fd)
    async with t.blocked(lambda: client.wait([handle], timeout=5 * SEC)) as wait:
        await client.signal(handle)
        await t.expect_blocked(wait)
        await gate.signal()
        expect_equal(await wait.woken(), 0)


@case("SYNC-5")
async def wait_on_empty(t: Target) -> None:
    """Waiting on an object with no fence is EINVAL, even beside one that has signalled."""
    client = await t.syncobj_client()
    handles = [await client.create_syncobj(signaled=True), await client.create_syncobj()]
    with expect_errno(errno.EINVAL):
        await client.wait(handles)
    with expect_errno(errno.ETIME):
        await client.wait(handles, flags=ALL | FOR_SUBMIT)


@case("SYNC-5")
async def wait_for_submit(t: Target) -> None:
    """WAIT_FOR_SUBMIT waits for a fence to appear and signal, WAIT_AVAILABLE only to appear."""
    client = await t.syncobj_client()
    gate, handle = await t.gate(client.sys), await client.create_syncobj()
    async with (
        t.blocked(lambda: client.wait([handle], flags=FOR_SUBMIT, timeout=5 * SEC)) as signaled,
        t.blocked(lambda: client.wait([handle], [0], flags=AVAILABLE, timeout=5 * SEC)) as appeared,
    ):
        await client.import_fence(gate.fd, handle)
        await appeared.woken()
        await t.expect_blocked(signaled)
        await gate.signal()
        await signaled.woken()


@case("SYNC-2", "SYNC-5")
async def wait_keeps_the_first_fence(t: Target) -> None:
    """A blocked wait keeps the fence that it found, or that came first, through any replacement."""
    client = await t.syncobj_client()
    for point, flags in itertools.product((0, 1), (0, FOR_SUBMIT)):
        first, later = await t.gate(client.sys), await t.gate(client.sys)
        handle = await client.create_syncobj()
        if not flags:
            await client.import_fence(first.fd, handle, point)
        wait = functools.partial(client.wait, [handle], [point], flags=flags, timeout=5 * SEC)
        async with t.blocked(wait) as waiter:
            if flags:
                await client.import_fence(first.fd, handle, point)
            await client.reset(handle)
            await client.import_fence(later.fd, handle, point)
            await later.signal()
            await t.expect_blocked(waiter)
            await first.signal()
            await waiter.woken()


@case("SYNC-6", "FENCE-8")
async def wait_any_and_all(t: Target) -> None:
    """A wait reports the lowest signalled index, and with WAIT_ALL needs every one."""
    client = await t.syncobj_client()
    gates = [await t.gate(client.sys) for _ in range(3)]
    handles = [await client.import_fence(gate.fd) for gate in gates]
    async with (
        t.blocked(lambda: client.wait(handles, timeout=5 * SEC)) as any_of,
        t.blocked(lambda: client.wait(handles, flags=ALL, timeout=5 * SEC)) as all_of,
    ):
        await gates[2].signal()
        expect_equal(await any_of.woken(), 2, "first_signaled")
        await gates[1].signal()
        expect_equal(await client.wait(handles), 1, "first_signaled")
        await t.expect_blocked(all_of)
        await gates[0].signal()
        await all_of.woken()


@case("SYNC-6", "FENCE-7", "IOCTL-3")
async def timeout_is_absolute(t: Target) -> None:
    """A wait ends with ETIME at its absolute time, and a wait for nothing succeeds."""
    client = await t.syncobj_client()
    handle = await client.import_fence((await t.gate(client.sys)).fd)
    await t.sleep(200 * MS)
    start = client.sys.clock.now
    with expect_errno(errno.ETIME):
        await client.wait([handle], timeout=20 * MS)
    expect(19.9 * MS <= client.sys.clock.now - start < 200 * MS, "a wait of 20 ms")
    await client.wait([])


@case("FENCE-6", "SYNC-8")
async def failed_fence_ends_a_wait(t: Target) -> None:
    """A wait on a failed fence succeeds. Only a sync file shows the error."""
    client = await t.syncobj_client()
    timeline = await t.sw_sync(client.sys)
    handle = await client.import_fence(await timeline.fence(1))
    await timeline.client.close()
    expect(await client.is_signaled(handle), "the wait to succeed")
    expect_equal(await client.status(await client.export_fence(handle)), -errno.ENOENT, "status")


@case("IOCTL-4")
async def shared_by_descriptor(t: Target) -> None:
    """A descriptor gives another process the same slot, which outlives its creator's file."""
    first, second = await t.syncobj_client(), await t.syncobj_client()
    handle = await first.create_syncobj()
    fd = (await first.call(abi.DRM_IOCTL_SYNCOBJ_HANDLE_TO_FD, handle=handle)).fd
    fd = await t.send_fd(fd, first.sys, second.sys)
    theirs = (await second.call(abi.DRM_IOCTL_SYNCOBJ_FD_TO_HANDLE, fd=fd)).handle
    await first.signal(handle, 7)
    await first.close()
    await second.sys.close(fd)
    expect_equal(await second.query(theirs), 7, "the point")


@case("SYNC-5")
async def eventfd(t: Target) -> None:
    """An eventfd counts once for each request: when the point signals, or when it appears."""
    client = await t.syncobj_client()
    gate, handle = await t.gate(client.sys), await client.create_syncobj()
    event = await client.sys.eventfd(0, os.O_NONBLOCK)
    for flags in (0, 0, AVAILABLE):
        await client.call(
            abi.DRM_IOCTL_SYNCOBJ_EVENTFD, handle=handle, point=2, fd=event, flags=flags
        )
    await client.signal(handle, 1)
    with expect_errno(errno.EAGAIN):
        await client.sys.read(event, 8)
    await client.import_fence(gate.fd, handle, 2)
    expect_equal(int.from_bytes(await client.sys.read(event, 8), "little"), 1, "the count")
    await client.destroy_syncobj(handle)
    async with t.blocked(lambda: client.ready(event, timeout_ms=5000)) as poll:
        await gate.signal()
        expect(await poll.woken(), "the eventfd to be readable")
    expect_equal(int.from_bytes(await client.sys.read(event, 8), "little"), 2, "the count")
