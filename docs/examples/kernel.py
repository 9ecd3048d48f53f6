"""A dense layer with a bias and a ReLU, written once for every family.

accelemu run docs/examples/kernel.py --device ascend-a2
accelemu compile docs/examples/kernel.py --device xdna-npu4 --ablate
"""

import numpy as np

from accelemu.umd.compiler import tl


@tl.kernel
def dense(y, x, w, bias, BM=tl.auto, BN=tl.auto, BK=tl.auto):
    (m, k), n = x.shape, w.shape[1]
    i, j = tl.grid(tl.cdiv(m, BM), tl.cdiv(n, BN))
    sums = tl.zeros((BM, BN), tl.float32)
    for at in range(0, k, BK):
        rows = tl.load(x, (i * BM, at), (BM, BK))
        weights = tl.load(w, (at, j * BN), (BK, BN))
        sums = tl.dot(rows, weights, sums)
    tl.store(y, (i * BM, j * BN), tl.maximum(sums + tl.load(bias, j * BN, BN), 0))


async def main(machine, m=500, n=512, k=1024):
    random = np.random.default_rng(0)
    x, w, bias = (random.standard_normal(s).astype(np.float16) for s in ((m, k), (k, n), n))
    y = np.empty((m, n), np.float32)
    await dense.run(await machine.open_device(), y, x, w, bias)
    expected = np.maximum(x.astype(np.float32) @ w.astype(np.float32) + bias, 0)
    return np.allclose(y, expected, atol=2e-3 * expected.max())
