"""An fp16 sum without a grid, so that one core does it all, through single buffers."""

from typing import Any

import numpy as np

from accelemu.tools.machine import Machine
from accelemu.umd.compiler import Options, tl


@tl.kernel
def add(a: Any, b: Any, c: Any) -> None:
    for row in range(a.shape[0]):
        at, tile = (row, 0), (1, a.shape[1])
        tl.store(c, at, tl.load(a, at, tile) + tl.load(b, at, tile))


async def main(machine: Machine, tiles: int, tile: int) -> None:
    device = await machine.open_device()
    operands = [await device.buffer((tiles, tile), np.float16) for _ in range(3)]
    await add.run(device, *operands, options=Options(disable=["multibuffer"]))
