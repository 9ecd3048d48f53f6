"""The native driver's lines of the debugfs dump: rings, groups, and mappings."""

from collections.abc import Iterator

from accelemu.kmd.drivers.native.buffer import Buffer
from accelemu.kmd.drivers.native.group import Group
from accelemu.kmd.drivers.native.ring import Ring
from accelemu.kmd.drivers.native.vm import Vm
from accelemu.kmd.mm.gpuvm import Mapping
from accelemu.uapi.clock import format_time
from accelemu.uapi.structs import abi

_PRIORITIES = ("low", "medium", "high", "realtime")
_STATES = {
    abi.DRM_ACCELEMU_GROUP_STATE_TIMEDOUT: "timed out",
    abi.DRM_ACCELEMU_GROUP_STATE_FATAL_FAULT: "faulted",
    abi.DRM_ACCELEMU_GROUP_STATE_INNOCENT: "innocent",
}


def describe_ring(ring: Ring) -> str:
    status = ring.status
    where = "suspended" if ring.suspended else "on a slot" if status.resident else "on no slot"
    return f"ring {ring.name}: {status.completed} of {status.submitted} entries complete, {where}"


def describe_group(group: Group) -> Iterator[str]:
    state = ", ".join(name for flag, name in _STATES.items() if group.state & flag) or "alive"
    yield f"group {group.handle}: on {group.vm}, {_PRIORITIES[group.priority]} priority, {state}"
    yield from (f"  {line}" for line in group.report.text.splitlines())
    for queue in group.queues:
        yield (
            f"  queue {queue.index}: {queue.name}, ring {queue.entity.scheduler.name}, "
            f"{queue.jobs} jobs pending, busy for {format_time(queue.busy_time)}"
        )


def describe_vm(vm: Vm) -> Iterator[str]:
    notes = ", long-running" * vm.long_running + ", unusable" * (not vm.usable)
    yield f"{vm}: {len(vm.gpuvm)} mappings in {len(vm.tables)} page tables{notes}"
    for mapping in vm.gpuvm:
        write = "-" if mapping.flags & abi.DRM_ACCELEMU_VM_BIND_OP_MAP_READONLY else "w"
        execute = "-" if mapping.flags & abi.DRM_ACCELEMU_VM_BIND_OP_MAP_NOEXEC else "x"
        yield f"  {mapping.address:#014x}-{mapping.end:#014x} r{write}{execute} {_target(mapping)}"


def _target(mapping: Mapping[Buffer]) -> str:
    if mapping.bo is None:
        return "sparse"
    placement = mapping.bo.placement
    address = (placement.address or 0) + mapping.offset
    where = f"{'VRAM' if placement.in_vram else 'IOVA'} {address:#x}"
    return f"{mapping.bo}+{mapping.offset:#x} at {where}{', evicted' * placement.displaced}"
