"""Sync files, and through them arrays and merging."""

import errno

from accelemu.tools.conform.case import case, expect, expect_equal, expect_errno
from accelemu.tools.conform.target import Target
from accelemu.uapi import abi
from accelemu.uapi.clock import MS


@case("SYNC-8", "FENCE-4")
async def polls_readable_once_signalled(t: Target) -> None:
    """A sync file is readable, with status 1, from its fence's signal on."""
    client = await t.client()
    gate = await t.gate(client.sys)
    expect_equal(await client.status(gate.fd), 0, "the status")
    async with t.blocked(lambda: client.ready(gate.fd, timeout_ms=5000)) as poll:
        await gate.signal()
        expect(await poll.woken(), "POLLIN")
    expect_equal(await client.status(gate.fd), 1, "the status")


@case("ARRAY-1")
async def merge_waits_for_all(t: Target) -> None:
    """A merged file signals when its last member does."""
    client = await t.client()
    first, second = await t.gate(client.sys), await t.gate(client.sys)
    merged = await client.merge(first.fd, second.fd)
    await second.signal()
    expect(not await client.ready(merged), "the merge to wait for its other member")
    await first.signal()
    expect(await client.ready(merged), "the merge to have signalled")


@case("ARRAY-2", "FENCE-4")
async def merge_takes_first_error(t: Target) -> None:
    """An array fails if a member does, but not before the rest have signalled."""
    client = await t.client()
    timeline, gate = await t.sw_sync(client.sys), await t.gate(client.sys)
    merged = await client.merge(await timeline.fence(1), gate.fd)
    await client.ready(merged)  # Linux notes members' errors only once someone is waiting.
    await timeline.client.close()
    expect_equal(await client.status(merged), 0, "the status with a member still pending")
    await gate.signal()
    await t.sleep(MS)
    expect_equal(await client.status(merged), -errno.ENOENT, "the status")


@case("ARRAY-3", "ARRAY-4")
async def merge_flattens(t: Target) -> None:
    """Merging merges gives plain fences, without repeats and without those that have signalled."""
    client = await t.client()
    a, b, c, d = [await t.gate(client.sys) for _ in range(4)]
    left = await client.merge(await client.merge(a.fd, b.fd), d.fd)
    right = await client.merge(b.fd, c.fd)
    await d.signal()
    expect_equal(len(await client.fences(await client.merge(left, right))), 3, "the fence count")
    expect_equal(len(await client.fences(left)), 3, "an earlier merge's fence count")


@case("ARRAY-4", "ARRAY-5", "FENCE-2")
async def merge_keeps_latest_of_a_context(t: Target) -> None:
    """Of two fences of one context, the later stands for both."""
    timeline = await t.sw_sync(t.process())
    client, fences = timeline.client, [await timeline.fence(1), await timeline.fence(2)]
    merges = [await client.merge(*fences), await client.merge(*reversed(fences))]
    await timeline.advance()
    for merged in merges:
        expect_equal([info.status for info in await client.fences(merged)], [0], "the statuses")


@case("ARRAY-5", "FENCE-14")
async def merge_of_signalled_is_a_stub(t: Target) -> None:
    """With nothing pending, a merge is one signalled fence with the latest timestamp."""
    client = await t.client()
    gates = [await t.gate(client.sys) for _ in range(2)]
    for gate in gates:
        await gate.signal()
        await t.sleep(MS)
    [stub] = await client.fences(await client.merge(gates[1].fd, gates[0].fd))
    [latest] = await client.fences(gates[1].fd)
    expect_equal((stub.status, stub.timestamp_ns), (1, latest.timestamp_ns), "status and time")


@case("IOCTL-1", "IOCTL-6")
async def refuses_bad_arguments(t: Target) -> None:
    """Padding, flags, the other descriptor, the room and the exact request are all checked."""
    client = await t.client()
    first, second = (await t.gate(client.sys)).fd, (await t.gate(client.sys)).fd
    for field in ("flags", "pad"):
        with expect_errno(errno.EINVAL):
            await client.call(abi.SYNC_IOC_MERGE, first, fd2=second, **{field: 1})
    with expect_errno(errno.ENOENT):
        await client.merge(first, client.fd)
    with expect_errno(errno.EINVAL):
        await client.call(abi.SYNC_IOC_FILE_INFO, await client.merge(first, second), num_fences=1)
    with expect_errno(errno.ENOTTY):
        await client.sys.ioctl(first, abi.SYNC_IOC_FILE_INFO + (8 << 16), bytearray(64))
