"""Where a buffer's elements are while a launch runs, and how a tile of them is read and written."""

import math
from collections.abc import Sequence

import attrs

from accelemu.uapi.cmd.ascend import BLOCK, FRACTAL
from accelemu.umd.compiler.errors import CompileError
from accelemu.umd.compiler.frontend.values import Tile
from accelemu.umd.compiler.frontend.views import dense_strides
from accelemu.umd.compiler.ir.nodes import INTEGERS, Op, Ref
from accelemu.umd.compiler.ir.scalars import Expr
from accelemu.umd.compiler.lanes import formulas
from accelemu.umd.compiler.lanes.accesses import Access
from accelemu.umd.compiler.lanes.formulas import Formula, Frame, Lane
from accelemu.umd.compiler.lanes.recorder import Recorder
from accelemu.umd.compiler.target import Target
from accelemu.umd.tvm.caches import Region
from accelemu.umd.tvm.nests import Array


class NotATile(Exception):
    """A cache is written in a pattern that a scratchpad cannot take."""

    def __init__(self, array: Array) -> None:
        self.array = array


@attrs.frozen
class InMemory:
    """In a tensor, or in a block's scratch."""

    recorder: Recorder
    tensor: str
    offset: Expr
    shape: tuple[int, ...]
    origin: tuple[Expr, ...] = ()

    def read(self, indices: Sequence[Expr], mask: Expr) -> Formula:
        access = self._access(indices, mask)
        return access.load(0 if access.dtype in INTEGERS else 0.0)

    def write(self, indices: Sequence[Expr], mask: Expr, value: Formula) -> None:
        self._access(indices, mask).store(value)

    def _access(self, indices: Sequence[Expr], mask: Expr) -> Access:
        origin, address = self.origin or [0] * len(indices), self.offset
        for index, start, step in zip(indices, origin, dense_strides(self.shape), strict=True):
            address = address + (index - start) * step
        return Access(self.recorder, self.tensor, address, mask)


@attrs.frozen
class OnChip:
    recorder: Recorder
    target: Target
    array: Array
    region: Region
    ref: Ref

    @property
    def scope(self) -> str:
        return self.recorder.function.buffers[self.ref.name].scope

    @property
    def is_apart(self) -> bool:
        """Whether it is in a memory that the vector unit cannot reach."""
        return self.scope not in ("", self.target.vector.scope)

    def read(self, indices: Sequence[Expr], mask: Expr) -> Formula:
        recorder, found = self.recorder, self.part(indices)
        if found and not found[0].part:
            return recorder.element(Tile(self.ref), found[1])
        self._in_vector_scope()
        if found is None:
            scratch, region = recorder.spill(Tile(self.ref)), self.region
            moved = InMemory(recorder, scratch.name, scratch.offset, region.extents, region.origin)
            return moved.read(indices, mask)
        sides = formulas.sides(found[1])
        copy = recorder.function.new_buffer(
            f"{self.ref.name}_part", self.array.dtype, *sides, self.scope
        )
        recorder.builder.emit("move", copy, found[0])
        return recorder.element(Tile(copy), found[1])

    def write(self, indices: Sequence[Expr], mask: Expr, value: Formula) -> None:
        recorder, dtype = self.recorder, self.array.dtype
        if (found := self.part(indices)) is None:
            raise NotATile(self.array)
        ref, frame = found
        if ref.part:
            self._in_vector_scope()
        if mask != 1 and (ref.part or len(self.region.writers) > 1):
            value = recorder.select(mask, value, self.read(indices, 1), dtype)
        if isinstance(value, int | float):
            recorder.builder.emit("fill", ref, value)
            return
        source, block = recorder.tile(value, frame, dtype).ref, recorder.builder.block
        last = block[-1] if block and isinstance(block[-1], Op) else None
        fresh = recorder.builder.is_unnamed(source.name) and not ref.part
        if last and last.dst == source and fresh:
            block[-1] = attrs.evolve(last, dst=ref)
        else:
            self.copy_to(ref, source)

    def copy_to(self, dst: Ref, source: Ref) -> None:
        """By the transfer that joins their scopes, if one does."""
        builder, buffers = self.recorder.builder, self.recorder.function.buffers
        ends = buffers[source.name].scope, buffers[dst.name].scope
        path = next((p for p in self.target.paths if (p.source, p.target) == ends), None)
        if path and ends[0] != ends[1] and (path.transposes or not source.transposed):
            builder.block.append(Op("copy", dst, (source,), pipe=path.pipe, where=builder.where))
        elif source.part and ends[0] != self.target.vector.scope:
            raise CompileError(f"{self.target.name} has no transfer from {ends[0]} to {ends[1]}")
        else:
            builder.emit("move", dst, source)

    def part(self, indices: Sequence[Expr]) -> tuple[Ref, Frame] | None:
        """The aligned box of the tile that these indices cover, if they cover one."""
        corner: list[Expr] = [0, 0]
        frame: list[Lane | None] = [None, None]
        for axis, (index, start) in enumerate(zip(indices, self.region.origin, strict=True)):
            varying, base = formulas.split(index - start, lambda t: not formulas.is_scalar(t))
            only = next(iter(varying), None)
            if varying and (varying != {only: 1} or not isinstance(only, Lane) or only in frame):
                return None
            if axis in self.region.axes:
                corner, frame = [corner[1], base], [frame[1], only]  # type: ignore[list-item]
        found, prover = (frame[0], frame[1]), self.recorder.prover
        whole, sides = self.recorder.function.shape(self.ref), formulas.sides(found)
        if corner == [0, 0] and sides == whole:
            return self.ref, found
        columns = BLOCK // self.recorder.function.buffers[self.ref.name].item_bytes
        units = (1, columns) if self.scope != "l1" else (max(FRACTAL, columns),) * 2
        for start, side, most, unit in zip(corner, sides, whole, units, strict=True):
            if math.gcd(unit, *formulas.terms(start).values()) != unit:
                return None
            ragged = self.scope == "l1" and side % unit and side < most
            if ragged or not prover.within(start, 0, most - side):
                return None
        return Ref(self.ref.name, part=(corner[0], corner[1], *sides)), found

    def _in_vector_scope(self) -> None:
        if self.is_apart:
            raise CompileError(
                f"{self.array.name} is used in pieces that {self.array.scope} cannot give; compute "
                "it at the innermost loop that is kept, or split by multiples of 32"
            )
        self.recorder.function.update(self.ref.name, scope=self.target.vector.scope)
