"""Lowers the ops that move elements about. Most only rename lanes; the rest go through scratch."""

import math

import attrs

from accelemu.umd.compiler.ir.scalars import Expr, substitute
from accelemu.umd.compiler.lanes import formulas
from accelemu.umd.compiler.lanes.accesses import Access
from accelemu.umd.compiler.lanes.recorder import Recorder
from accelemu.umd.triton.elementwise import Elementwise
from accelemu.umd.triton.ttir import Operation
from accelemu.umd.triton.values import Value, lanes_of, position


@attrs.frozen
class Shapes:
    recorder: Recorder
    elementwise: Elementwise

    def lower(self, op: Operation, args: list[Value]) -> list[Value] | None:
        """None if it is not such an op."""
        match op.name:
            case "tt.make_range":
                shape, start = op.types[-1].shape, int(op.attribute("start"))
                return [Value(shape, "i32", position(shape) + start)]
            case "tt.splat" | "tt.broadcast":
                return [attrs.evolve(args[0], shape=op.types[-1].shape)]
            case "tt.expand_dims" | "tt.reshape" | "tt.unsplat":
                shape = () if op.name == "tt.unsplat" else op.types[-1].shape
                return [self.reshape(args[0], shape)]
            case "tt.trans":
                shape, order = op.types[-1].shape, op.attribute("order").split(",")
                return [moved(args[0], shape, [args[0].lanes[int(axis)] for axis in order])]
            case "tt.join":
                shape = op.types[-1].shape
                second = self.recorder.prover.compare(
                    "==", position(shape[-1:], lanes_of(shape)[-1:]), 1
                )
                return [
                    attrs.evolve(self.elementwise.select(second, args[1], args[0]), shape=shape)
                ]
            case "tt.split":
                shape = args[0].shape[:-1]
                return [self._pick(args[0], shape, position(shape) * 2 + half) for half in (0, 1)]
            case "tt.gather":
                source, picks = args
                indices: list[Expr | None] = [*picks.lanes]
                index = self.elementwise.integers.number(picks, True, index=True)
                indices[int(op.attribute("axis"))] = index
                return [self._pick(source, picks.shape, position(source.shape, indices))]
        return None

    def reshape(self, value: Value, shape: tuple[int, ...]) -> Value:
        old, new = ([n for n in each if n > 1] for each in (value.shape, shape))
        if old != new:
            return self._pick(value, shape, position(shape))
        sources = filter(None, value.lanes)
        return moved(value, shape, [next(sources) if size > 1 else None for size in shape])

    def _pick(self, value: Value, shape: tuple[int, ...], at: Expr) -> Value:
        """The elements at these row-major positions."""
        recorder, formula = self.recorder, value.formula
        if not formulas.lanes(formula):
            return attrs.evolve(value, shape=shape)
        if not formulas.elements(formula):
            indices = {}
            for each in reversed([*filter(None, value.lanes)]):
                at, indices[each.name] = recorder.prover.divide(at, each.size)
            return attrs.evolve(value, shape=shape, formula=substitute(formula, indices))
        formulas.insist(formula)
        if value.bits == 64:
            self.elementwise.integers.must_fit(formula)
        frame = formulas.frame_of(*filter(None, value.lanes))
        scratch = recorder.spill(recorder.tile(formula, frame, value.dtype))
        inside = (
            recorder.prover.compare("<=", 0, at),
            recorder.prover.compare("<", at, math.prod(value.shape)),
        )
        recorder.check(
            formulas.both(*inside), "an index is outside the tensor that is gathered from"
        )
        loaded = Access(recorder, scratch.name, scratch.offset + at).load()
        if isinstance(loaded, formulas.Element) and value.bounds:
            loaded = attrs.evolve(loaded, bounds=value.bounds)
        return attrs.evolve(value, shape=shape, formula=loaded)


def moved(value: Value, shape: tuple[int, ...], sources: list[formulas.Lane | None]) -> Value:
    """With a new shape, each of whose axes was the lane that `sources` has for it."""
    pairs = zip(sources, lanes_of(shape), strict=True)
    formula = formulas.relabel(value.formula, {old: new for old, new in pairs if old and new})
    return attrs.evolve(value, shape=shape, formula=formula)
