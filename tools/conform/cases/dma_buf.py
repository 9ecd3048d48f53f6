"""Implicit sync: the fences that a dma-buf carries, and who must wait for which."""

import errno
import select

from accelemu.tools.conform.case import case, expect, expect_equal, expect_errno
from accelemu.tools.conform.client import END, READ, WRITE
from accelemu.tools.conform.target import Target
from accelemu.uapi import abi
from accelemu.uapi.clock import SEC

_BOTH = select.POLLIN | select.POLLOUT


@case("RESV-1", "RESV-2", "RESV-9")
async def readers_overlap(t: Target) -> None:
    """A new reader waits for writers only, and a new writer for readers too."""
    client = await t.client()
    dma_buf = await client.create_dma_buf()
    writer, reader = await t.gate(client.sys), await t.gate(client.sys)
    await client.add_implicit_fence(dma_buf, writer.fd, WRITE)
    await client.add_implicit_fence(dma_buf, reader.fd, READ)
    waits = [await client.implicit_fence(dma_buf, flags) for flags in (READ, WRITE)]
    expect_equal([await client.status(fd) for fd in waits], [0, 0], "a reader's and a writer's")
    await writer.signal()
    expect_equal([await client.status(fd) for fd in waits], [1, 0], "a reader's and a writer's")
    await reader.signal()
    expect_equal([await client.status(fd) for fd in waits], [1, 1], "a reader's and a writer's")


@case("RESV-7")
async def poll(t: Target) -> None:
    """A dma-buf is readable once its writers have finished, and writable once all have."""
    client = await t.client()
    dma_buf = await client.create_dma_buf()
    expect_equal(await client.ready(dma_buf, _BOTH), _BOTH, "an idle buffer's events")
    writer, reader = await t.gate(client.sys), await t.gate(client.sys)
    await client.add_implicit_fence(dma_buf, writer.fd, WRITE)
    await client.add_implicit_fence(dma_buf, reader.fd, READ)
    async with t.blocked(lambda: client.ready(dma_buf, _BOTH, 5000)) as polled:
        await writer.signal()
        expect_equal(await polled.woken(), select.POLLIN, "the events")
    await reader.signal()
    expect_equal(await client.ready(dma_buf, _BOTH), _BOTH, "the events")


@case("RESV-7", "RESV-2")
async def cpu_access_waits(t: Target) -> None:
    """Starting CPU access waits as a job would, and ending it never waits."""
    client = await t.client()
    dma_buf, reader = await client.create_dma_buf(), await t.gate(client.sys)
    await client.add_implicit_fence(dma_buf, reader.fd, READ)
    await client.sync(dma_buf, READ)
    await client.sync(dma_buf, WRITE | END)
    async with t.blocked(lambda: client.sync(dma_buf, WRITE)) as sync:
        await reader.signal()
        await sync.woken()


@case("RESV-6")
async def read_never_displaces_write(t: Target) -> None:
    """A fence replaces its context's earlier one, unless that would lose a pending write."""
    client = await t.client()
    dma_buf, timeline = await client.create_dma_buf(), await t.sw_sync(client.sys)
    for value, flags in ((1, READ), (2, WRITE), (3, READ)):
        await client.add_implicit_fence(dma_buf, await timeline.fence(value), flags)
    everything = await client.implicit_fence(dma_buf, WRITE)
    expect_equal(len(await client.fences(everything)), 2, "the fence count")
    await timeline.advance()
    expect(not await client.ready(dma_buf), "the write to be pending still")
    await timeline.advance()
    expect_equal(await client.ready(dma_buf, _BOTH), select.POLLIN, "the events")


@case("RESV-9", "ARRAY-3")
async def import_flattens_and_export_snapshots(t: Target) -> None:
    """Each part of an imported fence is recorded, and an export misses what is added later."""
    client = await t.client()
    dma_buf = await client.create_dma_buf()
    a, b, later = [await t.gate(client.sys) for _ in range(3)]
    await client.add_implicit_fence(dma_buf, await client.merge(a.fd, b.fd), WRITE)
    await a.signal()
    snapshot = await client.implicit_fence(dma_buf, READ)
    await client.add_implicit_fence(dma_buf, later.fd, WRITE)
    expect_equal([info.status for info in await client.fences(snapshot)], [0], "the statuses")
    await b.signal()
    expect_equal(await client.status(snapshot), 1, "the snapshot's status")


@case("RESV-2")
async def fences_cross_devices(t: Target) -> None:
    """A fence that another device attaches to its import is on the exporter's buffer too."""
    client = await t.client()
    vgem, dma_buf = await t.vgem(client.sys), await client.create_dma_buf()
    handle = await vgem.import_buffer(dma_buf)
    fence = (await vgem.call(abi.DRM_IOCTL_VGEM_FENCE_ATTACH, handle=handle, flags=1)).out_fence
    expect(not await client.ready(dma_buf), "the buffer to be busy")
    with expect_errno(errno.EBUSY):
        await vgem.call(abi.DRM_IOCTL_VGEM_FENCE_ATTACH, handle=handle)
    await vgem.call(abi.DRM_IOCTL_VGEM_FENCE_SIGNAL, fence=fence)
    expect(await client.ready(dma_buf), "the buffer to be idle")


@case("FENCE-17", "FENCE-19")
async def forgotten_vgem_fence_expires(t: Target) -> None:
    """A vgem fence that userspace never signals does so by itself after 10 s."""
    client = await t.driver_client("vgem")
    handle = (await client.create_buffer()).handle
    dma_buf, start = await client.export_buffer(handle), client.sys.clock.now
    fence = (await client.call(abi.DRM_IOCTL_VGEM_FENCE_ATTACH, handle=handle, flags=1)).out_fence
    expect(await client.ready(dma_buf, timeout_ms=15_000), "the fence to signal")
    expect(client.sys.clock.now - start > 9.9 * SEC, "a wait of 10 s")
    with expect_errno(errno.ETIMEDOUT):
        await client.call(abi.DRM_IOCTL_VGEM_FENCE_SIGNAL, fence=fence)
