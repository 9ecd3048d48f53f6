"""The cost of timelines as they grow, and of replaying a real kernel's recordings."""

import random
import time
from collections.abc import Iterator

import trio

from accelemu.firmware.sim import VirtualClock
from accelemu.tools.bench.harness import Result, benchmark, cpu_seconds
from accelemu.tools.conform.replay import RECORDINGS, replay_file
from accelemu.tools.conform.target import Target
from accelemu.tools.machine import open_machine

_FEW, _MANY = 1_000, 100_000
_OPERATIONS = ("add", "query and wait", "signal")


async def _seconds_per_point(points: int) -> list[float]:
    """Through ioctls: add that many pending points, look some up, then signal them one by one."""
    async with open_machine("gpu") as machine:
        target = Target(machine.nodes[0], (), machine)
        client = await target.syncobj_client()
        timeline, handle = await target.sw_sync(client.sys), await client.create_syncobj()
        times = [time.process_time()]
        for point in range(1, points + 1):
            fence = await timeline.fence(point)
            await client.import_fence(fence, handle, point)
            await client.sys.close(fence)
        times.append(time.process_time())
        for point in random.Random(0).sample(range(1, points + 1), _FEW):
            if await client.query(handle) or await client.is_signaled(handle, point):
                raise AssertionError(f"point {point} was reached before its fence signalled")
        times.append(time.process_time())
        for _ in range(points):
            await timeline.advance()
        times.append(time.process_time())
        if await client.query(handle) != points:
            raise AssertionError("the timeline did not reach its last point")
    counts = (points, _FEW, points)
    return [(times[at + 1] - times[at]) / count for at, count in enumerate(counts)]


@benchmark
def timeline_points() -> Iterator[Result]:
    """Adding and finding a timeline's point, among few pending ones and among many."""

    def measure(points: int) -> list[float]:
        return trio.run(_seconds_per_point, points, clock=VirtualClock())

    few = map(min, zip(*(measure(_FEW) for _ in range(3)), strict=True))
    for what, small, large in zip(_OPERATIONS, few, measure(_MANY), strict=True):
        detail = f"{large * 1e6:.0f} us / {small * 1e6:.0f} us"
        yield Result(
            f"timeline {what}: 100,000 points against 1,000", large / small, 2, "x", detail
        )


@benchmark
def replay() -> Iterator[Result]:
    """Replaying both recordings of a real kernel."""
    paths = [RECORDINGS / "directed.txt", RECORDINGS / "random.txt"]
    seconds = cpu_seconds(lambda: [replay_file(path) for path in paths], repeats=1)
    yield Result("replay of the 10,643 directed and random steps", seconds, 15, "s")
