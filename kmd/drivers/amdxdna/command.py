"""Reads the packets in command buffers, writes their outcome, and encodes them for the firmware.

A packet stays the process's to change at any time, so each is copied before it is parsed.
"""

import errno
import struct
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from accelemu.firmware.platform.xdna import Feature
from accelemu.kmd.drivers.amdxdna.buffers import Buffer
from accelemu.uapi import Struct, abi
from accelemu.uapi.structs import Bytes, overlay, sizeof

_STATE_MASK: int = abi.AMDXDNA_CMD_STATE_MASK
_ERROR_INDEX = slice(12, 16)
_MAX_ARGS, _OLD_MAX_ARGS = 26, 34
_PREEMPT_TYPES = {
    abi.ERT_START_NPU_PREEMPT: abi.AIE2_SLOT_PREEMPT,
    abi.ERT_START_NPU_PREEMPT_ELF: abi.AIE2_SLOT_ELF,
}


class Packet(NamedTuple):
    opcode: int
    masks: bytes
    payload: bytes

    @classmethod
    def read(cls, buffer: Buffer) -> "Packet":
        memory = _memory(buffer)
        header = int.from_bytes(memory[:4].data, "little")
        opcode = header >> abi.AMDXDNA_CMD_OPCODE_SHIFT & abi.AMDXDNA_CMD_OPCODE_MASK
        size = 4 * (header >> abi.AMDXDNA_CMD_COUNT_SHIFT & abi.AMDXDNA_CMD_COUNT_MASK)
        extra = header >> abi.AMDXDNA_CMD_EXTRA_CU_SHIFT & abi.AMDXDNA_CMD_EXTRA_CU_MASK
        masks = 0 if opcode == abi.ERT_CMD_CHAIN else 4 * (1 + extra)
        body = memory[4 : 4 + size].tobytes()
        if not masks < size == len(body):
            raise _bad(f"a packet of {size} bytes has no payload, or does not fit {buffer}")
        return cls(opcode, body[:masks], body[masks:])

    @property
    def cu(self) -> int:
        for (mask,) in struct.iter_unpack("<I", self.masks):
            if mask:
                return int(mask & -mask).bit_length() - 1
        raise _bad("the CU mask is empty")

    def split(self, name: str, max_args: int | None = None) -> tuple[Any, bytes]:
        """The payload as `struct name`, and what follows that."""
        rest = len(self.payload) - sizeof(name)
        if rest < 0 or (max_args is not None and rest > 4 * max_args):
            raise _bad(f"opcode {self.opcode} cannot have a payload of {len(self.payload)} bytes")
        return overlay(name, self.payload), self.payload[sizeof(name) :]


class Encoded(NamedTuple):
    """A chain as the firmware reads it, and the message that runs it."""

    opcode: int
    slots: bytes
    commands: int


class Command:
    """The command buffer of one job. It borrows `buffer`, and owns a chain's first member."""

    def __init__(self, buffer: Buffer) -> None:
        self.buffer = buffer
        self._first_member: Buffer | None = None

    def encode(self, features: Feature, lookup: Callable[[int], Buffer]) -> Encoded:
        """EINVAL if the packet is bad (XDNA-30). `lookup` gives the buffer with a handle."""
        packets = [Packet.read(self.buffer)]
        if packets[0].opcode == abi.ERT_CMD_CHAIN:
            chain, handles = packets[0].split("amdxdna_cmd_chain")
            if not 0 < 8 * chain.command_count <= len(handles):
                raise _bad(
                    f"a chain of {chain.command_count} commands has {len(handles) // 8} handles"
                )
            numbers = struct.unpack_from(f"<{chain.command_count}Q", handles)
            members = [lookup(number & 0xFFFFFFFF) for number in numbers]
            packets = [Packet.read(member) for member in members]
            self._first_member = members[0].get()
        return _encode(packets, features)

    def set_state(self, state: int) -> None:
        memory = _memory(self.buffer)
        memory[0] = int(memory[0]) & ~_STATE_MASK | state

    def fail(self, state: int, index: int = 0, health: Struct | None = None) -> None:
        """Poison the payload, so that nobody takes it for a result (XDNA-32)."""
        if self._first_member:
            _memory(self.buffer)[_ERROR_INDEX] = np.array([index], "<u4").view(np.uint8)
        body = _memory(self._first_member or self.buffer)[4:]
        body[:] = 0xFF
        if health:
            body[: len(health.memory)] = health.memory
        self.set_state(state)

    def release(self) -> None:
        if self._first_member:
            self._first_member.put()


