"""Ordering on queues that finish in order, and that the control stream waits for by counting.

After a queued command, `set` notes its place in the queue as the ticket of each buffer copy that it
touches. Before another command touches those bytes, `wait` retires entries up to that ticket.
Waiting twice, or for a ticket never taken, does nothing, so this holds under any control flow.
"""

from accelemu.umd.compiler.ir import walk
from accelemu.umd.compiler.ir.nodes import Block, Function, Op, Ref, Statement
from accelemu.umd.compiler.ir.scalars import Expr
from accelemu.umd.compiler.passes.auto_sync.hazards import Hazards


def insert_tickets(function: Function, hazards: Hazards) -> None:
    pipes = hazards.target.pipes
    users: dict[str, dict[str, None]] = {}
    for op in walk.ops(function.body):
        for operand in hazards.operands(op):
            users.setdefault(operand.name, {})[op.pipe] = None

    def copies(name: str) -> int:
        return (function.buffers[name].copies or 1) if name in function.buffers else 1

    first: dict[tuple[str, str], tuple[int, str]] = {}
    """For a buffer and a queue: its first ticket, and a pipe that will wait for it."""
    count = 0
    for name, own in users.items():
        sharers = [pipe for other in hazards.overlapping[name] for pipe in users.get(other, ())]
        for pipe in own:
            others = [p for p in sharers if p != pipe] or [pipe] * (not pipes[pipe].ordered)
            if others and not pipes[pipe].blocking:
                first[name, pipe], count = (count, others[0]), count + copies(name)

    def block(statements: Block) -> Block:
        out: list[Statement] = []
        waited: set[tuple[str, Expr]] = set()
        for statement in statements:
            if not isinstance(op := statement, Op):
                out.append(walk.map_children(statement, block))
                waited.clear()
                continue
            sets: dict[Expr, Op] = {}
            for operand in hazards.operands(op):
                slot = operand.slot if isinstance(operand, Ref) else 0
                for (name, pipe), (base, waiter) in first.items():
                    if pipe == op.pipe and name == operand.name:
                        sets[base + slot] = Op("set", None, (base + slot,), {"to": waiter}, pipe)
                    in_order = pipes[pipe].ordered or op.attributes.get("disjoint")
                    if name in hazards.overlapping[operand.name] and not (
                        pipe == op.pipe and in_order
                    ):
                        for each in [slot] if name == operand.name else range(copies(name)):
                            if (pipe, base + each) not in waited:
                                waited.add((pipe, base + each))
                                out.append(
                                    Op("wait", None, (base + each,), {"source": pipe}, op.pipe)
                                )
            out += [op, *sets.values()]
            if sets:
                waited.clear()
        return tuple(out)

    function.body = block(function.body)
