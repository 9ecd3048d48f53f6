"""VRAM under pressure, in a device that is given 16 pages of it."""

import errno

from accelemu.tools.conform.case import case, expect, expect_equal, expect_errno
from accelemu.tools.conform.cases._native import (
    DATA,
    FREE,
    PAGE,
    TIMEDOUT,
    VRAM,
    Native,
    job,
    map_op,
    native,
    require_preemption,
    unmap_op,
)
from accelemu.tools.conform.target import Target
from accelemu.uapi.clock import MS

SMALL = {"vram.bytes": 16 * PAGE, "recovery.timeout_ms": 100}


async def _in_vram(client: Native) -> str:
    return (await client.fdinfo()).get("drm-resident-vram", "0")


@case("EVICT-1", "EVICT-2", "VM-4", "FD-5", overrides=SMALL)
async def contents_and_addresses_survive(t: Target) -> None:
    """Two clients that each need most of VRAM take turns, and find their split mappings intact."""
    clients = [await native(t), await native(t)]
    memories = []
    for index, client in enumerate(clients):
        memories.append(await client.numbered(12, 100 * index, VRAM))
        await client.bind(map_op(memories[-1], FREE), unmap_op(FREE + PAGE, 4))
    for turn in (0, 1, 0):
        client = clients[turn]
        expect_equal(await _in_vram(client), "0", "the client's VRAM before its turn")
        expect_equal(await client.peek(FREE + 7 * PAGE), 100 * turn + 7, "the word")
        expect_equal(await _in_vram(client), "48 KiB", "the client's VRAM in its turn")
        await client.finish(await client.start(src=FREE, dst=FREE, value=1))
    expect_equal([each.words[0] for each in memories], [2, 101], "what the CPU reads")
    status = await clients[0].device_status()
    expect_equal((status.evictions, status.vram_used), (4, 12 * PAGE), "evictions and VRAM in use")


@case("EVICT-1", "RESV-4", overrides=SMALL)
async def eviction_waits_for_the_job(t: Target) -> None:
    """An allocation that must evict a buffer waits for the job that is using it."""
    user, rival = await native(t), await native(t)
    await user.bind(map_op(await user.numbered(12, 5, VRAM), FREE))
    fence = await user.start(delay=10 * MS, src=FREE, dst=DATA)
    await rival.memory(12, VRAM)
    expect_equal((await user.status(fence), user.data[0]), (1, 5), "the job's status and word")


@case("EVICT-1", overrides=SMALL)
async def idle_and_old_buffers_go_first(t: Target) -> None:
    """The buffer to go is the least recently used of those that no job needs."""
    busy, old, recent = clients = [await native(t) for _ in range(3)]
    for client in clients:
        await client.bind(map_op(await client.memory(5, VRAM), FREE))
    gate = await t.gate(busy.sys)
    await busy.start(after=[gate.fd])
    await old.peek(FREE)
    await recent.peek(FREE)
    await (await native(t)).memory(5, VRAM)
    expect_equal([await _in_vram(each) for each in clients], ["20 KiB", "0", "20 KiB"], "VRAM")
    await gate.signal()


@case("EVICT-2", "IOCTL-5", overrides=SMALL)
async def more_than_fits(t: Target) -> None:
    """A VM may map more than VRAM holds, but one buffer larger than VRAM is ENOSPC."""
    client = await native(t)
    for index in range(3):
        await client.bind(map_op(await client.numbered(10, index, VRAM), FREE + index * 10 * PAGE))
    expect_equal([await client.peek(FREE + n * 10 * PAGE) for n in range(3)], [0, 1, 2], "words")
    expect_equal((await client.device_status()).vram_used, 10 * PAGE, "the VRAM in use")
    with expect_errno(errno.ENOSPC):
        await client.memory(17, VRAM)