def _memory(buffer: Buffer) -> Bytes:
    return buffer.mmap(0, buffer.size)


def _bad(reason: str) -> OSError:
    return OSError(errno.EINVAL, reason)


def _encode(packets: Sequence[Packet], features: Feature) -> Encoded:
    opcode = packets[0].opcode
    if any(packet.opcode != opcode for packet in packets):
        raise _bad("the commands of a chain must share one opcode")
    if opcode in _PREEMPT_TYPES:
        if Feature.PREEMPT | Feature.NPU_COMMAND not in features:
            raise _bad(f"this firmware cannot preempt, which opcode {opcode} needs")
    elif opcode not in (abi.ERT_START_CU, abi.ERT_START_NPU):
        raise _bad(f"there is no opcode {opcode} for this device")
    if Feature.NPU_COMMAND in features:
        message, encode = abi.MSG_OP_CHAIN_EXEC_NPU, _npu_slot
    elif opcode == abi.ERT_START_CU:
        message, encode = abi.MSG_OP_CHAIN_EXEC_BUFFER_CF, _cf_slot
    else:
        message, encode = abi.MSG_OP_CHAIN_EXEC_DPU, _dpu_slot
    slots = b"".join(map(encode, packets))
    if len(slots) > abi.AIE2_CHAIN_SIZE:
        raise _bad(f"{len(packets)} commands need {len(slots)} bytes of {abi.AIE2_CHAIN_SIZE}")
    return Encoded(message, slots, len(packets))


def _npu_slot(packet: Packet) -> bytes:
    slot = abi.aie2_npu_slot()
    if packet.opcode == abi.ERT_START_CU:
        slot.type, args = abi.AIE2_SLOT_NON_ELF, packet.payload
    elif packet.opcode == abi.ERT_START_NPU:
        start, args = packet.split("amdxdna_cmd_start_npu", _MAX_ARGS)
        slot.type, slot.inst_buf = abi.AIE2_SLOT_PARTIAL_ELF, _words(start.buffer)
        slot.inst_size, slot.inst_prop_cnt = start.buffer_size, start.prop_count
    else:
        start, args = packet.split("amdxdna_cmd_preempt_data", _MAX_ARGS)
        slot.type = _PREEMPT_TYPES[packet.opcode]
        for field in ("inst_buf", "save_buf", "restore_buf"):
            setattr(slot, field, _words(getattr(start, field)))
        for field in ("inst_size", "save_size", "restore_size", "inst_prop_cnt"):
            setattr(slot, field, getattr(start, field))
    if packet.opcode != abi.ERT_START_NPU_PREEMPT_ELF:
        slot.cu_index = packet.cu
    slot.arg_count = len(args) // 4
    return bytes(slot) + args


def _cf_slot(packet: Packet) -> bytes:
    slot = abi.aie2_cf_slot(cu_index=packet.cu, arg_count=len(packet.payload) // 4)
    return bytes(slot) + packet.payload


def _dpu_slot(packet: Packet) -> bytes:
    start, args = packet.split("amdxdna_cmd_start_npu", _OLD_MAX_ARGS)
    slot = abi.aie2_dpu_slot(
        inst_buf=_words(start.buffer),
        inst_size=start.buffer_size,
        inst_prop_cnt=start.prop_count,
        cu_index=packet.cu,
        arg_count=len(args) // 4,
    )
    return bytes(slot) + args


def _words(address: int) -> tuple[int, int]:
    return address & 0xFFFFFFFF, address >> 32
