"""Turns a chain on whole tensors into loops over tiles, of the sizes that `search` finds.

It works back from the store: a tile of each value is made where it is first needed, in the
outermost loop that it depends on. A product or a reduction opens a loop along its inner axis,
unless one tile covers that. The sizes are `m` and `n` of the result, and `k` of inner axes.
"""

import contextlib
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import attrs

from accelemu.uapi.cmd.tiles import DType
from accelemu.umd.compiler.ir import scalars, walk
from accelemu.umd.compiler.ir.nodes import REDUCTIONS, For, Function, Op, Ref, Statement, Window
from accelemu.umd.compiler.ir.scalars import Expr
from accelemu.umd.compiler.manager import Context
from accelemu.umd.compiler.search import search

_FOLDS = {"row_sum": ("add", 0), "row_max": ("max", -math.inf), "row_min": ("min", math.inf)}
"""How each reduction joins two tiles' results, and the value that changes nothing."""


class _Span(NamedTuple):
    start: Expr
    size: int


_ONE = _Span(0, 1)


@attrs.define
class _Level:
    """An open loop."""

    names: set[str]
    block: list[Statement] = attrs.Factory(list)
    made: dict[tuple[str, _Span, _Span], Ref] = attrs.Factory(dict)


def tile(function: Function, context: Context) -> list[Function] | None:
    if function.level != "tensor":
        return None
    store = next((op for op in walk.ops(function.body) if op.name == "store"), None)
    if store is None:
        function.level = "tile"
        return None
    rows, columns = function.shape(store.writes[0])
    extents: dict[str, list[Expr]] = {"m": [rows], "n": [columns]}
    for op in walk.ops(function.body):
        if op.name == "dot" or op.name in REDUCTIONS:
            extent = function.shape(op.reads[0])[1]
            extents.setdefault(_axis(op, extent, columns), []).append(extent)
    limits: dict[str, Any] = {
        axis: max(sides) if all(isinstance(side, int) for side in sides) else None
        for axis, sides in extents.items()
    }
    return [search(lambda sizes: _Tiler(function, store, sizes).run(), limits, context)]


def _axis(op: Op, extent: Expr, columns: Expr) -> str:
    """A reduction along the result's own rows takes their size, so that both can share a load."""
    return "n" if op.name in REDUCTIONS and extent == columns else "k"


