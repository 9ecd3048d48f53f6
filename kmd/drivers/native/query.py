"""DEV_QUERY: what a device is, what its limits are, and how it has fared."""

import errno
import json
from typing import TYPE_CHECKING, Any

from accelemu.firmware.platform.native import RING_SIZES
from accelemu.kmd.drivers.native import limits
from accelemu.kmd.drivers.native.client import Client
from accelemu.kmd.kernel import Process
from accelemu.kmd.mm.page_table import VA_SIZE
from accelemu.uapi.structs import abi

if TYPE_CHECKING:
    from accelemu.kmd.drivers.native.device import NativeDevice

_MAX_ANSWER = 1 << 24


def dev_query(client: Client, caller: Process, args: Any) -> None:
    if args.type not in _ANSWERS:
        raise OSError(errno.EINVAL, f"unknown query type {args.type}")
    answer = _ANSWERS[args.type](client.device)
    if args.pointer:
        if args.size > _MAX_ANSWER:
            raise OSError(errno.EINVAL, f"no answer is as long as {args.size} bytes")
        caller.copy_to_user(args.pointer, answer[: args.size].ljust(args.size, b"\0"))
    args.size = len(answer)


def _info(device: "NativeDevice") -> bytes:
    queues = device.queue_config
    rings = [(_name(kind, 16), queues.slots, queues.shared_rings) for kind in device.ring_kinds]
    info = abi.drm_accelemu_device_info(
        name=_name(device.profile.name, 64),
        family=_name(device.profile.family, 32),
        va_size=VA_SIZE,
        vram_size=device.vram.size,
        max_bo_size=limits.MAX_BO_SIZE,
        job_timeout_ns=device.recovery.config.timeout_ms * 1_000_000,
        quantum_ns=queues.quantum_us * 1000,
        max_vms=limits.MAX_VMS,
        max_groups=limits.MAX_GROUPS,
        max_queues=limits.MAX_QUEUES,
        max_array_count=limits.MAX_ARRAY_COUNT,
        max_ring_entries=RING_SIZES[-1],
        default_ring_entries=queues.ring_entries,
        max_pending_jobs=limits.MAX_PENDING_JOBS,
        max_page_tables=limits.MAX_PAGE_TABLES,
        ring_count=len(rings),
        flags=abi.DRM_ACCELEMU_DEVICE_PREEMPTS_JOBS * queues.preempts_jobs,
        rings=rings,
    )
    return bytes(info)


def _profile(device: "NativeDevice") -> bytes:
    return json.dumps(dict(device.figures), sort_keys=True).encode()


def _status(device: "NativeDevice") -> bytes:
    status = abi.drm_accelemu_device_status(
        vram_used=device.vram.used,
        evictions=device.vram.evictions,
        queue_resets=device.recovery.queue_resets,
        device_resets=device.recovery.device_resets,
    )
    return bytes(status)


def _name(text: str, room: int) -> bytes:
    return text.encode()[: room - 1].decode(errors="ignore").encode()


_ANSWERS = {
    abi.DRM_ACCELEMU_DEV_QUERY_DEVICE_INFO: _info,
    abi.DRM_ACCELEMU_DEV_QUERY_PROFILE: _profile,
    abi.DRM_ACCELEMU_DEV_QUERY_STATUS: _status,
}
