"""Plain fences, as /dev/sw_sync makes them and sync files show them."""

import errno

from accelemu.tools.conform.case import case, expect, expect_equal, expect_errno
from accelemu.tools.conform.client import DEADLINE, Client, text
from accelemu.tools.conform.target import Target
from accelemu.uapi import abi
from accelemu.uapi.clock import MS, NS


@case("FENCE-2", "FENCE-4")
async def signals_in_order(t: Target) -> None:
    """A timeline signals the fences that it has reached, and no later one."""
    timeline = await t.sw_sync(t.process())
    fences = [await timeline.fence(value) for value in (3, 0, 1, 2)]
    expect_equal([await timeline.client.status(fd) for fd in fences], [0, 1, 0, 0], "status")
    await timeline.advance(2)
    expect_equal([await timeline.client.status(fd) for fd in fences], [0, 1, 1, 1], "status")


@case("FENCE-1", "SYNC-8")
async def timestamp_is_set_once(t: Target) -> None:
    """The timestamp is 0 while pending, then the time of the signal for good."""
    timeline = await t.sw_sync(t.process())
    client, fence = timeline.client, await timeline.fence(1)
    expect_equal((await client.fences(fence))[0].timestamp_ns, 0, "a pending fence's timestamp")
    before = client.sys.clock.now // NS
    await timeline.advance()
    after = client.sys.clock.now // NS
    await t.sleep(MS)
    await timeline.advance()
    await client.close()
    [info] = await client.fences(fence)
    expect(before <= info.timestamp_ns <= after, "the time of the first signal")
    expect_equal(info.status, 1, "the status after the timeline has closed")


@case("FENCE-3")
async def seqnos_wrap(t: Target) -> None:
    """Seqnos compare as wrapping 32-bit numbers: 1 comes after 0xffffffff."""
    timeline = await t.sw_sync(t.process())
    for _ in range(2):
        await timeline.advance(0x7FFFFFFF)
    earlier, later = await timeline.fence(0xFFFFFFFF), await timeline.fence(1)
    merged = await timeline.client.merge(earlier, later)
    await timeline.advance()
    statuses = [await timeline.client.status(fd) for fd in (earlier, later, merged)]
    expect_equal(statuses, [1, 0, 0], "the status of 0xffffffff, 1 and their merge")
    await timeline.advance(2)
    expect_equal(await timeline.client.status(merged), 1, "the status after the wrap")


@case("FENCE-4", "FENCE-6", "FENCE-17")
async def close_fails_pending_fences(t: Target) -> None:
    """Closing a timeline ends its fences with ENOENT, and a wait for one of them succeeds."""
    timeline = await t.sw_sync(t.process())
    client, fence = timeline.client, await timeline.fence(1)
    async with t.blocked(lambda: client.ready(fence, timeout_ms=5000)) as poll:
        await client.close()
        expect(await poll.woken(), "the sync file to be readable")
    expect_equal(await client.status(fence), -errno.ENOENT, "the status")


@case("FENCE-13")
async def names(t: Target) -> None:
    """A fence names its driver until it signals. From then on it may outlive it."""
    timeline = await t.sw_sync(t.process())
    fence = await timeline.fence(1)
    expect_equal(text((await timeline.client.fences(fence))[0].driver_name), "sw_sync")
    await timeline.advance()
    [info] = await timeline.client.fences(fence)
    t.emulated(timeline.client.sys)  # Older kernels keep the names.
    expect_equal(text(info.driver_name), "detached-driver")
    expect_equal(text(info.obj_name), "signaled-timeline")


async def _deadline(client: Client, fence: int) -> int:
    return int((await client.call(abi.SW_SYNC_GET_DEADLINE, fence_fd=fence)).deadline_ns)


@case("FENCE-15")
async def soonest_deadline_wins(t: Target) -> None:
    """A fence keeps the soonest deadline, and takes none once it has signalled."""
    timeline = await t.sw_sync(t.process())
    client, pending, done = timeline.client, await timeline.fence(1), await timeline.fence(0)
    for deadline in (500, 300, 400):
        for fence in (pending, done):
            await client.call(abi.SYNC_IOC_SET_DEADLINE, fence, deadline_ns=deadline)
    expect_equal(await _deadline(client, pending), 300, "the deadline")
    with expect_errno(errno.ENOENT):
        await _deadline(client, done)


@case("FENCE-16")
async def containers_pass_deadlines_on(t: Target) -> None:
    """A wait's deadline reaches every fence behind a timeline point, inside arrays too."""
    client = await t.syncobj_client()
    timelines = [await t.sw_sync(client.sys) for _ in range(3)]
    fences = [await timeline.fence(1) for timeline in timelines]
    handle = await client.import_fence(await client.merge(*fences[:2]), point=1)
    await client.import_fence(fences[2], handle, 2)
    with expect_errno(errno.ETIME):
        await client.wait([handle], [2], flags=DEADLINE, deadline_ns=777)
    expect_equal([await _deadline(timelines[0].client, fd) for fd in fences], [777] * 3)
