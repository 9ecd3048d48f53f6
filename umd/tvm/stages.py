"""One stage, for a whole tile of its loops' indices at once: its expressions, and its store."""

import operator
from collections.abc import Mapping
from typing import Any

import attrs

from accelemu.uapi.cmd.tiles import DType
from accelemu.umd.compiler.frontend.values import as_tile
from accelemu.umd.compiler.ir import scalars
from accelemu.umd.compiler.ir.nodes import INTEGERS, Ref
from accelemu.umd.compiler.ir.scalars import Binary, Expr, binary
from accelemu.umd.compiler.lanes import floats, formulas
from accelemu.umd.compiler.lanes.boxes import box_of
from accelemu.umd.compiler.lanes.formulas import Element, Formula, Frame
from accelemu.umd.compiler.lanes.recorder import Recorder, range_of
from accelemu.umd.tvm.nests import Apply, Array, Load, Node, Stage
from accelemu.umd.tvm.storage import InMemory, OnChip

_ON_FLOATS = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.truediv,
    "//": operator.floordiv,
    "%": operator.mod,
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    "max": floats.FUNCTIONS["maximum"],
    "min": floats.FUNCTIONS["minimum"],
    **floats.FUNCTIONS,
}


@attrs.frozen
class Evaluator:
    recorder: Recorder
    storage: Mapping[Array, InMemory | OnChip]
    stage: Stage
    """With lanes for its own loops."""
    _known: dict[tuple[Node, bool], Formula] = attrs.Factory(dict)

    # The store.

    def compute(self) -> None:
        """As it stands, with no regard for what it reduces."""
        self.initialise()
        source, target = self.part(self.stage.value), self.part(self.stage.target)
        whole = target and not target[1].part and len(target[0].region.writers) == 1
        if source and target and whole and source[0].is_apart and source[2] == target[2]:
            target[0].copy_to(target[1], source[1])
        else:
            self.write(self.value(self.stage.value))

    def initialise(self) -> None:
        if self.stage.init is not None:
            with self.recorder.when(self.index(self.stage.first)):
                self.write(self.value(self.stage.init))

    def write(self, value: Formula) -> None:
        indices, home = self.indices(self.stage.target), self.storage[self.stage.target.array]
        mask = self.mask(indices)
        if isinstance(home, OnChip) and self.cuts_only_overhang(self.stage.target, mask):
            mask = 1  # Nothing reads a cache there.
        home.write(indices, mask, value)
        self.recorder.forget()
        self._known.clear()

    # Loads.

    def indices(self, load: Load, guarded: bool = False) -> list[Expr]:
        return [self.value(index, guarded) for index in load.indices]

    def part(self, node: Node) -> tuple[OnChip, Ref, Frame] | None:
        """Of a cache, if the node is a plain load of that."""
        if not (isinstance(node, Load) and isinstance(home := self.storage[node.array], OnChip)):
            return None
        found = home.part(self.indices(node))
        return found and (home, *found)

    def mask(self, indices: list[Expr]) -> Expr:
        """As much of the predicate as is about the lanes of these indices."""
        own, conditions = (
            {*formulas.lanes(*indices)},
            formulas.conjuncts(self.index(self.stage.predicate)),
        )
        return formulas.both(*(each for each in conditions if {*formulas.lanes(each)} <= own))

    def cuts_only_overhang(self, load: Load, mask: Expr) -> bool:
        """Whether all the lanes that the mask leaves out are outside the load's buffer."""
        prover, lanes = self.recorder.prover, formulas.lanes(mask)
        inside, wanted = (box_of(each, lanes, prover) for each in (self._inside(load), mask))
        shorter = (prover.at_most(inside.stops[each], wanted.stops[each]) for each in lanes)
        return wanted.is_corner and wanted.gate == 1 and all(shorter)

    def _inside(self, load: Load) -> Expr:
        compare, conditions = self.recorder.prover.compare, []
        for index, side in zip(self.indices(load, True), load.array.shape, strict=True):
            conditions += [compare("<=", 0, index), compare("<", index, side)]
        return formulas.both(*conditions)

    # Expressions.

    def value(self, node: Node, guarded: bool = False) -> Any:
        """Under a condition a load is `guarded`: it may be outside its buffer, and then gives 0."""
        if not isinstance(node, Load | Apply):
            return node if isinstance(node, float) else self.index(node)
        if (node, guarded) not in self._known:
            if isinstance(node, Load):
                indices = self.indices(node, guarded)
                mask = formulas.both(self.mask(indices), self._inside(node) if guarded else 1)
                self._known[node, guarded] = self.storage[node.array].read(indices, mask)
            else:
                self._known[node, guarded] = self._apply(node, guarded)
        return self._known[node, guarded]

    def index(self, expr: Expr) -> Expr:
        """Rebuilt with what is known of the loops."""
        if not isinstance(expr, Binary):
            return expr
        return self._integer(expr.op, self.index(expr.a), self.index(expr.b))

    def cast(self, value: Any, dtype: DType) -> Any:
        recorder = self.recorder
        if dtype in INTEGERS and not self._is_float(value):
            low, high = map(int, range_of(dtype))
            fits = dtype == DType.I32 or recorder.prover.within(value, low, high)
            return value if fits else (value - low) % (high - low + 1) + low
        if isinstance(value, int | float) and dtype not in INTEGERS:
            return floats.rounded(float(value), dtype)
        frame = formulas.frame_of(value)
        return recorder.element(as_tile(recorder.operand(value, frame)).to(dtype), frame)

    def _integer(self, name: str, a: Expr, b: Expr) -> Expr:
        prover = self.recorder.prover
        if name in ("//", "%", "/", "rem"):
            divide = prover.divide if name in ("//", "%") else prover.divide_as_c
            return divide(a, b)[name in ("%", "rem")]
        if name in scalars.COMPARISONS:
            return prover.compare(name, a, b)
        return formulas.both(a, b) if name == "&" else binary(name, a, b)

    def _apply(self, node: Apply, guarded: bool) -> Any:
        recorder, name, dtype = self.recorder, node.name, node.dtype
        args = [self.value(arg, guarded or name == "select") for arg in node.args]
        if name == "cast":
            return self.cast(args[0], dtype)
        if name == "select":
            return recorder.select(args[0], args[1], args[2], dtype)
        if name in (*scalars.OPERATORS, "/", "rem") and not any(map(self._is_float, args)):
            return self.cast(self._integer(name, *args), dtype)
        function, bounds = _ON_FLOATS[name], (0, 1) if dtype == DType.I8 else None
        return recorder.apply(lambda *each: function(*each).to(dtype), *args, bounds=bounds)

    def _is_float(self, value: Formula) -> bool:
        if isinstance(value, Element):
            return self.recorder.function.buffers[value.tile].dtype not in INTEGERS
        return isinstance(value, float)
