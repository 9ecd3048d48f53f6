"""Firmware scheduling: more rings than slots, and queues that submit by doorbell."""

import errno
import mmap

import numpy as np

from accelemu.tools.conform.case import case, expect, expect_equal, expect_errno
from accelemu.tools.conform.cases._native import (
    CODE,
    DATA,
    FAULTED,
    HIGH,
    LOW,
    NEVER,
    OWN_RING,
    PAGE,
    TIMEDOUT,
    Native,
    Work,
    job,
    native,
    program,
    require_preemption,
    signal_op,
    wait_op,
)
from accelemu.tools.conform.target import Target
from accelemu.uapi import abi
from accelemu.uapi.clock import MS
from accelemu.uapi.structs import Bytes, overlay, sizeof

ONE_SLOT = {"queues.slots": 1, "queues.quantum_us": 1000, "recovery.timeout_ms": 100}
ENTRIES = 4


class UserQueue:
    """The group of a client that was opened with one user queue."""

    def __init__(self, client: Native, ring: Bytes, status: Bytes, doorbell: Bytes) -> None:
        self.client = client
        self.status = overlay("drm_accelemu_ring_status", status)
        self.doorbell = doorbell.view(np.uint64)
        self.written = 0
        self._ring = ring.reshape(ENTRIES, -1)

    def push(self, address: int = CODE, **work: int) -> None:
        args = list(Work(**work))
        entry = abi.drm_accelemu_ring_entry(
            stream_addr=address, stream_size=len(program()), arg_count=len(args), args=args
        )
        self._ring[self.written % ENTRIES] = entry.memory
        self.written += 1
        self.doorbell[0] = self.written

    async def fence(self) -> int:
        client, done = self.client, await self.client.create_syncobj()
        request = abi.DRM_IOCTL_ACCELEMU_USERQ_SIGNAL
        await client.call(request, group_handle=client.group, syncs=[signal_op(done)])
        return await client.export_fence(done)


async def user_queue(t: Target) -> UserQueue:
    flags = abi.DRM_ACCELEMU_QUEUE_USER
    client = await native(t, long_running=True, flags=flags, ring_entries=ENTRIES)
    at = await client.call(abi.DRM_IOCTL_ACCELEMU_USERQ_MAP, group_handle=client.group)
    size = ENTRIES * sizeof("drm_accelemu_ring_entry")
    ring = await client.sys.mmap(client.fd, size, at.ring_offset)
    status = await client.sys.mmap(client.fd, PAGE, at.status_offset, prot=mmap.PROT_READ)
    doorbell = await client.sys.mmap(client.fd, PAGE, at.doorbell_offset)
    return UserQueue(client, ring.data, status.data, doorbell.data)


