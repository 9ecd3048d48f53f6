"""`arith`'s integer ops, as formulas.

Sums and products are left as they are, which is right up to overflow. A value is brought into its
type's range only by an op that would see the difference, and only if it may be outside.
"""

from typing import Any

import attrs

from accelemu.uapi.cmd.tiles import DType
from accelemu.umd.compiler.errors import CompileError
from accelemu.umd.compiler.frontend.values import as_tile
from accelemu.umd.compiler.ir.scalars import Expr, binary
from accelemu.umd.compiler.lanes import formulas
from accelemu.umd.compiler.lanes.recorder import Recorder, range_of
from accelemu.umd.triton.values import Value

_RING = {"addi": "+", "subi": "-", "muli": "*"}
_BITWISE = {"andi": "&", "ori": "|", "xori": "^"}
_ORDERS = {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": "<", "ge": "<="}
BINARY = (
    *(*_RING, *_BITWISE, "shli"),
    *(f"{stem}{sign}i" for stem in ("div", "rem", "min", "max", "shr") for sign in "su"),
)
TOO_WIDE = "this int64 needs more than the 32 bits that a tile has"


@attrs.frozen
class Integers:
    recorder: Recorder

    def binary(self, name: str, a: Value, b: Value) -> Expr:
        prover = self.recorder.prover
        if name in _RING:
            result = binary(_RING[name], a.formula, b.formula)
            return result % 2 if a.bits == 1 else result
        if name in _BITWISE:
            return self._bitwise(_BITWISE[name], a, b)
        if name == "shli":
            return a.formula * self._power_of_two(b)  # type: ignore[no-any-return]
        stem, signed = name[:3], name[3] == "s"
        x, y = (self.number(each, signed, index=stem in ("min", "max")) for each in (a, b))
        if stem in ("min", "max"):
            return prover.minimum(x, y) if stem == "min" else prover.maximum(x, y)
        if stem == "shr":
            return prover.divide(x, self._power_of_two(b))[0]
        return prover.divide_as_c(x, y)[stem == "rem"]

    def compare(self, predicate: str, a: Value, b: Value) -> Expr:
        signed = predicate[0] == "s" or (predicate[0] != "u" and a.bits > 1)
        x, y = (self.number(each, signed, index=True) for each in (a, b))
        if predicate[-2:] in ("gt", "ge"):
            x, y = y, x
        return self.recorder.prover.compare(_ORDERS[predicate[-2:]], x, y)

    def number(self, value: Value, signed: bool, *, index: bool = False) -> Expr:
        """What its bits stand for. An `index` may yet become an address or a mask, not a tile."""
        expr: Expr = value.formula
        prover, span = self.recorder.prover, 1 << value.bits
        low = -span // 2 * signed
        if value.bits == 1:
            return 0 - expr if signed else expr
        if value.bits == 64:
            if not signed and prover.bounds(expr)[0] < 0:
                self.recorder.check(binary("<=", 0, expr), "a uint64 needs its top bit here")
            if formulas.elements(expr) or not (index or formulas.is_scalar(expr)):
                self.must_fit(expr)
            return expr
        if prover.within(expr, low, low + span - 1):
            return expr
        if value.bits < 32 or formulas.is_scalar(expr):
            return (expr - low) % span + low
        if not signed:
            self.recorder.check(binary("<=", 0, expr), "a tile has no room for this uint32")
        if index and not prover.is_exact(expr):
            return expr
        frame = formulas.frame_of(expr)  # A tile's arithmetic wraps by itself.
        return self.recorder.element(self.recorder.tile(expr), frame, formulas.doubts(expr))

    def must_fit(self, expr: Expr) -> None:
        """A 64-bit integer is about to be computed in 32 bits."""
        recorder, (low, high) = self.recorder, range_of(DType.I32)
        if recorder.prover.within(expr, low, high):
            return
        if formulas.is_scalar(expr):
            recorder.check((expr >= int(low)) & (expr <= int(high)), TOO_WIDE)
        else:
            self.must_stay_narrow(recorder.operand(expr, formulas.frame_of(expr), DType.F32))

    def must_stay_narrow(self, estimate: Any) -> None:
        """`estimate` is a tile of the same results in float32, which does not wrap."""
        self.recorder.builder.emit("check", None, (abs(estimate) < 2.0**31).ref, text=TOO_WIDE)

    def _bitwise(self, op: str, a: Value, b: Value) -> Expr:
        x, y = (b, a) if isinstance(a.formula, int) else (a, b)
        constant: Any = y.formula if isinstance(y.formula, int) else None
        if a.bits == 1 and constant is not None and op != "^":
            return x.formula if constant == (op == "&") else constant  # type: ignore[no-any-return]
        if a.bits == 1 or all(formulas.is_scalar(each.formula) for each in (a, b)):
            return binary(op, x.formula, y.formula)
        if constant is None:
            return binary(op, self.number(x, False), self.number(y, False))
        common = self._masked(x.formula, constant)
        if op == "&":
            return common
        return x.formula + constant - common * (2 if op == "^" else 1)  # type: ignore[no-any-return]

    def _masked(self, x: Expr, mask: int) -> Expr:
        """`x & mask`. Each run of ones is the difference of two remainders."""
        result, edges = x * (mask < 0), mask ^ (mask << 1)
        if edges >> 31:
            raise CompileError(f"a tile cannot be masked with {mask:#x}")
        for bit in (bit for bit in range(1, 31) if edges >> bit & 1):
            below = self.recorder.prover.divide(x, 1 << bit)[1]
            result = result - below if mask >> bit & 1 else result + below
        return result

    def _power_of_two(self, value: Value) -> Expr:
        exponent = value.formula
        if isinstance(exponent, int):
            return 1 << exponent % 64
        if formulas.is_scalar(exponent):
            power: Expr = 1
            for bit in range(value.bits.bit_length() - 1):
                power = power * (exponent // (1 << bit) % 2 * ((1 << (1 << bit)) - 1) + 1)
            return self.recorder.let("power", power)
        self.recorder.check(self.recorder.prover.compare("<", exponent, 31), TOO_WIDE)
        return self.recorder.apply(lambda tile: as_tile(2**tile), exponent, bounds=(1, 1 << 30))
