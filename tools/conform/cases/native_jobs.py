"""Submitting to the native driver: jobs, their fences, and what orders them."""

import errno

from accelemu.tools.conform.case import case, expect, expect_equal, expect_errno
from accelemu.tools.conform.cases._native import (
    DATA,
    FREE,
    HIGH,
    LOW,
    job,
    map_op,
    native,
    signal_op,
    wait_op,
)
from accelemu.tools.conform.client import READ, WRITE, Client, text
from accelemu.tools.conform.target import Target
from accelemu.uapi import Struct, abi
from accelemu.uapi.clock import MS, NS, SEC

ONE_RING = {"queues.shared_rings": 1, "queues.ring_entries": 1}
READS, WRITES = abi.DRM_ACCELEMU_BO_ACCESS_READ, abi.DRM_ACCELEMU_BO_ACCESS_WRITE


@case("PAN-8", "SCHED-5")
async def fence_follows_the_work(t: Target) -> None:
    """A job's fence stays pending until its result is in memory."""
    client = await native(t)
    fence = await client.start(delay=2 * t.moment, dst=DATA, value=7)
    await t.sleep(t.moment)
    expect_equal((await client.status(fence), client.data[0]), (0, 0), "status and word halfway")
    expect_equal((await client.finish(fence), client.data[0]), (1, 7), "status and word")


@case("PAN-8")
async def blocks_and_ids(t: Target) -> None:
    """A buffer runs once for each block, and each job is given an id of its own."""
    client = await native(t)
    jobs = [job({"blocks": blocks}, src=DATA, dst=DATA, value=1, spread=4) for blocks in (0, 1, 5)]
    await client.submit(*jobs)
    runs = [await client.peek(DATA + 4 * block) for block in range(6)]
    expect_equal(runs, [3, 1, 1, 1, 1, 0], "the number of runs of each block")
    expect_equal(len({each.job_id for each in jobs} - {0}), 3, "the number of different ids")


@case("PAN-8")
async def empty_job_is_a_sync_point(t: Target) -> None:
    """A job with no stream signals after the queue's earlier jobs."""
    client = await native(t)
    first, done = await client.start(delay=MS), await client.create_syncobj()
    await client.submit(abi.drm_accelemu_queue_submit(syncs=[signal_op(done)]))
    marker = await client.export_fence(done)
    expect(await client.ended(marker) >= await client.ended(first), "the marker to come second")


@case("SCHED-1", "SCHED-13", overrides={"queues.ring_entries": 2})
async def full_ring_holds_jobs_back(t: Target) -> None:
    """Far more jobs than a ring has entries each run once, in order."""
    client = await native(t)
    client.data[0] = 1
    await client.submit(*(job(src=DATA + 4 * n, dst=DATA + 4 * n + 4, value=1) for n in range(20)))
    await client.finish(await client.start())
    expect_equal(list(client.data[:22]), [*range(1, 22), 0], "the chain of sums")


@case("PAN-9")
async def batch_is_all_or_nothing(t: Target) -> None:
    """A bad job keeps the good one before it from running or touching its syncobj."""
    client = await native(t)
    done = await client.create_syncobj()
    good = job({"syncs": [signal_op(done)]}, dst=DATA + 4, value=1)
    with expect_errno(errno.EINVAL):
        await client.submit(good, job({"queue_index": 1}))
    with expect_errno(errno.EINVAL):
        await client.wait([done])
    expect_equal(await client.peek(DATA + 4), 0, "the word that the good job would write")


@case("PAN-9", "PAN-3")
async def batch_waits_for_itself(t: Target) -> None:
    """A job may wait for a point that an earlier job of the batch signals, but not a later one."""
    client = await native(t)
    group, line = await client.create_group(count=2), await client.create_syncobj()

    def pair() -> list[Struct]:
        return [
            job({"syncs": [signal_op(line, 3)]}, delay=MS, dst=DATA, value=5),
            job(
                {"queue_index": 1, "syncs": [wait_op(line, 2), signal_op(line, 4)]},
                src=DATA,
                dst=DATA + 4,
            ),
        ]

    with expect_errno(errno.EINVAL):
        await client.submit(*reversed(pair()), group=group)
    await client.submit(*pair(), group=group)
    await client.wait([line], [4], timeout=SEC)
    expect_equal(client.data[1], 5, "what the second job read")


