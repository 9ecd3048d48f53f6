"""From a scheduled function's nests to the tile IR, with its loops, caches and bindings kept."""

import contextlib
import math
from collections.abc import Collection, Iterator, Sequence

import attrs

from accelemu.umd.compiler.errors import CompileError
from accelemu.umd.compiler.ir import walk
from accelemu.umd.compiler.ir.nodes import Function, Module, Op, Ref, Tensor
from accelemu.umd.compiler.ir.scalars import Expr, Scalar, Var, binary
from accelemu.umd.compiler.lanes import formulas
from accelemu.umd.compiler.lanes.recorder import Recorder
from accelemu.umd.compiler.target import Target
from accelemu.umd.tvm import nests
from accelemu.umd.tvm.caches import region_of, scope_of
from accelemu.umd.tvm.launches import Launch, launches, off_chip
from accelemu.umd.tvm.nests import Array, Loop, Nests, Stage, Statement, TileOp
from accelemu.umd.tvm.stages import Evaluator
from accelemu.umd.tvm.storage import InMemory, NotATile, OnChip
from accelemu.umd.tvm.sums import Sum
from accelemu.umd.tvm.tiling import reduction_of, tiled


def lower(function: Nests, target: Target) -> Module:
    arrays, parts, functions = off_chip(function), list(launches(function)), []
    tensors = {
        a.name: Tensor(a.name, a.dtype, a.shape, a not in function.parameters) for a in arrays
    }
    for grid, body in parts:
        last = [*nests.stages(body)][-1][0].stage.name
        name = f"{function.name}_{last}" if len(parts) > 1 else function.name
        launch, in_scratch = Launch(grid, tiled(body, arrays)), set[Array]()
        while True:
            recorder = Recorder(Function(name, dict(tensors)))
            try:
                with recorder.builder.recording():
                    _Lowering(recorder, target, launch).run(arrays, in_scratch)
                break
            except NotATile as error:
                in_scratch.add(error.array)
        functions.append(recorder.finish())
        tensors |= functions[-1].tensors  # So that no two launches give their scratch one name.
    return Module(tuple(functions))


