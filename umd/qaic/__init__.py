"""The runtime for the Cloud AI 100. docs/aic100.md describes it."""

from accelemu.umd.qaic.device import QaicDevice
from accelemu.umd.qaic.workload import CardLayout, Workload

__all__ = ["CardLayout", "QaicDevice", "Workload"]
