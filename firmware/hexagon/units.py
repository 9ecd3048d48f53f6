"""Hexagon's engines: what each accepts, and how long it takes over it.

An operation takes the longest of its arithmetic and of its traffic through each pool that it uses.
That is what lets HMX slow HVX's reads of VTCM (TIME-1) but hardly its exponentials, and makes more
DMA rings add nothing once DDR is full (TIME-2).

HVX threads also share issue slots (TIME-3). A loop of one packet a vector, which is measured to
scale with the threads, escapes that; whatever a loop costs beyond it is stretched.
"""

import functools
from collections.abc import Awaitable

from accelemu.firmware.core import Fault
from accelemu.firmware.engines.bandwidth import Pool, gbps
from accelemu.firmware.engines.engine import Demand, Engine, Origin
from accelemu.firmware.engines.memory import OFFSET_MASK
from accelemu.firmware.engines.operations import Operation
from accelemu.firmware.hexagon import config
from accelemu.firmware.profile import Profile
from accelemu.firmware.sim import Simulator
from accelemu.uapi.clock import NS, US
from accelemu.uapi.cmd.packets import (
    DIVISIONS,
    REDUCTIONS,
    TRANSCENDENTAL,
    Copy,
    Gather,
    Matmul,
    Vector,
    VectorOp,
)
from accelemu.uapi.cmd.tiles import (
    ITEM_BYTES,
    SPACE_SHIFT,
    TILE,
    TILE_BYTES,
    VTCM,
    DType,
    Layout,
)

_VECTOR_BYTES = 128
_HMX_TYPES = {(DType.F16, DType.F16, DType.F16), (DType.U8, DType.I8, DType.I32)}
_HMX_LAYOUTS = {"dst": Layout.HMX, "a": Layout.HMX, "b": Layout.HMX_WEIGHT}
_MATRIX_LAYOUTS = frozenset(Layout) - {Layout.PER_ROW, Layout.PER_COLUMN, Layout.HMX_DIAGONAL}


def ddr_pool(sim: Simulator, profile: Profile) -> Pool:
    """Two streams are assumed to get a total half-way between that of one and that of three."""
    ddr = profile.section(config.DdrConfig)
    alone, contended = gbps(ddr.gbps), gbps(ddr.gbps) * ddr.contended_ratio
    return Pool(sim, alone, (alone + contended) / 2, contended)


