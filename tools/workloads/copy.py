"""A copy from DDR to DDR, by DMA."""

import numpy as np

from accelemu.tools.run.parameters import require_positive
from accelemu.tools.run.reference import compare
from accelemu.tools.run.request import Outcome, Request
from accelemu.umd import HexagonBuilder
from accelemu.umd.hexagon.streaming import CopyKernel, emit_alone


async def run(request: Request, *, bytes: int = 16 << 20) -> Outcome:
    require_positive(bytes=bytes)
    device = await request.hexagon("copy")
    source, cb = request.generate((bytes,), np.uint8), HexagonBuilder()
    emit_alone(cb, CopyKernel(bytes, src=cb.arg(1), dst=cb.arg(0)))
    copied = await device.compute(cb, f"copy of {bytes:,} bytes", source.shape, np.uint8, [source])
    if request.timing_only:
        return Outcome()
    verified, note = compare(copied, source)
    return Outcome(verified, note=note)
