"""What a user's Python op is given: the same queues that a command buffer drives."""

from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Any

import numpy as np
import numpy.typing as npt

from accelemu.firmware.engines import layouts
from accelemu.firmware.engines.operations import tile_region
from accelemu.firmware.engines.region import Region
from accelemu.uapi.cmd.packets import Command
from accelemu.uapi.cmd.tiles import Tile

if TYPE_CHECKING:
    from accelemu.firmware.hexagon.thread import HvxThread

UserSubtask = Callable[["HtpThread", int, int, Any], Awaitable[object]]


class HtpThread:
    """One HVX thread of the context that launched the op."""

    def __init__(self, thread: "HvxThread") -> None:
        self._thread = thread
        self._context = thread.context
        self.hmx_queue = thread.context.hmx_queue
        self.dma_queue = thread.dma
        self.threads = len(thread.context.threads)
        """How many subtasks a fork-join can have."""

    async def run(self, command: Command) -> None:
        """Execute a tile command on this thread's HVX unit, and wait for it."""
        await self._thread.run(command)

    async def work_queue_run_async(self, subtask: UserSubtask, data: object, n: int) -> bool:
        """Await `subtask(thread, n, i, data)` for each i below n, on threads of their own.

        Despite its name it blocks until all have finished. False if n is more than `threads`.
        """

        def start(thread: "HvxThread") -> Awaitable[None]:
            return self._context.await_user(subtask, HtpThread(thread), n, thread.index, data)

        return await self._context.work_queue.run_async(start, n)

    async def work_queue_run(self, subtask: UserSubtask, data: object, n: int) -> bool:
        """The same, but with n of 0 or 1 it calls `subtask` once, on this thread."""
        if n > 1:
            return await self.work_queue_run_async(subtask, data, n)
        await subtask(self, n, 0, data)
        return True

    def work_queue_suspend(self) -> None:
        """Let the workers sleep. Every batch starts with them awake."""
        self._context.work_queue.awake = False

    def work_queue_wakeup(self) -> None:
        self._context.work_queue.awake = True

    async def cache_flush(self, address: int = 0, size: int = 0) -> None:
        """Write back and invalidate a range of the data cache, or all of it."""
        await self._thread.flush_cache(address, size)

    def label(self, text: str) -> None:
        """Name this thread's following commands in the trace."""
        self._thread.label = text

    def read(self, tile: Tile, rows: int, columns: int) -> npt.NDArray[Any]:
        """A copy of a matrix in memory, with its layout undone. It takes no time: see `spend`."""
        region = tile_region(tile, rows, columns)
        self._context.memory.check(region, "read")
        self._context.refuse_if_skipped(region)
        self._tell_probe("read", region)
        matrix = layouts.decode(tile, self._context.cache.read(region), rows, columns)
        return np.broadcast_to(matrix, (rows, columns)).copy()

    def write(self, tile: Tile, matrix: npt.ArrayLike) -> None:
        """Store a matrix in the type and layout of `tile`. It takes no time: see `spend`."""
        values = np.atleast_2d(matrix)
        region = tile_region(tile, *values.shape)
        self._context.memory.check(region, "write")
        self._tell_probe("write", region)
        self._context.cache.write(region, layouts.encode(tile, values, *values.shape))

    async def spend(self, cycles: float) -> None:
        """Let DSP cycles pass, for work that the op has done in Python."""
        await self._thread.delay(round(cycles * self._context.units.cycle))

    def _tell_probe(self, access: str, region: Region) -> None:
        if probe := self._context.probe:
            name, memory, write = self._thread.name, self._context.memory, access == "write"
            probe.access(name, f"Python {access}", memory, [region], None, write=write, cached=True)
