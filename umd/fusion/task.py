"""A task: one kernel with its operands, and the ways in which it can be cut into tiles.

Every strategy chooses among the same tilings, and none holds an address. So a task that has been
tuned on a timing-only machine runs unchanged on another.
"""

import copy
import itertools
import math
import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, Self

import attrs
import numpy as np

from accelemu.uapi.cmd.tiles import ITEM_BYTES
from accelemu.uapi.errors import InputError
from accelemu.uapi.structs import abi
from accelemu.umd.compiler import Kernel, Program
from accelemu.umd.compiler.codegen import WORKSPACE
from accelemu.umd.compiler.errors import DoesNotFitError
from accelemu.umd.compiler.frontend.signature import array_of
from accelemu.umd.compiler.ir import walk
from accelemu.umd.compiler.ir.scalars import evaluate
from accelemu.umd.device import Device
from accelemu.umd.hexagon.device import HexagonDevice
from accelemu.umd.ops.call import Call, Operand, dtype_of, shape_of
from accelemu.umd.xdna.device import XdnaDevice

NAME_LENGTH = 18
"""A label has 32 bytes, and names the stage too."""
_SMALLER_TILINGS = 2


class Address(NamedTuple):
    """A launch argument: where one of the task's operands lies."""

    operand: int


@attrs.frozen(eq=False)
class Tiling:
    """A whole pipelined kernel, as it runs alone."""

    name: str
    code: Any
    arguments: tuple[Address | int, ...]
    scratch_bytes: int
    """Of VTCM; or of one core's scratchpads, where each has its own."""
    blocks: int = 1


def _check_name(_: object, __: object, name: str) -> None:
    if not re.fullmatch(rf"[\w.+-]{{1,{NAME_LENGTH}}}", name, re.ASCII):
        raise InputError(f"a task's name is 1 to {NAME_LENGTH} letters or digits, not {name!r}")


@attrs.frozen(eq=False)
class Task:
    """Make one with `Task.of_kernel` or `Task.of_op`."""

    name: str = attrs.field(validator=_check_name)
    operands: tuple[Operand, ...]
    writes: frozenset[int]
    """The places in `operands` of its results."""
    tilings: tuple[Tiling, ...]
    """The first is the one that it has outside fusion."""

    @classmethod
    def of_op(
        cls, device: Device, call: Call, out: Operand, *, name: str = "", **options: Any
    ) -> Self:
        """An op of the library, with the array or the buffer for its result."""
        if (shape_of(out), dtype_of(out)) != (call.shape, call.dtype):
            raise InputError(f"out must be {call.dtype} of shape {call.shape}")
        keywords = {**call.constants, **options}
        return cls.of_kernel(device, call.kernel, out, *call.inputs, name=name, **keywords)

    @classmethod
    def of_kernel(
        cls, device: Device, kernel: Kernel, /, *args: Any, name: str = "", **keywords: Any
    ) -> Self:
        """A tile kernel, with the arguments that `kernel.run` would take."""
        given = kernel._call(device, args, dict(keywords)).args
        arrays = {id(each): each for each in given if array_of(each) is not None}
        places = {key: place for place, key in enumerate(arrays)}
        operands, writes, tilings = list(arrays.values()), set(), []
        for program in _programs(device, kernel, args, keywords):
            (step,), values = program.steps, program.bind(given)
            function, launch = step.function, step.launch
            blocks = evaluate(function.blocks, values)
            if blocks < 1:
                raise InputError(f"{kernel.name} has no blocks to run")
            written = values.keys() & walk.written(function.body)
            writes |= {places[id(values[tensor])] for tensor in written}
            for own in (each for each in launch.arguments if each not in values):
                size = launch.workspace * blocks
                if own != WORKSPACE:
                    tensor = function.tensors[own]
                    sides = (evaluate(side, values) for side in tensor.shape)
                    size = math.prod(sides) * ITEM_BYTES[tensor.dtype]
                values[own] = np.zeros(size, np.uint8)
                places[id(values[own])] = len(operands)
                operands.append(values[own])
            arguments = tuple(
                value if isinstance(value := values[each], int) else Address(places[id(value)])
                for each in launch.arguments
            )
            sizes = " ".join(f"{key}={size}" for key, size in program.tiles.items()) or "as written"
            tilings.append(Tiling(sizes, step.code, arguments, _scratch_bytes(program), blocks))
        name = name or re.sub(r"\W", "_", kernel.name, flags=re.ASCII)[: NAME_LENGTH - 2]
        return cls(name, tuple(operands), frozenset(writes), tuple(tilings))

    def results(self) -> list[Operand]:
        return [self.operands[place] for place in sorted(self.writes)]


def check_independent(tasks: Sequence[Task]) -> None:
    """Refuse tasks of which one writes what another touches."""
    if not 1 <= len(tasks) <= abi.DRM_ACCELEMU_MAX_ARGS:
        raise InputError(f"fusion takes 1 to {abi.DRM_ACCELEMU_MAX_ARGS} tasks, not {len(tasks)}")
    for writer, other in itertools.permutations(tasks, 2):
        for mine, theirs in itertools.product(sorted(writer.writes), range(len(other.operands))):
            if np.shares_memory(array_of(writer.operands[mine]), array_of(other.operands[theirs])):
                verb = "writes too" if theirs in other.writes else "reads"
                raise InputError(
                    f"{writer.name} and {other.name} cannot be fused: operand {mine} of "
                    f"{writer.name} is a result, which {other.name} {verb} as its operand {theirs}"
                )


def named_apart(tasks: Sequence[Task]) -> list[Task]:
    """Traces tell tasks by name, so those that share one are numbered."""
    names = [task.name for task in tasks]
    if len(set(names)) == len(names):
        return list(tasks)
    return [
        attrs.evolve(task, name=f"{task.name[: NAME_LENGTH - 3]}.{number}")
        for number, task in enumerate(tasks, 1)
    ]


def _programs(
    device: Device, kernel: Kernel, args: tuple[Any, ...], keywords: dict[str, Any]
) -> Iterator[Program]:
    """As it compiles alone, and for less of what tasks have to share: VTCM, or columns."""
    program = kernel.compile(device, *args, **keywords)
    launch = program.steps[0].launch
    if len(program.steps) > 1 or launch.sites or launch.direct < len(launch.arguments):
        raise InputError(
            f"{kernel.name} cannot be a task, which is one launch of at most {launch.slots} "
            "arguments with no print or assert"
        )
    yield program
    for _ in range(_SMALLER_TILINGS if isinstance(device, HexagonDevice) else 0):
        smaller: Any = copy.copy(device)
        smaller.figures = {**smaller.figures, "vtcm.bytes": _scratch_bytes(program) // 2}
        smaller.backend = None
        try:
            program = kernel.compile(smaller, *args, **keywords)
        except DoesNotFitError:
            return
        yield program
    if isinstance(device, XdnaDevice):
        usable, narrower = device.target().columns, copy.copy(device)
        for columns in sorted({usable * quarters // 4 for quarters in (1, 2, 3)} - {0}):
            if columns < program.steps[0].code.columns:
                narrower.columns, narrower.backend = device.columns - usable + columns, None
                yield kernel.compile(narrower, *args, **keywords)


def _scratch_bytes(program: Program) -> int:
    target, tops = program.backend.target, dict[str, int]()
    for buffer in program.steps[0].function.buffers.values():
        if buffer.scope and (memory := target.scopes[buffer.scope].memory).base is not None:
            end = (buffer.address or 0) + target.size(buffer) * (buffer.copies or 1)
            tops[memory.name] = max(tops.get(memory.name, 0), end)
    return sum(tops.values())
