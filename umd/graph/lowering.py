"""From nodes to ops: each kernel compiled, and each of its launches bound to tensors.

Identical nodes get the same program from their kernel, and so share all that is worked out here.
"""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple, TypeAlias

import attrs
import numpy as np

from accelemu.uapi.cmd.tiles import NUMPY_TYPES
from accelemu.uapi.errors import InputError
from accelemu.umd.compiler import Program, reports
from accelemu.umd.compiler.codegen import LOG, WORKSPACE
from accelemu.umd.compiler.ir import nodes, scalars, walk
from accelemu.umd.compiler.program import Step
from accelemu.umd.device import Device
from accelemu.umd.graph.graph import HostNode, KernelNode
from accelemu.umd.graph.runlist import Op
from accelemu.umd.graph.tensor import Integer, Kind, Storage, Tensor, new_tensor
from accelemu.umd.graph.tracing import HOST

Argument: TypeAlias = Tensor | Integer | int


@attrs.frozen(eq=False)
class Routine:
    """One launch of a program, for however many nodes."""

    program: Program
    step: Step
    reads: frozenset[str]
    writes: frozenset[str]


class KernelWork(NamedTuple):
    """The work of an op that is a launch."""

    routine: Routine
    values: Mapping[str, Argument]
    """For each of the program's parameters and temporaries."""

    @property
    def arguments(self) -> list[Argument]:
        return [self.values[name] for name in self.routine.step.launch.arguments]

    def blocks(self, integers: Mapping[str, int]) -> int:
        blocks = self.routine.step.function.blocks
        if isinstance(blocks, int):
            return blocks
        given = {name: resolve(self.values[name], integers) for name in scalars.variables(blocks)}
        return scalars.evaluate(blocks, given)


def resolve(value: Any, integers: Mapping[str, int]) -> Any:
    return integers[value.name] if isinstance(value, Integer) else value


class _StandIn(int):
    """For an `Integer`, while its kernel is compiled. It is told from others by identity."""


class Lowering:
    def __init__(self, device: Device) -> None:
        self.log = new_tensor("the kernels' log", Kind.INPUT, reports.LOG_BYTES, np.uint8)
        self.sites: list[nodes.Op] = []
        """Every kernel's prints and assertions, which share that one log."""
        self._device = device
        self._routines: dict[Program, list[Routine]] = {}

    def ops(self, node: KernelNode | HostNode) -> Iterator[Op]:
        if isinstance(node, HostNode):
            yield _op(node, node.name, HOST, node.inputs, node.outputs, node)
            return
        program, values = self._bind(node)
        routines = self._routines_of(program)
        for index, routine in enumerate(routines):
            self._add_temporaries(node, routine.step, values)
            tensors = {n: t for n, t in values.items() if isinstance(t, Tensor)}
            yield _op(
                node,
                f"{node.name}.{index}" if len(routines) > 1 else node.name,
                "core",
                [tensor for name, tensor in tensors.items() if name in routine.reads],
                [tensor for name, tensor in tensors.items() if name in routine.writes],
                KernelWork(routine, dict(values)),
            )

    def _bind(self, node: KernelNode) -> tuple[Program, dict[str, Argument]]:
        originals: dict[int, Tensor | Integer] = {}

        def stand_in(value: Any) -> Any:
            if not isinstance(value, Tensor | Integer):
                return value
            new = value.stand_in() if isinstance(value, Tensor) else _StandIn(value.most or 1)
            originals[id(new)] = value
            return new

        args = [stand_in(each) for each in node.args]
        keywords = {name: stand_in(each) for name, each in node.keywords.items()}
        try:
            call = node.kernel._call(self._device, tuple(args), keywords)
            program, taken = node.kernel._program(call), call.args
        except InputError as error:
            error.args = (f"node '{node.name}': {error}",)
            raise
        for key in originals.keys() - set(map(id, taken)):
            raise InputError(
                f"node '{node.name}': its kernel is compiled for the value of {originals[key]}, so "
                "a run cannot give that"
            )
        values = program.bind(taken)
        named = zip(values, taken, strict=False)  # The sides of dynamic tensors come last.
        return program, values | {name: originals.get(id(v), values[name]) for name, v in named}

    def _routines_of(self, program: Program) -> list[Routine]:
        if program not in self._routines:
            self._routines[program] = [self._routine(program, step) for step in program.steps]
        return self._routines[program]

    def _routine(self, program: Program, step: Step) -> Routine:
        function = step.function
        if LOG in step.launch.arguments:
            launch = attrs.evolve(step.launch, sites=self.sites)
            step = Step(function, launch, program.backend.emit(function, launch))
        own = {WORKSPACE} if step.launch.workspace else set()
        reads, writes = walk.read(function.body), walk.written(function.body)
        return Routine(program, step, frozenset(reads), frozenset({*writes, *own}))

    def _add_temporaries(self, node: KernelNode, step: Step, values: dict[str, Argument]) -> None:
        def most(size: scalars.Expr) -> int:
            given: dict[str, Any] = {name: values[name] for name in scalars.variables(size)}
            for name, value in given.items():
                given[name] = value.most if isinstance(value, Integer) else value
                if given[name] is None:
                    raise InputError(
                        f"node '{node.name}' needs memory that grows with '{value.name}': give "
                        "that integer a `most`"
                    )
            return max(scalars.evaluate(size, given), 0)

        for name in step.launch.arguments:
            label = f"{node.name}.{name}"
            if name == LOG:
                values[name] = self.log
            elif name == WORKSPACE:
                size = step.launch.workspace * most(step.function.blocks)
                values[name] = new_tensor(label, Kind.INTERMEDIATE, size, np.uint8)
            elif name not in values:
                tensor = step.function.tensors[name]
                shape, dtype = tuple(map(most, tensor.shape)), NUMPY_TYPES[tensor.dtype]
                values[name] = new_tensor(label, Kind.INTERMEDIATE, shape, dtype)


def _op(
    node: KernelNode | HostNode, name: str, resource: str, reads: Any, writes: Any, work: Any
) -> Op:
    blocks: list[tuple[Storage, ...]] = [
        tuple(dict.fromkeys(tensor.block for tensor in tensors)) for tensors in (reads, writes)
    ]
    return Op(name, resource, blocks[0], blocks[1], node=node.name, kind=node.op, work=work)
