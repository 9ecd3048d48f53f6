"""Jobs that do nothing, launched back to back: the cost of the path from ioctl to interrupt."""

from accelemu.tools.run.parameters import require_positive
from accelemu.tools.run.request import Outcome, Request


async def run(request: Request, *, jobs: int = 1) -> Outcome:
    require_positive(jobs=jobs)
    device = await request.machine.open_device()
    await device.noop(jobs)
    return Outcome()
