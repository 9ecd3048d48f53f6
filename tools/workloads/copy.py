"""A copy from DDR to DDR: by DMA on Hexagon, and elsewhere by a kernel of the op library."""

import numpy as np

from accelemu.tools.run.parameters import require_positive
from accelemu.tools.run.reference import compare
from accelemu.tools.run.request import Outcome, Request
from accelemu.umd import HexagonBuilder, ops
from accelemu.umd.hexagon.device import HexagonDevice
from accelemu.umd.hexagon.streaming import CopyKernel


async def run(request: Request, *, bytes: int = 16 << 20) -> Outcome:
    require_positive(bytes=bytes)
    device, source = await request.machine.open_device(), request.generate((bytes,), np.uint8)
    if isinstance(device, HexagonDevice):
        cb, name = HexagonBuilder(), f"copy of {bytes:,} bytes"
        CopyKernel(bytes, src=cb.arg(1), dst=cb.arg(0)).emit(cb)
        copied = await device.compute(cb, name, source.shape, np.uint8, [source])
    else:
        copied = await ops.cast(source, np.uint8).run(device)
    if request.timing_only:
        return Outcome()
    verified, note = compare(copied, source)
    return Outcome(verified, note=note)
