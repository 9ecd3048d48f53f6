"""Whether a long run of the camera pipeline keeps anything for each frame."""

import gc
import sys
from collections.abc import Iterator

import numpy as np

from accelemu.tools.bench.harness import Result, benchmark, peak_mib
from accelemu.tools.machine import open_machine
from accelemu.tools.run.activity import Activity
from accelemu.tools.run.request import Request
from accelemu.tools.run.seeded import run_seeded
from accelemu.tools.workloads import pipeline
from accelemu.uapi.trace.runtime import Launch
from accelemu.uapi.trace.tracer import Event

_WARM, _FRAMES = 200, 1000


@benchmark
def pipeline_memory() -> Iterator[Result]:
    """Memory at frame 1,000 of the pipeline on soc, with values, against that at frame 200."""
    for fences in ("implicit", "explicit"):
        (early, early_blocks), (late, late_blocks) = _sample(fences)
        what = f"pipeline with {fences} fences: peak memory at frame {_FRAMES:,}"
        detail = f"{late:.1f} MiB / {early:.1f} MiB"
        yield Result(what, late / early, 1.02, f"of that at frame {_WARM}", detail)
        kept = (late_blocks - early_blocks) / (_FRAMES - _WARM)
        yield Result("Python objects that it keeps", kept, 0.5, "a frame")


def _sample(fences: str) -> list[tuple[float, int]]:
    samples = []

    def sink(_: int, event: Event) -> None:
        if isinstance(event, Launch) and event.name in (f"camera {_WARM}", f"camera {_FRAMES}"):
            gc.collect()
            samples.append((peak_mib(), sys.getallocatedblocks()))

    async def run() -> None:
        async with open_machine("soc", sinks=[sink]) as machine:
            request = Request(machine, Activity(), {}, np.random.default_rng(0))
            outcome = await pipeline.run(
                request, frames=_FRAMES + 1, fences=fences, width=320, height=180
            )
        if not outcome.verified or outcome.details["dropped"]:
            raise AssertionError(f"the pipeline went wrong: {outcome.note}")

    run_seeded(run, 0)
    return samples
