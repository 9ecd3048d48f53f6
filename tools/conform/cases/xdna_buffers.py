"""amdxdna's four kinds of buffer, its heap, and shared virtual addressing."""

import errno
import mmap
import struct

from accelemu.tools.conform.case import Skip, case, expect, expect_equal, expect_errno
from accelemu.tools.conform.cases._xdna import (
    CHUNK,
    CMD,
    COMPLETED,
    DEV,
    ERROR,
    HEAP,
    HEAP_BASE,
    INVALID,
    SHARE,
    Npu,
    stand_in,
)
from accelemu.tools.conform.target import Target
from accelemu.uapi import Mapping
from accelemu.uapi.structs import Bytes

_ANONYMOUS = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS


def _increment(data: Bytes) -> None:
    data[:4] += 1


async def _npu4(t: Target) -> Npu:
    npu = await Npu.open(t)
    if await npu.columns() != 8:
        raise Skip("npu1 has one heap")
    return npu


@case("XDNA-8")
async def create(t: Target) -> None:
    """Flags and types are checked, sizes round up, and a SHARE buffer can hold a command."""
    npu = await Npu.open(t)
    for kind, flags in ((0, 0), (5, 0), (SHARE, 1)):
        with expect_errno(errno.EINVAL):
            await npu.create(4096, kind, flags=flags)
    handle = await npu.create(4097)
    await npu.map_bo(handle, 8192)
    with expect_errno(errno.EINVAL):
        await npu.map_bo(handle, 8193)
    command = await npu.buffer((await npu.command()).data.tobytes(), SHARE)
    expect_equal(await npu.run(await npu.context(), command), COMPLETED)


