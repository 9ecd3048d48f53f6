"""What a task's function is handed, and the record that calling it leaves.

Python runs the function to record it, as with the command builder. The record names buffers by
their order of first use, not by address, so that instances that do the same thing compare equal and
can share one loop on a core.
"""

import contextlib
from collections.abc import Iterator, Sequence
from typing import NamedTuple, TypeAlias

import attrs

from accelemu.uapi.cmd import tiles
from accelemu.uapi.cmd.packets import REDUCTIONS, SOURCELESS, Matmul, Vector, VectorOp
from accelemu.uapi.cmd.tiles import NO_TILE, DType, Tile
from accelemu.uapi.errors import InputError, did_you_mean
from accelemu.uapi.probe import Line, user_line
from accelemu.umd.xdna.dataflow.data import Fifo, Index, Layout, Matrix, Shape, Stream

_OPS = {op.name.lower(): op for op in VectorOp if op not in SOURCELESS}


class Port(NamedTuple):
    """One end of a stream or a layout."""

    source: Layout | Fifo
    puts: bool


class Hold(NamedTuple):
    """Steps done while holding one element of the port in `slot`."""

    slot: int
    steps: "tuple[Step, ...]"


class Repeat(NamedTuple):
    times: int
    steps: "tuple[Step, ...]"


class Work(NamedTuple):
    command: Matmul | Vector
    """Each operand's address is the number of a slot."""
    line: Line | None


Step: TypeAlias = Hold | Repeat | Work


class Record(NamedTuple):
    steps: tuple[Step, ...]
    slots: tuple[Port | Matrix, ...]
    """Its ports, and the types of its local buffers."""
    counts: dict[Port, int]
    """How many elements pass through each port."""


@attrs.define(eq=False)
class Buffer:
    """A matrix in a core's memory."""

    matrix: Matrix
    slot: int
    live: bool = True

    @property
    def shape(self) -> Shape:
        return self.matrix.shape


