"""GET_INFO, GET_ARRAY and SET_STATE (XDNA-3 to XDNA-7), which each size answers their own way."""

from __future__ import annotations

import errno
import struct
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Any, TypeAlias

from accelemu.firmware.platform.xdna import Feature
from accelemu.kmd.drivers.amdxdna.file import AmdxdnaFile
from accelemu.kmd.kernel import Ioctl, Process
from accelemu.uapi import abi
from accelemu.uapi.clock import NS
from accelemu.uapi.structs import overlay, sizeof

if TYPE_CHECKING:
    from accelemu.kmd.drivers.amdxdna.device import AmdxdnaDevice

Query: TypeAlias = Callable[["AmdxdnaDevice", Process, Any], Awaitable[None]]

_TELEMETRY_TYPES = 5
_MAX_TELEMETRY = 4 << 20
_MAX_ELEMENT_SIZE, _MAX_ELEMENTS = 4096, 1024


def _metadata(device: AmdxdnaDevice) -> Any:
    info = device.tile_info
    tiles = {
        kind: {
            "row_count": info.row_count[at],
            "row_start": info.row_start[at],
            "dma_channel_count": info.dma_channels[at],
            "lock_count": info.locks[at],
        }
        for at, kind in enumerate(("core", "mem", "shim"))
    }
    return abi.amdxdna_drm_query_aie_metadata(
        col_size=info.col_size, cols=info.cols, rows=info.rows, version=device.aie_version, **tiles
    )


def _clocks(device: AmdxdnaDevice) -> Any:
    chip, level = device.chip, device.power.level
    return abi.amdxdna_drm_query_clock_metadata(
        mp_npu_clock={"name": b"MP-NPU Clock", "freq_mhz": chip.npu_clocks[level]},
        h_clock={"name": b"H Clock", "freq_mhz": chip.h_clocks[level]},
    )


