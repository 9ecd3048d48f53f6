"""Records the tile ops, loops and branches that formulas come to."""

import contextlib
import math
from collections import ChainMap
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import attrs
import numpy as np

from accelemu.uapi.cmd.tiles import ITEM_BYTES, NUMPY_TYPES, DType
from accelemu.umd.compiler import language as tl
from accelemu.umd.compiler.errors import CompileError
from accelemu.umd.compiler.frontend import values
from accelemu.umd.compiler.frontend.builder import Builder
from accelemu.umd.compiler.frontend.values import Tile, make
from accelemu.umd.compiler.ir import scalars, walk
from accelemu.umd.compiler.ir.nodes import (
    INTEGERS,
    Assign,
    For,
    Function,
    If,
    Ref,
    Statement,
    Tensor,
    Window,
)
from accelemu.umd.compiler.ir.scalars import Binary, Bounds, Expr, Var
from accelemu.umd.compiler.lanes import formulas
from accelemu.umd.compiler.lanes.formulas import Doubt, Element, Formula, Frame, Lane
from accelemu.umd.compiler.lanes.prover import Prover
from accelemu.umd.compiler.passes.simplify import remove_dead_code

_LINE_BYTES = 512
"""No two blocks' scratch shares a cache line."""
_ARITHMETIC = {"+": "add", "-": "sub", "*": "mul", "//": "floor_div", "%": "mod"}
_OTHERS = {"==": "eq", "!=": "ne", "<": "lt", "<=": "le", "min": "min", "max": "max"}
_LOGICAL = {"&": "min", "|": "max", "^": "ne"}


def range_of(dtype: DType) -> Bounds:
    if dtype not in INTEGERS:
        return scalars.ANY
    limits = np.iinfo(NUMPY_TYPES[dtype])
    return int(limits.min), int(limits.max)


@attrs.frozen
class Scratch:
    """A block's own part of a temporary tensor. Elements change places by passing through one."""

    name: str
    offset: Expr

    def window(self, rows: Expr, columns: Expr, at: Expr = 0, stride: Expr | None = None) -> Window:
        stride = columns if stride is None else stride
        return Window(self.name, self.offset + at, rows, columns, stride)


