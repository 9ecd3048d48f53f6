"""What a large matmul on the XDNA array costs to emulate."""

import time
from collections.abc import Iterator

import numpy as np
import trio

from accelemu.firmware.sim import VirtualClock
from accelemu.tools.bench.harness import Result, benchmark, in_simpy_events, peak_mib
from accelemu.tools.machine import open_machine

_SIZE = 4096


async def _multiply() -> None:
    matrix = np.zeros((_SIZE, _SIZE), np.int8)
    async with open_machine("xdna-npu4", timing_only=True) as machine:
        await (await machine.open_device()).matmul(matrix, matrix)


@benchmark
def xdna_matmul() -> Iterator[Result]:
    """A timing-only 4096-cubed int8 matmul on xdna-npu4, from boot to shutdown."""
    start = time.process_time()
    trio.run(_multiply, clock=VirtualClock())
    seconds, memory = time.process_time() - start, peak_mib()
    yield in_simpy_events("timing-only 4096-cubed int8 matmul, xdna-npu4", seconds, 10e6)
    yield Result("its peak memory", memory, 500, "MiB")
