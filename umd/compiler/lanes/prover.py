"""What is known of the integers in a launch: which masks are full, and which indices never wrap.

Intervals alone cannot follow a grouped ordering of blocks. But a program is made for its arguments,
so most integers depend only on the block and on loops' trips, and every case can simply be tried.
"""

import contextlib
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from accelemu.umd.compiler.ir import scalars
from accelemu.umd.compiler.ir.scalars import Binary, Bounds, Expr, Var, binary
from accelemu.umd.compiler.lanes import formulas
from accelemu.umd.compiler.lanes.formulas import Element, Lane

_MOST_CASES = 1 << 20
_ON_ARRAYS = scalars.OPERATORS | {"min": np.minimum, "max": np.maximum}


class Prover:
    def __init__(self) -> None:
        self._ranges: dict[str, Bounds] = {}
        self._counts: dict[str, int] = {}
        """Variables that take each value from 0 up to this."""
        self._definitions: dict[str, Expr] = {}
        self._facts: tuple[Expr, ...] = ()
        self._known: dict[tuple[Expr, tuple[Expr, ...]], Bounds] = {}

    # Learning.

    def count(self, var: Var, values: int) -> None:
        self._counts[var.name], self._ranges[var.name] = max(values, 1), (0, max(values - 1, 0))

    def bound(self, var: Var, bounds: Bounds) -> None:
        self._ranges[var.name] = bounds

    def define(self, var: Var, value: Expr) -> None:
        self._definitions[var.name], self._ranges[var.name] = value, self.bounds(value)

    @contextlib.contextmanager
    def assuming(self, condition: Expr) -> Iterator[None]:
        before, self._facts = self._facts, (*self._facts, condition)
        yield
        self._facts = before

    @contextlib.contextmanager
    def inside_loop(self, var: Var, start: Expr, stop: Expr, step: Expr) -> Iterator[None]:
        """`step` is positive."""
        trips, trip = scalars.cdiv(stop - start, step), Var(f"<trip of {var}>")
        if self._roots(trips) is not None and math.isfinite(most := self.bounds(trips)[1]):
            self.count(trip, int(most))
            self.define(var, start + trip * step)
        else:
            self.bound(var, (self.bounds(start)[0], self.bounds(stop)[1] - 1))
        with self.assuming(binary("<", var, stop)):
            yield

    # Asking.

    def bounds(self, expr: Expr) -> Bounds:
        if isinstance(expr, int):
            return expr, expr
        if (key := (expr, self._facts)) not in self._known:
            simple, rest = formulas.split(
                expr, lambda term: isinstance(term, Lane) or self._roots(term) is None
            )
            (a, b), (c, d) = self._interval(formulas.total(simple)), self._try_all(rest)
            self._known[key] = (a + c, b + d)
        return self._known[key]

    def within(self, expr: Expr, low: float, high: float) -> bool:
        least, greatest = self.bounds(expr)
        return low <= least and greatest <= high

    def at_most(self, a: Expr, b: Expr) -> bool:
        return self.bounds(a - b)[1] <= 0

    def is_exact(self, expr: Expr) -> bool:
        """Whether nothing that is read from memory goes into it."""
        return self._roots(expr) is not None

    # Building, without what is known not to matter.

    def compare(self, op: str, a: Expr, b: Expr) -> Expr:
        decided = scalars.simplify(binary(op, Var("gap"), 0), {"gap": self.bounds(a - b)})
        return decided if isinstance(decided, int) else binary(op, a, b)

    def minimum(self, a: Expr, b: Expr) -> Expr:
        return b if self.at_most(b, a) else a if self.at_most(a, b) else scalars.minimum(a, b)

    def maximum(self, a: Expr, b: Expr) -> Expr:
        return b if self.at_most(a, b) else a if self.at_most(b, a) else scalars.maximum(a, b)

    def divide(self, a: Expr, b: Expr) -> tuple[Expr, Expr]:
        """As `divmod`. Lanes that never cross a multiple of `b` stay outside the division."""
        if isinstance(a, int) and b == 0:
            return Binary("//", a, b), Binary("%", a, b)  # It may never be reached.
        if isinstance(b, int) and b > 0 and not isinstance(a, int):
            match a:  # One spelling for each digit of a flat index.
                case Binary("%", x, int(n)) if n > b and n % b == 0 and formulas.lanes(x):
                    return x // b % (n // b), x % b
                case Binary("//", x, int(n)) if n > 0 and formulas.lanes(x):
                    return x // (n * b), a % b
            parts = formulas.terms(a)
            whole = formulas.total({t: f // b for t, f in parts.items() if not f % b})
            rest = formulas.total({t: f for t, f in parts.items() if f % b})
            if self.within(rest, 0, b - 1):
                return whole, rest
            varying, base = formulas.split(rest, formulas.lanes)
            low, high = self.bounds(offset := formulas.total(varying))
            if varying and low >= 0 and self.bounds(base % b)[1] + high < b:
                return whole + base // b, base % b + offset
        return binary("//", a, b), binary("%", a, b)

    def divide_as_c(self, a: Expr, b: Expr) -> tuple[Expr, Expr]:
        """`divide`, with the quotient rounded towards zero."""
        quotient, remainder = self.divide(a, b)
        unlike = self.compare("!=", self.compare("<", a, 0), self.compare("<", b, 0))
        late = unlike * binary("!=", remainder, 0)
        return quotient + late, remainder - late * b

    def _interval(self, expr: Expr) -> Bounds:
        ranges = {}
        for leaf in formulas.leaves(expr):
            if isinstance(leaf, Lane):
                ranges[leaf.name] = (0.0, leaf.size - 1.0)
            elif isinstance(leaf, Element):
                ranges[leaf.name] = leaf.bounds
            elif leaf.name in self._ranges:
                ranges[leaf.name] = self._ranges[leaf.name]
        return scalars.bounds(expr, ranges)

    def _roots(self, expr: Expr) -> dict[str, int] | None:
        """The counted variables that decide it, or None if others do."""
        found: dict[str, int] = {}
        for leaf in formulas.leaves(expr):
            if isinstance(leaf, Lane):
                found[leaf.name] = leaf.size
            elif leaf.name in self._counts:
                found[leaf.name] = self._counts[leaf.name]
            else:
                value = self._definitions.get(leaf.name)
                if value is None or (roots := self._roots(value)) is None:
                    return None
                found |= roots
        return found

    def _try_all(self, expr: Expr) -> Bounds:
        roots, facts = self._roots(expr), []
        if not roots or math.prod(roots.values()) > _MOST_CASES:
            return self._interval(expr)
        for fact in reversed(self._facts):
            more = self._roots(fact) or {}
            if more.keys() & roots.keys() and math.prod((roots | more).values()) <= _MOST_CASES:
                roots |= more
                facts.append(fact)
        axes = np.ix_(*map(np.arange, roots.values()))
        cases: dict[Expr, Any] = dict(zip(map(Var, roots), axes, strict=True))

        def evaluate(part: Expr) -> Any:
            if isinstance(part, Var):
                var = Var(part.name)
                return cases[var] if var in cases else evaluate(self._definitions[var.name])
            if isinstance(part, Binary) and part not in cases:
                result = _ON_ARRAYS[part.op](evaluate(part.a), evaluate(part.b))
                cases[part] = result.astype(np.int64, copy=False)
            return cases[part] if isinstance(part, Binary) else np.int64(part)  # type: ignore[arg-type]

        with np.errstate(all="ignore"):
            values, *holds = np.broadcast_arrays(*map(evaluate, (expr, *facts)))
        reached = values[np.all(holds, axis=0)] if holds else values
        return (int(reached.min()), int(reached.max())) if reached.size else self._interval(expr)
