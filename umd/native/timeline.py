"""Timelines: counters that jobs and the host raise, and that either can wait on."""

import errno
import math
from typing import TYPE_CHECKING

import numpy as np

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

    async def _call(self, request: int, points: object, **fields: int) -> None:
        handles = np.array([self.handle], np.uint32)
        await self.device.ioctl(request, handles=handles, points=points, count_handles=1, **fields)


class Point:
    """One value of a timeline."""

    __slots__ = ("timeline", "value")

    def __init__(self, timeline: Timeline, value: int) -> None:
        self.timeline = timeline
        self.value = value

    async def wait(self, timeout: float | None = None) -> None:
        """Block until it is reached, or raise `TimeoutError` after that many virtual seconds."""
        await self.timeline.wait_until(self.value, self.timeline.deadline(timeout))

    async def done(self) -> bool:
        """Whether it has been reached, without blocking."""
        return await self.timeline.value() >= self.value

    def sync_op(self, direction: int) -> Struct:
        flags = abi.DRM_ACCELEMU_SYNC_OP_HANDLE_TYPE_TIMELINE_SYNCOBJ | direction
        op: Struct = abi.drm_accelemu_sync_op(
            flags=flags, handle=self.timeline.handle, timeline_value=self.value
        )
        return op
