"""Horizontal fusion: independent tasks scheduled together, where that beats running them apart."""

from accelemu.umd.fusion.policies import FusionPolicy, TaskState
from accelemu.umd.fusion.scheduler import Fusion, fuse
from accelemu.umd.fusion.task import Task

__all__ = ["Fusion", "FusionPolicy", "Task", "TaskState", "fuse"]
