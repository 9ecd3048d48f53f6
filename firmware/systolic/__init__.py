"""A systolic array, as SCALE-Sim describes one, that also computes. See docs/systolic.md."""

from accelemu.firmware.control.unit import ControlConfig
from accelemu.firmware.systolic.config import ArrayConfig, DdrConfig, SramConfig
from accelemu.firmware.systolic.core import SystolicCore

SECTIONS = (ControlConfig, ArrayConfig, SramConfig, DdrConfig)

__all__ = ["SECTIONS", "SystolicCore"]