@case("UQ-1", "SCHED-2", overrides=ONE_SLOT)
async def rings_rotate_between_jobs(t: Target) -> None:
    """Three busy rings share one slot: only one runs at a time, and none waits for a backlog."""
    clients = [await native(t, flags=OWN_RING) for _ in range(3)]
    began = clients[0].sys.clock.now
    fences = [[await client.start(delay=MS // 2) for _ in range(8)] for client in clients]
    firsts = [await client.ended(own[0]) for client, own in zip(clients, fences, strict=True)]
    lasts = [await client.ended(own[-1]) for client, own in zip(clients, fences, strict=True)]
    expect(max(firsts) < min(lasts), "every ring to start before any has finished")
    expect(12 * MS <= max(lasts) - began < 14 * MS, "the work to take the sum of its times")


@case("UQ-1", overrides=ONE_SLOT)
async def jobs_are_preempted(t: Target) -> None:
    """A job that waits for another ring's gets what it waits for, on the one slot."""
    client = await native(t, flags=OWN_RING)
    await require_preemption(client)
    waiter = await client.start(poll=DATA, src=DATA, dst=DATA + 4)
    await client.start(group=await client.create_group(flags=OWN_RING), dst=DATA, value=7)
    expect_equal((await client.finish(waiter), client.data[1]), (1, 7), "status and word")


@case("UQ-1", "PAN-7", overrides={**ONE_SLOT, "queues.quantum_us": 1_000_000})
async def priority_takes_the_slot(t: Target) -> None:
    """A ring of higher priority waits for no quantum, and one of lower priority for all work."""
    process = t.process(privileged=True)
    low, high = [await native(t, process, priority=each, flags=OWN_RING) for each in (LOW, HIGH)]
    background = [await low.start(delay=MS) for _ in range(4)]
    urgent = [await high.start(delay=MS) for _ in range(4)]
    expect(await high.ended(urgent[-1]) < await low.ended(background[1]), "high to overtake low")
    expect_equal(await low.finish(background[-1]), 1, "the background's status")


@case("UQ-2", overrides={**ONE_SLOT, "queues.shared_rings": 1})
async def shared_rings_keep_their_slots(t: Target) -> None:
    """The kernel's ring runs while a long-running queue holds the only slot that rotates."""
    hog, client = await native(t, long_running=True), await native(t)
    await require_preemption(client)
    await hog.submit(job(poll=NEVER))
    await t.sleep(MS // 10)
    began = client.sys.clock.now
    expect(await client.ended(await client.start()) - began < MS // 2, "no wait for a quantum")


@case("FENCE-20", "UQ-4", overrides={**ONE_SLOT, "queues.preempts_jobs": False})
async def long_running_work_cannot_block_fences(t: Target) -> None:
    """A queue with no timeout that is stuck in the slot that fenced work needs is reset."""
    hog, client = await native(t, long_running=True), await native(t, flags=OWN_RING)
    await hog.submit(job(poll=NEVER))
    expect_equal(await client.finish(await client.start()), 1, "the fenced job's status")
    expect_equal((await hog.state()).state, TIMEDOUT, "the long-running group's state")


@case("UQ-1")
async def doorbell_submits(t: Target) -> None:
    """A user queue runs what is rung, round its ring and round again, with no system call."""
    queue = await user_queue(t)
    for _ in range(3):
        for _ in range(ENTRIES):
            queue.push(src=DATA, dst=DATA, value=1)
        await t.sleep(5 * t.moment)
        expect_equal(queue.status.completed, queue.written, "the entries completed")
    expect_equal(queue.client.data[0], 3 * ENTRIES, "the number of runs")
    with expect_errno(errno.EINVAL):
        await queue.client.submit(job())


@case("UQ-2", overrides=ONE_SLOT)
async def doorbell_without_a_slot(t: Target) -> None:
    """A doorbell for a ring that is off its slot is not lost."""
    queues = [await user_queue(t) for _ in range(3)]
    for _ in range(2):
        for queue in queues:
            queue.push(delay=MS, src=DATA, dst=DATA, value=1)
        await t.sleep(5 * MS)
    expect_equal([queue.client.data[0] for queue in queues], [2, 2, 2], "the numbers of runs")


@case("UQ-3")
async def user_queue_meets_syncobjs(t: Target) -> None:
    """A signal covers the entries before it, and a wait holds back only those after it."""
    queue = await user_queue(t)
    client, gate = queue.client, await t.gate(queue.client.sys)
    queue.push(delay=t.moment, dst=DATA, value=1)
    first = await queue.fence()
    syncs = [wait_op(await client.import_fence(gate.fd))]
    await client.call(abi.DRM_IOCTL_ACCELEMU_USERQ_WAIT, group_handle=client.group, syncs=syncs)
    queue.push(dst=DATA, value=2)
    second = await queue.fence()
    expect_equal(await client.status(first), 0, "the first fence's status at once")
    await t.sleep(5 * t.moment)
    got = await client.status(first), await client.status(second), client.data[0]
    expect_equal(got, (1, 0, 1), "both fences and the word, before the input signals")
    await gate.signal()
    expect_equal((await client.finish(second), client.data[0]), (1, 2), "status and word")


@case("UQ-3", "IOCTL-4")
async def queue_pages_are_protected(t: Target) -> None:
    """Userspace cannot write the count that fences follow, nor map another file's queue."""
    client = (await user_queue(t)).client
    at = await client.call(abi.DRM_IOCTL_ACCELEMU_USERQ_MAP, group_handle=client.group)
    with expect_errno(errno.EPERM):
        await client.sys.mmap(client.fd, PAGE, at.status_offset)
    other = await native(t)
    with expect_errno(errno.EACCES):
        await other.sys.mmap(other.fd, PAGE, at.doorbell_offset)
    with expect_errno(errno.EINVAL):
        await other.call(abi.DRM_IOCTL_ACCELEMU_USERQ_MAP, group_handle=other.group)


@case("INC-12", "UQ-3", "FENCE-17", overrides=ONE_SLOT)
async def user_queue_fences_always_end(t: Target) -> None:
    """A hang, a malformed entry or a wild doorbell each end the fence, with nobody waiting."""
    hung, malformed, wild = queues = [await user_queue(t) for _ in range(3)]
    hung.push(poll=NEVER)
    fences = [await hung.fence()]
    malformed.push(CODE + 8)
    fences.append(await malformed.fence())
    np.copyto(wild.doorbell[:1], 10**9)
    fences.append(await wild.fence())
    await t.sleep(400 * MS)
    got = [
        (await queue.client.status(fence), (await queue.client.state()).state)
        for queue, fence in zip(queues, fences, strict=True)
    ]
    wanted = [(-errno.ETIMEDOUT, TIMEDOUT), (-errno.EINVAL, FAULTED), (-errno.ECANCELED, FAULTED)]
    expect_equal(got, wanted, "each fence's status and group's state")
