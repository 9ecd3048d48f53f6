"""Scalar expressions with two more kinds of leaf: a lane, and the element of a tile at some."""

import functools
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple, TypeAlias

import attrs

from accelemu.umd.compiler.errors import CompileError
from accelemu.umd.compiler.ir import scalars
from accelemu.umd.compiler.ir.scalars import Binary, Bounds, Expr, Var

Formula: TypeAlias = Expr | float
"""Arithmetic on floats is not deferred, so a float is a constant or a bare `Element`."""


@attrs.frozen(order=False)
class Lane(Var):
    """An element's index along one axis, from 0 to `size`."""

    axis: int
    size: int

    def __bool__(self) -> bool:
        """Where a lane may be None, this asks whether there is one."""
        return True


Frame: TypeAlias = tuple[Lane | None, Lane | None]
"""The lanes that a tile's rows and columns stand for. A side of 1 has none."""


class Doubt(NamedTuple):
    """From `limit` on, `lane` holds padding where the load that is `source` should have wrapped."""

    lane: Lane
    limit: Expr
    source: int


class PaddingMatters(Exception):
    """Something depends on lanes that are in doubt, so these loads must be redone in full."""

    def __init__(self, doubts: Iterable[Doubt]) -> None:
        self.sources = {doubt.source for doubt in doubts}


@attrs.frozen(order=False)
class Element(Var):
    tile: str
    frame: Frame
    bounds: Bounds
    doubts: frozenset[Doubt]


def lane(axis: int, size: int) -> Lane | None:
    return Lane(f"<lane {axis} of {size}>", axis, size) if size > 1 else None


def element(tile: str, frame: Frame, bounds: Bounds, doubts: Iterable[Doubt] = ()) -> Element:
    return Element(f"{tile}[{frame[0]}, {frame[1]}]", tile, frame, bounds, frozenset(doubts))


def sides(frame: Frame) -> tuple[int, int]:
    return frame[0].size if frame[0] else 1, frame[1].size if frame[1] else 1


@functools.lru_cache(4096)
def leaves(formula: Formula) -> tuple[Var, ...]:
    if isinstance(formula, Binary):
        return tuple(dict.fromkeys((*leaves(formula.a), *leaves(formula.b))))
    return (formula,) if isinstance(formula, Var) else ()


@functools.lru_cache(4096)
def length(formula: Formula) -> int:
    return 1 + length(formula.a) + length(formula.b) if isinstance(formula, Binary) else 1


def elements(*formulas: Formula) -> list[Element]:
    found = (leaf for each in formulas for leaf in leaves(each) if isinstance(leaf, Element))
    return list(dict.fromkeys(found))


def lanes(*formulas: Formula) -> list[Lane]:
    """Those that any of them varies along, by axis."""
    found = {leaf for each in formulas for leaf in leaves(each) if isinstance(leaf, Lane)}
    found |= {side for each in elements(*formulas) for side in each.frame if side}
    return sorted(found, key=lambda each: each.axis)


def doubts(*formulas: Formula) -> frozenset[Doubt]:
    return frozenset(doubt for each in elements(*formulas) for doubt in each.doubts)


def insist(*formulas: Formula, along: Lane | None = None) -> None:
    """All their lanes are about to matter, or all of them along one axis."""
    if found := [doubt for doubt in doubts(*formulas) if along in (None, doubt.lane)]:
        raise PaddingMatters(found)


def is_scalar(formula: Formula) -> bool:
    return not any(isinstance(leaf, Lane | Element) for leaf in leaves(formula))


def frame_of(*formulas: Formula) -> Frame:
    """One that suits them all. A single lane is a column if a tile among them is."""
    match lanes(*formulas):
        case []:
            return None, None
        case [only]:
            column = any(each.frame[0] for each in elements(*formulas))
            return (only, None) if column else (None, only)
        case [rows, columns]:
            return rows, columns
        case many:
            shape = " x ".join(str(each.size) for each in many)
            raise CompileError(f"a tile has two axes, and this needs {shape}; loop over one")


def relabel(formula: Formula, new: Mapping[Lane, Lane]) -> Formula:
    """The same value, with its axes in other places."""
    if isinstance(formula, float):
        return formula
    changes: dict[str, Expr] = {old.name: other for old, other in new.items()}
    for each in elements(formula):
        rows, columns = (side and new.get(side, side) for side in each.frame)
        moved = (doubt._replace(lane=new.get(doubt.lane, doubt.lane)) for doubt in each.doubts)
        changes[each.name] = element(each.tile, (rows, columns), each.bounds, moved)
    return scalars.substitute(formula, changes)


def terms(expr: Expr) -> dict[Expr, int]:
    """As a sum: the factor of each term that is not itself a sum, and at 1 the constant."""
    found: Counter[Expr] = Counter()

    def add(part: Expr, factor: int) -> None:
        match part:
            case int():
                found[1] += part * factor
            case Binary("+" | "-" as op, a, b):
                add(a, factor)
                add(b, factor if op == "+" else -factor)
            case Binary("*", a, int(b)):
                add(a, factor * b)
            case _:
                found[part] += factor

    add(expr, 1)
    return {term: factor for term, factor in found.items() if factor}


def total(parts: Mapping[Expr, int]) -> Expr:
    result: Expr = 0
    for term, factor in sorted(parts.items(), key=lambda part: (part[1] < 0, part[0] == 1)):
        result = result + term * factor if factor > 0 else result - term * -factor
    return result


def split(expr: Expr, wanted: Callable[[Expr], object]) -> tuple[dict[Expr, int], Expr]:
    """The terms that are wanted, and the sum of the rest."""
    parts = terms(expr)
    chosen = {term: factor for term, factor in parts.items() if wanted(term)}
    return chosen, total({term: factor for term, factor in parts.items() if term not in chosen})


def conjuncts(mask: Expr) -> list[Expr]:
    match mask:
        case Binary("&", a, b) if _is_condition(a) and _is_condition(b):
            return [*conjuncts(a), *conjuncts(b)]
    return [] if mask == 1 else [mask]


def both(*masks: Expr) -> Expr:
    kept = list(dict.fromkeys(mask for mask in masks if mask != 1))
    return 0 if 0 in kept else functools.reduce(lambda a, b: a & b, kept or [1])


def _is_condition(expr: Expr) -> bool:
    ranges = {each.name: each.bounds for each in elements(expr)}
    low, high = scalars.bounds(expr, ranges)
    return low >= 0 and high <= 1
