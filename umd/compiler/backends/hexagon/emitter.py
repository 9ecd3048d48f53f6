"""Hexagon's code: the control thread pushes transfers and products, and waits by popping.

It does vector work itself, shared among the HVX threads, with one fork for a whole run of ops where
no thread would touch another's bytes.
"""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

import attrs

from accelemu.uapi.cmd.packets import Copy
from accelemu.uapi.cmd.tiles import TILE, VTCM
from accelemu.umd.cmd.hexagon import HexagonBuilder
from accelemu.umd.cmd.values import maximum
from accelemu.umd.compiler.backends.counting import CountingEmitter
from accelemu.umd.compiler.backends.hexagon import library
from accelemu.umd.compiler.codegen import Launch
from accelemu.umd.compiler.errors import CompileError
from accelemu.umd.compiler.ir import walk
from accelemu.umd.compiler.ir.nodes import REDUCTIONS, VECTOR_OPS, Block, Function, Op, Ref
from accelemu.umd.compiler.ir.scalars import Var
from accelemu.umd.hexagon.threads import spread

if TYPE_CHECKING:
    from accelemu.umd.compiler.backends.hexagon import HexagonBackend

_ROWS_LIMIT = 1 << 16


class _Cut(NamedTuple):
    """How an op is shared among threads."""

    axis: int
    extent: int


class HexagonEmitter(CountingEmitter[HexagonBuilder]):
    def __init__(
        self,
        backend: "HexagonBackend",
        function: Function,
        launch: Launch,
        cb: HexagonBuilder | None = None,
    ) -> None:
        super().__init__(cb or HexagonBuilder(), function, backend.target, launch, backend.depths)
        self._backend = backend

    def run(self) -> None:
        self.cb.require(
            VTCM, max((self._span(name)[1] for name in self.function.buffers), default=0)
        )
        super().run()
        self.barrier("")

    def extension(self, op: Op) -> None:
        if op.name in library.OPS and self._backend.library:
            self.barrier("")
            library.emit(self, op, self._backend.library)
        else:
            super().extension(op)

    # Queues.

    def issue(self, op: Op, command: Any) -> None:
        if op.pipe == "hvx":
            self.cb.run(command)
        elif isinstance(command, Copy):
            self._transfer(command)
        else:
            self.push(op.pipe, command)

    def enqueue(self, pipe: str, command: Any) -> None:
        (self.cb.dma_push if pipe == "dma" else self.cb.hmx_push)(command)

    def pop(self, pipe: str) -> None:
        (self.cb.dma_pop if pipe == "dma" else self.cb.hmx_pop)()

    def _transfer(self, copy: Copy) -> None:
        """One that is too much for a descriptor goes row by row (DMAQ-3)."""
        cb, (dst, source, row_bytes, rows, dst_stride, source_stride) = self.cb, copy
        fits = maximum(dst_stride, source_stride) < self._backend.stride_limit
        fits &= rows < _ROWS_LIMIT
        if fits is True:
            self.push("dma", copy)
            return
        with cb.when(fits):
            self.push("dma", copy)
        with cb.otherwise(), cb.loop(rows) as row:
            self.push("dma", Copy(dst + row * dst_stride, source + row * source_stride, row_bytes))

    # Threads.

    def statements(self, block: Block) -> None:
        run: list[Op] = []
        for statement in block:
            if isinstance(statement, Op) and statement.name == "wait" and statement.pipe == "hvx":
                self.op(statement)  # It is for an earlier push, so it may come before the run.
            elif isinstance(statement, Op) and (cut := self._cut(statement)):
                if run and not (
                    cut == self._cut(run[0]) and self._independent(run, statement, cut)
                ):
                    self._fork(run)
                run.append(statement)
            else:
                self._fork(run)
                self.statement(statement)
        self._fork(run)

    def _cut(self, op: Op) -> _Cut | None:
        refs = [ref for ref in (*op.writes, *op.reads) if isinstance(ref, Ref) and not ref.part]
        if op.pipe != "hvx" or op.name not in ("dot", "copy", *VECTOR_OPS):
            return None
        if len(refs) != len(op.reads) + 1:
            return None
        rows, columns = self.function.shape(refs[0])
        unit = self._unit([op], 0)
        narrow = (
            rows < self._backend.threads * unit and columns // self._unit([op], 1) > rows // unit
        )
        return (
            _Cut(1, columns) if narrow and op.name not in ("iota", *REDUCTIONS) else _Cut(0, rows)
        )

    def _unit(self, run: list[Op], axis: int) -> int:
        names = {*walk.read(run), *walk.written(run)}
        tiled = any(self.function.buffers[name].scope != "vtcm" for name in names)
        return TILE if tiled or axis else 1

    def _operands(self, op: Op, cut: _Cut) -> Iterator[tuple[Ref, bool]]:
        """The result and then each source, and whether a thread touches only its share of it."""
        for index, ref in enumerate((*op.writes, *op.reads)):
            assert isinstance(ref, Ref)
            whole = op.name == "dot" and index == 2 - cut.axis
            yield ref, not whole and self.function.shape(ref)[cut.axis] == cut.extent

    def _independent(self, run: list[Op], op: Op, cut: _Cut) -> bool:
        """Whether no thread would touch bytes in `op` that another touches in the run."""
        for earlier in run:
            for i, (a, a_shared) in enumerate(self._operands(earlier, cut)):
                for j, (b, b_shared) in enumerate(self._operands(op, cut)):
                    (a_start, a_end), (b_start, b_end) = self._span(a.name), self._span(b.name)
                    clash = 0 in (i, j) and a_start < b_end and b_start < a_end
                    if clash and not (a == b and a_shared and b_shared):
                        return False
        return True

    def _fork(self, run: list[Op]) -> None:
        """Emit the run, and empty it."""
        if not run:
            return
        cut, backend = self._cut(run[0]), self._backend
        assert cut is not None
        work = sum(map(self._work, run))
        threads = backend.threads if work > backend.fork_bytes else 1
        unit = self._unit(run, cut.axis)
        with spread(self.cb, threads, cut.extent, cut.extent, unit) as (first, count):
            self.words |= {"<first>": first, "<count>": count}
            for op in run:
                self.statement(op if isinstance(count, int) else self._share(op, cut))
        run.clear()

    def _work(self, op: Op) -> int:
        size = max(self.target.size(self.function.buffers[r.name]) for r in (*op.reads, *op.writes))
        cheap = op.name in ("fill", "add", "sub", "mul", "max", "min", *REDUCTIONS)
        return size * (
            self.function.shape(op.reads[0])[1] if op.name == "dot" else 1 if cheap else 4
        )

    def _share(self, op: Op, cut: _Cut) -> Op:
        refs = []
        for ref, shared in self._operands(op, cut):
            part: Any = [0, 0, *self.function.buffers[ref.name].shape]
            axis = cut.axis ^ ref.transposed
            part[axis], part[2 + axis] = Var("<first>"), Var("<count>")
            refs.append(attrs.evolve(ref, part=tuple(part)) if shared else ref)
        return attrs.evolve(op, dst=refs[0], args=(*refs[1:], *op.args[len(refs) - 1 :]))

    def _span(self, name: str) -> tuple[int, int]:
        buffer = self.function.buffers[name]
        if not buffer.scope or buffer.address is None:
            raise CompileError(f"tile {name} has no scope or no address")
        return buffer.address, buffer.address + self.target.size(buffer) * (buffer.copies or 1)
