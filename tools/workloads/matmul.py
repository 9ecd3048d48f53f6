"""c = a @ b, for matrices of any shape."""

import re
from typing import Any

import numpy as np

from accelemu.tools.run.parameters import require_positive
from accelemu.tools.run.reference import check_matmul
from accelemu.tools.run.request import Outcome, Request, check_size
from accelemu.tools.topology.meter import Meter
from accelemu.uapi.errors import InputError
from accelemu.umd.systolic import SystolicDevice
from accelemu.umd.xdna import XdnaDevice

INPUTS = ("a", "b")
OUTPUTS = ("c",)

_DEFAULT_SIZE = 512


async def run(
    request: Request,
    *,
    m: int | None = None,
    n: int | None = None,
    k: int | None = None,
    dtype: str | None = None,
    weights: str | None = None,
    out: str | None = None,
    tile: str | None = None,
    columns: int | None = None,
) -> Outcome:
    require_positive(m=m, n=n, k=k, columns=columns)
    given = request.inputs
    if len(given) == 1:
        raise InputError("matmul needs both --in a=FILE and --in b=FILE, or neither")
    device = await request.machine.open_device()
    defaults = dict.fromkeys("mnk", _DEFAULT_SIZE)
    dtype = device.matmul_type(dtype, *given.values())
    generated = np.int8 if dtype == "int8" else np.float32
    check_size((m or 1, n or 1), np.float32)  # Before gigabytes of input are generated for it.
    a = request.input("a", {"m": m, "k": k}, defaults, dtype=generated)
    b = request.input("b", {"k": k, "n": n}, defaults, dtype=generated)
    check_size((len(a), b.shape[1]), np.float32)
    options: dict[str, Any] = {} if columns is None else {"columns": columns}
    if options and not isinstance(device, XdnaDevice):
        raise InputError(f"-p columns needs an XDNA device, not {device.name}")
    sizes = parse_tile(tile)
    if isinstance(device, SystolicDevice):
        request.machine.sim.trace.attach(meter := Meter())
    c = await device.matmul(a, b, dtype=dtype, weights=weights, out=out, tile=sizes, **options)
    verified, note = (None, "") if request.timing_only else check_matmul(c, a, b, dtype, weights)
    if verified is False and isinstance(device, XdnaDevice) and tile and c.itemsize < 4:
        note += f"; a tile with no room for 32-bit sums keeps them as {out} at every step along k"
    details = meter.cycles(device) if isinstance(device, SystolicDevice) else {}
    return Outcome(verified, {"c": c}, details, note)


def parse_tile(text: str | None) -> tuple[int, ...] | None:
    if text is None:
        return None
    if not re.fullmatch(r"\d{1,9}x\d{1,9}x\d{1,9}", text.lower()):
        raise InputError(f"-p tile={text}: expected MxKxN, such as 256x512x128")
    return tuple(map(int, text.lower().split("x")))
