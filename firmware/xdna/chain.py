"""Decodes the chains that the driver writes in a context's heap. Userspace can write there too."""

import struct
from typing import NamedTuple

from accelemu.firmware.core import Fault
from accelemu.firmware.xdna.seam import Command
from accelemu.uapi import abi
from accelemu.uapi.structs import overlay, sizeof

SLOT_FORMATS: dict[int, str] = {
    abi.MSG_OP_CHAIN_EXEC_NPU: "aie2_npu_slot",
    abi.MSG_OP_CHAIN_EXEC_BUFFER_CF: "aie2_cf_slot",
    abi.MSG_OP_CHAIN_EXEC_DPU: "aie2_dpu_slot",
}
_CODE_ARGUMENT = slice(8, 16)
_BUFFERS: int = abi.AMDXDNA_KERNEL_BUFFERS_OFFSET


class Slot(NamedTuple):
    cu: int
    preemptible: bool
    command: Command


def decode_chain(opcode: int, data: bytes, count: int, job: int) -> list[Slot]:
    name = SLOT_FORMATS[opcode]
    slots, fixed = [], sizeof(name)
    for index in range(count):
        if len(data) < fixed or len(data) < fixed + 4 * (slot := overlay(name, data)).arg_count:
            raise Fault(f"the chain ends inside command {index} of {count}")
        end = fixed + 4 * slot.arg_count
        args, data = data[fixed:end], data[end:]
        if opcode == abi.MSG_OP_CHAIN_EXEC_NPU:
            kind = slot.type
        elif opcode == abi.MSG_OP_CHAIN_EXEC_DPU:
            kind = abi.AIE2_SLOT_PARTIAL_ELF
        else:
            kind = abi.AIE2_SLOT_NON_ELF
        if kind == abi.AIE2_SLOT_NON_ELF:
            code = int.from_bytes(args[_CODE_ARGUMENT], "little")
        else:
            code = slot.inst_buf[0] | slot.inst_buf[1] << 32
        addresses = args[_BUFFERS:]
        buffers = struct.unpack_from(f"<{len(addresses) // 8}Q", addresses)
        preemptible = kind in (abi.AIE2_SLOT_PREEMPT, abi.AIE2_SLOT_ELF)
        slots.append(Slot(slot.cu_index, preemptible, Command(job, code, buffers)))
    return slots
