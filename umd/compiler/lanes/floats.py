"""Elementwise ops on floats: by the names that C's library and MLIR have for them."""

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from accelemu.uapi.cmd.tiles import NUMPY_TYPES, DType
from accelemu.umd.compiler import language as tl
from accelemu.umd.compiler.frontend.values import as_tile, truncated

Function = Callable[..., Any]


def rounded(number: float, dtype: DType) -> float:
    with np.errstate(over="ignore"):
        return float(NUMPY_TYPES[dtype].type(number))


def _log1p(x: Any) -> Any:
    """Kahan's: the quotient corrects for the rounding of the sum."""
    near = (y := x + 1) - 1
    return tl.where(near == 0, x, tl.log(y) * tl.where(near == x, 1.0, x / near))


def _expm1(x: Any) -> Any:
    half = tl.tanh(x * 0.5)
    return tl.where(abs(x) < 1, 2 * half / (1 - half), tl.exp(x) - 1)


def _round(x: Any) -> Any:
    """With halves away from zero."""
    whole = truncated(x)
    return whole + tl.where(abs(x) < math.inf, truncated((x - whole) * 2), 0.0)


def _fmod(a: Any, b: Any) -> Any:
    size = abs(a) % abs(b)
    return tl.where(as_tile(a) < 0, -size, size)


FUNCTIONS: dict[str, Function] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "div": operator.truediv,
    "neg": operator.neg,
    "pow": operator.pow,
    "fma": lambda a, b, c: as_tile(a).to(tl.float32) * b + c,
    "clamp": lambda x, low, high: tl.minimum(tl.maximum(x, low), high),
    **dict.fromkeys(("rem", "fmod"), _fmod),
    **dict.fromkeys(("maximum", "maxnum", "fmax"), tl.maximum),
    **dict.fromkeys(("minimum", "minnum", "fmin"), tl.minimum),
    **dict.fromkeys(("abs", "fabs"), abs),
    **dict.fromkeys(("rint", "nearbyint", "roundeven", "llrint"), tl.round),
    **{name: getattr(tl, name) for name in ("exp", "log", "sqrt", "rsqrt", "tanh", "erf")},
    **{name: getattr(tl, name) for name in ("sin", "cos", "floor", "ceil")},
    "sigmoid": tl.sigmoid,
    "exp2": lambda x: 2.0**x,
    "exp10": lambda x: 10.0**x,
    "log2": lambda x: tl.log(x) / math.log(2),
    "log10": lambda x: tl.log(x) / math.log(10),
    "log1p": _log1p,
    "expm1": _expm1,
    "tan": lambda x: tl.sin(x) / tl.cos(x),
    "trunc": truncated,
    "round": _round,
    "isnan": lambda x: x != x,
    "isinf": lambda x: abs(x) == math.inf,
    "finite": lambda x: abs(x) < math.inf,
    "precise_div": operator.truediv,
    "precise_sqrt": tl.sqrt,
    "divide": operator.truediv,
}
FOLDED = ("add", "sub", "mul", "neg")
"""On constants, Python's result rounds to the device's."""

_ORDERED: dict[str, Function] = {
    **{f"o{name}": getattr(operator, name) for name in ("eq", "lt", "le", "gt", "ge")},
    "one": lambda a, b: (a < b) | (a > b),
    "ord": lambda a, b: (a <= b) | (a > b),
}
_OPPOSITES = {"ueq": "one", "ult": "oge", "ule": "ogt", "ugt": "ole", "uge": "olt", "uno": "ord"}


def compare(predicate: str, a: Any, b: Any) -> Any:
    if predicate == "une":
        return a != b
    return (
        _ORDERED[predicate](a, b)
        if predicate in _ORDERED
        else ~compare(_OPPOSITES[predicate], a, b)
    )


def find(name: str) -> str | None:
    """The key in `FUNCTIONS` for an op's name, or for a symbol such as `__nv_fast_expf`."""
    stem = name.rpartition(".")[2].removeprefix("__nv_").removeprefix("fast_")
    stem = stem.removesuffix("_rn")
    options = (stem.removesuffix("f"), stem, stem.removesuffix("f").removeprefix("f"))
    return next((each for each in options if each in FUNCTIONS), None)
