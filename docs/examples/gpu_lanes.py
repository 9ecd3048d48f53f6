"""y = a * x + y on a GPU, with a lane for each element.

accelemu run gpu_lanes.py --device gpu --check
"""

import numpy as np

from accelemu.umd import GpuBuilder, VectorOp

THREADS = 256


async def main(machine, n=10_000):
    cb = GpuBuilder(THREADS)
    x, y, length = cb.arg(0), cb.arg(1), cb.arg(2)
    with cb.lanes() as lane:
        i = cb.let(cb.block * THREADS + lane)
        with cb.when(i < length):  # The last wave runs with some of its lanes masked off.
            product = cb.math(VectorOp.MUL, cb.load(x + 4 * i), 2.5)
            cb.store(y + 4 * i, cb.math(VectorOp.ADD, product, cb.load(y + 4 * i)))

    device = await machine.open_device()
    first, second = np.random.default_rng(0).standard_normal((2, n), np.float32)
    buffers = await device.upload(first), await device.upload(second)
    await (await device.stream()).run(cb, *buffers, n, blocks=-(-n // THREADS), name="saxpy")
    return np.array_equal(buffers[1].array, 2.5 * first + second)
