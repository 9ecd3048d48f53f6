"""Ordering with one-bit flags between pipes.

Buffers that share bytes have one token, and a pipe touches them only while it holds it. A token
moves by a `set` just after the last use on one pipe and a `wait` just before the first on the next.
Since there is one token, no flag is ever raised twice or left up. Each rotating copy has its own.

A loop is entered, repeated and left with the token in one and the same state, most often on its way
from the body's last pipe to its first. So nothing depends on how many trips it makes (B2). When a
pair of pipes runs out of ids, tokens are merged, which costs overlap and never correctness.
"""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple, TypeAlias

import attrs

from accelemu.umd.compiler.ir import walk
from accelemu.umd.compiler.ir.nodes import Assign, Block, For, Function, If, Op, Ref, Statement
from accelemu.umd.compiler.ir.scalars import Expr, Var, variables
from accelemu.umd.compiler.passes.auto_sync.hazards import Hazards


class _State(NamedTuple):
    """A token is on its way from `source` to `pipe`; or, if they are the same, held there."""

    source: str
    pipe: str


class _Step(NamedTuple):
    name: str
    """`set` or `wait`."""
    pair: _State


_Ends: TypeAlias = tuple[_State, _State]
"""The state in which a statement needs the token, and that in which it leaves it."""
_Path: TypeAlias = tuple[int, ...]
"""The place of a block or a statement: indices of statements and of their children, in turn."""


@attrs.define(eq=False)
class _Token:
    core: str
    names: set[str]
    slot: Expr
    copies: int
    steps: dict[tuple[_Path, int, bool], list[_Step]] = attrs.Factory(dict)
    """By block, gap between its statements, and whether they come late in that gap."""
    ends: _Ends | None = None

    @property
    def pairs(self) -> list[_State]:
        used = [step.pair for steps in self.steps.values() for step in steps]
        return list(dict.fromkeys(s for s in (*used, *(self.ends or ())) if s.source != s.pipe))

    def merged(self, other: "_Token") -> "_Token":
        alike = (self.slot, self.copies) == (other.slot, other.copies)
        slot, copies = (self.slot, self.copies) if alike else (0, 1)
        return _Token(self.core, self.names | other.names, slot, copies)


def insert_flags(function: Function, hazards: Hazards, limit: int) -> dict[Op, set[str]]:
    """Returns, for each `set`, the buffers that it hands over."""
    tokens = [_Router(function, hazards, token).run() for token in _tokens(function, hazards)]
    while crowded := _crowded(tokens, limit):
        pairs = [(a, b) for index, a in enumerate(crowded) for b in crowded[:index]]
        if pairs:
            a, b = min(
                pairs, key=lambda p: p[0].copies + p[1].copies - 2 * p[0].merged(p[1]).copies
            )
            new = a.merged(b)
        else:
            a = b = crowded[0]
            new = _Token(a.core, a.names, 0, 1)
        tokens = [t for t in tokens if t not in (a, b)] + [_Router(function, hazards, new).run()]

    taken: dict[_State, int] = defaultdict(int)
    gaps: dict[tuple[_Path, int, bool], list[Op]] = defaultdict(list)
    handed: dict[Op, set[str]] = {}
    primes, drains = list[Op](), list[Op]()
    for token in tokens:
        first = {pair: taken[pair] for pair in token.pairs}
        for pair in first:
            taken[pair] += token.copies
        for gap, steps in token.steps.items():
            for step in steps:
                gaps[gap].append(op := _op(step, first[step.pair] + token.slot))
                handed[op] = token.names
        for name, out, state in zip(
            ("set", "wait"), (primes, drains), token.ends or (), strict=False
        ):
            if state in first:
                out += [_op(_Step(name, state), first[state] + n) for n in range(token.copies)]
    function.body = (*primes, *_weave(function.body, (), gaps), *drains)
    return handed


def _op(step: _Step, flag: Expr) -> Op:
    source, pipe = step.pair
    if step.name == "set":
        return Op("set", None, (flag,), {"to": pipe}, source)
    return Op("wait", None, (flag,), {"source": source}, pipe)


def _weave(block: Block, path: _Path, gaps: dict[tuple[_Path, int, bool], list[Op]]) -> Block:
    out: list[Statement] = []
    for index in range(len(block) + 1):
        out += [*gaps.get((path, index, False), ()), *gaps.get((path, index, True), ())]
        if index < len(block):
            number = iter(range(2))
            out.append(
                walk.map_children(
                    block[index],
                    lambda b: _weave(b, (*path, index, next(number)), gaps),  # noqa: B023
                )
            )
    return tuple(out)


