"""Lowers the ops that make each element of their result from that element of their operands."""

import re

import attrs
import numpy as np

from accelemu.uapi.cmd.tiles import NUMPY_TYPES, DType
from accelemu.umd.compiler.errors import CompileError
from accelemu.umd.compiler.frontend.values import as_tile
from accelemu.umd.compiler.ir.scalars import Expr
from accelemu.umd.compiler.lanes import floats, formulas
from accelemu.umd.compiler.lanes.recorder import Recorder
from accelemu.umd.triton.integers import BINARY, TOO_WIDE, Integers
from accelemu.umd.triton.ttir import POINTER, Operation, Type
from accelemu.umd.triton.values import FLOATS, Value, rounded

_CONVERSIONS = (
    *("arith.extsi", "arith.extui", "arith.trunci", "arith.extf", "arith.truncf", "tt.fp_to_fp"),
    *("arith.sitofp", "arith.uitofp", "arith.fptosi", "arith.fptoui"),
)


@attrs.frozen
class Elementwise:
    recorder: Recorder
    integers: Integers

    def lower(self, op: Operation, args: list[Value]) -> Value | None:
        """None if it is not such an op."""
        recorder, integers, stem = self.recorder, self.integers, op.name.removeprefix("arith.")
        given = [each.formula for each in args]
        match op.name:
            case "arith.constant" | "ub.poison":
                return constant(op)
            case "tt.addptr":
                offset = (
                    integers.number(args[1], args[1].bits > 1) if args[1].bits < 32 else given[1]
                )
                return args[0].holding(given[0] + offset)
            case _ if stem in BINARY:
                return args[0].holding(integers.binary(stem, *args))
            case "math.absi":
                number = integers.number(args[0], True)
                return args[0].holding(recorder.prover.maximum(number, 0 - number))
            case "arith.cmpi":
                return args[0].holding(integers.compare(op.word, *args), "i1")
            case "arith.cmpf":
                test = recorder.apply(
                    lambda *ab: floats.compare(op.word, *ab), *given, bounds=(0, 1)
                )
                return args[0].holding(test, "i1")
            case "arith.select":
                return self.select(given[0], *args[1:])
            case "tt.bitcast" | "arith.bitcast":
                return self._reinterpret(args[0], op.types[0], op.types[-1])
            case name if name in _CONVERSIONS and "rtz" not in op.text:
                return self._convert(stem, args[0], op.types[-1].kind)
        external = op.name == "tt.extern_elementwise"
        symbol = op.attribute("symbol") if external else op.name
        if args and args[0].is_float and (function := floats.find(symbol)):
            return self._float(function, args, op.types[-1].kind)
        if external:
            raise CompileError(f"libdevice's {symbol.removeprefix('__nv_')} is not supported")
        return None

    def select(self, mask: Expr, a: Value, b: Value) -> Value:
        if a.tensor != b.tensor:
            raise CompileError(f"a pointer cannot be into either {a.tensor} or {b.tensor}")
        return a.holding(self.recorder.select(mask, a.formula, b.formula, a.dtype))

    def _float(self, name: str, args: list[Value], kind: str) -> Value:
        function, given = floats.FUNCTIONS[name], [each.formula for each in args]
        if name in floats.FOLDED and all(isinstance(each, float) for each in given):
            return args[0].holding(rounded(function(*given), kind))
        dtype = args[0].holding(0, kind).dtype
        return args[0].holding(self.recorder.apply(lambda *t: function(*t).to(dtype), *given), kind)

    def _convert(self, name: str, value: Value, kind: str) -> Value:
        result, formula = value.holding(0, kind), value.formula
        if name == "trunci":
            return result.holding(formula % 2 if kind == "i1" else formula)
        if not value.is_float:
            formula = self.integers.number(value, "si" in name, index=not result.is_float)
            if not result.is_float:
                return result.holding(formula)
        if isinstance(formula, int | float) and result.is_float:
            return result.holding(rounded(float(formula), kind))
        if (name, result.bits) in (("fptoui", 32), ("fptoui", 64), ("fptosi", 64)):
            fits = self.recorder.apply(lambda tile: ~(abs(tile) >= 2.0**31), formula)
            self.recorder.check(fits, TOO_WIDE)
        frame = formulas.frame_of(formula)
        tile = as_tile(self.recorder.operand(formula, frame)).to(result.dtype)
        return result.holding(self.recorder.element(tile, frame, formulas.doubts(formula)))

    def _reinterpret(self, value: Value, old: Type, new: Type) -> Value:
        names = [each.pointee or each.kind for each in (old, new)]
        if names[0] == names[1] or (value.kind == POINTER and {*names} == {"i1", "i8"}):
            return value
        raise CompileError(f"the bits of {names[0]} cannot be taken as {names[1]}")


def constant(op: Operation) -> Value:
    """What is poison may be anything, and is 0."""
    if op.text in ("true", "false"):
        return Value((), "i1", int(op.text == "true"))
    kind = op.types[-1]
    text = "0" if op.name == "ub.poison" else re.sub(r"dense<(.*?)>", r"\1", op.word)
    value = Value(kind.shape, kind.kind, 0)
    if text.startswith(("[", '"', "dense")):
        raise CompileError("a constant tensor must have one value throughout")
    if not value.is_float:
        return value.holding(int(text == "true") if text in ("true", "false") else int(text))
    if not text.startswith("0x"):
        return value.holding(rounded(float(text), kind.kind))
    dtype: DType = FLOATS[kind.kind]
    bits = np.array(int(text, 16), f"u{value.bits // 8}")
    return value.holding(float(bits.view(NUMPY_TYPES[dtype])))
