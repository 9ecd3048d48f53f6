"""amdxdna's commands: submitting, waiting, chains, failures, and the timeout."""

import errno
import struct

from accelemu.tools.conform.case import Skip, case, expect, expect_equal, expect_errno
from accelemu.tools.conform.cases._xdna import (
    ABORT,
    CHAIN,
    CMD,
    COMPLETED,
    DEV,
    ERROR,
    NEW,
    PREEMPT,
    PREEMPT_ELF,
    REGISTER_WRITE,
    START_CU,
    START_NPU,
    TIMEOUT,
    Bo,
    Npu,
    hardware,
    packet,
    stand_in,
)
from accelemu.tools.conform.client import FOR_SUBMIT, READ
from accelemu.tools.conform.target import Target
from accelemu.uapi import abi
from accelemu.uapi.clock import MS, SEC


def _poisoned(command: Bo, start: int = 4) -> bool:
    return bool((command.data[start:] == 0xFF).all())


@case("XDNA-24")
async def submit_checks(t: Target) -> None:
    """EXEC_CMD checks its fields, and its arguments before its context."""
    npu = await Npu.open(t)
    context, command = await npu.context(), await npu.command()
    for fields in (
        *({name: 1} for name in ("ext", "ext_flags", "type")),
        {"type": 2},
        {"cmd_count": 0},
        {"cmd_count": 2},
        {"arg_count": 4096},
        {"cmd_handles": 99},
        {"cmd_handles": await npu.create(4096, DEV)},
        {"hwctx": 9},
    ):
        with expect_errno(errno.EINVAL):
            await npu.submit(context, command, (), **fields)
    with expect_errno(errno.ENOENT):
        await npu.submit(context, command, [99], hwctx=9)
    with expect_errno(errno.EFAULT):
        await npu.submit(context, command, arg_count=1)
    expect_equal(await npu.submit(context, command, [command.handle] * 4095), 0, "the first number")


@case("XDNA-25")
async def four_deep(t: Target) -> None:
    """The fifth submit sleeps until the first command ends, and a signal interrupts it."""
    npu = await Npu.open(t)
    context, command = await npu.context(1, stand_in(t, 0.2)), await npu.command()
    for _ in range(4):
        await npu.submit(context, command)
    async with t.blocked(lambda: npu.submit(context, command)) as fifth:
        t.emulated(npu.sys).interrupt()
        with expect_errno(errno.EINTR):
            await fifth.result()
    expect_equal(await npu.submit(context, command), 4, "the fifth's number")
    expect_equal((await npu.entry(context)).command_completions, 1, "the completions by then")


@case("XDNA-26", "XDNA-27", "XDNA-28", "XDNA-29")
async def timeline(t: Target) -> None:
    """Command n signals point n, in order, but a wait for point 0 is for all so far."""
    npu = await Npu.open(t)
    context = await npu.context(1, stand_in(t, 0.01))
    commands = [await npu.command() for _ in range(3)]
    commands[0].data[0] &= 0xF0
    expect_equal([await npu.submit(context, each) for each in commands], [0, 1, 2], "the numbers")
    with expect_errno(errno.EOPNOTSUPP):
        await npu.call(abi.DRM_IOCTL_AMDXDNA_WAIT_CMD, hwctx=context.handle)
    for handle, point, flags, error in (
        (context.syncobj, 1, 0, errno.ETIME),
        (context.syncobj, 3, 0, errno.EINVAL),
        (context.syncobj, 3, FOR_SUBMIT, errno.ETIME),
        (99, 1, 0, errno.ENOENT),
    ):
        with expect_errno(error):
            await npu.wait([handle], [point], flags=flags, timeout=MS)
    expect_equal(commands[0].state, NEW, "the state of a running command")
    await npu.finish(context, 1)
    expect_equal([each.state for each in commands], [COMPLETED, COMPLETED, NEW], "at point 1")
    await npu.finish(context, 0)
    expect_equal(commands[2].state, COMPLETED, "the last state after a wait for point 0")


