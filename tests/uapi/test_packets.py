"""The packet classes say what the header says."""

import pytest

from accelemu.uapi import abi
from accelemu.uapi.cmd import aie, ascend, gpu, packets, tiles  # noqa: F401 (they add packets)
from accelemu.uapi.cmd.encoding import HEADER, fields
from accelemu.uapi.structs import constants, ffi, sizeof

OPCODES = {value: name for name, value in constants.items() if name.startswith("ACCELEMU_OP_")}


@pytest.mark.parametrize("opcode", OPCODES, ids=OPCODES.get)
def test_each_packet_has_the_fields_of_its_structure(opcode):
    [cls] = [cls for cls, number in packets.OPCODES.items() if number == opcode]
    name = "accelemu_cmd_" + OPCODES[opcode].removeprefix("ACCELEMU_OP_").lower()
    declared = ffi.typeof(f"struct {name}").fields if name in ffi.list_types()[1] else []
    skip = sizeof("accelemu_issue") * (cls in packets.COMMANDS)
    ours = [(field.name, skip + 8 * field.start) for field in fields(cls)]
    assert ours == [(key, field.offset) for key, field in declared if key != "issue"]


@pytest.mark.parametrize(
    ("enum", "prefix"),
    [
        (packets.AluOp, "ALU"),
        (packets.VectorOp, "VECTOR"),
        (packets.PopMode, "POP"),
        (packets.Signal, "HMX"),
        (tiles.DType, "DTYPE"),
        (tiles.Layout, "LAYOUT"),
    ],
)
def test_each_enumeration_is_complete(enum, prefix):
    declared = {k: v for k, v in constants.items() if k.startswith(f"ACCELEMU_{prefix}_")}
    assert {f"ACCELEMU_{prefix}_{member.name}": member.value for member in enum} == declared


def test_the_header_word():
    assert HEADER.pack(1, 2, 3) == bytes(abi.accelemu_cmd_header(opcode=1, words=2, registers=3))


def test_a_misspelt_name_gets_a_hint():
    with pytest.raises(AttributeError, match="did you mean 'DRM_IOCTL_VERSION'"):
        _ = abi.DRM_IOCTL_VERSON
    with pytest.raises(AttributeError, match="did you mean 'handle'"):
        abi.drm_gem_close(handel=1)
