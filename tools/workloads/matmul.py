"""c = a @ b, for matrices of any shape."""

import re

import numpy as np

from accelemu.tools.run.parameters import require_positive
from accelemu.tools.run.reference import check_matmul, checked
from accelemu.tools.run.request import Outcome, Request
from accelemu.uapi.errors import InputError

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
) -> Outcome:
    require_positive(m=m, n=n, k=k)
    given = request.inputs
    if len(given) == 1:
        raise InputError("matmul needs both --in a=FILE and --in b=FILE, or neither")
    device = await request.machine.open_device()
    defaults = dict.fromkeys("mnk", _DEFAULT_SIZE)
    dtype = device.matmul_type(dtype, *given.values())
    generated = np.int8 if dtype == "int8" else np.float32
    a = request.input("a", {"m": m, "k": k}, defaults, dtype=generated)
    b = request.input("b", {"k": k, "n": n}, defaults, dtype=generated)
    c = await device.matmul(a, b, dtype=dtype, weights=weights, out=out, tile=_parse_tile(tile))
    return checked("c", c, None if request.timing_only else check_matmul(c, a, b, dtype, weights))


def _parse_tile(text: str | None) -> tuple[int, ...] | None:
    if text is None:
        return None
    if not re.fullmatch(r"\d{1,9}x\d{1,9}x\d{1,9}", text.lower()):
        raise InputError(f"-p tile={text}: expected MxKxN, such as 256x512x128")
    return tuple(map(int, text.lower().split("x")))
