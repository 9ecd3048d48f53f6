"""The DRM core's ioctls for identity and buffers. Checks come in Linux's order."""

import errno
from typing import Any

from accelemu.firmware.platform.ram import page_align
from accelemu.kmd.drm.checks import check_flags
from accelemu.kmd.drm.file import DrmFile
from accelemu.kmd.kernel import Ioctl, Process
from accelemu.kmd.mm.dma_buf import DmaBuf
from accelemu.uapi import abi
from accelemu.uapi.headers import Request

_U32_MAX = 0xFFFFFFFF
_DISPLAY_NUMBERS = bytes.fromhex(
    "01 02 05 06 07 0a 0b 0d 10 11 12 13 1e 1f 27 28 2c 3a 3b 3c 3f a0 a1 a2 a3 a4 a5 a6 a7 a8 a9"
    "aa ab ac ad ae af b0 b1 b5 b6 b7 b8 b9 ba bb bc bd be c6 c7 c8 c9 ce d0"
)
"""Linux's other core ioctls: mode setting, and the authentication that only display servers use."""


def version(file: DrmFile, caller: Process, args: Any) -> None:
    device = file.device
    args.version_major, args.version_minor, args.version_patchlevel = device.version
    for field, text in (("name", device.driver), ("date", "0"), ("desc", device.description)):
        address, room = getattr(args, field), getattr(args, f"{field}_len")
        setattr(args, f"{field}_len", len(text))
        if address:
            caller.copy_to_user(address, text.encode()[:room])


def get_cap(file: DrmFile, caller: Process, args: Any) -> None:
    known = {
        abi.DRM_CAP_TIMESTAMP_MONOTONIC: 1,
        abi.DRM_CAP_PRIME: abi.DRM_PRIME_CAP_IMPORT | abi.DRM_PRIME_CAP_EXPORT,
        abi.DRM_CAP_SYNCOBJ: file.device.has_syncobjs,
        abi.DRM_CAP_SYNCOBJ_TIMELINE: file.device.has_syncobjs,
    }
    args.value = known.get(args.capability, 0)
    if args.capability not in known:
        raise OSError(errno.EOPNOTSUPP, f"capability {args.capability:#x} needs a display")


def set_client_name(file: DrmFile, caller: Process, args: Any) -> None:
    if args.name_len > abi.DRM_CLIENT_NAME_MAX_LEN:
        raise OSError(errno.EINVAL, "the name is too long")
    name = caller.copy_from_user(args.name, args.name_len)
    if not all(0x20 < byte < 0x7F for byte in name):
        raise OSError(errno.EINVAL, "the name must be printable ASCII without spaces")
    file.client_name = name.decode()


def gem_close(file: DrmFile, caller: Process, args: Any) -> None:
    file.close_buffer(args.handle)


def prime_handle_to_fd(file: DrmFile, caller: Process, args: Any) -> None:
    check_flags(args.flags, abi.DRM_CLOEXEC | abi.DRM_RDWR)
    dma_buf = file.export_buffer(args.handle, args.flags & abi.DRM_RDWR)
    args.fd = caller.install(dma_buf, cloexec=bool(args.flags & abi.DRM_CLOEXEC))


def prime_fd_to_handle(file: DrmFile, caller: Process, args: Any) -> None:
    args.handle = file.import_buffer(caller.file(args.fd, DmaBuf, errno.EINVAL))


def create_dumb(file: DrmFile, caller: Process, args: Any) -> None:
    most = -(-args.bpp // 8) * args.width * args.height
    if not 0 < page_align(most) <= _U32_MAX or args.bpp > _U32_MAX - 8:
        raise OSError(errno.EINVAL, "the size must be above 0 and below 4 GiB")
    pitch = ((args.width * args.bpp + 7) & _U32_MAX) // 8  # Linux lets a row's bits wrap.
    if not pitch:
        raise OSError(errno.ENOSPC, "the row is too long")
    gem = file.device.create_dumb(pitch * args.height)
    gem.mmap_offset()
    args.handle, args.pitch, args.size = file.add_buffer(gem), pitch, gem.size


def map_dumb(file: DrmFile, caller: Process, args: Any) -> None:
    gem = file.buffers[args.handle]
    if gem.imported:
        raise OSError(errno.EINVAL, "map an imported buffer through its dma-buf")
    args.offset = gem.mmap_offset()


def needs_display(file: DrmFile, caller: Process, args: Any) -> None:
    raise OSError(errno.EOPNOTSUPP, "there is no display, master or global buffer name here")


IOCTLS = (
    *(Ioctl(Request(nr), needs_display, primary_only=True) for nr in _DISPLAY_NUMBERS),
    Ioctl(abi.DRM_IOCTL_VERSION, version),
    Ioctl(abi.DRM_IOCTL_GET_CAP, get_cap),
    Ioctl(abi.DRM_IOCTL_SET_CLIENT_NAME, set_client_name),
    Ioctl(abi.DRM_IOCTL_GEM_CLOSE, gem_close),
    Ioctl(abi.DRM_IOCTL_PRIME_HANDLE_TO_FD, prime_handle_to_fd),
    Ioctl(abi.DRM_IOCTL_PRIME_FD_TO_HANDLE, prime_fd_to_handle),
    Ioctl(abi.DRM_IOCTL_MODE_CREATE_DUMB, create_dumb, primary_only=True),
    Ioctl(abi.DRM_IOCTL_MODE_MAP_DUMB, map_dumb, primary_only=True),
    Ioctl(abi.DRM_IOCTL_MODE_DESTROY_DUMB, gem_close, primary_only=True),
)
