"""The kernel: every AIC works through its share of the cube list, and every AIV of the vector list.

Worker w of N takes entries w, w + N and so on, and nothing is stolen. Events are counters in GM,
raised by atomic adds and polled, so a waiting task holds up its worker.
"""

import contextlib
from collections.abc import Iterator
from typing import Any, NamedTuple

from accelemu.uapi.cmd.ascend import L0A, L0B, L0C, L1, UB, Fixpipe, Move, Pipe, TaskType
from accelemu.uapi.cmd.packets import Copy, Matmul, Vector, VectorOp
from accelemu.uapi.cmd.tiles import DType, Layout, Tile, Word
from accelemu.umd.cmd.ascend import AscendBuilder
from accelemu.umd.cmd.values import minimum
from accelemu.umd.ops.moe.plan import CUBE_COLUMNS, CUBE_ROWS, VECTOR_ROWS, Layer, Stage, Task

_DEPTH = 64
"""The K of one Mmad."""
_CHUNK = 512
"""The columns that a vector task holds at a time."""
_FREE = ((Pipe.MTE1, Pipe.MTE2), (Pipe.M, Pipe.MTE1))
"""The events that hand a cube's double buffers back (ASC-26)."""


class Operands(NamedTuple):
    """The launch arguments, which the cube list and the vector list follow."""

    x: Any
    w_up: Any
    w_down: Any
    out: Any
    sorted: Any
    wide: Any
    gated: Any
    results: Any
    tokens: Any
    slots: Any
    gates: Any
    events: Any


def build_workers(layer: Layer, l0a_layout: Layout) -> AscendBuilder:
    cb = _Workers(layer, l0a_layout)
    lists = len(Operands._fields)
    with cb.on_cube():
        cb.cube_worker(cb.arg(lists))
    with cb.on_vector():
        cb.vector_worker(cb.arg(lists + 1))
    return cb