def _tokens(function: Function, hazards: Hazards) -> Iterator[_Token]:
    """One for each core and each group of overlapping buffers that two of its pipes use."""
    uses: dict[str, dict[str, list[tuple[str, Expr]]]] = defaultdict(lambda: defaultdict(list))
    for op in walk.ops(function.body):
        for operand in hazards.operands(op):
            slot = operand.slot if isinstance(operand, Ref) else 0
            uses[hazards.target.pipes[op.pipe].core][operand.name].append((op.pipe, slot))
    read_in = {op.dst.name for op in walk.ops(function.body) if isinstance(op.dst, Var)}
    for core, used in uses.items():
        left = list(used)
        while left:
            group = [left.pop(0)]
            for name in group:
                group += (near := [other for other in left if other in hazards.overlapping[name]])
                left = [other for other in left if other not in near]
            if len({pipe for name in group for pipe, _ in used[name]}) == 1:
                continue
            slots = {slot for name in group for _, slot in used[name]}
            buffers = [function.buffers[name] for name in group if name in function.buffers]
            places = {(b.address, b.copies, hazards.target.size(b)) for b in buffers}
            slot = slots.pop()
            rotates = not slots and len(places) == 1 and not read_in & set(variables(slot))
            if rotates and not isinstance(slot, int):
                yield _Token(core, set(group), slot, buffers[0].copies)
            else:
                yield _Token(core, set(group), 0, 1)


def _crowded(tokens: list[_Token], limit: int) -> list[_Token]:
    """The tokens that cross a pair of pipes which has too few ids for them."""
    crossing = defaultdict(list)
    for token in tokens:
        for pair in token.pairs:
            crossing[pair].append(token)
    return next((each for each in crossing.values() if sum(t.copies for t in each) > limit), [])


class _Router:
    """Works out where one token moves."""

    def __init__(self, function: Function, hazards: Hazards, token: _Token) -> None:
        self._function, self._hazards, self._token = function, hazards, token
        self._counters = set(variables(token.slot))
        self._rest: _State | None = None
        """The state of every copy but the current one, and of that one when they rotate."""

    def run(self) -> _Token:
        token, body = self._token, self._function.body
        ends = self._block_ends(body)
        assert ends is not None
        if self._counters:
            self._rest = _steady(ends)
            ends = (self._rest, self._rest)
        token.ends = ends
        self._route(body, (), *ends)
        return token

    def _pipe(self, op: Op) -> str | None:
        mine = any(operand.name in self._token.names for operand in self._hazards.operands(op))
        return (
            op.pipe
            if mine and self._hazards.target.pipes[op.pipe].core == self._token.core
            else None
        )

    def _rotates(self, statement: Statement) -> bool:
        return isinstance(statement, Assign | For) and statement.var.name in self._counters

    def _ends(self, statement: Statement) -> _Ends | None:
        if self._rest and self._rotates(statement):
            return self._rest, self._rest
        if isinstance(statement, Op):
            pipe = self._pipe(statement)
            return None if pipe is None else (_State(pipe, pipe), _State(pipe, pipe))
        inner = [ends for child in walk.children(statement) if (ends := self._block_ends(child))]
        if not inner:
            return None
        return inner[0] if len(inner) == 2 else (_steady(inner[0]), _steady(inner[0]))

    def _items(self, block: Block) -> list[tuple[int, _Ends | None]]:
        """The statements that touch the token. Those with no ends take it as they find it.

        A fill for partial tiles is one: the token should not visit its pipe on the usual trip.
        """
        found = [(index, ends) for index, each in enumerate(block) if (ends := self._ends(each))]
        rare = {index for index, _ in found if _is_padding(block[index])}
        if len(rare) == len(found):
            rare.clear()
        return [(index, None if index in rare else ends) for index, ends in found]

    def _block_ends(self, block: Block) -> _Ends | None:
        firm = [ends for _, ends in self._items(block) if ends]
        return (firm[0][0], firm[-1][1]) if firm else None

    def _route(self, block: Block, path: _Path, state: _State, final: _State) -> None:
        items, gap = self._items(block), 0
        for at, (index, ends) in enumerate(items):
            if ends is None:
                goal = next((later[0] for _, later in items[at:] if later), final)
                waypoint = _State(state.pipe, goal.source) if state.source == state.pipe else state
                ends = (waypoint, waypoint)
            self._move(path, gap, index, state, ends[0])
            statement = block[index]
            for number, child in enumerate(walk.children(statement)):
                self._route(child, (*path, index, number), *ends)
            state, gap = ends[1], index + 1
        self._move(path, gap, gap if items else len(block), state, final)

    def _move(self, path: _Path, early: int, late: int, state: _State, goal: _State) -> None:
        if state == goal:
            return
        steps = [] if state.source == state.pipe else [_Step("wait", state)]
        if state.pipe != goal.source:
            pair = _State(state.pipe, goal.source)
            steps += [_Step("set", pair), _Step("wait", pair)]
        if goal.source != goal.pipe:
            steps.append(_Step("set", goal))
        at_once = 1 if steps[0].name == "set" else 0
        self._token.steps.setdefault((path, early, False), []).extend(steps[:at_once])
        self._token.steps.setdefault((path, late, True), []).extend(steps[at_once:])


def _steady(ends: _Ends) -> _State:
    """The state in which to keep a token between the trips of a body with these ends."""
    entry, leaving = ends
    for state in (entry, leaving):
        if state.source != state.pipe:
            return state
    return _State(leaving.pipe, entry.pipe)


def _is_padding(statement: Statement) -> bool:
    return isinstance(statement, If) and all(
        op.attributes.get("padding") for op in walk.ops([statement])
    )
