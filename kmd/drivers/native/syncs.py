"""The syncobjs that a batch of jobs or binds waits for and signals (PAN-3, PAN-9).

A batch is all or nothing, and a job may wait for what an earlier one signals. So the first pass
only works out what each syncobj would hold by then, and the second, which cannot fail, acts.
"""

import errno
from collections.abc import Iterable
from typing import Any

from accelemu.kmd.drivers.native.arrays import ArrayOf
from accelemu.kmd.drm import DrmFile
from accelemu.kmd.fence import Fence
from accelemu.kmd.fence.syncobj import Syncobj
from accelemu.kmd.kernel import Process
from accelemu.kmd.sched import Job
from accelemu.uapi.structs import abi

_SYNC_OPS = ArrayOf("drm_accelemu_sync_op")
_SIGNAL: int = abi.DRM_ACCELEMU_SYNC_OP_SIGNAL
_BINARY: int = abi.DRM_ACCELEMU_SYNC_OP_HANDLE_TYPE_SYNCOBJ
_TIMELINE: int = abi.DRM_ACCELEMU_SYNC_OP_HANDLE_TYPE_TIMELINE_SYNCOBJ


class Syncs:
    """One job's operations. `promised` is the batch's: the newest point of each that it signals."""

    __slots__ = ("signals", "waits")

    def __init__(
        self, file: DrmFile, caller: Process, array: Any, promised: dict[Syncobj, int]
    ) -> None:
        self.waits: list[tuple[Syncobj, int]] = []
        self.signals: list[tuple[Syncobj, int]] = []
        ops = _SYNC_OPS.read(caller, array)
        for op in ops:
            flags, point = op.flags, op.timeline_value
            kind = flags & ~_SIGNAL
            if kind != _TIMELINE and (kind != _BINARY or point):
                raise OSError(errno.EINVAL, "unknown sync flags, or a point on a binary syncobj")
            (self.signals if flags & _SIGNAL else self.waits).append(
                (file.syncobjs[op.handle], point)
            )
        for syncobj, point in self.waits:
            if syncobj not in promised:
                syncobj.require(point)
            elif point > promised[syncobj]:
                raise OSError(errno.EINVAL, f"nothing signals {syncobj.describe(point)}")
        for syncobj, point in self.signals:
            newest = promised.get(syncobj, syncobj.query(last_submitted=True))
            promised[syncobj] = newest if 0 < point < newest else point

    def __bool__(self) -> bool:
        return bool(self.waits or self.signals)

    def queue(self, job: Job) -> None:
        """Arm and push `job`, after its inputs and as its outputs."""
        for syncobj, point in self.waits:
            job.add_dependency(syncobj.require(point))
        finished = job.arm()
        for syncobj, point in self.signals:
            syncobj.attach(finished, point)
        job.push()


async def wait_inside_ioctl(batch: Iterable[Syncs], caller: Process) -> None:
    """For a long-running VM, whose work gets no fences and so can hold none up (BIND-6)."""
    fences: list[Fence] = []
    for syncs in batch:
        if syncs.signals:
            raise OSError(errno.EINVAL, "work on a long-running VM cannot signal a syncobj")
        fences += (syncobj.require(point) for syncobj, point in syncs.waits)
    for fence in fences:
        await fence.wait(caller)
