"""What the tile compiler costs, and what a large compiled matmul on Ascend costs to emulate."""

import time
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import trio

from accelemu.firmware.sim import VirtualClock
from accelemu.tools.bench.harness import Result, benchmark, in_simpy_events, peak_mib
from accelemu.tools.machine import open_machine
from accelemu.umd import ops

_DEVICES = ("hexagon-v79", "xdna-npu4", "ascend-a2", "ascend-950")
_SIZE = 4096


def _zeros(*shape: int) -> Any:
    """They take no memory: compiling needs only a shape and a type."""
    return np.broadcast_to(np.float16(0), shape)


_KERNELS: dict[str, Callable[[int], ops.Call]] = {
    "matmul": lambda n: ops.matmul(_zeros(n, n), _zeros(n, n), _zeros(n), activation="gelu"),
    "conv2d": lambda n: ops.conv2d(_zeros(1, n, 56, 64), _zeros(3, 3, 64, 64), padding=1),
    "softmax": lambda n: ops.softmax(_zeros(n, 1024)),
    "layer_norm": lambda n: ops.layer_norm(_zeros(n, 1024), _zeros(1024), _zeros(1024)),
    "attention": lambda n: ops.attention(*[_zeros(8, n, 128)] * 3, causal=True),
}


async def _compile_times(profile: str) -> tuple[dict[str, float], float, float]:
    """Each kernel's, with its tile search; and a matmul's with few and with many given tiles."""

    def seconds(call: Callable[[int], ops.Call], size: int, **tiles: int) -> float:
        times = []
        for other in range(3):  # A size that has been compiled before would come from the cache.
            start = time.process_time()
            call(size + 128 * other).compile(device, **tiles)
            times.append(time.process_time() - start)
        return min(times)

    async with open_machine(profile, timing_only=True) as machine:
        device = await machine.open_device()
        searched = {name: seconds(call, _SIZE) for name, call in _KERNELS.items()}
        few, many = (seconds(_KERNELS["matmul"], n, BM=32, BN=32, BK=32) for n in (1024, 32768))
    return searched, few, many


@benchmark
def compile_time() -> Iterator[Result]:
    """Kernels of the op library on each family, with the search for their tiles."""
    for profile in _DEVICES:
        searched, few, many = trio.run(_compile_times, profile, clock=VirtualClock())
        detail = ", ".join(f"{name} {seconds:.2f}" for name, seconds in searched.items())
        yield Result(
            f"slowest kernel to compile, {profile}", max(searched.values()), 1, "s", detail
        )
        detail = f"{many * 1e3:.0f} ms / {few * 1e3:.0f} ms"
        yield Result("a matmul of 32,768 times the tiles", many / few, 1.5, "x", detail)


async def _multiply() -> None:
    matrix = np.zeros((_SIZE, _SIZE), np.float16)
    async with open_machine("ascend-a2", timing_only=True) as machine:
        await (await machine.open_device()).matmul(matrix, matrix)


@benchmark
def ascend_matmul() -> Iterator[Result]:
    """A timing-only 4096-cubed fp16 matmul on all cores of ascend-a2, compiling included."""
    start = time.process_time()
    trio.run(_multiply, clock=VirtualClock())
    seconds, memory = time.process_time() - start, peak_mib()
    yield in_simpy_events("timing-only 4096-cubed fp16 matmul, ascend-a2", seconds, 10e6)
    yield Result("its peak memory", memory, 1024, "MiB")
