"""Loads and stores whose address and mask are formulas, each by the cheapest way that is exact.

A strided box is one transfer. Rows that lie anywhere are a gather. Whatever else has runs moves run
by run, and what has none moves element by element; both of those pass through scratch, since a
scratchpad takes transfers only at aligned places.
"""

import functools
import math
from collections.abc import Callable, Iterator, Mapping
from typing import TypeAlias

import attrs

from accelemu.uapi.cmd.tiles import DType
from accelemu.umd.compiler.frontend.values import Tile, make
from accelemu.umd.compiler.ir import scalars
from accelemu.umd.compiler.ir.nodes import Assign, Window
from accelemu.umd.compiler.ir.scalars import Expr, binary
from accelemu.umd.compiler.lanes import formulas
from accelemu.umd.compiler.lanes.boxes import box_of, recombined, strides_of, unwrapped
from accelemu.umd.compiler.lanes.formulas import (
    Doubt,
    Element,
    Formula,
    Frame,
    Lane,
    PaddingMatters,
    sides,
)
from accelemu.umd.compiler.lanes.recorder import Recorder, Scratch, range_of

_GATHERED_AT_ONCE = 512
"""On Ascend each of them takes 32 bytes of UB."""

Combine: TypeAlias = Callable[[Tile, Tile], Tile]
"""What to store, from what is there and the new value."""


