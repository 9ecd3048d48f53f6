"""Where amdxdna puts contexts, which clock it picks, and how they share the array."""

import errno

from accelemu.tools.conform.case import case, expect, expect_equal, expect_errno
from accelemu.tools.conform.cases._xdna import (
    COMPLETED,
    HIGH,
    LOW,
    NORMAL,
    REALTIME,
    Npu,
    hardware,
    stand_in,
)
from accelemu.tools.conform.target import Target
from accelemu.uapi import abi
from accelemu.uapi.clock import MS


async def _places(npu: Npu, *widths: int) -> list[tuple[int, int] | str]:
    """Where each of these lands on an idle device, which is left idle."""
    contexts, places = [], list[tuple[int, int] | str]()
    for width in widths:
        try:
            contexts.append(await npu.context(width))
        except OSError as error:
            places.append(errno.errorcode[error.errno or 0])
        else:
            places.append(await npu.place(contexts[-1]))
    for context in contexts:
        await npu.destroy(context)
    return places


@case("SOLVER-1", "SOLVER-2", "SOLVER-5", "SOLVER-6", "SOLVER-7")
async def placement_on_npu1(t: Target) -> None:
    """Partitions start at column 1, unaligned, and are shared once none is free."""
    npu = await Npu.open_kind(t, "npu1")
    expect_equal(await _places(npu, 1, 1, 1, 1, 1), [(1, 1), (2, 1), (3, 1), (4, 1), (1, 1)])
    expect_equal(await _places(npu, 4, 1), [(1, 4), "ENODEV"])
    expect_equal(await _places(npu, 0, 6, 1, 3), ["EINVAL", "EINVAL", (1, 1), (2, 3)])
    expect_equal((await npu.entry(await npu.context(2))).num_col, 2)
    await npu.create_context(num_tiles=7)
    expect_equal((await npu.listing())[1].num_col, 1, "the width of 7 tiles")


@case("SOLVER-2", "SOLVER-5", "SOLVER-6", "SOLVER-7")
async def placement_on_npu4_spatial(t: Target) -> None:
    """Partitions start at a multiple of their width, and are never merged."""
    npu = await Npu.open_kind(t, "npu4-spatial")
    expect_equal(await _places(npu, 3, 3, 3, 2), [(0, 3), (3, 3), (0, 3), (6, 2)])
    expect_equal(await _places(npu, 2, 2, 4, 8), [(0, 2), (2, 2), (4, 4), "ENODEV"])


@case("SOLVER-3", "SOLVER-9")
async def placement_on_npu4(t: Target) -> None:
    """Every context gets the whole array, and its clock follows the width that it asked for."""
    npu = await Npu.open_kind(t, "npu4")
    expect_equal(await _places(npu, 1, 8, 9), [(0, 8), (0, 8), "EINVAL"])
    context = await npu.context(4, gops=100, fps=60)
    expect_equal((await npu.place(context), await npu.clock()), ((0, 8), 792))


@case("SOLVER-6", "SOLVER-8")
async def ties_go_to_the_oldest_partition(t: Target) -> None:
    """Freed columns make a younger partition, and survivors stay where they are."""
    npu = await Npu.open_kind(t, "npu1")
    first, second = await npu.context(2), await npu.context(2)
    await npu.destroy(first)
    later = [await npu.context(2) for _ in range(3)]
    expect_equal([(await npu.place(each))[0] for each in later], [1, 3, 1], "the starts")
    await npu.destroy(later[0])
    with expect_errno(errno.ENODEV):
        await npu.context(1)
    await npu.destroy(later[2])
    expect_equal([await npu.place(each) for each in (second, later[1])], [(3, 2)] * 2)
    expect_equal(await _places(npu, 1), [(1, 1)])


@case("SOLVER-7")
async def refusal_names_the_holders(t: Target) -> None:
    """The driver's log says which columns are held, and by whom."""
    npu = await Npu.open_kind(t, "npu1")
    holder = await Npu.open(t, t.process("camera"))
    await holder.context(3)
    with expect_errno(errno.ENODEV):
        await npu.context(2)
    wanted = f"columns 1-3 held by hwctx1 of camera (pid {holder.sys.pid})"
    expect(wanted in t.machine.dmesg()[-1], f"the log to say '{wanted}'")


@case("SOLVER-4")
async def demand(t: Target) -> None:
    """Each context's own demand, in 32 bits, must fit its width at the top clock."""
    npu = await Npu.open(t)
    most = (4096 * 1800 if await npu.columns() == 8 else 2048 * 1600) // 1000 // 2
    for qos in ({"fps": 1}, {"latency": 2000}, {"fps": 1, "latency": 1000}):
        await npu.context(1, None, gops=most, **qos)
        with expect_errno(errno.EINVAL):
            await npu.context(1, None, gops=most + 1, **qos)
    with expect_errno(errno.EINVAL):
        await npu.context(1, gops=most, fps=1, latency=500)
    await npu.context(1, gops=1 << 30, fps=2)


