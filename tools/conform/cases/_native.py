"""A raw client of the native driver, for its cases.

Every job runs one small program, steered by its launch arguments, that uses only packets which all
families have. A job is represented by a sync file of its fence.
"""

import functools
import json
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import numpy.typing as npt

from accelemu.tools.conform.case import Skip, expect, expect_equal
from accelemu.tools.conform.client import Client, text
from accelemu.tools.conform.target import Target
from accelemu.tools.families._native import NativeHardware
from accelemu.uapi import Mapping, Struct, Syscalls, abi
from accelemu.uapi.clock import NS
from accelemu.uapi.cmd import packets
from accelemu.umd.cmd.builder import CommandBuilder

PAGE = 4096
CODE, DATA, FREE = 0x10_0000, 0x20_0000, 0x4000_0000
"""Device addresses: the program, one page of words, and where a case may map its own."""

LOW: int = abi.DRM_ACCELEMU_GROUP_PRIORITY_LOW
MEDIUM: int = abi.DRM_ACCELEMU_GROUP_PRIORITY_MEDIUM
HIGH: int = abi.DRM_ACCELEMU_GROUP_PRIORITY_HIGH
OWN_RING: int = abi.DRM_ACCELEMU_QUEUE_OWN_RING
VRAM: int = abi.DRM_ACCELEMU_BO_VRAM
UNMAP: int = abi.DRM_ACCELEMU_VM_BIND_OP_TYPE_UNMAP
ASYNC: int = abi.DRM_ACCELEMU_VM_BIND_ASYNC
TIMEDOUT: int = abi.DRM_ACCELEMU_GROUP_STATE_TIMEDOUT
FAULTED: int = abi.DRM_ACCELEMU_GROUP_STATE_FATAL_FAULT
INNOCENT: int = abi.DRM_ACCELEMU_GROUP_STATE_INNOCENT

NEVER = DATA + PAGE - 4
"""A word that stays 0: a job that polls it hangs."""


class Work(NamedTuple):
    """What a job does, in this order. Each step is left out if its address or count is 0."""

    poll: int = 0
    """Wait until this word is not 0."""
    spin: int = 0
    """Make this many loads, with no chance of preemption."""
    delay: int = 0
    """Work for this many picoseconds."""
    src: int = 0
    """Load this word."""
    dst: int = 0
    """Store here what was loaded, plus `value`."""
    value: int = 0
    spread: int = 0
    """Each block has its `src` and `dst` this many bytes after the last one's."""


class Memory(NamedTuple):
    handle: int
    words: npt.NDArray[np.uint32]
    mapping: Mapping


@functools.cache
def program() -> bytes:
    cb = CommandBuilder()
    poll, spin, delay, src, dst, value, spread = map(cb.arg, range(len(Work._fields)))
    with cb.when(poll):
        cb.poll(poll, 1)
    with cb.loop(spin):
        cb.load(DATA)
    cb.emit(packets.Delay(delay))
    with cb.when(src):
        cb.assign(value, value + cb.load(src + cb.block * spread))
    with cb.when(dst):
        cb.store(dst + cb.block * spread, value)
    return bytes(cb)


def wait_op(handle: int, point: int = 0) -> Struct:
    op: Struct = abi.drm_accelemu_sync_op(flags=int(point > 0), handle=handle, timeline_value=point)
    return op


def signal_op(handle: int, point: int = 0) -> Struct:
    op = wait_op(handle, point)
    op.flags |= abi.DRM_ACCELEMU_SYNC_OP_SIGNAL
    return op


def map_op(memory: Memory, va: int, pages: int = 0, first: int = 0, **fields: Any) -> Struct:
    size = pages * PAGE or memory.words.nbytes
    fields = {
        "bo_handle": memory.handle,
        "bo_offset": first * PAGE,
        "va": va,
        "size": size,
    } | fields
    op: Struct = abi.drm_accelemu_vm_bind_op(**fields)
    return op


def unmap_op(va: int, pages: int, **fields: Any) -> Struct:
    op: Struct = abi.drm_accelemu_vm_bind_op(flags=UNMAP, va=va, size=pages * PAGE, **fields)
    return op


def job(fields: dict[str, Any] | None = None, /, **work: int) -> Struct:
    """One element of a submit. `fields` replace or add to those of the structure."""
    args = list(Work(**work))
    defaults = {"stream_addr": CODE, "stream_size": len(program()), "arg_count": len(args)}
    submit: Struct = abi.drm_accelemu_queue_submit(**defaults | {"args": args} | (fields or {}))
    return submit


def hardware(t: Target) -> NativeHardware:
    found = t.machine.hardware[0]
    assert isinstance(found, NativeHardware)
    return found


