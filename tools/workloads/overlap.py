"""A matmul, a softmax and a copy: one after another, and then fused by one producer.

In series the jobs are queued together, so neither way pays for trips to the host. This is a first
look at overlap: `accelemu fuse` tunes both sides, and tries stronger baselines.
"""

from collections.abc import Sequence

import attrs
import numpy as np

from accelemu.tools.fuse.tasks import Work, make_works
from accelemu.tools.machine import open_machine
from accelemu.tools.run.parameters import require_positive
from accelemu.tools.run.report import timeline
from accelemu.tools.run.request import Outcome, Request
from accelemu.tools.text import format_bytes
from accelemu.uapi.clock import US, format_time
from accelemu.umd.fusion.plan import Plan, Separate
from accelemu.umd.fusion.scheduler import tuner_for, uploaded
from accelemu.umd.fusion.task import Task


async def run(
    request: Request,
    *,
    m: int = 512,
    n: int = 2048,
    k: int = 2048,
    softmax_m: int = 1024,
    softmax_n: int = 512,
    bytes: int = 4 << 20,
) -> Outcome:
    require_positive(m=m, n=n, k=k, softmax_m=softmax_m, softmax_n=softmax_n, bytes=bytes)
    device = await request.hexagon("overlap")
    specs = (
        f"matmul:m={m},n={n},k={k}",
        f"softmax:m={softmax_m},n={softmax_n}",
        f"copy:bytes={bytes}",
    )
    works = await make_works(specs, request, device)
    tasks = [work.task for work in works]
    plans = {
        "serial": Separate(tasks, [task.tilings[0] for task in tasks], fences=range(len(tasks))),
        "overlapped": await _fused(request, tasks, device.figures["vtcm.bytes"]),
    }
    runs, problems = {}, []
    for name, plan in plans.items():
        async with uploaded(device, tasks) as buffers:
            runs[name] = await plan.measure(device, buffers)
            if not request.timing_only:
                problems += _problems(name, works, [np.array(own[0].array) for own in buffers])
    serial, overlapped = times = [each.time for each in runs.values()]

    def show(width: int) -> str:
        charts = [
            f"{name}: {format_time(each.time)} on the device\n"
            + timeline(request.activity, each.start, max(times), width, each.start + each.time)
            for name, each in runs.items()
        ]
        return "\n\n".join(
            [
                f"matmul {m} x {k} x {n}, softmax {softmax_m} x {softmax_n}, "
                f"copy of {format_bytes(bytes)}",
                charts[0].rpartition("\n")[0] or charts[0],  # One legend is enough.
                charts[1],
                f"speed-up from overlapping: {serial / overlapped:.2f}x; "
                "`accelemu fuse` tries stronger baselines",
            ]
        )

    return Outcome(
        verified=None if request.timing_only else not problems,
        note="; ".join(problems) or "all three results match numpy's, both ways",
        details={"serial_time_us": serial / US, "overlapped_time_us": overlapped / US},
        show=show,
    )


async def _fused(request: Request, tasks: Sequence[Task], vtcm_bytes: int) -> Plan:
    """Planned on a machine of its own, so that the profiling runs stay out of the trace."""

    def sharing(task: Task) -> Task:
        fitting = (each for each in task.tilings if each.scratch_bytes <= vtcm_bytes * 3 // 4)
        return attrs.evolve(task, tilings=(next(fitting, task.tilings[-1]),))

    tasks = list(map(sharing, tasks))
    async with open_machine(request.machine.profiles[0], timing_only=True) as machine:
        tuner = tuner_for(device := await machine.open_device(), "narrow")
        async with uploaded(device, tasks) as buffers:
            await tuner.profile_all(tasks, buffers)
        return min(tuner.proposals(tasks)["forced"], key=lambda plan: plan.estimate)


def _problems(name: str, works: Sequence[Work], results: Sequence[np.ndarray]) -> list[str]:
    checks = [
        (w.task.name, *w.check(result)) for w, result in zip(works, results, strict=True) if w.check
    ]
    return [f"{name} {task}: {note}" for task, right, note in checks if not right]
