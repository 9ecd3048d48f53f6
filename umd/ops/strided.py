"""Operands that are not dense: transposes, slices, broadcasts and sliding windows of one that is.

A DMA engine follows strides as it goes, so an op that takes a `Strided` needs no copy made for it.
Its kernel sees the operand as a `Planes`: a stack of matrices, from which it loads tiles.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

import attrs
import numpy as np

from accelemu.uapi.errors import InputError
from accelemu.umd.compiler import tl
from accelemu.umd.ops.call import Operand, dtype_of, shape_of

Axis: TypeAlias = tuple[int, int]
"""A size, and a stride in elements."""


@attrs.frozen(eq=False)
class Strided:
    """The methods are numpy's. Strides and the offset count elements, and none is negative."""

    base: Operand
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int = 0

    @classmethod
    def of(cls, operand: "Operand | Strided") -> "Strided":
        return operand if isinstance(operand, Strided) else cls.dense(operand, shape_of(operand))

    @classmethod
    def dense(cls, base: Operand, shape: Sequence[int]) -> "Strided":
        strides = tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))
        return cls(base, tuple(shape), strides)

    @property
    def dtype(self) -> np.dtype[Any]:
        return dtype_of(self.base)

    @property
    def axes(self) -> list[Axis]:
        return list(zip(self.shape, self.strides, strict=True))

    @property
    def contiguous(self) -> bool:
        return 0 in self.shape or [step for _, step in runs(self.axes)] in ([], [1])

    @property
    def plain(self) -> bool:
        """Whether its last two axes are a matrix that can be loaded as it is."""
        planes = Planes.of(self)
        return 0 in self.shape or (planes.loadable and planes.shape == self.shape[-2:])

    @property
    def order(self) -> list[int]:
        """Its axes as they lie in memory, the outermost first."""
        return sorted(range(len(self.shape)), key=lambda axis: -(self.strides[axis] or math.inf))

    def transpose(self, order: Sequence[int]) -> "Strided":
        axes = self.axes
        return self._with([axes[axis] for axis in order])

    def broadcast_to(self, shape: Sequence[int]) -> "Strided":
        axes = [(1, 0)] * (len(shape) - len(self.shape)) + self.axes
        if len(axes) > len(shape) or any(
            own not in (1, size) for (own, _), size in zip(axes, shape, strict=True)
        ):
            raise InputError(f"shape {self.shape} does not broadcast to {tuple(shape)}")
        pairs = zip(axes, shape, strict=True)
        return self._with([(size, step * (own > 1)) for (own, step), size in pairs])

    def narrow(self, axis: int, start: int, count: int, step: int = 1) -> "Strided":
        """`count` positions of one axis."""
        axes = self.axes
        axes[axis] = (count, self.strides[axis] * step)
        return self._with(axes, start * self.strides[axis])

    def windows(self, axis: int, count: int, step: int, size: int, dilation: int) -> "Strided":
        """`axis` becomes the positions of a window, and a new last axis its taps."""
        axes = [*self.axes, (size, self.strides[axis] * dilation)]
        axes[axis] = (count, self.strides[axis] * step)
        return self._with(axes)

    def reshape(self, shape: Sequence[int]) -> "Strided | None":
        """None if that would take a copy."""
        if 0 in shape:
            return Strided.dense(self.base, shape)
        left, axes = runs(self.axes), []
        for size in reversed(shape):
            if size == 1:
                axes.append((1, 0))
                continue
            length, step = left.pop()
            if length % size:
                return None
            axes.append((size, step))
            left += [(length // size, step * size)] * (length > size)
        return self._with(axes[::-1])

    def _with(self, axes: Sequence[Axis], shift: int = 0) -> "Strided":
        shape, strides = tuple(size for size, _ in axes), tuple(step for _, step in axes)
        return Strided(self.base, shape, strides, self.offset + shift)


def runs(axes: Sequence[Axis]) -> list[Axis]:
    """The same walk in the fewest axes."""
    merged: list[Axis] = []
    for size, step in axes:
        if size != 1:
            joins = merged and merged[-1][1] == size * step
            merged.append((merged.pop()[0] * size if joins else size, step))
    return merged


def offset_at(axes: Sequence[Axis], index: Any) -> Any:
    """Of the `index`th position of a walk."""
    offset, inner = 0, 1
    for at, (size, step) in reversed(list(enumerate(axes))):
        if step:
            offset = offset + (index // inner % size if at else index // inner) * step
        inner *= size
    return offset


class Planes(NamedTuple):
    """A constant of a kernel: where each matrix of an operand lies. One that repeats a row or a
    column has a side of 1 there, and is loaded as that alone."""

    offset: int
    outer: tuple[Axis, ...]
    shape: tuple[int, ...]
    strides: tuple[int, ...]

    @classmethod
    def of(cls, view: Strided) -> "Planes":
        last = [(n, step) if n > 1 and step else (min(n, 1), 1) for n, step in view.axes[-2:]]
        sides, strides = zip(*last, strict=True)
        return cls(view.offset, tuple(runs(view.axes[:-2])), sides, strides)

    @property
    def matrices(self) -> int:
        return math.prod(size for size, _ in self.outer)

    @property
    def loadable(self) -> bool:
        """A transfer moves runs of adjacent elements, along one axis or the other."""
        return 1 in self.strides

    def matrix(self, x: Any, index: Any, shift: Any = 0) -> Any:
        start = self.offset + offset_at(self.outer, index) + shift
        return tl.view(x, start, self.shape, self.strides)

    def load(self, x: Any, index: Any, at: Any, tile: Any, shift: Any = 0) -> Any:
        row, rows = (at[0], tile[0]) if self.shape[0] > 1 else (0, 1)
        column, columns = (at[1], tile[1]) if self.shape[1] > 1 else (0, 1)
        return tl.load(self.matrix(x, index, shift), (row, column), (rows, columns))

    def store(self, y: Any, index: Any, at: Any, tile: Any, value: Any) -> None:
        tl.store(self.matrix(y, index), at, tl.broadcast_to(value, tile).to(y.dtype))

    def tile(self, rows: int, columns: int) -> tuple[int, int]:
        """No larger than a matrix."""
        return max(min(rows, self.shape[0]), 1), max(min(columns, self.shape[1]), 1)

    def grid(self, tile: tuple[int, int]) -> Any:
        """Gives each tile a block, and returns this block's matrix and corner."""
        counts = (tl.cdiv(side, size) for side, size in zip(self.shape, tile, strict=True))
        index, i, j = tl.grid(self.matrices, *counts)
        return index, (i * tile[0], j * tile[1])


def load_all(tensors: Any, planes: Sequence[Planes], index: Any, at: Any, tile: Any) -> list[Any]:
    """A tile of each of the tensors that is there."""
    return [each.load(x, index, at, tile) for x, each in zip(tensors, planes, strict=False)]


def arrange(views: Sequence[Strided]) -> tuple[Planes, ...]:
    """For views of one shape that are walked together, the first of which is written.

    Axes are merged wherever all allow it, so most calls become one long row. A tile's columns lie
    along the result's rows, and its rows along those of an operand that is transposed.
    """
    axes: list[tuple[int, tuple[int, ...]]] = []
    for axis in views[0].order:
        size, steps = views[0].shape[axis], tuple(view.strides[axis] for view in views)
        if size != 1:
            joins = axes and axes[-1][1] == tuple(size * step for step in steps)
            axes.append((axes.pop()[0] * size if joins else size, steps))
    unit: tuple[int, tuple[int, ...]] = (1, (0,) * len(views))
    outer, last = [unit, *axes[:-1]], axes[-1] if axes else unit
    rows = max(reversed(outer), key=lambda axis: (axis[1].count(1), axis[0]))
    outer.remove(rows)

    def planes(walk: Sequence[tuple[int, tuple[int, ...]]]) -> tuple[Planes, ...]:
        return tuple(
            Planes.of(view._with([(size, steps[at]) for size, steps in walk]))
            for at, view in enumerate(views)
        )

    found = planes([*outer, rows, last])
    return found if all(each.loadable for each in found) else planes([*outer, rows, last, unit])


def bases(views: Sequence[Strided], count: int) -> tuple[Operand | None, ...]:
    """The arguments for a kernel that has `count` parameters for them."""
    if len(views) > count:
        raise InputError(f"this op takes at most {count} operands, not {len(views)}")
    return (*(view.base for view in views), *[None] * (count - len(views)))