def _resources(device: AmdxdnaDevice) -> Any:
    clocks, columns = device.chip.h_clocks, device.geometry.columns
    now = clocks[device.power.level]
    if device.geometry.generation == 1:
        most, tops = 2 * columns, 2 * columns * now // 1028
    else:
        most, tops = (device.chip.column_ops * columns * mhz // 10**6 for mhz in (clocks[-1], now))
    return abi.amdxdna_drm_get_resource_info(
        npu_clk_max=clocks[-1],
        npu_tops_max=most,
        npu_task_max=device.config.contexts,
        npu_tops_curr=tops,
        npu_task_curr=len(device.contexts()),
    )


_FIXED_QUERIES: dict[int, Callable[[AmdxdnaDevice], Any]] = {
    abi.DRM_AMDXDNA_QUERY_AIE_METADATA: _metadata,
    abi.DRM_AMDXDNA_QUERY_AIE_VERSION: lambda device: struct.pack("<2I", *device.aie_version),
    abi.DRM_AMDXDNA_QUERY_CLOCK_METADATA: _clocks,
    abi.DRM_AMDXDNA_QUERY_FIRMWARE_VERSION: lambda device: struct.pack("<4I", *device.fw_version),
    abi.DRM_AMDXDNA_GET_POWER_MODE: lambda device: _flag(device.power.mode),
    abi.DRM_AMDXDNA_GET_FORCE_PREEMPT_STATE: lambda device: _flag(device.force_preempt),
    abi.DRM_AMDXDNA_QUERY_RESOURCE_INFO: _resources,
    abi.DRM_AMDXDNA_GET_FRAME_BOUNDARY_PREEMPT_STATE: lambda device: _flag(device.frame_preempt),
}


def _flag(value: int | None) -> Any:
    return abi.amdxdna_drm_attribute_state(state=value or 0)


def _copy_in(caller: Process, args: Any, name: str, size: int | None = None) -> Any:
    """The `struct name` that `args.buffer` points to. A short one is zero-extended."""
    full = sizeof(name)
    data = caller.copy_from_user(args.buffer, min(full, args.buffer_size if size is None else size))
    return overlay(name, data.ljust(full, b"\0"))


async def _aie_status(device: AmdxdnaDevice, caller: Process, args: Any) -> None:
    status = _copy_in(caller, args, "amdxdna_drm_query_aie_status")
    size = device.tile_info.cols * device.tile_info.col_size
    if status.buffer_size < size:
        raise OSError(errno.EINVAL, f"the columns' status needs {size} bytes")
    data = await device.management.dump(abi.MSG_OP_QUERY_COL_STATUS, size)
    caller.copy_to_user(status.buffer, data)
    filled = sum((1 << each.width) - 1 << each.start for each in device.solver.partitions)
    answer = struct.pack("<QII", status.buffer, status.buffer_size, filled)
    caller.copy_to_user(args.buffer, answer[: args.buffer_size])


async def _hw_contexts(device: AmdxdnaDevice, caller: Process, args: Any) -> None:
    size = sizeof("amdxdna_drm_query_hwctx")
    fitting = device.contexts()[: args.buffer_size // size]
    caller.copy_to_user(args.buffer, b"".join(bytes(each.entry())[:size] for each in fitting))
    args.buffer_size -= size * len(fitting)


async def _sensors(device: AmdxdnaDevice, caller: Process, args: Any) -> None:
    """A column's use is counted from the reading before."""
    if not device.config.sensors:
        raise OSError(errno.EOPNOTSUPP, "the platform has no power driver")
    sensors = [abi.amdxdna_drm_query_sensor(label=b"Total Power", units=b"mW", unitm=-3)]
    now, columns = device.sim.now // NS, range(device.geometry.columns)
    busy = [device.bus.read(abi.AIE2_REG_COLUMN_BUSY + column) for column in columns]
    (then, before), device.last_reading = device.last_reading, (now, busy)
    sensors += [
        abi.amdxdna_drm_query_sensor(
            label=f"Column {column} Utilization".encode(),
            input=min(100, round(100 * (busy[column] - before[column]) / max(now - then, 1))),
            units=b"%",
            type=abi.AMDXDNA_SENSOR_TYPE_COLUMN_UTILIZATION,
        )
        for column in columns
    ]
    data = b"".join(map(bytes, sensors[: args.buffer_size // sizeof("amdxdna_drm_query_sensor")]))
    caller.copy_to_user(args.buffer, data)
    args.buffer_size = len(data)


async def _telemetry(device: AmdxdnaDevice, caller: Process, args: Any) -> None:
    slots = [0] * device.config.contexts
    room = args.buffer_size - sizeof("amdxdna_drm_query_telemetry_header") - 4 * len(slots)
    if room <= 0:
        raise OSError(errno.EINVAL, "the buffer has no room after the header and the map")
    kind = _copy_in(caller, args, "amdxdna_drm_query_telemetry_header").type
    if kind >= _TELEMETRY_TYPES:
        raise OSError(errno.EINVAL, f"there is no telemetry of type {kind}")
    for context in device.contexts():
        if context.link.id < len(slots):
            slots[context.link.id] = context.handle
    data = await device.management.dump(abi.MSG_OP_GET_TELEMETRY, min(room, _MAX_TELEMETRY), kind)
    header = abi.amdxdna_drm_query_telemetry_header(major=1, type=kind, map_num_elements=len(slots))
    caller.copy_to_user(args.buffer, bytes(header) + struct.pack(f"<{len(slots)}I", *slots) + data)


_QUERIES: dict[int, Query] = {
    abi.DRM_AMDXDNA_QUERY_AIE_STATUS: _aie_status,
    abi.DRM_AMDXDNA_QUERY_SENSORS: _sensors,
    abi.DRM_AMDXDNA_QUERY_HW_CONTEXTS: _hw_contexts,
    abi.DRM_AMDXDNA_QUERY_TELEMETRY: _telemetry,
}


async def get_info(file: AmdxdnaFile, caller: Process, args: Any) -> None:
    device = file.device
    async with device.awake(f"a query by {caller}"):
        if args.param in _FIXED_QUERIES:
            answer = bytes(_FIXED_QUERIES[args.param](device))
            caller.copy_to_user(args.buffer, answer[: args.buffer_size])
        elif args.param in _QUERIES:
            await _QUERIES[args.param](device, caller, args)
        else:
            raise OSError(errno.EOPNOTSUPP, f"there is no query {args.param}")


async def get_array(file: AmdxdnaFile, caller: Process, args: Any) -> None:
    if args.pad or not (args.num_element and args.element_size):
        raise OSError(errno.EINVAL, "pad must be 0, and the count and the size must not")
    device = file.device
    async with device.awake(f"a query by {caller}"):
        if args.param == abi.DRM_AMDXDNA_HW_CONTEXT_ALL:
            if args.element_size > _MAX_ELEMENT_SIZE or args.num_element > _MAX_ELEMENTS:
                raise OSError(errno.EINVAL, "too many elements, or too large ones")
            name, elements = "amdxdna_drm_hwctx_entry", [each.entry() for each in device.contexts()]
        elif args.param == abi.DRM_AMDXDNA_HW_LAST_ASYNC_ERR:
            name, elements = "amdxdna_async_error", [device.management.last_error]
        elif args.param == abi.DRM_AMDXDNA_BO_USAGE:
            name, elements = "amdxdna_drm_bo_usage", [_bo_usage(device, caller, args)]
        else:
            raise OSError(errno.EOPNOTSUPP, f"there is no array {args.param}")
    stride, elements = min(args.element_size, sizeof(name)), elements[: args.num_element]
    caller.copy_to_user(args.buffer, b"".join(bytes(each)[:stride] for each in elements))
    args.element_size, args.num_element = stride, len(elements)


def _bo_usage(device: AmdxdnaDevice, caller: Process, args: Any) -> Any:
    if args.num_element != 1:
        raise OSError(errno.EINVAL, "ask for one element")
    pid = _copy_in(caller, args, "amdxdna_drm_bo_usage", args.element_size).pid
    if not pid:
        raise OSError(errno.EINVAL, "give a pid")
    usage = abi.amdxdna_drm_bo_usage(pid=pid)
    for file in device.clients:
        if file.opener.pid == pid:
            heap, internal, external = file.usage()
            usage.total_usage += internal + external
            usage.internal_usage += internal
            usage.heap_usage += heap
    return usage


async def set_state(file: AmdxdnaFile, caller: Process, args: Any) -> None:
    if not caller.privileged:
        raise OSError(errno.EACCES, "this needs CAP_SYS_ADMIN")
    device = file.device
    limits = {
        abi.DRM_AMDXDNA_SET_POWER_MODE: abi.POWER_MODE_TURBO,
        abi.DRM_AMDXDNA_SET_FORCE_PREEMPT: 1,
        abi.DRM_AMDXDNA_SET_FRAME_BOUNDARY_PREEMPT: 1,
    }
    async with device.awake(f"a setting by {caller}"):
        if args.param not in limits:
            raise OSError(errno.EOPNOTSUPP, f"there is no state {args.param}")
        given = _copy_in(caller, args, "amdxdna_drm_attribute_state")
        if any(given.pad) or given.state > limits[args.param]:
            raise OSError(errno.EINVAL, f"give 0 to {limits[args.param]}, and zero padding")
        if args.param == abi.DRM_AMDXDNA_SET_FORCE_PREEMPT:
            device.force_preempt = bool(given.state)
        elif args.param == abi.DRM_AMDXDNA_SET_FRAME_BOUNDARY_PREEMPT:
            if Feature.PREEMPT in device.features:
                await device.send_frame_preempt(enabled=bool(given.state))
            device.frame_preempt = bool(given.state)
        elif given.state != device.power.mode:
            if given.state == abi.POWER_MODE_TURBO and device.contexts():
                raise OSError(errno.EINVAL, "turbo mode cannot begin while there is a context")
            device.power.follow(device.solver.default_level, given.state)


IOCTLS = (
    Ioctl(abi.DRM_IOCTL_AMDXDNA_GET_INFO, get_info),
    Ioctl(abi.DRM_IOCTL_AMDXDNA_GET_ARRAY, get_array),
    Ioctl(abi.DRM_IOCTL_AMDXDNA_SET_STATE, set_state),
)
