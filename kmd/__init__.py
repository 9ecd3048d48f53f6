"""The kernel-mode driver: files, buffers, GPUVM, fences, the scheduler and one driver per family.

Programs reach it only through the system calls of `accelemu.uapi.Syscalls`. The names exported here
are for writing a scheduling policy (docs/scheduling.md) or a placement policy (docs/xdna.md).
Everything else is internal.
"""

from accelemu.kmd.placement import ColumnRequest, Partition, PlacementPolicy, linux_placement
from accelemu.kmd.sched import EntityInfo, JobInfo, Policy, Priority

__all__ = [
    "ColumnRequest",
    "EntityInfo",
    "JobInfo",
    "Partition",
    "PlacementPolicy",
    "Policy",
    "Priority",
    "linux_placement",
]
