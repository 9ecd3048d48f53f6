"""How the time to prepare a graph grows with its size."""

import time
from collections.abc import Iterator

import numpy as np
import trio

from accelemu.firmware.sim import VirtualClock
from accelemu.tools.bench.harness import Result, benchmark, peak_mib
from accelemu.tools.machine import open_machine
from accelemu.umd import ops
from accelemu.umd.graph import Graph

_SHAPE = (256, 512)
_REACH = 60
"""How many nodes back an operand may come from. That keeps more live than VTCM holds."""


def _tangle(nodes: int) -> Graph:
    """Products, norms and sums, of the latest result and of earlier ones drawn at random."""
    graph, random = Graph(), np.random.default_rng(0)
    results = [graph.input("x", _SHAPE, np.float16)]
    weights = graph.constant(None, (_SHAPE[1], _SHAPE[1]), np.float16)
    for index in range(nodes):
        latest, earlier = results[-1], results[-1 - random.integers(min(len(results), _REACH))]
        if index % 4 == 0:
            call = ops.matmul(earlier, weights, dtype=np.float16)
        else:
            call = ops.elementwise("add", latest, earlier) if index % 2 else ops.rms_norm(earlier)
        results.append(graph.add(call))
    graph.output("y", results[-1])
    return graph


async def _seconds_to_prepare(graph: Graph) -> float:
    async with open_machine("hexagon-v79", timing_only=True) as machine:
        device, start = await machine.open_device(), time.process_time()
        await graph.prepare(device, timing_only=True)
        return time.process_time() - start


@benchmark
def graph_prepare() -> Iterator[Result]:
    """Preparing 10,000 nodes against 1,000 on hexagon-v79, with their kernels already compiled."""

    def seconds(nodes: int) -> float:
        return trio.run(_seconds_to_prepare, _tangle(nodes), clock=VirtualClock())

    seconds(8)
    before, large, after = seconds(1000), seconds(10_000), seconds(1000)
    small = (before + after) / 2
    detail = f"{large:.2f} s / {small:.2f} s"
    yield Result("preparing a 10,000-op graph", large / small, 15, "1,000-op graphs", detail)
    yield Result("its peak memory", peak_mib(), 1024, "MiB")
