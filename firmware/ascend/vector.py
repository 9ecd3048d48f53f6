"""The vector unit: repeats over UB, fused functions on registers, and SIMT functions."""

from typing import NamedTuple

import numpy as np

from accelemu.firmware.ascend.config import Config
from accelemu.firmware.ascend.work import Bench, Work, check_alignment, space_of
from accelemu.firmware.core import Fault
from accelemu.firmware.engines.bandwidth import gbps
from accelemu.firmware.engines.memory import OFFSET_MASK, Scratchpad
from accelemu.firmware.engines.operations import Operation, bind
from accelemu.firmware.engines.region import Region
from accelemu.firmware.engines.simt import work_of
from accelemu.uapi.clock import NS
from accelemu.uapi.cmd.ascend import BLOCK, REPEAT, Pipe, Space
from accelemu.uapi.cmd.packets import DIVISIONS, REDUCTIONS, TRANSCENDENTAL, Gather, Vector
from accelemu.uapi.cmd.tiles import ITEM_BYTES, Layout, Tile
from accelemu.uapi.structs import Bytes, abi

_MAX_REPEATS = 255
_SPILL_REGISTERS = (8 << 10) // REPEAT
_VREG_SHIFT: int = abi.ACCELEMU_VREG_SHIFT
_SLOW = TRANSCENDENTAL | DIVISIONS
_LAYOUTS = (Layout.ROW_MAJOR, Layout.COLUMN_MAJOR, Layout.PER_COLUMN, Layout.PER_ROW)


class Function(NamedTuple):
    """The vector function that a command is part of."""

    threads: int
    cache_bytes: int = 0


class Registers(Scratchpad):
    """A function streams its tile through each register, so here a register holds the tile."""

    def __init__(self, name: str) -> None:
        super().__init__(name, 128 << _VREG_SHIFT, 0)
        self._tiles: dict[int, Bytes] = {}

    def view(self, offset: int, size: int) -> Bytes:
        if offset not in self._tiles or len(self._tiles[offset]) < size:
            self._tiles[offset] = np.full(size, 0xFF, np.uint8)
        return self._tiles[offset][:size]


def begin_function(config: Config, threads: int, ub_bytes: int) -> Function:
    """`ub_bytes` is what the kernel says that it allocates."""
    simt = config.simt
    if not threads:
        if not config.vector.registers:
            raise Fault("this device has no vector registers, and so no functions (ASC-36)")
        return Function(0)
    if not 0 < threads <= simt.max_threads:
        raise Fault(f"this device runs up to {simt.max_threads} SIMT threads (ASC-37)")
    cache_bytes = simt.cache_bytes(config.buffers.ub_bytes - ub_bytes)
    if not cache_bytes:
        most = config.buffers.ub_bytes - simt.min_cache_bytes
        raise Fault(f"a SIMT kernel allocates at most {most:,} bytes, not {ub_bytes:,} (ASC-38)")
    return Function(threads, cache_bytes)


