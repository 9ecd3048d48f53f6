"""Matmuls that are split into launches and waits, against numpy."""

import numpy as np
import pytest

from accelemu.tools import open_machine
from accelemu.tools.trace.graphs import GraphRuns
from accelemu.umd import ops
from accelemu.umd.graph import Graph


@pytest.mark.parametrize(
    ("profile", "overrides", "window"),
    [
        ("hexagon-v79", {"vtcm.bytes": 128 << 10}, 0),
        ("hexagon-v79", {"vtcm.bytes": 128 << 10, "hmx.queue_capacity": 3}, 30),
        ("hexagon-v73", {"hvx.threads": 1}, 8),
    ],
)
async def test_a_chain_of_products_matches_numpy(virtual_clock, rng, profile, overrides, window):
    """QNN-4. Operands are constants, inputs, parts and intermediates, with ragged edges."""
    x, stack, keys, bias = (
        rng.integers(-2, 3, shape).astype(np.float16)
        for shape in ((70, 64), (2, 96, 64), (96, 50), (50,))
    )
    graph = Graph()
    weights = graph.constant(stack.astype(np.float64), dtype=np.float16)[1]
    first = ops.matmul(graph.input("x", x.shape, x.dtype), weights, transpose_b=True, dtype="f2")
    hidden = graph.add(ops.elementwise("relu", graph.add(first)), BM=1, BN=4096)
    graph.output("y", graph.add(ops.matmul(hidden, graph.input("keys", keys.shape, "f2"), bias)))
    sink = GraphRuns()
    async with open_machine(profile, overrides=overrides, check=True, sinks=[sink]) as machine:
        prepared = await graph.prepare(await machine.open_device(), window=window)
        y = (await prepared.run(x=x, keys=keys))["y"]
        assert machine.findings == []
    np.testing.assert_array_equal(y, np.maximum(x @ stack[1].T.astype("f4"), 0) @ keys + bias)
    launched = {(op.node, op.resource) for op in sink.runs[0].ops.values() if op.background}
    assert launched >= {
        (node, unit) for node in ("matmul_0", "matmul_2") for unit in ("hmx", "dma")
    }
