"""Cuts a function into launches, and takes each one's bound loops out as its grid.

Nests that pass values only through global memory are separate launches, since blocks of one launch
cannot wait for each other.
"""

from collections import Counter
from collections.abc import Collection, Iterator
from typing import NamedTuple

import attrs

from accelemu.umd.compiler.errors import CompileError
from accelemu.umd.tvm.nests import (
    Array,
    Loop,
    Nests,
    Statement,
    TileOp,
    arrays_of,
    stages,
    variables,
)


class Launch(NamedTuple):
    grid: list[Loop]
    body: tuple[Statement, ...]

    def stages(self) -> list[tuple[TileOp, tuple[Loop, ...]]]:
        return [*stages(self.body, tuple(self.grid))]


def off_chip(nests: Nests) -> list[Array]:
    """The parameters, and the global buffers that are not computed at a loop of their reader."""
    uses = Counter(array for statement in nests.body for array in arrays_of([statement]))
    shared = (array for array, count in uses.items() if count > 1 and array.scope == "global")
    return [*dict.fromkeys([*nests.parameters, *sorted(shared, key=lambda each: each.name)])]


def launches(nests: Nests) -> Iterator[Launch]:
    tensors, start = off_chip(nests), 0
    for end in range(1, len(nests.body) + 1):
        if arrays_of(nests.body[start:end]) & arrays_of(nests.body[end:]) <= {*tensors}:
            yield _lifted(nests.body[start:end], tensors)
            start = end


def _is_bound(loop: Loop) -> bool:
    return loop.binding.startswith("blockIdx") or loop.binding == "parallel"


def _lifted(body: tuple[Statement, ...], tensors: Collection[Array]) -> Launch:
    """As on a GPU, every block does for itself what comes before a bound loop."""
    bound = [(op, loop) for op, loops in stages(body) for loop in loops if _is_bound(loop)]
    if not bound:
        return Launch([], body)
    *before, last = body
    private = all(op.stage.target.array not in tensors for op, _ in stages(before))
    if not private or any(_is_bound(loop) for _, loops in stages(before) for loop in loops):
        op, loop = bound[0]
        if all(loop.binding == "parallel" for _, loop in bound):
            return Launch([], body)
        raise CompileError(
            f"{loop.var} is bound to {loop.binding}, and a stage outside it shares its cache; "
            f"put that stage under {loop.var} with compute_at or reverse_compute_at",
            op.stage.where,
        )
    assert isinstance(last, Loop)
    grid, inner = _lifted(last.body, tensors)
    if not _is_bound(last):
        return Launch(grid, (*before, attrs.evolve(last, body=inner)))
    for stage in (op.stage for op, _ in stages([last]) if last.extent > 1):
        shared = stage.target.array in tensors and last.var.name not in variables(stage.target)
        if shared or last.var.name in variables(stage.first):
            message = f"every block of {last.var} would write the same elements"
            raise CompileError(f"{message}; bind a spatial loop", stage.where)
    return Launch([last, *grid], (*before, *inner))
