"""MultiBuffer: rotating copies for the buffers that transfers fill or empty inside a loop.

With two, the transfer for one trip runs beside the work of another. The copies count against the
scratchpad. The matrix unit's accumulator, and buffers that two cores share, get them only if asked.
"""

import attrs

from accelemu.umd.compiler.errors import CompileError
from accelemu.umd.compiler.ir import walk
from accelemu.umd.compiler.ir.liveness import Place, Usage, usages
from accelemu.umd.compiler.ir.nodes import Assign, Block, Buffer, For, Function, Ref, Statement
from accelemu.umd.compiler.ir.scalars import Expr, Var
from accelemu.umd.compiler.manager import Context
from accelemu.umd.compiler.target import Target

_TRANSFERS = ("load", "store", "gather", "copy")


def multibuffer(function: Function, context: Context) -> None:
    turns: dict[int, Var] = {}
    """For each loop's position, the variable that counts its trips."""
    slots: dict[str, Expr] = {}
    for name, usage in _undecided(function).items():
        buffer, loop = function.buffers[name], _loop(usage)
        if buffer.copies > 1 and usage.loops and usage.carried:
            message = f"{name} keeps its value from trip to trip, so it cannot have rotating copies"
            raise CompileError(message, usage.accesses[0].op.where)
        copies = buffer.copies or (2 if _gains(buffer, usage, context.target) else 1)
        if loop is None or copies == 1 or usage.carried:
            copies = min(buffer.copies, 1)
        else:
            if loop.first not in turns:
                turns[loop.first] = function.new_var("turn")
            slots[name] = turns[loop.first] % copies
        function.update(name, copies=copies)
    body = walk.map_refs(
        _count_trips(function.body, turns),
        lambda ref: attrs.evolve(ref, slot=slots[ref.name]) if ref.name in slots else ref,
    )
    function.body = (*(Assign(turn, 0) for turn in turns.values()), *body)


def single_buffer(function: Function, context: Context) -> None:
    for name in _undecided(function):
        function.update(name, copies=0)


def _undecided(function: Function) -> dict[str, Usage]:
    """The buffers whose uses do not name a copy yet."""
    return {
        name: usage
        for name, usage in usages(function.body).items()
        if all(isinstance(each.operand, Ref) and each.operand.slot == 0 for each in usage.accesses)
    }


def _loop(usage: Usage) -> Place | None:
    """The innermost loop around all its uses that may make a second trip."""
    for place in reversed(usage.loops):
        if not (isinstance(place.statement, For) and walk.trips(place.statement) in (0, 1)):
            return place
    return None


def _gains(buffer: Buffer, usage: Usage, target: Target) -> bool:
    pipes = [target.pipes[name] for name in usage.pipes if name]
    if len({pipe.core for pipe in pipes}) > 1 or target.scopes[buffer.scope].memory.base is None:
        return False
    if target.matrix and target.matrix.accumulates and buffer.scope == target.matrix.result:
        return False
    moves = [each.op.pipe for each in usage.accesses if each.op.name in _TRANSFERS]
    return len(pipes) > 1 and any(not target.pipes[name].blocking for name in moves)


def _count_trips(body: Block, turns: dict[int, Var]) -> Block:
    position = 0

    def visit(block: Block) -> Block:
        nonlocal position
        out: list[Statement] = []
        for statement in block:
            position += 1
            turn = turns.get(position)
            count = (Assign(turn, turn + 1),) if turn is not None else ()
            out.append(walk.map_children(statement, lambda b, count=count: (*visit(b), *count)))  # type: ignore[misc]
        return tuple(out)

    return visit(body)
