"""The sync object ioctls. Checks come in Linux's order, and its odd errnos are kept."""

import errno
import struct
from collections.abc import Sequence
from typing import Any

from accelemu.kmd.drm.checks import check_flags, check_pad
from accelemu.kmd.drm.file import DrmFile
from accelemu.kmd.fence import Fence, merge
from accelemu.kmd.fence.sync_file import export_fence, import_fence
from accelemu.kmd.fence.syncobj import Syncobj, SyncobjFile, SyncobjWait
from accelemu.kmd.kernel import Ioctl, Process
from accelemu.kmd.kernel.simple_files import EventFd
from accelemu.kmd.kernel.waits import Poll
from accelemu.uapi import abi

ALL: int = abi.DRM_SYNCOBJ_WAIT_FLAGS_WAIT_ALL
FOR_SUBMIT: int = abi.DRM_SYNCOBJ_WAIT_FLAGS_WAIT_FOR_SUBMIT
AVAILABLE: int = abi.DRM_SYNCOBJ_WAIT_FLAGS_WAIT_AVAILABLE
DEADLINE: int = abi.DRM_SYNCOBJ_WAIT_FLAGS_WAIT_DEADLINE

_FOREVER_NS = 1 << 60
"""A timeout from here on sets no timer, so that a wait which can never end is seen as deadlock."""


def create(file: DrmFile, caller: Process, args: Any) -> None:
    check_flags(args.flags, abi.DRM_SYNCOBJ_CREATE_SIGNALED)
    syncobj = Syncobj(file.kernel)
    if args.flags:
        syncobj.replace(file.kernel.fences.signaled_stub())
    args.handle = file.add_syncobj(syncobj)


def destroy(file: DrmFile, caller: Process, args: Any) -> None:
    check_pad(args)
    file.syncobjs.remove(args.handle, errno.EINVAL).put()


def handle_to_fd(file: DrmFile, caller: Process, args: Any) -> None:
    check_pad(args)
    check_flags(args.flags, abi.DRM_SYNCOBJ_HANDLE_TO_FD_FLAGS_EXPORT_SYNC_FILE)
    if args.flags:
        args.fd = export_fence(caller, file.syncobjs[args.handle].require(0))
    elif args.handle in file.syncobjs:
        args.fd = caller.install(SyncobjFile(file.syncobjs[args.handle]), cloexec=True)
    else:
        raise OSError(errno.EINVAL, f"no syncobj handle {args.handle}")


def fd_to_handle(file: DrmFile, caller: Process, args: Any) -> None:
    check_pad(args)
    check_flags(args.flags, abi.DRM_SYNCOBJ_FD_TO_HANDLE_FLAGS_IMPORT_SYNC_FILE)
    if args.flags:
        fence = import_fence(caller, args.fd)
        file.syncobjs[args.handle].replace(fence)
    else:
        shared = caller.file(args.fd, SyncobjFile, errno.EINVAL, closed=errno.EINVAL)
        args.handle = file.add_syncobj(shared.syncobj.get())


async def transfer(file: DrmFile, caller: Process, args: Any) -> None:
    check_pad(args)
    target, source = file.syncobjs[args.dst_handle], file.syncobjs[args.src_handle]
    check_flags(args.flags, FOR_SUBMIT)
    if args.flags:
        fence = await source.wait_for_submit(caller, args.src_point)
    else:
        fence = source.require(args.src_point)
    if args.dst_point:
        target.add_point(merge(file.kernel.fences, (fence,)), args.dst_point)
    else:
        target.replace(fence)


async def wait(file: DrmFile, caller: Process, args: Any) -> None:
    check_flags(args.flags, ALL | FOR_SUBMIT | DEADLINE)
    if args.count_handles:
        syncobjs = _find_all(file, caller, args)
        await _wait(caller, args, syncobjs, [0] * len(syncobjs))


async def timeline_wait(file: DrmFile, caller: Process, args: Any) -> None:
    check_flags(args.flags, ALL | FOR_SUBMIT | AVAILABLE | DEADLINE)
    if args.count_handles:
        await _wait(caller, args, _find_all(file, caller, args), _points(caller, args))


def eventfd(file: DrmFile, caller: Process, args: Any) -> None:
    check_flags(args.flags, AVAILABLE)
    check_pad(args)
    syncobj = file.syncobjs[args.handle]
    event = caller.file(args.fd, EventFd, errno.EINVAL)
    available = bool(args.flags)

    def submitted(fence: Fence) -> None:
        # A callback of its own each time, since the same request may be made twice.
        if available:
            event.signal()
        elif not fence.add_callback(lambda _: signaled(fence)):
            signaled(fence)

    def signaled(fence: Fence) -> None:
        fence.observe()
        event.signal()

    syncobj.when_submitted(args.point, submitted)


