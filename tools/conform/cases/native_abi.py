"""What the native driver's ioctls accept and refuse. Each check breaks one thing only."""

import errno

import numpy as np

from accelemu.tools.conform.case import case, expect, expect_equal, expect_errno
from accelemu.tools.conform.cases._native import (
    CODE,
    DATA,
    FREE,
    HIGH,
    PAGE,
    job,
    map_op,
    native,
    signal_op,
)
from accelemu.tools.conform.client import text
from accelemu.tools.conform.target import Target
from accelemu.uapi import abi

QUERY = abi.DRM_IOCTL_ACCELEMU_DEV_QUERY
BO_CREATE = abi.DRM_IOCTL_ACCELEMU_BO_CREATE
SUBMIT = abi.DRM_IOCTL_ACCELEMU_GROUP_SUBMIT


@case("PAN-1", "IOCTL-2")
async def query_fits_any_buffer(t: Target) -> None:
    """A query states its size, cuts its answer short or pads it with zeros, and has a type."""
    client = await native(t)
    whole = bytes(await client.info())
    expect_equal((await client.call(QUERY)).size, len(whole), "the size")
    short, long = bytearray(8), bytearray(b"x" * (len(whole) + 8))
    for answer in (short, long):
        await client.call(QUERY, size=len(answer), pointer=answer)
    expect_equal((short, long), (whole[:8], whole + bytes(8)), "the answers")
    with expect_errno(errno.EINVAL):
        await client.call(QUERY, type=99)
    with expect_errno(errno.EFAULT):
        await client.call(QUERY, size=8, pointer=1)


@case("PAN-1")
async def query_gives_the_profile(t: Target) -> None:
    """The profile's figures come as JSON, and agree with the device's description."""
    client = await native(t)
    figures, info = await client.figures(), await client.info()
    expect_equal(figures["vram.bytes"], info.vram_size, "vram.bytes")
    expect(text(info.name) and text(info.rings[0].name), "the device and its ring to have names")


@case("IOCTL-1")
async def padding_and_flags(t: Target) -> None:
    """Padding that is not zero and flags that are not known are refused."""
    client = await native(t)
    handle, queues = (await client.memory()).handle, [abi.drm_accelemu_queue_create()]
    for request, fields in (
        (abi.DRM_IOCTL_ACCELEMU_VM_CREATE, {"flags": 2}),
        (abi.DRM_IOCTL_ACCELEMU_VM_DESTROY, {"id": client.vm, "pad": 1}),
        (abi.DRM_IOCTL_ACCELEMU_VM_BIND, {"vm_id": client.vm, "flags": 2}),
        (BO_CREATE, {"size": 1, "flags": 4}),
        (BO_CREATE, {"size": 1, "pad": 1}),
        (abi.DRM_IOCTL_ACCELEMU_BO_MMAP_OFFSET, {"handle": handle, "pad": 1}),
        (abi.DRM_IOCTL_ACCELEMU_GROUP_CREATE, {"vm_id": client.vm, "queues": queues, "pad": 1}),
        (abi.DRM_IOCTL_ACCELEMU_GROUP_DESTROY, {"group_handle": client.group, "pad": 1}),
        (SUBMIT, {"group_handle": client.group, "pad": 1}),
    ):
        with expect_errno(errno.EINVAL):
            await client.call(request, **fields)


@case("IOCTL-4", "IOCTL-5", "IOCTL-6")
async def handles_are_private(t: Target) -> None:
    """Another file's VM or group is EINVAL, and its buffer or syncobj is ENOENT."""
    owner, other = await native(t), await native(t)
    group, memory, syncobj = await owner.create_group(), await owner.memory(), 1
    await owner.create_syncobj()
    with expect_errno(errno.EINVAL):
        await other.state(group)
    with expect_errno(errno.EINVAL):
        await other.call(abi.DRM_IOCTL_ACCELEMU_VM_GET_STATE, vm_id=await owner.create_vm())
    with expect_errno(errno.ENOENT):
        await other.bind(map_op(memory, FREE))
    with expect_errno(errno.ENOENT):
        await other.submit(job({"syncs": [signal_op(syncobj)]}))


