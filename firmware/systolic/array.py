"""The array and its three double-buffered scratchpads. One command is a whole product.

The hardware walks the folds and swaps the halves, so a product has three phases however large it
is: the first halves fill; the array runs while the other halves are filled and drained, and stalls
if they fall behind; and the last half of the output drains. Modelling the phases and not each swap
keeps the cost of a product that of its arithmetic.
"""

from accelemu.firmware.control.thread import Thread
from accelemu.firmware.engines.bandwidth import Pool
from accelemu.firmware.engines.engine import Engine
from accelemu.firmware.engines.memory import OFFSET_MASK
from accelemu.firmware.engines.operations import Operation, tile_region
from accelemu.firmware.profile import Profile
from accelemu.firmware.sim import Mutex, Simulator
from accelemu.firmware.systolic.config import ArrayConfig, SramConfig
from accelemu.firmware.systolic.folds import Folds
from accelemu.firmware.systolic.streamer import Streamer
from accelemu.uapi.clock import US
from accelemu.uapi.cmd.tiles import ITEM_BYTES, Tile

_SUM_BYTES = 4


class Array:
    """Each scratchpad has a port to `ddr` of `rate` bytes a picosecond."""

    def __init__(self, sim: Simulator, dev: str, profile: Profile, ddr: Pool, rate: float) -> None:
        self._config, sram = profile.section(ArrayConfig), profile.section(SramConfig)
        self._halves = [sram.ifmap_bytes // 2, sram.filter_bytes // 2, sram.ofmap_bytes // 2]
        self._engine = Engine(sim, dev, "array", "matrix")
        self._feeds = [Streamer(sim, dev, name, ddr, rate) for name in ("ifmap", "filter", "ofmap")]
        self._turn = Mutex(sim, "the array")

    async def run(self, thread: Thread, operation: Operation) -> None:
        await self._turn.acquire(thread.context)
        try:
            await self._multiply(thread, operation)
        finally:
            for feed in self._feeds:  # A reset may have cut the product short.
                feed.cancel()
            self._turn.release(thread.context)

    async def _multiply(self, thread: Thread, operation: Operation) -> None:
        command, halves = operation.command, self._halves
        folds = Folds.of(self._config, command.m, command.n, command.k)
        traffic = _traffic(operation, folds, halves)
        edges = list(map(min, traffic, halves))
        swaps = max(1, *(-(-size // half) for size, half in zip(traffic, halves, strict=True)))
        whole = round(folds.cycles * US / self._config.clock_mhz)
        last = whole // swaps  # What is left to do once the last halves have come.
        operation.ddr_bytes = 0  # The streamers account for them.
        for compute, sizes in (
            (0, [*edges[:2], 0]),
            (whole - last, [size - edge for size, edge in zip(traffic, edges, strict=True)]),
            (last, [0, 0, 0]),
            (0, [0, 0, edges[2]]),
        ):
            origin = thread.origin()
            for feed, size in zip(self._feeds, sizes, strict=True):
                feed.start(size, origin)
            if compute:
                await self._engine.occupy(operation, origin, compute)
            for feed in self._feeds:
                start = thread.sim.now
                await feed.wait()
                thread.context.note_stall(thread.name, "pop", feed.name, start)


def _traffic(operation: Operation, folds: Folds, halves: list[int]) -> list[int]:
    """The bytes between DDR and each scratchpad. An operand that is on the chip has none."""
    dst, a, b, m, n, k = operation.command[:6]
    ifmap, weights, ofmap = _in_ddr(a, m, k), _in_ddr(b, k, n), _in_ddr(dst, m, n)
    addends = operation.ddr_bytes - ifmap - weights - ofmap
    # Partial sums that do not fit go out after each row fold but the last, and come back.
    spills = folds.passes("mn", _SUM_BYTES, halves[2]) - 1 if ofmap else 0
    return [
        ifmap * folds.passes("mk", ITEM_BYTES.get(a.dtype, 1), halves[0]),
        weights * folds.passes("kn", ITEM_BYTES.get(b.dtype, 1), halves[1]) + addends,
        ofmap + 2 * spills * m * n * _SUM_BYTES,
    ]


def _in_ddr(tile: Tile, rows: int, columns: int) -> int:
    return tile_region(tile, rows, columns).size if tile.address <= OFFSET_MASK else 0
