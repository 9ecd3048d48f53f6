"""Fuse a product with a softmax, and use the softmax's result before the product is done.

accelemu run docs/examples/fusion.py
accelemu fuse matmul softmax --policy docs/examples/fusion.py:SoftmaxFirst
"""

import numpy as np

from accelemu.umd import ops
from accelemu.umd.fusion import FusionPolicy, Task, fuse


class SoftmaxFirst(FusionPolicy):
    """The softmax leads every fork-join that it can, on at most four threads."""

    def priority(self, task):
        return not task.name.startswith("softmax")

    def quota(self, task, threads, tasks):
        return 4 if task.name.startswith("softmax") else threads


async def main(machine):
    device, random = await machine.open_device(), np.random.default_rng(0)
    a, b = random.standard_normal((2, 512, 512)).astype(np.float16)
    x = await device.upload(random.standard_normal((64, 512)), np.float32)
    c, y = np.empty((512, 512), np.float32), await device.buffer((64, 512), np.float32)

    product = Task.of_op(device, ops.matmul(a, b), c, name="matmul")
    softmax = Task.of_op(device, ops.softmax(x), y, name="softmax")
    fusion = await fuse(device, product, softmax, policy=SoftmaxFirst, force=True)

    async with fusion.launch() as (_, softmax_done):
        await softmax_done.wait()
        sums, early = y.array.sum(axis=1), machine.now
    print(f"the softmax was ready {(machine.now - early) / 1e6:.0f} us before the product")
    return np.allclose(sums, 1) and np.allclose(c, a.astype(np.float32) @ b, atol=0.2)
