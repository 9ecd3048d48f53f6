"""Variables for the values that leave a branch, or go round a loop.

Pointers that all move by the same amount keep their strides, and only that amount is a variable.
Anything else is kept in a tile.
"""

from collections.abc import Sequence

import attrs

from accelemu.umd.compiler.errors import CompileError
from accelemu.umd.compiler.frontend.values import Tile
from accelemu.umd.compiler.ir import scalars
from accelemu.umd.compiler.ir.nodes import Assign, Ref
from accelemu.umd.compiler.ir.scalars import Expr, Var
from accelemu.umd.compiler.lanes import formulas
from accelemu.umd.compiler.lanes.formulas import Element
from accelemu.umd.compiler.lanes.recorder import Recorder
from accelemu.umd.triton.integers import Integers
from accelemu.umd.triton.values import Value


@attrs.frozen
class Variable:
    value: Value
    """What reading it gives."""
    home: Var | Ref

    @classmethod
    def covering(cls, recorder: Recorder, hint: str, values: Sequence[Value]) -> "Variable":
        """A new one that can hold any of these. An integer one is declared at once."""
        first, given = values[0], [each.formula for each in values]
        if len(tensors := sorted({each.tensor for each in values})) > 1:
            raise CompileError(f"a pointer cannot be into either {' or '.join(tensors)}")
        pattern = _pattern(first)
        if pattern is not None and all(_pattern(each) == pattern for each in values):
            var = recorder.function.new_var(hint)
            recorder.builder.block.append(Assign(var, 0))
            if first.bounds and not pattern:
                recorder.prover.bound(var, first.bounds)
            return cls(first.holding(var + formulas.total(pattern)), var)
        frame = formulas.frame_of(*given)
        ref = recorder.function.new_buffer(hint, first.dtype, *formulas.sides(frame))
        held = recorder.element(Tile(ref), frame, formulas.doubts(*given), first.bounds)
        return cls(first.holding(held), ref)

    def holds(self, value: Value) -> bool:
        own, new = self.value.formula, value.formula
        if value.tensor != self.value.tensor:
            return False
        if isinstance(self.home, Var):
            return _pattern(value) == _pattern(self.value)
        fits = {*formulas.lanes(new)} <= {*formulas.lanes(own)}
        return fits and formulas.doubts(new) <= formulas.doubts(own)


def assign(integers: Integers, variables: Sequence[Variable], values: Sequence[Value]) -> None:
    """All at once, as in `a, b = b, a`."""
    recorder, builder = integers.recorder, integers.recorder.builder
    changes = [pair for pair in zip(variables, values, strict=True) if pair[0].value != pair[1]]
    homes = {variable.home.name for variable, _ in changes}
    later: list[tuple[Var | Ref, Expr | float | Ref]] = []
    for variable, value in changes:
        home, formula = variable.home, value.formula
        if value.kind == "i64" and isinstance(home, Ref):
            integers.must_fit(formula)
        if isinstance(home, Var):
            formula = formulas.split(formula, formulas.lanes)[1]
        if isinstance(home, Var) or formulas.is_scalar(formula):
            if homes & {*scalars.variables(formula)} - {home.name}:
                builder.block.append(Assign(aside := recorder.function.new_var("aside"), formula))
                formula = aside
            later.append((home, formula))
            continue
        own: Element = variable.value.formula
        source = recorder.tile(formula, own.frame, value.dtype).ref
        if source.name in homes:
            kept = recorder.function.new_buffer("aside", value.dtype, *formulas.sides(own.frame))
            builder.emit("move", kept, source)
            source = kept
        later.append((home, source))
    for home, new in later:
        if isinstance(home, Var):
            builder.block.append(Assign(home, new))  # type: ignore[arg-type]
        else:
            builder.emit("move" if isinstance(new, Ref) else "fill", home, new)


def _pattern(value: Value) -> dict[Expr, int] | None:
    """The terms of an integer that differ from lane to lane; or None if it needs a tile."""
    if value.is_float or formulas.elements(value.formula):
        return None
    varying = formulas.split(value.formula, formulas.lanes)[0]
    return None if varying and value.bounds else varying
