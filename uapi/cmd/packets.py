"""One class for each packet, with the header's fields in the header's order."""

import enum
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias, TypeVar

from accelemu.uapi.cmd.tiles import NO_TILE, Tile, Word
from accelemu.uapi.structs import abi

Packet: TypeAlias = tuple[Any, ...]
PacketType = TypeVar("PacketType", bound=type[Packet])

OPCODES: dict[type[Packet], int] = {}
"""Filled at import, then constant."""


def packet(opcode: int) -> Callable[[PacketType], PacketType]:
    """Gives a class its opcode, here or in a family's module."""

    def register(cls: PacketType) -> PacketType:
        OPCODES[cls] = opcode
        return cls

    return register


class AluOp(enum.IntEnum):
    ADD = abi.ACCELEMU_ALU_ADD
    SUB = abi.ACCELEMU_ALU_SUB
    MUL = abi.ACCELEMU_ALU_MUL
    DIV = abi.ACCELEMU_ALU_DIV
    MOD = abi.ACCELEMU_ALU_MOD
    MIN = abi.ACCELEMU_ALU_MIN
    MAX = abi.ACCELEMU_ALU_MAX
    AND = abi.ACCELEMU_ALU_AND
    OR = abi.ACCELEMU_ALU_OR
    XOR = abi.ACCELEMU_ALU_XOR
    EQ = abi.ACCELEMU_ALU_EQ
    NE = abi.ACCELEMU_ALU_NE
    LT = abi.ACCELEMU_ALU_LT
    LE = abi.ACCELEMU_ALU_LE


class VectorOp(enum.IntEnum):
    MOVE = abi.ACCELEMU_VECTOR_MOVE
    FILL = abi.ACCELEMU_VECTOR_FILL
    ADD = abi.ACCELEMU_VECTOR_ADD
    SUB = abi.ACCELEMU_VECTOR_SUB
    MUL = abi.ACCELEMU_VECTOR_MUL
    DIV = abi.ACCELEMU_VECTOR_DIV
    MAX = abi.ACCELEMU_VECTOR_MAX
    MIN = abi.ACCELEMU_VECTOR_MIN
    EXP = abi.ACCELEMU_VECTOR_EXP
    RECIPROCAL = abi.ACCELEMU_VECTOR_RECIPROCAL
    RSQRT = abi.ACCELEMU_VECTOR_RSQRT
    ROW_MAX = abi.ACCELEMU_VECTOR_ROW_MAX
    ROW_SUM = abi.ACCELEMU_VECTOR_ROW_SUM
    ROW_MIN = abi.ACCELEMU_VECTOR_ROW_MIN
    IOTA = abi.ACCELEMU_VECTOR_IOTA
    SELECT = abi.ACCELEMU_VECTOR_SELECT
    EQ = abi.ACCELEMU_VECTOR_EQ
    NE = abi.ACCELEMU_VECTOR_NE
    LT = abi.ACCELEMU_VECTOR_LT
    LE = abi.ACCELEMU_VECTOR_LE
    GT = abi.ACCELEMU_VECTOR_GT
    GE = abi.ACCELEMU_VECTOR_GE
    ABS = abi.ACCELEMU_VECTOR_ABS
    FLOOR = abi.ACCELEMU_VECTOR_FLOOR
    RINT = abi.ACCELEMU_VECTOR_RINT
    TRUNC = abi.ACCELEMU_VECTOR_TRUNC
    FLOOR_DIV = abi.ACCELEMU_VECTOR_FLOOR_DIV
    MOD = abi.ACCELEMU_VECTOR_MOD
    SQRT = abi.ACCELEMU_VECTOR_SQRT
    LOG = abi.ACCELEMU_VECTOR_LOG
    TANH = abi.ACCELEMU_VECTOR_TANH
    ERF = abi.ACCELEMU_VECTOR_ERF
    SIN = abi.ACCELEMU_VECTOR_SIN
    COS = abi.ACCELEMU_VECTOR_COS
    POW = abi.ACCELEMU_VECTOR_POW


REDUCTIONS = frozenset({VectorOp.ROW_MAX, VectorOp.ROW_MIN, VectorOp.ROW_SUM})
SOURCELESS = frozenset({VectorOp.FILL, VectorOp.IOTA})
TRANSCENDENTAL = frozenset(
    VectorOp[name] for name in ("EXP", "LOG", "TANH", "ERF", "SIN", "COS", "POW")
)
DIVISIONS = frozenset(
    VectorOp[name] for name in ("DIV", "RECIPROCAL", "RSQRT", "SQRT", "FLOOR_DIV", "MOD")
)


class ReportKind(enum.IntEnum):
    PRINT = abi.ACCELEMU_REPORT_PRINT
    ASSERT = abi.ACCELEMU_REPORT_ASSERT
    OVERFLOW = abi.ACCELEMU_REPORT_OVERFLOW


class Engine(enum.IntEnum):
    SELF = abi.ACCELEMU_ENGINE_SELF
    DMA = abi.ACCELEMU_ENGINE_DMA
    DMA_CACHED = abi.ACCELEMU_ENGINE_DMA_CACHED
    HMX = abi.ACCELEMU_ENGINE_HMX
    PIPE = abi.ACCELEMU_ENGINE_PIPE