class Recorder:
    def __init__(self, function: Function) -> None:
        self.function, self.builder, self.prover = function, Builder(function, None), Prover()
        self._block: Expr = 0
        self._blocks = 1
        self._made: ChainMap[tuple[Formula, Frame, DType], Any] = ChainMap()
        """The tiles that formulas have already become, on every way to this point."""

    def finish(self) -> Function:
        function = self.builder.finish()
        remove_dead_code(function)
        used = walk.read(function.body) + walk.written(function.body)
        tensors = function.tensors.items()
        function.tensors = {n: each for n, each in tensors if n in used or not each.temporary}
        return function

    # Control.

    def grid_axis(self, name: str | Var, extent: int) -> Var:
        """One more parallel loop around everything."""
        self.prover.count(var := self._variable(name), extent)
        self.builder.grid.append((var, extent))
        self._block, self._blocks = self._block * extent + var, self._blocks * extent
        return var

    @contextlib.contextmanager
    def nested(self, block: list[Statement], assuming: Expr = 1) -> Iterator[None]:
        outer, self._made = self._made, self._made.new_child()
        with self.builder.nested(block), self.prover.assuming(assuming):
            yield
        self._made = outer

    @contextlib.contextmanager
    def loop(self, name: str | Var, stop: Expr, start: Expr = 0, step: Expr = 1) -> Iterator[Var]:
        """Over this variable, or over a new one with such a name."""
        var, body = self._variable(name), list[Statement]()
        with self.nested(body), self.prover.inside_loop(var, start, stop, step):
            yield var
        self.builder.block.append(For(var, start, stop, step, tuple(body)))

    @contextlib.contextmanager
    def when(self, condition: Expr) -> Iterator[None]:
        with self.nested(body := list[Statement](), condition):
            yield
        if condition != 0:
            self.builder.block += body if condition == 1 else [If(condition, tuple(body))]

    def let(self, hint: str, value: Expr) -> Expr:
        if not isinstance(value, Binary):
            return value
        self.prover.define(var := self.function.new_var(hint), value)
        self.builder.block.append(Assign(var, value))
        return var

    def check(self, condition: Expr, text: str) -> None:
        if formulas.is_scalar(condition):
            if not self.prover.within(condition, 1, 1):
                self.builder.emit("check", None, condition, text=text)
        else:
            formulas.insist(condition)
            self.builder.emit("check", None, self.tile(condition).ref, text=text)

    def forget(self) -> None:
        """A tile has changed in place, so what was made from it no longer holds."""
        for made in self._made.maps:
            made.clear()

    def _variable(self, name: str | Var) -> Var:
        return name if isinstance(name, Var) else self.function.new_var(name)

    # From formulas to tiles, and back.

    def operand(self, formula: Formula, frame: Frame, dtype: DType = DType.I32) -> Any:
        """A number, or a tile that broadcasts to `frame`. Integers are computed in `dtype`."""
        if isinstance(formula, float):
            return formula
        if formulas.is_scalar(formula):
            return values.wrap(formula)
        if isinstance(formula, Element):
            rows, columns = formula.frame
            turned = bool((rows and rows == frame[1]) or (columns and columns == frame[0]))
            return Tile(Ref(formula.tile, turned))
        if (key := (formula, frame, dtype)) not in self._made:
            self._made[key] = self._compute(formula, frame, dtype)
        return self._made[key]

    def tile(
        self, formula: Formula, frame: Frame | None = None, dtype: DType | None = None
    ) -> Tile:
        """With the whole of the frame's shape."""
        frame = frame or formulas.frame_of(formula)
        value, sides = self.operand(formula, frame), formulas.sides(frame)
        if not isinstance(value, Tile):
            dtype = dtype or (DType.F32 if isinstance(value, float) else DType.I32)
            return make("fill", dtype, sides, values.number(value))
        result: Tile = tl.broadcast_to(value if dtype is None else value.to(dtype), sides)
        return result

    def element(
        self, tile: Tile, frame: Frame, doubts: Iterable[Doubt] = (), bounds: Bounds | None = None
    ) -> Element:
        rows, columns = (side if n > 1 else None for side, n in zip(frame, tile.sides, strict=True))
        own = (columns, rows) if tile.ref.transposed else (rows, columns)
        return formulas.element(tile.ref.name, own, bounds or range_of(tile.dtype), doubts)

    def apply(
        self, function: Callable[..., Any], *operands: Formula, bounds: Bounds | None = None
    ) -> Element:
        """An elementwise `function` of tiles and numbers. At least one that it gets is a tile."""
        frame = formulas.frame_of(*operands)
        given = [self.operand(each, frame) for each in operands]
        if not any(isinstance(each, Tile) for each in given):
            given[0] = values.as_tile(given[0])
        return self.element(function(*given), frame, formulas.doubts(*operands), bounds)

    def select(self, mask: Expr, chosen: Formula, other: Formula, dtype: DType) -> Formula:
        if isinstance(mask, int):
            return chosen if mask else other
        if not isinstance(chosen, float) and not isinstance(other, float) and dtype in INTEGERS:
            return other + (chosen - other) * mask
        return self.apply(lambda *each: tl.where(*each).to(dtype), mask, chosen, other)

    def _compute(self, expr: Expr, frame: Frame, dtype: DType) -> Any:
        match expr:
            case Lane():
                return self._indices(expr, 0, frame, dtype)
            case Binary("+", Lane() as each, start) | Binary("+", start, Lane() as each) if (
                formulas.is_scalar(start)
            ):
                return self._indices(each, start, frame, dtype)
        assert isinstance(expr, Binary)
        a, b = (self.operand(side, frame, dtype) for side in (expr.a, expr.b))
        if expr.op in _LOGICAL:
            if not all(self.prover.within(side, 0, 1) for side in (expr.a, expr.b)):
                raise CompileError(f"the vector unit has `{expr.op}` for masks, but not for bits")
            return values.apply(_LOGICAL[expr.op], a, b)
        if expr.op not in scalars.COMPARISONS:
            a, b = (side.to(dtype) if isinstance(side, Tile) else side for side in (a, b))
        return values.apply((_ARITHMETIC | _OTHERS)[expr.op], a, b)

    def _indices(self, lane: Lane, start: Expr, frame: Frame, dtype: DType) -> Tile:
        row = make("iota", dtype, (1, lane.size), start)
        return row.T if lane == frame[0] else row

    # Through global memory.

    def scratch(self, dtype: DType, size: int) -> Scratch:
        size += -size % (_LINE_BYTES // ITEM_BYTES[dtype])
        name = self.function.fresh("scratch")
        self.function.tensors[name] = Tensor(name, dtype, (max(self._blocks, 1), size), True)
        return Scratch(name, self._block * size)

    def spill(self, tile: Tile) -> Scratch:
        """With its rows one after another."""
        scratch = self.scratch(tile.dtype, math.prod(tile.sides))
        self.builder.emit("store", scratch.window(*tile.sides), tile.ref)
        return scratch

    def fetch(self, window: Window, sides: tuple[int, int], pad: float = 0) -> Tile:
        padding = {"pad": pad} if pad or math.copysign(1, pad) < 0 else {}
        return make("load", self.function.dtype(window), sides, window, **padding)

    def read(self, name: str, offset: Expr, bounds: Bounds | None = None) -> Var:
        var = self.builder.new_var("value")
        self.prover.bound(var, bounds or range_of(self.function.tensors[name].dtype))
        self.builder.emit("read", var, Window(name, offset, 1, 1, 1))
        return var

    def scalar(self, expr: Expr) -> Expr:
        """With each tile of one element in it read by the control stream."""
        changes: dict[str, Expr] = {}
        for each in formulas.elements(expr):
            if each.frame == (None, None):
                scratch = self.spill(self.tile(each))
                changes[each.name] = self.read(scratch.name, scratch.offset, each.bounds)
        return scalars.substitute(expr, changes)
