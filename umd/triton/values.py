"""A value of TTIR while it is being lowered, and what its type means on a device."""

from typing import Any

import attrs

from accelemu.uapi.cmd.tiles import DType
from accelemu.umd.compiler.errors import CompileError
from accelemu.umd.compiler.ir.scalars import Bounds, Expr
from accelemu.umd.compiler.lanes import floats, formulas
from accelemu.umd.compiler.lanes.formulas import Lane
from accelemu.umd.triton.ttir import POINTER

FLOATS = {"f32": DType.F32, "f16": DType.F16, "bf16": DType.BF16}


@attrs.frozen
class Value:
    """Integers have no sign in TTIR, so a formula gives one only up to a multiple of 2 ** bits."""

    shape: tuple[int, ...]
    kind: str
    formula: Any
    """For a pointer, its offset in elements."""
    tensor: str = ""
    """What a pointer points into."""

    def __attrs_post_init__(self) -> None:
        if self.kind not in FLOATS and self.kind != POINTER and not self.kind.startswith("i"):
            raise CompileError(f"devices have no {self.kind}; their floats are {', '.join(FLOATS)}")

    @property
    def is_float(self) -> bool:
        return self.kind in FLOATS

    @property
    def bits(self) -> int:
        return 64 if self.kind == POINTER else int(self.kind.lstrip("ibf"))

    @property
    def dtype(self) -> DType:
        """Of a tile that holds it."""
        return FLOATS.get(self.kind, DType.I8 if self.kind == "i1" else DType.I32)

    @property
    def bounds(self) -> Bounds | None:
        """Of such a tile, if its type does not tell."""
        return (0, 1) if self.kind == "i1" else None

    @property
    def lanes(self) -> list[Lane | None]:
        return lanes_of(self.shape)

    def holding(self, formula: Any, kind: str | None = None) -> "Value":
        """Another of this shape."""
        return Value(self.shape, kind or self.kind, formula, "" if kind else self.tensor)


def lanes_of(shape: tuple[int, ...]) -> list[Lane | None]:
    return [formulas.lane(axis, size) for axis, size in enumerate(shape)]


def position(shape: tuple[int, ...], indices: list[Any] | None = None) -> Expr:
    """Of an element, in row-major order."""
    at: Expr = 0
    for size, index in zip(shape, indices or lanes_of(shape), strict=True):
        at = at * size + (0 if index is None else index)
    return at


def rounded(number: float, kind: str) -> float:
    return floats.rounded(number, FLOATS[kind]) if kind in FLOATS else number
