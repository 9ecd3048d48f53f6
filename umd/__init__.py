"""The userspace runtime: devices, buffers, streams and the command builder.

It imports only `uapi`, and reaches a device only through system calls. docs/runtime.md describes
the names exported here. Everything else is internal.
"""

from accelemu.uapi.cmd.packets import Copy, Gather, Matmul, Signal, Vector, VectorOp
from accelemu.uapi.cmd.tiles import VTCM, DType, Layout, Tile
from accelemu.umd.cmd.builder import CommandBuilder
from accelemu.umd.cmd.gpu import GpuBuilder
from accelemu.umd.cmd.hexagon import HexagonBuilder
from accelemu.umd.cmd.values import maximum, minimum
from accelemu.umd.device import Device
from accelemu.umd.errors import JobError
from accelemu.umd.native.buffer import Buffer
from accelemu.umd.native.stream import Event, Stream
from accelemu.umd.native.timeline import Point, Timeline

__all__ = [
    "VTCM",
    "Buffer",
    "CommandBuilder",
    "Copy",
    "DType",
    "Device",
    "Event",
    "Gather",
    "GpuBuilder",
    "HexagonBuilder",
    "JobError",
    "Layout",
    "Matmul",
    "Point",
    "Signal",
    "Stream",
    "Tile",
    "Timeline",
    "Vector",
    "VectorOp",
    "maximum",
    "minimum",
]
