"""Which operands may touch the same bytes."""

from accelemu.umd.compiler.errors import CompileError
from accelemu.umd.compiler.ir import walk
from accelemu.umd.compiler.ir.nodes import REPORT_OPS, Function, Op, Ref, Window
from accelemu.umd.compiler.target import Target

_SCALAR_OPS = ("read", "write", *REPORT_OPS)


def queued(op: Op) -> bool:
    """Whether it goes to a pipe's queue. The control stream runs the others itself, at once."""
    return bool(op.pipe) and op.name not in _SCALAR_OPS


class Hazards:
    """Any two windows of a tensor are taken to overlap, and windows of different ones not to."""

    def __init__(self, function: Function, target: Target) -> None:
        self.function, self.target = function, target
        self._written = walk.written(function.body)
        commands = [op for op in walk.ops(function.body) if queued(op)]
        self._in_queues = {operand.name for op in commands for operand in (*op.reads, *op.writes)}
        spans = {}
        for name, buffer in function.buffers.items():
            if not buffer.scope or buffer.address is None:
                raise CompileError(f"tile {name} has no scope or no address")
            end = buffer.address + target.size(buffer) * (buffer.copies or 1)
            spans[name] = (target.scopes[buffer.scope].memory, buffer.address, end)
        self.overlapping = {name: [name] for name in function.tensors} | {
            name: [n for n, (m, a, b) in spans.items() if a < end and start < b and m == memory]
            for name, (memory, start, end) in spans.items()
        }
        """For each tile and tensor, those that share bytes with it, itself included."""

    def operands(self, op: Op) -> list[Ref | Window]:
        """Those of a queued op that something writes."""
        touched = (*op.reads, *op.writes) if queued(op) else ()
        return [operand for operand in touched if operand.name in self._written]

    def needs_idle_core(self, op: Op) -> bool:
        """Whether the control stream itself touches bytes that a pipe may be working on."""
        names = (operand.name for operand in (*op.reads, *op.writes))
        return not queued(op) and any(n in self._written and n in self._in_queues for n in names)
