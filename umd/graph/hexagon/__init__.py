"""Graphs on Hexagon: a batch is one job, in which intermediates stay in VTCM."""

from accelemu.umd.graph.hexagon.runner import HexagonRunner

__all__ = ["HexagonRunner"]
