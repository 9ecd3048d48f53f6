"""Timelines: counters that jobs and the host raise, and that either can wait on."""

import contextlib
import errno
import math
from collections.abc import AsyncIterator
from typing import TYPE_CHECKING

import numpy as np
import trio

from accelemu.uapi.clock import NS, SEC
from accelemu.uapi.errors import InputError
from accelemu.uapi.structs import Struct, abi

if TYPE_CHECKING:
    from accelemu.umd.native.device import NativeDevice

_FOREVER = 2**63 - 1


class Timeline:
    """A timeline syncobj. Make one with `device.timeline`."""

    def __init__(self, device: "NativeDevice", handle: int) -> None:
        self.device = device
        self.handle = handle
        self.submitted = 0
        """The highest point that has a fence. The kernel refuses a job that waits beyond it."""

    def at(self, value: int) -> "Point":
        """A point to wait for, or for a job to signal. Waits may be queued before their signals."""
        if not 1 <= value < 2**63:
            raise InputError(f"the points of a timeline count from 1, so {value} is none")
        return Point(self, value)

    async def value(self) -> int:
        """The highest point that has been reached."""
        points = np.zeros(1, np.uint64)
        await self._call(abi.DRM_IOCTL_SYNCOBJ_QUERY, points)
        return int(points[0])

    async def signal(self, value: int) -> None:
        """Reach `value` from the host."""
        await self.reach(self.at(value).value)
        await self.device.submit_ready()

    async def import_fence(self, fd: int) -> "Point":
        """The next point, which the fence of a sync file signals. The caller may close `fd`."""
        async with _binary_syncobj(self.device) as binary:
            flags = abi.DRM_SYNCOBJ_FD_TO_HANDLE_FLAGS_IMPORT_SYNC_FILE
            request = abi.DRM_IOCTL_SYNCOBJ_FD_TO_HANDLE
            await self.device.ioctl(request, handle=binary, fd=fd, flags=flags)
            point = self.at(self.submitted + 1)
            await self.device.ioctl(
                abi.DRM_IOCTL_SYNCOBJ_TRANSFER,
                src_handle=binary,
                dst_handle=self.handle,
                dst_point=point.value,
            )
            self.submitted = max(self.submitted, point.value)
        await self.device.submit_ready()
        return point

    async def reach(self, value: int) -> None:
        await self._call(abi.DRM_IOCTL_SYNCOBJ_TIMELINE_SIGNAL, np.array([value], np.uint64))
        self.submitted = max(self.submitted, value)

    def deadline(self, timeout: float | None) -> int:
        """The absolute time, in the ABI's nanoseconds, at which a timeout from now expires."""
        if timeout is None or timeout == math.inf:
            return _FOREVER
        return min((self.device.process.clock.now + round(timeout * SEC)) // NS, _FOREVER)

    async def wait_until(self, value: int, deadline: int) -> None:
        try:
            await self._call(
                abi.DRM_IOCTL_SYNCOBJ_TIMELINE_WAIT,
                np.array([value], np.uint64),
                timeout_nsec=deadline,
                flags=abi.DRM_SYNCOBJ_WAIT_FLAGS_WAIT_FOR_SUBMIT,
            )
        except OSError as error:
            if error.errno != errno.ETIME:
                raise
            raise TimeoutError("the wait timed out, and the work is still pending") from None
        except RuntimeError as deadlock:
            # The kernel's account of it cannot have the jobs that it has yet to be given.
            for stream in self.device.holding:
                for line in stream.explain():
                    deadlock.add_note(f"  {line}")
            raise

    async def _call(self, request: int, points: object, **fields: int) -> None:
        handles = np.array([self.handle], np.uint32)
        await self.device.ioctl(request, handles=handles, points=points, count_handles=1, **fields)


class Point:
    """One value of a timeline."""

    __slots__ = ("timeline", "value")

    def __init__(self, timeline: Timeline, value: int) -> None:
        self.timeline = timeline
        self.value = value

    def __str__(self) -> str:
        return f"point {self.value} of timeline {self.timeline.handle}"

    async def wait(self, timeout: float | None = None) -> None:
        """Block until it is reached, or raise `TimeoutError` after that many virtual seconds."""
        await self.timeline.wait_until(self.value, self.timeline.deadline(timeout))

    async def done(self) -> bool:
        """Whether it has been reached, without blocking."""
        return await self.timeline.value() >= self.value

    async def export(self) -> int:
        """A new sync file that signals with it, for another device's `import_fence`."""
        device = self.timeline.device
        async with _binary_syncobj(device) as binary:
            await device.ioctl(
                abi.DRM_IOCTL_SYNCOBJ_TRANSFER,
                src_handle=self.timeline.handle,
                src_point=self.value,
                dst_handle=binary,
                flags=abi.DRM_SYNCOBJ_WAIT_FLAGS_WAIT_FOR_SUBMIT,
            )
            flags = abi.DRM_SYNCOBJ_HANDLE_TO_FD_FLAGS_EXPORT_SYNC_FILE
            request = abi.DRM_IOCTL_SYNCOBJ_HANDLE_TO_FD
            return int((await device.ioctl(request, handle=binary, flags=flags)).fd)

    def sync_op(self, direction: int) -> Struct:
        flags = abi.DRM_ACCELEMU_SYNC_OP_HANDLE_TYPE_TIMELINE_SYNCOBJ | direction
        op: Struct = abi.drm_accelemu_sync_op(
            flags=flags, handle=self.timeline.handle, timeline_value=self.value
        )
        return op


@contextlib.asynccontextmanager
async def _binary_syncobj(device: "NativeDevice") -> AsyncIterator[int]:
    """Sync files go to and from timelines only by way of one."""
    handle = (await device.ioctl(abi.DRM_IOCTL_SYNCOBJ_CREATE)).handle
    try:
        yield handle
    finally:
        with trio.CancelScope(shield=True):
            await device.ioctl(abi.DRM_IOCTL_SYNCOBJ_DESTROY, handle=handle)
