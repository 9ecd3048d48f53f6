"""The search for tile sizes: the least off-chip traffic that fits the scratchpads.

Sizes are doubled while that helps, and then traded against one another. Whether a choice fits is
not estimated: the remaining passes are run on it, so padding, alignment and copies all count.
"""

import bisect
import functools
import itertools
import operator
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import TypeAlias

from accelemu.umd.compiler.cost import estimate
from accelemu.umd.compiler.errors import DoesNotFitError
from accelemu.umd.compiler.ir import walk
from accelemu.umd.compiler.ir.nodes import Function, Module
from accelemu.umd.compiler.manager import Context, run_passes

_Sizes: TypeAlias = tuple[int, ...]
_Move: TypeAlias = tuple[int, ...]
"""For each size: 1 to double it, -1 to halve it, or 0."""
_UNSEARCHED = 64
"""Every size when the pass is switched off, if that fits."""
_LARGEST = 1 << 20


def search(
    build: Callable[[dict[str, int]], Function], limits: Mapping[str, int | None], context: Context
) -> Function:
    """`build` of the best sizes. `limits` has each one's name, and the most that makes sense."""
    return _Search(build, limits, context).run()


class _Search:
    def __init__(
        self,
        build: Callable[[dict[str, int]], Function],
        limits: Mapping[str, int | None],
        context: Context,
    ) -> None:
        self._build, self._context = build, context
        self._given = {name: size for name, size in context.tiles.items() if name in limits}
        free = {name: most for name, most in limits.items() if name not in self._given}
        self._names = list(free)
        self._caps = [_LARGEST if most is None else max(most, 1) for most in free.values()]
        self._built = functools.cache(self._function)
        self._costs: dict[_Sizes, float] = {}
        self._verdicts: dict[_Sizes, bool] = {}

    def run(self) -> Function:
        context, matrix = self._context, self._context.target.matrix
        if not self._names:
            return self._built(())
        if "tile" in context.disabled:
            return self._built(self._shrunk(self._even(_UNSEARCHED)))
        start = self._shrunk(self._even(matrix.granule if matrix else 16))
        if not self._fits(start):
            return self._built(start)  # PlanMemory will say why.
        best = min(
            (self._best_from(each) for each in (start, *self._beyond_cliffs(start))), key=self._cost
        )
        if context.rank:
            others = (s for s in sorted(self._costs, key=self._cost) if s != best and self._fits(s))
            best = next(itertools.islice(others, context.rank - 1, None), best)
        return self._built(best)

    def _even(self, size: int) -> _Sizes:
        return tuple(min(size, cap) for cap in self._caps)

    def _shrunk(self, sizes: _Sizes, keep: int = -1) -> _Sizes:
        """With the largest halved until it fits, but for the size at `keep`."""
        while not self._fits(sizes):
            loose = [axis for axis, size in enumerate(sizes) if size > 1 and axis != keep]
            if not loose:
                break
            largest = max(loose, key=sizes.__getitem__)
            sizes = self._moved(sizes, tuple(-(axis == largest) for axis in range(len(sizes))))
        return sizes

    def _beyond_cliffs(self, start: _Sizes) -> Iterator[_Sizes]:
        """A tile that holds whole rows may save passes over them, which no smaller step shows."""

        def loads(sizes: _Sizes) -> int:
            return sum(op.name == "load" for op in walk.ops(self._built(sizes).body))

        rows = {tensor.shape[-1] for tensor in self._built(start).tensors.values() if tensor.shape}
        widths = sorted({1 << (n - 1).bit_length() for n in rows if isinstance(n, int) and n})
        for axis, cap in enumerate(self._caps):
            for width in widths if cap == _LARGEST else [cap]:
                sizes = (*start[:axis], width, *start[axis + 1 :])
                if width > start[axis] and loads(sizes) < loads(start):
                    if self._fits(sizes := self._shrunk(sizes, keep=axis)):
                        yield sizes
                    break

    def _best_from(self, start: _Sizes) -> _Sizes:
        count = len(start)
        moves = [m for m in itertools.product((-1, 0, 1), repeat=count) if sum(map(abs, m)) <= 3]
        doublings = [move for move in moves if sum(move) == sum(map(abs, move)) == 1]
        # Checking a fit costs most, so find by bisection how far the way up can be followed.
        way = [start, *self._descend(start, doublings, self._may_fit)]
        top = way[bisect.bisect_left(way, True, lo=1, key=lambda s: not self._fits(s)) - 1]
        return [top, *self._descend(top, moves, self._fits)][-1]

    def _descend(
        self, sizes: _Sizes, moves: Iterable[_Move], allowed: Callable[[_Sizes], bool]
    ) -> Iterator[_Sizes]:
        while True:
            near = {new for move in moves if not self._beyond(new := self._moved(sizes, move))}
            better = sorted(
                (self._cost(s), s) for s in near if self._cost(s) < self._cost(sizes) * 0.995
            )
            if (found := next((s for _, s in better if allowed(s)), None)) is None:
                return
            yield (sizes := found)

    def _moved(self, sizes: _Sizes, move: _Move) -> _Sizes:
        return tuple(
            1 << max((size - 1).bit_length() - 1, 0) if step < 0 else min(size << step, cap)
            for size, step, cap in zip(sizes, move, self._caps, strict=True)
        )

    def _function(self, sizes: _Sizes) -> Function:
        chosen = self._given | dict(zip(self._names, sizes, strict=True))
        function = self._build(chosen)
        function.tiles = {**function.tiles, **chosen}
        return function

    def _cost(self, sizes: _Sizes) -> float:
        if sizes not in self._costs:
            context = self._context
            self._costs[sizes] = estimate(self._built(sizes), context.target, context.sizes)
        return self._costs[sizes]

    def _beyond(self, sizes: _Sizes) -> bool:
        """Whether something no larger is known not to fit."""
        failures = (other for other, fits in self._verdicts.items() if not fits)
        return any(all(map(operator.le, other, sizes)) for other in failures)

    def _may_fit(self, sizes: _Sizes) -> bool:
        memories = (scope.memory for scope in self._context.target.scopes.values())
        room = max(memory.size for memory in memories if memory.base is not None)
        buffers = self._built(sizes).buffers.values()
        return all(each.rows * each.columns * each.item_bytes <= room for each in buffers)

    def _fits(self, sizes: _Sizes) -> bool:
        if sizes not in self._verdicts:
            self._verdicts[sizes] = self._may_fit(sizes) and _plans(
                self._built(sizes), self._context
            )
        return self._verdicts[sizes]


def _plans(function: Function, context: Context) -> bool:
    try:
        for module in run_passes(Module((function,), after="tile"), context, checked=False):
            if module.after == "plan_memory":
                break
    except DoesNotFitError:
        return False
    return True
