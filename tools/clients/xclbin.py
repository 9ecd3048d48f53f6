"""XRT's container for an NPU's overlay: writing one, and taking the overlays out of anyone's.

XRT never looks inside an overlay. It needs a kernel with its arguments, the memory bank of each,
and a partition whose image claims that kernel's id. The kernel written here has the name and the
arguments that MLIR-AIE gives its own, so a host program written for those needs no change.
"""

import enum
import hashlib
import struct
from collections.abc import Iterator, Sequence
from typing import NamedTuple
from xml.etree import ElementTree

from accelemu.uapi.errors import InputError

MAGIC = b"xclbin2\0"
KERNEL, _INSTANCE, _KERNEL_ID = "MLIR_AIE", "MLIRAIE", 0x901
MIN_BUFFERS = 5
"""As MLIR-AIE declares. A call may leave the last ones out."""

_AXLF = struct.Struct("<8s288s8xQ16xHBB84x16s16xI4x")
"""Magic, no signature or key, length, version (patch, major, minor), UUID and sections."""
_SECTION = struct.Struct("<I20xQQ")
"""Kind, offset and size."""
_MEM_DATA = struct.Struct("<BB6xQQ16s")
"""Type, whether it is used, KiB, base and tag."""
_IP_DATA = struct.Struct("<IHHq64s")
"""Type, subtype, kernel id, base and name."""
_PARTITION = struct.Struct("<4xII20xH6xII72xIII52x")
"""Name, operations a cycle, width, start columns, PDIs and commit. A list is a count and offset."""
_PDI = struct.Struct("<16sIIII64x")
"""UUID, image and CDO groups."""
_CDO_GROUP = struct.Struct("<IB3xQII72x")
"""Name, type, the PDI's id, and kernel ids."""
_MEM_DRAM, _IP_PS_KERNEL, _SUBTYPE_DPU, _CDO_PRIMARY = 2, 7, 1, 1
_BANKS = {"HOST": 0x10000, "SRAM": 0xC000}
_BANK_BASE = 0x400_0000
_OPERATIONS_PER_CYCLE = 2048


class _Kind(enum.IntEnum):
    EMBEDDED_METADATA = 2
    MEM_TOPOLOGY = 6
    CONNECTIVITY = 7
    IP_LAYOUT = 8
    AIE_PARTITION = 32


class _Argument(NamedTuple):
    name: str
    ctype: str
    size: int = 8
    bank: str = ""
    """Empty for a scalar."""


def write_xclbin(overlay: bytes, columns: int, buffers: int = MIN_BUFFERS) -> bytes:
    """The same arguments give the same bytes, and others another UUID."""
    arguments = [
        _Argument("opcode", "uint64_t"),
        _Argument("instr", "char *", bank="SRAM"),
        _Argument("ninstr", "uint32_t", size=4),
        *(_Argument(f"bo{n}", "void*", bank="HOST") for n in range(max(buffers, MIN_BUFFERS))),
    ]
    uuid = hashlib.sha256(struct.pack("<II", columns, len(arguments)) + overlay).digest()[:16]
    banks = [
        _MEM_DATA.pack(_MEM_DRAM, True, kib, _BANK_BASE, tag.encode())
        for tag, kib in _BANKS.items()
    ]
    connections = [
        struct.pack("<3i", index, 0, list(_BANKS).index(argument.bank))
        for index, argument in enumerate(arguments)
        if argument.bank
    ]
    instance = f"{KERNEL}:{_INSTANCE}".encode()
    sections = {
        _Kind.MEM_TOPOLOGY: _counted("<i4x", banks),
        _Kind.AIE_PARTITION: _partition(overlay, columns, uuid),
        _Kind.EMBEDDED_METADATA: _metadata(arguments),
        _Kind.IP_LAYOUT: _counted(
            "<i4x", [_IP_DATA.pack(_IP_PS_KERNEL, _SUBTYPE_DPU, _KERNEL_ID, -1, instance)]
        ),
        _Kind.CONNECTIVITY: _counted("<i", connections),
    }
    image = bytearray(_AXLF.size + _SECTION.size * len(sections))
    for index, (kind, data) in enumerate(sections.items()):
        at = _AXLF.size + index * _SECTION.size
        _SECTION.pack_into(image, at, kind, _append(image, data), len(data))
    _AXLF.pack_into(image, 0, MAGIC, b"\xff" * 288, len(image), 0, 2, 1, uuid, len(sections))
    return bytes(image)


def read_overlays(image: bytes, origin: str) -> list[bytes]:
    """The image of each PDI in an xclbin, which is not trusted."""
    try:
        overlays = list(_overlays(image))
    except struct.error:
        raise InputError(f"{origin}: the xclbin is cut short or damaged") from None
    if not overlays:
        raise InputError(f"{origin}: the xclbin holds no overlay for an NPU")
    return overlays


def _overlays(image: bytes) -> Iterator[bytes]:
    for index in range(_AXLF.unpack_from(image)[-1]):
        kind, start, size = _SECTION.unpack_from(image, _AXLF.size + index * _SECTION.size)
        if kind == _Kind.AIE_PARTITION:
            section = image[start : start + size]
            *_, count, pdis, _ = _PARTITION.unpack_from(section)
            for number in range(count):
                _, length, offset, _, _ = _PDI.unpack_from(section, pdis + number * _PDI.size)
                yield struct.unpack_from(f"{length}s", section, offset)[0]


def _partition(overlay: bytes, columns: int, uuid: bytes) -> bytes:
    data = bytearray(_PARTITION.size)
    nameless = _append(data, b"\0")
    starts = 1, _append(data, struct.pack("<H", 0))  # The driver chooses, whatever this says.
    kernels = 1, _append(data, struct.pack("<Q", _KERNEL_ID))
    groups = 1, _append(data, _CDO_GROUP.pack(_append(data, b"DPU\0"), _CDO_PRIMARY, 1, *kernels))
    pdis = 1, _append(data, _PDI.pack(uuid, len(overlay), _append(data, overlay), *groups))
    _PARTITION.pack_into(
        data, 0, nameless, _OPERATIONS_PER_CYCLE, columns, *starts, *pdis, nameless
    )
    return bytes(data)


def _metadata(arguments: Sequence[_Argument]) -> bytes:
    add = ElementTree.SubElement
    project = ElementTree.Element("project")
    core = add(add(add(project, "platform"), "device"), "core")
    kernel = add(core, "kernel", name=KERNEL, language="c", type="dpu")
    ids = {"subtype": str(_SUBTYPE_DPU), "functional": "0", "dpu_kernel_id": hex(_KERNEL_ID)}
    add(kernel, "extended-data", ids)
    offset = 0
    for index, (name, ctype, size, bank) in enumerate(arguments):
        place = {"size": hex(size), "offset": hex(offset), "hostOffset": "0x0"}
        identity = {"name": name, "addressQualifier": "1" if bank else "0", "id": str(index)}
        add(kernel, "arg", identity | place, hostSize=hex(size), type=ctype)
        offset += size
    add(kernel, "instance", name=_INSTANCE)
    ElementTree.indent(project)
    return bytes(ElementTree.tostring(project, "utf-8", xml_declaration=True))


def _counted(header: str, items: Sequence[bytes]) -> bytes:
    return struct.pack(header, len(items)) + b"".join(items)


def _append(image: bytearray, data: bytes) -> int:
    """Returns its offset, which is a multiple of 8."""
    image += bytes(-len(image) % 8) + data
    return len(image) - len(data)
