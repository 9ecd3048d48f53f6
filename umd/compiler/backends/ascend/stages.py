"""Cuts a mixed loop into stages that alternate between the cube and the vector cores.

Stages of different trips may then run out of program order, provided that each stage keeps the
order of its own trips. So all the uses of a value that lives from trip to trip must share a stage,
and a value that passes between stages needs a copy for each trip in flight.
"""

import itertools
from collections import defaultdict
from collections.abc import Callable
from typing import NamedTuple

import attrs

from accelemu.umd.compiler.backends.ascend.cross_sync import MEET
from accelemu.umd.compiler.backends.ascend.target import cores_of
from accelemu.umd.compiler.ir import scalars, walk
from accelemu.umd.compiler.ir.liveness import Usage, usages
from accelemu.umd.compiler.ir.nodes import Assign, Block, For, Function, Op, Statement
from accelemu.umd.compiler.ir.scalars import Expr, Var

_MOST_STAGES = 8


class Stages(NamedTuple):
    blocks: list[Block]
    passed: dict[str, tuple[int, int]]
    """For each tile that passes between stages, its first and its last."""

    def rotating(self, function: Function, stage: int, turn: Var) -> Block:
        """A stage that uses the copies which `turn` picks, and then moves on to the next."""
        body = walk.map_refs(
            self.blocks[stage],
            lambda ref: (
                attrs.evolve(ref, slot=turn % function.buffers[ref.name].copies)
                if ref.name in self.passed
                else ref
            ),
        )
        return (*body, Assign(turn, turn + 1))


def pipeline_loops(
    function: Function, rebuild: Callable[[For, Stages, list[Var]], Statement]
) -> None:
    """Replace each loop whose work returns to a core. `rebuild` gets a counter for each stage."""
    counters: list[Var] = []

    def visit(loop: Statement) -> Block:
        forward = isinstance(loop, For) and isinstance(loop.step, int) and loop.step > 0
        if not (isinstance(loop, For) and forward and walk.trips(loop) not in (0, 1)):
            return (loop,)
        stages = _cut(function, loop)
        if stages is None or len(stages.blocks) < 3:
            return (loop,)
        turns = [function.new_var("turn") for _ in stages.blocks]
        counters.extend(turns)
        return (rebuild(loop, stages, turns),)

    body = walk.rewrite(function.body, visit)
    function.body = (*(Assign(turn, 0) for turn in counters), *body)


def _cut(function: Function, loop: For) -> Stages | None:
    body = _without_scalars(function, loop)
    if body is None or any(op.name == MEET for op in walk.ops(body)):
        return None
    cores = [cores_of([statement]) for statement in body]
    if any(len(each) != 1 for each in cores) or len(cores_of(body)) != 2:
        return None
    written = walk.written(body)
    users: dict[str, list[int]] = defaultdict(list)
    for index, statement in enumerate(body):
        for name in (walk.read([statement]) | walk.written([statement])).keys() & written.keys():
            users[name].append(index)
    unflagged = walk.rewrite_ops(body, lambda op: [] if "flag" in op.attributes else [op])
    inside, everywhere = usages((attrs.evolve(loop, body=unflagged),)), usages(function.body)
    lasting = {
        name
        for name in users
        if name in function.tensors or _outlives_trip(inside[name], everywhere[name])
    }
    stage = _assign([each != cores[0] for each in cores], users, lasting)
    if stage is None:
        return None
    numbers = sorted(set(stage))
    stage = [numbers.index(each) for each in stage]
    spans = {name: (stage[at[0]], stage[at[-1]]) for name, at in sorted(users.items())}
    passed = {name: span for name, span in spans.items() if span[0] != span[1]}
    if any(function.buffers[name].address is not None for name in passed):
        return None
    blocks = [
        tuple(statement for statement, own in zip(body, stage, strict=True) if own == number)
        for number in range(len(numbers))
    ]
    return Stages(blocks, passed)


def _outlives_trip(inside: Usage, everywhere: Usage) -> bool:
    uses = sum("flag" not in access.op.attributes for access in everywhere.accesses)
    return inside.carried or uses != len(inside.accesses)


def _assign(parity: list[bool], users: dict[str, list[int]], lasting: set[str]) -> list[int] | None:
    """A stage for each statement, of its core's parity; or None if a value circles the cores."""
    order = {pair for at in users.values() for pair in itertools.pairwise(at)}
    order |= {(users[name][-1], users[name][0]) for name in lasting}
    stage = list(map(int, parity))
    while early := [(a, b) for a, b in order if stage[b] < stage[a]]:
        for a, b in early:
            stage[b] = max(stage[b], stage[a] + (stage[a] + parity[b]) % 2)
        if max(stage) >= _MOST_STAGES:
            return None
    for index in reversed(range(len(stage))):  # As late as can be, so that little is passed on.
        if later := [stage[b] for a, b in order if a == index != b]:
            stage[index] = min(later) - (min(later) + parity[index]) % 2
    return stage


def _without_scalars(function: Function, loop: For) -> Block | None:
    """The body with its assignments written into their uses, unless some value is carried."""
    assigned = [s.var.name for s in walk.statements(function.body) if isinstance(s, Assign)]
    values: dict[str, Expr] = {}
    body: list[Statement] = []
    for statement in loop.body:
        if isinstance(statement, Assign) and assigned.count(statement.var.name) == 1:
            values[statement.var.name] = scalars.substitute(statement.value, values)
        else:
            body += walk.substitute((statement,), values)
    for statement in walk.statements(body):
        reads_scalar = isinstance(statement, Op) and isinstance(statement.dst, Var)
        if isinstance(statement, Assign) or reads_scalar:
            return None
    return tuple(body)
