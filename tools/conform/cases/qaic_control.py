"""The Cloud AI 100's control path: MANAGE, and the life of a workload."""

import errno
import struct
import zlib

import trio

from accelemu.tools.conform.case import case, expect, expect_equal, expect_errno
from accelemu.tools.conform.cases._qaic import (
    OUTPUT,
    PAGE,
    STATUS_QUERY,
    echo_image,
    expect_refusal,
    open_user,
)
from accelemu.tools.conform.target import Target
from accelemu.uapi import abi
from accelemu.uapi.clock import MS, SEC
from accelemu.uapi.qaic import TO_DEVICE
from accelemu.umd.qaic.card import Slice, activation, command, deactivation


@case("QAIC-1", overrides={"card.nsps": 16})
async def nsps_are_never_shared(t: Target) -> None:
    """A workload that finds too few idle NSPs is refused with -13, until another gives way."""
    first, second = await open_user(t), await open_user(t)
    wide = await first.echo(nsps=14)
    image = await second.load_image(echo_image(nsps=3))
    with expect_refusal(-13):
        await second.activate(image)
    await (await second.echo(nsps=2)).check()
    await wide.check()
    await first.deactivate(wide.dbc)
    await (await second.echo(image)).check()


@case("QAIC-1", "QAIC-9", overrides={"card.nsps": 16})
async def sixteen_workloads_run_at_once(t: Target) -> None:
    """The card gives each a DBC of its own choosing, they overlap, and there is no 17th."""
    user = await open_user(t)
    image = await user.load_image(echo_image(seconds=0.01))
    echoes = [await user.echo(image) for _ in range(16)]
    expect_equal(sorted(echo.dbc for echo in echoes), list(range(16)), "the DBCs")
    with expect_refusal(-13):
        await user.activate(image)
    start = t.machine.now
    async with trio.open_nursery() as nursery:
        for fill, echo in enumerate(echoes, 1):
            nursery.start_soon(echo.check, fill)
    expect(10 * MS < t.machine.now - start < 12 * MS, "16 runs of 10 ms to take 10 ms")


@case("QAIC-2", "QAIC-10", "QAIC-14", "QAIC-17", "QAIC-21")
async def a_dbc_belongs_to_one_file(t: Target) -> None:
    """Another file, even of the same process, can neither use nor stop a workload."""
    owner = await open_user(t)
    echo, other = await owner.echo(), await open_user(t, owner.process)
    handle = (await other.create_buffer(PAGE)).handle
    with expect_errno(errno.EINVAL):
        await other.attach(handle, echo.dbc, TO_DEVICE, [Slice()])
    with expect_errno(errno.EPERM):
        await other.execute(echo.dbc, handle)
    with expect_errno(errno.EPERM):
        await other.wait(echo.dbc, handle)
    with expect_errno(errno.EPERM):
        await other.deactivate(echo.dbc)
    await other.manage(command(abi.ACCELEMU_QAIC_DEACTIVATE, echo.dbc))
    with expect_refusal(abi.ACCELEMU_QAIC_INVALID):
        await other.unload_image(1)
    await echo.check()


@case("QAIC-3")
async def life_cycle(t: Target) -> None:
    """Deactivating frees NSPs and the DBC but keeps the image, and unloading frees the rest."""
    user = await open_user(t)
    nsps, dbcs, memory = await user.free()
    image = await user.load_image(echo_image())
    loaded = await user.free()
    expect_equal(loaded, (nsps, dbcs, memory - PAGE), "what is free after loading")
    for fill in (1, 2):
        echo = await user.echo(image)
        expect_equal((await user.free())[:2], (nsps - 1, dbcs - 1), "what is free while active")
        expect_equal(await user.peek(echo.dbc, OUTPUT, 8), bytes(8), "a new workload's data")
        await echo.check(fill)
        with expect_refusal(abi.ACCELEMU_QAIC_BUSY):
            await user.unload_image(image)
        await user.deactivate(echo.dbc)
        expect_equal(await user.free(), loaded, "what is free after deactivating")
    await user.unload_image(image)
    expect_equal(await user.free(), (nsps, dbcs, memory), "what is free after unloading")
    with expect_refusal(abi.ACCELEMU_QAIC_INVALID):
        await user.activate(image)


@case("QAIC-4")
async def input_drives_the_workload(t: Target) -> None:
    """An active workload does nothing until the doorbell of its input rings."""
    user = await open_user(t)
    echo = await user.echo()
    await user.execute(echo.dbc, echo.result.handle)
    with expect_errno(errno.ETIMEDOUT):
        await user.wait(echo.dbc, echo.result.handle, 100)
    await user.deactivate(echo.dbc)
    await (await user.echo()).check()


