"""The Cloud AI 100's runtime, over the qaic ioctls.

docs/aic100.md describes the names exported here. Everything else is internal.
"""

from accelemu.umd.qaic.device import QaicDevice
from accelemu.umd.qaic.workload import CardLayout, Workload

__all__ = ["CardLayout", "QaicDevice", "Workload"]
