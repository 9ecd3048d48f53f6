"""An open file of the native driver: its VMs and groups, and the ioctls that manage them."""

import errno
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from accelemu.firmware.platform.native import RING_SIZES
from accelemu.kmd.drivers.native import dump, limits
from accelemu.kmd.drivers.native.arrays import ArrayOf
from accelemu.kmd.drivers.native.buffer import Buffer
from accelemu.kmd.drivers.native.group import QUEUE_PRIORITIES, Group
from accelemu.kmd.drivers.native.userq import QueuePages
from accelemu.kmd.drivers.native.vm import Vm
from accelemu.kmd.drm import DrmFile
from accelemu.kmd.drm.checks import check_flags, check_pad
from accelemu.kmd.drm.fdinfo import engine_stats
from accelemu.kmd.kernel import Idr, Kref, Process
from accelemu.kmd.mm.page_table import VA_SIZE
from accelemu.kmd.sched.entity import FLUSH_TIMEOUT
from accelemu.uapi.structs import Bytes, abi
from accelemu.uapi.syscalls import PAGE_SIZE

if TYPE_CHECKING:
    from accelemu.kmd.drivers.native.device import NativeDevice

_QUEUES = ArrayOf("drm_accelemu_queue_create")


class Client(DrmFile):
    device: "NativeDevice"

    def __init__(self, device: "NativeDevice", opener: Process, flags: int) -> None:
        super().__init__(device, opener, flags)
        errors = {"missing": errno.EINVAL, "full": errno.EBUSY}
        self.vms: Idr[Vm] = Idr("VM", limits.MAX_VMS, **errors)
        self.groups: Idr[Group] = Idr("group", limits.MAX_GROUPS, **errors)
        self.live_groups: dict[Group, None] = {}
        """Also those that have lost their handles and still have jobs."""
        self.retired_busy = [0] * len(device.ring_kinds)
        """For each ring kind, the device time of the queues that have gone."""

    def vm_create(self, caller: Process, args: Any) -> None:
        check_flags(args.flags, abi.DRM_ACCELEMU_VM_CREATE_LONG_RUNNING)
        size = args.user_va_range or VA_SIZE
        if size % PAGE_SIZE or size > VA_SIZE:
            raise OSError(errno.EINVAL, f"the range must be whole pages, up to {VA_SIZE:#x} bytes")
        self.vms.check_room()
        args.id = self.vms.add(Vm(self.device, size, long_running=bool(args.flags)))
        args.user_va_range = size

    def vm_destroy(self, caller: Process, args: Any) -> None:
        check_pad(args)
        self.vms.remove(args.id).close()

    def vm_get_state(self, caller: Process, args: Any) -> None:
        usable = self.vms[args.vm_id].usable
        args.state = (
            abi.DRM_ACCELEMU_VM_STATE_USABLE if usable else abi.DRM_ACCELEMU_VM_STATE_UNUSABLE
        )

    async def bo_create(self, caller: Process, args: Any) -> None:
        check_pad(args)
        check_flags(args.flags, abi.DRM_ACCELEMU_BO_NO_MMAP | abi.DRM_ACCELEMU_BO_VRAM)
        if not 0 < args.size <= limits.MAX_BO_SIZE:
            raise OSError(errno.EINVAL, f"a buffer has from 1 to {limits.MAX_BO_SIZE} bytes")
        vram = self.device.vram
        in_vram = args.flags & abi.DRM_ACCELEMU_BO_VRAM and vram.size
        if in_vram:
            vram.check_fits(args.size)
        self.buffers.check_room()
        buffer = Buffer(
            self.device,
            args.size,
            mappable=not args.flags & abi.DRM_ACCELEMU_BO_NO_MMAP,
            exclusive_vm=self.vms[args.exclusive_vm_id] if args.exclusive_vm_id else None,
        )
        try:
            if in_vram:
                await vram.admit(buffer.placement, caller)
        except BaseException:
            buffer.put()
            raise
        args.handle, args.size = self.add_buffer(buffer), buffer.size

    def bo_mmap_offset(self, caller: Process, args: Any) -> None:
        check_pad(args)
        args.offset = self.buffers[args.handle].mmap_offset()

    def group_create(self, caller: Process, args: Any) -> None:
        check_pad(args)
        vm = self.vms[args.vm_id]
        vm.check_usable()
        if not 0 < args.queues.count <= limits.MAX_QUEUES:
            raise OSError(errno.EINVAL, f"a group has from 1 to {limits.MAX_QUEUES} queues")
        queues = _QUEUES.read(caller, args.queues)
        for queue in queues:
            self._check_queue(queue, vm)
        if args.priority > abi.DRM_ACCELEMU_GROUP_PRIORITY_REALTIME:
            raise OSError(errno.EINVAL, f"unknown priority {args.priority}")
        if args.priority > abi.DRM_ACCELEMU_GROUP_PRIORITY_MEDIUM and not caller.privileged:
            raise OSError(errno.EACCES, "a priority above MEDIUM needs a privileged process")
        self.groups.check_room()
        group = Group(self, caller, vm, args.priority)
        try:
            for queue in queues:
                group.add_queue(queue)
        except OSError:
            self.groups.remove(group.handle).close()
            raise
        args.group_handle = group.handle

    async def group_destroy(self, caller: Process, args: Any) -> None:
        check_pad(args)
        group = self.groups.remove(args.group_handle)
        try:
            await group.flush(caller, self.kernel.sim.now + FLUSH_TIMEOUT)
        finally:
            group.close()

    def group_get_state(self, caller: Process, args: Any) -> None:
        group = self.groups[args.group_handle]
        report = group.report
        args.state, args.fatal_queues, args.job_id = group.state, group.fatal_queues, report.job_id
        args.fault_access, args.fault_address = report.fault_access, report.fault_address
        room = len(args.message)
        text = report.text.encode()[: room - 1].decode(errors="ignore")
        args.message = text.encode().ljust(room, b"\0")

    def _check_queue(self, queue: Any, vm: Vm) -> None:
        check_flags(queue.flags, abi.DRM_ACCELEMU_QUEUE_OWN_RING | abi.DRM_ACCELEMU_QUEUE_USER)
        if queue.ring >= len(self.device.ring_kinds):
            raise OSError(errno.EINVAL, f"{self.device} has no ring kind {queue.ring}")
        if queue.priority >= QUEUE_PRIORITIES:
            raise OSError(errno.EINVAL, f"a queue's priority is below {QUEUE_PRIORITIES}")
        if queue.ring_entries and queue.ring_entries not in RING_SIZES:
            raise OSError(errno.EINVAL, f"a ring's size is a power of two up to {RING_SIZES[-1]}")
        if queue.flags & abi.DRM_ACCELEMU_QUEUE_USER and not vm.long_running:
            raise OSError(errno.EINVAL, "a user queue needs a long-running VM")

    # The DRM core's hooks.

    def mmap(self, offset: int, size: int, *, shared: bool) -> tuple[Bytes, Kref]:
        pages = self.device.mmap_offsets.owners.get(offset)
        if isinstance(pages, QueuePages) and pages.file is self and shared and size <= pages.size:
            return pages.mmap(0, size), pages
        return super().mmap(offset, size, shared=shared)

    async def flush(self, caller: Process) -> None:
        deadline = self.kernel.sim.now + FLUSH_TIMEOUT
        for group in list(self.groups.values()):
            await group.flush(caller, deadline)

    def postclose(self) -> None:
        for group in self.groups.drain():
            group.close()
        for vm in self.vms.drain():
            vm.close()

    def fdinfo(self) -> Iterator[tuple[str, object]]:
        yield from super().fdinfo()
        busy, config = list(self.retired_busy), self.device.queue_config
        for group in self.live_groups:
            for queue in group.queues:
                busy[queue.kind] += queue.busy_time
        for kind, time in zip(self.device.ring_kinds, busy, strict=True):
            yield from engine_stats(kind, time, config.slots + config.shared_rings)

    def show_state(self) -> Iterator[str]:
        yield from super().show_state()
        for handle, vm in sorted(self.vms.items()):
            yield f"VM handle {handle}: {vm}"
        for group in self.live_groups:
            yield from dump.describe_group(group)