def plan_vector(bench: Bench, command: Vector | Gather, function: Function | None) -> list[Work]:
    if bench.on_cube:
        raise Fault("an AIC has no vector unit: vector work needs an AIV (ASC-2)")
    operation = bind(command, bench.memory)
    regions = [*operation.sources, operation.output]
    for region in regions:
        _check_operand(bench, region, function)
    tiles = [field for field in command if isinstance(field, Tile) and field.dtype]
    if any(tile.layout not in _LAYOUTS or tile.dtype not in ITEM_BYTES for tile in tiles):
        raise Fault("vector operands are plain rows or columns of a plain type")
    if not operation.output.size:
        return []
    if function is not None:
        in_ub = [region for region in regions if space_of(region.address) == Space.UB]
        ends = ((region.address & OFFSET_MASK) + region.span for region in in_ub)
        operation.scratch_top = max(ends, default=0)
        if operation.scratch_top > bench.config.buffers.ub_bytes - function.cache_bytes:
            raise Fault("a SIMT operand lies in the part of UB that is its cache (ASC-38)")
        if function.threads:
            return [_simt(bench, operation, function)]
    config = bench.config
    if isinstance(command, Gather):
        cycles: float = command.rows * -(-command.row_bytes // REPEAT)
    else:
        cycles = _cycles(bench, operation, tiles, fused=function is not None)
    start = config.time(config.vector.start_cycles)
    return [Work(Pipe.V, operation, config.time(cycles), start, in_order=function is not None)]


def _check_operand(bench: Bench, region: Region, function: Function | None) -> None:
    space = space_of(region.address)
    simt = function is not None and function.threads > 0
    if space == Space.VREG and function is not None:
        number, offset = divmod(region.address & OFFSET_MASK, 1 << _VREG_SHIFT)
        config = bench.config
        count = config.vector.registers + _SPILL_REGISTERS
        count = config.simt.registers(function.threads) if simt else count
        if offset or number >= count or region.span > 1 << _VREG_SHIFT:
            raise Fault(f"a register operand starts one of {count} registers (ASC-36, ASC-37)")
    elif space != Space.UB and not (simt and space == Space.GM):
        raise Fault(f"a vector operand must lie in UB, not in {space.name} (ASC-4)")
    elif not simt:
        gaps = region.rows > 1 and region.stride != region.row_bytes
        check_alignment("a vector operand", region.address, region.stride * gaps)


def _cycles(bench: Bench, operation: Operation, tiles: list[Tile], *, fused: bool) -> float:
    """ASC-11. A tile command stands for as many instructions as its repeats need."""
    vector, command = bench.config.vector, operation.command
    rows, columns = command.rows, command.columns
    lanes = REPEAT // max(ITEM_BYTES[tile.dtype] for tile in tiles)
    reduces = command.op in REDUCTIONS
    regions = [*operation.sources, operation.output]
    gapless = all(region.rows == 1 or region.stride == region.row_bytes for region in regions)
    if gapless and not reduces:
        repeats = -(-rows * columns // lanes)
    else:
        repeats = rows * -(-columns // lanes)
    each = lanes / vector.slow_elements if command.op in _SLOW else 1.0
    if fused:
        each /= vector.fused_issue
    loads = [region.address for region in operation.sources if _in_ub(bench, region)]
    if len(loads) == 2 and _banks_conflict(loads[0], loads[1], vector.bank_groups):
        each = max(each, 2)
    elif loads or _in_ub(bench, operation.output):
        each = max(each, 1)
    restarts = 0 if fused else (repeats - 1) // _MAX_REPEATS
    within = rows * vector.reduce_cycles if reduces else 0
    return float(repeats * each + within + restarts * vector.start_cycles)


def _in_ub(bench: Bench, region: Region) -> bool:
    """Registers beyond the file are spilt to UB (ASC-36)."""
    number = (region.address & OFFSET_MASK) >> _VREG_SHIFT
    return space_of(region.address) == Space.UB or number >= bench.config.vector.registers


def _banks_conflict(a: int, b: int, groups: int) -> bool:
    """A repeat reads eight blocks of each source, and a bank group gives one block a cycle."""
    distance = (a - b) // BLOCK % groups
    return a != b and min(distance, groups - distance) < REPEAT // BLOCK


def _simt(bench: Bench, operation: Operation, function: Function) -> Work:
    """ASC-37 and ASC-38."""
    config, simt, command = bench.config, bench.config.simt, operation.command
    traffic, fetched = [], 0
    for region in (*operation.sources, operation.output):
        if space_of(region.address) != Space.GM or not region.size:
            continue
        if isinstance(command, Gather) and region is operation.sources[0]:
            size = simt.gathered(region, command.rows, function.cache_bytes)
            traffic.append((Region(region.address, max(min(size, region.size), 1)), False))
        else:
            size = simt.fetched(region)
            traffic.append((region, region is operation.output))
        fetched += size
    elements, instructions = work_of(command)
    busy = config.time(simt.cycles(elements, function.threads, instructions))
    busy = max(busy, round(fetched / gbps(config.mte.gm_to_ub_gbps)))
    latency = config.time(config.vector.start_cycles)
    latency += round(config.mte.read_latency_ns * NS) if traffic else 0
    return Work(Pipe.V, operation, busy, latency, tuple(traffic), in_order=True)
