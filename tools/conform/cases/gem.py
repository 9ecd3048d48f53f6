"""Buffers: their handles, mappings and lifetimes, and sharing them by PRIME."""

import errno
import mmap
import os

from accelemu.tools.conform.case import case, expect, expect_equal, expect_errno
from accelemu.tools.conform.client import END, READ, WRITE, Client
from accelemu.tools.conform.target import Target
from accelemu.uapi import Mapping


async def _store(client: Client, dma_buf: int, mapping: Mapping, value: int) -> None:
    await client.sync(dma_buf, WRITE)
    mapping.data[:] = value
    await client.sync(dma_buf, WRITE | END)


@case("IOCTL-4")
async def new_buffers_are_zeroed(t: Target) -> None:
    """No buffer shows what an earlier one held."""
    client = await t.client()
    for _ in range(3):
        buffer = await client.create_buffer(8192)
        mapping = await client.map(buffer)
        expect(not mapping.data.any(), "zeros")
        mapping.data[:] = 0xEE
        await client.sys.munmap(mapping)
        await client.close_buffer(buffer.handle)


@case("IOCTL-4")
async def mapping_outlives_handle_and_file(t: Target) -> None:
    """A mapping keeps its buffer after the handle and the descriptor are closed."""
    client = await t.client()
    buffer = await client.create_buffer()
    mapping = await client.map(buffer)
    mapping.data[:] = 7
    await client.close_buffer(buffer.handle)
    await client.close()
    other = await t.client()
    (await other.map(await other.create_buffer())).data[:] = 9
    expect((mapping.data == 7).all(), "the bytes to have stayed")


@case("IOCTL-4", "IOCTL-5")
async def mapping_needs_a_handle(t: Target) -> None:
    """Knowing a buffer's offset gives another file nothing, and nor does a length past its end."""
    owner, stranger = await t.client(), await t.client()
    buffer = await owner.create_buffer()
    with expect_errno(errno.EACCES):
        await stranger.map(buffer)
    with expect_errno(errno.EINVAL):
        await owner.map(buffer._replace(size=buffer.size + 4096))


@case("IOCTL-4")
async def shared_between_processes(t: Target) -> None:
    """A dma-buf gives another process the same bytes, which outlive the exporter's file."""
    exporter, importer = await t.client(), await t.client()
    buffer = await exporter.create_buffer(8192)
    dma_buf, mapping = await exporter.export_buffer(buffer.handle), await exporter.map(buffer)
    theirs = await t.send_fd(dma_buf, exporter.sys, importer.sys)
    await _store(exporter, dma_buf, mapping, 42)
    await exporter.sys.munmap(mapping)
    await exporter.sys.close(dma_buf)
    await exporter.close()
    expect_equal(await importer.sys.lseek(theirs, 0, os.SEEK_END), 8192, "the size")
    handle = await importer.import_buffer(theirs)
    await importer.sys.close(theirs)
    mapping = await importer.sys.mmap(await importer.export_buffer(handle), 8192)
    expect((mapping.data == 42).all(), "the exporter's bytes")


@case("IOCTL-4")
async def shared_between_devices(t: Target) -> None:
    """Another device's import is the same buffer: exporting it again gives back the original."""
    client = await t.client()
    vgem = await t.vgem(client.sys)
    buffer = await client.create_buffer()
    dma_buf = await client.export_buffer(buffer.handle)
    again = await vgem.export_buffer(await vgem.import_buffer(dma_buf))
    await _store(client, dma_buf, await client.map(buffer), 5)
    await client.sync(again, READ)
    expect(((await client.sys.mmap(again, 4096)).data == 5).all(), "the same bytes")
    expect_equal(await client.import_buffer(again), buffer.handle, "the handle")


@case("IOCTL-4")
async def import_returns_the_same_handle(t: Target) -> None:
    """A file has one handle to a buffer however often it imports it, and one close ends that."""
    client = await t.client()
    handle = (await client.create_buffer()).handle
    dma_buf = await client.export_buffer(handle)
    expect_equal([await client.import_buffer(dma_buf) for _ in range(2)], [handle] * 2, "handles")
    await client.close_buffer(handle)
    with expect_errno(errno.EINVAL):
        await client.close_buffer(handle)


@case("IOCTL-5")
async def first_export_decides_access(t: Target) -> None:
    """A buffer first exported without DRM_RDWR cannot be mapped for writing through any export."""
    client = await t.client()
    handle = (await client.create_buffer()).handle
    await client.sys.close(await client.export_buffer(handle, 0))
    dma_buf = await client.export_buffer(handle)
    with expect_errno(errno.EACCES):
        await client.sys.mmap(dma_buf, 4096)
    await client.sys.mmap(dma_buf, 4096, prot=mmap.PROT_READ)