class _Workers(AscendBuilder):
    def __init__(self, layer: Layer, l0a_layout: Layout) -> None:
        super().__init__(TaskType.MIX, batch=True)  # Tasks wait for other cores: all must be there.
        self._at = Operands(*map(self.arg, range(len(Operands._fields))))
        self._hidden, self._intermediate = layer.hidden, layer.intermediate
        self._top_k: int = layer.choices.shape[1]
        self._l0a_layout = l0a_layout

    @contextlib.contextmanager
    def _tasks(self, table: Word, worker: Word, workers: Word, last: Pipe) -> Iterator[Task]:
        """Repeats the block for each of this worker's tasks, whose work ends on pipe `last`."""
        words = len(Task._fields)
        with self.loop(worker + 1, self.load(table) + 1, workers) as entry:
            task = Task(*(self.load(table + (entry * words + at) * 4) for at in range(words)))  # type: ignore[arg-type]
            with self.when(task.threshold):
                self.poll(self._at.events + task.wait * 4, task.threshold)
            yield task
            self.atomic_add(last, self._at.events + task.trigger * 4)

    @contextlib.contextmanager
    def _stage(self, task: Task, stage: Stage) -> Iterator[None]:
        with self.when(task.stage == stage.value):
            self.label(stage.name.lower())
            yield

    def _hand_over(self, source: Pipe, target: Pipe, event: Word = 0) -> None:
        self.set_flag(source, target, event)
        self.wait_flag(source, target, event)

    # The cube.

    def cube_worker(self, table: Word) -> None:
        at, hidden, intermediate = self._at, self._hidden, self._intermediate
        a_bytes, b_bytes = CUBE_ROWS * _DEPTH * 2, _DEPTH * CUBE_COLUMNS * 2
        self._rings = [
            (self.init_buffer(memory, 2 * size, name), size)
            for memory, size, name in (
                (L1, a_bytes, "rows"),
                (L1, b_bytes, "weights"),
                (L0A, a_bytes, "rows"),
                (L0B, b_bytes, "weights"),
            )
        ]
        self._sums = self.init_buffer(L0C, CUBE_ROWS * CUBE_COLUMNS * 4, "sums")
        self._slot = self.variable()
        free = [(*pipes, slot) for pipes in _FREE for slot in (0, 1)] + [(Pipe.FIX, Pipe.M, 0)]
        for event in free:
            self.set_flag(*event)
        with self._tasks(table, self.block, self.blocks, Pipe.FIX) as task:
            with self._stage(task, Stage.UP):
                self._multiply(task, at.sorted, at.w_up, at.wide, hidden, 2 * intermediate)
            with self._stage(task, Stage.DOWN):
                self._multiply(task, at.gated, at.w_down, at.results, intermediate, hidden)
        for event in free:
            self.wait_flag(*event)

    def _multiply(self, task: Task, a: Word, b: Word, c: Word, k: int, n: int) -> None:
        """One tile of `c = a @ b[expert]`, with L1 and L0 double-buffered."""
        rows, slot = task.rows, self._slot
        columns = self.let(minimum(n - task.column, CUBE_COLUMNS))
        left = Tile(self.let(a + task.row * k * 2), DType.F16, stride=k * 2)
        right = Tile(self.let(b + (task.expert * k * n + task.column) * 2), DType.F16, stride=n * 2)
        sums = Tile(self._sums, DType.F32, Layout.NZ16)
        layouts = (Layout.NZ, Layout.NZ, self._l0a_layout, Layout.ZN)
        a1, b1, a0, b0 = (
            Tile(slot * size + address, DType.F16, layout)
            for (address, size), layout in zip(self._rings, layouts, strict=True)
        )
        self.wait_flag(Pipe.FIX, Pipe.M)
        with self.loop(0, k, _DEPTH) as start:
            depth = self.let(minimum(k - start, _DEPTH))
            self.wait_flag(Pipe.MTE1, Pipe.MTE2, slot)
            self.post(Move(a1, left.at(column=start), rows, depth))
            self.post(Move(b1, right.at(row=start), depth, columns))
            self._hand_over(Pipe.MTE2, Pipe.MTE1, slot)
            self.wait_flag(Pipe.M, Pipe.MTE1, slot)
            self.post(Move(a0, a1, rows, depth))
            self.post(Move(b0, b1, depth, columns))
            self.set_flag(Pipe.MTE1, Pipe.MTE2, slot)
            self._hand_over(Pipe.MTE1, Pipe.M, slot)
            with self.when(start):
                self.pipe_barrier(Pipe.M)
                self.post(Matmul(sums, a0, b0, rows, columns, depth, sums))
            with self.otherwise():
                self.post(Matmul(sums, a0, b0, rows, columns, depth))
            self.set_flag(Pipe.M, Pipe.MTE1, slot)
            self.assign(slot, slot ^ 1)
        self._hand_over(Pipe.M, Pipe.FIX)
        target = Tile(c + (task.row * n + task.column) * 2, DType.F16, stride=n * 2)
        self.post(Fixpipe(target, sums, rows, columns))
        self.set_flag(Pipe.FIX, Pipe.M)

    # The vector cores.

    def vector_worker(self, table: Word) -> None:
        def tile(name: str, dtype: DType, size: int) -> Tile:
            return Tile(self.init_buffer(UB, VECTOR_ROWS * _CHUNK * size, name), dtype)

        self._first, self._second = tile("first", DType.F16, 2), tile("second", DType.F16, 2)
        self._term, self._total = tile("term", DType.F32, 4), tile("total", DType.F32, 4)
        gates = self.init_buffer(UB, VECTOR_ROWS * 4, "gates")
        self._gates = Tile(gates, DType.F32, Layout.PER_ROW)
        with self._tasks(table, self.block * 2 + self.subblock, self.blocks * 2, Pipe.MTE3) as task:
            with self._stage(task, Stage.DISPATCH):
                self._dispatch(task)
            with self._stage(task, Stage.SWIGLU):
                self._swiglu(task)
            with self._stage(task, Stage.COMBINE):
                self._combine(task)

    @contextlib.contextmanager
    def _chunks(self, task: Task, out: Word, width: int, last: Pipe) -> Iterator[tuple[Word, Word]]:
        """Gives each chunk's first column and length. Pipe `last` leaves its result in `_first`."""
        with self.loop(0, width, _CHUNK) as column:
            columns = self.let(minimum(width - column, _CHUNK))
            yield column, columns
            self._hand_over(last, Pipe.MTE3)
            target = out + (task.row * width + column) * 2
            self.post(Copy(target, self._first.address, columns * 2, task.rows, width * 2))
            self._hand_over(Pipe.MTE3, Pipe.MTE2)

    def _gather(self, task: Task, table: Word, indices: Word, pitch: int, columns: Word) -> None:
        """Rows of `table` into `_first`. The task's indices are `pitch` words apart."""
        with self.loop(task.rows) as row:
            index = self.load(indices + (task.row + row) * pitch * 4)
            target = self._first.address + row * columns * 2
            self.post(Copy(target, table + index * self._hidden * 2, columns * 2))

    def _dispatch(self, task: Task) -> None:
        at = self._at
        with self._chunks(task, at.sorted, self._hidden, Pipe.MTE2) as (column, columns):
            self._gather(task, at.x + column * 2, at.tokens, 1, columns)

    def _swiglu(self, task: Task) -> None:
        gate, value, term, width = self._first, self._second, self._term, self._intermediate
        with self._chunks(task, self._at.gated, width, Pipe.V) as (column, columns):
            for half, tile in enumerate((gate, value)):
                source = self._at.wide + ((task.row * 2 + half) * width + column) * 2
                self.post(Copy(tile.address, source, columns * 2, task.rows, 0, width * 4))
            self._hand_over(Pipe.MTE2, Pipe.V)
            shape = task.rows, columns
            self.post(Vector(VectorOp.MUL, term, *shape, gate, scalar=-1))
            self.post(Vector(VectorOp.EXP, term, *shape, term))
            self.post(Vector(VectorOp.ADD, term, *shape, term, scalar=1))
            self.post(Vector(VectorOp.DIV, term, *shape, gate, term))
            self.post(Vector(VectorOp.MUL, gate, *shape, term, value))

    def _combine(self, task: Task) -> None:
        at, top_k, total = self._at, self._top_k, self._total
        with self._chunks(task, at.out, self._hidden, Pipe.V) as (column, columns):
            shape = task.rows, columns
            self.post(Vector(VectorOp.FILL, total, *shape))
            with self.loop(top_k) as rank:
                gates = at.gates + (task.row * top_k + rank * VECTOR_ROWS) * 4
                self.post(Copy(self._gates.address, gates, VECTOR_ROWS * 4))
                self._gather(task, at.results + column * 2, at.slots + rank * 4, top_k, columns)
                self._hand_over(Pipe.MTE2, Pipe.V)
                self.post(Vector(VectorOp.MUL, self._term, *shape, self._first, self._gates))
                self._hand_over(Pipe.V, Pipe.MTE2)
                self.post(Vector(VectorOp.ADD, total, *shape, total, self._term))
            self.post(Vector(VectorOp.MOVE, self._first, *shape, total))
