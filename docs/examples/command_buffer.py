"""Hexagon's queues from a command buffer: `accelemu run command_buffer.py [-p pop=false]`."""

import numpy as np

from accelemu.umd import VTCM, Copy, DType, HexagonBuilder, Layout, Matmul, Tile, Vector, VectorOp

N = 256
SIZE = N * N * 2
RAW = Tile(VTCM, DType.F16)
A = Tile(VTCM + SIZE, DType.F16, Layout.HMX)
B = Tile(VTCM + 2 * SIZE, DType.F16, Layout.HMX_WEIGHT)
C = Tile(VTCM + 3 * SIZE, DType.F16, Layout.HMX)


async def main(machine, pop=True):
    cb = HexagonBuilder()
    for argument, tiles in enumerate([A, B]):
        cb.dma_push(Copy(RAW.address, cb.arg(argument), SIZE))  # DDR to VTCM
        cb.dma_pop()
        cb.run(Vector(VectorOp.MOVE, tiles, N, N, RAW))  # HVX makes 32x32 tiles of it
    cb.hmx_push(Matmul(C, A, B, N, N, N))
    if pop:
        cb.hmx_pop()
    with cb.fork(4) as thread:  # Four HVX threads each store a quarter
        row = thread * (N // 4)
        result = Tile(cb.arg(2), DType.F32).packed(N, N)
        cb.run(Vector(VectorOp.MOVE, result.at(row), N // 4, N, C.packed(N, N).at(row)))

    device = await machine.open_device()
    a, b = np.random.default_rng(0).integers(-2, 3, (2, N, N))
    inputs = [await device.upload(matrix, np.float16) for matrix in (a, b)]
    c = await device.buffer((N, N), np.float32)
    stream = await device.stream()
    event = await stream.launch(cb, *inputs, c, name="my matmul")  # Returns at once
    await event.wait()
    return np.array_equal(c.array, a @ b)
