"""From TTIR to the tile IR, for one launch's arguments and grid.

It walks the ops in order, and gives each value a formula. A load whose index wraps, as in
`offsets % M`, is first taken to be a masked one. If anything then depends on its wrapped lanes,
the lowering starts again and gathers them.
"""

import contextlib
import functools
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

import attrs

from accelemu.umd.compiler.errors import CompileError
from accelemu.umd.compiler.frontend.prelude import PRELUDE
from accelemu.umd.compiler.ir.nodes import Function, Tensor
from accelemu.umd.compiler.ir.scalars import Binary, Expr
from accelemu.umd.compiler.lanes import formulas
from accelemu.umd.compiler.lanes.formulas import Element, PaddingMatters
from accelemu.umd.compiler.lanes.recorder import Recorder
from accelemu.umd.triton.control import Control, hint_of
from accelemu.umd.triton.elementwise import Elementwise
from accelemu.umd.triton.integers import Integers
from accelemu.umd.triton.memory import ATOMICS, Memory
from accelemu.umd.triton.reductions import Reductions, command_of
from accelemu.umd.triton.shapes import Shapes
from accelemu.umd.triton.ttir import POINTER, BasicBlock, Operation, symbol_in, values_in
from accelemu.umd.triton.values import FLOATS, Value, rounded

_EXITS = ("tt.return", "scf.yield", "scf.condition", "tt.reduce.return", "tt.scan.return")
_HINTS = ("llvm.intr.assume", "gpu.barrier", "ttg.barrier")
"""They have no effect here: the compiler orders a block's accesses to a tensor by itself."""
_LONGEST_FORMULA = 200


class Pointer(NamedTuple):
    tensor: str
    offset: int = 0


def lower(
    functions: Mapping[str, Operation],
    tensors: Iterable[Tensor],
    arguments: Sequence[Pointer | int | float],
    grid: Sequence[int],
) -> Function:
    """The first of `functions`, with a value for each of its parameters."""
    (name, kernel), declared, in_full = next(iter(functions.items())), list(tensors), set[int]()
    values = [
        Value((), POINTER, given.offset, given.tensor)
        if isinstance(given, Pointer)
        else Value((), kind.kind, rounded(given, kind.kind) if kind.kind in FLOATS else int(given))
        for given, kind in zip(arguments, kernel.types, strict=True)
    ]
    while True:
        recorder = Recorder(Function(name, {each.name: each for each in declared}))
        try:
            with recorder.builder.recording():
                Lowering(recorder, functions, in_full).launch(kernel, values, grid)
            return recorder.finish()
        except PaddingMatters as error:
            in_full |= error.sources