@case("XDNA-26")
async def arguments_do_not_order(t: Target) -> None:
    """A buffer gets the job's fence, but another context does not wait for that."""
    npu = await Npu.open_kind(t, "npu1", "npu4-spatial")
    slow, quick = await npu.context(1, stand_in(t, 0.5)), await npu.context()
    shared, first, second = await npu.buffer(), await npu.command(), await npu.command()
    await npu.submit(slow, first, [shared.handle])
    await npu.finish(quick, await npu.submit(quick, second, [shared.handle]))
    fence = await npu.implicit_fence(await npu.export_buffer(shared.handle), READ)
    expect_equal((first.state, second.state, await npu.status(fence)), (NEW, COMPLETED, 0))


@case("XDNA-29", "XDNA-32")
async def error(t: Target) -> None:
    """A failed command's wait succeeds. Its state says ERROR, and its payload is all ones."""
    npu = await Npu.open(t)
    context = await npu.context(1, b"a vendor's overlay")
    command = await npu.command(code=await npu.code(REGISTER_WRITE))
    header = command.word(0)
    await npu.run(context, command)
    expect_equal(command.word(0), header - NEW + ERROR, "the header")
    expect(_poisoned(command), "a poisoned payload")
    expect("vendor machine code" in t.machine.dmesg()[-1], "the log to say why")
    expect_equal(await npu.run(context), COMPLETED, "the next command")


