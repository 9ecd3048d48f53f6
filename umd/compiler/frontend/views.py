"""Tensors as a kernel sees them, and the windows that its loads and stores come to.

An index outside a tensor is masked, as the edge of a tile is: it loads padding, and stores
nothing.
"""

import math
from typing import Any

import attrs

from accelemu.uapi.cmd.tiles import DType
from accelemu.umd.compiler.errors import CompileError
from accelemu.umd.compiler.frontend.builder import current
from accelemu.umd.compiler.frontend.values import Int, as_expr, same_side, wrap
from accelemu.umd.compiler.ir import scalars
from accelemu.umd.compiler.ir.nodes import INTEGERS, Window
from accelemu.umd.compiler.ir.scalars import Expr, binary, clamp


def dense_strides(sides: tuple[Expr, ...]) -> tuple[Expr, ...]:
    return tuple(math.prod(sides[axis + 1 :]) for axis in range(len(sides)))


def exprs(values: Any, what: str) -> tuple[Expr, ...]:
    listed = values if isinstance(values, tuple | list) else (values,)
    return tuple(as_expr(value, what) for value in listed)


@attrs.frozen
class View:
    name: str
    dtype: DType
    sides: tuple[Expr, ...]
    steps: tuple[Expr, ...]
    offset: Expr = 0
    inside: Expr = 1
    """Whether the indices that led to it were all within their axes."""

    @property
    def shape(self) -> tuple[Any, ...]:
        return tuple(map(wrap, self.sides))

    @property
    def strides(self) -> tuple[Any, ...]:
        """In elements."""
        return tuple(map(wrap, self.steps))

    @property
    def ndim(self) -> int:
        return len(self.sides)

    @property
    def size(self) -> Any:
        return math.prod(self.shape)

    @property
    def T(self) -> "View":
        return attrs.evolve(self, sides=self.sides[::-1], steps=self.steps[::-1])

    def reshape(self, *shape: Any) -> "View":
        sides = list(exprs(shape[0] if len(shape) == 1 else shape, "a side"))
        pairs = zip(self.sides, self.steps, dense_strides(self.sides), strict=True)
        if any(side != 1 and step != dense for side, step, dense in pairs):
            raise CompileError(f"this view of {self.name} has gaps, so it cannot be reshaped")
        size = as_expr(self.size)
        if -1 in sides:
            rest = as_expr(math.prod(wrap(side) for side in sides if side != -1))
            sides[sides.index(-1)] = size // scalars.maximum(rest, 1)
        problem = f"{self.name} cannot be reshaped to ({', '.join(map(str, sides))})"
        same_side(size, as_expr(math.prod(map(wrap, sides))), problem)
        return attrs.evolve(self, sides=tuple(sides), steps=dense_strides(tuple(sides)))

    def part(self, index: Any) -> "View":
        index = index if isinstance(index, tuple) else (index,)
        if len(index) > self.ndim:
            raise CompileError(f"{self.name} has {self.ndim} axes here, not {len(index)}")
        offset, inside, kept = self.offset, self.inside, []
        for each, side, step in zip(index, self.sides, self.steps, strict=False):
            if isinstance(each, slice):
                start, stop, stride = _range(each, side)
                kept.append((scalars.maximum(scalars.cdiv(stop - start, stride), 0), step * stride))
            else:
                start = as_expr(each, "an index")
                inside = inside * binary("<=", 0, start) * binary("<", start, side)
            offset = offset + start * step
        sides = (*(side for side, _ in kept), *self.sides[len(index) :])
        steps = (*(step for _, step in kept), *self.steps[len(index) :])
        return View(self.name, self.dtype, sides, steps, offset, inside)

    def __getitem__(self, index: Any) -> Any:
        """A smaller view; or, with every index given, an integer or a tile of one float."""
        view, builder = self.part(index), current()
        if view.ndim:
            return view
        if self.dtype not in INTEGERS:
            from accelemu.umd.compiler.language import load  # It imports this module.

            return load(view.reshape(1), 0, 1)
        var = builder.new_var("value")
        builder.emit("read", var, view._element())
        return Int(var)

    def __setitem__(self, index: Any, value: Any) -> None:
        view = self.part(index)
        if view.ndim or self.dtype not in INTEGERS:
            raise CompileError("only one integer can be assigned so; use tl.store for the rest")
        current().emit("write", view._element(), as_expr(value))

    def __iter__(self) -> Any:
        raise CompileError("a tensor cannot be iterated; loop over a range, and use tl.load")

    def _element(self) -> Window:
        builder = current()
        builder.at_level("tile")
        if self.inside != 1:
            builder.emit("check", None, self.inside, text=f"an index is outside {self.name}")
        return Window(self.name, self.offset, 1, 1, 1)

    def whole(self) -> tuple[Window, bool]:
        """As a matrix whose rows are all but the last axis, and whether that is transposed."""
        view = self if self.ndim == 2 else self.reshape(-1) if self.ndim == 0 else self
        if view.ndim > 2:
            view = view.reshape(math.prod(view.shape[:-1]), view.shape[-1])
        view, flip = view._as_matrix(column=False)._by_rows()
        if self.inside != 1:
            current().emit("check", None, self.inside, text=f"an index is outside {self.name}")
        return Window(view.name, view.offset, *view.sides, view.steps[0]), flip  # type: ignore[call-arg]

    def window(
        self, at: Any, sides: tuple[Expr, Expr], kept: tuple[Expr, Expr] | None = None
    ) -> tuple[Window, Expr, bool]:
        """What a tile covers, which of its rows that starts at, and whether it is transposed.

        `kept` is the rows and columns that a mask leaves of it.
        """
        corner = exprs(at, "a position")
        if len(corner) != self.ndim or not corner:
            raise CompileError(f"{self.name} has {self.ndim} axes, and the position {len(corner)}")
        view = self.part(tuple(map(wrap, corner[:-2])))
        if self.ndim == 1:
            if 1 not in sides:
                raise CompileError(f"{self.name} has one axis, so its tile is a row or a column")
            column = sides[1] == 1 and sides[0] != 1
            view = view._as_matrix(column=column)
            corner = (*corner, 0) if column else (0, *corner)
        view, flip = view._by_rows(sides)
        row, left = (corner[-1], corner[-2]) if flip else (corner[-2], corner[-1])
        height, width = (kept or sides)[:: -1 if flip else 1]
        text = f"a tile may start above a tensor's first row, but not left of {self.name}"
        if left != 0:
            current().emit("check", None, binary("<=", 0, left), text=text)
        top = clamp(0 - row, height)
        rows = scalars.maximum(scalars.minimum(view.sides[0] - row, height) - top, 0)
        offset = view.offset + (row + top) * view.steps[0] + left * view.steps[1]
        columns = clamp(view.sides[1] - left, width)
        return Window(self.name, offset, rows * view.inside, columns, view.steps[0]), top, flip

    def _as_matrix(self, *, column: bool) -> "View":
        if self.ndim == 2:
            return self
        view = attrs.evolve(self, sides=(*self.sides, 1), steps=(*self.steps, 1))
        return view if column else view.T

    def _by_rows(self, tile: tuple[Expr, Expr] | None = None) -> tuple["View", bool]:
        """A transfer moves runs of adjacent elements. This matrix, or its transpose, has them."""
        for axis in (1, 0):
            if 1 in (self.steps[axis], self.sides[axis], tile and tile[axis]):
                view = self if axis else self.T
                if view.sides[0] == 1:  # A single row's stride is never used, but must be legal.
                    view = attrs.evolve(view, steps=(view.sides[1], view.steps[1]))
                if view.steps[0] == 0 and view.sides[1] != 0:
                    break
                return view, not axis
        raise CompileError(f"this view of {self.name} needs a stride of 1 on one axis, and no 0")


def _range(each: slice, side: Expr) -> tuple[Expr, Expr, int]:
    step = 1 if each.step is None else each.step
    start = 0 if each.start is None else as_expr(each.start, "a slice's start")
    stop = side if each.stop is None else as_expr(each.stop, "a slice's stop")
    if (
        not isinstance(step, int)
        or step < 1
        or any(isinstance(e, int) and e < 0 for e in (start, stop))
    ):
        raise CompileError("a slice has a positive constant step, and no negative bounds")
    return clamp(start, side) if start != 0 else 0, scalars.minimum(stop, side), step
