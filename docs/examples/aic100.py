"""A workload of your own on four NSPs: each adds a constant row to its rows of the input.

accelemu run docs/examples/aic100.py --device aic100
"""

import numpy as np

from accelemu.umd import DType, HexagonBuilder, Tile, Vector, VectorOp
from accelemu.umd.qaic import CardLayout

NSPS, COLUMNS = 4, 1024


async def main(machine):
    x = np.arange(NSPS * COLUMNS, dtype=np.float32).reshape(NSPS, COLUMNS)
    bias = np.linspace(0, 1, COLUMNS, dtype=np.float32)
    layout = CardLayout(input_bytes=x.nbytes, output_bytes=x.nbytes)

    cb = HexagonBuilder()
    row = cb.arg(0) * bias.nbytes  # Argument 0 is this NSP's rank.
    addresses = (layout.output + row, layout.input + row, layout.constants)
    total, a, b = (Tile(address, DType.F32) for address in addresses)
    cb.run(Vector(VectorOp.ADD, total, 1, COLUMNS, a, b))

    async with await machine.open_device() as device:
        workload = await device.load(cb, layout, nsps=NSPS, constants=bias)
        y = (await workload.run(x)).view(np.float32).reshape(x.shape)
    np.testing.assert_array_equal(y, x + bias)
