"""GELU in fp32, of a matrix or, given `k`, of an fp16 product in the same kernel."""

from typing import Any

import numpy as np

from accelemu.tools.machine import Machine
from accelemu.umd import ops
from accelemu.umd.compiler import Options, tl


@tl.kernel
def gelu(x: Any) -> Any:
    """The form of Huawei's example, in eight steps."""
    return x / (tl.exp((x * x * x * 0.044715 + x) * -1.595769) + 1)


async def main(machine: Machine, m: int, n: int, k: int = 0, disable: str = "") -> None:
    device = await machine.open_device()
    y, options = await device.buffer((m, n), np.float32), Options(disable=disable.split())
    if k:
        a, b = [await device.buffer(shape, np.float16) for shape in ((m, k), (k, n))]
        call = ops.matmul(a, b, activation=gelu)
    else:
        call = ops.elementwise(gelu, await device.buffer((m, n), np.float32))
    await call.run(device, y, options=options)
