"""Finds and runs benchmarks, and supplies their yardsticks.

Each benchmark runs in a fresh process with one BLAS thread, so that its peak memory is its own and
nothing that ran before it has warmed or cluttered the heap.
"""

import concurrent.futures
import functools
import importlib
import multiprocessing
import os
import pkgutil
import resource
import sys
import time
from collections.abc import Callable, Generator, Iterable
from pathlib import Path
from typing import Any, TypeAlias, TypeVar
from unittest import mock

import attrs

from accelemu.tools.cli import BLAS_THREADS
from accelemu.uapi.extras import require

T = TypeVar("T")


@attrs.frozen
class Result:
    """One measured figure, which meets its target if it is at most `limit`."""

    what: str
    value: float
    limit: float
    unit: str
    detail: str = ""
    """The raw measurements behind a ratio."""

    @property
    def met(self) -> bool:
        return self.value <= self.limit


class Skipped(Exception):
    """A benchmark cannot run here. The message says what it needs."""


Benchmark: TypeAlias = Callable[[], Iterable[Result]]


def benchmark(function: Benchmark) -> Benchmark:
    """Mark a module-level function as a benchmark, selected by its name with `-` for `_`."""
    vars(function)["is_benchmark"] = True
    return function


def find_benchmarks() -> dict[str, Benchmark]:
    found = {}
    for module in pkgutil.iter_modules([str(Path(__file__).parent)]):
        for name, value in vars(importlib.import_module(f"{__package__}.{module.name}")).items():
            if getattr(value, "is_benchmark", None) is True:
                found[name.replace("_", "-")] = value
    return found


def run_isolated(function: Benchmark) -> list[Result]:
    return in_new_process(functools.partial(_collect, function))


def in_new_process(function: Callable[[], T]) -> T:
    with (
        mock.patch.dict(os.environ, dict.fromkeys(BLAS_THREADS, "1")),
        concurrent.futures.ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool,
    ):
        return pool.submit(function).result()


def _collect(function: Benchmark) -> list[Result]:
    _simpy_event_at_start()
    return list(function())


def cpu_seconds(function: Callable[[], object], repeats: int = 3) -> float:
    """The least CPU time of several calls. Noise from other programs only ever adds."""
    times = []
    for _ in range(repeats):
        start = time.process_time()
        function()
        times.append(time.process_time() - start)
    return min(times)


def peak_mib() -> float:
    """The most memory that this process has had resident."""
    status = Path("/proc/self/status")
    if status.exists():  # ru_maxrss would carry the parent's peak across exec.
        return int(status.read_text().partition("VmHWM:")[2].split()[0]) / 2**10
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak / (2**20 if sys.platform == "darwin" else 2**10)


def simpy_event() -> float:
    """The yardstick for event costs: CPU seconds of one `timeout` among 8 SimPy processes.

    It is measured before a benchmark as well as now, so that a noisy moment flatters no result.
    """
    return min(_simpy_event_at_start(), _measure_simpy_event())


@functools.cache
def _simpy_event_at_start() -> float:
    return _measure_simpy_event()


def _measure_simpy_event() -> float:
    simpy = require("simpy", "bench")
    processes, timeouts = 8, 10_000

    def ticker(env: Any, period: int) -> Generator[Any, None, None]:
        for _ in range(timeouts):
            yield env.timeout(period)

    def simulate() -> None:
        env = simpy.Environment()
        for index in range(processes):
            env.process(ticker(env, index + 1))
        env.run()

    return cpu_seconds(simulate, repeats=3) / (processes * timeouts)


def in_simpy_events(what: str, seconds: float, limit: float) -> Result:
    event = simpy_event()
    detail = f"{seconds * 1e6:,.1f} us / {event * 1e6:.2f} us"
    return Result(what, seconds / event, limit, "SimPy events", detail)
