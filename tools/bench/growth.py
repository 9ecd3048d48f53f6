"""Whether cost grows faster than work: each workload at a usual size, and at ten times that."""

import functools
import time
from collections.abc import Iterator

from accelemu.tools.bench.harness import Result, benchmark, in_new_process, peak_mib
from accelemu.tools.machine import load_profiles
from accelemu.tools.run.activity import Activity
from accelemu.tools.run.experiment import Experiment

_FACTOR = 10
_TINY = "64"
_LIMIT = 11
"""A tenth is allowed for noise, and for the processor's caches."""
_LEAST_MIB = 4
"""Less than this is the allocator's doing."""

# A workload and its device, the parameter that grows and its usual value, the other parameters,
# and whether values are computed.
_CASES = (
    ("noop", "hexagon-v79", "jobs", 4000, "", False),
    ("matmul", "hexagon-v79", "m", 4096, "n=4096 k=4096", False),
    ("matmul", "hexagon-v79", "m", 1024, "n=1024 k=1024", True),
    ("attention", "hexagon-v79", "queries", 512, "keys=512", False),
    ("matmul", "xdna-npu4", "m", 2048, "n=2048 k=2048", False),
    ("matmul", "ascend-a2", "m", 2048, "n=2048 k=2048", False),
    ("matmul", "gpu", "m", 1024, "n=1024 k=1024", False),
    ("matmul", "systolic", "m", 1024, "n=1024 k=1024", True),
)


@benchmark
def tenfold() -> Iterator[Result]:
    """Time and memory of whole runs with ten times the work, each in a process of its own."""
    for workload, device, key, usual, others, values in _CASES:
        parameters = dict(pair.split("=") for pair in others.split())
        profiles = tuple(load_profiles([device]))
        sizes = (parameters | {key: str(size)} for size in (usual, _FACTOR * usual))
        tiny, small, large = (
            Experiment(workload, profiles, each, timing_only=not values)
            for each in (dict.fromkeys([key, *parameters], _TINY), *sizes)
        )
        (seconds, mib), (more_seconds, more_mib) = (
            in_new_process(functools.partial(_cost, tiny, run)) for run in (small, large)
        )
        what = f"{workload}{' with values' * values} on {device}, 10x {key}"
        detail = f"{more_seconds:.2f} s / {seconds:.2f} s"
        yield Result(f"{what}: time", more_seconds / seconds, _LIMIT, "x", detail)
        detail = f"{more_mib:.0f} MiB / {mib:.0f} MiB"
        yield Result(f"{what}: memory", more_mib / mib, _LIMIT, "x", detail)


def _cost(warm_up: Experiment, run: Experiment) -> tuple[float, float]:
    """CPU seconds, and the MiB by which it raises the peak that a tiny run has left."""
    warm_up.run(Activity())
    base, start = peak_mib(), time.process_time()
    run.run(Activity())
    return time.process_time() - start, max(peak_mib() - base, _LEAST_MIB)