@case("XDNA-30", "XDNA-31")
async def bad_packets(t: Target) -> None:
    """A packet that cannot be parsed signals its point, stays NEW, and does not count."""
    npu = await Npu.open(t)
    context, good = await npu.context(), await npu.command()
    payload = good.data[8:36].tobytes()
    bad = [
        await npu.buffer(content, CMD)
        for content in (
            packet(7, payload),
            packet(18, payload),
            packet(START_CU, payload, (0, 0)),
            packet(START_NPU, bytes(16 + 4 * 35)),
            packet(START_CU, bytes(4096))[:4096],
            packet(CHAIN, bytes(32), ()),
            packet(CHAIN, struct.pack("<I20xQ", 2, good.handle), ()),
            packet(CHAIN, struct.pack("<I20xQ", 1, 99), ()),
        )
    ]
    bad.append(await npu.chain([good, await npu.command(START_NPU)]))
    bad.append(await npu.chain([good] * (4096 // (52 + 28) + 1)))
    expect_equal([await npu.run(context, each) for each in bad], [NEW] * len(bad), "the states")
    entry = await npu.entry(context)
    expect_equal((entry.command_submissions, entry.command_completions), (len(bad), 0))
    expect_equal(await npu.run(context, await npu.chain([good] * (4096 // (52 + 28)))), COMPLETED)


@case("XDNA-30", "XDNA-36")
async def opcodes(t: Target) -> None:
    """Every start runs, but those that can be preempted need firmware that can."""
    npu = await Npu.open(t)
    context, wanted = await npu.context(), COMPLETED if await npu.columns() == 8 else NEW
    commands = [await npu.command(op) for op in (START_CU, START_NPU, PREEMPT, PREEMPT_ELF)]
    commands[3].data[4] = 0  # An ELF command has no use for its CU mask.
    states = [await npu.run(context, each) for each in commands]
    expect_equal(states, [COMPLETED, COMPLETED, wanted, wanted], "the states")


@case("XDNA-20")
async def mask_chooses_the_cu(t: Target) -> None:
    """A command runs on the CU of the lowest bit in its first mask that has one."""
    npu, ran = await Npu.open(t), []
    images = [stand_in(t, 0, lambda _, cu=cu: ran.append(cu)) for cu in range(3)]
    context, payload = await npu.context(), (await npu.command()).data[8:36].tobytes()
    await npu.configure(context, *[(await npu.buffer(image, DEV)).handle for image in images])
    for masks in ((6,), (1,), (0, 4, 1)):
        await npu.run(context, await npu.buffer(packet(START_CU, payload, masks), CMD))
    expect_equal(ran, [1, 0, 2], "the CUs")


async def _check_chains(npu: Npu, opcode: int) -> None:
    context, bad_code = await npu.context(), await npu.code(REGISTER_WRITE)
    members = [await npu.command(opcode) for _ in range(3)]
    chain = await npu.chain(members)
    expect_equal(await npu.run(context, chain), COMPLETED, "the chain's state")
    expect_equal([each.state for each in members], [NEW] * 3, "the members' states")
    members.insert(2, await npu.command(opcode, bad_code))
    chain = await npu.chain(members)
    expect_equal(await npu.submit(context, chain), 1, "the second chain's number")
    await npu.finish(context, 1)
    expect_equal((chain.state, chain.word(3)), (ERROR, 2), "its state and error_index")
    expect_equal([_poisoned(each) for each in members], [True, False, False, False], "the poison")


@case("XDNA-31", "XDNA-32")
async def chains(t: Target) -> None:
    """A chain is one job. A failure sets its error_index, and poisons its first member."""
    await _check_chains(await Npu.open(t), START_CU)


@case(
    "XDNA-31",
    overrides={"firmware.protocol_major": 6, "firmware.protocol_minor": 12, "npu.generation": 4},
)
async def chains_on_old_firmware(t: Target) -> None:
    """Firmware without the NPU command has smaller slots, so longer chains."""
    npu = await Npu.open(t)
    for opcode, most in ((START_CU, 4096 // (8 + 28)), (START_NPU, 4096 // (24 + 28))):
        await _check_chains(npu, opcode)
        context, member = await npu.context(), await npu.command(opcode)
        states = [await npu.run(context, await npu.chain([member] * n)) for n in (most, most + 1)]
        expect_equal(states, [COMPLETED, NEW], "the longest chain, and one longer")


@case("XDNA-32", "XDNA-34")
async def timeout_touches_one_context(t: Target) -> None:
    """The oldest command ends TIMEOUT and the rest ABORT, and a waiting context then runs."""
    npu = await Npu.open(t)
    width = await npu.columns()
    hung, innocent = await npu.context(width, stand_in(t, 100)), await npu.context(width)
    commands, waiting = [await npu.command() for _ in range(3)], await npu.command()
    for command in commands:
        await npu.submit(hung, command)
    await npu.finish(hung)
    expect_equal([each.state for each in commands], [TIMEOUT, ABORT, ABORT], "the states")
    health = [commands[0].word(at) for at in (1, 2)]
    expect_equal(health, [1, 0] if width == 8 else [0xFFFFFFFF] * 2, "the health report")
    expect(_poisoned(commands[0], 36) and _poisoned(commands[1]), "poisoned payloads")
    expect_equal(await npu.run(innocent, waiting), COMPLETED, "the other context's command")
    expect_equal(await npu.run(hung, await npu.command(buffers=[0])), COMPLETED, "its own next")


@case("XDNA-33")
async def any_progress_holds_off_the_timeout(t: Target) -> None:
    """A long command survives for as long as any other context sends or ends commands."""
    npu = await Npu.open_kind(t, "npu1", "npu4-spatial")
    slow, other = await npu.context(1, stand_in(t, 5)), await npu.context()
    command = await npu.command()
    await npu.submit(slow, command)
    for _ in range(3):
        await t.sleep(1500 * MS)
        await npu.run(other)
    await npu.finish(slow)
    expect_equal(command.state, COMPLETED, "the state")


@case("XDNA-33", "XDNA-34")
async def aborts_count_as_progress(t: Target) -> None:
    """Of two contexts that hang together, the second is found a whole timeout after the first."""
    npu = await Npu.open(t)
    contexts = [await npu.context(1, stand_in(t, 100)) for _ in range(2)]
    commands, start, ends = [await npu.command() for _ in contexts], t.machine.now, []
    for context, command in zip(contexts, commands, strict=True):
        await npu.submit(context, command)
    for context in reversed(contexts):  # The later send put the earlier one's verdict off.
        await npu.finish(context)
        ends.append(round((t.machine.now - start) / SEC))
    expect_equal((ends, [each.state for each in commands]), ([2, 6], [TIMEOUT] * 2))


@case("MBOX-2", "MBOX-4")
async def lost_and_garbled_replies(t: Target) -> None:
    """Replies go by id, so a lost one fails one command. A bad id breaks the whole channel."""
    npu = await Npu.open(t)
    context = await npu.context()
    if not hardware(t).device.config.tdr_timeout_ms:
        raise Skip("nothing would end the wait")
    for fault, second in (("lost-reply", COMPLETED), ("garbled-reply", NEW)):
        t.machine.inject(f"{fault}:opcode={abi.MSG_OP_CHAIN_EXEC_NPU}")
        commands = [await npu.command(), await npu.command()]
        for command in commands:
            await npu.submit(context, command)
            await t.sleep(MS)
        await npu.finish(context)
        expect_equal([each.state for each in commands], [TIMEOUT, second], "the states")
        expect_equal(await npu.run(context), COMPLETED, "the state after recovery")
