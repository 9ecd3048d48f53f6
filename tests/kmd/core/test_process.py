"""The emulated process: its address space, limits, lifetimes and reports."""

import errno
import mmap
import os
import re
import select
from pathlib import Path

import numpy as np
import pytest
import trio

from accelemu.firmware.platform.ram import Ram
from accelemu.firmware.sim import DeadlockError
from accelemu.kmd.kernel import Idr
from accelemu.kmd.kernel.fd_table import MAX_FDS
from accelemu.kmd.kernel.mmap import MAP_FIXED, MAP_LOCKED
from accelemu.tools.conform.case import expect_errno
from accelemu.tools.conform.client import FOR_SUBMIT, WRITE, Client
from accelemu.tools.machine import open_machine
from accelemu.uapi import abi
from accelemu.uapi.clock import SEC, US
from accelemu.uapi.trace.kernel import IoctlDone

ANONYMOUS = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS


async def client_of(machine, node=0):
    process = machine.process()
    return Client(process, await process.open(machine.nodes[node]))


async def test_the_example_in_the_docs(virtual_clock, capsys):
    page, names = Path(__file__).parents[3] / "docs" / "ioctls.md", {}
    exec(re.search(r"```python\n(.*?)```", page.read_text("utf-8"), re.S)[1], names)
    async with open_machine("gpu") as machine:
        await names["main"](machine)
    assert "syncobj 1, at point 5 of 5" in capsys.readouterr().out


async def test_pointers_reach_mappings_and_stop_at_their_ends(virtual_clock):
    async with open_machine("vgem") as machine:
        client = await client_of(machine)
        memory = await client.sys.mmap(-1, 4096, flags=ANONYMOUS)
        await client.call(abi.DRM_IOCTL_VERSION, name=memory.address + 4092, name_len=4)
        assert bytes(memory.data[-4:]) == b"vgem"
        read_only = await client.sys.mmap(-1, 4096, prot=mmap.PROT_READ, flags=ANONYMOUS)
        for name in (memory.address + 4093, read_only.address, bytearray(3), b"bytes"):
            with expect_errno(errno.EFAULT):
                await client.call(abi.DRM_IOCTL_VERSION, name=name, name_len=4)
        await client.sys.munmap(memory)
        with expect_errno(errno.EFAULT):
            await client.call(abi.DRM_IOCTL_VERSION, name=memory.address, name_len=4)


async def test_an_argument_has_its_address_only_during_the_call(virtual_clock):
    async with open_machine("vgem") as machine:
        client = await client_of(machine)
        first = await client.call(abi.DRM_IOCTL_VERSION, name=bytearray(8), name_len=8)
        with expect_errno(errno.EFAULT):
            client.sys.copy_from_user(first.name, 1)


async def test_fixed_mapping_splits_what_it_covers(virtual_clock):
    async with open_machine("vgem") as machine:
        client = await client_of(machine)
        process, buffer = client.sys, await client.create_buffer()
        outer = await process.mmap(-1, 3 * 4096, flags=ANONYMOUS)
        where = {"flags": mmap.MAP_SHARED | MAP_FIXED, "address": outer.address + 4096}
        inner = await process.mmap(client.fd, 4096, buffer.offset, **where)
        outer.data[:], inner.data[:] = 1, 2
        assert process.copy_from_user(outer.address + 4095, 4098) == b"\1" + b"\2" * 4096 + b"\1"
        await process.munmap(outer)
        await client.close()
        assert machine.kernel.allocated() == {}


async def test_limits_refuse_at_once_and_leak_nothing(virtual_clock):
    async with open_machine("vgem", overrides={"host.memory_bytes": 1 << 20}) as machine:
        client = await client_of(machine)
        handle = (await client.create_buffer(1 << 20)).handle
        with expect_errno(errno.ENOMEM):
            await client.create_buffer()
        await client.close_buffer(handle)
        handle = (await client.create_buffer()).handle
        file = client.sys.file(client.fd, object, 0)
        while client.sys.install(file.get()) < MAX_FDS - 1:
            pass
        with expect_errno(errno.EMFILE):
            await client.export_buffer(handle)
        await client.sys.exit()
        assert machine.kernel.allocated() == {}
        with expect_errno(errno.ESRCH):
            await client.sys.open("/dev/null")