class _Tiler:
    def __init__(self, whole: Function, store: Op, sizes: dict[str, int]) -> None:
        self._whole, self._store, self._sizes = whole, store, sizes
        self._makers = {op.dst.name: op for op in walk.ops(whole.body) if isinstance(op.dst, Ref)}
        self._out = Function(whole.name, dict(whole.tensors), whole.scalars)
        self._levels = [_Level(set())]

    def run(self) -> Function:
        store, out = self._store, self._out
        window, source = store.dst, store.args[0]
        assert isinstance(window, Window)
        assert isinstance(source, Ref)
        # A row's statistics are made once, so its tiles then follow one another in one block.
        by_rows = window.columns != 1 and any(
            op.name in REDUCTIONS and op.args == (Ref(op.reads[0].name),)
            for op in self._makers.values()
        )
        grid = [("i", window.rows, "m"), ("j", window.columns, "n")][: 1 if by_rows else 2]
        loops, spans = [], []
        for hint, extent, axis in grid:
            size, var = self._size(axis, extent), out.new_var(hint)
            loops.append(For(var, 0, scalars.cdiv(extent, size), 1, (), parallel=True))
            spans.append(_Span(0 if loops[-1].stop == 1 else var * size, size))
        checks = [op for op in walk.ops(self._whole.body) if op.name == "check"]
        self._levels = [top := _Level({loop.var.name for loop in loops}, [*checks])]
        with contextlib.ExitStack() as stack:
            if by_rows:
                spans.append(stack.enter_context(self._along("j", window.columns, "n")))
            value = self._operand(source, *spans)
            self._emit(attrs.evolve(store, dst=_part(window, *spans), args=(value,)))
        out.body = tuple(top.block)
        for loop in reversed(loops):
            out.body = (attrs.evolve(loop, body=out.body),)
        return out

    def _size(self, axis: str, extent: Expr) -> int:
        return (
            max(min(self._sizes[axis], extent), 1) if isinstance(extent, int) else self._sizes[axis]
        )

    @contextlib.contextmanager
    def _along(self, hint: str, extent: Expr, axis: str) -> Iterator[_Span]:
        size = self._size(axis, extent)
        if size == extent:
            yield _Span(0, size)
            return
        var = self._out.new_var(hint)
        self._levels.append(level := _Level({var.name}))
        yield _Span(var, size)
        self._levels.pop()
        self._emit(For(var, 0, extent, size, tuple(level.block)))

    def _emit(self, statement: Statement) -> None:
        self._levels[-1].block.append(statement)

    def _new(self, op: Op, hint: str, dtype: DType, rows: int, columns: int) -> Ref:
        dst = self._out.new_buffer(hint, dtype, rows, columns)
        self._emit(attrs.evolve(op, dst=dst))
        return dst

    def _operand(self, ref: Ref | Window, rows: _Span, columns: _Span) -> Ref:
        """The tile of `ref` at these spans. A side of 1 stays so, and is broadcast."""
        assert isinstance(ref, Ref)
        height, width = self._whole.shape(ref)
        spans = (_ONE if height == 1 else rows, _ONE if width == 1 else columns)
        key = (ref.name, *(spans[::-1] if ref.transposed else spans))
        needs = {name for span in spans for name in scalars.variables(span.start)}
        depth = max((at for at, level in enumerate(self._levels) if level.names & needs), default=0)
        levels, made = self._levels, self._levels[depth].made
        if key not in made:
            self._levels = levels[: depth + 1]
            made[key] = self._make(self._makers[ref.name], key[1], key[2])
            self._levels = levels
        return Ref(made[key].name, ref.transposed)

    def _make(self, op: Op, rows: _Span, columns: _Span) -> Ref:
        name, dtype = op.writes[0].name, self._whole.dtype(op.writes[0])
        args: list[Any] = list(op.args)
        if op.name == "dot":
            return self._product(op, rows, columns)
        if op.name in REDUCTIONS:
            return self._reduction(op, rows)
        if op.name == "load":
            args = [_part(args[0], rows, columns)]
        elif op.name == "iota":
            args = [args[0] + columns.start]
        else:
            args = [self._operand(a, rows, columns) if isinstance(a, Ref) else a for a in args]
        return self._new(attrs.evolve(op, args=tuple(args)), name, dtype, rows.size, columns.size)

    def _product(self, op: Op, rows: _Span, columns: _Span) -> Ref:
        (a, b, *addend), dst = op.reads, op.writes[0]
        dtype, extent = self._whole.dtype(dst), self._whole.shape(a)[1]
        zero = Op("fill", None, (0,), where=op.where)
        total = self._new(zero, dst.name, dtype, rows.size, columns.size)
        with self._along("k", extent, "k") as inner:
            left = self._masked(op, a, self._operand(a, rows, inner), inner, extent, 0, axis=1)
            right = self._masked(op, b, self._operand(b, inner, columns), inner, extent, 0, axis=0)
            self._emit(attrs.evolve(op, dst=total, args=(left, right, total)))
        for ref in addend:
            add = Op("add", None, (total, self._operand(ref, rows, columns)), where=op.where)
            total = self._new(add, dst.name, dtype, rows.size, columns.size)
        return total

    def _reduction(self, op: Op, rows: _Span) -> Ref:
        source, dst, (join, neutral) = op.reads[0], op.writes[0], _FOLDS[op.name]
        extent, kind = self._whole.shape(source)[1], (self._whole.dtype(dst), rows.size, 1)
        axis = _axis(op, extent, self._whole.shape(self._store.writes[0])[1])
        looped = self._size(axis, extent) != extent
        if looped:
            total = self._new(Op("fill", None, (neutral,), where=op.where), dst.name, *kind)
        with self._along("k", extent, axis) as inner:
            values = self._operand(source, rows, inner)
            values = self._masked(op, source, values, inner, extent, neutral, axis=1)
            part = self._new(attrs.evolve(op, args=(values,)), dst.name, *kind)
            if looped:
                self._emit(Op(join, total, (total, part), where=op.where))
        return total if looped else part

    def _masked(
        self,
        op: Op,
        source: Ref | Window,
        ref: Ref,
        span: _Span,
        extent: Expr,
        neutral: float,
        axis: int,
    ) -> Ref:
        """`ref`, with `neutral` where `span` runs past `extent`."""
        maker = self._makers[source.name]
        while maker.name == "move" and self._whole.shape(maker.reads[0]) == self._whole.shape(
            maker.writes[0]
        ):
            maker = self._makers[maker.reads[0].name]
        if extent % span.size == 0 or (neutral == 0 and maker.name == "load"):
            return ref
        index = self._new(
            Op("iota", None, (span.start,), where=op.where), "index", DType.I32, 1, span.size
        )
        valid = self._new(
            Op("lt", None, (index, extent), where=op.where), "valid", DType.I8, 1, span.size
        )
        select = Op("select", None, (ref, Ref(valid.name, axis == 0), neutral), where=op.where)
        return self._new(select, "masked", self._out.dtype(ref), *self._out.shape(ref))


def _part(window: Window, rows: _Span, columns: _Span) -> Window:
    return Window(
        window.name,
        window.offset + rows.start * window.stride + columns.start,
        scalars.clamp(window.rows - rows.start, rows.size),
        scalars.clamp(window.columns - columns.start, columns.size),
        window.stride,
    )