class Units:
    """The engines of one core, and the pools through which they compete."""

    def __init__(self, sim: Simulator, dev: str, prefix: str, profile: Profile, ddr: Pool) -> None:
        self.cycle = US / profile.section(config.DspConfig).clock_mhz
        self.hmx_config = profile.section(config.HmxConfig)
        self.hvx_config = hvx = profile.section(config.HvxConfig)
        self.dma_config = profile.section(config.DmaConfig)
        self.cache_config = profile.section(config.CacheConfig)
        self.hmx = Engine(sim, dev, f"{prefix}hmx", "matrix")
        self.hvx = [Engine(sim, dev, f"{prefix}hvx{i}", "vector") for i in range(hvx.threads)]
        self.dma = [Engine(sim, dev, f"{prefix}dma{i}", "dma") for i in range(hvx.threads)]
        self.engines = [self.hmx, *self.hvx, *self.dma]
        vtcm = profile.section(config.VtcmConfig)
        self._vtcm_reads = Pool(sim)
        self._vtcm_rate = gbps(vtcm.hvx_gbps)
        self._interference = vtcm.hmx_interference
        self._ddr = ddr
        self._dma_rate = gbps(profile.section(config.DdrConfig).gbps)
        self._cache = Pool(sim, gbps(self.cache_config.gbps))
        self._slowest_vtcm_rate = self._vtcm_rate * vtcm.hmx_interference
        self._hvx_rate = gbps(hvx.ddr_gbps)
        self._hvx_latency = round(hvx.start_cycles * self.cycle)
        self._vector_time = functools.lru_cache(1024)(self._time_vector)

    async def run_hmx(self, operation: Operation, origin: Origin) -> None:
        command, hmx = operation.command, self.hmx_config
        rows, columns, depth = command.m // TILE, command.n // TILE, command.k // TILE
        if command.dst.dtype == DType.I32:  # Integer activation tiles have 64 rows (TILE-3).
            per_tile = hmx.int8_cycles if columns > 1 else hmx.int8_narrow_cycles
            cycles = (rows + rows % 2) * columns * depth * per_tile
        else:
            depth += bool(command.c.dtype)  # c enters as one more product, with a diagonal tile.
            cycles = rows * columns * (depth * hmx.fp16_cycles + hmx.store_cycles)
        self._vtcm_reads.throttle(self._interference)
        try:
            await self.hmx.occupy(operation, origin, round(cycles * self.cycle))
        finally:
            self._vtcm_reads.throttle(1.0)

    def run_hvx(
        self, thread: int, operation: Operation, origin: Origin, rivals: int, room: int
    ) -> Awaitable[None]:
        """`rivals` other threads are running, and `room` bytes of the cache are not dirty."""
        command = operation.command
        if command.__class__ is Vector:
            op, (_, dst, dst_layout, _), rows, columns, (_, source, layout, _), _, _, _ = command
            compute = self._vector_time(op, rows, columns, dst, dst_layout, source, layout, rivals)
        else:
            compute = self._other_time(command, rivals)
        demands: list[Demand] = []
        if operation.scratch_bytes > compute * self._slowest_vtcm_rate:
            demands.append((self._vtcm_reads, operation.scratch_bytes, self._vtcm_rate))
        if size := operation.ddr_bytes:
            traffic, output = size, operation.output
            if self.cache_config.write_allocate and output.address <= OFFSET_MASK:
                traffic += max(output.size - room // (rivals + 1), 0)  # The lines that it evicts.
            rate = self._hvx_rate * traffic / size
            demands += [(self._cache, traffic, rate), (self._ddr, traffic, rate)]
        return self.hvx[thread].occupy(operation, origin, compute, demands, self._hvx_latency)

    def run_dma(
        self, thread: int, operation: Operation, origin: Origin, descriptors: int, cached: bool
    ) -> Awaitable[None]:
        dma = self.dma_config
        least = operation.output.rows * dma.row_cycles * self.cycle
        demands: list[Demand] = []
        if size := operation.ddr_bytes:
            rate = min(self._dma_rate, gbps(self.cache_config.gbps)) if cached else self._dma_rate
            demands.append((self._ddr, size, rate))
            if cached:
                demands.append((self._cache, size, rate))
        else:
            least = max(least, operation.output.size / self._dma_rate)
        latency = round(descriptors * dma.start_ns * NS)
        return self.dma[thread].occupy(operation, origin, round(least), demands, latency)

    def _time_vector(
        self,
        op: int,
        rows: int,
        columns: int,
        dst: int,
        dst_layout: int,
        source: int,
        layout: int,
        rivals: int,
    ) -> int:
        hvx = self.hvx_config
        if source in (DType.Q4_0, DType.Q8_0):  # Their layout is made for this, and costs nothing.
            each = hvx.dequantise_cycles * (hvx.q8_0_ratio if source == DType.Q8_0 else 1)
        else:
            if op == VectorOp.MOVE and (source, layout) != (dst, dst_layout):
                each = hvx.convert_cycles
            elif op in TRANSCENDENTAL:
                each = hvx.exp_cycles
            else:
                each = hvx.divide_cycles if op in DIVISIONS else hvx.alu_cycles
            if source and layout != dst_layout and {layout, dst_layout} <= _MATRIX_LAYOUTS:
                each += hvx.retile_cycles * (op not in REDUCTIONS)
        width = max(ITEM_BYTES.get(source, 1), ITEM_BYTES.get(dst, 1))
        vectors = -(-rows * columns * width // _VECTOR_BYTES)
        cycles = vectors * each + rows * hvx.reduce_cycles * (op in REDUCTIONS)
        contended = max(cycles - vectors * hvx.alu_cycles, 0)
        return round((cycles + contended * hvx.contention * rivals) * self.cycle)

    def _other_time(self, command: Matmul | Copy | Gather, rivals: int) -> int:
        hvx = self.hvx_config
        if isinstance(command, Gather):
            _require_vtcm(command.table, "the table of a gather")
            _require_vtcm(command.dst, "the destination of a gather")
        if isinstance(command, Matmul):
            floating = command.b.dtype in (DType.F32, DType.F16, DType.BF16)
            rate = hvx.fp16_macs_per_cycle if floating else hvx.int8_macs_per_cycle
            cycles = command.m * command.n * command.k / rate * (1 + hvx.contention * rivals)
        else:
            cycles = command.rows * -(-command.row_bytes // _VECTOR_BYTES) * hvx.alu_cycles
        return round(float(cycles) * self.cycle)


def for_hmx(command: object) -> Matmul:
    """`command` as HMX runs it, on whole tiles, or a `Fault` if it cannot (TILE-1 to TILE-3)."""
    if not isinstance(command, Matmul):
        raise Fault(f"HMX runs only Matmul commands, not {type(command).__name__}")
    return _on_whole_tiles(command)


@functools.lru_cache(64)
def _on_whole_tiles(command: Matmul) -> Matmul:
    dst, a, b, m, n, k, *_ = command
    for name, tile in zip(command._fields, command, strict=True):
        if name in ("m", "n", "k") or not tile.dtype:
            continue
        _require_vtcm(tile.address, f"HMX operand '{name}'")
        if name in _HMX_LAYOUTS:
            if tile.layout != _HMX_LAYOUTS[name]:
                raise Fault(f"HMX operand '{name}' must have layout {_HMX_LAYOUTS[name].name}")
            alignment = min(TILE_BYTES.get(tile.dtype, 1), TILE_BYTES[DType.F16])
            if (tile.address | tile.stride) % alignment:
                raise Fault(f"HMX operand '{name}' is not aligned to {alignment} bytes")
    if k and (a.dtype, b.dtype, dst.dtype) not in _HMX_TYPES:
        raise Fault("HMX multiplies F16 by F16 into F16, or U8 by I8 into I32")
    if (m | n | k) % TILE == 0 or min(m, n, k) < 0:
        return command
    return command._replace(m=m + -m % TILE, n=n + -n % TILE, k=k + -k % TILE)


def _require_vtcm(address: int, what: str) -> None:
    if address >> SPACE_SHIFT != VTCM >> SPACE_SHIFT:
        raise Fault(f"{what} must be in VTCM, and {address:#x} is not (VTCM-6)")
