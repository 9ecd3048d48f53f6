"""Lowers loads, stores and atomics."""

import functools
import operator
from collections.abc import Collection
from typing import Any

import attrs

from accelemu.uapi.cmd.tiles import DType
from accelemu.umd.compiler import language as tl
from accelemu.umd.compiler.errors import CompileError
from accelemu.umd.compiler.frontend.values import Tile
from accelemu.umd.compiler.lanes import formulas
from accelemu.umd.compiler.lanes.accesses import Access, Combine
from accelemu.umd.compiler.lanes.formulas import Formula
from accelemu.umd.compiler.lanes.recorder import Recorder
from accelemu.umd.triton.integers import Integers
from accelemu.umd.triton.ttir import Operation
from accelemu.umd.triton.values import Value

ATOMICS = ("tt.atomic_rmw", "tt.atomic_cas")
"""Nothing orders two blocks' transfers, so a kernel that has these runs its blocks one by one."""

_UPDATES: dict[str, Combine] = {
    "add": operator.add,
    "fadd": operator.add,
    "max": tl.maximum,
    "min": tl.minimum,
    "exch": lambda old, new: new,
}


def _swap_if(expected: Any, old: Tile, new: Tile) -> Any:
    return tl.where(old == expected, new, old)


@attrs.frozen
class Memory:
    recorder: Recorder
    integers: Integers
    in_full: Collection[int]
    """The loads, by `id`, whose wrapped lanes have turned out to matter."""

    def load(self, op: Operation, pointer: Value, *rest: Value) -> Value:
        access, result = self._access(pointer, *rest[:1]), pointer.holding(0, op.types[-1].pointee)
        zero = 0.0 if result.is_float else 0
        other = self._stored(rest[1], access) if rest[1:] else zero
        if not result.is_float and not formulas.lanes(access.address, access.mask, other):
            return result.holding(access.read(other))  # type: ignore[arg-type]
        return result.holding(access.load(other, source=None if id(op) in self.in_full else id(op)))

    def store(self, pointer: Value, value: Value, *mask: Value) -> None:
        access = self._access(pointer, *mask)
        access.store(self._stored(value, access))

    def atomic(
        self, op: Operation, used: bool, pointer: Value, value: Value, *rest: Value
    ) -> Value:
        if op.name == "tt.atomic_cas":
            access, expected, value = self._access(pointer), value, rest[0]
            if formulas.lanes(pointer.formula, expected.formula):
                raise CompileError("atomic_cas takes one element at a time")
            wanted = self.recorder.operand(self._stored(expected, access), (None, None))
            update: Combine = functools.partial(_swap_if, wanted)
        elif op.word in _UPDATES:
            access, wide = self._access(pointer, *rest), (op.word, value.bits) == ("add", 64)
            update = self._add_if_it_fits if wide else _UPDATES[op.word]
        else:
            raise CompileError(f"atomic_{op.word} is not supported")
        if any(each and each not in formulas.lanes(pointer.formula) for each in pointer.lanes):
            # Lanes that share an address each take their turn, so they must all be there.
            whole = formulas.frame_of(*filter(None, pointer.lanes))
            tile = self.recorder.tile(value.formula, whole, value.dtype)
            value = value.holding(
                self.recorder.element(tile, whole, formulas.doubts(value.formula))
            )
        old = access.store(self._stored(value, access), update)
        if old is None and used and access.mask != 0:
            raise CompileError("an atomic gives its old values only if its pointers are strided")
        return value.holding(value.formula if old is None else old)

    def _add_if_it_fits(self, old: Tile, new: Tile) -> Any:
        self.integers.must_stay_narrow(old.to(DType.F32) + new)
        return old + new

    def _access(self, pointer: Value, mask: Value | None = None) -> Access:
        return Access(self.recorder, pointer.tensor, pointer.formula, mask.formula if mask else 1)

    def _stored(self, value: Value, access: Access) -> Formula:
        """In the range of the tensor's type."""
        if value.bits == 64:
            self.integers.must_fit(value.formula)
        if value.is_float or (value.bits >= 32 and not formulas.is_scalar(value.formula)):
            return value.formula  # type: ignore[no-any-return]
        return self.integers.number(value, access.dtype != DType.U8)
