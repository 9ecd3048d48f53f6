"""Why two ops of a graph did not overlap.

That they did not is measured. The reason is the first of these that holds, so each is given only
if taking away the later ones would not have been enough.
"""

import functools
import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from accelemu.tools.trace.graphs import HOST, GraphRun, OpRun
from accelemu.tools.trace.spans import common, length
from accelemu.uapi.clock import format_time

DATA = "data dependency"
NO_ASYNC = "no asynchronous form"
CONTENDED = "contended resource"
SHARED = "shared addresses"
POLICY = "policy's choice"
OVERLAPPED = "overlapped"
"""In place of a reason."""

_LONGEST_CHAIN = 6


class Reason(NamedTuple):
    kind: str
    text: str


def verdicts(run: GraphRun, a: str, b: str) -> list[tuple[Reason, int]]:
    """For two nodes or ops: each kind, by its pair that was nearest in time, and how many have it.

    The first speaks for the two as wholes. It is an overlap or a dependency if there is one, and
    otherwise the slightest of the things that kept a pair apart.
    """
    analysis = _analysis(run)
    found: dict[str, list[tuple[OpRun, OpRun]]] = {}
    for x, y in itertools.product(run.find(a), run.find(b)):
        if x is not y:
            found.setdefault(analysis.kind(x, y), []).append((x, y))
    return [
        (analysis.reason(*max(pairs, key=lambda pair: _closeness(*pair))), len(pairs))
        for kind in (OVERLAPPED, DATA, SHARED, POLICY, CONTENDED, NO_ASYNC)
        if (pairs := found.get(kind))
    ]


def _closeness(a: OpRun, b: OpRun) -> int:
    return min(a.work.end, b.work.end) - max(a.work.start, b.work.start)


class _Analysis:
    def __init__(self, run: GraphRun) -> None:
        self._ops = run.ops
        self._bits = {number: 1 << at for at, number in enumerate(run.ops)}
        self._spans = {op: op.spans for op in run.ops.values()}
        self._data = self._forerunners(_needs)
        self._all = self._forerunners(_needs_or_shares)

    def kind(self, a: OpRun, b: OpRun) -> str:
        a, b = (a, b) if a.number < b.number else (b, a)
        if _closeness(a, b) > 0 and common(self._spans[a], self._spans[b]):
            return OVERLAPPED
        if self._data[b.number] & self._bits[a.number]:
            return DATA
        if not (a.background or b.background):
            return NO_ASYNC
        if _contended(a, b):
            return CONTENDED
        return SHARED if self._all[b.number] & self._bits[a.number] else POLICY

    def reason(self, a: OpRun, b: OpRun) -> Reason:
        a, b = (a, b) if a.number < b.number else (b, a)
        kind = self.kind(a, b)
        if kind == OVERLAPPED:
            together = format_time(length(common(self._spans[a], self._spans[b])))
            text = f"{a.name} and {b.name} ran together for {together}"
        elif kind == DATA:
            text = f"{b.name} needs {a.name}{_through(self._path(a, b, self._data, _needs))}"
        elif kind == NO_ASYNC:
            text = _no_async(a, b)
        elif kind == CONTENDED:
            text = _contended(a, b)
        elif kind == SHARED:
            text = self._shared(a, b)
        elif a.batch != b.batch:
            text = f"{a.name} and {b.name} were put in different batches"
        else:
            gap = format_time(max(-_closeness(a, b), 0))
            text = f"{a.name} and {b.name} were free to overlap, and ran {gap} apart"
        return Reason(kind, text)

    def _shared(self, a: OpRun, b: OpRun) -> str:
        path = self._path(a, b, self._all, _needs_or_shares)
        giver, taker = next((x, y) for x, y in itertools.pairwise(path) if x.number not in y.needs)
        text = f"{taker.name} takes over VTCM that {giver.name} uses"
        if len(path) > 2:
            text += f", which holds {b.name} behind {a.name}{_through(path)}"
        return text

    def _forerunners(self, edges: Callable[[OpRun], Iterable[int]]) -> dict[int, int]:
        """For each op, the set of all that must end before it, as bits."""
        found: dict[int, int] = {}
        for number, op in self._ops.items():
            bits = 0
            for earlier in edges(op):
                bits |= found.get(earlier, 0) | self._bits[earlier]
            found[number] = bits
        return found

    def _path(
        self, a: OpRun, b: OpRun, before: dict[int, int], edges: Callable[[OpRun], Iterable[int]]
    ) -> list[OpRun]:
        path, bit = [b], self._bits[a.number]
        while path[-1] is not a:
            ways = (n for n in edges(path[-1]) if n == a.number or before[n] & bit)
            path.append(self._ops[min(ways)])
        return path[::-1]


_analysis = functools.lru_cache(1)(_Analysis)


def _needs(op: OpRun) -> list[int]:
    return op.needs


def _needs_or_shares(op: OpRun) -> list[int]:
    return op.needs + op.shares


def _through(path: Sequence[OpRun]) -> str:
    names = [op.name for op in path[1:-1]]
    if len(names) > _LONGEST_CHAIN:
        names[2:-2] = [f"{len(names) - 4:,} others"]
    return f", through {', '.join(names)}" if names else ""


def _no_async(a: OpRun, b: OpRun) -> str:
    if HOST in (a.resource, b.resource):
        return f"{a.name if a.resource == HOST else b.name} runs on the host, between two batches"
    if a.resource == "core":
        return f"{a.name} and {b.name} are each a whole launch, and launches run in order"
    return f"{a.name} and {b.name} both keep the main thread until they end"


def _contended(a: OpRun, b: OpRun) -> str:
    """How they are, or nothing."""
    if a.resource == b.resource:
        return f"{a.name} and {b.name} both need {a.resource.upper()}"
    for user, queued in ((a, b), (b, a)):
        if queued.resource in user.excludes:
            name = queued.resource.upper()
            return f"{user.name} pops the {name} queue itself, so {queued.name} cannot be in it"
    return ""