@case("PAN-2")
async def array_strides(t: Target) -> None:
    """Longer elements pass if their tails are zero; shorter ones and bad pointers do not."""
    client = await native(t)
    element = np.frombuffer(bytes(job(src=DATA, dst=DATA, value=1)), np.uint8)
    rows = np.zeros((2, len(element) + 16), np.uint8)
    rows[:, : len(element)] = element

    async def submit(array: object) -> None:
        await client.call(SUBMIT, group_handle=client.group, queue_submits=array)

    await submit(rows.view(f"V{rows.shape[1]}").ravel())
    rows[1, -1] = 1
    with expect_errno(errno.E2BIG):
        await submit(rows.view(f"V{rows.shape[1]}").ravel())
    with expect_errno(errno.EINVAL):
        await submit(element[:-8].copy().view(f"V{len(element) - 8}"))
    with expect_errno(errno.EFAULT):
        await submit({"stride": len(element), "count": 1, "array": 8})
    with expect_errno(errno.EINVAL):
        await submit({"stride": len(element), "count": (await client.info()).max_array_count + 1})
    expect_equal(await client.peek(DATA), 2, "the number of jobs that ran")


@case("PAN-3", "PAN-8")
async def bad_submits(t: Target) -> None:
    """Misaligned streams, too many arguments, and bad sync or access flags are refused."""
    client = await native(t)
    done, handle = await client.create_syncobj(signaled=True), (await client.memory()).handle
    for fields in (
        {"stream_addr": CODE + 8},
        {"stream_size": 12},
        {"stream_size": 0},
        {"arg_count": 17},
        {"syncs": [abi.drm_accelemu_sync_op(handle=done, timeline_value=1)]},
        {"syncs": [abi.drm_accelemu_sync_op(handle=done, flags=2)]},
        {"syncs": [abi.drm_accelemu_sync_op(handle=done, flags=1 << 8)]},
        {"bos": [abi.drm_accelemu_bo_access(handle=handle)]},
        {"bos": [abi.drm_accelemu_bo_access(handle=handle, flags=4)]},
    ):
        with expect_errno(errno.EINVAL):
            await client.submit(job(fields))


@case("PAN-7")
async def bad_groups(t: Target) -> None:
    """A group needs queues that the device has, and privilege for a high priority."""
    client = await native(t)
    info = await client.info()
    for fields in (
        {"count": 0},
        {"count": info.max_queues + 1},
        {"priority": 4},
        {"ring": info.ring_count},
        {"ring_entries": 3},
        {"ring_entries": 2 * info.max_ring_entries},
        {"flags": 4},
        {"flags": abi.DRM_ACCELEMU_QUEUE_USER},
    ):
        with expect_errno(errno.EINVAL):
            await client.create_group(**fields)
    if not t.always_privileged:
        with expect_errno(errno.EACCES):
            await client.create_group(HIGH)


@case("PAN-7", "IOCTL-5")
async def counts_have_limits(t: Target) -> None:
    """One group or VM over the stated limit is EBUSY, until another is destroyed."""
    client = await native(t)
    info = await client.info()
    for _ in range(info.max_groups - 1):
        group = await client.create_group()
    for _ in range(info.max_vms - 1):
        vm = await client.create_vm()
    for create in (client.create_group, client.create_vm):
        with expect_errno(errno.EBUSY):
            await create()
    await client.call(abi.DRM_IOCTL_ACCELEMU_GROUP_DESTROY, group_handle=group)
    await client.call(abi.DRM_IOCTL_ACCELEMU_VM_DESTROY, id=vm)
    expect_equal((await client.create_group(), await client.create_vm()), (group, vm), "handles")


@case("PAN-1", "IOCTL-5")
async def buffer_sizes_and_flags(t: Target) -> None:
    """Sizes round up to pages within the limit, and NO_MMAP and exclusive buffers stay put."""
    client = await native(t)
    expect_equal((await client.call(BO_CREATE, size=PAGE + 1)).size, 2 * PAGE, "the size")
    for size in (0, (await client.info()).max_bo_size + 1, 2**64 - 1):
        with expect_errno(errno.EINVAL):
            await client.call(BO_CREATE, size=size)
    with expect_errno(errno.EPERM):
        await client.memory(flags=abi.DRM_ACCELEMU_BO_NO_MMAP)
    with expect_errno(errno.EINVAL):
        await client.export_buffer((await client.memory(exclusive_vm_id=client.vm)).handle)
