"""The command builder for a GPU's kernels: workgroups, and code for each of their lanes."""

import contextlib
import struct
from collections.abc import Iterator

from accelemu.uapi.cmd import gpu, packets
from accelemu.uapi.cmd.encoding import pack
from accelemu.uapi.cmd.packets import VectorOp
from accelemu.uapi.cmd.tiles import Word
from accelemu.uapi.errors import InputError
from accelemu.uapi.structs import abi
from accelemu.umd.cmd.builder import DISCARD, CommandBuilder
from accelemu.umd.cmd.values import Register

RESERVED_REGISTERS = 8
"""Of each lane, for addresses and counters, beside those that the kernel names."""


class GpuBuilder(CommandBuilder):
    """A kernel. Each block of its launch is a workgroup of `threads` lanes.

    A lane holds the registers that its variables need, or `registers` if that is more.
    """

    shared = gpu.SHARED
    """The address of the workgroup's `shared_bytes` of shared memory."""

    def __init__(self, threads: int = 256, *, shared_bytes: int = 0, registers: int = 0) -> None:
        super().__init__()
        if threads < 1 or min(shared_bytes, registers) < 0:
            raise InputError("a workgroup needs a thread, and cannot have a negative size")
        self.threads, self.shared_bytes = threads, shared_bytes
        self.registers = max(registers, RESERVED_REGISTERS)
        self._in_lanes = False
        self.emit(self._dispatch())

    def __bytes__(self) -> bytes:
        opening = pack(gpu.Dispatch, self._dispatch())
        self._code[: len(opening)] = opening
        return super().__bytes__()

    @contextlib.contextmanager
    def lanes(self, count: Word = None) -> Iterator[Register]:
        """Run the block on the first `count` lanes, by default all, given each one's number.

        Inside it every value is a lane's own, and is lost at its end, where all the waves meet.
        """
        if self._in_lanes:
            raise InputError("`lanes` blocks do not nest")
        with self.scope():
            lane = self._allocate()
            count = self.threads if count is None else count
            with self._block(packets.Fork(lane.number, count, DISCARD)):
                self._in_lanes = True
                yield lane
                self._in_lanes = False

    def barrier(self) -> None:
        """Wait for the workgroup's other waves. All of a wave's lanes must reach it, or none."""
        self._require_lanes("barrier")
        self.emit(gpu.Barrier())

    def math(self, op: VectorOp, a: Word, b: Word = 0) -> Register:
        """An elementwise operation in float32, on loaded floats, earlier results or numbers."""
        self._require_lanes("math")
        if op != VectorOp.MOVE:
            a, b = (_bits(each) if isinstance(each, int | float) else each for each in (a, b))
        result = self._allocate()
        self.emit(gpu.Float(op, result.number, a, b))
        return result

    def _require_lanes(self, what: str) -> None:
        if not self._in_lanes:
            raise InputError(f"`{what}` belongs inside `with builder.lanes():`")

    def _dispatch(self) -> gpu.Dispatch:
        return gpu.Dispatch(self.registers, self.threads, self.shared_bytes)

    def _allocate(self) -> Register:
        register = super()._allocate()
        if self._in_lanes:  # The others are the same for a whole workgroup.
            used = register.number - abi.ACCELEMU_REG_GENERAL + 1
            self.registers = max(self.registers, RESERVED_REGISTERS + used)
        return register


def _bits(number: float) -> int:
    return int.from_bytes(struct.pack("<f", number), "little", signed=True)
