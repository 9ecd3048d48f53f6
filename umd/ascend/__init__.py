"""The runtime for Ascend devices. docs/ascend.md describes the names exported here."""

from accelemu.uapi.cmd.ascend import (
    L0A,
    L0B,
    L0C,
    L1,
    SSBUF,
    UB,
    UB1,
    CopyPad,
    CrossMode,
    Fixpipe,
    Move,
    Pipe,
    Split,
    TaskType,
    vreg,
)
from accelemu.umd.cmd.ascend import AscendBuilder

__all__ = [
    "L0A",
    "L0B",
    "L0C",
    "L1",
    "SSBUF",
    "UB",
    "UB1",
    "AscendBuilder",
    "CopyPad",
    "CrossMode",
    "Fixpipe",
    "Move",
    "Pipe",
    "Split",
    "TaskType",
    "vreg",
]
