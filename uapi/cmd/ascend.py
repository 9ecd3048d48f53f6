"""Ascend's packets, memories and paths, as `accelemu_ascend.h` describes them."""

import enum
from typing import NamedTuple

from accelemu.uapi.cmd.packets import packet
from accelemu.uapi.cmd.tiles import NO_TILE, SPACE_SHIFT, Tile, Word
from accelemu.uapi.structs import abi

BLOCK = 32
"""Bytes in a data block, the unit of UB and L1."""
REPEAT = 8 * BLOCK
"""Bytes that a vector instruction handles at a time."""
FRACTAL = 16
"""The rows of a fractal."""
FRACTALS_IN_FLIGHT = 10
"""A matmul with fewer can still be writing when the next one reads its sums (ASC-18)."""

EVENT_IDS = 8
USER_EVENT_IDS = 6
CROSS_IDS = 16
USER_CROSS_IDS = 11
CROSS_MAX = 15
MUTEX_IDS = 28
MAX_ROWS = 4095
"""Of a padded copy, and of each side of a matmul."""


class Space(enum.IntEnum):
    GM = 0
    UB = abi.ACCELEMU_SPACE_UB
    L1 = abi.ACCELEMU_SPACE_L1
    L0A = abi.ACCELEMU_SPACE_L0A
    L0B = abi.ACCELEMU_SPACE_L0B
    L0C = abi.ACCELEMU_SPACE_L0C
    VREG = abi.ACCELEMU_SPACE_VREG
    SSBUF = abi.ACCELEMU_SPACE_SSBUF


UB, L1, L0A, L0B, L0C, VREG, SSBUF = (space << SPACE_SHIFT for space in Space if space)
"""The address of the first byte of each memory."""
UB1: int = abi.ACCELEMU_SPACE_UB1 << SPACE_SHIFT
"""How an AIC names the UB of its second AIV."""

ALIGNMENT: dict[int, int] = {
    Space.UB: BLOCK,
    Space.L1: BLOCK,
    Space.L0A: 512,
    Space.L0B: 512,
    Space.L0C: 1024,
}


def vreg(number: int) -> int:
    """The address of a vector register."""
    return VREG + (number << int(abi.ACCELEMU_VREG_SHIFT))


class Pipe(enum.IntEnum):
    S = abi.ACCELEMU_PIPE_S
    V = abi.ACCELEMU_PIPE_V
    M = abi.ACCELEMU_PIPE_M
    MTE1 = abi.ACCELEMU_PIPE_MTE1
    MTE2 = abi.ACCELEMU_PIPE_MTE2
    MTE3 = abi.ACCELEMU_PIPE_MTE3
    FIX = abi.ACCELEMU_PIPE_FIX
    ALL = abi.ACCELEMU_PIPE_ALL


class TaskType(enum.IntEnum):
    AIV = abi.ACCELEMU_TASK_AIV
    AIC = abi.ACCELEMU_TASK_AIC
    MIX = abi.ACCELEMU_TASK_MIX


class Split(enum.IntEnum):
    NONE = abi.ACCELEMU_SPLIT_NONE
    ROWS = abi.ACCELEMU_SPLIT_ROWS
    COLUMNS = abi.ACCELEMU_SPLIT_COLUMNS


class CrossMode(enum.IntEnum):
    ALL = abi.ACCELEMU_CROSS_ALL
    AIVS = abi.ACCELEMU_CROSS_AIVS
    CORE = abi.ACCELEMU_CROSS_CORE
    PAIR = abi.ACCELEMU_CROSS_PAIR


class Path(NamedTuple):
    """A way from one memory to another (ASC-4)."""

    on_cube: bool
    pipe: Pipe
    needs: str = ""
    """The figure of the profile's `[paths]` that must be true, if some parts lack this one."""


