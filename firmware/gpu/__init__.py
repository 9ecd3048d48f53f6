"""A SIMT GPU: a dispatcher, and compute units on which workgroups run as waves of lanes.

It lies wholly below the queue firmware, so the kernel sees only jobs. docs/gpu.md is the manual.
"""

from accelemu.firmware.gpu.config import SECTIONS as SECTIONS
from accelemu.firmware.gpu.core import GpuCore as GpuCore
