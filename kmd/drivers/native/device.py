"""One native device: probing it, its table of ioctls, and its interrupt handler."""

import errno
import itertools
from collections.abc import Iterator, Mapping
from typing import Any

from accelemu.firmware.platform.bus import BusDevice
from accelemu.firmware.platform.native import QueueConfig, RecoveryConfig
from accelemu.firmware.profile import Profile, Value
from accelemu.kmd.drivers.native import bind, dump, query, submit
from accelemu.kmd.drivers.native.buffer import Buffer
from accelemu.kmd.drivers.native.client import Client
from accelemu.kmd.drivers.native.group import Queue
from accelemu.kmd.drivers.native.mailbox import Mailbox
from accelemu.kmd.drivers.native.recovery import Recovery
from accelemu.kmd.drivers.native.ring import Ring
from accelemu.kmd.drivers.native.vm import Vm
from accelemu.kmd.drm import Device
from accelemu.kmd.kernel import Ioctl, Kernel, Process
from accelemu.kmd.mm.dma_buf import DmaBuf
from accelemu.kmd.mm.vram import Vram, VramConfig
from accelemu.kmd.sched import Backend, Entity, SchedConfig, Scheduler
from accelemu.uapi.clock import MS, NS
from accelemu.uapi.structs import abi
from accelemu.uapi.trace.queue import Interrupt


class NativeDevice(Device):
    """`figures` is the whole profile, defaults included, for userspace to ask about."""

    driver = module = "accelemu"
    description = "accelemu native accelerator"
    ioctls = (
        Ioctl(abi.DRM_IOCTL_ACCELEMU_DEV_QUERY, query.dev_query),
        Ioctl(abi.DRM_IOCTL_ACCELEMU_VM_CREATE, Client.vm_create),
        Ioctl(abi.DRM_IOCTL_ACCELEMU_VM_DESTROY, Client.vm_destroy),
        Ioctl(abi.DRM_IOCTL_ACCELEMU_VM_BIND, bind.vm_bind),
        Ioctl(abi.DRM_IOCTL_ACCELEMU_VM_GET_STATE, Client.vm_get_state),
        Ioctl(abi.DRM_IOCTL_ACCELEMU_BO_CREATE, Client.bo_create),
        Ioctl(abi.DRM_IOCTL_ACCELEMU_BO_MMAP_OFFSET, Client.bo_mmap_offset),
        Ioctl(abi.DRM_IOCTL_ACCELEMU_GROUP_CREATE, Client.group_create),
        Ioctl(abi.DRM_IOCTL_ACCELEMU_GROUP_DESTROY, Client.group_destroy),
        Ioctl(abi.DRM_IOCTL_ACCELEMU_GROUP_SUBMIT, submit.group_submit),
        Ioctl(abi.DRM_IOCTL_ACCELEMU_GROUP_GET_STATE, Client.group_get_state),
        Ioctl(abi.DRM_IOCTL_ACCELEMU_USERQ_MAP, submit.userq_map),
        Ioctl(abi.DRM_IOCTL_ACCELEMU_USERQ_SIGNAL, submit.userq_signal),
        Ioctl(abi.DRM_IOCTL_ACCELEMU_USERQ_WAIT, submit.userq_wait),
    )

    def __init__(
        self,
        kernel: Kernel,
        profile: Profile,
        bus: BusDevice,
        figures: Mapping[str, Value],
        *,
        accel: bool = True,
    ) -> None:
        super().__init__(kernel, profile, accel=accel)
        self.sim = kernel.sim
        self.bus = bus
        self.figures = figures
        bus.enable(self.name, self.unplug)
        bus.request_irq(0, self.interrupt)
        self.queue_config = config = profile.section(QueueConfig)
        self.mailbox = Mailbox(bus)
        self.vram = Vram(bus, kernel.fences, profile.section(VramConfig))
        self.recovery = Recovery(self, profile.section(RecoveryConfig))
        self.vms: dict[Vm, None] = {}
        self.queues: dict[int, Queue] = {}
        """By the index of their firmware context."""
        self.rings: dict[int, Ring] = {}
        self.ring_indices = itertools.count()
        self.ring_kinds = self.mailbox.ring_kinds()
        self._policy = profile.section(SchedConfig).policy
        self.shared_rings = [
            [
                Ring(self, f"{name}{n}", kind, config.ring_entries)
                for n in range(config.shared_rings)
            ]
            for kind, name in enumerate(self.ring_kinds)
        ]
        for ring in self.rings.values():
            ring.open()

    def check_alive(self) -> None:
        """For a call that has waited since the DRM core checked."""
        if self.dead:
            state = "wedged" if self.dead == errno.EIO else "unplugged"
            raise OSError(self.dead, f"{self} is {state}")

    def make_scheduler(
        self, backend: Backend[Any], name: str, credits: int, *, timed: bool
    ) -> Scheduler:
        return Scheduler(
            self.kernel.sched,
            backend,
            device=self.name,
            name=name,
            credit_limit=credits,
            timeout=self.recovery.config.timeout_ms * MS if timed else None,
            latency=self.queue_config.scheduler_ns * NS,
            policy=self._policy,
            timeout_lock=self.recovery.lock,
        )

    def entities(self) -> list[Entity]:
        binds = (vm.bind_queue.entity for vm in self.vms if vm.bind_queue is not None)
        return [*(queue.entity for queue in self.queues.values()), *binds]

    def interrupt(self) -> None:
        for event, index in self.mailbox.events():
            if event == abi.ACCELEMU_FW_EVENT_RESET:
                self.recovery.reset_done()
            elif event == abi.ACCELEMU_FW_EVENT_CRASH:
                self.recovery.firmware_crashed()
            elif event == abi.ACCELEMU_FW_EVENT_FAULT:
                self._handle_fault(index)
            elif (ring := self.rings.get(index)) is None:
                continue
            elif event == abi.ACCELEMU_FW_EVENT_STUCK:
                self.sim.spawn(f"the recovery of {ring.name}", self.recovery.ring_stuck, ring)
            else:
                if self.sim.trace.detailed:
                    self.sim.trace.emit(Interrupt(self.name, ring.name, ring.status.completed))
                ring.retire()

    def _handle_fault(self, context: int) -> None:
        if (queue := self.queues.get(context)) is not None:
            report = self.mailbox.report(context)
            self.log(f"{queue.name}: job {report.job_id}: {report.text}")
            queue.group.faulted(queue, report)

    # The DRM core's hooks.

    def open(self, caller: Process, flags: int) -> Client:
        return Client(self, caller, flags)

    def import_buffer(self, dma_buf: DmaBuf) -> Buffer:
        return Buffer(self, dma_buf.gem.size, imported=dma_buf)

    def context_owners(self) -> dict[str, Process]:
        return {queue.name: queue.group.creator for queue in self.queues.values()}

    def abort(self, error: int) -> None:
        self.recovery.shut_down(error)

    def show_state(self) -> Iterator[str]:
        vram = self.vram
        if vram.size:
            yield f"VRAM: {vram.used} of {vram.size} bytes used, {vram.evictions} evictions"
        yield from map(dump.describe_ring, self.rings.values())
        for vm in self.vms:
            yield from dump.describe_vm(vm)