PATHS: dict[tuple[int, int], Path] = {
    (Space.GM, Space.UB): Path(False, Pipe.MTE2),
    (Space.UB, Space.GM): Path(False, Pipe.MTE3),
    (Space.GM, Space.L1): Path(True, Pipe.MTE2),
    (Space.GM, Space.L0A): Path(True, Pipe.MTE2, "gm_to_l0"),
    (Space.GM, Space.L0B): Path(True, Pipe.MTE2, "gm_to_l0"),
    (Space.L1, Space.GM): Path(True, Pipe.MTE3, "l1_to_gm"),
    (Space.L1, Space.L0A): Path(True, Pipe.MTE1),
    (Space.L1, Space.L0B): Path(True, Pipe.MTE1),
    (Space.L0C, Space.GM): Path(True, Pipe.FIX),
    (Space.L0C, Space.L1): Path(True, Pipe.FIX),
    (Space.L0C, Space.UB): Path(True, Pipe.FIX, "direct"),
    (Space.UB, Space.L1): Path(False, Pipe.MTE3, "direct"),
    (Space.L1, Space.UB): Path(True, Pipe.MTE1, "direct"),
}


@packet(abi.ACCELEMU_OP_ASCEND_KERNEL)
class Kernel(NamedTuple):
    task: int = TaskType.AIV
    batch: int = 0
    simt_ub_bytes: int = 0


@packet(abi.ACCELEMU_OP_ASCEND_BYPASS_L2)
class BypassL2(NamedTuple):
    address: Word
    size: Word


@packet(abi.ACCELEMU_OP_ASCEND_COPY_PAD)
class CopyPad(NamedTuple):
    """Rows of any length between GM and UB. Gaps count bytes in GM, and blocks in UB."""

    dst: Word
    src: Word
    row_bytes: Word
    rows: Word = 1
    dst_gap: Word = 0
    src_gap: Word = 0
    pad_size: int = 0
    pad_value: Word = 0
    compact: int = 0


@packet(abi.ACCELEMU_OP_ASCEND_MOVE)
class Move(NamedTuple):
    """A matrix to another memory and layout. With `src` absent, zeros."""

    dst: Tile
    src: Tile
    rows: Word
    columns: Word


@packet(abi.ACCELEMU_OP_ASCEND_FIXPIPE)
class Fixpipe(NamedTuple):
    """A matrix out of L0C, through ReLU, a scale and a cast."""

    dst: Tile
    src: Tile
    rows: Word
    columns: Word
    split: int = Split.NONE
    relu: int = 0
    slope: float = 0.0
    scale: float = 0.0
    slopes: Tile = NO_TILE


@packet(abi.ACCELEMU_OP_ASCEND_SET_FLAG)
class SetFlag(NamedTuple):
    source: int
    target: int
    id: Word


@packet(abi.ACCELEMU_OP_ASCEND_WAIT_FLAG)
class WaitFlag(NamedTuple):
    source: int
    target: int
    id: Word


@packet(abi.ACCELEMU_OP_ASCEND_PIPE_BARRIER)
class PipeBarrier(NamedTuple):
    pipe: int


@packet(abi.ACCELEMU_OP_ASCEND_CROSS_SET)
class CrossSet(NamedTuple):
    mode: int
    pipe: int
    id: Word


@packet(abi.ACCELEMU_OP_ASCEND_CROSS_WAIT)
class CrossWait(NamedTuple):
    mode: int
    pipe: int
    id: Word


@packet(abi.ACCELEMU_OP_ASCEND_LOCK)
class Lock(NamedTuple):
    pipe: int
    id: Word


@packet(abi.ACCELEMU_OP_ASCEND_UNLOCK)
class Unlock(NamedTuple):
    pipe: int
    id: Word


@packet(abi.ACCELEMU_OP_ASCEND_ATOMIC_ADD)
class AtomicAdd(NamedTuple):
    pipe: int
    address: Word
    value: Word


@packet(abi.ACCELEMU_OP_ASCEND_BEGIN_FUNCTION)
class BeginFunction(NamedTuple):
    threads: int = 0


@packet(abi.ACCELEMU_OP_ASCEND_END_FUNCTION)
class EndFunction(NamedTuple):
    pass
