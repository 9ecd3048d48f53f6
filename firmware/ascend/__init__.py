"""Huawei's Ascend NPUs, as Ascend C programs them.

Dozens of cores each have a scalar unit that posts work to pipes, which run side by side and are
ordered by flags alone. All share an L2 and one HBM. docs/rules/ascend.md states the rules that the
code cites.
"""

from accelemu.firmware.ascend.chip import AscendChip
from accelemu.firmware.ascend.config import SECTIONS

__all__ = ["SECTIONS", "AscendChip"]
