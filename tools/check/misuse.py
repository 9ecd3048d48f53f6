"""The rules that concern one command, and need no clock."""

import functools
from collections.abc import Hashable, Iterator, Mapping
from typing import NamedTuple

from accelemu.firmware.control.decoder import Instruction, decode
from accelemu.firmware.core import Fault, PageFault
from accelemu.firmware.engines.memory import OFFSET_MASK
from accelemu.firmware.engines.operations import Operation
from accelemu.firmware.engines.region import Region
from accelemu.tools.check.shadow import Site
from accelemu.tools.check.wording import Reporter
from accelemu.uapi.cmd.packets import Gather
from accelemu.uapi.cmd.tiles import ITEM_BYTES, TILE, TILE_BYTES, DType, Layout, Tile

_SCALE_BYTES = 2 * TILE
_QUANTISED_BYTES: dict[int, int] = {
    DType.Q4_0: TILE * TILE // 2 + _SCALE_BYTES,
    DType.Q8_0: TILE * TILE + _SCALE_BYTES,
}


class Unmapped(NamedTuple):
    address: int
    size: int
    buffer: str
    site: Site


def needed_bytes(operation: Operation | None, region: Region) -> list[Region]:
    """The parts of a scratchpad source whose values are used, as offsets."""
    whole = region._replace(address=region.address & OFFSET_MASK)
    command = getattr(operation, "command", ())
    if isinstance(command, Gather) and region.address == command.table:
        return []  # Which rows it reads depends on values, which a timing-only run lacks.
    for tile in command:
        is_source = isinstance(tile, Tile) and tile.address == region.address
        if is_source and tile.dtype in _QUANTISED_BYTES and tile.layout == Layout.HMX_WEIGHT:
            pitch, used = TILE_BYTES[tile.dtype], _QUANTISED_BYTES[tile.dtype]  # QUANT-4
            return [Region(at, used, whole.row_bytes // pitch, pitch) for at in whole.starts()]
    return [whole]


def check_operands(reporter: Reporter, command: tuple[object, ...], site: Site) -> None:
    for name, tile in zip(getattr(command, "_fields", ()), command, strict=False):
        if isinstance(tile, Tile) and (tile.address | tile.stride) % ITEM_BYTES.get(tile.dtype, 1):
            message = (
                f"operand '{name}', at {tile.address & OFFSET_MASK:#x} with stride {tile.stride}, "
                f"is not aligned to its {ITEM_BYTES[tile.dtype]}-byte elements"
            )
            reporter.report("misaligned", message, [site])


def check_scalar(reporter: Reporter, region: Region, site: Site) -> None:
    if region.address % region.row_bytes:
        message = f"a scalar of {region.row_bytes} bytes is at {region.address & OFFSET_MASK:#x}"
        reporter.report("misaligned", message, [site])


def report_fault(
    reporter: Reporter, fault: Fault, site: Site, unmapped: Mapping[Hashable, list[Unmapped]]
) -> None:
    """A fault over an address is a finding too, so that it gets its line of Python."""
    assert site.job is not None
    text = str(fault)
    if isinstance(fault, PageFault):
        for address, size, buffer, unmap in reversed(unmapped.get(site.job.queue, ())):
            if 0 <= (offset := fault.address - address) < size:
                message = f"{buffer} was unmapped before this {fault.access} at {fault.address:#x}"
                span = (offset, offset + 1)
                reporter.report("use-after-unmap", message, [unmap, site], memory=buffer, span=span)
                return
    if isinstance(fault, PageFault) or "overflow" in text:
        reporter.report("out-of-range", text, [site])
    elif "align" in text:
        reporter.report("misaligned", text, [site])


class Refusals:
    """Pushes that a full queue turned down, and whether the program noticed (HMXQ-5).

    A packet is noticed if any packet reads its result. Python's use of a result cannot be seen, so
    an op must get the same work accepted before the job ends.
    """

    def __init__(self, reporter: Reporter) -> None:
        self.open: dict[Hashable, tuple[Site, str]] = {}
        self._reporter = reporter

    def add(self, site: Site, item: object, why: str) -> None:
        at = site.at
        if not isinstance(at, Instruction):
            self.open.setdefault(_identity(item), (site, why))
            return
        result = at.result or getattr(at.packet, "result", 0)
        if not result or result not in _registers_read(at.code):
            self._report(site, why)

    def mend(self, item: object) -> None:
        self.open.pop(_identity(item), None)

    def close(self) -> None:
        for site, why in self.open.values():
            self._report(site, why)

    def _report(self, site: Site, why: str) -> None:
        message = f"work was refused and never ran: {why}"
        missing = "a test of the result, and another try once there is room"
        self._reporter.report("refused-push", message, [site], missing=missing)


def _identity(item: object) -> Hashable:
    return getattr(item, "__code__", item if isinstance(item, Hashable) else id(item))


@functools.lru_cache(8)
def _registers_read(code: bytes) -> frozenset[int]:
    def read_in(block: list[Instruction]) -> Iterator[int]:
        for instruction in block:
            for operands in (*instruction.arithmetic, instruction.operands):
                yield from operands.registers.values()
            yield from read_in(instruction.body + instruction.orelse)

    return frozenset(read_in(decode(code)))