@case("EVICT-2", overrides=SMALL)
async def blocked_job_stalls_no_other_submit(t: Target) -> None:
    """A client whose buffer cannot come back yet runs without it, and gets it back later."""
    evicted, blocked, rival = [await native(t) for _ in range(3)]
    await evicted.bind(map_op(await evicted.numbered(12, 5, VRAM), FREE))
    await blocked.bind(map_op(await blocked.memory(12, VRAM), FREE))
    gate = await t.gate(blocked.sys)
    await blocked.start(after=[gate.fd])
    expect_equal((await evicted.peek(FREE), await _in_vram(evicted)), (5, "0"), "word and VRAM")
    async with t.blocked(lambda: rival.memory(12, VRAM)) as allocation:
        expect_equal(await evicted.peek(FREE), 5, "the word, while another call waits to evict")
        await gate.signal()
        await allocation.result()
    await evicted.peek(FREE)
    expect_equal(await _in_vram(evicted), "48 KiB", "the client's VRAM in the end")


@case("IOCTL-3", overrides=SMALL)
async def eviction_can_be_interrupted(t: Target) -> None:
    """A signal ends the wait to evict with EINTR, and the same call then succeeds."""
    user, rival = await native(t), await native(t)
    await user.bind(map_op(await user.numbered(12, 5, VRAM), FREE))
    gate = await t.gate(user.sys)
    await user.start(after=[gate.fd])
    async with t.blocked(lambda: rival.memory(12, VRAM)) as allocation:
        t.emulated(rival.sys).interrupt()
        with expect_errno(errno.EINTR):
            await allocation.result()
    await gate.signal()
    await rival.memory(12, VRAM)
    expect_equal(await user.peek(FREE), 5, "the word")


@case("INC-12", "FENCE-17", "FENCE-19", overrides=SMALL)
async def fenced_job_cannot_block_memory(t: Target) -> None:
    """A job that waits for its client, who waits to evict its buffer, is timed out."""
    client, bystander = await native(t), await native(t)
    await client.bind(map_op(await client.memory(12, VRAM), FREE))
    fence = await client.start(poll=FREE)
    await client.memory(12, VRAM)
    expect_equal(await client.status(fence), -errno.ETIMEDOUT, "the job's status")
    expect_equal((await client.state()).state, TIMEDOUT, "the group's state")
    expect_equal(await bystander.finish(await bystander.start()), 1, "another client's status")


@case("INC-12", "FENCE-20", "UQ-4", overrides=SMALL)
async def long_running_job_is_preempted(t: Target) -> None:
    """The same job with no fence is preempted for the move, and later succeeds."""
    client = await native(t, long_running=True)
    await require_preemption(client)
    flag = await client.memory(12, VRAM)
    await client.bind(map_op(flag, FREE))
    await client.submit(job(poll=FREE, src=FREE, dst=DATA))
    await t.sleep(300 * MS)
    before = client.sys.clock.now
    await client.memory(12, VRAM)
    expect(client.sys.clock.now - before < 5 * MS, "the allocation not to wait for a timeout")
    flag.words[0] = 9
    await t.sleep(5 * MS)
    expect_equal((client.data[0], (await client.state()).state), (9, 0), "the word and the state")
    expect_equal((await client.device_status()).evictions, 1, "the number of evictions")


@case("UQ-4", overrides={**SMALL, "recovery.timeout_ms": 1, "queues.preempts_jobs": False})
async def unpreemptible_queue_is_reset(t: Target) -> None:
    """A long-running queue that will not stop for a move is reset, and the move goes ahead."""
    client, rival = await native(t, long_running=True), await native(t)
    await client.bind(map_op(await client.memory(12, VRAM), FREE))
    await client.submit(job(poll=FREE))
    await t.sleep(5 * MS)
    expect_equal((await client.state()).state, 0, "the state while nobody needs it to stop")
    await rival.memory(12, VRAM)
    expect_equal((await client.state()).state, TIMEDOUT, "the state")
    expect_equal((await rival.device_status()).device_resets, 0, "the number of device resets")