class Native(Client):
    """An open file with one VM and one group. `data` is the words at DATA."""

    vm: int
    group: int
    data: npt.NDArray[np.uint32]

    async def ask(self, query: int, answer: Struct) -> Struct:
        size = len(answer.memory)
        await self.call(abi.DRM_IOCTL_ACCELEMU_DEV_QUERY, type=query, size=size, pointer=answer)
        return answer

    async def info(self) -> Struct:
        query = abi.DRM_ACCELEMU_DEV_QUERY_DEVICE_INFO
        return await self.ask(query, abi.drm_accelemu_device_info())

    async def figures(self) -> dict[str, Any]:
        request, query = abi.DRM_IOCTL_ACCELEMU_DEV_QUERY, abi.DRM_ACCELEMU_DEV_QUERY_PROFILE
        blob = bytearray((await self.call(request, type=query)).size)
        await self.call(request, type=query, size=len(blob), pointer=blob)
        return dict(json.loads(blob))

    async def device_status(self) -> Struct:
        return await self.ask(abi.DRM_ACCELEMU_DEV_QUERY_STATUS, abi.drm_accelemu_device_status())

    async def create_vm(self, **fields: int) -> int:
        return int((await self.call(abi.DRM_IOCTL_ACCELEMU_VM_CREATE, **fields)).id)

    async def create_group(self, priority: int = MEDIUM, count: int = 1, **queue: int) -> int:
        queues = [abi.drm_accelemu_queue_create(**queue) for _ in range(count)]
        request = abi.DRM_IOCTL_ACCELEMU_GROUP_CREATE
        made = await self.call(request, queues=queues, priority=priority, vm_id=self.vm)
        return int(made.group_handle)

    async def state(self, group: int = 0) -> Struct:
        request = abi.DRM_IOCTL_ACCELEMU_GROUP_GET_STATE
        return await self.call(request, group_handle=group or self.group)

    async def memory(self, pages: int = 1, flags: int = 0, **fields: int) -> Memory:
        """A new buffer, mapped for the CPU."""
        request = abi.DRM_IOCTL_ACCELEMU_BO_CREATE
        made = await self.call(request, size=pages * PAGE, flags=flags, **fields)
        return await self.view(made.handle, pages)

    async def view(self, handle: int, pages: int = 1) -> Memory:
        where = await self.call(abi.DRM_IOCTL_ACCELEMU_BO_MMAP_OFFSET, handle=handle)
        mapping = await self.sys.mmap(self.fd, pages * PAGE, where.offset)
        return Memory(handle, mapping.data.view(np.uint32), mapping)

    async def numbered(self, pages: int, first: int, flags: int = 0) -> Memory:
        """A buffer whose pages are filled with `first`, `first + 1` and so on."""
        memory = await self.memory(pages, flags)
        memory.words.reshape(pages, -1)[:] = first + np.arange(pages)[:, None]
        return memory

    async def bind(self, *ops: Struct, flags: int = 0) -> None:
        await self.call(abi.DRM_IOCTL_ACCELEMU_VM_BIND, vm_id=self.vm, flags=flags, ops=list(ops))

    async def submit(self, *jobs: Struct, group: int = 0) -> None:
        request = abi.DRM_IOCTL_ACCELEMU_GROUP_SUBMIT
        await self.call(request, group_handle=group or self.group, queue_submits=list(jobs))

    async def start(
        self,
        *,
        after: Sequence[int] = (),
        bos: Sequence[tuple[int, int]] = (),
        group: int = 0,
        queue: int = 0,
        **work: int,
    ) -> int:
        """Submit `Work` behind the sync files in `after`, and return its own."""
        done = await self.create_syncobj()
        syncs = [*[wait_op(await self.import_fence(fence)) for fence in after], signal_op(done)]
        accesses = [abi.drm_accelemu_bo_access(handle=each, flags=flags) for each, flags in bos]
        fields = {"queue_index": queue, "syncs": syncs, "bos": accesses}
        await self.submit(job(fields, **work), group=group)
        return await self.export_fence(done)

    async def finish(self, fence: int) -> int:
        """Wait for a sync file, and return its status."""
        await self.ready(fence, timeout_ms=-1)
        return await self.status(fence)

    async def ended(self, fence: int) -> int:
        """Wait for a sync file, and return when it signalled."""
        await self.finish(fence)
        return int((await self.fences(fence))[0].timestamp_ns) * NS

    async def peek(self, address: int) -> int:
        """The word that the device reads at `address`."""
        status = await self.finish(await self.start(src=address, dst=DATA))
        expect_equal(status, 1, f"the status of a read at {address:#x}")
        return int(self.data[0])

    async def expect_fault(self, address: int, access: str) -> None:
        """A job of a new group that touches `address` must fault, and say so."""
        group = await self.create_group()
        work = {"dst" if access == "write" else "src": address}
        done = await self.create_syncobj()
        await self.submit(job({"syncs": [signal_op(done)]}, **work), group=group)
        await self.finish(await self.export_fence(done))
        state = await self.state(group)
        wanted = FAULTED, address, getattr(abi, f"DRM_ACCELEMU_ACCESS_{access.upper()}")
        expect_equal((state.state, state.fault_address, state.fault_access), wanted, "the fault")
        expect(f"{address:#x}" in text(state.message), "a message that names the address")


async def require_preemption(client: Native) -> None:
    if not (await client.info()).flags & abi.DRM_ACCELEMU_DEVICE_PREEMPTS_JOBS:
        raise Skip("the device does not preempt jobs")


async def native(
    t: Target,
    process: Syscalls | None = None,
    *,
    long_running: bool = False,
    syncs_caches: bool = False,
    priority: int = MEDIUM,
    **queue: int,
) -> Native:
    """Open the node, or skip the case. `queue` gives fields of the group's one queue.

    A device that does not see the CPU's caches is skipped too, unless the case `syncs_caches`.
    """
    opened = await t.driver_client("accelemu", process)
    client = Native(opened.sys, opened.fd)
    if not (syncs_caches or (await client.figures())["host.coherent"]):
        raise Skip("the device does not see the CPU's caches")
    client.vm = await client.create_vm(flags=int(long_running))
    code, data = await client.memory(), await client.memory()
    code.words.view(np.uint8)[: len(program())] = np.frombuffer(program(), np.uint8)
    await client.bind(map_op(code, CODE), map_op(data, DATA))
    client.data = data.words
    client.group = await client.create_group(priority, **queue)
    return client
