"""What a matrix product is asked to be, checked once for every device family."""

from typing import Any

import attrs
import numpy as np

from accelemu.uapi.cmd.tiles import NUMPY_TYPES
from accelemu.uapi.errors import InputError, did_you_mean
from accelemu.umd.arrays import TYPE_NAMES, Array, check_values

_FLOAT_OUTPUTS = ("fp32", "fp16", "bf16")
_OUTPUTS = {"fp16": _FLOAT_OUTPUTS, "bf16": _FLOAT_OUTPUTS, "int8": ("int32", "int16", "int8")}
_WEIGHTS = {"fp16": ("fp16", "q4_0", "q8_0"), "bf16": ("bf16",), "int8": ("int8",)}


@attrs.frozen
class MatmulSpec:
    """`a` is m x k and `b` is k x n. Types are keys of `TYPE_NAMES`."""

    m: int
    n: int
    k: int
    dtype: str = "fp16"
    """The arithmetic."""
    weights: str = "fp16"
    """How `b` is stored."""
    out: str = "fp32"
    """Narrow integers saturate."""
    tile: tuple[int, int, int] | None = None
    """M, K and N of a tile, or None to let the runtime choose."""

    @property
    def out_type(self) -> np.dtype[Any]:
        return NUMPY_TYPES[TYPE_NAMES[self.out]]


def choose(name: str, value: str | None, choices: tuple[str, ...], where: str) -> str:
    """`value`, checked against `choices`, of which the first is the default."""
    if value is None:
        return choices[0]
    if value not in choices:
        hint = f"choose from {', '.join(choices)}"
        if value not in TYPE_NAMES:
            hint = did_you_mean(str(value), choices)
        raise InputError(f"{name}={value} is not available {where}; {hint}")
    return value


def specify(
    a: Array,
    b: Array,
    dtype: str,
    weights: str | None,
    out: str | None,
    tile: tuple[int, int, int] | None,
) -> MatmulSpec:
    """The product of `a` and `b`, or an `InputError` if they cannot be multiplied in `dtype`."""
    for name, matrix in (("a", a), ("b", b)):
        if matrix.ndim != 2 or 0 in matrix.shape:
            raise InputError(f"{name} must be a matrix with elements, not of shape {matrix.shape}")
    if a.shape[1] != b.shape[0]:
        raise InputError(
            f"shapes do not match: a is {a.shape[0]} x {a.shape[1]}, so b needs {a.shape[1]} rows, "
            f"but b is {b.shape[0]} x {b.shape[1]}"
        )
    if tile is not None and (len(tile) != 3 or min(tile) < 1):
        raise InputError(f"tile must be three positive sizes, M, K and N, not {tile}")
    where = f"with dtype={dtype}"
    if weights in _WEIGHTS["fp16"] and dtype != "fp16":
        raise InputError(f"weights={weights} needs dtype=fp16, not {dtype}")
    weights = choose("weights", weights, _WEIGHTS[dtype], where)
    out = choose("out", out, _OUTPUTS[dtype], where)
    check_values("a", a, dtype)
    check_values("b", b, dtype)
    return MatmulSpec(a.shape[0], b.shape[1], a.shape[1], dtype, weights, out, tile)
