"""The steps that are one ioctl each. Every one can be distorted in size, direction and address."""

from typing import Any

import numpy as np

from accelemu.tools.conform.case import errno_name
from accelemu.tools.conform.replay.step import MAX_LIST, U32, UNSET32, UNSET64, Step
from accelemu.uapi import Struct, Syscalls, abi
from accelemu.uapi.clock import NS
from accelemu.uapi.errors import InputError
from accelemu.uapi.headers import RequestFields
from accelemu.uapi.structs import StructArray, ffi, sizeof

_MAX_SIZE = 0x3FFF
_TAIL_BYTE = b"\xa5"
_DIRECTIONS = {"NONE": 0, "W": 1, "R": 2, "RW": 3}
_CAPABILITIES = {
    name: getattr(abi, f"DRM_CAP_{name}")
    for name in ("PRIME", "TIMESTAMP_MONOTONIC", "SYNCOBJ", "SYNCOBJ_TIMELINE")
}
_WAIT_FLAGS = {"ALL": 1, "FOR_SUBMIT": 2, "AVAILABLE": 4, "DEADLINE": 8}
_USAGE_FLAGS = {"READ": 1, "WRITE": 2, "END": 4}


class IoctlSteps:
    """Each `op_` method is the operation of that name."""

    def __init__(self, process: Syscalls) -> None:
        self.sys = process

    async def op_ioctl(self, s: Step) -> None:
        request = s.number_arg(1) & U32
        await self._issue(s, request, StructArray([]), RequestFields.of(request).size)

    async def op_get_cap(self, s: Step) -> None:
        which = s.bits(s.arg(1), _CAPABILITIES)
        if args := await self._call(s, abi.DRM_IOCTL_GET_CAP, capability=which, value=UNSET64):
            s.say("value", args.value)

    # Sync objects.

    async def op_create(self, s: Step) -> None:
        flags = s.flags({"SIGNALED": 1})
        args = await self._call(s, abi.DRM_IOCTL_SYNCOBJ_CREATE, handle=UNSET32, flags=flags)
        s.define_id("handle", args.handle if args else None)

    async def op_destroy(self, s: Step) -> None:
        await self._call(s, abi.DRM_IOCTL_SYNCOBJ_DESTROY, handle=s.number_arg(1), **_pad(s))

    async def op_handle_to_fd(self, s: Step) -> None:
        fields = {"handle": s.number_arg(1), "flags": s.flags({"SYNC_FILE": 1}), "fd": -1}
        args = await self._call(s, abi.DRM_IOCTL_SYNCOBJ_HANDLE_TO_FD, **fields, **_pad(s))
        s.define_fd(args.fd if args else None)

    async def op_fd_to_handle(self, s: Step) -> None:
        fields = {"handle": s.number_option("handle"), "flags": s.flags({"SYNC_FILE": 1})}
        request = abi.DRM_IOCTL_SYNCOBJ_FD_TO_HANDLE
        args = await self._call(s, request, fd=s.fd(1), **fields, **_pad(s))
        s.define_id("handle", args.handle if args else None)

    async def op_wait(self, s: Step) -> None:
        await self._wait(s, abi.DRM_IOCTL_SYNCOBJ_WAIT, _handles(s))

    async def op_timeline_wait(self, s: Step) -> None:
        await self._wait(s, abi.DRM_IOCTL_SYNCOBJ_TIMELINE_WAIT, _handles(s) | _points(s))

    async def op_reset(self, s: Step) -> None:
        await self._call(s, abi.DRM_IOCTL_SYNCOBJ_RESET, **_handles(s), **_pad(s))

    async def op_signal(self, s: Step) -> None:
        await self._call(s, abi.DRM_IOCTL_SYNCOBJ_SIGNAL, **_handles(s), **_pad(s))

    async def op_timeline_signal(self, s: Step) -> None:
        fields = _handles(s) | _points(s)
        await self._call(s, abi.DRM_IOCTL_SYNCOBJ_TIMELINE_SIGNAL, flags=s.flags(), **fields)

    async def op_query(self, s: Step) -> None:
        points = np.full(MAX_LIST, UNSET64, np.uint64)
        fields = _handles(s) | {"points": s.pointer("points", points)}
        flags = s.flags({"LAST_SUBMITTED": 1})
        args = await self._call(s, abi.DRM_IOCTL_SYNCOBJ_QUERY, flags=flags, **fields)
        if args and fields["count_handles"]:
            s.say("points", *map(int, points[: fields["count_handles"]]))

    async def op_transfer(self, s: Step) -> None:
        fields = _pad(s) | {"flags": s.flags(_WAIT_FLAGS)}
        fields["src_handle"], fields["src_point"] = s.handle_at_point(s.arg(1))
        fields["dst_handle"], fields["dst_point"] = s.handle_at_point(s.arg(2))
        await self._call(s, abi.DRM_IOCTL_SYNCOBJ_TRANSFER, **fields)

    async def op_syncobj_eventfd(self, s: Step) -> None:
        fields = _pad(s) | {"flags": s.flags(_WAIT_FLAGS), "fd": s.fd(2)}
        fields["handle"], fields["point"] = s.handle_at_point(s.arg(1))
        await self._call(s, abi.DRM_IOCTL_SYNCOBJ_EVENTFD, **fields)

    # Sync files.

    async def op_merge(self, s: Step) -> None:
        fields = {"name": b"merged", "fd2": s.fd(1), "fence": -1, "flags": s.flags()}
        args = await self._call(s, abi.SYNC_IOC_MERGE, **fields, **_pad(s))
        s.define_fd(args.fence if args else None)

    async def op_info(self, s: Step) -> None:
        room = s.number_option("room") & U32
        if room > MAX_LIST:
            raise InputError(f"room= is at most {MAX_LIST}")
        memory = bytearray(MAX_LIST * sizeof("sync_fence_info"))
        fields = {"status": UNSET32, "flags": s.flags(), "num_fences": room, **_pad(s)}
        pointer = s.pointer("fences", memory)
        if args := await self._call(s, abi.SYNC_IOC_FILE_INFO, sync_fence_info=pointer, **fields):
            s.result += f" status={args.status} num_fences={args.num_fences}"
            infos = ffi.from_buffer("struct sync_fence_info[]", memory)
            if room:
                s.say(
                    "pending", sum(not infos[i].status for i in range(min(room, args.num_fences)))
                )

    async def op_set_deadline(self, s: Step) -> None:
        await self._call(s, abi.SYNC_IOC_SET_DEADLINE, deadline_ns=s.number_arg(1), **_pad(s))

    # Buffers.

    async def op_create_dumb(self, s: Step) -> None:
        fields = {"width": s.number_arg(1), "height": s.number_arg(2), "bpp": s.number_arg(3)}
        fields |= {"flags": s.flags(), "handle": UNSET32, "pitch": UNSET32, "size": UNSET64}
        args = await self._call(s, abi.DRM_IOCTL_MODE_CREATE_DUMB, **fields)
        s.define_id("handle", args.handle if args else None)
        if args:
            s.say("pitch", args.pitch)
            s.say("size", args.size)

    async def op_map_dumb(self, s: Step) -> None:
        other = s.option("compare")
        args = await self._call(s, abi.DRM_IOCTL_MODE_MAP_DUMB, handle=s.number_arg(1), **_pad(s))
        if args and other is not None:
            s.say("same", int(args.offset == s.number(other)))
        s.define("number", args.offset if args else 0)

    async def op_destroy_dumb(self, s: Step) -> None:
        await self._call(s, abi.DRM_IOCTL_MODE_DESTROY_DUMB, handle=s.number_arg(1))

    async def op_gem_close(self, s: Step) -> None:
        await self._call(s, abi.DRM_IOCTL_GEM_CLOSE, handle=s.number_arg(1), **_pad(s))

    async def op_prime_export(self, s: Step) -> None:
        flags = s.flags({"CLOEXEC": abi.DRM_CLOEXEC, "RDWR": abi.DRM_RDWR})
        request = abi.DRM_IOCTL_PRIME_HANDLE_TO_FD
        args = await self._call(s, request, handle=s.number_arg(1), flags=flags, fd=-1)
        s.define_fd(args.fd if args else None)

    async def op_prime_import(self, s: Step) -> None:
        request = abi.DRM_IOCTL_PRIME_FD_TO_HANDLE
        args = await self._call(s, request, handle=UNSET32, flags=s.flags(), fd=s.fd(1))
        s.define_id("handle", args.handle if args else None)

    # Fences on buffers.

    async def op_buf_sync(self, s: Step) -> None:
        await self._call(s, abi.DMA_BUF_IOCTL_SYNC, flags=s.flags(_USAGE_FLAGS))

    async def op_buf_export(self, s: Step) -> None:
        flags = s.flags(_USAGE_FLAGS)
        args = await self._call(s, abi.DMA_BUF_IOCTL_EXPORT_SYNC_FILE, flags=flags, fd=-1)
        s.define_fd(args.fd if args else None)

    async def op_buf_import(self, s: Step) -> None:
        flags = s.flags(_USAGE_FLAGS)
        await self._call(s, abi.DMA_BUF_IOCTL_IMPORT_SYNC_FILE, flags=flags, fd=s.fd(1))

    async def op_fence_attach(self, s: Step) -> None:
        fields = {"handle": s.number_arg(1), "flags": s.flags({"WRITE": 1}), "out_fence": UNSET32}
        args = await self._call(s, abi.DRM_IOCTL_VGEM_FENCE_ATTACH, **fields, **_pad(s))
        s.define_id("fence", args.out_fence if args else None)

    async def op_fence_signal(self, s: Step) -> None:
        await self._call(s, abi.DRM_IOCTL_VGEM_FENCE_SIGNAL, fence=s.number_arg(1), flags=s.flags())

    async def _wait(self, s: Step, request: int, fields: dict[str, Any]) -> None:
        ms = s.number_option("timeout")
        relative = self.sys.clock.now // NS + ms * 1_000_000 if ms else 0
        fields |= {
            "timeout_nsec": s.number_option("abs", relative),
            "flags": s.flags(_WAIT_FLAGS),
            "first_signaled": UNSET32,
            "deadline_nsec": s.number_option("deadline"),
        }
        if args := await self._call(s, request, **fields, **_pad(s)):
            s.say("first", args.first_signaled)

    async def _call(self, s: Step, request: Any, **fields: Any) -> Struct | None:
        """The structure as the call left it, or None after a failure."""
        types = dict(ffi.typeof(request.ctype).fields)
        for name, value in fields.items():
            if isinstance(value, int):  # Cut to the field's width, as C would.
                fields[name] = int(ffi.cast(types[name].type, value))
        args: Struct = getattr(abi, request.ctype.removeprefix("struct "))(**fields)
        return args if await self._issue(s, request, args, len(args.memory)) else None

    async def _issue(self, s: Step, request: int, args: Struct | StructArray, size: int) -> bool:
        claimed = s.number_option("iocsize", size)
        if claimed > _MAX_SIZE:
            raise InputError("iocsize= does not fit in an ioctl number")
        fields = RequestFields.of(request)._replace(size=claimed)
        if (direction := s.option("iocdir")) is not None:
            fields = fields._replace(direction=s.bits(direction, _DIRECTIONS) & 3)
        padded = StructArray([])
        start = bytes(args.memory).ljust(size, b"\0").ljust(claimed, _TAIL_BYTE)
        padded.memory = memoryview(bytearray(start.ljust(_MAX_SIZE + 1, b"\0")))
        padded.pointees = args.pointees
        try:
            await self.sys.ioctl(s.fd(0), fields.encode(), s.pointer("iocarg", padded))
        except OSError as error:
            s.result = errno_name(error.errno)
            return False
        s.result = "ok"
        args.memory[:] = padded.memory[: len(args.memory)]
        if tail := set(padded.memory[size:claimed]):
            fate = "kept" if tail == set(_TAIL_BYTE) else "zeroed" if tail == {0} else "changed"
            s.result += f" tail={fate}"
        return True


def _pad(s: Step) -> dict[str, Any]:
    return {"pad": s.number_option("pad") & U32}


def _column(s: Step, column: int, dtype: type[np.unsignedinteger[Any]]) -> object:
    values = [item[column] for item in s.list_arg(1)]
    return np.array(values + [0] * (MAX_LIST - len(values)), dtype)


def _handles(s: Step) -> dict[str, Any]:
    handles = s.pointer("handles", _column(s, 0, np.uint32))
    return {"handles": handles, "count_handles": len(s.list_arg(1))}


def _points(s: Step) -> dict[str, Any]:
    return {"points": s.pointer("points", _column(s, 1, np.uint64))}
