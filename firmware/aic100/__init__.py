"""Qualcomm's Cloud AI 100: a PCIe card of Hexagon cores (NSPs) that are handed out whole.

Its management processor (`qsm`) loads images and activates each as a `workload` on NSPs of its
own. From then on the host drives that workload only through a DMA `bridge` channel. Nothing is
time-sliced, and workloads share only the bandwidth of DDR and PCIe. docs/rules/qaic.md states the
rules that the code cites.
"""

from accelemu.firmware.aic100.card import Card
from accelemu.firmware.aic100.config import SECTIONS

__all__ = ["SECTIONS", "Card"]
