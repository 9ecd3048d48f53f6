"""A graph that keeps a running sum between runs: `accelemu run docs/examples/graph.py`."""

import numpy as np

from accelemu.umd import ops
from accelemu.umd.graph import Graph


async def main(machine):
    rng = np.random.default_rng(0)
    weights = (rng.standard_normal((64, 32)) / 8).astype(np.float16)

    graph = Graph("classifier")
    x = graph.input("x", (16, 64), np.float16)
    votes = graph.state("votes", (16, 32), np.float32)
    scores = graph.add(ops.matmul(x, graph.constant(weights)), name="scores")
    shares = graph.add(ops.softmax(scores), name="shares")
    graph.add(ops.elementwise("add", votes, shares), name="vote", out=votes)
    graph.output("shares", shares)

    async with await graph.prepare(await machine.open_device()) as prepared:
        for _ in range(3):
            outputs = await prepared.run(x=rng.standard_normal((16, 64)))
            np.testing.assert_allclose(outputs["shares"].sum(axis=1), 1, rtol=1e-4)
        np.testing.assert_allclose((await prepared.read(votes)).sum(axis=1), 3, rtol=1e-4)
