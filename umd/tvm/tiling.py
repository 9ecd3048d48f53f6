"""Finds the tile op in each stage: as many of its innermost loops as one command can do.

Going outwards, that ends at a loop that it shares, at the outer half of an axis that was split, and
at a third axis, unless the three make a matrix product. All other loops are kept.
"""

import itertools
import math
from collections.abc import Collection, Iterable, Mapping
from typing import NamedTuple

import attrs

from accelemu.uapi.cmd.tiles import DType
from accelemu.umd.compiler.ir.scalars import Expr, Var, binary
from accelemu.umd.compiler.lanes import formulas
from accelemu.umd.tvm.nests import (
    Apply,
    Array,
    Load,
    Loop,
    Node,
    Stage,
    Statement,
    TileOp,
    arrays_of,
    loads_in,
    variables,
)

_SUMS = {DType.F16: DType.F32, DType.BF16: DType.F32, DType.I8: DType.I32}
_LARGEST_UNSPLIT = 4096
"""Elements in a tile along axes that the schedule has left whole."""


class Reduction(NamedTuple):
    """A stage that does `target = target operator term`."""

    operator: str
    term: Node


class Product(NamedTuple):
    left: Node
    right: Node
    rows: str
    columns: str
    depth: str


def reduction_of(stage: Stage) -> Reduction | None:
    match stage.value:
        case Apply("+" | "max" | "min" as operator, (a, b)) if stage.target in (a, b):
            term = b if a == stage.target else a
            if all(load.array != stage.target.array for load in loads_in(term)):
                return Reduction(operator, term)
    return None


def product_of(stage: Stage, loops: Collection[str]) -> Product | None:
    reduction = reduction_of(stage)
    if reduction is None or reduction.operator != "+" or len(loops) != 3:
        return None
    term = _before_widening(reduction.term)
    term = reduction.term if getattr(term, "dtype", None) == DType.I8 else term  # It may wrap.
    if not (isinstance(term, Apply) and term.name == "*"):
        return None
    # The target's last axis makes the columns.
    kept = [*dict.fromkeys(n for i in stage.target.indices for n in loops if n in variables(i))]
    depth = [name for name in loops if name not in kept]
    for left, right in itertools.permutations(term.args) if len(kept) == 2 else ():
        if kept[1] not in variables(left) and kept[0] not in variables(right):
            a, b = _before_widening(left), _before_widening(right)
            if isinstance(a, Load | Apply) and isinstance(b, Load | Apply) and a.dtype == b.dtype:
                left, right = a, b
            return Product(left, right, kept[0], kept[1], depth[0])
    return None


def tiled(body: Iterable[Statement], off_chip: Collection[Array]) -> tuple[Statement, ...]:
    """With a `TileOp` for each stage. One that touches only these arrays may also be cut up."""
    result = []
    for statement in body:
        chain, inner = list[Loop](), statement
        while isinstance(inner, Loop) and len(inner.body) == 1:
            chain.append(inner)
            inner = inner.body[0]
        if isinstance(inner, Stage):
            own = _absorbed(inner, chain)
            inner = TileOp(inner, own)
            inner = _cut_up(inner) if arrays_of([inner]) <= {*off_chip} else inner
            chain = [loop for loop in chain if loop.var.name not in own and loop.extent != 1]
        elif isinstance(inner, Loop):
            inner = attrs.evolve(inner, body=tiled(inner.body, off_chip))
        for loop in reversed(chain):
            inner = attrs.evolve(loop, body=(inner,))
        result.append(inner)
    return tuple(result)


def _before_widening(node: Node) -> Node:
    """A product widens its factors by itself."""
    match node:
        case Apply("cast", [Load() | Apply() as source], wide) if _SUMS.get(source.dtype) == wide:
            return source
    return node


def _absorbed(stage: Stage, chain: list[Loop]) -> dict[str, int]:
    if any(load.array == stage.target.array and load != stage.target for load in stage.loads):
        return {}  # An element may need an earlier one.
    own: dict[str, int] = {}
    for loop in (loop for loop in reversed(chain) if loop.extent != 1):
        more = {loop.var.name: loop.extent, **own}
        split = any(len(variables(axis) & more.keys()) > 1 for axis in stage.axes)
        summed = more.keys() - variables(stage.target)
        fits = len(more) < 3 or product_of(stage, more) is not None
        if split or not fits or not loop.extent or len(summed) > bool(reduction_of(stage)):
            break
        own = more
    return own


def _cut_up(op: TileOp) -> Statement:
    """Adds loops over pieces of the axes that are whole, if a tile would be too large."""
    whole = [name for name in op.loops if Var(name) in op.stage.axes]
    sizes, kept = dict(op.loops), variables(op.stage.target)
    while _largest(sizes) > _LARGEST_UNSPLIT and (loose := [n for n in whole if sizes[n] > 16]):
        name = max(loose, key=sizes.__getitem__)
        sizes[name] = 1 << (sizes[name] - 1).bit_length() - 1
    cut = [name for name in whole if sizes[name] < op.loops[name]]
    pieces: dict[str, Expr] = {n: Var(f"{n}_piece") * sizes[n] + Var(n) for n in cut}
    stage = op.stage.substituted(pieces)
    tails = (binary("<", pieces[n], op.loops[n]) for n in cut if op.loops[n] % sizes[n])
    stage = attrs.evolve(stage, predicate=formulas.both(stage.predicate, *tails))
    result: Statement = TileOp(stage, sizes)
    cut.sort(key=lambda name: name not in kept)  # A reduction's loop goes innermost.
    for name in reversed(cut):
        result = Loop(Var(f"{name}_piece"), -(-op.loops[name] // sizes[name]), (result,))
    return result


def _largest(sizes: Mapping[str, int]) -> int:
    return math.prod(sorted(sizes.values())[-2:])
