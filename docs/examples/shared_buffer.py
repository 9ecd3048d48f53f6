"""The ISP fills a buffer and the NPU reads it, with no copy. Run it with --device soc."""

import numpy as np

from accelemu.umd import CommandBuilder, DType, Tile, Vector, VectorOp


async def main(machine, fences="implicit"):
    process = machine.process()
    isp = await machine.open_device("soc-isp", process=process)
    npu = await machine.open_device("soc-npu", process=process)
    image = await isp.buffer((64, 64), np.float32)
    same_image = await npu.import_buffer(await image.export(), (64, 64), np.float32)
    sums = await npu.buffer(64, np.float32)

    fill, add = CommandBuilder(), CommandBuilder()
    fill.run(Vector(VectorOp.FILL, Tile(fill.arg(0), DType.F32), 64, 64, scalar=2))
    add.run(
        Vector(VectorOp.ROW_SUM, Tile(add.arg(0), DType.F32), 64, 64, Tile(add.arg(1), DType.F32))
    )

    producer, consumer = await isp.stream(), await npu.stream()
    inbox = await npu.timeline()
    if fences == "implicit":
        await producer.launch(fill, image, writes=[image])
        added = await consumer.launch(add, sums, same_image, reads=[same_image])
    else:
        filled = await producer.launch(fill, image)
        ready = await inbox.import_fence(await filled.export())
        added = await consumer.launch(add, sums, same_image, wait=[ready])
    await added.wait()
    return (sums.array == 128).all()