@attrs.frozen
class Access:
    recorder: Recorder
    tensor: str
    address: Expr
    """In elements."""
    mask: Expr = 1

    @property
    def dtype(self) -> DType:
        return self.recorder.function.tensors[self.tensor].dtype

    def load(self, other: Formula = 0, *, source: int | None = None) -> Formula:
        """Given a `source` to blame, it may pad the lanes whose index wraps, and doubt them."""
        self, recorder = self._prepared(), self.recorder
        frame, pad = self._frame(), other if isinstance(other, int | float) else 0
        if self.mask == 0:
            return other
        if window := self._window(frame):
            value = recorder.element(recorder.fetch(window, sides(frame), pad), frame)
        elif source is not None and (guess := self._load_unwrapped(pad, source)) is not None:
            value = guess
        elif (rows := self._gather_rows(frame)) is not None or not self._has_runs(frame):
            value = recorder.element(self._gather_elements(frame) if rows is None else rows, frame)
            return recorder.select(self.mask, value, other, self.dtype)
        else:
            scratch = recorder.spill(recorder.tile(pad, frame, self.dtype))
            for there, here, shape in self._runs(frame, scratch):
                recorder.builder.emit("store", here, recorder.fetch(there, shape).ref)
            tile = recorder.fetch(scratch.window(*sides(frame)), sides(frame))
            value = recorder.element(tile, frame)
        return value if pad is other else recorder.select(self.mask, value, other, self.dtype)

    def read(self, other: Expr = 0) -> Expr:
        """A load of one integer, by the control stream."""
        self, recorder = self._prepared(), self.recorder
        window, dtype = self._checked(self.address, self.mask, 1, 1), self.dtype
        if window.rows == 1:
            return recorder.read(self.tensor, window.offset)
        recorder.prover.bound(var := recorder.builder.new_var("value"), range_of(dtype))
        recorder.builder.block.append(Assign(var, 0))
        with recorder.when(window.rows):
            recorder.builder.emit("read", var, attrs.evolve(window, rows=1))
        return var + other * (1 - self.mask)

    def store(self, value: Formula, combine: Combine | None = None) -> Element | None:
        """With `combine`, it gives what was there, if that was loaded as one tile."""
        self, recorder = self._prepared(), self.recorder
        frame = self._frame(value)
        if self.mask == 0:
            return None
        if window := self._window(frame):
            self._must_mask(formulas.doubts(value), frame)
            tile = recorder.tile(value, frame, self.dtype)
            old = self._put(window, tile, combine)
            return None if old is None else recorder.element(old, frame)
        formulas.insist(value)
        scratch = recorder.spill(recorder.tile(value, frame, self.dtype))
        for there, here, shape in self._runs(frame, scratch):
            self._put(there, recorder.fetch(here, shape), combine)
        return None

    def _prepared(self) -> "Access":
        formulas.insist(self.address, self.mask)
        address, mask = map(self.recorder.scalar, (self.address, self.mask))
        return attrs.evolve(self, address=recombined(address), mask=mask)

    def _frame(self, *stored: Formula) -> Frame:
        """The lane that steps through adjacent elements makes the columns."""
        rows, columns = formulas.frame_of(self.address, self.mask, *stored)
        steps = formulas.terms(self.address)
        if rows and columns:
            turned = steps.get(rows) == 1 and steps.get(columns) != 1
            return (columns, rows) if turned else (rows, columns)
        only = rows or columns
        column = only and (steps.get(only) != 1 or formulas.frame_of(*stored)[0])
        return (only, None) if column else (None, only)

    def _put(self, window: Window, tile: Tile, combine: Combine | None) -> Tile | None:
        old = None
        if combine:
            old = self.recorder.fetch(window, tile.sides)
            tile = combine(old, tile).to(self.dtype)
        self.recorder.builder.emit("store", window, tile.ref)
        return old

    # One transfer.

    def _window(self, frame: Frame) -> Window | None:
        lanes, prover = [each for each in frame if each], self.recorder.prover
        linear, box = strides_of(self.address, lanes), box_of(self.mask, lanes, prover)
        if linear is None or not box.is_corner:
            return None
        (base, strides), (rows, columns) = linear, map(box.stop, frame)
        if frame[1] and strides[frame[1]] != 1 and not prover.at_most(columns, 1):
            return None
        stride = strides[frame[0]] if frame[0] else 0
        if prover.at_most(rows, 1):
            stride = sides(frame)[1]
        if stride < 1 or not prover.at_most(columns, stride):
            return None
        return self._checked(base, rows * box.gate, columns, stride)

    def _checked(self, offset: Expr, rows: Expr, columns: Expr, stride: int) -> Window:
        """A window that would leave the tensor stops the job, and is empty meanwhile."""
        prover, size = self.recorder.prover, self._size
        with prover.assuming(binary("<", 0, rows * columns)):
            end = offset + (rows - 1) * stride + columns
            inside = formulas.both(prover.compare("<=", 0, offset), prover.compare("<=", end, size))
        if inside != 1:
            self.recorder.check(inside | scalars.equal(rows * columns, 0), self._complaint)
        return Window(self.tensor, offset, rows * inside, columns, stride)

    @property
    def _size(self) -> Expr:
        return math.prod(self.recorder.function.tensors[self.tensor].shape)

    @property
    def _complaint(self) -> str:
        return f"an index is outside {self.tensor}"

    def _load_unwrapped(self, pad: float, source: int) -> Element | None:
        """Kernels wrap an index only to stay in bounds, and then mask those lanes at the store."""
        address, conditions = unwrapped(self.address)
        recorder, valid = self.recorder, formulas.both(*conditions)
        plain = attrs.evolve(self, address=address, mask=formulas.both(self.mask, valid))
        frame = plain._frame()
        box = box_of(valid, [each for each in frame if each], recorder.prover)
        if not conditions or box.gate != 1 or not (window := plain._window(frame)):
            return None
        doubts = (Doubt(each, n, source) for each, n in box.stops.items() if n != each.size)
        return recorder.element(recorder.fetch(window, sides(frame), pad), frame, doubts)

    def _must_mask(self, doubts: frozenset[Doubt], frame: Frame) -> None:
        prover = self.recorder.prover
        stops = box_of(self.mask, [each for each in frame if each], prover).stops
        stored = [d for d in doubts if not prover.at_most(stops.get(d.lane, d.lane.size), d.limit)]
        if stored:
            raise PaddingMatters(stored)

    # Gathers.

    def _gather_rows(self, frame: Frame) -> Tile | None:
        recorder, (row, column) = self.recorder, frame
        if not (row and column) or not (linear := strides_of(self.address, [column])):
            return None
        box = box_of(self.mask, [row, column], recorder.prover)
        varying, base = formulas.split(linear[0], formulas.lanes)
        pitch, columns = math.gcd(*varying.values()), box.stops[column]
        whole_rows = box.starts[column] == 0 and column not in formulas.lanes(*box.rest)
        if linear[1][column] != 1 or not whole_rows or not recorder.prover.at_most(columns, pitch):
            return None
        first, offset = recorder.prover.divide(base, pitch)
        index = formulas.total({term: factor // pitch for term, factor in varying.items()}) + first
        wanted = formulas.both(
            *box.rest, binary("<=", box.starts[row], row) if box.starts[row] != 0 else 1
        )
        indices = recorder.spill(recorder.tile(index * wanted, (None, row), DType.I32))
        table = Window(
            self.tensor, offset, (self._size - offset - columns) // pitch + 1, columns, pitch
        )
        picks = indices.window(
            box.stops[row] * box.gate * recorder.prover.compare("<", 0, columns), 1
        )
        return make("gather", self.dtype, sides(frame), table, picks)

    def _gather_elements(self, frame: Frame) -> Tile:
        recorder, (rows, columns) = self.recorder, sides(frame)
        flat = frame if all(frame) else (None, frame[0] or frame[1])
        indices = recorder.spill(recorder.tile(self.address * self.mask, flat, DType.I32))
        table, count = Window(self.tensor, 0, self._size, 1, 1), rows * columns
        if columns == 1 and rows <= _GATHERED_AT_ONCE:
            box = box_of(self.mask, [each for each in frame if each], recorder.prover)
            picks = indices.window(box.stop(frame[0]) * box.gate, 1)
            return make("gather", self.dtype, (rows, 1), table, picks)
        scratch, step = recorder.scratch(self.dtype, count), min(count, _GATHERED_AT_ONCE)
        with recorder.loop("first", count, step=step) as first:
            some = recorder.prover.minimum(count - first, step)
            part = make("gather", self.dtype, (step, 1), table, indices.window(some, 1, first))
            recorder.builder.emit("store", scratch.window(some, 1, first), part.ref)
        return recorder.fetch(scratch.window(rows, columns), (rows, columns))

    # Run by run.

    def _has_runs(self, frame: Frame) -> bool:
        along = frame[1] or frame[0]
        if along is None or not (linear := strides_of(self.address, [along])):
            return False
        return linear[1][along] > 0 and not box_of(self.mask, [along], self.recorder.prover).rest

    def _runs(
        self, frame: Frame, scratch: Scratch
    ) -> Iterator[tuple[Window, Window, tuple[int, int]]]:
        """Yields once, inside loops over the runs: one there and in scratch, and its sides."""
        recorder = self.recorder
        along = (frame[1] or frame[0]) if self._has_runs(frame) else None
        spilled = {
            each: recorder.spill(recorder.tile(each, each.frame))
            for each in formulas.elements(self.address, self.mask)
        }
        for indices in self._each_index([each for each in frame if each and each != along]):
            changes: dict[str, Expr] = {each.name: index for each, index in indices.items()}
            for each, kept in spilled.items():
                offset = kept.offset + _position(each.frame, indices)
                changes[each.name] = recorder.read(kept.name, offset, each.bounds)
            address, mask = (scalars.substitute(e, changes) for e in (self.address, self.mask))
            at = _position(frame, indices)
            if along is None:
                with recorder.when(mask):
                    yield self._checked(address, 1, 1, 1), scratch.window(1, 1, at), (1, 1)
                continue
            box, linear = box_of(mask, [along], recorder.prover), strides_of(address, [along])
            assert linear is not None
            start, stride = box.starts[along], linear[1][along]
            count = recorder.let("count", (box.stops[along] - start) * box.gate)
            with recorder.when(recorder.prover.compare("<", 0, count)):
                first, size = linear[0] + start * stride, along.size
                if stride == 1:
                    there = self._checked(first, 1, count, size)
                    yield there, scratch.window(1, count, at + start, size), (1, size)
                else:
                    there = self._checked(first, count, 1, stride)
                    yield there, scratch.window(count, 1, at + start), (size, 1)

    def _each_index(self, lanes: list[Lane]) -> Iterator[dict[Lane, Expr]]:
        if not lanes:
            yield {}
            return
        with self.recorder.loop("at", lanes[0].size) as index:
            for others in self._each_index(lanes[1:]):
                yield {lanes[0]: index, **others}


def _position(frame: Frame, indices: Mapping[Lane, Expr]) -> Expr:
    """Of an element in a spilled tile. A lane that has no index is at 0."""
    start: Expr = 0
    steps = (each for each in frame if each)
    return functools.reduce(lambda at, each: at * each.size + indices.get(each, 0), steps, start)
