"""Sync files: a descriptor for one fence, for good. It is how userspace learns a fence's error."""

import errno
from typing import Any

from accelemu.kmd.fence.containers import merge, unwrap
from accelemu.kmd.fence.dma_fence import Fence
from accelemu.kmd.kernel import File, Ioctl, Kernel, PollTable, Process
from accelemu.kmd.kernel.file import POLLIN, by_request, c_string
from accelemu.uapi import abi


class SyncFile(File):
    def __init__(self, kernel: Kernel, fence: Fence, name: str = "") -> None:
        super().__init__(kernel)
        self.fence = fence
        self._name = name

    def __str__(self) -> str:
        return f"a sync file of {self.fence}"

    def poll(self, events: int, table: PollTable) -> int:
        if self.fence.signaled:
            self.fence.observe()
            return POLLIN
        table.watch_fence(self.fence)
        return 0

    def _merge(self, caller: Process, args: Any) -> None:
        if args.flags or args.pad:
            raise OSError(errno.EINVAL, "flags and pad must be 0")
        other = import_fence(caller, args.fd2, errno.ENOENT)
        merged = merge(self.kernel.fences, (self.fence, other))
        args.fence = export_fence(caller, merged, c_string(args.name))

    def _info(self, caller: Process, args: Any) -> None:
        if args.flags or args.pad:
            raise OSError(errno.EINVAL, "flags and pad must be 0")
        fence = self.fence
        if fence.signaled:
            fence.observe()
        parts = list(unwrap(fence))
        if not args.num_fences:
            args.status = fence.status
        elif args.num_fences < len(parts):
            raise OSError(errno.EINVAL, f"room is needed for {len(parts)} fences")
        else:
            # With a list, the status is that of the first part that has not succeeded.
            args.status = next((part.status for part in parts if part.status <= 0), 1)
            infos = [_fence_info(self.kernel, part) for part in parts]
            caller.copy_to_user(args.sync_fence_info, b"".join(infos))
        name = self._name or "{}-{}{}-{}".format(*fence.names, fence.context, fence.seqno)
        args.name = _name(name)
        args.num_fences = len(parts)

    def _set_deadline(self, caller: Process, args: Any) -> None:
        if args.pad:
            raise OSError(errno.EINVAL, "pad must be 0")
        self.fence.set_deadline(self.kernel.from_monotonic(args.deadline_ns))

    ioctls = by_request(
        Ioctl(abi.SYNC_IOC_MERGE, _merge),
        Ioctl(abi.SYNC_IOC_FILE_INFO, _info),
        Ioctl(abi.SYNC_IOC_SET_DEADLINE, _set_deadline),
    )


def export_fence(caller: Process, fence: Fence, name: str = "") -> int:
    """A new sync file's descriptor."""
    return caller.install(SyncFile(caller.kernel, fence, name), cloexec=True)


def import_fence(caller: Process, fd: int, error: int = errno.EINVAL) -> Fence:
    """The fence of a sync file. `error` for any other descriptor, open or not."""
    return caller.file(fd, SyncFile, error, closed=error).fence


def _name(text: str) -> bytes:
    return text.encode("latin-1", "replace")[:31].ljust(32, b"\0")


def _fence_info(kernel: Kernel, fence: Fence) -> bytes:
    driver, timeline = fence.names
    return bytes(
        abi.sync_fence_info(
            obj_name=_name(timeline),
            driver_name=_name(driver),
            status=fence.status,
            timestamp_ns=kernel.to_monotonic(fence.timestamp) if fence.signaled else 0,
        )
    )
