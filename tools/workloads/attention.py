"""Flash attention with grouped queries, in fp16."""

import numpy as np

from accelemu.tools.run.parameters import require_positive
from accelemu.tools.run.reference import check_attention, checked
from accelemu.tools.run.request import Outcome, Request
from accelemu.uapi.errors import InputError

INPUTS = ("q", "k", "v", "mask")
OUTPUTS = ("o",)


async def run(
    request: Request,
    *,
    queries: int | None = None,
    keys: int | None = None,
    heads: int | None = None,
    kv_heads: int | None = None,
    head_size: int | None = None,
    causal: bool = False,
) -> Outcome:
    require_positive(
        queries=queries, keys=keys, heads=heads, kv_heads=kv_heads, head_size=head_size
    )
    if 0 < len(request.inputs.keys() - {"mask"}) < 3:
        raise InputError("attention needs all of --in q=, --in k= and --in v=, or none")
    device = await request.machine.open_device()
    defaults = {"queries": 512, "keys": 512, "heads": 16, "kv_heads": heads or 8, "head_size": 128}
    q_sizes = {"heads": heads, "queries": queries, "head_size": head_size}
    kv_sizes = {"kv_heads": kv_heads, "keys": keys, "head_size": head_size}
    q = request.input("q", q_sizes, defaults, dtype=np.float16)
    k, v = (request.input(name, kv_sizes, defaults, dtype=np.float16) for name in "kv")
    mask = request.inputs.get("mask")
    if causal:
        if mask is not None or q.shape[1] > k.shape[1]:
            raise InputError("-p causal=true needs at least as many keys as queries, and no mask")
        mask = np.tri(q.shape[1], k.shape[1], k.shape[1] - q.shape[1], dtype=bool)
    o = await device.attention(q, k, v, mask)
    return checked("o", o, None if request.timing_only else check_attention(o, q, k, v, mask))
