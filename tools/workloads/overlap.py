"""A matmul, a softmax and a copy: one after another, and then overlapped by one producer.

Each way is one job, so that neither pays for trips to the host. In series each kernel has all of
VTCM and its own best pipeline. Overlapped, they share VTCM, and the producer advances the softmax
and the copy after each HMX push, before it pops.
"""

import attrs
import numpy as np

from accelemu.tools.run.activity import JobRecord
from accelemu.tools.run.parameters import require_positive
from accelemu.tools.run.reference import check_matmul, check_softmax, compare
from accelemu.tools.run.report import timeline
from accelemu.tools.run.request import Outcome, Request
from accelemu.tools.text import format_bytes
from accelemu.uapi.clock import US, format_time
from accelemu.uapi.errors import InputError
from accelemu.umd import HexagonBuilder
from accelemu.umd.hexagon.matmul import emit_matmul
from accelemu.umd.hexagon.matmul_plan import HVX_MAX_ROWS, MatmulPlan, plan_matmul
from accelemu.umd.hexagon.streaming import CopyKernel, SoftmaxKernel, emit_alone
from accelemu.umd.hexagon.target import Target
from accelemu.umd.matmul import MatmulSpec

_A, _B, _X, _SOURCE, _C, _Y, _COPIED = range(7)
"""The launch arguments."""


@attrs.frozen
class _Tasks:
    matmul: MatmulSpec
    softmax: tuple[int, int]
    copy: int

    def serial(self, cb: HexagonBuilder, target: Target) -> MatmulPlan:
        plan = plan_matmul(self.matmul, target)
        emit_matmul(cb, plan, cb.arg(_A), cb.arg(_B), cb.arg(_C))
        emit_alone(cb, SoftmaxKernel(target, *self.softmax, cb.arg(_X), cb.arg(_Y)))
        emit_alone(cb, CopyKernel(self.copy, cb.arg(_SOURCE), cb.arg(_COPIED)))
        return plan

    def overlapped(self, cb: HexagonBuilder, target: Target) -> MatmulPlan:
        # One step of each kernel for each HMX job, within a quarter of VTCM for the softmax.
        share = attrs.evolve(target, vtcm_bytes=target.vtcm_bytes // 4)
        steps = plan_matmul(self.matmul, target).steps
        softmax = SoftmaxKernel(share, *self.softmax, cb.arg(_X), cb.arg(_Y), ring=1, steps=steps)
        plan = plan_matmul(self.matmul, target.after(softmax.vtcm_bytes))
        copy = CopyKernel(self.copy, cb.arg(_SOURCE), cb.arg(_COPIED), ring=2, steps=plan.steps)
        jobs = cb.variable()

        def advance() -> None:
            for kernel in (copy, softmax):
                first, stop = (n * kernel.steps // plan.steps for n in (jobs, jobs + 1))
                with cb.loop(first, stop) as step:
                    kernel.step(cb, step)
            cb.assign(jobs, jobs + 1)

        softmax.start(cb)
        emit_matmul(cb, plan, cb.arg(_A), cb.arg(_B), cb.arg(_C), beside=advance)
        softmax.finish(cb)
        copy.finish(cb)
        return plan


async def run(
    request: Request,
    *,
    m: int = 1024,
    n: int = 2048,
    k: int = 2048,
    softmax_m: int = 2048,
    softmax_n: int = 512,
    bytes: int = 2 << 20,
) -> Outcome:
    require_positive(m=m, n=n, k=k, softmax_m=softmax_m, softmax_n=softmax_n, bytes=bytes)
    device = await request.hexagon("overlap")
    target = Target.of(device.figures)
    if m <= HVX_MAX_ROWS or target.threads < 3:
        raise InputError(f"overlap needs -p m above {HVX_MAX_ROWS}, and three HVX threads or more")
    tasks = _Tasks(MatmulSpec(m, n, k), (softmax_m, softmax_n), bytes)
    a, b, x = (request.generate(shape) for shape in ((m, k), (k, n), tasks.softmax))
    source = request.generate((bytes,), np.uint8)
    stream = await device.stream()

    jobs: dict[str, JobRecord] = {}
    problems = []
    for name, record in (("serial", tasks.serial), ("overlapped", tasks.overlapped)):
        cb = HexagonBuilder()
        plan = record(cb, target)
        inputs = [await device.upload(each) for each in (plan.pack_a(a), plan.pack_b(b), x, source)]
        c, y = [await device.buffer(shape, np.float32) for shape in ((m, n), x.shape)]
        copied = await device.buffer(bytes)
        done = await stream.launch(cb, *inputs, c, y, copied, name=name)
        await done.wait()
        jobs[name] = request.activity.jobs[done.job or 0]
        if not request.timing_only:
            checks = {
                "matmul": check_matmul(c.array, a, b, "fp16", None),
                "softmax": check_softmax(y.array, x),
                "copy": compare(copied.array, source),
            }
            problems += [f"{name} {task}: {note}" for task, (ok, note) in checks.items() if not ok]
        for buffer in (*inputs, c, y, copied):
            await buffer.free()

    serial, overlapped = times = [job.end - job.start for job in jobs.values()]

    def show(width: int) -> str:
        charts = [
            f"{name}: {format_time(time)} on the device\n"
            + timeline(request.activity, job.start, max(times), width, job.end)
            for (name, job), time in zip(jobs.items(), times, strict=True)
        ]
        return "\n\n".join(
            [
                f"matmul {m} x {k} x {n}, softmax {softmax_m} x {softmax_n}, "
                f"copy of {format_bytes(bytes)}",
                charts[0].rpartition("\n")[0] or charts[0],  # One legend is enough.
                charts[1],
                f"speed-up from overlapping: {serial / overlapped:.2f}x",
            ]
        )

    return Outcome(
        verified=None if request.timing_only else not problems,
        note="; ".join(problems) or "all three results match numpy's, both ways",
        details={"serial_time_us": serial / US, "overlapped_time_us": overlapped / US},
        show=show,
    )
