"""Lowers `tt.dot`, `tt.reduce` and `tt.scan`.

A sum, a maximum or a minimum is one command. Any other operator, such as argmax's, is a region,
which is applied to whole tiles: to two halves until one column is left, or to a tile and itself
shifted by 1, 2, 4 and so on.
"""

from collections.abc import Callable
from typing import TypeAlias

import attrs

from accelemu.uapi.cmd.tiles import DType
from accelemu.umd.compiler import language as tl
from accelemu.umd.compiler.errors import CompileError
from accelemu.umd.compiler.frontend.values import Tile
from accelemu.umd.compiler.ir.scalars import binary
from accelemu.umd.compiler.lanes import formulas
from accelemu.umd.compiler.lanes.formulas import Frame, Lane
from accelemu.umd.compiler.lanes.recorder import Recorder
from accelemu.umd.triton.elementwise import Elementwise
from accelemu.umd.triton.shapes import moved
from accelemu.umd.triton.ttir import Operation
from accelemu.umd.triton.values import Value

Operator: TypeAlias = Callable[[list[Value]], list[Value]]
"""From the left operands and then the right ones."""

_COMMANDS = {
    **dict.fromkeys(("addf", "addi"), tl.sum),
    **dict.fromkeys(("maxnumf", "maximumf", "maxsi", "maxui"), tl.max),
    **dict.fromkeys(("minnumf", "minimumf", "minsi", "minui"), tl.min),
}


def command_of(op: Operation) -> str | None:
    """The one op that a reduction's region has, if the vector unit can reduce with it."""
    (block,) = op.regions[0]
    first, name = block.operations[0], block.operations[0].name.removeprefix("arith.")
    alone = len(block.operations) == 2 and block.operations[1].operands == first.results
    whole = sorted(first.operands) == sorted(block.arguments)
    return name if alone and whole and name in _COMMANDS else None


@attrs.frozen
class Reductions:
    recorder: Recorder
    elementwise: Elementwise

    def dot(self, a: Value, b: Value, addend: Value) -> Value:
        recorder, frames = self.recorder, [_last_two(each) for each in (a, b, addend)]
        for each, depth in ((a, frames[0][1]), (b, frames[1][0])):
            if depth:
                formulas.insist(each.formula, along=depth)
        left, right = (
            recorder.tile(each.formula, frame, each.dtype)
            if each.is_float
            else recorder.tile(self.elementwise.integers.number(each, True), frame, DType.I8)
            for each, frame in zip((a, b), frames, strict=False)
        )
        nothing = addend.formula == 0
        tile = tl.dot(left, right, None if nothing else recorder.operand(addend.formula, frames[2]))
        doubts = formulas.doubts(a.formula, b.formula, addend.formula)
        return addend.holding(recorder.element(tile.to(addend.dtype), frames[2], doubts))

    def command(self, name: str, value: Value, axis: int) -> Value:
        recorder, along, formula = self.recorder, value.lanes[axis], value.formula
        if along:
            formulas.insist(formula, along=along)
            if not value.is_float and (name != "addi" or value.bits == 64):
                formula = self.elementwise.integers.number(value, name[3:] != "ui")
            frame = formulas.frame_of(formula, along)
            tile, side = recorder.tile(formula, frame, value.dtype), frame.index(along)
            if (name, value.bits) == ("addi", 64):
                self.elementwise.integers.must_stay_narrow(tl.sum(tile.to(DType.F32), side))
            result = _COMMANDS[name](tile, side).to(value.dtype)
            formula = recorder.element(result, frame, formulas.doubts(formula))
            formula = formula % 2 if (name, value.bits) == ("addi", 1) else formula
        return _without(value.holding(formula), axis)

    def reduce(self, operator: Operator, values: list[Value], axis: int) -> list[Value]:
        recorder, size = self.recorder, values[0].shape[axis]
        while size > 1:
            frame = self._frame(values, axis)
            rows, size = formulas.sides(frame)[0], size // 2
            spilled = [recorder.spill(self._tile(each, frame)) for each in values]
            shape = (*values[0].shape[:axis], size, *values[0].shape[axis + 1 :])
            halves = [
                self._value(
                    attrs.evolve(like, shape=shape),
                    recorder.fetch(scratch.window(rows, size, at, 2 * size), (rows, size)),
                    (frame[0], formulas.lane(axis, size)),
                )
                for at in (0, size)
                for like, scratch in zip(values, spilled, strict=True)
            ]
            values = [attrs.evolve(each, shape=shape) for each in operator(halves)]
        return [_without(each, axis) for each in values]

    def scan(
        self, operator: Operator, values: list[Value], axis: int, reverse: bool
    ) -> list[Value]:
        recorder, shape, along = self.recorder, values[0].shape, values[0].lanes[axis]
        for shift in (1 << step for step in range(shape[axis].bit_length() - 1)):
            assert along is not None
            frame, earlier = self._frame(values, axis), []
            sides = formulas.sides(frame)
            for each in values:
                tile = self._tile(each, frame)
                scratch = recorder.scratch(tile.dtype, sides[0] * sides[1] + shift)
                first, second = (shift, 0) if reverse else (0, shift)
                for at in (first, second):  # The first only gives the unused lanes a value.
                    recorder.builder.emit("store", scratch.window(*sides, at), tile.ref)
                shifted = recorder.fetch(scratch.window(*sides, first), sides)
                earlier.append(self._value(each, shifted, frame))
            has = binary("<", along, along.size - shift) if reverse else binary("<=", shift, along)
            pairs = zip(operator([*earlier, *values]), values, strict=True)
            values = [attrs.evolve(self.elementwise.select(has, *p), shape=shape) for p in pairs]
        return values

    def _frame(self, values: list[Value], axis: int) -> Frame:
        """With that axis as its columns."""
        along, given = values[0].lanes[axis], [each.formula for each in values]
        assert along is not None
        formulas.insist(*given)
        frame = formulas.frame_of(along, *given)
        return frame[::-1] if frame[0] == along else frame

    def _tile(self, value: Value, frame: Frame) -> Tile:
        if value.bits == 64:
            self.elementwise.integers.must_fit(value.formula)
        return self.recorder.tile(value.formula, frame, value.dtype)

    def _value(self, like: Value, tile: Tile, frame: Frame) -> Value:
        return like.holding(self.recorder.element(tile, frame, bounds=like.bounds))


def _last_two(value: Value) -> tuple[Lane | None, Lane | None]:
    *batch, rows, columns = value.lanes
    if any(batch):
        raise CompileError("a tile has two axes, so a dot cannot have a batch; loop over it")
    return rows, columns


def _without(value: Value, axis: int) -> Value:
    shape, lanes = [*value.shape], value.lanes
    del shape[axis], lanes[axis]
    return moved(value, tuple(shape), lanes)
