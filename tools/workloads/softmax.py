"""Softmax along each row of an m x n float32 matrix."""

from accelemu.tools.run.parameters import require_positive
from accelemu.tools.run.reference import check_softmax, checked
from accelemu.tools.run.request import Outcome, Request

INPUTS = ("x",)
OUTPUTS = ("y",)


async def run(request: Request, *, m: int | None = None, n: int | None = None) -> Outcome:
    require_positive(m=m, n=n)
    device = await request.machine.open_device()
    x = request.input("x", {"m": m, "n": n}, {"m": 2048, "n": 512})
    y = await device.softmax(x)
    return checked("y", y, None if request.timing_only else check_softmax(y, x))
