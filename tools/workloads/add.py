"""c = a + b in fp16, a tile at a time, with single or double buffers."""

import numpy as np

from accelemu.tools.run.parameters import require_positive
from accelemu.tools.run.reference import checked, compare
from accelemu.tools.run.request import Outcome, Request
from accelemu.uapi.errors import InputError
from accelemu.umd import ops
from accelemu.umd.arrays import check_values
from accelemu.umd.compiler import Options

INPUTS = ("a", "b")
OUTPUTS = ("c",)


async def run(
    request: Request,
    *,
    m: int | None = None,
    n: int | None = None,
    tile: int | None = None,
    buffers: int = 2,
) -> Outcome:
    require_positive(m=m, n=n, tile=tile)
    if buffers not in (1, 2):
        raise InputError(f"-p buffers={buffers}: expected 1 or 2")
    if len(request.inputs) == 1:
        raise InputError("add needs both --in a=FILE and --in b=FILE, or neither")
    defaults = {"m": 1024, "n": 1024}
    a, b = (request.input(name, {"m": m, "n": n}, defaults, dtype=np.float16) for name in "ab")
    if a.shape != b.shape or not a.size:
        raise InputError(f"a and b must have one shape, with elements, not {a.shape} and {b.shape}")
    check_values("a", a, "fp16")
    check_values("b", b, "fp16")
    a, b = a.astype(np.float16, copy=False), b.astype(np.float16, copy=False)
    device = await request.machine.open_device()
    sizes = {"BM": 1} | ({"BN": tile} if tile else {})
    options = Options(disable=["multibuffer"] * (buffers == 1))
    c = await ops.elementwise("add", a, b).run(device, options=options, **sizes)
    with np.errstate(all="ignore"):
        return checked("c", c, None if request.timing_only else compare(c, a + b))
