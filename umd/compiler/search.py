"""The search for tile sizes: the least off-chip traffic that fits the scratchpads.

Each size is doubled in turn while that helps, and then traded against another. Whether a choice
fits is not estimated: the remaining passes are run on it, so padding, alignment and copies all
count. The cost is worked out from the loops' bounds, and so takes no longer for a larger problem.
"""

import bisect
import functools
import itertools
import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from typing import TypeAlias

import attrs

from accelemu.uapi.cmd.tiles import ITEM_BYTES
from accelemu.umd.compiler.errors import DoesNotFitError
from accelemu.umd.compiler.ir import scalars, walk
from accelemu.umd.compiler.ir.nodes import Assign, Block, For, Function, Module, Op, Window
from accelemu.umd.compiler.manager import Context, run_passes
from accelemu.umd.compiler.target import Target

Sizes: TypeAlias = tuple[int, ...]
_UNSEARCHED = 64
"""Every size when the pass is switched off, if that fits."""
_TYPICAL = 1024
"""Stands for a size that the launch will give, and that is still unknown or 0."""
_LARGEST = 1 << 20


def search(
    build: Callable[[dict[str, int]], Function], limits: Mapping[str, int | None], context: Context
) -> Function:
    """`build` of the best sizes. `limits` has each one's name, and the most that makes sense."""
    free = [name for name in limits if name not in context.tiles]
    given = {name: size for name, size in context.tiles.items() if name in limits}
    caps = [max(_LARGEST if (most := limits[name]) is None else most, 1) for name in free]
    target = context.target

    @functools.cache
    def built(sizes: Sizes) -> Function:
        chosen = given | dict(zip(free, sizes, strict=True))
        function = build(chosen)
        function.tiles = {**function.tiles, **chosen}
        return function

    costs: dict[Sizes, float] = {}

    def cost(sizes: Sizes) -> float:
        if sizes not in costs:
            costs[sizes] = estimate(built(sizes), target, context.sizes)
        return costs[sizes]

    @functools.cache
    def fits(sizes: Sizes) -> bool:
        return _fits(built(sizes), context)

    def changed(sizes: Sizes, up: int | None, down: int | None) -> Sizes:
        new = list(sizes)
        if up is not None:
            new[up] = min(new[up] * 2, caps[up])
        if down is not None:
            new[down] = 1 << max((new[down] - 1).bit_length() - 1, 0)
        return tuple(new)

    if not free:
        return built(())
    searching, axes = "tile" not in context.disabled, range(len(free))
    start = (target.matrix.granule if target.matrix else 16) if searching else _UNSEARCHED
    best = tuple(min(start, cap) for cap in caps)
    while not fits(best) and max(best) > 1:
        best = changed(best, None, best.index(max(best)))
    if not searching or not fits(best):
        return built(best)

    def climb(
        sizes: Sizes, moves: list[tuple[int | None, int | None]], checked: bool
    ) -> Iterator[Sizes]:
        while True:
            near = sorted({changed(sizes, *move) for move in moves}, key=lambda s: (cost(s), s))
            better = (each for each in near if cost(each) < cost(sizes) * 0.999)
            if (found := next((s for s in better if not checked or fits(s)), None)) is None:
                return
            yield (sizes := found)

    # Checking a fit costs most, so find by bisection how far the unchecked way up can be followed.
    doublings: list[tuple[int | None, int | None]] = [(axis, None) for axis in axes]
    room = max(scope.memory.size for scope in target.scopes.values() if scope.memory.base)
    way = [
        best,
        *itertools.takewhile(lambda s: _largest(built(s)) <= room, climb(best, doublings, False)),
    ]
    best = way[bisect.bisect_left(way, True, lo=1, key=lambda sizes: not fits(sizes)) - 1]
    trades = [*doublings, *((None, axis) for axis in axes), *itertools.permutations(axes, 2)]
    *_, best = best, *climb(best, trades, True)
    if context.rank:
        others = (s for s in sorted(costs, key=cost) if s != best and fits(s))
        best = next(itertools.islice(others, context.rank - 1, None), best)
    return built(best)


def _fits(function: Function, context: Context) -> bool:
    try:
        for module in run_passes(Module((function,), after="tile"), context, checked=False):
            if module.after == "plan_memory":
                break
    except DoesNotFitError:
        return False
    return True


def _largest(function: Function) -> int:
    return max((b.rows * b.columns * b.item_bytes for b in function.buffers.values()), default=0)


@attrs.define
class _Cost:
    repeated: float = 0
    once: float = 0
    """One trip's transfers: those of the first and the last overlap nothing."""


def estimate(function: Function, target: Target, sizes: Mapping[str, int]) -> float:
    """The off-chip bytes of the busiest block, with fixed costs and padding counted as bytes."""
    total = _Cost()
    values: dict[str, int] = defaultdict(
        int, {n: sizes.get(n) or _TYPICAL for n in function.scalars}
    )

    def value(expr: scalars.Expr) -> int:
        try:
            return scalars.evaluate(expr, values)
        except ZeroDivisionError:
            return 1

    def traffic(op: Op) -> float:
        window = next((w for w in (*op.reads, *op.writes) if isinstance(w, Window)), None)
        tile = next((r for r in (*op.writes, *op.reads) if not isinstance(r, Window)), None)
        if window is None or tile is None:
            return 0
        rows, columns = function.shape(tile)
        size = ITEM_BYTES[function.dtype(window)]
        dense = rows == 1 or value(window.stride) == columns
        return float(rows * (columns * size if dense else max(columns * size, target.burst_bytes)))

    def visit(block: Block, times: float, blocks: int) -> None:
        for statement in block:
            if isinstance(statement, Op):
                moved, waves = traffic(statement), math.ceil(blocks / target.blocks)
                fixed = target.command_bytes if statement.reads or statement.writes else 0
                total.repeated += times * waves * (moved + fixed)
                total.once += moved
            elif isinstance(statement, Assign):
                values[statement.var.name] = value(statement.value)
            elif isinstance(statement, For):
                trips = max(value(walk.trips(statement)), 1)
                values[statement.var.name] = value(statement.start + trips // 2 * statement.step)
                inner = (times, blocks * trips) if statement.parallel else (times * trips, blocks)
                visit(statement.body, *inner)
            else:
                for child in walk.children(statement):
                    visit(child, times, blocks)

    visit(function.body, 1, 1)
    return total.repeated + total.once