@case("XDNA-9")
async def heaps_append(t: Target) -> None:
    """Heaps are multiples of 64 MiB, up to a total, and start at one address in every file."""
    npu = await Npu.open(t, heap=False)
    for size in (0, CHUNK // 2, CHUNK + 4096):
        with expect_errno(errno.EINVAL):
            await npu.create(size, HEAP)
    count = 8 if await npu.columns() == 8 else 1
    starts = [(await npu.info(await npu.add_heap())).xdna_addr for _ in range(count)]
    expect_equal(starts, [HEAP_BASE + CHUNK * at for at in range(count)], "the heaps' addresses")
    with expect_errno(errno.ENOSPC):
        await npu.create(CHUNK, HEAP)
    expect_equal((await (await Npu.open(t)).buffer(kind=DEV)).address, HEAP_BASE)


@case("XDNA-10", "XDNA-15")
async def best_fit(t: Target) -> None:
    """A DEV buffer takes the smallest hole that fits, on a 32 KiB boundary."""
    npu, unit = await Npu.open(t), 32 << 10
    made = [await npu.buffer(kind=DEV, size=size) for size in (3 * unit, 1, 2 * unit, 1)]
    expect_equal([(each.address - HEAP_BASE) / unit for each in made], [0, 3, 4, 6])
    await npu.free(made[0].handle)
    await npu.free(made[2].handle)
    expect_equal((await npu.buffer(kind=DEV)).address, made[2].address, "the address")
    most = CHUNK * (8 if await npu.columns() == 8 else 1)
    for size, error in ((0, errno.EINVAL), (most + 1, errno.EINVAL), (most, errno.ENOSPC)):
        with expect_errno(error):
            await npu.create(size, DEV)


@case("XDNA-10")
async def heap_grows(t: Target) -> None:
    """EAGAIN asks for another mapped heap, and a live context then reaches that too."""
    npu = await _npu4(t)
    context = await npu.context()
    with expect_errno(errno.EAGAIN):
        await npu.create(CHUNK, DEV)
    heap = await npu.create(CHUNK, HEAP)
    with expect_errno(errno.EAGAIN):
        await npu.create(CHUNK, DEV)
    await npu.map_heap(heap)
    await npu.create(CHUNK, DEV)
    code = await npu.code(5)
    expect(code.address > HEAP_BASE + CHUNK, "control code in the second heap")
    expect_equal(await npu.run(context, await npu.command(code=code)), COMPLETED)


@case("XDNA-10")
async def heaps_must_be_adjacent(t: Target) -> None:
    """A buffer cannot span heaps that are mapped apart."""
    npu = await _npu4(t)
    await npu.add_heap(skew=CHUNK)
    with expect_errno(errno.EINVAL):
        await npu.create(CHUNK + 4096, DEV)
    expect_equal(await npu.heap_usage(), "0", "the heap's usage")


@case("XDNA-10", overrides={"firmware.protocol_minor": 15})
async def old_firmware_has_one_heap(t: Target) -> None:
    """Before protocol 6.18 a live context cannot learn of an added heap."""
    npu = await _npu4(t)
    await npu.context()
    await npu.add_heap()
    with expect_errno(errno.EOPNOTSUPP):
        await npu.create(CHUNK, DEV)
    expect_equal(await npu.heap_usage(), "16 KiB", "the heap's usage")


@case("XDNA-11", "XDNA-12")
async def addresses(t: Target) -> None:
    """A DEV buffer lies in the heap's mapping. Any other's address is that of its mapping."""
    npu = await Npu.open(t)
    await npu.create(4096, DEV)
    info = await npu.info(await npu.create(4096, DEV))
    wanted = INVALID, npu.heaps[0].address + 0x8000, HEAP_BASE + 0x8000
    expect_equal((info.map_offset, info.vaddr, info.xdna_addr), wanted)
    for field in ("ext", "ext_flags", "pad"):
        with expect_errno(errno.EINVAL):
            await npu.info(info.handle, **{field: 1})
    with expect_errno(errno.ENOENT):
        await npu.info(99)
    for kind in (SHARE, CMD):
        info = await npu.info(await npu.create(8192, kind))
        expect_equal((info.vaddr, info.xdna_addr), (INVALID, INVALID), "the unmapped addresses")
        address = (await npu.map_bo(info.handle, 8192)).address
        await npu.map_bo(info.handle, 8192)
        info = await npu.info(info.handle)
        expect_equal((info.vaddr, info.xdna_addr), (address, address), "the mapped addresses")
    for offset, error in ((0, errno.EOPNOTSUPP), (info.map_offset + 4096, errno.EINVAL)):
        with expect_errno(error):
            await npu.sys.mmap(npu.fd, 4096, offset)


@case("XDNA-12", "XDNA-26")
async def reaches_its_own_process_only(t: Target) -> None:
    """The device reaches whatever the process has mapped, listed or not, and nothing else."""
    npu, other = await Npu.open(t), await Npu.open(t)
    context = await npu.context(1, stand_in(t, 0, _increment))
    plain = await npu.sys.mmap(-1, 4096, flags=_ANONYMOUS)
    expect_equal(await npu.run(context, await npu.command(buffers=[plain.address])), COMPLETED)
    expect_equal(plain.data[:5].tolist(), [1, 1, 1, 1, 0], "memory that is no buffer")
    await other.sys.mmap(-1, CHUNK, flags=_ANONYMOUS)
    theirs = await other.buffer()
    expect_equal(await npu.run(context, await npu.command(buffers=[theirs.address])), ERROR)
    expect(not theirs.data.any(), "the other process's buffer to be untouched")


@case("XDNA-13", "XDNA-14")
async def user_memory(t: Target) -> None:
    """A table of whole pages, or a dma-buf, makes a buffer of memory that exists already."""
    npu = await Npu.open(t)
    memory = await npu.sys.mmap(-1, 8192, flags=_ANONYMOUS)
    memory.data[4096] = 7

    def table(address: int, length: int) -> bytes:
        return struct.pack("<iIQQ", -1, 1, address, length)

    for bad in (8, table(memory.address + 1, 4096), table(memory.address, 100)):
        with expect_errno(errno.EINVAL):
            await npu.create(4096, vaddr=bad)
    handle = await npu.create(0, vaddr=table(memory.address + 4096, 4096))
    expect_equal((await npu.map_bo(handle, 4096)).data[0], 7, "its first byte")
    for private in (handle, await npu.create(4096, DEV)):
        with expect_errno(errno.EOPNOTSUPP):
            await npu.export_buffer(private)
    dma_buf = await npu.export_buffer((await npu.buffer(b"\x09")).handle)
    imported = await npu.create(0, vaddr=struct.pack("<iI", dma_buf, 0))
    expect_equal((await npu.map_bo(imported, 4096)).data[0], 9, "the imported byte")
    for foreign in (handle, imported):
        with expect_errno(errno.EOPNOTSUPP):
            await npu.sync(foreign)
    t.emulated(npu.sys).memlock_limit = 8192
    with expect_errno(errno.ENOMEM):
        await npu.create(0, vaddr=table(memory.address, 8192))


@case("XDNA-14")
async def sync_checks(t: Target) -> None:
    """SYNC_BO refuses a bad offset, clamps the size, and takes any direction."""
    npu = await Npu.open(t)
    handle = await npu.create(4096)
    await npu.sync(handle, 4095, 1 << 40, direction=9)
    for offset, size in ((4096, 0), (1, 2**64 - 1)):
        with expect_errno(errno.EINVAL):
            await npu.sync(handle, offset, size)
    with expect_errno(errno.ENOENT):
        await npu.sync(99)


@case("XDNA-14", overrides={"host.coherent": False})
async def sync_flushes(t: Target) -> None:
    """Where the device does not see the CPU's caches, only a sync moves bytes either way."""
    npu = await Npu.open(t)
    context, data = await npu.context(1, stand_in(t, 0, _increment)), await npu.buffer(b"\x05")
    command = await npu.command(buffers=[data.address])
    await npu.sync(1, size=CHUNK)
    await npu.sync(data.handle)
    expect_equal((await npu.run(context, command), data.data[0]), (COMPLETED, 5), "before a sync")
    await npu.sync(data.handle, direction=1)
    expect_equal(data.data[0], 6, "the byte after a sync")


@case("XDNA-15")
async def jobs_keep_buffers(t: Target) -> None:
    """A job outlives the handles and mappings of its buffers, and the heap its own handle."""
    npu = await Npu.open(t)
    await npu.free(1)
    context, data = await npu.context(1, stand_in(t, 0.01, _increment)), await npu.buffer()
    dma_buf, piece = await npu.export_buffer(data.handle), await npu.buffer(kind=DEV)
    command = await npu.command(buffers=[data.address])
    await npu.submit(context, command, [data.handle, piece.handle])
    for each in (command, data, piece):
        await npu.free(each.handle)
    await npu.sys.munmap(Mapping(data.address, data.data))
    expect_equal((await npu.buffer(kind=DEV)).address, piece.address, "the reused address")
    await npu.finish(context)
    expect_equal((command.state, (await npu.sys.mmap(dma_buf, 4096)).data[0]), (COMPLETED, 1))
