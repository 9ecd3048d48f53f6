"""Elementwise steps, and the formulas that fuse several of them into one function of tiles."""

import math
import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import attrs
import numpy as np

from accelemu.umd.compiler import tl
from accelemu.umd.onnx.types import INT64, DType, storage
from accelemu.umd.ops import functions

COMPARISONS = ("eq", "ne", "lt", "le", "gt", "ge")
_WIDER = dict.fromkeys((tl.float16, tl.bfloat16), tl.float32) | dict.fromkeys(
    (tl.int8, tl.uint8, tl.int16), tl.int32
)


class Meaning(NamedTuple):
    on_device: Callable[..., Any]
    on_host: Callable[..., Any]
    """For constants."""


def _erf(x: Any) -> Any:
    return np.vectorize(math.erf, otypes=[float])(x)


def _gelu_tanh(x: Any) -> Any:
    return x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))) / 2


_OPERATORS = ("add", "sub", "mul", "mod", "pow", "floordiv", *COMPARISONS)
_MATHS = ("abs", "exp", "log", "sqrt", "tanh", "sin", "cos", "floor", "round", "where")
STEPS: dict[str, Meaning] = {
    **{name: Meaning(*[getattr(operator, name)] * 2) for name in _OPERATORS},
    **{name: Meaning(getattr(tl, name), getattr(np, name)) for name in _MATHS},
    "div": Meaning(operator.truediv, operator.truediv),
    "max": Meaning(tl.maximum, np.maximum),
    "min": Meaning(tl.minimum, np.minimum),
    "erf": Meaning(tl.erf, _erf),
    "gelu": Meaning(functions.gelu, lambda x: x * (1 + _erf(x / math.sqrt(2))) / 2),
    "gelu_tanh": Meaning(functions.gelu_tanh, _gelu_tanh),
    "convert": Meaning(lambda x: x, lambda x: x),
}


class Number(NamedTuple):
    value: float


class Step(NamedTuple):
    name: str
    arguments: tuple[int | Number, ...]
    """An integer is a position among the formula's operands and then its steps."""
    dtype: DType


@tl.kernel
def check_fits(estimate: Any) -> None:
    assert tl.abs(estimate) <= 2147483648.0, "an int64 result does not fit in the device's 32 bits"


@attrs.frozen
class Formula:
    """It is a constant of a kernel, so layers with equal formulas and shapes share a program.

    Steps work in float32 or int32, and only a `convert` rounds to less.
    """

    steps: tuple[Step, ...]

    def __call__(self, *operands: Any) -> Any:
        tiles = list(operands)

        def wide(argument: int | Number) -> Any:
            if isinstance(argument, Number):
                return argument.value
            tiles[argument] = tiles[argument].to(
                _WIDER.get(tiles[argument].dtype, tiles[argument].dtype)
            )
            return tiles[argument]

        for name, (first, *rest), dtype in self.steps:
            if name == "convert" and isinstance(first, int):
                tiles.append(tiles[first].to(storage(dtype)))
                continue
            head = tiles[first] if name == "where" and isinstance(first, int) else wide(first)
            arguments = [head, *map(wide, rest)]
            if dtype == INT64 and name in ("add", "sub", "mul", "pow"):
                check_fits(STEPS[name].on_device(*(each * 1.0 for each in arguments)))
            tiles.append(STEPS[name].on_device(*arguments))
        return tiles[-1]