def reset(file: DrmFile, caller: Process, args: Any) -> None:
    check_pad(args)
    for syncobj in _find_all(file, caller, args):
        syncobj.replace(None)


def signal(file: DrmFile, caller: Process, args: Any) -> None:
    check_pad(args)
    for syncobj in _find_all(file, caller, args):
        syncobj.replace(file.kernel.fences.signaled_stub())


def timeline_signal(file: DrmFile, caller: Process, args: Any) -> None:
    check_flags(args.flags, 0)
    for syncobj, point in zip(_find_all(file, caller, args), _points(caller, args), strict=True):
        syncobj.add_point(file.kernel.fences.stub, point)


def query(file: DrmFile, caller: Process, args: Any) -> None:
    check_flags(args.flags, abi.DRM_SYNCOBJ_QUERY_FLAGS_LAST_SUBMITTED)
    syncobjs = _find_all(file, caller, args)
    points = [syncobj.query(last_submitted=bool(args.flags)) for syncobj in syncobjs]
    if caller.trace.probe and not args.flags:
        for syncobj, point in zip(syncobjs, points, strict=True):
            if point and (fence := syncobj.find(point)) and fence.signaled:
                fence.observe()
    caller.copy_to_user(args.points, struct.pack(f"<{len(points)}Q", *points))
    first = syncobjs[0]
    caller.kernel.sim.hangs.polled = Poll(caller, first, [first.find(points[0] + 1) or first])


def unsupported(file: DrmFile, caller: Process, args: Any) -> None:
    raise OSError(errno.EOPNOTSUPP, f"{file.device.driver} has no sync objects")


async def _wait(
    caller: Process, args: Any, syncobjs: Sequence[Syncobj], points: Sequence[int]
) -> None:
    flags = args.flags
    waiter = SyncobjWait(
        syncobjs, points, wait_all=bool(flags & ALL), available=bool(flags & AVAILABLE)
    )
    if None in waiter.fences and not flags & (FOR_SUBMIT | AVAILABLE):
        missing = waiter.fences.index(None)
        what = syncobjs[missing].describe(points[missing])
        raise OSError(errno.EINVAL, f"nothing has been submitted to {what}; see WAIT_FOR_SUBMIT")
    virtual = caller.kernel.from_monotonic
    timeout = None if args.timeout_nsec >= _FOREVER_NS else virtual(args.timeout_nsec)
    hint = virtual(args.deadline_nsec) if flags & DEADLINE else None
    args.first_signaled = await waiter.run(caller, timeout, hint)


def _find_all(file: DrmFile, caller: Process, args: Any) -> list[Syncobj]:
    if not args.count_handles:
        raise OSError(errno.EINVAL, "count_handles is 0")
    handles = caller.copy_array(args.handles, args.count_handles, "I")
    return [file.syncobjs[handle] for handle in handles]


def _points(caller: Process, args: Any) -> Sequence[int]:
    if not args.points:
        return [0] * int(args.count_handles)
    return caller.copy_array(args.points, args.count_handles, "Q")


IOCTLS = (
    Ioctl(abi.DRM_IOCTL_SYNCOBJ_CREATE, create),
    Ioctl(abi.DRM_IOCTL_SYNCOBJ_DESTROY, destroy),
    Ioctl(abi.DRM_IOCTL_SYNCOBJ_HANDLE_TO_FD, handle_to_fd),
    Ioctl(abi.DRM_IOCTL_SYNCOBJ_FD_TO_HANDLE, fd_to_handle),
    Ioctl(abi.DRM_IOCTL_SYNCOBJ_TRANSFER, transfer),
    Ioctl(abi.DRM_IOCTL_SYNCOBJ_WAIT, wait),
    Ioctl(abi.DRM_IOCTL_SYNCOBJ_TIMELINE_WAIT, timeline_wait),
    Ioctl(abi.DRM_IOCTL_SYNCOBJ_EVENTFD, eventfd),
    Ioctl(abi.DRM_IOCTL_SYNCOBJ_RESET, reset),
    Ioctl(abi.DRM_IOCTL_SYNCOBJ_SIGNAL, signal),
    Ioctl(abi.DRM_IOCTL_SYNCOBJ_TIMELINE_SIGNAL, timeline_signal),
    Ioctl(abi.DRM_IOCTL_SYNCOBJ_QUERY, query),
)
UNSUPPORTED = tuple(Ioctl(entry.request, unsupported) for entry in IOCTLS)
