"""VM_BIND, at once or through the VM's bind queue (BIND-1 to BIND-6, PAN-4 to PAN-6).

Both ways first prepare each operation, which checks it and takes all that it will need: the buffer
and the page tables. Running it afterwards allocates nothing.
"""

import errno
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from accelemu.kmd.drivers.native.arrays import ArrayOf
from accelemu.kmd.drivers.native.buffer import Buffer
from accelemu.kmd.drivers.native.limits import MAX_PENDING_JOBS
from accelemu.kmd.drivers.native.syncs import Syncs, wait_inside_ioctl
from accelemu.kmd.drivers.native.vm import Vm
from accelemu.kmd.drm.checks import check_flags
from accelemu.kmd.fence.syncobj import Syncobj
from accelemu.kmd.kernel import Process
from accelemu.kmd.mm.gpuvm import Mapping
from accelemu.kmd.sched import Entity, Job, TimeoutStatus
from accelemu.uapi.probe import Mark
from accelemu.uapi.structs import abi
from accelemu.uapi.syscalls import PAGE_SIZE

if TYPE_CHECKING:
    from accelemu.kmd.drivers.native.client import Client

_OPS = ArrayOf("drm_accelemu_vm_bind_op")
_MAP: int = abi.DRM_ACCELEMU_VM_BIND_OP_TYPE_MAP
_UNMAP: int = abi.DRM_ACCELEMU_VM_BIND_OP_TYPE_UNMAP
_SYNC_ONLY: int = abi.DRM_ACCELEMU_VM_BIND_OP_TYPE_SYNC_ONLY
_SPARSE: int = abi.DRM_ACCELEMU_VM_BIND_OP_MAP_SPARSE
_MAP_FLAGS: int = (
    abi.DRM_ACCELEMU_VM_BIND_OP_MAP_READONLY
    | abi.DRM_ACCELEMU_VM_BIND_OP_MAP_NOEXEC
    | abi.DRM_ACCELEMU_VM_BIND_OP_MAP_UNCACHED
    | _SPARSE
)


class BindOp:
    """One prepared operation. It must be `finish`ed, whether or not it has been `run`."""

    def __init__(self, client: "Client", vm: Vm, op: Any) -> None:
        self.vm = vm
        self.type: int = op.flags & abi.DRM_ACCELEMU_VM_BIND_OP_TYPE_MASK
        flags = op.flags & ~self.type
        if self.type not in (_MAP, _UNMAP, _SYNC_ONLY) or flags & ~_MAP_FLAGS:
            raise OSError(errno.EINVAL, f"unknown bind flags {op.flags:#x}")
        if (op.va | op.size | op.bo_offset) % PAGE_SIZE:
            raise OSError(errno.EINVAL, "address, size and offset must be multiples of a page")
        has_buffer = self.type == _MAP and not flags & _SPARSE
        if (not has_buffer and (op.bo_handle or op.bo_offset)) or (self.type != _MAP and flags):
            raise OSError(errno.EINVAL, "this operation takes no buffer, or no map flags")
        if self.type != _SYNC_ONLY:
            vm.gpuvm.check_range(op.va, op.size)
        elif op.va or op.size or not op.syncs.count:
            raise OSError(errno.EINVAL, "SYNC_ONLY takes syncs, and no range")
        buffer = self._find_buffer(client, op) if has_buffer else None
        self.mapping = Mapping(op.va, op.size, buffer, op.bo_offset, flags)
        if self.type == _MAP:
            vm.tables.pin(op.va, op.size)
        self._link = None if buffer is None else vm.gpuvm.obtain(buffer)

    def _find_buffer(self, client: "Client", op: Any) -> Buffer:
        buffer = client.buffers[op.bo_handle]
        assert isinstance(buffer, Buffer)
        if op.bo_offset + op.size > buffer.size:
            raise OSError(errno.EINVAL, f"the range passes the end of {buffer}")
        if buffer.exclusive_vm not in (None, self.vm):
            raise OSError(errno.EINVAL, f"{buffer} is exclusive to another VM")
        return buffer

    def run(self, mark: Mark = None) -> None:
        vm = self.vm
        if not vm.usable:
            raise OSError(errno.ECANCELED, "an earlier bind failed")
        if self.type == _MAP:
            vm.map(self.mapping)
        elif self.type == _UNMAP:
            vm.unmap(self.mapping.address, self.mapping.size, mark)
        if not vm.usable:
            raise OSError(errno.EIO, "the device did not take the change")

    def finish(self) -> None:
        if self.type == _MAP:
            self.vm.tables.unpin(self.mapping.address, self.mapping.size)
        if self._link is not None:
            self._link.put()


