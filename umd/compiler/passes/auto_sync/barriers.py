"""Barriers between dependent commands on a pipe that may start one before the last has ended."""

from collections.abc import Mapping
from typing import TypeAlias

import attrs

from accelemu.umd.compiler.ir import walk
from accelemu.umd.compiler.ir.nodes import Block, For, Function, If, Op, Statement, While
from accelemu.umd.compiler.passes.auto_sync.hazards import Hazards

_Pending: TypeAlias = frozenset[tuple[str, str, bool]]
"""The accesses that may not have ended: each one's pipe and operand, and whether it writes."""


def insert_barriers(function: Function, hazards: Hazards, handed: Mapping[Op, set[str]]) -> None:
    """`handed` has the buffers of each `set`. They come back only after their uses have ended."""
    target = hazards.target

    def op(op: Op, pending: _Pending, out: list[Statement]) -> _Pending:
        if op.name == "barrier":
            return frozenset(each for each in pending if op.pipe not in ("", each[0]))
        if op.name == "set":
            names = handed.get(op, set())
            return frozenset(each for each in pending if each[0] != op.pipe or each[1] not in names)
        operands = hazards.operands(op)
        if not operands or target.pipes[op.pipe].ordered:
            return pending
        own = {(op.pipe, each.name, each in op.writes) for each in operands}
        depends = any(
            pipe == op.pipe and (wrote or writes) and earlier in hazards.overlapping[name]
            for pipe, earlier, wrote in pending - (own if op.attributes.get("disjoint") else set())
            for _, name, writes in own
        )
        if depends and target.needs_barrier(function, op):
            out.append(Op("barrier", pipe=op.pipe))
            pending = frozenset(each for each in pending if each[0] != op.pipe)
        return pending | own

    def block(statements: Block, pending: _Pending) -> tuple[Block, _Pending]:
        out: list[Statement] = []
        for statement in statements:
            if isinstance(statement, Op):
                pending = op(statement, pending, out)
            elif isinstance(statement, If):
                (body, first), (orelse, second) = (
                    block(b, pending) for b in walk.children(statement)
                )
                statement, pending = If(statement.condition, body, orelse), first | second
            elif isinstance(statement, For | While):
                body, after = block(statement.body, pending)
                while not after <= pending:
                    body, after = block(statement.body, pending := pending | after)
                statement = attrs.evolve(statement, body=body)
            out.append(statement)
        return tuple(out), pending

    if not all(pipe.ordered for pipe in target.pipes.values()):
        function.body = block(function.body, frozenset())[0]
