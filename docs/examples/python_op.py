"""The same queues from Python that runs in the firmware: `accelemu run python_op.py`."""

from accelemu.umd import VTCM, DType, HexagonBuilder, Layout, Matmul, Tile

A = Tile(VTCM, DType.F16, Layout.HMX)
B = Tile(VTCM + 2048, DType.F16, Layout.HMX_WEIGHT)
C = Tile(VTCM + 4096, DType.F16, Layout.HMX)


async def flood(htp, jobs):
    """Push as fast as the queue allows, and pop only to make room."""
    refused = 0
    await htp.hmx_queue.flush()  # Every batch begins with a WAKEUP in the queue.
    for _ in range(jobs):
        while not htp.hmx_queue.push(Matmul(C, A, B, 32, 32, 32)):
            refused += 1
            await htp.hmx_queue.pop()
    await htp.hmx_queue.flush()
    print(f"{refused} of {jobs} pushes found the queue full")


async def main(machine, jobs=20):
    cb = HexagonBuilder()
    cb.call(machine.register_op(flood), jobs)
    device = await machine.open_device()
    await (await device.stream()).run(cb)
