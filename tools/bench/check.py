"""What `--check` adds to a run, and how that grows."""

import functools
import time
from collections.abc import Awaitable, Callable, Iterator
from typing import Any, TypeAlias

import numpy as np

from accelemu.tools.bench.harness import Result, benchmark, in_new_process, peak_mib
from accelemu.tools.blocking import BlockingMachine
from accelemu.tools.machine import Machine
from accelemu.umd import VTCM, Copy, HexagonBuilder

Work: TypeAlias = Callable[[Any, int], Awaitable[object]]
"""Takes an open device and a size."""

_REPEATS = 3


async def _matmul(device: Any, side: int) -> None:
    dtype = np.int8 if device.MATMUL_TYPES[0] == "int8" else np.float16
    matrix = np.zeros((side, side), dtype)
    await device.matmul(matrix, matrix)


async def _attention(device: Any, tokens: int) -> None:
    q, kv = np.zeros((16, tokens, 128), np.float16), np.zeros((8, tokens, 128), np.float16)
    await device.attention(q, kv, kv)


async def _tiles(device: Any, count: int) -> None:
    """The checker's worst case: nearly every command touches a strided range that is new."""
    cb, across, pitch = HexagonBuilder(), 256, 256 * 64
    with cb.loop(count // 2) as tile:
        offset = cb.let(tile // across * (8 * pitch) + tile % across * 64)
        cb.dma_push(Copy(VTCM, cb.arg(0) + offset, 64, 8, src_stride=pitch))
        cb.dma_pop()
        cb.dma_push(Copy(cb.arg(1) + offset, VTCM, 64, 8, dst_stride=pitch))
        cb.dma_pop()
    buffers = [await device.buffer((count // across + 1) * 8 * pitch) for _ in range(2)]
    await (await device.stream()).run(cb, *buffers)


async def _jobs(device: Any, count: int) -> None:
    cb, buffer, stream = HexagonBuilder(), await device.buffer(4096), await device.stream()
    cb.run(Copy(cb.arg(0), cb.arg(0) + 2048, 2048))
    for _ in range(count):
        await stream.launch(cb, buffer)
    await stream.synchronize()


def _measure(profile: str, work: Work, size: int, check: bool) -> tuple[float, float]:
    """CPU seconds, and the peak MiB of the process."""

    async def timed(machine: Machine) -> float:
        device, start = await machine.open_device(), time.process_time()
        await work(device, size)
        assert not check or not machine.findings
        return time.process_time() - start

    times = []
    for _ in range(_REPEATS):
        with BlockingMachine(profile, timing_only=True, check=check) as machine:
            times.append(machine.run(timed))
    return min(times), peak_mib()


def _alone(profile: str, work: Work, size: int, check: bool) -> tuple[float, float]:
    return in_new_process(functools.partial(_measure, profile, work, size, check))


@benchmark
def check_cost() -> Iterator[Result]:
    """Timing-only runs with --check and without. With values, arithmetic would hide its cost."""
    for what, profile, work, size in (
        ("a 4096-cubed matmul", "hexagon-v79", _matmul, 4096),
        ("attention over 1024 tokens", "hexagon-v79", _attention, 1024),
        ("30,000 strided transfers", "hexagon-v79", _tiles, 30_000),
        ("3,000 small jobs", "hexagon-v79", _jobs, 3000),
        ("a 2048-cubed matmul", "xdna-npu4", _matmul, 2048),
        ("a 2048-cubed matmul", "ascend-a2", _matmul, 2048),
    ):
        (plain, plain_mib), (checked, checked_mib) = (
            _alone(profile, work, size, check) for check in (False, True)
        )
        what = f"--check, {what} on {profile}"
        yield Result(what, checked / plain, 3, "x the time", f"{checked:.2f} s / {plain:.2f} s")
        detail = f"{checked_mib:.0f} MiB / {plain_mib:.0f} MiB"
        yield Result(what, checked_mib / plain_mib, 2, "x the memory", detail)


@benchmark
def check_growth() -> Iterator[Result]:
    """The cost of each command under --check, when there are ten times as many."""
    for what, work, size in (("strided transfers", _tiles, 6000), ("small jobs", _jobs, 1000)):
        few, many = (_measure("hexagon-v79", work, count, True)[0] for count in (size, 10 * size))
        what, detail = f"--check, {10 * size:,} {what}", f"{many:.2f} s / {few:.2f} s"
        yield Result(what, many / few / 10, 1.5, f"x the cost each of {size:,}", detail)
