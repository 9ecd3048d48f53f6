"""Address spaces of the native driver, as the device itself sees them."""

import errno

from accelemu.tools.conform.case import case, expect, expect_equal, expect_errno
from accelemu.tools.conform.cases._native import (
    ASYNC,
    CODE,
    DATA,
    FAULTED,
    FREE,
    PAGE,
    UNMAP,
    Native,
    job,
    map_op,
    native,
    signal_op,
    unmap_op,
    wait_op,
)
from accelemu.tools.conform.client import text
from accelemu.tools.conform.target import Target
from accelemu.uapi import abi
from accelemu.uapi.clock import MS, SEC

SPARSE: int = abi.DRM_ACCELEMU_VM_BIND_OP_MAP_SPARSE
SYNC_ONLY: int = abi.DRM_ACCELEMU_VM_BIND_OP_TYPE_SYNC_ONLY


async def _pages(client: Native, *pages: int) -> list[int]:
    return [await client.peek(FREE + page * PAGE) for page in pages]


@case("VM-2", "VM-4", "BIND-1")
async def map_replaces_what_it_covers(t: Target) -> None:
    """Mapping over the middle of a mapping that the device has used leaves both ends."""
    client = await native(t)
    old, new = await client.numbered(4, 10), await client.numbered(3, 20)
    await client.bind(map_op(old, FREE))
    expect_equal(await _pages(client, 0, 1, 2, 3), [10, 11, 12, 13], "the pages")
    await client.bind(map_op(new, FREE + PAGE, 2, first=1))
    expect_equal(await _pages(client, 0, 1, 2, 3), [10, 21, 22, 13], "the pages")


@case("INC-13", "SM-19", "SM-23", "BIND-4")
async def unmap_splits(t: Target) -> None:
    """Unmapping a middle, or across two neighbours, leaves the right pieces around a hole."""
    for flags in (0, ASYNC):
        client = await native(t)
        memories = [await client.numbered(3, first) for first in (10, 20, 30)]
        await client.bind(*(map_op(each, FREE + 3 * n * PAGE) for n, each in enumerate(memories)))
        await client.peek(FREE + PAGE)
        await client.bind(unmap_op(FREE + PAGE, 1), unmap_op(FREE + 5 * PAGE, 2), flags=flags)
        await t.sleep(MS)
        expect_equal(await _pages(client, 0, 2, 4, 7, 8), [10, 12, 21, 31, 32], "the pages")
        for hole in (1, 5, 6):
            await client.expect_fault(FREE + hole * PAGE, "read")


@case("VM-6")
async def mapping_keeps_its_buffer(t: Target) -> None:
    """A buffer stays mapped after its handle is closed, and a group keeps its VM."""
    client = await native(t)
    memory = await client.numbered(1, 77)
    await client.bind(map_op(memory, FREE))
    await client.sys.munmap(memory.mapping)
    await client.close_buffer(memory.handle)
    await client.call(abi.DRM_IOCTL_ACCELEMU_VM_DESTROY, id=client.vm)
    expect_equal(await client.peek(FREE), 77, "the word")


@case("VM-1", "IOCTL-4")
async def address_spaces_are_apart(t: Target) -> None:
    """One address means nothing in another VM, and a CPU address nothing to the device."""
    owner, other = await native(t), await native(t)
    memory = await owner.numbered(1, 77)
    await owner.bind(map_op(memory, FREE))
    expect_equal(await owner.peek(FREE), 77, "the word")
    await other.expect_fault(FREE, "read")
    await owner.expect_fault(memory.mapping.address, "read")


@case("PAN-4")
async def read_only_and_no_exec(t: Target) -> None:
    """A read-only mapping faults on a write, and a NOEXEC one when commands are fetched."""
    client = await native(t)
    memory = await client.numbered(1, 77)
    await client.bind(map_op(memory, FREE, flags=abi.DRM_ACCELEMU_VM_BIND_OP_MAP_READONLY))
    expect_equal(await client.peek(FREE), 77, "the word")
    await client.expect_fault(FREE + 8, "write")
    expect_equal(memory.words[2], 77, "the word after the refused write")
    await client.bind(map_op(memory, CODE, flags=abi.DRM_ACCELEMU_VM_BIND_OP_MAP_NOEXEC))
    await client.finish(await client.start())
    state = await client.state()
    wanted = CODE, abi.DRM_ACCELEMU_ACCESS_EXECUTE
    expect_equal((state.fault_address, state.fault_access), wanted, "the fault")


