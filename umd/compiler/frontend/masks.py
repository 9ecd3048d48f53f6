"""Finds the masks that a transfer can apply by itself.

A DMA engine has no mask: it moves a rectangle. But the usual mask, `start + arange(n) < limit` on
either axis or both, keeps just such a rectangle at the tile's top left, and so costs nothing.
"""

from typing import Any

from accelemu.umd.compiler.frontend.values import Tile, as_expr, is_integer, truth
from accelemu.umd.compiler.ir import scalars
from accelemu.umd.compiler.ir.scalars import Expr, clamp

Sides = tuple[Expr, Expr]


def corner(mask: Any, sides: Sides) -> Sides | None:
    """The rows and columns that `mask` keeps of a tile, or None if it may keep some other shape."""
    if not isinstance(mask, Tile):
        return sides if mask is None else (sides[0] * truth(mask), sides[1])
    match mask.origin:
        case ("transpose", source):
            kept = corner(source, sides[::-1])
            return kept and kept[::-1]
        case ("min", a, b) if isinstance(b, Tile) or _is_flag(b):
            first, second = corner(a, sides), corner(b, sides)
            if first and second:
                return scalars.minimum(first[0], second[0]), scalars.minimum(first[1], second[1])
        case ("lt" | "le" as comparison, indices, limit) if is_integer(limit):
            if (start := _start(indices)) is None:
                return None
            count = as_expr(limit) - start + int(comparison == "le")
            if mask.sides == (1, 1):
                return sides[0] * clamp(count, 1), sides[1]
            if mask.sides[0] == 1:
                return sides[0], clamp(count, sides[1])
            return clamp(count, sides[0]), sides[1]
    return None


def _is_flag(value: Any) -> bool:
    return is_integer(value) and scalars.bounds(as_expr(value), {}) in ((0, 0), (0, 1), (1, 1))


def _start(tile: Tile) -> Expr | None:
    """The first element of a row or a column that counts up by one."""
    match tile.origin:
        case ("arange", start):
            return as_expr(start)
        case ("transpose", source):
            return _start(source)
        case ("add" | "sub" as name, source, step) if is_integer(step):
            if (start := _start(source)) is not None:
                return start + as_expr(step if name == "add" else -step)
    return None