class BindJob(Job):
    __slots__ = ("op",)

    def __init__(self, entity: Entity, op: BindOp) -> None:
        super().__init__(entity)
        self.op = op


class BindQueue:
    """A scheduler whose "ring" is the CPU: a job is over when `run_job` returns."""

    def __init__(self, vm: Vm, client: "Client", pid: int) -> None:
        name = f"{vm.name}.bind"
        self.scheduler = vm.device.make_scheduler(self, name, 1, timed=False)
        self.entity = Entity([self.scheduler], name=name, client_id=client.client_id, pid=pid)

    def prepare_job(self, job: BindJob) -> None:
        return None

    def run_job(self, job: BindJob) -> None:
        job.op.run(job.finished.mark)

    async def timedout_job(self, job: BindJob) -> TimeoutStatus:
        return TimeoutStatus.NO_HANG

    def free_job(self, job: BindJob) -> None:
        job.op.finish()
        job.op.vm.put()

    def cancel_job(self, job: BindJob) -> None:
        """No job stays in the ring, so none is ever cancelled there."""


async def vm_bind(client: "Client", caller: Process, args: Any) -> None:
    check_flags(args.flags, abi.DRM_ACCELEMU_VM_BIND_ASYNC)
    vm = client.vms[args.vm_id]
    vm.check_usable()
    ops = _OPS.read(caller, args.ops)
    if not args.flags:
        _bind_now(client, vm, ops, args)
    elif vm.long_running:
        await wait_inside_ioctl([Syncs(client, caller, op.syncs, {}) for op in ops], caller)
        if not vm.open:
            raise OSError(errno.EINVAL, "the VM was destroyed meanwhile")
        vm.check_usable()
        _run_all(_prepare_all(client, vm, ops))
    else:
        _enqueue(client, caller, vm, ops)


def _bind_now(client: "Client", vm: Vm, ops: Sequence[Any], args: Any) -> None:
    for index, op in enumerate(ops):
        try:
            if op.syncs.count:
                raise OSError(errno.EINVAL, "syncs need the ASYNC flag")
            _run_all([BindOp(client, vm, op)])
        except OSError:
            args.ops.count = index  # PAN-6
            raise


def _enqueue(client: "Client", caller: Process, vm: Vm, ops: Sequence[Any]) -> None:
    promised: dict[Syncobj, int] = {}
    batch = [Syncs(client, caller, op.syncs, promised) for op in ops]
    queue = vm.bind_queue = vm.bind_queue or BindQueue(vm, client, caller.pid)
    if queue.entity.queued + len(ops) > MAX_PENDING_JOBS:
        raise OSError(errno.EBUSY, f"the limit is {MAX_PENDING_JOBS} pending binds on a VM")
    for op, syncs in zip(_prepare_all(client, vm, ops), batch, strict=True):
        vm.get()
        syncs.queue(BindJob(queue.entity, op))


def _prepare_all(client: "Client", vm: Vm, ops: Sequence[Any]) -> list[BindOp]:
    """All or none (BIND-3)."""
    prepared = []
    try:
        for op in ops:
            prepared.append(BindOp(client, vm, op))
    except OSError:
        for each in prepared:
            each.finish()
        raise
    return prepared


def _run_all(ops: Sequence[BindOp]) -> None:
    try:
        for op in ops:
            op.run()
    finally:
        for op in ops:
            op.finish()
