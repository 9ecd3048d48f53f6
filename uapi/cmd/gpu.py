"""The GPU's packets and memories, as `accelemu_gpu.h` describes them."""

from typing import NamedTuple

from accelemu.uapi.cmd.packets import packet
from accelemu.uapi.cmd.tiles import SPACE_SHIFT, DType, Word
from accelemu.uapi.structs import abi

SHARED: int = abi.ACCELEMU_SPACE_SHARED << SPACE_SHIFT
"""The address of the first byte of a workgroup's shared memory."""
REGISTERS: int = abi.ACCELEMU_SPACE_REGISTERS << SPACE_SHIFT
"""The same for the tiles that it keeps in its lanes' registers."""

REGISTER_BYTES = 4
MATRIX_SIDE = 16
"""The matrix unit works on whole squares of this side."""
MATRIX_TYPES = {DType.F16: DType.F32, DType.BF16: DType.F32, DType.I8: DType.I32}
"""What it multiplies, and the type of its sums. The lanes multiply everything else."""


@packet(abi.ACCELEMU_OP_GPU_DISPATCH)
class Dispatch(NamedTuple):
    registers: int
    threads: int
    shared_bytes: int = 0


@packet(abi.ACCELEMU_OP_GPU_BARRIER)
class Barrier(NamedTuple):
    pass


@packet(abi.ACCELEMU_OP_GPU_FLOAT)
class Float(NamedTuple):
    op: int
    result: int
    a: Word
    b: Word
