"""Subsystem restart: what a Cloud AI 100 does when one workload crashes."""

import errno

from accelemu.tools.conform.case import case, expect, expect_equal, expect_errno
from accelemu.tools.conform.cases._qaic import DATA_BYTES, DONE, echo_image, open_user
from accelemu.tools.conform.target import Target
from accelemu.uapi.clock import MS
from accelemu.uapi.qaic import TO_DEVICE
from accelemu.umd.cmd.hexagon import HexagonBuilder
from accelemu.umd.qaic.card import Slice
from accelemu.umd.qaic.image import DATA, Program, build_image


@case("QAIC-27")
async def a_crash_affects_one_workload(t: Target) -> None:
    """A neighbour's run goes on. The image stays loaded, to be activated and sliced again."""
    user = await open_user(t)
    neighbour = await user.echo(seconds=0.02)
    image = await user.load_image(echo_image(nsps=2, seconds=0.02))
    free = await user.free()
    victim = await user.echo(image)
    await victim.start(1)
    await neighbour.start(2)
    await t.sleep(MS)
    user.hardware.crash(victim.dbc)
    await neighbour.wait()
    await user.await_restart(victim.dbc)
    outputs = [echo.result.mapping.data[0] for echo in (victim, neighbour)]
    expect_equal(outputs, [0, 2], "the two outputs")
    expect_equal(await user.free(), free, "what is free after the restart")
    again = await user.echo(image)
    with expect_errno(errno.EINVAL):
        await user.execute(again.dbc, victim.source.handle)
    await again.check()


@case("QAIC-27", "QAIC-29")
async def a_bad_program_crashes(t: Target) -> None:
    """A page fault on one NSP stops the workload's others too, and the card says what it was."""
    user, hangs, faults = await open_user(t), HexagonBuilder(), HexagonBuilder()
    hangs.poll(DATA + 4, 1)
    faults.delay(0.001)
    faults.store(DATA + DATA_BYTES, 1)
    programs = [Program(bytes(hangs)), Program(bytes(faults))]
    image = build_image(programs, DATA_BYTES, doorbell=DATA, after=[DONE])
    echo = await user.echo(await user.load_image(image))
    await echo.start()
    with expect_errno(errno.EPIPE):
        await echo.wait()
    reason = await user.last_crash()
    expect(f"page fault: write at {DATA + DATA_BYTES:#x}" in reason, f"a page fault, not {reason}")
    await user.await_restart(echo.dbc)
    await (await user.echo(nsps=2)).check()


@case("QAIC-28", overrides={"qsm.restart_step_us": 10_000})
async def states_and_uevents(t: Target) -> None:
    """A DBC goes through every state in order, with a uevent for each change."""
    user = await open_user(t)
    await user.idle_dbc()
    states = [await user.state(1)]
    dbc = await user.idle_dbc()
    states.append(await user.state(dbc))
    user.hardware.crash(dbc)
    for pause in (5, 10, 10, 10):
        await t.sleep(pause * MS)
        states.append(await user.state(dbc))
    expect_equal(states, [0, 1, 2, 3, 4, 0], "what sysfs showed")
    events = [event.variables for event in t.machine.kernel.uevents][1:]
    expect_equal(events, [f"DBC_ID=1 DBC_STATE={n}" for n in (1, 2, 3, 4, 5, 0)], "the uevents")


@case("QAIC-29")
async def errors_during_a_restart(t: Target) -> None:
    """A blocked wait gives EPIPE. New calls find that the DBC is no longer the caller's."""
    user = await open_user(t)
    dbc = await user.idle_dbc()
    handle = await user.stuck(dbc)
    async with t.blocked(lambda: user.wait(dbc, handle)) as waiter:
        user.hardware.crash(dbc)
        with expect_errno(errno.EPIPE):
            await waiter.result()
    expect_equal(await user.state(dbc), 2, "the DBC's state")
    with expect_errno(errno.EPERM):
        await user.execute(dbc, handle)
    with expect_errno(errno.EPERM):
        await user.wait(dbc, handle)
    with expect_errno(errno.EINVAL):
        await user.attach(handle, dbc, TO_DEVICE, [Slice()])
    expect(await user.idle_dbc() != dbc, "a DBC not to be handed out during its restart")
