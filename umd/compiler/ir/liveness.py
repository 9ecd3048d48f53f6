"""Where a tile variable is used, and whether its value outlives a trip of a loop."""

from collections import defaultdict

import attrs

from accelemu.umd.compiler.ir import walk
from accelemu.umd.compiler.ir.nodes import Block, For, If, Op, Ref, Statement, While, Window


@attrs.define(eq=False)
class Place:
    """A statement, with the range of positions that it and those inside it have."""

    statement: Statement
    siblings: Block
    first: int
    last: int


@attrs.frozen
class Access:
    op: Op
    operand: Ref | Window
    writes: bool
    path: tuple[Place, ...]
    """The statements around it, outermost first, and then the op itself."""


@attrs.frozen
class Usage:
    accesses: list[Access]
    depth: int
    """How many statements enclose all of them in one block."""

    @property
    def loops(self) -> list[Place]:
        """The loops that enclose every access, outermost first."""
        around = self.accesses[0].path[: self.depth]
        return [place for place in around if isinstance(place.statement, For | While)]

    @property
    def pipes(self) -> set[str]:
        return {access.op.pipe for access in self.accesses}

    @property
    def carried(self) -> bool:
        """Whether a trip of those loops may read what an earlier one wrote."""
        first = self.accesses[0]
        slots = {each.operand.slot for each in self.accesses if isinstance(each.operand, Ref)}
        return len(slots) > 1 or _exposed(first.path[self.depth].siblings, first.operand.name)[0]

    @property
    def lifetime(self) -> tuple[int, int]:
        """The first and the last position at which it must keep its bytes."""
        if (loops := self.loops) and self.carried:
            return loops[0].first, loops[0].last
        return self.accesses[0].path[self.depth].first, self.accesses[-1].path[self.depth].last


def usages(body: Block) -> dict[str, Usage]:
    """For each tile and tensor that is used."""
    found: dict[str, list[Access]] = defaultdict(list)

    def visit(block: Block, around: tuple[Place, ...], position: int) -> int:
        for statement in block:
            position += 1
            path = (*around, place := Place(statement, block, position, position))
            if isinstance(statement, Op):
                for writes, operands in ((False, statement.reads), (True, statement.writes)):
                    for operand in operands:
                        found[operand.name].append(Access(statement, operand, writes, path))
            for child in walk.children(statement):
                place.last = position = visit(child, path, position)
        return position

    visit(body, (), 0)
    return {name: Usage(each, _common(each[0].path, each[-1].path)) for name, each in found.items()}


def _common(first: tuple[Place, ...], last: tuple[Place, ...]) -> int:
    depth = 0
    while (
        depth + 1 < min(len(first), len(last))
        and first[depth] is last[depth]
        and first[depth + 1].siblings is last[depth + 1].siblings
    ):
        depth += 1
    return depth


def _exposed(block: Block, name: str) -> tuple[bool, bool]:
    """Whether `name` may be read before it is written, and whether it surely is written."""
    for statement in block:
        if isinstance(statement, Op):
            if any(operand.name == name for operand in statement.reads):
                return True, False
            if any(operand.name == name for operand in statement.writes):
                return False, True
            continue
        inner = [_exposed(child, name) for child in walk.children(statement)]
        if any(exposed for exposed, _ in inner):
            return True, False
        if isinstance(statement, If) and _defines(statement, name, [w for _, w in inner]):
            return False, True
    return False, False


def _defines(branch: If, name: str, writes: list[bool]) -> bool:
    # A masked load is a fill if the tile is partial and a transfer if it is not empty.
    return all(writes) or any(
        isinstance(op, Op) and op.attributes.get("padding") and name in walk.written([op])
        for op in branch.body
    )
