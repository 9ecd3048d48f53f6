"""Timeline sync objects, and through them the chains of fences that they hold."""

import errno

from accelemu.tools.conform.case import case, expect, expect_equal, expect_errno
from accelemu.tools.conform.client import FOR_SUBMIT, Client
from accelemu.tools.conform.target import Gate, Target
from accelemu.uapi.clock import SEC


async def _pending(t: Target, *points: int) -> tuple[Client, int, list[Gate]]:
    """A timeline with a pending fence at each point."""
    client = await t.syncobj_client()
    handle = await client.create_syncobj()
    gates = [await t.gate(client.sys) for _ in points]
    for gate, point in zip(gates, points, strict=True):
        await client.import_fence(gate.fd, handle, point)
    return client, handle, gates


@case("CHAIN-1", "SYNC-7", "INC-9")
async def points_complete_in_order(t: Target) -> None:
    """A point is reached only when every earlier one is, whatever order the fences signal in."""
    client, handle, gates = await _pending(t, 1, 2, 3)
    await gates[1].signal()
    expect_equal(await client.query(handle), 0, "the point")
    expect_equal(await client.query(handle, last_submitted=True), 3, "the last point submitted")
    async with t.blocked(lambda: client.wait([handle], [2], timeout=5 * SEC)) as wait:
        await gates[0].signal()
        await wait.woken()
    expect_equal(await client.query(handle), 2, "the point")
    await gates[2].signal()
    expect_equal(await client.query(handle), 3, "the point")


@case("CHAIN-1")
async def newest_point_waits_for_older(t: Target) -> None:
    """Signalling a later point from the host does not skip a pending one."""
    client, handle, [gate] = await _pending(t, 1)
    await client.signal(handle, 2)
    expect(not await client.is_signaled(handle, 2), "point 2 to wait for point 1")
    await gate.signal()
    expect(await client.is_signaled(handle, 2), "point 2 to be reached")


@case("CHAIN-2", "SYNC-3")
async def lookup_rounds_up(t: Target) -> None:
    """With points 2, 4 and 6, point 3 means 4, and point 7 does not exist."""
    client, handle, gates = await _pending(t, 2, 4, 6)
    await gates[0].signal()
    reached = [await client.is_signaled(handle, point) for point in range(1, 7)]
    expect_equal(reached, [True, True, False, False, False, False], "points 1 to 6")
    await gates[1].signal()
    reached = [await client.is_signaled(handle, point) for point in range(1, 7)]
    expect_equal(reached, [True, True, True, True, False, False], "points 1 to 6")
    with expect_errno(errno.EINVAL):
        await client.export_fence(handle, 7)


@case("CHAIN-3", "SYNC-3", "INC-9")
async def point_long_reached(t: Target) -> None:
    """A point that has left the chain still gives a signalled fence, not an empty object."""
    client, handle, gates = await _pending(t, 1, 2, 3)
    await gates[0].signal()
    await gates[1].signal()
    expect_equal(await client.status(await client.export_fence(handle, 1)), 1, "the status")
    expect_equal(len(await client.fences(await client.export_fence(handle))), 1, "the fence count")


@case("CHAIN-4", "SYNC-7")
async def out_of_order_point(t: Target) -> None:
    """A point below the newest is accepted, and makes the query fall back until it signals."""
    client = await t.syncobj_client()
    handle, gate = await client.create_syncobj(), await t.gate(client.sys)
    await client.signal(handle, 5)
    await client.import_fence(gate.fd, handle, 3)
    expect_equal(await client.query(handle), 0, "the point")
    expect_equal(await client.query(handle, last_submitted=True), 5, "the last point submitted")
    await gate.signal()
    expect_equal(await client.query(handle), 5, "the point")


@case("CHAIN-5")
async def point_hides_errors(t: Target) -> None:
    """A timeline point over a failed fence reads as success."""
    client = await t.syncobj_client()
    timeline = await t.sw_sync(client.sys)
    point = await client.export_fence(await client.import_fence(await timeline.fence(1), point=1))
    await timeline.client.close()
    expect_equal(await client.status(point), 1, "the status")


@case("SYNC-4")
async def transfer_waits_for_submit(t: Target) -> None:
    """With WAIT_FOR_SUBMIT a lookup blocks until the point has a fence, signalled or not."""
    client = await t.syncobj_client()
    source, target = await client.create_syncobj(), await client.create_syncobj()
    async with t.blocked(lambda: client.transfer(source, 2, target, 0, FOR_SUBMIT)) as transfer:
        await client.signal(source, 1)
        await t.expect_blocked(transfer)
        await client.import_fence((await t.gate(client.sys)).fd, source, 2)
        await transfer.woken()
    expect(not await client.is_signaled(target), "the pending fence to have been transferred")


@case("SYNC-4")
async def transfer_gives_up(t: Target) -> None:
    """That wait ends with ETIME after 5 s."""
    client = await t.syncobj_client()
    handle, start = await client.create_syncobj(), client.sys.clock.now
    with expect_errno(errno.ETIME):
        await client.transfer(handle, 1, handle, 0, FOR_SUBMIT)
    expect(4.9 * SEC < client.sys.clock.now - start < 6 * SEC, "a wait of 5 s")


@case("SYNC-1", "SYNC-7")
async def travels_with_its_fence(t: Target) -> None:
    """Passed through a sync file, a timeline can be queried and extended apart from its source."""
    client, handle, [gate] = await _pending(t, 4)
    copy = await client.import_fence(await client.export_fence(handle))
    await client.signal(copy, 9)
    await client.import_fence((await t.gate(client.sys)).fd, handle, 6)
    await gate.signal()
    expect_equal([await client.query(handle), await client.query(copy)], [4, 9], "the points")
    expect(await client.is_signaled(copy, 6), "the copy not to wait for the source's point 6")