@case("PAN-4")
async def sparse_pages(t: Target) -> None:
    """Sparse pages read as zero and drop writes, and a buffer can be mapped among them."""
    client = await native(t)
    await client.bind(abi.drm_accelemu_vm_bind_op(flags=SPARSE, va=FREE, size=2000 * PAGE))
    await client.bind(map_op(await client.numbered(1, 77), FREE + 600 * PAGE))
    expect_equal(await client.finish(await client.start(dst=FREE, value=5)), 1, "a write's status")
    expect_equal(await _pages(client, 600, 0, 599, 601, 1999), [77, 0, 0, 0, 0], "the pages")
    await client.expect_fault(FREE + 2000 * PAGE, "read")


@case("PAN-10", "ERR-2", "ERR-6", "RESET-1")
async def fault_ends_one_group(t: Target) -> None:
    """A fault is EINVAL, cancels the group's other jobs, and is reported; other groups go on."""
    client = await native(t)
    group = await client.create_group(count=2)
    gate, done = await t.gate(client.sys), await client.create_syncobj()
    sibling = await client.start(group=group, after=[gate.fd], dst=DATA + 4, value=1)
    bad = job({"queue_index": 1, "syncs": [signal_op(done)]}, delay=t.moment, dst=FREE)
    await client.submit(bad, group=group)
    behind = await client.start(group=group, queue=1, dst=DATA + 4, value=1)
    fences = [await client.export_fence(done), behind, sibling]
    await client.finish(behind)
    await gate.signal()
    wanted = [-errno.EINVAL, -errno.ECANCELED, -errno.ECANCELED]
    expect_equal([await client.finish(fence) for fence in fences], wanted, "status")
    state = await client.state(group)
    expect_equal((state.state, state.fatal_queues, state.job_id), (FAULTED, 2, bad.job_id))
    expect("page fault" in text(state.message), "the message to say what happened")
    with expect_errno(errno.EINVAL):
        await client.submit(job(), group=group)
    expect_equal(await client.peek(DATA + 4), 0, "the word that cancelled jobs would write")


@case("PAN-5", "VM-1")
async def bad_operations(t: Target) -> None:
    """Each malformed operation is EINVAL, whether it is synchronous or not."""
    client = await native(t)
    memory, size = await client.memory(2), 2 * FREE
    client.vm, elsewhere = await client.create_vm(user_va_range=size), client.vm
    foreign = await client.memory(exclusive_vm_id=elsewhere)
    for flags in (0, ASYNC):
        for op in (
            map_op(memory, FREE + 1),
            map_op(memory, FREE, size=100),
            map_op(memory, FREE, size=0),
            map_op(memory, FREE, 1, bo_offset=8),
            map_op(memory, FREE, 2, first=1),
            map_op(memory, size - PAGE),
            map_op(memory, 2**64 - PAGE),
            map_op(memory, FREE, flags=SPARSE),
            map_op(memory, FREE, flags=1 << 4),
            map_op(memory, FREE, flags=3 << 28),
            map_op(memory, FREE, flags=UNMAP),
            map_op(foreign, FREE),
            abi.drm_accelemu_vm_bind_op(flags=UNMAP | 1, va=FREE, size=PAGE),
            abi.drm_accelemu_vm_bind_op(flags=SYNC_ONLY),
        ):
            with expect_errno(errno.EINVAL):
                await client.bind(op, flags=flags)
    with expect_errno(errno.EINVAL):
        await client.bind(map_op(memory, FREE, syncs=[signal_op(await client.create_syncobj())]))


@case("PAN-6", "BIND-3")
async def failure_part_way(t: Target) -> None:
    """A synchronous list keeps what came before its bad operation; a queued one keeps nothing."""
    client = await native(t)
    memory = await client.numbered(1, 77)
    ops = [map_op(memory, FREE), map_op(memory, FREE + 1), map_op(memory, FREE + PAGE)]
    with expect_errno(errno.EINVAL):
        await client.bind(*ops, flags=ASYNC)
    await client.expect_fault(FREE, "read")
    request = abi.drm_accelemu_vm_bind(vm_id=client.vm, ops=ops)
    with expect_errno(errno.EINVAL):
        await client.sys.ioctl(client.fd, abi.DRM_IOCTL_ACCELEMU_VM_BIND, request)
    expect_equal((request.ops.count, await client.peek(FREE)), (1, 77), "the index and the word")
    await client.expect_fault(FREE + PAGE, "read")


