"""An address space: the GPUVM's mappings, the page tables that follow them, and who uses it.

Linux adds every job's fence to the VM's reservation and to that of each shared buffer (VM-7). Here
a submit records nothing: whoever must move a buffer asks its VMs for their queues' last fences. The
waits are the same, and a submit costs the same however many buffers and groups the VM has.
"""

import errno
from typing import TYPE_CHECKING

from accelemu.kmd.drivers.native.buffer import Buffer
from accelemu.kmd.drivers.native.limits import MAX_PAGE_TABLES
from accelemu.kmd.drivers.native.ring import Ring
from accelemu.kmd.fence import Fence, Sleeper
from accelemu.kmd.kernel import Kref
from accelemu.kmd.mm.gpuvm import GpuVm, Mapping, RemapOp, UnmapOp, VmBo
from accelemu.kmd.mm.page_table import PageTable
from accelemu.kmd.mm.vram import Placement
from accelemu.uapi.probe import HostProbe, Mark
from accelemu.uapi.structs import abi

if TYPE_CHECKING:
    from accelemu.kmd.drivers.native.bind import BindQueue
    from accelemu.kmd.drivers.native.device import NativeDevice
    from accelemu.kmd.drivers.native.group import Group


class Vm(Kref):
    """Its handle, each of its groups and each queued bind hold a reference."""

    def __init__(self, device: "NativeDevice", size: int, *, long_running: bool) -> None:
        super().__init__(device.kernel)
        self.device = device
        self.name = f"vm{device.kernel.next_id('vm')}"
        self.long_running = long_running
        self.usable = True
        self.open = True
        """Whether it still has its handle."""
        self.last_submit = 0
        self.groups: dict[Group, None] = {}
        self.bind_queue: BindQueue | None = None
        self.tables = PageTable(device.bus.iommu, MAX_PAGE_TABLES)
        self.gpuvm: GpuVm[Buffer] = GpuVm(
            0,
            size,
            is_external=lambda buffer: buffer.exclusive_vm is None,
            on_link=self._link,
            on_unlink=self._unlink,
        )
        self._links: dict[Placement, VmBo[Buffer]] = {}
        device.vms[self] = None

    def __str__(self) -> str:
        return self.name

    def check_usable(self) -> None:
        self.device.check_alive()
        if not self.usable:
            raise OSError(errno.EINVAL, "the VM is unusable since a bind failed")

    def release(self) -> None:
        for mapping in list(self.gpuvm):
            self.gpuvm.remove(mapping)
        self.tables.free()
        if self.bind_queue is not None:
            self.bind_queue.scheduler.fini()
        del self.device.vms[self]

    def close(self) -> None:
        """Drop the handle. Queued binds are cancelled, unless a group is left to need them."""
        self.open = False
        self.cancel_orphaned_binds()
        self.put()

    def cancel_orphaned_binds(self) -> None:
        if self.bind_queue is not None and not (self.open or self.groups):
            self.bind_queue.entity.kill()

    # Changing the mappings. The caller has pinned the page tables of what it maps.

    def map(self, mapping: Mapping[Buffer]) -> None:
        for op in self.gpuvm.map_ops(mapping):
            self.gpuvm.apply(op)
        self._write_entries(mapping)
        self._invalidate()

    def unmap(self, address: int, size: int, mark: Mark = None) -> None:
        """`mark` is that of a queued unmap, for the checker."""
        for op in self.gpuvm.unmap_ops(address, size):
            if (probe := self.kernel.trace.probe) and isinstance(op, RemapOp | UnmapOp):
                self._tell_unmap(probe, op.mapping, address, address + size, mark)
            if isinstance(op, RemapOp):
                self.tables.clear(*op.hole)
            elif isinstance(op, UnmapOp):
                self.tables.clear(op.mapping.address, op.mapping.size)
            self.gpuvm.apply(op)
        self._invalidate()

    def _tell_unmap(
        self, probe: HostProbe, mapping: Mapping[Buffer], start: int, end: int, mark: Mark
    ) -> None:
        if mapping.bo is not None:
            start, end = max(start, mapping.address), min(end, mapping.address + mapping.size)
            data = mapping.bo.data[mapping.offset + start - mapping.address :][: end - start]
            queues = [queue.name for group in self.groups for queue in group.queues]
            probe.unmap(data, start, queues, mark)

    def _write_entries(self, mapping: Mapping[Buffer]) -> None:
        pte = abi.ACCELEMU_PTE_VALID
        if not mapping.flags & abi.DRM_ACCELEMU_VM_BIND_OP_MAP_READONLY:
            pte |= abi.ACCELEMU_PTE_WRITE
        if not mapping.flags & abi.DRM_ACCELEMU_VM_BIND_OP_MAP_NOEXEC:
            pte |= abi.ACCELEMU_PTE_EXECUTE
        if mapping.flags & abi.DRM_ACCELEMU_VM_BIND_OP_MAP_UNCACHED:
            pte |= abi.ACCELEMU_PTE_UNCACHED
        if mapping.bo is None:
            pte |= abi.ACCELEMU_PTE_SPARSE
        else:
            placement = mapping.bo.placement
            assert placement.address is not None
            pte |= placement.address + mapping.offset
            pte |= abi.ACCELEMU_PTE_VRAM if placement.in_vram else 0
        self.tables.write(mapping.address, mapping.size, pte)

    def _invalidate(self) -> None:
        if not self.device.mailbox.invalidate_tlb(self.tables.root):
            self.usable = False  # BIND-5: the device and the tables may now disagree.
            self.device.log(f"{self.name} is unusable: its TLB could not be invalidated")

    def _link(self, link: VmBo[Buffer]) -> None:
        placement = link.bo.placement
        link.bo.get()
        self._links[placement] = link
        placement.users[self] = None
        link.set_evicted(placement.displaced)

    def _unlink(self, link: VmBo[Buffer]) -> None:
        del self._links[link.bo.placement], link.bo.placement.users[self]
        link.bo.put()

    # Eviction: this is a `kmd.mm.vram.User`.

    @property
    def busy(self) -> bool:
        return bool(self._fences()) or any(ring.has_work for ring in self._preemptible_rings())

    def set_evicted(self, placement: Placement, evicted: bool) -> None:
        if link := self._links.get(placement):  # It may have been unmapped during its move.
            link.set_evicted(evicted)

    def next_evicted(self) -> Placement | None:
        return next((buffer.placement for buffer in self.gpuvm.evicted), None)

    async def quiesce(self, caller: Sleeper) -> None:
        for fence in self._fences():
            await fence.wait(caller)
        rings, device = self._preemptible_rings(), self.device
        for ring in rings:
            ring.set_suspended(True)
        for ring in rings:
            while ring.status.resident and ring.index in device.rings and not device.dead:
                await caller.sleep_on(ring.news, f"ring {ring.name} to be preempted")

    def rebind(self, placement: Placement) -> None:
        for mapping in self._links[placement].mappings.values():
            self._write_entries(mapping)
        self._invalidate()

    def resume(self) -> None:
        for ring in self._preemptible_rings():
            ring.set_suspended(False)

    def _fences(self) -> list[Fence]:
        """What ends all its work that is bound to end."""
        if self.long_running:
            return []
        last = (queue.last_fence for group in self.groups for queue in group.queues)
        return [fence for fence in last if fence is not None and not fence.signaled]

    def _preemptible_rings(self) -> list[Ring]:
        if not self.long_running:
            return []
        rings = (queue.own_ring for group in self.groups for queue in group.queues)
        return [ring for ring in rings if ring is not None]
