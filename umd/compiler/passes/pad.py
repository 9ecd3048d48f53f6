"""Turns masked loads and stores, and gathers, into fills and plain transfers.

A partial tile is filled whole before its valid corner is loaded, so a matrix unit never multiplies
stale padding (B4). A single column is stored without gaps; where rows must be aligned, one that is
strided in its tensor passes through a wider buffer.
"""

import attrs

from accelemu.umd.compiler.ir import scalars, walk
from accelemu.umd.compiler.ir.nodes import Block, For, Function, If, Op, Ref, Statement, Window
from accelemu.umd.compiler.ir.scalars import Expr, binary
from accelemu.umd.compiler.manager import Context
from accelemu.umd.compiler.target import Scope, Target


def pad(function: Function, context: Context) -> None:
    _lower(function, _Padder(function, context.target, always=False))


def pad_every_tile(function: Function, context: Context) -> None:
    _lower(function, _Padder(function, context.target, always=True))


def _lower(function: Function, padder: "_Padder") -> None:
    lowerings = {"load": padder.load, "store": padder.store, "gather": padder.gather}
    function.body = walk.rewrite_ops(
        function.body, lambda op: lowerings[op.name](op) if op.name in lowerings else (op,)
    )


@attrs.frozen
class _Padder:
    function: Function
    target: Target
    always: bool

    def load(self, op: Op) -> Block:
        dst, (window, *rest) = op.dst, op.args
        assert isinstance(dst, Ref)
        assert isinstance(window, Window)
        top: Expr = rest[0] if rest else 0  # type: ignore[assignment]
        rows, columns = self.function.shape(dst)
        partial = binary("|", binary("<", window.rows, rows), binary("<", window.columns, columns))
        if self.always and self._scope(dst).fill_pipe:
            partial = 1
        into = self._wider(dst, one_run=(top, window.stride, window.columns) == (0, 1, 1)) or dst
        fill = self._fill(into, op.attributes.get("pad", 0), op)
        others = {key: value for key, value in op.attributes.items() if key != "pad"}
        transfer = attrs.evolve(
            op, dst=self._corner(into, top, window), args=(window,), attributes=others
        )
        narrow = () if into is dst else (self._move(dst, _column(into, rows), op),)
        return (*_when(partial, fill), *_when(_any(window), transfer), *narrow)

    def store(self, op: Op) -> Block:
        window, source = op.dst, op.reads[0]
        assert isinstance(window, Window)
        assert isinstance(source, Ref)
        widen: Block = ()
        if wide := self._wider(source, one_run=window.stride == window.columns == 1):
            widen = (self._move(_column(wide, self.function.shape(source)[0]), source, op),)
        transfer = attrs.evolve(op, args=(self._corner(wide or source, 0, window),))
        return (*widen, *_when(_any(window), transfer))

    def gather(self, op: Op) -> Block:
        dst, (table, indices) = op.dst, op.args
        assert isinstance(dst, Ref)
        assert isinstance(table, Window)
        assert isinstance(indices, Window)
        at, index = self.function.new_var("at"), self.function.new_var("index")
        row = Window(
            table.name, table.offset + index * table.stride, 1, table.columns, table.stride
        )
        into = self._wider(dst, one_run=False) or dst
        one = Window(indices.name, indices.offset + at * indices.stride, 1, 1, 1)
        inside, text = (index >= 0) & (index < table.rows), f"an index is outside {table.name}"
        load = Op("load", self._corner(into, at, row), (row,), {"disjoint": 1}, op.pipe, op.where)
        body = (
            Op("read", index, (one,), where=op.where),
            Op("check", None, (inside,), {"text": text}, self.target.vector.pipe, op.where),
            *_when(_any(row), load),
        )
        rows = self.function.shape(dst)[0]
        narrow = () if into is dst else (self._move(dst, _column(into, rows), op),)
        return (self._fill(into, 0, op), For(at, 0, indices.rows, 1, body), *narrow)

    def _scope(self, ref: Ref) -> Scope:
        return self.target.scopes[self.function.buffers[ref.name].scope]

    def _fill(self, ref: Ref, value: float, op: Op) -> Op:
        return Op("fill", ref, (value,), {"padding": 1}, self._scope(ref).fill_pipe, op.where)

    def _move(self, dst: Ref, source: Ref, op: Op) -> Op:
        return Op("move", dst, (source,), pipe=self.target.vector.pipe, where=op.where)

    def _corner(self, ref: Ref, top: Expr, window: Window) -> Ref:
        if top == 0 and self.function.shape(ref) == (window.rows, window.columns):
            return ref
        row, column = ref.part[:2] if ref.part else (0, 0)
        return attrs.evolve(ref, part=(row + top, column, window.rows, window.columns))

    def _wider(self, ref: Ref, *, one_run: bool) -> Ref | None:
        """`one_run` says that the transfer is of adjacent elements, from the tile's first row."""
        buffer = self.function.buffers[ref.name]
        if one_run or not self._scope(ref).misaligns(buffer):
            return None
        rows = self.function.shape(ref)[0]
        return self.function.new_buffer(f"{ref.name}_rows", buffer.dtype, rows, 2, buffer.scope)


def _column(ref: Ref, rows: int) -> Ref:
    return attrs.evolve(ref, part=(0, 0, rows, 1))


def _any(window: Window) -> Expr:
    return binary("<", 0, window.rows * window.columns)


def _when(condition: Expr, statement: Statement) -> Block:
    condition = scalars.simplify(condition, {})
    if isinstance(condition, int):
        return (statement,) if condition else ()
    return (If(condition, (statement,)),)
