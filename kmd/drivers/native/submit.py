"""GROUP_SUBMIT, and the calls that connect a user queue to syncobjs.

A submit does all its waiting first, then checks every job, and only then changes anything, with no
await between the last two steps. That is all the locking it needs (PAN-9, RESV-8, EVICT-2).
"""

import errno
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from accelemu.kmd.drivers.native.arrays import ArrayOf
from accelemu.kmd.drivers.native.group import Group, Queue
from accelemu.kmd.drivers.native.ring import QueueJob
from accelemu.kmd.drivers.native.syncs import Syncs, wait_inside_ioctl
from accelemu.kmd.drivers.native.userq import UserRing
from accelemu.kmd.drm.checks import check_pad
from accelemu.kmd.fence.syncobj import Syncobj
from accelemu.kmd.kernel import Process
from accelemu.kmd.mm.resv import Reservation, Usage
from accelemu.uapi.structs import abi, ffi

if TYPE_CHECKING:
    from accelemu.kmd.drivers.native.client import Client

_SUBMITS = ArrayOf("drm_accelemu_queue_submit")
_ACCESSES = ArrayOf("drm_accelemu_bo_access")
_JOB_ID_OFFSET: int = ffi.offsetof("struct drm_accelemu_queue_submit", "job_id")
_MAX_ARGS: int = abi.DRM_ACCELEMU_MAX_ARGS
_WRITE: int = abi.DRM_ACCELEMU_BO_ACCESS_WRITE
_READ_WRITE: int = abi.DRM_ACCELEMU_BO_ACCESS_READ | _WRITE


async def group_submit(client: "Client", caller: Process, args: Any) -> None:
    check_pad(args)
    group, array = client.groups[args.group_handle], args.queue_submits
    submits, vm = _SUBMITS.read(caller, array), group.vm
    if vm.long_running or vm.gpuvm.evicted:
        await _wait_until_ready(client, caller, group, submits)

    promised: dict[Syncobj, int] = {}
    batch = []
    id_address = array.array + _JOB_ID_OFFSET
    for submit in submits:
        job = _make_job(group.queue(submit.queue_index), submit)
        job.queue.check_room(len(submits))
        syncs = Syncs(client, caller, _NO_SYNCS if vm.long_running else submit.syncs, promised)
        accesses = _read_accesses(client, caller, submit.bos) if submit.bos.count else ()
        caller.copy_to_user(id_address, bytes(8))  # Fail now, if the id cannot be given back.
        batch.append((job, syncs, accesses, id_address))
        id_address += array.stride

    vm.last_submit = caller.clock.now
    for job, syncs, accesses, id_address in batch:
        for resv, write in accesses:
            job.add_implicit_dependencies(resv, write=write)
        job.entity.last_user = caller.pid
        syncs.queue(job)
        for resv, write in accesses:
            resv.add(job.finished, Usage.to_record(write=write))
        caller.copy_to_user(id_address, job.id.to_bytes(8, "little"))


def userq_map(client: "Client", caller: Process, args: Any) -> None:
    ring = _user_ring(client.groups[args.group_handle].queue(args.queue_index))
    offsets = (pages.mmap_offset() for pages in ring.pages)
    args.ring_offset, args.status_offset, args.doorbell_offset = offsets


def userq_signal(client: "Client", caller: Process, args: Any) -> None:
    _queue_mark(client, caller, args, barrier=False)


def userq_wait(client: "Client", caller: Process, args: Any) -> None:
    _queue_mark(client, caller, args, barrier=True)


_NO_SYNCS = abi.drm_accelemu_obj_array()


async def _wait_until_ready(
    client: "Client", caller: Process, group: Group, submits: Sequence[Any]
) -> None:
    for submit in submits:
        _make_job(group.queue(submit.queue_index), submit)  # A bad call should not block.
    group.get()
    try:
        if group.vm.long_running:
            if any(submit.bos.count for submit in submits):
                raise OSError(errno.EINVAL, "a long-running VM has no implicit sync")
            batch = [Syncs(client, caller, submit.syncs, {}) for submit in submits]
            await wait_inside_ioctl(batch, caller)
        if group.vm.gpuvm.evicted:
            await client.device.vram.validate(group.vm, caller)
    finally:
        group.put()


def _make_job(queue: Queue, submit: Any) -> QueueJob:
    address, size, count = submit.stream_addr, submit.stream_size, submit.arg_count
    if isinstance(queue.own_ring, UserRing):
        raise OSError(errno.EINVAL, "a user queue takes its jobs from its ring")
    if address % 64 or size % 8 or (address and not size):
        raise OSError(errno.EINVAL, f"a stream of {size} bytes at {address:#x} is misaligned")
    if count > _MAX_ARGS:
        raise OSError(errno.EINVAL, f"the limit is {_MAX_ARGS} launch arguments, not {count}")
    arguments = ffi.unpack(submit.args, count) if count else ()
    return QueueJob(queue, (address, size, submit.blocks, count, queue.context, arguments))


def _read_accesses(
    client: "Client", caller: Process, array: Any
) -> Sequence[tuple[Reservation, bool]]:
    accesses = _ACCESSES.read(caller, array)
    if any(not access.flags or access.flags & ~_READ_WRITE for access in accesses):
        raise OSError(errno.EINVAL, "a buffer's access must be READ, WRITE or both")
    return [(client.buffers[each.handle].resv, bool(each.flags & _WRITE)) for each in accesses]


def _user_ring(queue: Queue) -> UserRing:
    if not isinstance(queue.own_ring, UserRing):
        raise OSError(errno.EINVAL, f"queue {queue.index} is not a user queue")
    return queue.own_ring


def _queue_mark(client: "Client", caller: Process, args: Any, *, barrier: bool) -> None:
    queue = client.groups[args.group_handle].queue(args.queue_index)
    ring, syncs = _user_ring(queue), Syncs(client, caller, args.syncs, {})
    if not syncs or (syncs.signals if barrier else syncs.waits):
        raise OSError(errno.EINVAL, f"give only syncobjs to {'wait for' if barrier else 'signal'}")
    queue.check_room(1)
    syncs.queue(ring.mark(queue, barrier=barrier))
