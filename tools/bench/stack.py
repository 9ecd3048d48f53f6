"""The cost of the whole stack, from the runtime to Hexagon's engines and back."""

import subprocess
import sys
import time
from collections.abc import Iterator

import numpy as np

from accelemu.tools.bench.harness import Result, benchmark, cpu_seconds, in_simpy_events, peak_mib
from accelemu.tools.blocking import BlockingMachine
from accelemu.tools.machine import Machine
from accelemu.uapi.trace.engine import EngineOp
from accelemu.uapi.trace.tracer import Event
from accelemu.umd import HexagonBuilder
from accelemu.umd.hexagon.matmul import emit_matmul
from accelemu.umd.hexagon.matmul_plan import plan_matmul
from accelemu.umd.hexagon.target import Target
from accelemu.umd.matmul import MatmulSpec

_JOBS = 4000
_SIDE = 2048


@benchmark
def noop_job() -> Iterator[Result]:
    """No-op jobs launched back to back on one stream of hexagon-v79."""
    with BlockingMachine() as machine:
        device = machine.open_device()
        seconds = cpu_seconds(lambda: device.noop(_JOBS), repeats=5)
    yield in_simpy_events("a pipelined no-op job", seconds / _JOBS, 120)


@benchmark
def tile_command() -> Iterator[Result]:
    """A timing-only 4096-cubed matmul on hexagon-v79, divided by the tile commands that it runs."""

    async def measure(machine: Machine) -> float:
        device, spec = await machine.open_device(), MatmulSpec(4096, 4096, 4096)
        cb, stream = HexagonBuilder(), await device.stream()
        emit_matmul(
            cb, plan_matmul(spec, Target.of(device.figures)), cb.arg(0), cb.arg(1), cb.arg(2)
        )
        buffers = [await device.buffer((4096, 4096), np.float32) for _ in range(3)]
        commands = 0

        def count(_: int, event: Event) -> None:
            nonlocal commands
            commands += isinstance(event, EngineOp)

        machine.sim.trace.attach(count)
        await stream.run(cb, *buffers)
        machine.sim.trace.detach(count)
        times = []
        for _ in range(5):
            start = time.process_time()
            await stream.run(cb, *buffers)
            times.append(time.process_time() - start)
        return min(times) / commands

    with BlockingMachine(timing_only=True) as machine:
        yield in_simpy_events("a timing-only tile command", machine.run(measure), 25)


@benchmark
def matmul_values() -> Iterator[Result]:
    """A 2048-cubed fp16 matmul, from numpy arrays to a numpy array, against numpy's own."""
    a, b = np.random.default_rng(0).standard_normal((2, _SIDE, _SIDE), np.float32)
    with BlockingMachine() as machine:
        device = machine.open_device()
        ours, numpys = cpu_seconds(lambda: device.matmul(a, b)), cpu_seconds(lambda: a @ b)
    what, detail = "a 2048-cubed fp16 matmul", f"{ours * 1e3:.0f} ms / {numpys * 1e3:.0f} ms"
    yield Result(what, ours / numpys, 3.5, "x numpy's float32 product", detail)
    yield Result(f"{what}, peak memory", peak_mib(), 500, "MiB")


@benchmark
def start_up() -> Iterator[Result]:
    """The wall-clock time of `accelemu --help`, interpreter included."""
    times = []
    for _ in range(5):
        start = time.perf_counter()
        subprocess.run(
            [sys.executable, "-m", "accelemu.tools", "--help"], check=True, capture_output=True
        )
        times.append(time.perf_counter() - start)
    yield Result("accelemu --help", min(times), 0.3, "s")