@case("QAIC-5")
async def offline_is_enodev(t: Target) -> None:
    """Once the card has gone, a blocked wait ends and every ioctl gives ENODEV."""
    user = await open_user(t)
    dbc = await user.idle_dbc()
    handle = await user.stuck(dbc)
    async with t.blocked(lambda: user.wait(dbc, handle)) as waiter:
        user.hardware.unplug()
        with expect_errno(errno.EPERM):
            await waiter.result()
    for call in (
        user.resources,
        lambda: user.create_buffer(PAGE),
        lambda: user.attach(handle, dbc, TO_DEVICE, [Slice()]),
        lambda: user.execute(dbc, handle),
        lambda: user.execute_part(dbc, handle, 0),
        lambda: user.wait(dbc, handle),
        lambda: user.stats(dbc, handle),
        lambda: user.detach(handle),
    ):
        with expect_errno(errno.ENODEV):
            await call()


@case("QAIC-6")
async def manage_checks_its_message(t: Target) -> None:
    """Bad lengths, counts, types and fields are EINVAL, and bad pointers EFAULT."""
    user = await open_user(t)
    for fields in ({"len": 4097}, {"count": 0}, {"count": 513}, {"count": 2}, {"len": 16}):
        with expect_errno(errno.EINVAL):
            await user.manage(STATUS_QUERY, **fields)
    not_for_users = set(range(22)) - {1, 5, 7, 10, 12}
    for part in (
        *(struct.pack("<II", kind, 8) for kind in not_for_users),
        struct.pack("<II", 12, 4),
        struct.pack("<II", 12, 16),
        struct.pack("<III", 1, 12, 0),
        struct.pack("<IIIIQQ", 5, 32, 0, 0, PAGE, 0),
        activation(0),
        activation(2**32 - 1),
        activation(8, pad=1),
        deactivation(0, pad=1),
        deactivation(16),
    ):
        with expect_errno(errno.EINVAL):
            await user.manage(part)
    with expect_errno(errno.EFAULT):
        await user.manage(STATUS_QUERY, data=PAGE)
    with expect_errno(errno.EFAULT):
        await user.manage(struct.pack("<IIIIQQ", 5, 32, 0, 0, PAGE, 8))


@case("QAIC-7", "QAIC-12")
async def the_reply_replaces_the_request(t: Target) -> None:
    """Two status queries of 8 bytes come back as two replies of 24, which say protocol 5.0."""
    user = await open_user(t)
    await user.manage(STATUS_QUERY, STATUS_QUERY)
    expect_equal(user.reply, 2 * struct.pack("<IIHHIQ", 14, 24, 5, 0, 0, 1), "the reply")
    expect_equal(user.reply_count, 2, "count")
    with expect_errno(errno.EFAULT):
        await user.manage(STATUS_QUERY, data=bytearray(STATUS_QUERY))


