"""Graphs of ops, prepared once and run many times. docs/graphs.md describes them."""

from accelemu.umd.graph.graph import Graph
from accelemu.umd.graph.prepared import PreparedGraph
from accelemu.umd.graph.tensor import Tensor

__all__ = ["Graph", "PreparedGraph", "Tensor"]
