"""Decides which intermediates live in VTCM, has each batch scheduled, and runs it as one job."""

import functools
import operator
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import attrs

from accelemu.uapi.errors import InputError
from accelemu.uapi.sizes import round_up
from accelemu.uapi.structs import abi
from accelemu.umd.cmd.values import maximum, minimum
from accelemu.umd.compiler.backends import backend_for
from accelemu.umd.compiler.backends.hexagon import HexagonBackend
from accelemu.umd.compiler.ir.scalars import OPERATORS, Binary, Expr, Var
from accelemu.umd.graph.graph import HostNode, KernelNode
from accelemu.umd.graph.hexagon.batch import Address, Call, emit_batch
from accelemu.umd.graph.hexagon.kernels import KernelRoutine
from accelemu.umd.graph.hexagon.products import Product
from accelemu.umd.graph.lowering import KernelWork, Lowering, Routine, resolve
from accelemu.umd.graph.memory import Memory
from accelemu.umd.graph.runlist import TCM_ALIGNMENT, Block
from accelemu.umd.graph.runners import StreamRunner
from accelemu.umd.graph.schedule import Op, Schedule, schedule
from accelemu.umd.graph.tensor import Integer, Tensor
from accelemu.umd.graph.tracing import HOST, Numbering, TracedRun

_BATCH_OPS = 1024
"""As in llama.cpp (HOST-2). A rival waits for VTCM until a batch ends."""
_KERNEL_BYTES_PER_NS = 20
"""Of its operands, for a rough estimate of a kernel's time."""
_OPERATORS = OPERATORS | {"min": minimum, "max": maximum}


class HexagonRunner(StreamRunner):
    def __init__(self, device: Any, name: str, memory: Memory) -> None:
        super().__init__(device, name, memory)
        backend = backend_for(device)
        assert isinstance(backend, HexagonBackend)
        self._backend = backend
        self._capacity: int = device.figures["vtcm.bytes"]
        self._ring = min(backend.threads - 1, 1)
        """For the transfers that run beside a kernel, if there is a second thread."""
        self._routines: dict[Routine, KernelRoutine] = {}
        self._codes: dict[int, bytes] = {}
        self._integers: Sequence[str] = ()

    def lower(self, node: KernelNode | HostNode, lowering: Lowering) -> Iterable[Op]:
        product = isinstance(node, KernelNode) and Product.of(node, self.device.figures)
        return [product.op()] if product else lowering.ops(node)

    def split(self, ops: Sequence[Op]) -> list[Sequence[Op]]:
        return [ops[at : at + _BATCH_OPS] for at in range(0, len(ops), _BATCH_OPS)]

    def plan(self, ops: Sequence[Op], private: set[Block], window: int) -> Schedule:
        residents = self._residents(ops, private)
        lowered: list[Op] = []
        for op in ops:
            staged = isinstance(op.work, Product)
            lowered += op.work.stages(residents) if staged else [self._kernel_op(op, residents)]
        return schedule(lowered, self._capacity, window=window, depths=self._backend.depths)

    async def load(self, numbering: Numbering, integers: Sequence[str]) -> None:
        if len(integers) > abi.DRM_ACCELEMU_MAX_ARGS:
            raise InputError(f"a graph takes {abi.DRM_ACCELEMU_MAX_ARGS} integers at most")
        self._integers = integers
        for batch in numbering.schedules:
            if batch.steps[0].op.resource != HOST:
                code = emit_batch(batch, numbering, self.memory.address, integers, self._ring)
                self._codes[id(batch)] = code
        await super().load(numbering, integers)

    async def launch(self, batch: Schedule, integers: Mapping[str, int], run: TracedRun) -> None:
        assert self._stream is not None
        args = (integers[name] for name in self._integers)
        run.job((await self._stream.launch(self._codes[id(batch)], *args, name=self.name)).job)

    def _routine(self, routine: Routine) -> KernelRoutine:
        if routine not in self._routines:
            self._routines[routine] = KernelRoutine(self._backend, routine.step)
        return self._routines[routine]

    def _scratch(self, work: KernelWork | Product) -> int:
        return (work if isinstance(work, Product) else self._routine(work.routine)).scratch

    def _residents(self, ops: Sequence[Op], private: set[Block]) -> dict[Block, Block]:
        """A VTCM block for each intermediate that all its users have room for, smallest first."""
        taken = {op: round_up(self._scratch(op.work), TCM_ALIGNMENT) for op in ops}
        users: dict[Block, list[Op]] = defaultdict(list)
        for op in ops:
            for block in dict.fromkeys((*op.reads, *op.writes)):
                if block in private:
                    users[block].append(op)
        residents = {}
        for block in sorted(users, key=operator.attrgetter("size")):
            twin = Block(block.name, block.size)
            if all(taken[op] + twin.room <= self._capacity for op in users[block]):
                residents[block] = twin
                taken.update((op, taken[op] + twin.room) for op in users[block])
        return residents

    def _kernel_op(self, op: Op, residents: Mapping[Block, Block]) -> Op:
        work: KernelWork = op.work
        routine = self._routine(work.routine)
        tiles = Block(f"{op.name}.tiles", routine.scratch)

        def argument(value: Any) -> Any:
            if isinstance(value, Tensor):
                return Address(residents.get(value.block, value.block), value.offset)
            return functools.partial(resolve, value) if isinstance(value, Integer) else value

        tensors = [each for each in work.arguments if isinstance(each, Tensor)]
        blocks = functools.partial(_word, work.routine.step.function.blocks, work.values)
        return attrs.evolve(
            op,
            resource="hvx",
            reads=tuple(residents.get(block, block) for block in op.reads),
            writes=(*(residents.get(block, block) for block in op.writes), tiles),
            cost=sum(tensor.nbytes for tensor in tensors) / _KERNEL_BYTES_PER_NS,
            excludes=routine.queues if self._ring else (*routine.queues, "dma"),
            work=Call(routine, [Address(tiles), blocks, *map(argument, work.arguments)]),
        )


def _word(expr: Expr, values: Mapping[str, Any], integers: Mapping[str, Any]) -> Any:
    if isinstance(expr, Binary):
        a, b = (_word(each, values, integers) for each in (expr.a, expr.b))
        return _OPERATORS[expr.op](a, b)
    return resolve(values[expr.name], integers) if isinstance(expr, Var) else expr
