"""XDNA's tile array: shim, memory and compute tiles, joined by DMA streams and paced by locks.

Cores are control threads that run the shared packets on the shared engines. DMA channels are plain
state machines on timers, since they have no code to run: a transfer costs one heap entry and no
task switch, and a broadcast moves once however many cores receive it.
"""

from accelemu.firmware.control.unit import ControlConfig
from accelemu.firmware.xdna.array.hardware import ArrayConfig
from accelemu.firmware.xdna.array.partition import TileArray

SECTIONS = (ArrayConfig, ControlConfig)

__all__ = ["SECTIONS", "TileArray"]