@case("BIND-3", "BIND-4")
async def page_tables_run_out(t: Target) -> None:
    """A map that needs too many page tables is ENOSPC from the ioctl, and any unmap works."""
    client = await native(t)
    info = await client.info()
    huge = abi.drm_accelemu_vm_bind_op(flags=SPARSE, va=FREE, size=info.max_page_tables << 21)
    for flags in (0, ASYNC):
        with expect_errno(errno.ENOSPC):
            await client.bind(huge, flags=flags)
    await client.bind(unmap_op(FREE, (info.va_size - FREE) // PAGE))
    await client.expect_fault(FREE, "read")


@case("BIND-1", "BIND-2")
async def queued_binds_wait_and_keep_order(t: Target) -> None:
    """A queued bind changes nothing before its input, and those behind it wait for it."""
    client = await native(t)
    old, new, newer = [await client.numbered(1, first) for first in (1, 2, 3)]
    gate, bound = await t.gate(client.sys), await client.create_syncobj()
    await client.bind(map_op(old, FREE))
    after_gate = [wait_op(await client.import_fence(gate.fd))]
    await client.bind(map_op(new, FREE, syncs=after_gate), flags=ASYNC)
    marker = abi.drm_accelemu_vm_bind_op(flags=SYNC_ONLY, syncs=[signal_op(bound)])
    await client.bind(map_op(newer, FREE), marker, flags=ASYNC)
    await client.close_buffer(newer.handle)
    expect_equal(await client.peek(FREE), 1, "the word before the input signals")
    fence = await client.start(after=[await client.export_fence(bound)], src=FREE, dst=DATA)
    await gate.signal()
    expect_equal((await client.finish(fence), client.data[0]), (1, 3), "status and word")


@case("BIND-2")
async def unmap_waits_for_a_job(t: Target) -> None:
    """An unmap that is given a job's fence lets the job finish with the memory."""
    client = await native(t)
    await client.bind(map_op(await client.numbered(1, 77), FREE))
    fence, gone = await client.start(delay=MS, src=FREE, dst=DATA), await client.create_syncobj()
    syncs = [wait_op(await client.import_fence(fence)), signal_op(gone)]
    await client.bind(unmap_op(FREE, 1, syncs=syncs), flags=ASYNC)
    await client.wait([gone], timeout=SEC)
    expect_equal((await client.status(fence), client.data[0]), (1, 77), "status and word")
    await client.expect_fault(FREE, "read")


@case("BIND-5")
async def failed_bind_bans_the_vm(t: Target) -> None:
    """A bind that fails on the device fails its fence, and the VM is refused from then on."""
    client = await native(t)
    memory, done = await client.memory(), await client.create_syncobj()
    t.machine.inject("failed-tlb-flush")
    await client.bind(map_op(memory, FREE, syncs=[signal_op(done)]), flags=ASYNC)
    expect_equal(await client.finish(await client.export_fence(done)), -errno.EIO, "status")
    state = await client.call(abi.DRM_IOCTL_ACCELEMU_VM_GET_STATE, vm_id=client.vm)
    expect_equal(state.state, abi.DRM_ACCELEMU_VM_STATE_UNUSABLE, "the VM's state")
    for refused in (client.bind, client.create_group, client.start):
        with expect_errno(errno.EINVAL):
            await refused()


@case("BIND-6", "FENCE-20")
async def long_running_vm_has_no_fences(t: Target) -> None:
    """On a long-running VM a call waits for its inputs itself, and can signal nothing."""
    client = await native(t, long_running=True)
    memory, gate = await client.numbered(1, 77), await t.gate(client.sys)
    source, done = await client.import_fence(gate.fd), await client.create_syncobj()
    with expect_errno(errno.EINVAL):
        await client.bind(map_op(memory, FREE, syncs=[signal_op(done)]), flags=ASYNC)
    access = abi.drm_accelemu_bo_access(handle=memory.handle, flags=1)
    for fields in ({"syncs": [signal_op(done)]}, {"bos": [access]}):
        with expect_errno(errno.EINVAL):
            await client.submit(job(fields))
    op, read = map_op(memory, FREE, syncs=[wait_op(source)]), job({"syncs": [wait_op(source)]})
    async with (
        t.blocked(lambda: client.bind(op, flags=ASYNC)) as binding,
        t.blocked(lambda: client.submit(read)) as submitting,
    ):
        await gate.signal()
        await binding.result()
        await submitting.result()
    await client.submit(job(src=FREE, dst=DATA))
    await t.sleep(MS)
    expect_equal(client.data[0], 77, "the word")


@case("VM-7", "RESV-2")
async def maps_another_devices_buffer(t: Target) -> None:
    """A job reads a vgem buffer once vgem's fence on it has signalled."""
    client = await native(t)
    vgem = await t.vgem(client.sys)
    frame = await vgem.create_buffer()
    ours = await client.view(await client.import_buffer(await vgem.export_buffer(frame.handle)))
    await client.bind(map_op(ours, FREE))
    writing = await vgem.call(abi.DRM_IOCTL_VGEM_FENCE_ATTACH, handle=frame.handle, flags=1)
    fence = await client.start(src=FREE, dst=DATA, bos=[(ours.handle, 1)])
    await t.sleep(MS)
    (await vgem.map(frame)).data[0] = 77
    await vgem.call(abi.DRM_IOCTL_VGEM_FENCE_SIGNAL, fence=writing.out_fence)
    expect_equal((await client.finish(fence), client.data[0]), (1, 77), "status and word")
