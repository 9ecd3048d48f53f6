"""Code for a control stream that waits by counting what its queues have finished.

Each queue has a register for the entries pushed and one for those popped. A flag is a ticket: the
count at its `set`, up to which a `wait` pops (`passes/auto_sync/tickets.py`).
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

from accelemu.uapi.cmd.tiles import Word
from accelemu.umd.cmd.values import Register, maximum
from accelemu.umd.compiler.codegen import Builder, Emitter, Launch
from accelemu.umd.compiler.errors import CompileError
from accelemu.umd.compiler.ir import scalars, walk
from accelemu.umd.compiler.ir.nodes import Function
from accelemu.umd.compiler.ir.scalars import Expr
from accelemu.umd.compiler.target import Target


class _Queue(NamedTuple):
    depth: int
    pushed: Register
    popped: Register
    tickets: dict[int, Register]


class CountingEmitter(Emitter[Builder]):
    """`depths` has, for each pipe with a queue, how many entries may be unpopped."""

    def __init__(
        self,
        cb: Builder,
        function: Function,
        target: Target,
        launch: Launch,
        depths: Mapping[str, int],
    ) -> None:
        super().__init__(cb, function, target, launch)
        self._queues = {
            pipe: _Queue(max(depth, 1), cb.variable(), cb.variable(), {})
            for pipe, depth in depths.items()
        }
        for op in walk.ops(function.body):
            if op.name == "set" and op.pipe in self._queues:
                tickets = self._queues[op.pipe].tickets
                flag: Any = op.args[0]
                tickets |= {n: cb.variable() for n in _candidates(flag) if n not in tickets}

    def enqueue(self, pipe: str, command: Any) -> None:
        raise NotImplementedError

    def pop(self, pipe: str) -> None:
        """Wait for the oldest entry."""
        raise NotImplementedError

    def push(self, pipe: str, command: Any) -> None:
        queue = self._queues[pipe]
        self.cb.assign(queue.pushed, queue.pushed + 1)
        self._retire(pipe, queue.pushed - queue.depth)
        self.enqueue(pipe, command)

    def set_flag(self, source: str, target: str, flag: Expr) -> None:
        if queue := self._queues.get(source):
            for number in _candidates(flag):
                ticket, chosen = queue.tickets[number], self.word(scalars.equal(flag, number))
                self.cb.assign(ticket, maximum(ticket, queue.pushed * chosen))

    def wait_flag(self, source: str, target: str, flag: Expr) -> None:
        if queue := self._queues.get(source):
            known = (n for n in _candidates(flag) if n in queue.tickets)
            ticket = sum(queue.tickets[n] * self.word(scalars.equal(flag, n)) for n in known)
            self._retire(source, ticket)

    def barrier(self, pipe: str) -> None:
        for name, queue in self._queues.items():
            if pipe in ("", name):
                self._retire(name, queue.pushed)

    def _retire(self, pipe: str, count: Word) -> None:
        """Pop until this many entries have been."""
        cb, queue = self.cb, self._queues[pipe]
        with cb.loop(queue.popped, count):
            self.pop(pipe)
            cb.assign(queue.popped, queue.popped + 1)


def _candidates(flag: Expr) -> range:
    low, high = scalars.bounds(flag, {})
    if not 0 <= high - low < 16:
        raise CompileError(f"flag {flag} must have at most 16 values, as `base + turn % 2` has")
    return range(int(low), int(high) + 1)