class Core:
    """Records one instance of a task."""

    def __init__(self, grid: Index, index: Index) -> None:
        self.grid = grid
        self.used_index = False
        self._index = index
        self._steps: list[Step] = []
        self._slots: list[Port | Matrix] = []
        self._counts: dict[Port, int] = {}
        self._held: set[Port] = set()
        self._buffers: list[Buffer] = []
        self._times = 1

    @property
    def index(self) -> Index:
        """This instance's place in the grid. A task that never asks is recorded only once."""
        self.used_index = True
        return self._index

    def record(self) -> Record:
        return Record(tuple(self._steps), tuple(self._slots), self._counts)

    def get(self, source: Layout | Stream | Fifo) -> contextlib.AbstractContextManager[Buffer]:
        """Wait for the next element, and give its room back at the end of the block."""
        return self._hold(source, puts=False)

    def put(self, target: Layout | Stream | Fifo) -> contextlib.AbstractContextManager[Buffer]:
        """Wait for room for an element, and send it at the end of the block."""
        return self._hold(target, puts=True)

    def local(self, shape: int | Sequence[int], dtype: str) -> Buffer:
        """Working memory. It starts as garbage."""
        matrix = Matrix.of("a local buffer", shape, dtype)
        self._slots.append(matrix)
        return self._buffer(matrix, len(self._slots) - 1)

    @contextlib.contextmanager
    def loop(self, times: int) -> Iterator[None]:
        """Repeat the block on the device. Python's own `for` unrolls instead."""
        if not isinstance(times, int) or times < 0:
            raise InputError(f"a loop needs a whole number of trips, not {times!r}")
        outer, self._times = self._times, self._times * times
        with self._nested() as steps:
            yield
        self._times = outer
        self._steps.append(Repeat(times, tuple(steps)))

    def matmul(self, dst: Buffer, a: Buffer, b: Buffer, *, add: Buffer | None = None) -> None:
        """`dst = a @ b + add`, rounded or saturated to the type of `dst`."""
        (m, k), n = a.shape, b.shape[1]
        if a.matrix.dtype != b.matrix.dtype or a.matrix.dtype not in (DType.I8, DType.BF16):
            raise InputError("a core multiplies int8 by int8, or bf16 by bf16")
        addend = NO_TILE if add is None else self._operand(add, (m, n), broadcast=True)
        operands = self._operand(dst, (m, n)), self._operand(a, (m, k)), self._operand(b, (k, n))
        self._add(Matmul(*operands, m, n, k, addend))

    def fill(self, dst: Buffer, value: float) -> None:
        tile = self._operand(dst, dst.shape)
        self._add(Vector(VectorOp.FILL, tile, *dst.shape, scalar=float(value)))

    def apply(self, op: str, dst: Buffer, a: Buffer, b: Buffer | float = 0.0) -> None:
        """`dst = op(a, b)`, for a vector operation such as "add" or "row_sum".

        An operand may be a single row or column, which is broadcast, and `b` may be a number.
        """
        if op not in _OPS:
            raise InputError(f"unknown operation {op!r}; {did_you_mean(str(op), _OPS)}")
        reduces = _OPS[op] in REDUCTIONS
        shape = a.shape if reduces else dst.shape
        result = self._operand(dst, (shape[0], 1) if reduces else shape)
        first = self._operand(a, shape, broadcast=True)
        if isinstance(b, Buffer):
            second, scalar = self._operand(b, shape, broadcast=True), 0.0
        else:
            second, scalar = NO_TILE, float(b)
        self._add(Vector(_OPS[op], result, *shape, first, second, scalar))

    @contextlib.contextmanager
    def _hold(self, source: Layout | Stream | Fifo, *, puts: bool) -> Iterator[Buffer]:
        if isinstance(source, Stream):
            source = source[self.index if source.grid else ()]
        if not isinstance(source, Layout | Fifo):
            raise InputError(f"expected a stream or a tensor's layout, not {type(source).__name__}")
        port = Port(source, puts)
        if port in self._held:
            raise InputError(f"an element of {source} is already held; move it to a local buffer")
        if port not in self._counts:
            self._slots.append(port)
        self._counts[port] = self._counts.get(port, 0) + self._times
        matrix = source.cut(self.grid).tile if isinstance(source, Layout) else source.stream.matrix
        buffer = self._buffer(matrix, self._slots.index(port))
        self._held.add(port)
        with self._nested() as steps:
            yield buffer
        self._held.remove(port)
        buffer.live = False
        self._steps.append(Hold(buffer.slot, tuple(steps)))

    @contextlib.contextmanager
    def _nested(self) -> Iterator[list[Step]]:
        outer, self._steps = self._steps, []
        yield self._steps
        self._steps = outer

    def _add(self, command: Matmul | Vector) -> None:
        self._steps.append(Work(command, user_line()))

    def _buffer(self, matrix: Matrix, slot: int) -> Buffer:
        self._buffers.append(Buffer(matrix, slot))
        return self._buffers[-1]

    def _operand(self, buffer: Buffer, shape: Shape, *, broadcast: bool = False) -> Tile:
        if buffer not in self._buffers or not buffer.live:
            raise InputError("a buffer is used outside the task or the `with` block that holds it")
        matrix = buffer.matrix
        if matrix.shape == shape:
            layout = tiles.Layout.COLUMN_MAJOR if matrix.column_major else tiles.Layout.ROW_MAJOR
        elif broadcast and matrix.shape == (1, shape[1]):
            layout = tiles.Layout.PER_COLUMN
        elif broadcast and matrix.shape == (shape[0], 1):
            layout = tiles.Layout.PER_ROW
        else:
            raise InputError(f"an operand has shape {matrix.shape} where {shape} is needed")
        return Tile(buffer.slot, matrix.dtype, layout)
