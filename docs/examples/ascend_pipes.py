"""Ascend's pipes and flags: `accelemu run ascend_pipes.py --device ascend-a2 [-p wait=false]`."""

import numpy as np

from accelemu.umd import Copy, DType, Tile, Vector, VectorOp
from accelemu.umd.ascend import UB, AscendBuilder, Pipe

BLOCKS, LENGTH = 8, 4096


async def main(machine, wait=True):
    cb, size = AscendBuilder(), 4 * LENGTH
    x = Tile(cb.init_buffer(UB, size, "x"), DType.F32)
    mine = cb.arg(0) + cb.block * size
    cb.post(Copy(x.address, mine, size))  # MTE2
    if wait:
        cb.set_flag(Pipe.MTE2, Pipe.V)
        cb.wait_flag(Pipe.MTE2, Pipe.V)
    cb.post(Vector(VectorOp.MUL, x, 1, LENGTH, x, x))  # V
    cb.set_flag(Pipe.V, Pipe.MTE3)
    cb.wait_flag(Pipe.V, Pipe.MTE3)
    cb.post(Copy(mine, x.address, size))  # MTE3

    device = await machine.open_device()
    values = np.arange(BLOCKS * LENGTH, dtype=np.float32)
    buffer = await device.upload(values)
    await (await device.stream()).run(cb, buffer, blocks=BLOCKS)
    return np.array_equal(buffer.array, values**2)