async def test_full_handle_tables_refuse_and_leak_nothing(virtual_clock):
    async with open_machine("gpu") as machine:
        at_boot = machine.kernel.allocated()
        client = await client_of(machine)
        file = client.sys.file(client.fd, object, 0)
        file.buffers, file.syncobjs = Idr("buffer handle", 1), Idr("syncobj handle", 1)
        for create in (client.create_buffer, client.create_syncobj):
            await create()
            with expect_errno(errno.ENOSPC):
                await create()
        await client.close()
        assert machine.kernel.allocated() == at_boot


async def test_locked_mappings_count_against_the_limit(virtual_clock):
    async with open_machine("vgem") as machine:
        process = machine.process()
        process.memlock_limit = 8192
        first = await process.mmap(-1, 8192, flags=ANONYMOUS | MAP_LOCKED)
        await process.mmap(-1, 4096, flags=ANONYMOUS)
        with expect_errno(errno.EAGAIN):
            await process.mmap(-1, 1, flags=ANONYMOUS | MAP_LOCKED)
        await process.munmap(first)
        await process.mmap(-1, 1, flags=ANONYMOUS | MAP_LOCKED)


async def test_busy_buffer_is_freed_when_its_fences_signal(virtual_clock):
    """EVICT-3."""
    async with open_machine("vgem") as machine:
        client = await client_of(machine)
        holder = machine.process()
        timeline = Client(holder, await holder.open("/dev/sw_sync"))
        fence = (await timeline.call(abi.SW_SYNC_IOC_CREATE_FENCE, value=1)).fence
        fence = await holder.send_fd(fence, client.sys)
        await client.add_implicit_fence(await client.create_dma_buf(), fence, WRITE)
        await client.sys.exit()
        assert machine.kernel.ram.used == 4096
        await holder.exit()
        assert machine.kernel.allocated() == {}


async def test_ioctl_costs_time_and_is_traced_with_its_errno(virtual_clock):
    async with open_machine("vgem", overrides={"host.ioctl_ns": 3000}) as machine:
        client, events = await client_of(machine), []
        machine.sim.trace.attach(lambda now, event: events.append((now, event)))
        start = machine.now
        with pytest.raises(OSError, match="no buffer handle 9: 'DRM_IOCTL_GEM_CLOSE'"):
            await client.close_buffer(9)
        done = IoctlDone(client.sys.pid, "DRM_IOCTL_GEM_CLOSE", start, errno.EINVAL)
        assert events == [(start + 3 * US, done)]


async def test_endless_wait_is_a_deadlock_that_names_the_point(virtual_clock):
    async with open_machine("gpu") as machine:
        client = await client_of(machine)
        handle = await client.create_syncobj()
        with pytest.raises(DeadlockError, match="point 3 of syncobj 1, which nobody has submitted"):
            await client.wait([handle], [3], flags=FOR_SUBMIT, timeout=9 * 10**9 * SEC)


async def test_cancelled_calls_let_go_of_their_files(virtual_clock):
    async with open_machine("gpu") as machine:
        at_boot = machine.kernel.allocated()
        client = await client_of(machine)
        handle, event = await client.create_syncobj(), await client.sys.eventfd()
        with trio.move_on_after(1):
            async with trio.open_nursery() as nursery:
                nursery.start_soon(lambda: client.wait([handle], flags=FOR_SUBMIT, timeout=9 * SEC))
                nursery.start_soon(client.sys.poll, {event: select.POLLIN})
                nursery.start_soon(client.sys.read, event, 8)
                await trio.sleep(0.5)
                await client.close()
                await client.sys.close(event)
                assert machine.kernel.allocated() != at_boot
        assert machine.kernel.allocated() == at_boot


async def test_other_processes_fdinfo_needs_privilege(virtual_clock):
    async with open_machine("vgem") as machine:
        client = await client_of(machine)
        path = f"/proc/{client.sys.pid}/fdinfo/{client.fd}"
        with expect_errno(errno.EACCES):
            await machine.process().open(path, os.O_RDONLY)
        root = Client(machine.process(privileged=True), -1)
        assert "drm-driver:\tvgem\n" in await root.read_file(path)


def test_freed_ram_is_never_handed_out_again():
    ram = Ram(limit=3 << 30)
    descriptors = len(os.listdir("/dev/fd"))
    kept = ram.allocate(1)
    for _ in range(20):
        pages = ram.allocate(700 << 20)
        stale = pages.data[:8]
        assert not stale.any()
        assert np.shares_memory(ram.view(pages.address + 4, 4), stale)
        ram.free(pages)
        stale[:] = 0xFF
        assert ram.view(pages.address, 8) is None
    assert ram.used == kept.size == 4096
    assert len(os.listdir("/dev/fd")) <= descriptors + 4
    ram.close()
