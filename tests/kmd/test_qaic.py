"""The qaic driver's numbers against Linux's, and the driver and card against garbage."""

import contextlib
import random

import pytest

from accelemu.tools.conform.cases._qaic import echo_image, open_user
from accelemu.tools.conform.target import Target
from accelemu.tools.machine import open_machine
from accelemu.uapi import abi
from accelemu.uapi.clock import MS, SEC
from accelemu.uapi.structs import ffi
from accelemu.umd.qaic.card import activation, command, deactivation

LINUX_IOCTLS = {
    "MANAGE": 0xC0106440,
    "CREATE_BO": 0xC0106441,
    "MMAP_BO": 0xC0106442,
    "ATTACH_SLICE_BO": 0x40206443,
    "EXECUTE_BO": 0x40106444,
    "PARTIAL_EXECUTE_BO": 0x40106445,
    "WAIT_BO": 0x40106446,
    "PERF_STATS_BO": 0xC0106447,
    "DETACH_SLICE_BO": 0x40086448,
}
LINUX_LAYOUTS = {
    "qaic_attach_slice_entry": (
        72,
        "size sem0 sem1 sem2 sem3 dev_addr db_addr db_data db_len offset",
    ),
    "qaic_sem": (8, "val index presync cmd flags pad"),
    "qaic_partial_execute_entry": (16, "handle dir resize"),
    "qaic_wait": (16, "handle timeout dbc_id pad"),
    "qaic_attach_slice_hdr": (24, "count dbc_id handle dir size"),
    "qaic_manage_trans_dma_xfer": (32, "hdr tag pad addr size"),
    "qaic_manage_trans_activate_to_dev": (24, "hdr queue_size eventfd options pad"),
    "qaic_manage_trans_activate_from_dev": (24, "hdr status dbc_id options"),
}


def test_numbers_and_layouts_are_linux_s():
    assert {name: getattr(abi, f"DRM_IOCTL_QAIC_{name}") for name in LINUX_IOCTLS} == LINUX_IOCTLS
    for name, (size, fields) in LINUX_LAYOUTS.items():
        ctype = ffi.typeof(f"struct {name}")
        assert (ffi.sizeof(ctype), [field for field, _ in ctype.fields]) == (size, fields.split())


def damaged(rng, data):
    data = bytearray(data)
    for _ in range(rng.choice((0, 0, 0, 1, 3))):
        data[rng.randrange(len(data))] = rng.choice((0, 1, 8, 255, rng.randrange(256)))
    return bytes(data)


async def misbehave(rng, user, echoes):
    dbc, image = rng.randrange(4), rng.randrange(1, 12)
    step = rng.randrange(7)
    if step == 0:
        echoes.append(await user.echo(await user.load_image(damaged(rng, echo_image(nsps=2)))))
    elif step == 1:
        parts = [
            command(abi.ACCELEMU_QAIC_ACTIVATE, image),
            activation(rng.choice((1, 2, 8))),
            deactivation(dbc),
            command(abi.ACCELEMU_QAIC_DEACTIVATE, dbc, flags=rng.randrange(2)),
            command(rng.randrange(35), image),
        ]
        await user.manage(*(damaged(rng, rng.choice(parts)) for _ in range(rng.choice((1, 3, 90)))))
    elif step == 2 and dbc in user.hardware.card.workloads:
        if user.hardware.card.workloads[dbc].running:
            user.hardware.crash(dbc)
    elif step == 3:
        await user.process.clock.sleep(rng.choice((1, 20)) * MS)
    elif echoes:
        echo = rng.choice(echoes[-3:])
        await echo.start()
        await echo.user.wait(echo.dbc, echo.result.handle, 1)


@pytest.mark.parametrize("seed", range(8))
async def test_garbage_harms_no_bystander_and_leaks_nothing(virtual_clock, seed):
    rng, echoes = random.Random(seed), []
    async with open_machine("aic100", seed=seed) as machine:
        target = Target(machine.nodes[0], [], machine)
        bystander, *users = [await open_user(target) for _ in range(3)]
        fillers = [await bystander.idle_dbc() for _ in range(4)]
        safe = await bystander.echo()
        for dbc in fillers:
            await bystander.deactivate(dbc)
        free = await bystander.free()
        for _ in range(150):
            with contextlib.suppress(OSError):
                await misbehave(rng, rng.choice(users), echoes)
        for user in users:
            await user.process.kill()
        await machine.sim.sleep(SEC)
        await safe.check()
        assert await bystander.free() == free
        await bystander.process.exit()
        assert not machine.kernel.allocated()
        assert machine.hardware[0].bus.iommu.mapped == 0
