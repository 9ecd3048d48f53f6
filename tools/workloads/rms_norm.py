"""Each row of an m x n float32 matrix, divided by its root mean square."""

import numpy as np

from accelemu.tools.run.parameters import require_positive
from accelemu.tools.run.reference import check_rms_norm, checked
from accelemu.tools.run.request import Outcome, Request
from accelemu.uapi.errors import InputError
from accelemu.umd import HexagonBuilder, ops
from accelemu.umd.arrays import check_values
from accelemu.umd.hexagon.device import HexagonDevice
from accelemu.umd.hexagon.streaming import RmsNormKernel
from accelemu.umd.hexagon.target import Target

INPUTS = ("x",)
OUTPUTS = ("y",)


async def run(request: Request, *, m: int | None = None, n: int | None = None) -> Outcome:
    require_positive(m=m, n=n)
    device = await request.machine.open_device()
    x = request.input("x", {"m": m, "n": n}, {"m": 512, "n": 2048})
    if not x.size:
        raise InputError(f"x must have elements, not shape {x.shape}")
    check_values("x", x, "fp32")
    x = x.astype(np.float32, copy=False)
    if isinstance(device, HexagonDevice):
        cb, (m, n) = HexagonBuilder(), x.shape
        RmsNormKernel(Target.of(device.figures), m, n, cb.arg(1), cb.arg(0)).emit(cb)
        y = await device.compute(cb, f"rms_norm {m}x{n}", x.shape, np.float32, [x])
    else:
        y = await ops.rms_norm(x).run(device)
    return checked("y", y, None if request.timing_only else check_rms_norm(y, x))
