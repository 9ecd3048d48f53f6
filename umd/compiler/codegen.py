"""From the last level of the IR to packets, through a command builder.

All that does not depend on the family is here: control flow, scalars, addresses, and the command
that an op stands for. A back end says how a command is issued and what a flag is.
"""

import contextlib
from collections.abc import Callable
from typing import Any, Generic, TypeVar

import attrs

from accelemu.uapi.cmd import packets
from accelemu.uapi.cmd.packets import Copy, Matmul, ReportKind, Vector, VectorOp
from accelemu.uapi.cmd.tiles import ITEM_BYTES, NO_TILE, Layout, Tile, Word
from accelemu.umd.cmd import values
from accelemu.umd.cmd.builder import CommandBuilder
from accelemu.umd.compiler.errors import CompileError
from accelemu.umd.compiler.ir import walk
from accelemu.umd.compiler.ir.nodes import (
    REDUCTIONS,
    REPORT_OPS,
    VECTOR_OPS,
    Assign,
    Block,
    For,
    Function,
    If,
    Op,
    Ref,
    Statement,
    While,
    Window,
)
from accelemu.umd.compiler.ir.scalars import BLOCK, BLOCKS, OPERATORS, Binary, Expr, Var
from accelemu.umd.compiler.target import Target

WORKSPACE, LOG = "<workspace>", "<log>"
"""The launch arguments that the runtime adds."""

_OPERATORS: dict[str, Callable[[Word, Word], Word]] = OPERATORS | {
    "min": values.minimum,
    "max": values.maximum,
}
_REPORTS = {
    "print": ReportKind.PRINT,
    "check": ReportKind.ASSERT,
    "overflow": ReportKind.OVERFLOW,
}
Builder = TypeVar("Builder", bound=CommandBuilder)


@attrs.frozen
class Launch:
    """What a function's code and the runtime that launches it agree on."""

    arguments: tuple[str, ...]
    """If there are more than a launch takes, the last slot points to a table of the rest."""
    workspace: int
    """Bytes for each physical block."""
    sites: list[Op]
    """The report ops of the whole program, by the numbers that their records carry."""
    slots: int

    @classmethod
    def of(cls, function: Function, target: Target, sites: list[Op]) -> "Launch":
        body = function.body
        used = {*walk.read(body), *walk.written(body), *walk.scalars_read(body)}
        arguments = [name for name in (*function.tensors, *function.scalars) if name in used]
        workspace = max(
            (
                (buffer.address or 0) + target.size(buffer) * (buffer.copies or 1)
                for buffer in function.buffers.values()
                if buffer.scope and target.scopes[buffer.scope].memory.base is None
            ),
            default=0,
        )
        arguments += [WORKSPACE] * bool(workspace)
        arguments += [LOG] * any(op.name in REPORT_OPS for op in walk.ops(body))
        return cls(tuple(arguments), workspace, sites, target.argument_slots)

    @property
    def direct(self) -> int:
        """How many of the arguments have a slot of their own."""
        return len(self.arguments) if len(self.arguments) <= self.slots else self.slots - 1


