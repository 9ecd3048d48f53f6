"""The kernel-mode driver: files, buffers, GPUVM, fences, the scheduler and one driver per family.

Programs reach it only through the system calls of `accelemu.uapi.Syscalls`. The names exported here
are for writing a scheduling policy (docs/scheduling.md). Everything else is internal.
"""

from accelemu.kmd.sched import EntityInfo, JobInfo, Policy, Priority

__all__ = ["EntityInfo", "JobInfo", "Policy", "Priority"]
