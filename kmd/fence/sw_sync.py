"""/dev/sw_sync: a timeline that a test advances by hand.

It breaks the rule that userspace never decides when a fence signals, which is why Linux hides it in
debugfs. Here it is open to all, since holding a job back at will is what tests come for.
"""

import errno
import heapq
import itertools
from typing import Any

from accelemu.kmd.fence.dma_fence import Fence
from accelemu.kmd.fence.sync_file import export_fence, import_fence
from accelemu.kmd.kernel import File, Ioctl, Kernel, Process
from accelemu.kmd.kernel.file import by_request
from accelemu.uapi import abi

_PATHS = ("/dev/sw_sync", "/sys/kernel/debug/sync/sw_sync")


class SwSyncFile(File):
    def __init__(self, caller: Process, flags: int) -> None:
        super().__init__(caller.kernel, flags)
        self.timeline = caller.kernel.fences.timeline("sw_sync", caller.name)
        self._value = 0
        """Unlike the 32 bits that userspace sees, this never wraps."""
        self._pending: list[tuple[int, int, Fence]] = []
        self._age = itertools.count()

    def __str__(self) -> str:
        return "a sw_sync timeline"

    def release(self) -> None:
        while self._pending:
            heapq.heappop(self._pending)[2].signal(errno.ENOENT)

    def _create_fence(self, caller: Process, args: Any) -> None:
        fence = Fence(self.timeline, args.value)
        fence.leave_to_host()
        ahead = (args.value - self._value) & 0xFFFFFFFF
        if 0 < ahead < 0x80000000:
            heapq.heappush(self._pending, (self._value + ahead, next(self._age), fence))
        else:
            fence.signal()
        args.fence = export_fence(caller, fence)

    def _increment(self, caller: Process, amount: Any) -> None:
        self._value += amount[0]
        while self._pending and self._pending[0][0] <= self._value:
            heapq.heappop(self._pending)[2].signal()

    def _get_deadline(self, caller: Process, args: Any) -> None:
        if args.deadline_ns or args.pad:
            raise OSError(errno.EINVAL, "deadline_ns and pad must be 0")
        fence = import_fence(caller, args.fence_fd)
        if fence.timeline.driver != "sw_sync":
            raise OSError(errno.EINVAL, f"{fence} is not from sw_sync")
        if fence.deadline is None:
            raise OSError(errno.ENOENT, f"{fence} has no deadline")
        args.deadline_ns = self.kernel.to_monotonic(fence.deadline)

    ioctls = by_request(
        Ioctl(abi.SW_SYNC_IOC_CREATE_FENCE, _create_fence),
        Ioctl(abi.SW_SYNC_IOC_INC, _increment),
        Ioctl(abi.SW_SYNC_GET_DEADLINE, _get_deadline),
    )


def register(kernel: Kernel) -> None:
    kernel.nodes.update(dict.fromkeys(_PATHS, SwSyncFile))