@case("SOLVER-9", "SOLVER-10")
async def clock_levels(t: Target) -> None:
    """A raised level outlasts its cause, and a power mode pins the clock."""
    npu = await Npu.open(t, t.process(privileged=True))
    low, medium, top = (792, 1267, 1800) if await npu.columns() == 8 else (800, 1024, 1600)
    if not t.real:
        expect_equal(await npu.clock(), top, "the clock after boot")
    light = await npu.context(gops=1, fps=1)
    clocks = [await npu.clock()]
    plain = await npu.context(gops=1)
    raised = await npu.context(gops=1, fps=1)
    for context in (plain, raised):
        await npu.destroy(context)
        clocks.append(await npu.clock())
    expect_equal(clocks, [low, top, low], "the clocks")
    for mode, wanted in ((3, top), (2, medium), (1, low)):
        await npu.set(0, mode)
        await npu.destroy(await npu.context())
        expect_equal(await npu.clock(), wanted, f"the clock in mode {mode}")
    await npu.destroy(light)
    await npu.set(0, 0)
    expect_equal(await npu.clock(), low, "the clock with no context")


@case("SOLVER-11", "MBOX-5")
async def failed_create_leaks_nothing(t: Target) -> None:
    """Whichever step fails, columns, heap, slots, clock and firmware are as they were."""
    npu, hw = await Npu.open(t), hardware(t)
    survivor = await npu.context(gops=1, fps=1)

    async def state() -> object:
        partitions = [(each.columns, len(each.contexts)) for each in hw.firmware.partitions]
        held = len(await npu.listing()), await npu.heap_usage(), await npu.clock()
        return held, hw.device.solver, partitions, hw.device.bus.vram.mapped

    before = await state()
    for opcode in (abi.MSG_OP_CREATE_CONTEXT, abi.MSG_OP_MAP_HOST_BUFFER, None):
        t.machine.inject(f"refused-request:opcode={opcode}" if opcode else "failed-clock-change")
        with expect_errno(errno.EINVAL):
            await npu.context()
        expect_equal(await state(), before, f"the state after step {opcode} failed")
    expect_equal([await npu.run(survivor), await npu.run(await npu.context())], [COMPLETED] * 2)


@case("SOLVER-5")
async def partitions_run_at_once(t: Target) -> None:
    """Contexts on different partitions overlap, and those on one take turns."""
    npu = await Npu.open_kind(t, "npu1", "npu4-spatial")
    width = await npu.columns() // 2
    a, b, shares_with_a = [await npu.context(width, stand_in(t, 0.1)) for _ in range(3)]
    for other, wanted in ((b, 100), (shares_with_a, 200)):
        start = t.machine.now
        await npu.submit(a, await npu.command())
        await npu.run(other)
        await npu.finish(a)
        expect_equal((t.machine.now - start) // MS, wanted, "the milliseconds for both")


async def _order(t: Target, npu: Npu, priorities: tuple[int, ...], each: int, ms: int) -> str:
    """The order in which contexts a, b, ... on one partition run `each` commands of `ms`."""
    ran: list[str] = []
    contexts = [
        await npu.context(
            await npu.columns(),
            stand_in(t, ms / 1000, lambda _, name=name: ran.append(name)),
            priority=priority,
        )
        for name, priority in zip("abcde", priorities, strict=False)
    ]
    command = await npu.command()
    for context in contexts:
        for _ in range(each):
            await npu.submit(context, command)
        await t.sleep(MS // 5)
    for context in contexts:
        await npu.destroy(context)
    return "".join(ran)


@case("XDNA-35")
async def priorities(t: Target) -> None:
    """At a command's end the highest priority goes next. 0 means high, and npu1 has only high."""
    npu = await Npu.open(t)
    order = await _order(t, npu, (LOW, NORMAL, 0, HIGH, REALTIME), 2, 5)
    expect_equal(order, "aeeccddbba" if await npu.columns() == 8 else "abcdeabcde")


@case("XDNA-36")
async def time_quota(t: Target) -> None:
    """Equals change over at the first command's end after 30 ms, where there is a quota."""
    npu = await Npu.open(t)
    order = await _order(t, npu, (NORMAL, NORMAL), 4, 12)
    expect_equal(order, "aaabbbab" if await npu.columns() == 8 else "abababab")