class Emitter(Generic[Builder]):
    """With a `core`, it leaves out the ops of other cores' pipes."""

    def __init__(
        self,
        cb: Builder,
        function: Function,
        target: Target,
        launch: Launch,
        core: str | None = None,
    ) -> None:
        self.cb, self.function, self.target = cb, function, target
        self.launch, self.core = launch, core
        self.words: dict[str, Word] = {BLOCK.name: cb.block, BLOCKS.name: cb.blocks}
        """What holds each scalar, and each tensor's address."""

    def run(self) -> None:
        cb, direct = self.cb, self.launch.direct
        for index, name in enumerate(self.launch.arguments):
            in_table = index >= direct
            self.words[name] = (
                self.load(cb.arg(direct) + 8 * (index - direct), 8) if in_table else cb.arg(index)
            )
        if self.launch.workspace:
            self.words[WORKSPACE] = cb.let(self.words[WORKSPACE] + cb.block * self.launch.workspace)
        self.block(self.function.body)

    # What a back end provides.

    def issue(self, op: Op, command: Any) -> None:
        raise NotImplementedError

    def set_flag(self, source: str, target: str, flag: Expr) -> None:
        """`self.word(flag)` is its number."""
        raise NotImplementedError

    def wait_flag(self, source: str, target: str, flag: Expr) -> None:
        raise NotImplementedError

    def barrier(self, pipe: str) -> None:
        """With no pipe, wait until every pipe of this core is idle."""
        raise NotImplementedError

    def load(self, address: Word, size: int) -> Word:
        """A scalar from global memory."""
        return self.cb.load(address, size)

    def store(self, address: Word, value: Word, size: int) -> None:
        self.cb.store(address, value, size)

    def extension(self, op: Op) -> None:
        raise CompileError(f"{self.target.name} cannot run '{op.name}' at this level", op.where)

    # Statements.

    def block(self, block: Block) -> None:
        outer, self.words = self.words, dict(self.words)
        self.statements(block)
        self.words = outer

    def statements(self, block: Block) -> None:
        for statement in block:
            self.statement(statement)

    def statement(self, statement: Statement) -> None:
        cb = self.cb
        match statement:
            case Op(pipe=pipe):
                if not pipe or self.core in (None, self.target.pipes[pipe].core):
                    with self.blame(statement):
                        self.op(statement)
            case Assign(var, value):
                self._assign(var, self.word(value))
            case For(var, start, stop, step, body):
                with cb.loop(self.word(start), self.word(stop), self.word(step)) as index:
                    outer, self.words = self.words, self.words | {var.name: index}
                    self.statements(body)
                    self.words = outer
            case While(condition, body):
                with cb.repeat_while(self.word(condition)):
                    self.block(body)
            case If(condition, body, orelse):
                with cb.when(self.word(condition)):
                    self.block(body)
                if orelse:
                    with cb.otherwise():
                        self.block(orelse)

    def blame(self, op: Op) -> contextlib.AbstractContextManager[None]:
        """Have the checker name the kernel's line for what the block emits."""
        path, _, line = op.where.rpartition(":")
        return self.cb.source(path, int(line)) if path else contextlib.nullcontext()

    def op(self, op: Op) -> None:
        first: Any = op.args[0] if op.args else None
        match op.name:
            case "set":
                self.set_flag(op.pipe, op.attributes["to"], first)
            case "wait":
                self.wait_flag(op.attributes["source"], op.pipe, first)
            case "barrier":
                self.barrier(op.pipe)
            case "read" if isinstance(op.dst, Var):
                self._read(op.dst, first)
            case "write" if isinstance(op.dst, Window):
                size = ITEM_BYTES[self.function.dtype(op.dst)]
                self.store(self.tile(op.dst).address, self.word(first), size)
            case name if name in REPORT_OPS:
                self._report(op)
            case name if op.pipe and name in ("load", "store", "copy", "dot", *VECTOR_OPS):
                self.issue(op, self.command(op))
            case _:
                self.extension(op)

    # Operands and commands.

    def word(self, expr: Expr) -> Word:
        if isinstance(expr, Binary):
            a, b = self.word(expr.a), self.word(expr.b)
            if isinstance(a, int) and isinstance(b, int):  # Only a division by zero is left so.
                a = self.cb.variable(a)
            return _OPERATORS[expr.op](a, b)
        return self.words[expr.name] if isinstance(expr, Var) else expr

    def shape(self, operand: Ref | Window) -> tuple[Word, Word]:
        rows, columns = self.function.shape(operand)
        return self.word(rows), self.word(columns)

    def tile(self, operand: Ref | Window) -> Tile:
        if isinstance(operand, Window):
            dtype = self.function.dtype(operand)
            offset, stride = (e * ITEM_BYTES[dtype] for e in (operand.offset, operand.stride))
            address = self.words[operand.name] + self.word(offset)
            return Tile(address, dtype, Layout.ROW_MAJOR, self.word(stride))
        buffer = self.function.buffers[operand.name]
        if not buffer.scope or buffer.address is None:
            raise CompileError(f"tile {buffer.name} has no scope or no address")
        scope = self.target.scopes[buffer.scope]
        base = self.words[WORKSPACE] if scope.memory.base is None else scope.memory.base
        address = base + self.word(operand.slot * scope.size(buffer) + buffer.address)
        tile = scope.tile(buffer)._replace(address=address)
        if operand.part:
            tile = tile.at(self.word(operand.part[0]), self.word(operand.part[1]))
        if operand.transposed:
            if scope.transposed is None:
                raise CompileError(f"tile {buffer.name} cannot be transposed in {buffer.scope}")
            tile = tile._replace(layout=scope.transposed)
        return tile

    def command(self, op: Op) -> Any:
        assert isinstance(op.dst, Ref | Window)
        dst, (rows, columns) = self.tile(op.dst), self.shape(op.dst)
        sources = [self.tile(operand) for operand in op.reads]
        if op.name == "dot":
            a, b, c = [*sources, NO_TILE][:3]
            return Matmul(dst, a, b, rows, columns, self.shape(op.reads[0])[1], c)
        if op.name in ("load", "store", "copy"):
            return _transfer(dst, sources[0], rows, columns)
        if self.target.matrix and op.pipe == self.target.matrix.pipe:  # It can only clear.
            return Matmul(dst, NO_TILE, NO_TILE, rows, columns, 0)
        if op.name in REDUCTIONS:
            rows, columns = self.shape(op.reads[0])
        else:
            shape = self.function.shape(op.dst)
            for index, operand in enumerate(op.reads):
                if (own := self.function.shape(operand)) != shape:
                    layout = Layout.PER_COLUMN if own[0] != shape[0] else Layout.PER_ROW
                    sources[index] = sources[index]._replace(layout=layout, stride=0)
        a, b = [*sources, NO_TILE, NO_TILE][:2]
        number: Any = 0 if isinstance(op.args[-1], Ref) else op.args[-1]
        known = isinstance(number, int | float)
        scalar, integer = (float(number), 0) if known else (0.0, self.word(number))
        return Vector(VectorOp[op.name.upper()], dst, rows, columns, a, b, scalar, integer)

    def _assign(self, var: Var, value: Word) -> None:
        if var.name in self.words:
            self.cb.assign(self.words[var.name], value)
        else:
            self.words[var.name] = self.cb.variable(value)

    def _read(self, var: Var, window: Window) -> None:
        dtype = self.function.dtype(window)
        value = self.load(self.tile(window).address, ITEM_BYTES[dtype])
        self._assign(var, value & 0xFF if dtype.name == "U8" else value)

    def _report(self, op: Op) -> None:
        numbers: list[Any] = [arg for arg in op.args if not isinstance(arg, Ref)]
        matrix = [x for ref in op.reads for x in (self.tile(ref), *self.shape(ref))]
        tile, rows, columns = matrix or (NO_TILE, 0, 0)
        site, words = len(self.launch.sites), tuple(map(self.word, numbers))
        self.launch.sites.append(op)
        report = packets.Report(
            _REPORTS[op.name], self.words[LOG], site, tile, rows, columns, words
        )
        self.cb.emit(report)


def _transfer(dst: Tile, source: Tile, rows: Word, columns: Word) -> Copy | Vector:
    if dst.dtype != source.dtype or not dst.layout == source.layout == Layout.ROW_MAJOR:
        return Vector(VectorOp.MOVE, dst, rows, columns, source)
    row_bytes = columns * ITEM_BYTES[dst.dtype]
    sizes = (row_bytes, dst.stride, source.stride)
    if all(isinstance(size, int) for size in sizes) and len(set(sizes)) == 1:
        return Copy(dst.address, source.address, rows * row_bytes)
    return Copy(dst.address, source.address, row_bytes, rows, dst.stride, source.stride)
