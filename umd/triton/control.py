"""Lowers `scf.for`, `scf.while` and branches.

A pointer that a loop advances by a fixed step becomes a formula of the loop's index, which is what
lets its loads be issued early. For the rest, the body is lowered again until the variables that
carry them can hold what it yields.
"""

import re
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, TypeAlias

import attrs

from accelemu.umd.compiler.ir import scalars, walk
from accelemu.umd.compiler.ir.nodes import Assign, For, If, Statement, While
from accelemu.umd.compiler.ir.scalars import Expr
from accelemu.umd.compiler.lanes import formulas
from accelemu.umd.compiler.lanes.formulas import PaddingMatters
from accelemu.umd.triton.ttir import BasicBlock, Operation
from accelemu.umd.triton.values import Value
from accelemu.umd.triton.variables import Variable, assign

if TYPE_CHECKING:
    from accelemu.umd.triton.lowering import Lowering

_STEPS = {"tt.addptr": 1, "arith.addi": 1, "arith.subi": -1}
_PURE = ("arith.", "tt.splat", "tt.broadcast", "tt.expand_dims", "tt.make_range")

_Trip: TypeAlias = Callable[[list[Statement], list[Value]], list[Value]]
"""Records one trip in a block, from the values that it is given, and gives those that it yields."""


def hint_of(name: str, default: str = "") -> str:
    """The Python variable that a value of TTIR is named after."""
    found = re.match(r"%([A-Za-z_]\w*?)(_\d+)*(\W|$)", name)
    return found[1] if found and not re.fullmatch(r"arg\d+|cst", found[1]) else default


