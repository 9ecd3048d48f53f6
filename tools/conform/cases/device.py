"""The core's side of a device's life: its nodes, its dump, wedging and unplug."""

import errno
import re

from accelemu.tools.conform.case import case, expect, expect_equal, expect_errno
from accelemu.tools.conform.client import WRITE
from accelemu.tools.conform.target import Target
from accelemu.uapi import abi


@case("RESET-5", "RESET-6", "IOCTL-5")
async def unplug(t: Target) -> None:
    """After an unplug, ioctls are ENODEV and open is ENXIO, but mappings and close still work."""
    client, kernel = await t.client(), t.machine.kernel
    mapping = await client.map(await client.create_buffer())
    kernel.devices[0].unplug()
    with expect_errno(errno.ENODEV):
        await client.capability(abi.DRM_CAP_PRIME)
    with expect_errno(errno.ENXIO):
        await t.client()
    expect_equal([event.action for event in kernel.uevents], ["remove"], "the uevents")
    await client.close()
    mapping.data[:] = 1
    await client.sys.munmap(mapping)


@case("RESET-5", "ERR-4")
async def unplug_ends_vgem_fences(t: Target) -> None:
    """A vgem fence that is pending at the unplug ends with ENODEV."""
    client = await t.driver_client("vgem")
    handle = (await client.create_buffer()).handle
    await client.call(abi.DRM_IOCTL_VGEM_FENCE_ATTACH, handle=handle)
    fence = await client.implicit_fence(await client.export_buffer(handle), WRITE)
    t.machine.kernel.devices[0].unplug()
    expect_equal(await client.status(fence), -errno.ENODEV, "the status")


@case("RESET-3", "RESET-4", "IOCTL-5")
async def wedge(t: Target) -> None:
    """A wedged device refuses ioctls with EIO, and names its remedies, mildest first."""
    client, kernel = await t.client(t.process("culprit")), t.machine.kernel
    kernel.devices[0].wedge(("bus-reset", "rebind"), t.emulated(client.sys))
    with expect_errno(errno.EIO):
        await client.capability(abi.DRM_CAP_PRIME)
    wanted = f"WEDGED=rebind,bus-reset PID={client.sys.pid} TASK=culprit"
    expect_equal([event.variables for event in kernel.uevents], [wanted], "the uevents")


@case("IOCTL-7")
async def nodes_and_debugfs(t: Target) -> None:
    """A device's dump is in debugfs under its node's class, for privileged processes only."""
    machine = t.machine
    match = re.fullmatch(r"/dev/(accel|dri)/(accel0|card0|renderD128)", t.node)
    expect(match, f"the first minor in /dev/accel or /dev/dri, not {t.node}")
    path = f"/sys/kernel/debug/{t.node.split('/')[2]}/0/state"
    client, root = await t.client(), await t.client(t.process(privileged=True))
    await client.add_implicit_fence(
        await client.create_dma_buf(), (await t.gate(client.sys)).fd, WRITE
    )
    with expect_errno(errno.EACCES):
        await client.read_file(path)
    for text in (await root.read_file(path), machine.dump()):
        expect(re.search(r"WRITE: fence \d+:1 \(sw_sync", text), f"the buffer's fence in:\n{text}")
