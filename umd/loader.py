"""Opens a node and picks the runtime for it by its driver's name, as a Vulkan loader would."""

from collections.abc import Awaitable, Callable

from accelemu.uapi.errors import InputError
from accelemu.uapi.structs import abi
from accelemu.uapi.syscalls import Syscalls
from accelemu.umd.ascend.device import AscendDevice
from accelemu.umd.device import Device
from accelemu.umd.hexagon.device import HexagonDevice
from accelemu.umd.native.device import NativeDevice, describe
from accelemu.umd.native.plain import GenericDevice, GpuDevice
from accelemu.umd.qaic import QaicDevice
from accelemu.umd.systolic import SystolicDevice
from accelemu.umd.xdna import XdnaDevice

_NATIVE_FAMILIES: dict[str, type[NativeDevice]] = {
    "hexagon": HexagonDevice,
    "ascend": AscendDevice,
    "generic": GenericDevice,
    "gpu": GpuDevice,
    "systolic": SystolicDevice,
}


async def _open_native(process: Syscalls, fd: int) -> Device:
    description = await describe(process, fd)
    cls = _NATIVE_FAMILIES.get(description.family, NativeDevice)
    return await cls.open(process, fd, description)


_RUNTIMES: dict[str, Callable[[Syscalls, int], Awaitable[Device]]] = {
    "accelemu": _open_native,
    "qaic": QaicDevice.open,
    "amdxdna_accel_driver": XdnaDevice.open,
}


async def open_device(process: Syscalls, node: str = "/dev/accel/accel0") -> Device:
    """Open `node` in `process`. The result is of the subclass for that device's family."""
    fd = await process.open(node)
    try:
        name = bytearray(64)
        version = abi.drm_version(name=name, name_len=len(name))
        await process.ioctl(fd, abi.DRM_IOCTL_VERSION, version)
        driver = name[: version.name_len].decode(errors="replace")
        if driver not in _RUNTIMES:
            raise InputError(f"{node} is a {driver} device, which cannot run jobs")
        return await _RUNTIMES[driver](process, fd)
    except Exception:
        await process.close(fd)
        raise
