"""Graphs on Hexagon: a batch is one job, in which intermediates stay in VTCM."""

from accelemu.umd.graph.hexagon.runner import HexagonRunner
from accelemu.umd.graph.hexagon.steps import emit_steps

__all__ = ["HexagonRunner", "emit_steps"]
