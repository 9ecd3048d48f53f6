"""Dataflow programs for XDNA, after Dato: tasks on a virtual grid, joined by streams.

`graph` declares them, `core` records what a task does, and `balance` checks that every stream and
shard is consumed exactly. `placement` folds the grid onto cores, `buffers` and `staging` give out
the tiles' memory, locks and channels, and `liveness` tells whether the result can deadlock.
`compiler` searches for a mapping that passes, and `codegen` writes its packets.
"""

from accelemu.umd.xdna.dataflow.compiler import Program, Target, compile_graph
from accelemu.umd.xdna.dataflow.core import Core
from accelemu.umd.xdna.dataflow.graph import Graph
from accelemu.umd.xdna.dataflow.resources import DoesNotFit

__all__ = ["Core", "DoesNotFit", "Graph", "Program", "Target", "compile_graph"]
