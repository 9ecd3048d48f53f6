"""Reads overlays and control code in the format of `accelemu_aie.h`. Neither is trusted."""

import functools

import attrs

from accelemu.firmware.control.decoder import Instruction, decode
from accelemu.firmware.core import AddressSpace, Fault
from accelemu.uapi.cmd.aie import CORE_ROWS, FIRST_CORE_ROW, IMAGE_HEADER, SECTION_HEADER, Place
from accelemu.uapi.structs import abi

_MAX_REPORT_BYTES = 1 << 16


@attrs.frozen
class Design:
    """An overlay, decoded."""

    columns: int
    setup: list[Instruction]
    programs: dict[Place, list[Instruction]]


@attrs.frozen
class ControlCode:
    code: bytes
    buffers: int
    report_area: range

    def report(self, memory: AddressSpace, text: str) -> None:
        """Tell the program that submitted it why it failed, which no ioctl can."""
        if size := len(self.report_area):
            memory.write(self.report_area.start, text.encode()[:size].ljust(size, b"\0"))


def read_design(memory: AddressSpace, address: int, limit: int) -> Design | None:
    """None if the overlay is in another format."""
    image = _read(memory, address, abi.ACCELEMU_AIE_OVERLAY_MAGIC, "the overlay", limit)
    return image and _decode_design(*image[:2])


def read_control(memory: AddressSpace, address: int, limit: int) -> ControlCode | None:
    """None if the control code is in another format."""
    image = _read(memory, address, abi.ACCELEMU_AIE_CONTROL_MAGIC, "the control code", limit)
    if image is None:
        return None
    code, buffers, report_size = image
    report = address + IMAGE_HEADER.size + len(code)
    report_size = min(report_size, _MAX_REPORT_BYTES)
    if report_size:
        memory.check(report, report_size, "write")
    return ControlCode(code, buffers, range(report, report + report_size))


def _read(
    memory: AddressSpace, address: int, magic: int, what: str, limit: int
) -> tuple[bytes, int, int] | None:
    if int.from_bytes(memory.read(address, 8, "execute"), "little") != magic:
        return None
    header = memory.read(address, IMAGE_HEADER.size, "execute")
    _, version, size, first, second = IMAGE_HEADER.unpack(header)
    if not 1 <= version <= abi.ACCELEMU_AIE_VERSION:
        raise Fault(
            f"{what} is in format {version}, and this accelemu reads up to "
            f"{abi.ACCELEMU_AIE_VERSION}"
        )
    if size > limit:
        raise Fault(f"{what} is over the limit of {limit:,} bytes")
    return memory.read(address + len(header), size, "execute") if size else b"", first, second


@functools.lru_cache(32)
def _decode_design(sections: bytes, columns: int) -> Design:
    setup: list[Instruction] = []
    programs: dict[Place, list[Instruction]] = {}
    decode_once = functools.cache(decode)  # The cores of one task mostly share their code.
    offset = 0
    while offset < len(sections):
        start = offset + SECTION_HEADER.size
        if start > len(sections):
            raise Fault("the overlay ends inside a section's header")
        tile, size = SECTION_HEADER.unpack_from(sections, offset)
        offset = start + size
        if offset > len(sections):
            raise Fault("a section runs past the end of the overlay")
        program, place = decode_once(sections[start:offset]), Place.of(tile)
        if tile == abi.ACCELEMU_AIE_SETUP:
            setup += program
        elif place.column >= columns or not 0 <= place.row - FIRST_CORE_ROW < CORE_ROWS:
            raise Fault(
                f"the overlay has a program for column {place.column}, row {place.row}, which "
                f"is no core within its {columns} columns"
            )
        elif programs.setdefault(place, program) is not program:
            raise Fault(f"the overlay has two programs for {place}")
    return Design(columns, setup, programs)