@case("SYNC-2", "SYNC-3")
async def input_is_captured_at_submit(t: Target) -> None:
    """A job waits for the fence that its input held at submit, and an empty input is refused."""
    client = await native(t)
    gate, done = await t.gate(client.sys), await client.create_syncobj()
    source = await client.import_fence(gate.fd)
    await client.submit(job({"syncs": [wait_op(source), signal_op(done)]}))
    await client.signal(source)
    await t.sleep(MS)
    expect(not await client.is_signaled(done), "the job to be waiting still")
    await gate.signal()
    await client.wait([done], timeout=SEC)
    await client.reset(source)
    with expect_errno(errno.EINVAL):
        await client.submit(job({"syncs": [wait_op(source)]}))


@case("RESV-2", "RESV-8")
async def implicit_sync_orders_clients(t: Target) -> None:
    """A reader of a shared buffer waits for its writer, and the next writer for the reader."""
    writer, reader = await native(t), await native(t)
    ours = await writer.memory()
    dma_buf = await t.send_fd(await writer.export_buffer(ours.handle), writer.sys, reader.sys)
    theirs = await reader.view(await reader.import_buffer(dma_buf))
    await writer.bind(map_op(ours, FREE))
    await reader.bind(map_op(theirs, FREE))
    await writer.start(delay=2 * MS, dst=FREE, value=1, bos=[(ours.handle, WRITES)])
    read = await reader.start(delay=MS, src=FREE, dst=DATA, bos=[(theirs.handle, READS)])
    again = await writer.start(dst=FREE, value=2, bos=[(ours.handle, WRITES)])
    expect(await writer.ended(again) >= await reader.ended(read), "the rewrite to come last")
    expect_equal((reader.data[0], ours.words[0]), (1, 2), "what was read, and what is left")


@case("RESV-2", "RESV-4", "RESV-9")
async def implicit_fences_meet_sync_files(t: Target) -> None:
    """Readers do not wait for readers, and a job that lists no buffer is invisible to them."""
    client = await native(t)
    memory, gate = await client.memory(), await t.gate(client.sys)
    dma_buf = await client.export_buffer(memory.handle)
    await client.bind(map_op(memory, FREE))
    await client.start(after=[gate.fd], group=await client.create_group(), dst=FREE)
    expect_equal(await client.status(await client.implicit_fence(dma_buf, WRITE)), 1, "status")
    await client.add_implicit_fence(dma_buf, gate.fd, READ)
    expect_equal(await client.finish(await client.start(bos=[(memory.handle, READS)])), 1)
    write = await client.start(bos=[(memory.handle, WRITES)])
    for_readers = await client.implicit_fence(dma_buf, READ)
    await t.sleep(MS)
    expect_equal([await client.status(fd) for fd in (write, for_readers)], [0, 0], "status")
    await gate.signal()
    expect_equal(await client.finish(for_readers), 1, "the status that a reader sees")


@case("POL-2", "PAN-7", overrides=ONE_RING)
async def priority_goes_first(t: Target) -> None:
    """On a shared ring, a later job of higher priority overtakes those that are queued."""
    process = t.process(privileged=True)
    low, high = await native(t, process, priority=LOW), await native(t, process, priority=HIGH)
    queued = [await low.start(delay=MS) for _ in range(3)]
    urgent = await high.ended(await high.start(delay=MS))
    ends = [await low.ended(fence) for fence in queued]
    expect(ends[0] < urgent < ends[1], "the urgent job to run right after the one in the ring")


@case("POL-4", overrides={**ONE_RING, "sched.policy": "fifo"})
async def fifo_serves_by_age(t: Target) -> None:
    """Under FIFO, one client's backlog goes before another's later job."""
    first, second = await native(t), await native(t)
    backlog = [await first.start(delay=MS) for _ in range(5)]
    late = await second.start(delay=MS)
    expect(await second.ended(late) > await first.ended(backlog[-1]), "the late job to be last")


@case("POL-1", "POL-5", overrides={**ONE_RING, "sched.policy": "rr"})
async def round_robin_takes_turns(t: Target) -> None:
    """Under round robin, a later client does not wait for another's whole backlog."""
    first, second = await native(t), await native(t)
    backlog = [await first.start(delay=MS) for _ in range(5)]
    late = await second.start(delay=MS)
    expect(await second.ended(late) < await first.ended(backlog[2]), "the late job to get a turn")


@case("SCHED-16", overrides={"queues.shared_rings": 2})
async def queues_spread_over_rings(t: Target) -> None:
    """A queue's job goes to the idle ring, not behind another queue's long one."""
    first, second = await native(t), await native(t)
    long = await first.start(poll=DATA + 4)
    done = await second.create_syncobj()
    await second.submit(abi.drm_accelemu_queue_submit(syncs=[signal_op(done)]))
    await second.wait([done], timeout=10 * MS)
    first.data[1] = 1
    expect_equal(await first.finish(long), 1, "the long job's status")


