"""A reduction, made in one tile of float32 or int32 from its first term to its last."""

import attrs

from accelemu.uapi.cmd.tiles import DType
from accelemu.umd.compiler import language as tl
from accelemu.umd.compiler.frontend.values import Tile
from accelemu.umd.compiler.ir.nodes import INTEGERS, Ref
from accelemu.umd.compiler.ir.scalars import Expr
from accelemu.umd.compiler.lanes import formulas
from accelemu.umd.compiler.lanes.formulas import Frame, Lane
from accelemu.umd.compiler.lanes.recorder import range_of
from accelemu.umd.tvm.nests import Array, Load, Node, variables
from accelemu.umd.tvm.stages import Evaluator
from accelemu.umd.tvm.storage import InMemory
from accelemu.umd.tvm.tiling import product_of, reduction_of

_COMMANDS = {"+": (tl.sum, "add"), "max": (tl.max, "max"), "min": (tl.min, "min")}


@attrs.frozen
class Sum:
    ref: Ref
    frame: Frame
    result: Evaluator | None
    """What stores it at the end; or None if it is made in the cache where it belongs."""

    @classmethod
    def begin(cls, at: Evaluator) -> "Sum":
        """`at` has the stage as it is at the first trip of the loops that follow."""
        recorder, stage, array = at.recorder, at.stage, at.stage.target.array
        dtype = DType.I32 if array.dtype in INTEGERS else DType.F32
        if (own := at.part(stage.target)) and not own[1].part and array.dtype == dtype:
            at.initialise()
            return cls(own[1], own[2], None)
        if stage.init is not None and at.index(stage.first) == 1:
            start = at.value(stage.init)
        else:
            at.initialise()
            start = at.value(stage.target)
        lanes = (each for index in at.indices(stage.target) for each in formulas.lanes(index))
        rows, columns, *_ = *dict.fromkeys(lanes), None, None
        frame = rows, columns
        ref = recorder.function.new_buffer(f"{array.name}_sum", dtype, *formulas.sides(frame))
        recorder.builder.emit("move", ref, recorder.tile(start, frame, dtype).ref)
        return cls(ref, frame, at)

    def end(self) -> None:
        if at := self.result:
            total = at.recorder.element(Tile(self.ref), self.frame)
            at.write(at.cast(total, at.stage.target.dtype))

    def add(self, at: Evaluator) -> None:
        recorder, dtype = at.recorder, at.recorder.function.dtype(self.ref)
        lanes = {each.name: each for each in formulas.lanes(*at.stage.axes)}
        if product := product_of(at.stage, lanes):
            rows, columns, depth = (lanes[name] for name in product[2:])
            left = _factor(at, product.left, (rows, depth), depth)
            right = _factor(at, product.right, (depth, columns), depth)
            recorder.builder.emit("dot", self.ref, left, right, self.ref)
            return
        reduction = reduction_of(at.stage)
        assert reduction is not None
        (reduce, command), term = (
            _COMMANDS[reduction.operator],
            at.cast(at.value(reduction.term), dtype),
        )
        for along in (each for each in lanes.values() if each not in self.frame):
            nothing = _zero(dtype) if command == "add" else range_of(dtype)[command == "min"]
            term = recorder.select(_cutting(at, along), term, nothing, dtype)
            frame = formulas.frame_of(term, along)
            term = recorder.element(
                reduce(recorder.tile(term, frame, dtype), frame.index(along)), frame
            )
        recorder.builder.emit(
            command, self.ref, self.ref, recorder.tile(term, self.frame, dtype).ref
        )


def _factor(at: Evaluator, node: Node, frame: Frame, depth: Lane) -> Ref:
    """One side of a product, with zeros beyond the end of its depth."""
    recorder, dtype, mask = at.recorder, getattr(node, "dtype", DType.F32), _cutting(at, depth)
    if isinstance(node, Load) and _is_padded(at, node, mask, depth):
        mask = 1
    own = at.part(node)
    if own and own[1].part and own[0].is_apart and mask == 1 and (unit := own[0].target.matrix):
        scope = unit.a if depth == frame[1] else unit.b
        name, sides = f"{own[1].name}_{scope}", formulas.sides(frame)
        ref = recorder.function.new_buffer(name, dtype, *sides, scope)
        own[0].copy_to(ref, attrs.evolve(own[1], transposed=own[2] != frame))
        return ref
    return recorder.tile(
        recorder.select(mask, at.value(node), _zero(dtype), dtype), frame, dtype
    ).ref


def _zero(dtype: DType) -> float:
    return 0 if dtype in INTEGERS else 0.0


def _cutting(at: Evaluator, lane: Lane) -> Expr:
    """The part of the predicate that cuts this lane short."""
    conditions = formulas.conjuncts(at.index(at.stage.predicate))
    return formulas.both(*(each for each in conditions if lane in formulas.lanes(each)))


def _is_padded(at: Evaluator, load: Load, mask: Expr, depth: Lane) -> bool:
    if formulas.lanes(mask) != [depth]:
        return False
    if isinstance(at.storage[load.array], InMemory):
        return depth.name in variables(load)
    return _is_copy(at, load.array) and at.cuts_only_overhang(load, mask)


def _is_copy(at: Evaluator, array: Array) -> bool:
    """Whether it is loaded from a tensor in one piece, and so has zeros beyond that one's edges."""
    if isinstance(home := at.storage[array], InMemory):
        return not home.origin
    (writer, *others), source = home.region.writers, home.region.writers[0].stage.value
    if others or not isinstance(source, Load) or source.indices != writer.stage.target.indices:
        return False
    whole = home.region.pieces == 1 and len(writer.loops) == len(home.region.axes)
    return whole and source.array.shape == array.shape and _is_copy(at, source.array)