class Lowering:
    def __init__(
        self, recorder: Recorder, functions: Mapping[str, Operation], in_full: Collection[int]
    ) -> None:
        self.recorder, self.integers = recorder, Integers(recorder)
        self.values: dict[str, Value] = {}
        self._functions, self._control = functions, Control(self)
        self._elementwise = Elementwise(recorder, self.integers)
        self._shapes = Shapes(recorder, self._elementwise)
        self._reductions = Reductions(recorder, self._elementwise)
        self._memory = Memory(recorder, self.integers, in_full)
        self._grid: dict[str, tuple[Expr, int]] = defaultdict(lambda: (0, 1))
        self._users: dict[str, list[Operation]] = defaultdict(list)
        self._all = [op for function in functions.values() for op in function.walk()]
        for op in self._all:
            for operand in op.operands:
                self._users[operand].append(op)

    def launch(self, kernel: Operation, arguments: list[Value], grid: Sequence[int]) -> None:
        recorder, serial = self.recorder, any(op.name in ATOMICS for op in self._all)
        with contextlib.ExitStack() as loops:
            for axis, extent in reversed([*zip("xyz", grid, strict=False)]):
                if serial:
                    index = loops.enter_context(recorder.loop(f"pid_{axis}", extent))
                else:
                    index = recorder.grid_axis(f"pid_{axis}", extent)
                self._grid[axis] = (index if extent > 1 else 0, extent)
            self._call(kernel, arguments)

    def region(self, blocks: list[BasicBlock], bound: Mapping[str, Value]) -> list[Value]:
        """Record it with these arguments, and give what it yields."""
        outer, self.values = self.values, {**self.values, **bound}
        where = self.recorder.builder.where
        results = self._block(blocks[0], blocks, ())
        self.values, self.recorder.builder.where = outer, where
        return results

    def execute(self, op: Operation) -> list[Value]:
        builder = self.recorder.builder
        builder.where = where = op.where or builder.where
        try:
            results = self._lower(op)
            for name, value in zip(op.results, results, strict=True):
                self.values[name] = self._named(hint_of(name), value)
        except CompileError as error:
            raise (error if error.where else CompileError(error.message, where)) from None
        return [self.values[name] for name in op.results]

    def _call(self, function: Operation, arguments: list[Value]) -> list[Value]:
        bound = dict(zip(function.operands, arguments, strict=True))
        return self.region(function.regions[0], bound)

    def _block(
        self, block: BasicBlock, others: list[BasicBlock], path: tuple[str, ...]
    ) -> list[Value]:
        """An early `return` leaves branches between blocks. Each side then runs to the end."""

        def jump(target: str) -> list[Value]:
            label = "^" + target.split("(")[0].strip(" ,")
            if label in path:
                raise CompileError("a loop with a `return` in it is not supported", op.where)
            goal = next(each for each in others if each.label == label)
            given = [self.values[name] for name in values_in(target)]
            self.values.update(zip(goal.arguments, given, strict=True))
            return self._block(goal, others, (*path, label))

        for op in block.operations:
            if op.name in _EXITS:
                return [self.values[name] for name in op.operands]
            if op.name in ("cf.br", "cf.cond_br"):
                arms = [functools.partial(jump, target) for target in op.text.split("^")[1:]]
                return (
                    self._control.branch(self.values[op.operands[0]], arms)
                    if arms[1:]
                    else arms[0]()
                )
            self.execute(op)
        return []

    def _lower(self, op: Operation) -> list[Value]:
        if op.name == "scf.for":
            return self._control.for_loop(op)
        if op.name == "scf.while":
            return self._control.while_loop(op)
        args = [self.values[name] for name in op.operands]
        match op.name:
            case "scf.if":
                regions = [*op.regions, [BasicBlock()]][:2]
                arms = [functools.partial(self.region, region, {}) for region in regions]
                return self._control.branch(args[0], arms, op.results)
            case "scf.execute_region":
                return self.region(op.regions[0], {})
            case "tt.call":
                return self._call(self._functions[symbol_in(op.text)], args)
            case "tt.get_program_id" | "tt.get_num_programs":
                return [Value((), "i32", self._grid[op.word][op.name == "tt.get_num_programs"])]
            case "tt.load":
                return [self._memory.load(op, *args)]
            case "tt.store":
                self._memory.store(*args)
            case name if name in ATOMICS:
                return [self._memory.atomic(op, bool(self._users[op.results[0]]), *args)]
            case "tt.dot":
                return [self._reductions.dot(*args)]
            case "tt.reshape" if self._only_reduced(op):
                return args
            case "tt.reduce" | "tt.scan":
                return self._fold(op, args)
            case "tt.assert":
                self.recorder.check(args[0].formula, op.string)
            case "tt.print":
                self._print(op, args)
            case name if name not in _HINTS:
                if (value := self._elementwise.lower(op, args)) is not None:
                    return [value]
                if (values := self._shapes.lower(op, args)) is not None:
                    return values
                raise CompileError(f"Triton's {name} is not supported")
        return []

    def _fold(self, op: Operation, args: list[Value]) -> list[Value]:
        reductions, axis = self._reductions, int(op.attribute("axis"))

        def operator(operands: list[Value]) -> list[Value]:
            bound = dict(zip(op.regions[0][0].arguments, operands, strict=True))
            return self.region(op.regions[0], bound)

        if any(inner.name.startswith(("scf.", "cf.")) for inner in op.walk()):
            raise CompileError("the operator of a reduction or a scan cannot branch; use tl.where")
        if op.name == "tt.scan":
            return reductions.scan(operator, args, axis, op.attribute("reverse") == "true")
        if (command := command_of(op)) is None:
            return reductions.reduce(operator, args, axis)
        value = args[0]
        for each in [axis] if op.types[-1].shape else reversed(range(len(value.shape))):
            value = reductions.command(command, value, each)
        return [value]

    def _only_reduced(self, reshape: Operation) -> bool:
        """A reduction over all axes flattens its operand first, which it need not."""
        users = self._users[reshape.results[0]]
        flat = len(reshape.types[-1].shape) == 1
        return flat and all(each.name == "tt.reduce" and command_of(each) for each in users)

    def _print(self, op: Operation, args: list[Value]) -> None:
        signs = op.attribute("isSigned").split(",") if args else []
        items = []
        for value, sign in zip(args, signs, strict=True):
            formulas.insist(formula := value.formula)
            if not value.is_float:
                formula = self.integers.number(value, bool(int(sign)))
            frame = formulas.frame_of(*filter(None, value.lanes))
            show = self.recorder.tile if any(frame) else self.recorder.operand
            items.append(show(formula, frame))
        pids = [self.recorder.operand(self._grid[axis][0], (None, None)) for axis in "xyz"]
        PRELUDE["print"]("pid", *pids, op.string.strip(), *items)

    def _named(self, hint: str, value: Value) -> Value:
        """What is costly to compute at each use gets a variable, and tiles get the user's names."""
        formula, recorder = value.formula, self.recorder
        long = formulas.length(formula) > _LONGEST_FORMULA
        if isinstance(formula, Element) and hint:
            recorder.builder.christen(formula.tile, hint)
        elif isinstance(formula, Binary) and formulas.is_scalar(formula):
            if long or formula.op in ("//", "%", "min", "max"):
                return value.holding(recorder.let(hint or "value", formula))
        elif long:
            if value.bits == 64:
                self.integers.must_fit(formula)
            frame, tile = formulas.frame_of(formula), recorder.tile(formula, None, value.dtype)
            held = recorder.element(tile, frame, formulas.doubts(formula), value.bounds)
            return attrs.evolve(value, formula=held)
        return value
