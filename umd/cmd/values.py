"""Integers that are known only on the device, written with Python's operators.

An expression is a tree and emits nothing by itself. The builder evaluates it into temporary
registers at each use, so straight-line code never runs out of registers.
"""

import operator
from collections.abc import Callable
from typing import NoReturn

from accelemu.uapi.cmd.packets import AluOp
from accelemu.uapi.cmd.tiles import Word


def _binary(op: AluOp) -> Callable[["Value", Word], Word]:
    return lambda self, other: _combine(op, self, other)


def _reflected(op: AluOp) -> Callable[["Value", Word], Word]:
    return lambda self, other: _combine(op, other, self)


class Value:
    """A signed 64-bit integer on the device. Division rounds down, and comparisons give 0 or 1."""

    __array_ufunc__ = None  # Makes numpy's integers defer to the reflected operators.

    __add__, __radd__ = _binary(AluOp.ADD), _reflected(AluOp.ADD)
    __sub__, __rsub__ = _binary(AluOp.SUB), _reflected(AluOp.SUB)
    __mul__, __rmul__ = _binary(AluOp.MUL), _reflected(AluOp.MUL)
    __floordiv__, __rfloordiv__ = _binary(AluOp.DIV), _reflected(AluOp.DIV)
    __mod__, __rmod__ = _binary(AluOp.MOD), _reflected(AluOp.MOD)
    __and__, __rand__ = _binary(AluOp.AND), _reflected(AluOp.AND)
    __or__, __ror__ = _binary(AluOp.OR), _reflected(AluOp.OR)
    __xor__, __rxor__ = _binary(AluOp.XOR), _reflected(AluOp.XOR)
    __lt__, __gt__ = _binary(AluOp.LT), _reflected(AluOp.LT)
    __le__, __ge__ = _binary(AluOp.LE), _reflected(AluOp.LE)
    __eq__, __ne__ = _binary(AluOp.EQ), _binary(AluOp.NE)
    __hash__ = None  # type: ignore[assignment]

    def __neg__(self) -> Word:
        return 0 - self

    def __bool__(self) -> NoReturn:
        raise TypeError(
            "this value is known only on the device: use `with builder.when(...)` for `if`, "
            "& and | for `and` and `or`, and `minimum` and `maximum` for `min` and `max`"
        )


class Register(Value):
    """A variable. It lives until the end of the block that made it."""

    def __init__(self, number: int) -> None:
        self.number = number
        self.live = True


class Expression(Value):
    def __init__(self, op: AluOp, a: Word, b: Word) -> None:
        self.op, self.a, self.b = op, a, b


def minimum(a: Word, b: Word) -> Word:
    """`min` for integers that may be known only on the device."""
    return _combine(AluOp.MIN, a, b) if isinstance(a, Value) or isinstance(b, Value) else min(a, b)


def maximum(a: Word, b: Word) -> Word:
    """`max` for integers that may be known only on the device."""
    return _combine(AluOp.MAX, a, b) if isinstance(a, Value) or isinstance(b, Value) else max(a, b)


_IDENTITIES = {AluOp.ADD: 0, AluOp.SUB: 0, AluOp.MUL: 1, AluOp.DIV: 1}


def _combine(op: AluOp, a: Word, b: Word) -> Word:
    """`a op b`, without the additions of 0 and the like that address arithmetic is full of."""
    if op in (AluOp.ADD, AluOp.MUL) and not isinstance(a, Value):
        a, b = b, a
    if not isinstance(b, Value):
        b = operator.index(b)
        if b == _IDENTITIES.get(op):
            return a
        if (op, b) in ((AluOp.MUL, 0), (AluOp.MOD, 1)):
            return 0
    return Expression(op, a, b)
