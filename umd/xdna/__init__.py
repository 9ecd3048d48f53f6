"""XDNA's runtime, over the amdxdna ioctls, and the dataflow API that programs its tiles.

docs/xdna-dataflow.md describes the names exported here. Everything else is internal.
"""

from accelemu.umd.xdna.context import Command, Context
from accelemu.umd.xdna.dataflow import Core, DoesNotFit, Graph, Program, Target, compile_graph
from accelemu.umd.xdna.device import XdnaDevice
from accelemu.umd.xdna.matmul import MatmulKernel, compile_matmul
from accelemu.umd.xdna.memory import Buffer

__all__ = [
    "Buffer",
    "Command",
    "Context",
    "Core",
    "DoesNotFit",
    "Graph",
    "MatmulKernel",
    "Program",
    "Target",
    "XdnaDevice",
    "compile_graph",
    "compile_matmul",
]
