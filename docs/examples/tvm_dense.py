"""A dense layer with a bias and a ReLU, scheduled with TVM. It needs the `tvm` extra.

accelemu run docs/examples/tvm_dense.py --device ascend-a2 --check
accelemu compile docs/examples/tvm_dense.py --device ascend-a2 --after tir --after frontend
"""

import numpy as np
from tvm import s_tir, te

from accelemu.umd.tvm import TvmKernel


def dense(m, n, k):
    x, w = te.placeholder((m, k), "float16", "x"), te.placeholder((k, n), "float16", "w")
    bias, r = te.placeholder((n,), "float32", "bias"), te.reduce_axis((0, k), "k")
    sums = te.compute(
        (m, n),
        lambda i, j: te.sum(x[i, r].astype("float32") * w[r, j].astype("float32"), axis=r),
        name="sums",
    )
    y = te.compute((m, n), lambda i, j: te.max(sums[i, j] + bias[j], 0), name="y")

    s = s_tir.Schedule(te.create_prim_func([x, w, bias, y]))
    block = s.get_sblock("sums")
    (io, ii), (jo, ji), (ko, ki) = (s.split(loop, [None, 128]) for loop in s.get_loops(block))
    s.reorder(io, jo, ko, ii, ji, ki)
    s.compute_at(s.cache_read(block, 0, "local.L1"), ko)
    s.compute_at(s.cache_read(block, 1, "local.L1"), ko)
    s.reverse_compute_at(s.get_sblock("y"), jo)
    s.bind(io, "blockIdx.y")
    s.bind(jo, "blockIdx.x")
    return s


async def main(machine, m=500, n=512, k=1024):
    random = np.random.default_rng(0)
    x, w = (random.standard_normal(shape).astype(np.float16) for shape in ((m, k), (k, n)))
    bias, y = random.standard_normal(n, np.float32), np.empty((m, n), np.float32)
    await TvmKernel(dense(m, n, k), "dense").run(await machine.open_device(), x, w, bias, y)
    expected = np.maximum(x.astype(np.float32) @ w.astype(np.float32) + bias, 0)
    return np.allclose(y, expected, atol=2e-3 * expected.max())
