"""A mixture-of-experts layer as tile tasks in one launch, against a launch for each op."""

import numpy as np

from accelemu.tools.run.parameters import require_positive
from accelemu.tools.run.reference import check_moe
from accelemu.tools.run.report import timeline
from accelemu.tools.run.request import Outcome, Request
from accelemu.tools.text import table
from accelemu.uapi.clock import US, format_time
from accelemu.uapi.errors import InputError
from accelemu.umd.ops.moe import Layer, moe

OUTPUTS = ("y",)


async def run(
    request: Request,
    *,
    tokens: int = 1024,
    hidden: int = 1024,
    intermediate: int = 512,
    experts: int = 8,
    top_k: int = 2,
) -> Outcome:
    require_positive(
        tokens=tokens, hidden=hidden, intermediate=intermediate, experts=experts, top_k=top_k
    )
    if top_k > experts:
        raise InputError(f"-p top_k={top_k}: there are only {experts} experts")
    device = await request.machine.open_device()
    if "aicore.count" not in getattr(device, "figures", ()):
        raise InputError(f"workload 'moe' needs an Ascend device, not {device.name}")
    # The routing steers the work, so it is drawn first, and in a timing-only run too.
    scores = request.random.random((tokens, experts), np.float32)
    choices = np.argsort(-scores)[:, :top_k]
    weights = np.take_along_axis(scores, choices, 1)
    x = request.generate((tokens, hidden), np.float16)
    w_up, w_down = (
        (request.generate((experts, k, n)) / np.float32(np.sqrt(k))).astype(np.float16)
        for k, n in ((hidden, 2 * intermediate), (intermediate, hidden))
    )
    layer = Layer(w_up, w_down, choices, weights / weights.sum(1, keepdims=True))

    by_op = await moe(device, layer, x, fused=False)
    y = await moe(device, layer, x)
    *stages, whole = request.activity.jobs.values()
    op_by_op, fused = stages[-1].end - stages[0].start, whole.end - whole.start

    def show(width: int) -> str:
        rows = [(job.name, format_time(job.end - job.start)) for job in stages]
        rows += [
            ("op by op", f"{format_time(op_by_op)}, with the gaps between launches"),
            ("one launch", f"{format_time(fused)}: {op_by_op / fused:.2f}x as fast"),
        ]
        return f"{table((), rows)}\n\n{timeline(request.activity, whole.start, fused, width)}"

    verified, note = (None, "") if request.timing_only else check_moe(y, layer, x)
    if verified and not np.array_equal(y, by_op):
        verified, note = False, "the two ways give different results"
    details = {"op_by_op_time_us": op_by_op / US, "fused_time_us": fused / US}
    return Outcome(verified, {"y": y}, details, note, show)