class _Lowering:
    def __init__(self, recorder: Recorder, target: Target, launch: Launch) -> None:
        self._recorder, self._target, self._launch = recorder, target, launch
        self._storage: dict[Array, InMemory | OnChip] = {}
        self._sums: dict[int, Sum] = {}
        """Those that have begun, by the `id` of their `TileOp`."""

    def run(self, tensors: Sequence[Array], in_scratch: Collection[Array]) -> None:
        recorder, stages = self._recorder, self._launch.stages()
        for name in {loop.var.name for _, loops in stages for loop in loops}:
            recorder.function.fresh(name)
        for loop in self._launch.grid:
            recorder.grid_axis(loop.var, loop.extent)
        self._storage = {array: InMemory(recorder, array.name, 0, array.shape) for array in tensors}
        for op, _ in stages:
            with self._blame(op.stage):
                if (array := op.stage.target.array) not in self._storage:
                    self._storage[array] = self._cache(array, array in in_scratch)
                for load in (load for load in op.stage.loads if load.array not in self._storage):
                    raise CompileError(f"{load.array.name} is read before anything writes it")
        self._statements(self._launch.body)
        # The passes take any write for one of the whole tile. This one really is, and comes first.
        writes = (ref for op in walk.ops(recorder.builder.block) for ref in op.writes)
        for name in sorted({ref.name for ref in writes if isinstance(ref, Ref) and ref.part}):
            recorder.builder.block.insert(0, Op("fill", Ref(name), (0,)))

    def _cache(self, array: Array, in_scratch: bool) -> InMemory | OnChip:
        recorder, region = self._recorder, region_of(array, self._launch)
        scope = scope_of(array, self._target)
        if not in_scratch and len(region.axes) <= 2:
            rows, columns = (1, 1, *(region.extents[axis] for axis in region.axes))[-2:]
            ref = recorder.function.new_buffer(array.name, array.dtype, rows, columns, scope)
            return OnChip(recorder, self._target, array, region, ref)
        if array.scope.startswith(("local.", "global.")):
            shape = " x ".join(map(str, region.extents))
            raise CompileError(
                f"{array.name} cannot stay in {array.scope}: it is {shape} here, and a tile has "
                "two axes and is written in aligned boxes; compute it at an inner loop, unfused"
            )
        scratch = recorder.scratch(array.dtype, math.prod(region.extents))
        return InMemory(recorder, scratch.name, scratch.offset, region.extents, region.origin)

    @contextlib.contextmanager
    def _blame(self, stage: Stage) -> Iterator[None]:
        self._recorder.builder.where = stage.where
        try:
            yield
        except CompileError as error:
            raise CompileError(error.message, stage.where) from None
        self._recorder.forget()

    def _statements(self, body: Sequence[Statement]) -> None:
        for statement in body:
            begun = [*self._reductions_through(statement)]
            for op, first in begun:
                with self._blame(op.stage):
                    self._sums[id(op)] = Sum.begin(self._evaluator(self._on_lanes(first)))
            if isinstance(statement, Loop):
                with self._recorder.loop(statement.var, statement.extent):
                    self._statements(statement.body)
            elif isinstance(statement, TileOp):
                with self._blame(statement.stage):
                    self._compute(statement)
            for op, _ in begun:
                with self._blame(op.stage):
                    self._sums.pop(id(op)).end()

    def _reductions_through(self, statement: Statement) -> Iterator[tuple[TileOp, TileOp]]:
        """Those that stay in one tile all through it, each also as it is at its first trip."""
        inside = [*nests.stages([statement])]
        for op, loops in inside:
            stage, names = op.stage, {loop.var.name for loop in loops}
            others = nests.arrays_of(other for other, _ in inside if other is not op)
            summed = (names | op.loops.keys()) - nests.variables(stage.target)
            alone = id(op) not in self._sums and stage.target.array not in others
            if alone and reduction_of(stage) and summed and summed >= names:
                yield op, TileOp(stage.substituted(dict.fromkeys(summed, 0)), op.loops)

    def _compute(self, op: TileOp) -> None:
        stage = self._on_lanes(op)
        conditions = formulas.conjuncts(stage.predicate)
        gate = formulas.both(*filter(formulas.is_scalar, conditions))
        mask = formulas.both(*(each for each in conditions if not formulas.is_scalar(each)))
        evaluator = self._evaluator(attrs.evolve(stage, predicate=mask))
        with self._recorder.when(evaluator.index(gate)):
            if total := self._sums.get(id(op)):
                total.add(evaluator)
            else:
                evaluator.compute()

    def _evaluator(self, stage: Stage) -> Evaluator:
        return Evaluator(self._recorder, self._storage, stage)

    def _on_lanes(self, op: TileOp) -> Stage:
        """A cache's only writer also pads it, if the cache overhangs its loops."""
        stage, sizes, tails = op.stage, dict(op.loops), list[Expr]()
        home = self._storage[stage.target.array]
        if isinstance(home, OnChip) and len(home.region.writers) == 1:
            region = home.region
            for index, start, extent in zip(
                stage.target.indices, region.origin, region.extents, strict=True
            ):
                offset = (
                    formulas.total(formulas.terms(index - start))
                    if isinstance(index, Scalar)
                    else 0
                )
                if isinstance(offset, Var) and sizes.get(offset.name, extent) < extent:
                    tails.append(binary("<", offset, sizes[offset.name]))
                    sizes[offset.name] = extent
        lanes = {name: formulas.lane(axis, n) or 0 for axis, (name, n) in enumerate(sizes.items())}
        return attrs.evolve(stage, predicate=formulas.both(stage.predicate, *tails)).substituted(
            lanes
        )
