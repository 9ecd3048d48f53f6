"""What every DRM ioctl has in common: how it is chosen, copied, refused and interrupted."""

import errno

import numpy as np

from accelemu.tools.conform.case import Skip, case, expect, expect_equal, expect_errno
from accelemu.tools.conform.target import Target
from accelemu.uapi import abi
from accelemu.uapi.clock import SEC
from accelemu.uapi.headers import RequestFields


def _resized(request: int, size: int) -> int:
    return RequestFields.of(request)._replace(size=size).encode()


@case("IOCTL-1")
async def padding_and_flags_must_be_zero(t: Target) -> None:
    """Padding that is not zero, or a flag that is unknown, is EINVAL and changes nothing."""
    client = await t.syncobj_client()
    handle = await client.create_syncobj(signaled=True)
    listed = {"handles": np.array([handle], np.uint32), "count_handles": 1}
    for request, fields in (
        (abi.DRM_IOCTL_SYNCOBJ_CREATE, {"flags": 1 << 31}),
        (abi.DRM_IOCTL_SYNCOBJ_DESTROY, {"handle": handle, "pad": 1}),
        (abi.DRM_IOCTL_SYNCOBJ_RESET, {**listed, "pad": 1}),
        (abi.DRM_IOCTL_SYNCOBJ_WAIT, {**listed, "flags": 1 << 31}),
        (abi.DRM_IOCTL_SYNCOBJ_HANDLE_TO_FD, {"handle": handle, "flags": 1 << 31}),
    ):
        with expect_errno(errno.EINVAL):
            await client.call(request, **fields)
    expect(await client.is_signaled(handle), "the object to be as it was")


@case("IOCTL-2")
async def structures_may_grow(t: Target) -> None:
    """A short structure is zero-extended, and a long one keeps its tail."""
    client = await t.syncobj_client()
    short = np.array([0, 0xFFFFFFFF], np.uint32)
    await client.sys.ioctl(client.fd, _resized(abi.DRM_IOCTL_SYNCOBJ_CREATE, 4), short)
    expect(short[0] and short[1] == 0xFFFFFFFF, "a handle, with the flags neither read nor written")
    long = np.array([0, 1, 0xA5, 0x5A], np.uint32)
    await client.sys.ioctl(client.fd, _resized(abi.DRM_IOCTL_SYNCOBJ_CREATE, 16), long)
    expect(await client.is_signaled(int(long[0])), "a signalled object")
    expect_equal(long[2:].tolist(), [0xA5, 0x5A], "the tail")


@case("IOCTL-1")
async def bad_pointers(t: Target) -> None:
    """A bad argument pointer, or a bad pointer inside the argument, is EFAULT."""
    client = await t.client()
    for address in (0, 4096, 2**64 - 8):
        with expect_errno(errno.EFAULT):
            await client.sys.ioctl(client.fd, abi.DRM_IOCTL_GET_CAP, address)
    with expect_errno(errno.EFAULT):
        await client.call(abi.DRM_IOCTL_VERSION, name=4096, name_len=8)


@case("IOCTL-1")
async def huge_counts(t: Target) -> None:
    """A count that no array could have is refused before anything is read."""
    client = await t.syncobj_client()
    handles = np.array([await client.create_syncobj()], np.uint32)
    with expect_errno(errno.EINVAL):
        await client.call(abi.DRM_IOCTL_SYNCOBJ_SIGNAL, handles=handles, count_handles=2**32 - 1)


@case("IOCTL-3", "FENCE-7")
async def interrupted_wait_restarts(t: Target) -> None:
    """A signal ends a wait with EINTR, and leaves its arguments fit to be passed again."""
    client = await t.syncobj_client()
    process, gate = t.emulated(client.sys), await t.gate(client.sys)
    handles = np.array([await client.import_fence(gate.fd)], np.uint32)
    wait = abi.drm_syncobj_wait(handles=handles, count_handles=1, timeout_nsec=2**63 - 1)
    async with t.blocked(
        lambda: process.ioctl(client.fd, abi.DRM_IOCTL_SYNCOBJ_WAIT, wait)
    ) as call:
        process.interrupt()
        with expect_errno(errno.EINTR):
            await call.woken()
    async with t.blocked(
        lambda: process.ioctl(client.fd, abi.DRM_IOCTL_SYNCOBJ_WAIT, wait)
    ) as call:
        await gate.signal()
        await call.woken()


@case("IOCTL-3", "IOCTL-4")
async def kill_ends_waits_and_closes_files(t: Target) -> None:
    """A killed process leaves its wait, and its files are released."""
    victim, other = await t.syncobj_client(), await t.client()
    process, gate = t.emulated(victim.sys), await t.gate(victim.sys)
    witness, handle = (
        await t.send_fd(gate.fd, process, other.sys),
        await victim.import_fence(gate.fd),
    )
    async with t.blocked(lambda: victim.wait([handle], timeout=100 * SEC)) as wait:
        await process.kill()
        with expect_errno(errno.EINTR):
            await wait.woken()
    expect_equal(await other.status(witness), -errno.ENOENT, "the status of its sw_sync fence")


@case("IOCTL-4", "IOCTL-5")
async def handles_are_private(t: Target) -> None:
    """A handle means nothing in another open file, and the same in a duplicate descriptor."""
    client = await t.syncobj_client()
    handle = await client.create_syncobj(signaled=True)
    with expect_errno(errno.ENOENT):
        await (await t.client(client.sys)).wait([handle])
    duplicate = await client.sys.dup(client.fd)
    await client.close()
    client.fd = duplicate
    expect(await client.is_signaled(handle), "the handle to work")


@case("IOCTL-6")
async def unknown_requests(t: Target) -> None:
    """An unknown DRM number is EINVAL. Only another type of ioctl is ENOTTY."""
    client = await t.client()
    for request, wanted in ((0x64FE, errno.EINVAL), (0x649F, errno.EINVAL), (0x6500, errno.ENOTTY)):
        with expect_errno(wanted):
            await client.sys.ioctl(client.fd, 0xC008_0000 | request, bytearray(8))


@case("IOCTL-5")
async def render_node_refuses_dumb_buffers(t: Target) -> None:
    """What needs a primary node is EACCES on a render node."""
    if "renderD" not in t.node:
        raise Skip("not a render node")
    with expect_errno(errno.EACCES):
        await (await t.client()).call(abi.DRM_IOCTL_MODE_CREATE_DUMB, width=1, height=1, bpp=8)


@case("IOCTL-2")
async def version_reports_lengths(t: Target) -> None:
    """VERSION gives each string's whole length, and writes no more than there is room for."""
    client = await t.client()
    driver, name = await client.driver(), bytearray(b"????")
    version = await client.call(abi.DRM_IOCTL_VERSION, name=name, name_len=2)
    expect_equal((version.name_len, name.decode()), (len(driver), driver[:2] + "??"))
