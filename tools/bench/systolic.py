"""The systolic array beside SCALE-Sim, which needs an older numpy and so a Python of its own."""

import importlib.util
import json
import os
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import trio

from accelemu.firmware.sim import VirtualClock
from accelemu.tools.bench.harness import Result, Skipped, benchmark, cpu_seconds, peak_mib
from accelemu.tools.machine import open_machine
from accelemu.tools.run.reference import check_matmul
from accelemu.tools.topology.meter import Meter
from accelemu.uapi.errors import InputError

VARIABLE = "ACCELEMU_SCALESIM_PYTHON"

_SIZE, _SIDE = 512, 32
_SPEED_UP = 300


def run_scalesim(m: int, n: int, k: int, rows: int, columns: int, dataflow: str) -> dict[str, Any]:
    """Its `seconds` of CPU time without start-up, peak `mib`, and stall-free `cycles`."""
    python = os.environ.get(VARIABLE)
    if not python and np.lib.NumpyVersion(np.__version__) < "2.4.0":
        python = sys.executable if importlib.util.find_spec("scalesim") else None
    if not python:
        raise Skipped(
            "it needs SCALE-Sim. In an environment of its own, pip install scalesim 'numpy<2.4', "
            f"and set {VARIABLE} to that environment's python"
        )
    script = Path(__file__).parent / "assets" / "time_scalesim.py"
    command = [python, str(script), *map(str, (m, n, k, rows, columns, dataflow))]
    try:
        done = subprocess.run(command, capture_output=True, text=True, check=False)
    except OSError as error:
        raise InputError(f"{VARIABLE}: {python}: {error.strerror}") from None
    if done.returncode or not done.stdout:
        problem = done.stderr.strip().rpartition("\n")[2]
        raise InputError(f"{python} could not run SCALE-Sim 3 with numpy 2.3 or older: {problem}")
    return dict(json.loads(done.stdout))


@benchmark
def scalesim() -> Iterator[Result]:
    """A 512-cubed GEMM on a 32x32 array, with values, against SCALE-Sim's without."""
    theirs = run_scalesim(_SIZE, _SIZE, _SIZE, _SIDE, _SIDE, "ws")
    a, b = np.random.default_rng(0).standard_normal((2, _SIZE, _SIZE), np.float32)

    async def multiply() -> tuple[Any, int]:
        array = {"array.rows": _SIDE, "array.columns": _SIDE}
        async with open_machine("systolic", overrides=array, sinks=[meter := Meter()]) as machine:
            device = await machine.open_device()
            return await device.matmul(a, b), meter.cycles(device)["cycles"]

    runs = []
    seconds = cpu_seconds(lambda: runs.append(trio.run(multiply, clock=VirtualClock())))
    memory, (c, cycles) = peak_mib(), runs[-1]
    verified, note = check_matmul(c, a, b, "fp16", None)
    if not verified:
        raise AssertionError(f"the product is wrong: {note}")
    yield Result(
        "512-cubed GEMM on 32x32, from boot",
        100 * seconds / theirs["seconds"],
        100 / _SPEED_UP,
        "% of SCALE-Sim's time",
        f"{seconds * 1e3:.0f} ms / {theirs['seconds']:.1f} s: "
        f"{theirs['seconds'] / seconds:,.0f} times as fast",
    )
    detail = f"{memory:.0f} MiB / {theirs['mib']:.0f} MiB"
    yield Result("its peak memory", memory / theirs["mib"], 1, "of SCALE-Sim's", detail)
    detail = f"{cycles:,} and {theirs['cycles']:,}"
    yield Result("its cycles differ by", abs(cycles - theirs["cycles"]), 0, "cycles", detail)
