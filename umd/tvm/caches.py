"""The buffers that stay on chip: how much of each is live at once, and in which scope.

TIR declares a cache with the shape of the whole tensor. Its tile is the region that is touched in
one trip of the innermost loop around all its uses, or of one further out if values pass from trip
to trip.
"""

import itertools
import math
from typing import Any, NamedTuple

import attrs

from accelemu.uapi.errors import did_you_mean
from accelemu.umd.compiler.errors import CompileError
from accelemu.umd.compiler.ir import scalars
from accelemu.umd.compiler.ir.scalars import Binary, Expr, Scalar, Var
from accelemu.umd.compiler.lanes import formulas
from accelemu.umd.compiler.lanes.prover import Prover
from accelemu.umd.compiler.target import Target
from accelemu.umd.tvm.launches import Launch
from accelemu.umd.tvm.nests import Array, Load, TileOp, variables

_UNPLACED = ("global", "local", "shared", "shared.dyn", "warp")
_VECTOR = ("local.UB", "global.vtcm")
_ASCEND = ("local.L1", "local.L0A", "local.L0B", "local.L0C")


@attrs.frozen
class Region:
    origin: tuple[Expr, ...]
    extents: tuple[int, ...]
    writers: tuple[TileOp, ...]
    pieces: int
    """How many times the first of them runs to fill it."""

    @property
    def axes(self) -> list[int]:
        """Those along which it has more than one element."""
        return [axis for axis, extent in enumerate(self.extents) if extent > 1]


class _Use(NamedTuple):
    load: Load
    op: TileOp
    loops: dict[str, int]
    """The extents of those around it."""


def region_of(array: Array, launch: Launch) -> Region:
    uses = [
        _Use(load, op, {loop.var.name: loop.extent for loop in loops})
        for op, loops in launch.stages()
        for load in (op.stage.target, *op.stage.loads)
        if load.array == array
    ]
    writes = [use for use in uses if use.load is use.op.stage.target]
    around = [name for name in uses[0].loops if all(name in use.loops for use in uses)]
    while not _is_self_contained(uses, writes, {*around}):
        if len(around) == len(launch.grid):
            raise CompileError(f"a block reads elements of {array.name} that it has not computed")
        around.pop()
    spans = [
        _cover(uses, axis, {*around}) or _whole(uses, axis) for axis in range(len(array.shape))
    ]
    return Region(
        tuple(start for start, _ in spans),
        tuple(extent for _, extent in spans),
        tuple({id(use.op): use.op for use in writes}.values()),
        math.prod(trips for name, trips in writes[0].loops.items() if name not in around),
    )


def scope_of(array: Array, target: Target) -> str:
    """Empty if the compiler is to choose. Without Ascend's memories, the scratchpad stands in."""
    if array.scope in _ASCEND:
        own = array.scope.removeprefix("local.").lower()
        return own if own in target.scopes else target.vector.scope if own == "l1" else ""
    if array.scope not in (*_UNPLACED, *_VECTOR):
        hint = did_you_mean(array.scope, (*_VECTOR, *_ASCEND, *_UNPLACED))
        raise CompileError(f"there is no scope '{array.scope}'; {hint}")
    return target.vector.scope if array.scope in _VECTOR else ""


def _is_self_contained(uses: list[_Use], writes: list[_Use], fixed: set[str]) -> bool:
    """Whether a trip of those loops reads nothing that an earlier trip left."""
    for use in writes:
        conditions = formulas.conjuncts(use.op.stage.predicate)
        gaps = (each for each in conditions if variables(each) & fixed and not _is_edge(use, each))
        if variables(use.op.stage.first) & fixed or next(gaps, None) is not None:
            return False
    for axis, side in enumerate(uses[0].load.array.shape):
        if _cover(uses, axis, fixed):
            written = {at for use in writes for at in _offsets(use, axis, fixed)}
            read = (at for use in uses for at in _offsets(use, axis, fixed))
            if any(at not in written and 0 <= at < side for at in read):
                return False
    return True


def _is_edge(use: _Use, condition: Expr) -> bool:
    """Whether it leaves out only elements that are outside the buffer."""
    prover, edges = Prover(), list[Expr]()
    for index, side in zip(use.load.indices, use.load.array.shape, strict=True):
        edges += [index >= 0, index < side] if isinstance(index, Scalar) else []
    if any(_spelling(edge) == _spelling(condition) for edge in edges):
        return True
    for name, trips in (use.loops | dict(use.op.loops)).items():
        prover.count(Var(name), trips)
    related = (edge for edge in edges if variables(edge) & variables(condition))
    with prover.assuming(formulas.both(*related)):
        return prover.within(condition, 1, 1)


def _spelling(condition: Expr) -> object:
    """The same for two inequalities that differ only in the order of their terms."""
    if isinstance(condition, Binary) and condition.op in ("<", "<="):
        return formulas.terms(condition.a - condition.b + int(condition.op == "<"))
    return condition


def _offsets(use: _Use, axis: int, fixed: set[str]) -> set[int]:
    """What the other loops add to an index, where they pass the conditions on themselves alone."""
    index: Any = use.load.indices[axis]
    moving = formulas.split(index, lambda term: term != 1 and variables(term) <= fixed)[1]
    names, trips = sorted(variables(moving)), use.loops | dict(use.op.loops)
    conditions = [c for c in formulas.conjuncts(use.op.stage.predicate) if variables(c) <= {*names}]
    cases = (
        dict(zip(names, each, strict=True))
        for each in itertools.product(*(range(trips[n]) for n in names))
    )
    return {
        scalars.evaluate(moving, at)
        for at in cases
        if all(scalars.evaluate(c, at) for c in conditions)
    }


def _cover(uses: list[_Use], axis: int, fixed: set[str]) -> tuple[Expr, int] | None:
    """Where they start on an axis and how far they go, if those loops move them all alike."""
    starts, ends = [], list[float]()
    for use in uses:
        if not isinstance(index := use.load.indices[axis], int | Scalar):
            return None
        start, moving = formulas.split(index, lambda term: term != 1 and variables(term) <= fixed)
        if variables(moving) & fixed:
            return None
        trips = use.loops | dict(use.op.loops)
        starts.append(start)
        ends += scalars.bounds(moving, {name: (0, n - 1) for name, n in trips.items()})
    if any(start != starts[0] for start in starts):
        return None
    return formulas.total(starts[0]) + int(min(ends)), int(max(ends) - min(ends)) + 1


def _whole(uses: list[_Use], axis: int) -> tuple[Expr, int]:
    """With room for a last tile that overhangs it."""
    side, cover = uses[0].load.array.shape[axis], _cover(uses, axis, set())
    return 0, max(side, cover[1]) if cover and cover[0] == 0 else side
