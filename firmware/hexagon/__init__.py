"""Qualcomm's Hexagon NPU, as llama.cpp's backend drives it.

One control thread feeds three kinds of engine: HMX (matrices) through a queue, HVX (vectors)
through a blocking fork-join, and DMA through a ring for each thread. They share VTCM and one DDR.
docs/rules/hexagon.md states the rules that the code cites.
"""

from accelemu.firmware.hexagon.config import SECTIONS
from accelemu.firmware.hexagon.core import HexagonCore
from accelemu.firmware.hexagon.op import HtpThread

__all__ = ["SECTIONS", "HexagonCore", "HtpThread"]
