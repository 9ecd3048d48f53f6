"""A double-buffered kernel that gets the right numbers by luck. docs/checking.md finds out.

accelemu run docs/examples/missing_pop.py --check
accelemu run docs/examples/missing_pop.py --check -p fixed=true
"""

import numpy as np

from accelemu.umd import VTCM, Copy, DType, HexagonBuilder, Tile, Vector, VectorOp

ROWS, COLUMNS = 8, 16384
ROW_BYTES = 4 * COLUMNS


async def main(machine, fixed=False):
    cb = HexagonBuilder()
    source, result = cb.arg(0), cb.arg(1)

    def fetch(row):
        cb.dma_push(Copy(VTCM + row % 2 * ROW_BYTES, source + row * ROW_BYTES, ROW_BYTES))

    fetch(0)
    cb.dma_pop()
    with cb.loop(ROWS) as row:
        with cb.when(row + 1 < ROWS):
            fetch(row + 1)
        staged = Tile(VTCM + row % 2 * ROW_BYTES, DType.F32)
        cb.run(Vector(VectorOp.EXP, Tile(result + row * ROW_BYTES, DType.F32), 1, COLUMNS, staged))
        if fixed:
            cb.dma_pop()
    cb.dma_flush()

    device = await machine.open_device()
    x = np.random.default_rng(0).standard_normal((ROWS, COLUMNS), np.float32)
    buffers = await device.upload(x), await device.buffer(x.shape, np.float32)
    stream = await device.stream()
    await stream.run(cb, *buffers, name="exp")
    return np.allclose(buffers[1].array, np.exp(x))