@case("KILL-1", "KILL-3", overrides={"queues.ring_entries": 1})
async def exit_flushes_queued_jobs(t: Target) -> None:
    """A process that exits has its queued jobs run, and does not wait for the last to end."""
    client, watcher = await native(t), await native(t)
    fences = [await client.start(delay=MS) for _ in range(3)]
    fences = [await t.send_fd(fence, client.sys, watcher.sys) for fence in fences]
    await t.emulated(client.sys).exit()
    expect_equal([await watcher.status(fd) for fd in fences], [1, 1, 0], "status at the exit")
    expect_equal(await watcher.finish(fences[-1]), 1, "the last job's status")


@case("KILL-2", "KILL-3", "KILL-5", "ERR-3", overrides={"queues.ring_entries": 1})
async def sigkill_cancels_queued_jobs(t: Target) -> None:
    """After SIGKILL the job in the ring runs on, and those behind it end with ESRCH."""
    client, watcher = await native(t), await native(t)
    fences = [await client.start(delay=MS) for _ in range(3)]
    fences = [await t.send_fd(fence, client.sys, watcher.sys) for fence in fences]
    await t.emulated(client.sys).kill()
    wanted = [1, -errno.ESRCH, -errno.ESRCH]
    expect_equal([await watcher.finish(fence) for fence in fences], wanted, "status")


@case("KILL-1", "KILL-4", "ERR-3")
async def destroy_gives_up_on_blocked_jobs(t: Target) -> None:
    """Destroying a group returns although a job is blocked, which ends only after its input."""
    client = await native(t)
    gate = await t.gate(client.sys)
    fence = await client.start(after=[gate.fd], dst=DATA, value=1)
    await client.call(abi.DRM_IOCTL_ACCELEMU_GROUP_DESTROY, group_handle=client.group)
    expect_equal(await client.status(fence), 0, "the status while its input is pending")
    await gate.signal()
    expect_equal((await client.finish(fence), client.data[0]), (-errno.ESRCH, 0), "status and word")


@case("INC-11", "KILL-3", "VM-6", "EVICT-3")
async def memory_outlives_its_owner(t: Target) -> None:
    """A job that is running when its process exits keeps its memory, and only until it ends."""
    owner, other = await native(t), await native(t)
    private, shared = await owner.numbered(256, 41), await other.memory()
    dma_buf = await t.send_fd(await other.export_buffer(shared.handle), other.sys, owner.sys)
    await owner.bind(map_op(private, FREE + 4096))
    await owner.bind(map_op(await owner.view(await owner.import_buffer(dma_buf)), FREE))
    fence = await owner.start(delay=20 * MS, src=FREE + 4096, dst=FREE)
    fence = await t.send_fd(fence, owner.sys, other.sys)
    await t.sleep(5 * MS)
    before = t.machine.kernel.ram.used
    await t.emulated(owner.sys).exit()
    expect_equal(t.machine.kernel.ram.used, before, "the memory in use after the exit")
    fresh = await other.numbered(256, 1000)
    expect_equal((await other.finish(fence), shared.words[0]), (1, 41), "status and word")
    expect_equal(list(fresh.words[::1024]), list(range(1000, 1256)), "the new buffer")
    await t.sleep(MS)
    expect_equal(t.machine.kernel.ram.used, before - 2 * 4096, "the memory in use at the end")


@case("FD-3", "FD-5")
async def fdinfo_counts_a_clients_own_time(t: Target) -> None:
    """Engine time is each client's own, includes a running job, and outlasts the group."""
    client, idle = await native(t), await native(t)
    key = f"drm-engine-{text((await client.info()).rings[0].name)}"

    async def moments(of: Client) -> int:
        return round(int((await of.fdinfo())[key].removesuffix(" ns")) * NS / t.moment)

    fence = await client.start(delay=10 * t.moment)
    await t.sleep(4 * t.moment)
    expect_equal(await moments(client), 4, "the time so far")
    expect_equal((await client.fdinfo())["drm-active-memory"], "8 KiB", "the active memory")
    await client.finish(fence)
    await client.call(abi.DRM_IOCTL_ACCELEMU_GROUP_DESTROY, group_handle=client.group)
    await t.sleep(5 * MS)
    expect_equal((await moments(client), await moments(idle)), (10, 0), "the clients' times")
    expect_equal((await client.fdinfo())["drm-active-memory"], "0", "the active memory")