@attrs.frozen
class Control:
    lowering: "Lowering"

    def branch(
        self, condition: Value, arms: Sequence[Callable[[], list[Value]]], names: Sequence[str] = ()
    ) -> list[Value]:
        recorder = self.lowering.recorder
        test = self._condition(condition)
        if isinstance(test, int):
            return arms[not test]()
        blocks, results = (list[Statement](), list[Statement]()), []
        for block, arm, holds in zip(blocks, arms, (test, scalars.equal(test, 0)), strict=True):
            with recorder.nested(block, holds):
                results.append(arm())
        variables = {}
        for at, pair in enumerate(zip(*results, strict=True)):
            if pair[0] != pair[1]:
                _must_outlast(pair, [*blocks[0], *blocks[1]])
                hint = hint_of(names[at], "choice") if names else "result"
                variables[at] = Variable.covering(recorder, hint, pair)
        for block, values in zip(blocks, results, strict=True):
            with recorder.nested(block):
                assign(
                    self.lowering.integers, [*variables.values()], [values[i] for i in variables]
                )
        recorder.builder.block.append(If(test, tuple(blocks[0]), tuple(blocks[1])))
        return [variables[at].value if at in variables else v for at, v in enumerate(results[0])]

    def for_loop(self, op: Operation) -> list[Value]:
        lowering, recorder, (block,) = self.lowering, self.lowering.recorder, op.regions[0]
        index, names, like = op.operands[0], op.operands[4::2], lowering.values[op.operands[1]]
        start, stop, step = (self._bound(lowering.values[name]) for name in op.operands[1:4])
        recorder.check(recorder.prover.compare("<", 0, step), "a loop's step must be positive")
        firsts = {name: lowering.values[op.operands[5 + 2 * at]] for at, name in enumerate(names)}
        yielded = dict(zip(names, block.operations[-1].operands, strict=True)) if names else {}
        steps = {name: self._step(op, block, name, yielded[name]) for name in names}
        carried = [name for name in names if steps[name] is None]
        var = recorder.function.new_var(hint_of(index, "i"))

        def after(trips: Expr, rest: list[Value]) -> dict[str, Value]:
            return dict(zip(carried, rest, strict=True)) | {
                name: firsts[name].holding(firsts[name].formula + trips * each)
                for name, each in steps.items()
                if each is not None
            }

        def trip(body: list[Statement], given: list[Value]) -> list[Value]:
            with recorder.prover.inside_loop(var, start, stop, step):
                bound = after((var - start) // step, given) | {index: like.holding(var)}
                results = dict(zip(names, lowering.region(op.regions[0], bound), strict=True))
            _must_outlast([results[name] for name in carried], [For(var, 0, 0, 1, tuple(body))])
            return [results[name] for name in carried]

        body, lasts = self._carry({name: firsts[name] for name in carried}, trip)
        loop = For(var, start, stop, step, tuple(body))
        recorder.builder.block.append(loop)
        ends = after(recorder.prover.maximum(scalars.cdiv(stop - start, step), 0), lasts)
        return [ends[name] for name in names]

    def while_loop(self, op: Operation) -> list[Value]:
        """Its first region, which has the condition, is recorded before the loop and in it."""
        lowering, recorder, names = self.lowering, self.lowering.recorder, op.operands[::2]
        going, arguments = recorder.function.new_var("going"), op.regions[1][0].arguments

        def test(values: list[Value]) -> list[Value]:
            bound = dict(zip(names, values, strict=True))
            condition, *passed = lowering.region(op.regions[0], bound)
            recorder.builder.block.append(Assign(going, self._condition(condition)))
            return passed

        def trip(body: list[Statement], given: list[Value]) -> list[Value]:
            results = test(lowering.region(op.regions[1], dict(zip(arguments, given, strict=True))))
            _must_outlast(results, body)
            return results

        firsts = test([lowering.values[name] for name in op.operands[1::2]])
        body, lasts = self._carry(dict(zip(arguments, firsts, strict=True)), trip)
        recorder.builder.block.append(While(going, tuple(body)))
        return lasts

    def _carry(self, firsts: dict[str, Value], trip: _Trip) -> tuple[list[Statement], list[Value]]:
        """A loop's body, and the values after the loop."""
        recorder, integers = self.lowering.recorder, self.lowering.integers
        seen = [[value] for value in firsts.values()]
        hints = [hint_of(name, "carried") for name in firsts]
        while True:
            variables = [Variable.covering(recorder, "carried", values) for values in seen]
            with recorder.nested(body := list[Statement]()):
                results = trip(body, [each.value for each in variables])
                if all(map(Variable.holds, variables, results)):
                    assign(integers, variables, results)
                    break
            seen = [[*values, result] for values, result in zip(seen, results, strict=True)]
        assign(integers, variables, [*firsts.values()])
        for variable, hint in zip(variables, hints, strict=True):
            recorder.builder.rename(variable.home.name, hint)
        return body, [each.value for each in variables]

    def _step(self, loop: Operation, block: BasicBlock, name: str, last: str) -> Expr | None:
        """What each trip adds to a carried integer, if that is always the same."""
        defined = {result: op for op in block.operations for result in op.results}
        changing = {loop.operands[0], *loop.operands[4::2]}

        def invariant(value: str) -> Value | None:
            if (op := defined.get(value)) is None:
                return None if value in changing else self.lowering.values[value]
            if not op.name.startswith(_PURE) or not all(map(invariant, op.operands)):
                return None
            return self.lowering.execute(op)[op.results.index(value)]

        total: Expr = 0
        while last != name:
            if (op := defined.get(last)) is None or op.name not in _STEPS:
                return None
            last, addend = op.operands
            if op.name == "arith.addi" and addend == name:
                last, addend = addend, last
            if (amount := invariant(addend)) is None or amount.bits < 32:
                return None
            total = total + amount.formula * _STEPS[op.name]
        return total

    def _bound(self, value: Value) -> Expr:
        return self.lowering.recorder.scalar(self.lowering.integers.number(value, True))

    def _condition(self, value: Value) -> Expr:
        recorder = self.lowering.recorder
        low, high = recorder.prover.bounds(test := recorder.scalar(value.formula))
        return int(low) if low == high else test


def _must_outlast(values: Sequence[Value], block: Sequence[Statement]) -> None:
    """A doubt can leave a block only if its limit means the same outside."""
    local = walk.scalars_written(block)
    doubts = formulas.doubts(*(each.formula for each in values))
    if lost := [doubt for doubt in doubts if local & {*scalars.variables(doubt.limit)}]:
        raise PaddingMatters(lost)
