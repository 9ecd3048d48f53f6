"""The device's end of `accelemu_fw.h`: registers, commands and events.

Events wait in a set behind one register rather than in a ring of their own. So they cannot
overflow, and the interrupt handler visits only the rings that have news, however many there are.
"""

import collections
from collections.abc import Callable
from typing import Any

from accelemu.firmware.core import Core, Fault, PageFault
from accelemu.firmware.platform.bus import BusDevice
from accelemu.firmware.platform.native import QueueConfig, RecoveryConfig
from accelemu.firmware.profile import Profile
from accelemu.firmware.queues.context import QueueContext
from accelemu.firmware.queues.mmu import Mmu
from accelemu.firmware.queues.ring import Ring
from accelemu.firmware.queues.slots import SlotPool
from accelemu.firmware.sim import Timer
from accelemu.uapi.clock import NS, US
from accelemu.uapi.structs import abi, ffi, overlay, sizeof
from accelemu.uapi.trace.queue import JobFault

_ACCESS_CODES = {
    "read": abi.DRM_ACCELEMU_ACCESS_READ,
    "write": abi.DRM_ACCELEMU_ACCESS_WRITE,
    "execute": abi.DRM_ACCELEMU_ACCESS_EXECUTE,
}


class QueueFirmware:
    """The `bus.Endpoint` that runs jobs on a `Core`."""

    def __init__(self, bus: BusDevice, profile: Profile, core: Core) -> None:
        self.bus = bus
        self.sim = bus.sim
        self.core = core
        self.queues = profile.section(QueueConfig)
        self.recovery = profile.section(RecoveryConfig)
        self.dispatch_time = self.queues.dispatch_ns * NS
        self.contexts: dict[int, QueueContext] = {}
        self.rings: dict[int, Ring] = {}
        self._pools = [self._pool(kind, self.queues.slots) for kind in core.rings]
        self._mmus: dict[int, Mmu] = {}
        self._mmu_users: collections.Counter[int] = collections.Counter()
        self._events: collections.OrderedDict[int, None] = collections.OrderedDict()
        self._mailbox: Any = None
        self._crashed = False
        self._reset_done = Timer(self.sim, lambda: self.post(abi.ACCELEMU_FW_EVENT_RESET, 0))
        self._commands: dict[int, Callable[[Any], object]] = {
            abi.ACCELEMU_FW_KIND_QUERY: self._query_kind,
            abi.ACCELEMU_FW_CONTEXT_OPEN: self._open_context,
            abi.ACCELEMU_FW_CONTEXT_KILL: lambda box: self.contexts[box.index].kill(),
            abi.ACCELEMU_FW_CONTEXT_CLOSE: lambda box: self._close_context(box.index),
            abi.ACCELEMU_FW_CONTEXT_REPORT: self._report,
            abi.ACCELEMU_FW_CONTEXT_PROBE: self._probe,
            abi.ACCELEMU_FW_RING_OPEN: self._open_ring,
            abi.ACCELEMU_FW_RING_CLOSE: lambda box: self.rings.pop(box.index).close(),
            abi.ACCELEMU_FW_RING_SUSPEND: lambda box: self.rings[box.index].suspend(),
            abi.ACCELEMU_FW_RING_RESUME: lambda box: self.rings[box.index].resume(),
            abi.ACCELEMU_FW_RING_HOLD: lambda box: self.rings[box.index].hold(box.ring.limit),
            abi.ACCELEMU_FW_RING_RESET: self._reset_ring,
            abi.ACCELEMU_FW_TLB_INVALIDATE: self._invalidate,
        }

    # The bus's calls.

    def read_register(self, offset: int) -> int:
        if offset == abi.ACCELEMU_FW_REG_EVENT and self._events:
            return self._events.popitem(last=False)[0]
        return int(offset == abi.ACCELEMU_FW_REG_CRASHED and self._crashed)

    def write_register(self, offset: int, value: int) -> None:
        if offset == abi.ACCELEMU_FW_REG_COMMAND:
            self._commands[value](self._mailbox)
        elif offset == abi.ACCELEMU_FW_REG_MAILBOX:
            memory = self.bus.iommu.view(value, sizeof("accelemu_fw_mailbox"))
            self._mailbox = overlay("accelemu_fw_mailbox", memory)
        elif offset == abi.ACCELEMU_FW_REG_RESET:
            self.power_off()
            self._crashed = False
            if not self.sim.faults.strike("failed-device-reset", self.bus.name):
                self._reset_done.start(self.recovery.device_reset_us * US)

    def doorbell(self, index: int, value: int) -> None:
        if ring := self.rings.get(index):
            ring.doorbell(value)

    def power_off(self) -> None:
        for ring in self.rings.values():
            ring.close()
        self.rings.clear()
        for index in list(self.contexts):
            self._close_context(index)
        self._events.clear()
        self._reset_done.cancel()

    def crash(self) -> None:
        """All work is lost, and the hardware's watchdog tells the kernel."""
        self.power_off()
        self._crashed = True
        self.post(abi.ACCELEMU_FW_EVENT_CRASH, 0)

    @property
    def progress(self) -> object:
        return [(each.job_id, each.core.progress) for each in self.contexts.values()]

    def explain(self, context: str) -> list[str]:
        found = (each for each in self.contexts.values() if each.name == context)
        return [line for each in found for line in each.explain().splitlines()]

    # The rings' calls.

    def post(self, event: int, index: int) -> None:
        self._events[event << 32 | index] = None
        self.bus.raise_irq(0)

    def fault(self, context: QueueContext, fault: Fault) -> None:
        """End `context`, and keep the reason for the kernel to ask about."""
        if context.dead:
            return
        context.fault = fault.with_traceback(None)
        context.kill()
        self.post(abi.ACCELEMU_FW_EVENT_FAULT, context.index)
        if self.sim.trace.on:
            where = (fault.access, fault.address) if isinstance(fault, PageFault) else ("", 0)
            event = JobFault(self.bus.name, context.name, context.job_id, *where, str(fault))
            self.sim.trace.emit(event)

    # Commands.

    def _query_kind(self, box: Any) -> None:
        kinds = self.core.rings
        _put_text(box, kinds[box.index] if box.index < len(kinds) else "")

    def _open_context(self, box: Any) -> None:
        name = ffi.string(box.text).decode()
        mmu = self._mmus.setdefault(box.address, Mmu(self.bus, box.address))
        self._mmu_users[mmu.root] += 1
        core = self.core.open(name, self.core.rings[box.kind], mmu)
        self.contexts[box.index] = QueueContext(self.sim, box.index, name, mmu, core)

    def _close_context(self, index: int) -> None:
        context = self.contexts.pop(index)
        context.kill()
        root = context.mmu.root
        self._mmu_users[root] -= 1
        if not self._mmu_users[root]:
            del self._mmu_users[root], self._mmus[root]

    def _report(self, box: Any) -> None:
        context, report = self.contexts[box.index], box.report
        report.busy_ps, report.job_id = context.busy, context.job_id
        report.fault_address = report.fault_access = 0
        if isinstance(context.fault, PageFault):
            report.fault_address = context.fault.address % 2**64
            report.fault_access = _ACCESS_CODES[context.fault.access]
        _put_text(box, context.explain())

    def _probe(self, box: Any) -> None:
        box.stalled_ps = self.contexts[box.index].stalled()

    def _open_ring(self, box: Any) -> None:
        name = ffi.string(box.text).decode()
        shared = box.ring.flags & abi.ACCELEMU_FW_RING_SHARED
        pool = self._pool(name, 1) if shared else self._pools[box.kind]
        self.rings[box.index] = Ring(self, name, pool, box)

    def _reset_ring(self, box: Any) -> None:
        if self.sim.faults.strike("failed-reset", self.bus.name):
            return
        duration = self.recovery.ring_reset_us * US
        self.rings[box.index].reset(duration)
        self._reset_done.start(duration)

    def _invalidate(self, box: Any) -> None:
        if mmu := self._mmus.get(box.address):
            mmu.invalidate()
        box.failed = bool(self.sim.faults.strike("failed-tlb-flush", self.bus.name))

    def _pool(self, name: str, slots: int) -> SlotPool:
        return SlotPool(self.sim, name, slots, self.queues.quantum_us * US)


def _put_text(box: Any, text: str) -> None:
    whole = text.encode(errors="replace")[: len(box.text) - 1].decode(errors="ignore")
    box.text = whole.encode()