class PopMode(enum.IntEnum):
    WAIT = abi.ACCELEMU_POP_WAIT
    FLUSH = abi.ACCELEMU_POP_FLUSH
    ONE = abi.ACCELEMU_POP_ONE
    NOWAIT = abi.ACCELEMU_POP_NOWAIT


class Signal(enum.IntEnum):
    """Entries of the HMX queue that are not jobs."""

    NOOP = abi.ACCELEMU_HMX_NOOP
    WAKEUP = abi.ACCELEMU_HMX_WAKEUP
    SUSPEND = abi.ACCELEMU_HMX_SUSPEND
    KILL = abi.ACCELEMU_HMX_KILL


# The control stream.


@packet(abi.ACCELEMU_OP_NOP)
class Nop(NamedTuple):
    pass


@packet(abi.ACCELEMU_OP_ALU)
class Alu(NamedTuple):
    op: int
    result: int
    a: Word
    b: Word


@packet(abi.ACCELEMU_OP_LOAD)
class Load(NamedTuple):
    result: int
    address: Word
    size: int


@packet(abi.ACCELEMU_OP_STORE)
class Store(NamedTuple):
    address: Word
    value: Word
    size: int


@packet(abi.ACCELEMU_OP_LOOP)
class Loop(NamedTuple):
    index: int  # type: ignore[assignment]
    start: Word
    stop: Word
    step: Word


@packet(abi.ACCELEMU_OP_WHILE)
class While(NamedTuple):
    condition: Word


@packet(abi.ACCELEMU_OP_IF)
class If(NamedTuple):
    condition: Word


@packet(abi.ACCELEMU_OP_ELSE)
class Else(NamedTuple):
    pass


@packet(abi.ACCELEMU_OP_END)
class End(NamedTuple):
    pass


@packet(abi.ACCELEMU_OP_DELAY)
class Delay(NamedTuple):
    picoseconds: Word


@packet(abi.ACCELEMU_OP_POLL)
class Poll(NamedTuple):
    address: Word
    value: Word


@packet(abi.ACCELEMU_OP_YIELD)
class Yield(NamedTuple):
    pass


@packet(abi.ACCELEMU_OP_LABEL)
class Label(NamedTuple):
    text: str


@packet(abi.ACCELEMU_OP_REQUIRE)
class Require(NamedTuple):
    address: Word
    size: Word


@packet(abi.ACCELEMU_OP_CALL)
class Call(NamedTuple):
    op: Word
    count: int  # type: ignore[assignment]
    args: tuple[Word, ...]


@packet(abi.ACCELEMU_OP_ALLOT)
class Allot(NamedTuple):
    address: Word
    size: Word
    confines: int
    name: str


@packet(abi.ACCELEMU_OP_REPORT)
class Report(NamedTuple):
    kind: int
    log: Word
    site: Word
    tile: Tile = NO_TILE
    rows: Word = 0
    columns: Word = 0
    values: tuple[Word, ...] = ()


@packet(abi.ACCELEMU_OP_RETIRE)
class Retire(NamedTuple):
    pass


# Tile commands. In a buffer each is preceded by the two words of `struct accelemu_issue`.


@packet(abi.ACCELEMU_OP_COPY)
class Copy(NamedTuple):
    """Copy `rows` rows of `row_bytes` each. A stride of 0 means no gaps."""

    dst: Word
    src: Word
    row_bytes: Word
    rows: Word = 1
    dst_stride: Word = 0
    src_stride: Word = 0


@packet(abi.ACCELEMU_OP_GATHER)
class Gather(NamedTuple):
    """Row i of `dst` becomes row `indices[i]` of `table`. Indices are 32-bit."""

    dst: Word
    table: Word
    indices: Word
    row_bytes: Word
    rows: Word
    table_rows: Word
    dst_stride: Word = 0
    table_stride: Word = 0


@packet(abi.ACCELEMU_OP_VECTOR)
class Vector(NamedTuple):
    """`dst = op(a, b)` over a matrix. With `b` absent, `scalar` stands in for it."""

    op: int
    dst: Tile
    rows: Word
    columns: Word
    a: Tile = NO_TILE
    b: Tile = NO_TILE
    scalar: float = 0.0
    integer: Word = 0
    """Added to `scalar`, so that a register can supply it."""


@packet(abi.ACCELEMU_OP_MATMUL)
class Matmul(NamedTuple):
    """`dst = (a @ b + row_scale * c) * scale + bias`, with `a` of m x k and `b` of k x n."""

    dst: Tile
    a: Tile
    b: Tile
    m: Word
    n: Word
    k: Word
    c: Tile = NO_TILE
    row_scale: Tile = NO_TILE
    scale_bias: Tile = NO_TILE


Command: TypeAlias = Copy | Gather | Vector | Matmul
COMMANDS = (Copy, Gather, Vector, Matmul)


# Hexagon's ways to order them.


@packet(abi.ACCELEMU_OP_FORK)
class Fork(NamedTuple):
    index: int  # type: ignore[assignment]
    count: Word
    result: int


@packet(abi.ACCELEMU_OP_POP)
class Pop(NamedTuple):
    engine: int
    mode: int
    result: int


@packet(abi.ACCELEMU_OP_HMX_SIGNAL)
class HmxSignal(NamedTuple):
    signal: int
    result: int


@packet(abi.ACCELEMU_OP_CACHE_FLUSH)
class CacheFlush(NamedTuple):
    address: Word
    size: Word
