"""Recovers strides from an address, and extents from a mask."""

from collections.abc import Iterable, Mapping, Sequence

import attrs

from accelemu.umd.compiler.ir import scalars
from accelemu.umd.compiler.ir.scalars import Binary, Expr
from accelemu.umd.compiler.lanes import formulas
from accelemu.umd.compiler.lanes.formulas import Lane
from accelemu.umd.compiler.lanes.prover import Prover


@attrs.frozen
class Box:
    """The lanes that a mask lets through, as far as they make a range on each axis."""

    starts: Mapping[Lane, Expr]
    stops: Mapping[Lane, Expr]
    gate: Expr
    """The conditions that hold for all of those lanes or for none."""
    rest: Sequence[Expr]
    """The conditions that are neither."""

    @property
    def is_corner(self) -> bool:
        return not self.rest and all(start == 0 for start in self.starts.values())

    def stop(self, lane: Lane | None) -> Expr:
        return self.stops[lane] if lane else 1


def strides_of(address: Expr, lanes: Iterable[Lane]) -> tuple[Expr, dict[Lane, int]] | None:
    """The address where these lanes are 0, and its step along each; or None if it has none."""
    wanted = set(lanes)
    varying, base = formulas.split(address, lambda term: wanted & {*formulas.lanes(term)})
    strides = {each: varying.pop(each, 0) for each in wanted}
    return None if varying else (base, strides)


def box_of(mask: Expr, lanes: Sequence[Lane], prover: Prover) -> Box:
    starts: dict[Lane, Expr] = dict.fromkeys(lanes, 0)
    stops: dict[Lane, Expr] = {each: each.size for each in lanes}
    gates, rest = [], []
    for condition in formulas.conjuncts(mask):
        own = [each for each in formulas.lanes(condition) if each in lanes]
        if not own:
            gates.append(condition)
        elif len(own) > 1 or (limits := _limits(condition, own[0])) is None:
            rest.append(condition)
        else:
            for factor, constant in limits:
                if factor > 0:
                    stop = formulas.total(formulas.terms((factor - constant) // factor))
                    stops[own[0]] = prover.minimum(stop, stops[own[0]])
                else:
                    start = scalars.cdiv(constant, -factor)
                    starts[own[0]] = prover.maximum(start, starts[own[0]])
    stops = {each: prover.maximum(stop, 0) for each, stop in stops.items()}
    return Box(starts, stops, formulas.both(*gates), rest)


def recombined(address: Expr) -> Expr:
    """With `x` for each `x // n * n + x % n`, which is a flat index taken apart and put back."""
    parts = formulas.terms(address)
    for term, factor in parts.items():
        match term:
            case Binary("%", x, int(n)) if parts.get(x // n) == factor * n:
                return recombined(address + (x - term - x // n * n) * factor)
            case Binary("%", Binary("//", x, int(m)), int(n)) if (
                parts.get(x // (m * n)) == factor * n
            ):
                return recombined(address + (x // m - term - x // (m * n) * n) * factor)
    return formulas.total(parts)


def unwrapped(address: Expr) -> tuple[Expr, list[Expr]]:
    """An address without the wrapping that keeps it in bounds, and where the two are equal.

    It knows `x % n`, `where(x < n, x, 0)` and `minimum(x, n)`.
    """
    parts, conditions = formulas.terms(address), list[Expr]()
    for term, factor in parts.items():
        match term:
            case Binary("%", x, n) if formulas.is_scalar(n):
                valid = [scalars.binary("<=", 0, x), scalars.binary("<", x, n)]
            case Binary("*", x, Binary("<" | "<=") as condition):
                valid = [condition]
            case Binary("min", x, n) | Binary("min", n, x) if formulas.is_scalar(n):
                valid = [scalars.binary("<=", x, n)]
            case _:
                continue
        if formulas.lanes(x):
            address, conditions = address + (x - term) * factor, [*conditions, *valid]
    return address, conditions


def _limits(condition: Expr, lane: Lane) -> list[tuple[int, Expr]] | None:
    """Factors and constants, such that it holds where each `factor * lane + constant <= 0`."""
    if not (isinstance(condition, Binary) and condition.op in ("<", "<=", "==")):
        return None
    linear = strides_of(condition.a - condition.b + int(condition.op == "<"), [lane])
    if linear is None or not (factor := linear[1][lane]):
        return None
    return [(factor, linear[0]), *([(-factor, 0 - linear[0])] if condition.op == "==" else [])]