@case("QAIC-7")
async def silence_and_bad_crcs(t: Target) -> None:
    """No answer is ETIMEDOUT after 60 s, a damaged one EPIPE, and the channel still works."""
    user = await open_user(t)
    t.machine.inject("lost-reply")
    start = t.machine.now
    with expect_errno(errno.ETIMEDOUT):
        await user.manage(activation(8))
    expect_equal((t.machine.now - start) // SEC, 60, "the seconds waited")
    t.machine.inject("garbled-reply")
    with expect_errno(errno.EPIPE):
        await user.manage(STATUS_QUERY)
    await (await user.echo()).check()


@case("QAIC-8")
async def a_refusal_is_copied_out(t: Target) -> None:
    """A failed status or activation is ECANCELED with its reply, and a failed passthrough is 0."""
    user = await open_user(t)
    t.machine.inject("refused-request")
    with expect_errno(errno.ECANCELED):
        await user.manage(STATUS_QUERY)
    expect_equal(struct.unpack("<II4xi8x", user.reply), (14, 24, -2), "the status reply")
    with expect_errno(errno.ECANCELED):
        await user.manage(activation(8))
    expect_equal(struct.unpack("<IIi12x", user.reply), (8, 24, -1), "the activate reply")
    [(kind, reply)] = await user.manage(command(abi.ACCELEMU_QAIC_UNLOAD_IMAGE, 99))
    expect_equal((kind, *struct.unpack_from("<Ii", reply, 8)), (3, 8, -1), "the passthrough reply")


@case("QAIC-10")
async def deactivating_takes_two_transactions(t: Target) -> None:
    """The deactivate transaction only blocks the DBC. The card's reply is counted, not copied."""
    user = await open_user(t)
    echo, free = await user.echo(), await user.free()
    expect_equal(await user.manage(deactivation(echo.dbc)), [], "the reply")
    expect_equal((await user.free(), await user.state(echo.dbc)), (free, 1), "the card's state")
    with expect_errno(errno.EPERM):
        await echo.start()
    replies = await user.manage(command(abi.ACCELEMU_QAIC_DEACTIVATE, echo.dbc))
    expect_equal(([kind for kind, _ in replies], user.reply_count), ([3], 2), "types and count")
    expect_equal(await user.state(echo.dbc), 0, "the DBC's state")


@case("QAIC-8", "QAIC-10")
async def a_refused_deactivation_unblocks(t: Target) -> None:
    """If the card refuses, MANAGE gives ECANCELED and the DBC works as before."""
    user = await open_user(t)
    echo = await user.echo(seconds=0.01)
    await echo.start()
    request = command(abi.ACCELEMU_QAIC_DEACTIVATE, echo.dbc, flags=abi.ACCELEMU_QAIC_IF_IDLE)
    with expect_errno(errno.ECANCELED):
        await user.manage(deactivation(echo.dbc), request)
    await echo.wait()
    await echo.check()


@case("QAIC-11", "QAIC-21")
async def releasing_drops_everything(t: Target) -> None:
    """Deactivating wakes a waiter with EPERM, and leaves buffers neither queued nor sliced."""
    user = await open_user(t)
    dbc = await user.idle_dbc()
    handle = await user.stuck(dbc)
    async with t.blocked(lambda: user.wait(dbc, handle)) as waiter:
        await user.deactivate(dbc)
        with expect_errno(errno.EPERM):
            await waiter.result()
    dbc = await user.idle_dbc()
    with expect_errno(errno.EINVAL):
        await user.execute(dbc, handle)
    await user.attach(handle, dbc, TO_DEVICE, [Slice()])
    await user.execute(dbc, handle)
    await user.wait(dbc, handle)


@case("QAIC-11")
async def closing_terminates(t: Target) -> None:
    """A user that is killed, even in the middle of an activation, leaves nothing on the card."""
    bystander, doomed = await open_user(t), await open_user(t)
    echo = await bystander.echo()
    free = await bystander.free()
    await doomed.load_constants(bytes(PAGE))
    await (await doomed.echo(seconds=1)).start()
    image = await doomed.load_image(echo_image())

    async def activate() -> None:
        with expect_errno(errno.EINTR):
            await doomed.activate(image)

    async with trio.open_nursery() as nursery:
        nursery.start_soon(activate)
        await t.sleep(t.machine.kernel.ioctl_cost + 1)
        await t.emulated(doomed.process).kill()
    expect_equal(await bystander.free(), free, "what is free")
    expect_equal([await bystander.state(dbc) for dbc in range(3)], [1, 0, 0], "the DBCs' states")
    await echo.check()


@case("QAIC-12")
async def wire_format(t: Target) -> None:
    """On the wire a message has a 32-byte header with a CRC, and its FIFOs share an allocation."""
    user = await open_user(t)
    async with trio.open_nursery() as nursery:
        nursery.start_soon(user.activate, await user.load_image(echo_image()), 0, 100)
        await t.sleep(t.machine.kernel.ioctl_cost + 1)
        [exchange] = user.hardware.device.channel.exchanges.values()
        message = exchange.memory[4096:].tobytes()
    client = int((await user.client.fdinfo())["drm-client-id"])
    crc, *header = struct.unpack_from("<8I", message)
    expect_equal(header, [0x43494151, 2, 32 + 24 + 40, 2, client, 2**32 - 1, 0], "the header")
    expect_equal(crc, zlib.crc32(bytes(4) + message[4:]), "the CRC")
    expect_equal(struct.unpack_from("<II", message, 32), (4, 24), "the passthrough's header")
    kind, size, requests, responses, *sizes = struct.unpack_from("<IIQQIII", message, 56)
    expect_equal((kind, size, sizes), (9, 40, [100, 100, 8192]), "the activate transaction")
    expect_equal(responses - requests, 8192 - 4 * 100, "the offset of the response FIFO")


@case("QAIC-5", "QAIC-12", overrides={"qsm.protocol_minor": 5})
async def only_protocol_5_0(t: Target) -> None:
    """A card that speaks another version never comes online."""
    with expect_errno(errno.ENODEV):
        await t.client()


@case("QAIC-1", "QAIC-8", overrides={"card.nsps": 16, "card.ddr_bytes": 1 << 30})
async def out_of_card_memory(t: Target) -> None:
    """A 14-NSP model that does not fit fails twice with -4, holds nothing, and harms no other."""
    user = await open_user(t)
    image = await user.load_image(echo_image(nsps=14, data_bytes=1 << 30))
    free = await user.free()
    for _ in range(2):
        with expect_refusal(-4):
            await user.activate(image)
        expect_equal(await user.free(), free, "what is free")
        expect_equal(await user.state(0), 0, "the first DBC's state")
    await (await user.echo()).check()
