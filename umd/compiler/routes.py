"""The cheapest way for a tile from one scope to another, over a target's paths."""

import functools
import heapq
from typing import NamedTuple

from accelemu.umd.compiler.target import GLOBAL, Path, Target


class Hop(NamedTuple):
    path: Path
    transposes: bool
    converts: bool


@functools.lru_cache(1024)
def route(
    target: Target, source: str, goal: str, transpose: bool = False, convert: bool = False
) -> tuple[Hop, ...] | None:
    """At least one hop, which between them transpose and convert as asked; or None if none do."""
    queue: list[tuple[float, int, str, bool, bool, tuple[Hop, ...]]]
    queue, seen, pushed = [(0, 0, source, transpose, convert, ())], set(), 0
    while queue:
        cost, _, scope, transpose, convert, hops = heapq.heappop(queue)
        if hops and scope == goal and not (transpose or convert):
            return hops
        if (scope, transpose, convert) in seen or (hops and scope == GLOBAL):
            continue
        seen.add((scope, transpose, convert))
        for path in target.paths:
            if path.source == scope and not (scope == GLOBAL == path.target):
                on_chip = scope != GLOBAL  # A load moves a window as it is.
                flips = transpose and path.transposes and on_chip and path.target != GLOBAL
                hop, pushed = Hop(path, flips, convert and path.converts and on_chip), pushed + 1
                left = (transpose and not hop.transposes, convert and not hop.converts)
                heapq.heappush(queue, (cost + path.cost, pushed, path.target, *left, (*hops, hop)))
    return None
