"""What a graph's nodes work on: tensors that have a shape and a type, and as yet no memory.

A `Storage` is what gets an address when the graph is prepared (QNN-1). A `Tensor` is a dense run of
one, so reshapes and slices of the first axis cost nothing.
"""

import enum
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import attrs
import numpy as np
import numpy.typing as npt

from accelemu.uapi.errors import InputError
from accelemu.umd.arrays import Array
from accelemu.umd.device import Device
from accelemu.umd.graph.runlist import Block

_ALIGNMENT = 512

Shape: TypeAlias = int | Sequence[int]
Source: TypeAlias = Array | Callable[[], npt.ArrayLike] | None
"""A constant's values, a function that gives them when they are uploaded, or nothing."""


class Kind(enum.Enum):
    INPUT = "input"
    CONSTANT = "constant"
    STATE = "state"
    INTERMEDIATE = "intermediate"


@attrs.define(eq=False, kw_only=True)
class Storage(Block):
    """A plain block that tensors are parts of."""

    kind: Kind
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    source: Source = attrs.field(default=None, repr=False)
    homes: dict[Device, Any] = attrs.field(factory=dict, repr=False)
    """Where it lies on each device, if it is lasting and a prepared graph has it there."""
    forms: dict[Any, "Tensor"] = attrs.field(factory=dict, repr=False)
    """The constants that have been derived from it, such as its tiles for HMX."""

    def values(self) -> Array:
        """Those of a constant that has them. They may still be of another shape or type."""
        values = np.asarray(self.source() if callable(self.source) else self.source)
        if values.size * self.dtype.itemsize != self.size:
            raise InputError(f"'{self.name}' must have shape {self.shape}, not {values.shape}")
        return values

    @property
    def lasting(self) -> bool:
        """Whether it keeps its values between runs, and so may serve several graphs."""
        return self.kind in (Kind.CONSTANT, Kind.STATE)


@attrs.frozen
class Integer:
    """A number that each run gives. Make one with `graph.integer`."""

    name: str
    most: int | None = None


@attrs.frozen(repr=False)
class Tensor:
    """A graph makes these. The functions of `ops` take them as they take arrays."""

    block: Storage
    shape: tuple[int, ...]
    offset: int = 0
    """In bytes, from the start of its block."""

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.block.dtype

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    def __repr__(self) -> str:
        return f"<{self.block.kind.value} '{self.block.name}' {self.dtype}{list(self.shape)}>"

    def reshape(self, *shape: Any) -> "Tensor":
        """As numpy's, and the same memory."""
        try:
            return Tensor(self.block, self.stand_in().reshape(*shape).shape, self.offset)
        except (TypeError, ValueError):
            wanted = shape[0] if len(shape) == 1 else shape
            raise InputError(f"{self!r} cannot have shape {wanted}") from None

    def __getitem__(self, index: int | slice | tuple[int | slice, ...]) -> "Tensor":
        """As numpy's, and the same memory, for a part that is contiguous."""
        parts = index if isinstance(index, tuple) else (index,)
        if len(parts) > self.ndim:
            raise InputError(f"{self!r} has no part {index}")
        first, shape, spans = 0, [], []
        for side, part in zip(self.shape, (*parts, *[slice(None)] * self.ndim), strict=False):
            try:
                chosen = range(side)[part]
            except (IndexError, TypeError, ValueError):
                raise InputError(f"{self!r} has no part {index}") from None
            if isinstance(chosen, range):
                shape.append(len(chosen))
            else:
                chosen = range(chosen, chosen + 1)
            first = first * side + (chosen.start if chosen else 0)
            spans.append(chosen)
        last = 0
        for side, chosen in zip(self.shape, spans, strict=True):
            last = last * side + (chosen[-1] if chosen else 0)
        backward = any(len(chosen) > 1 and chosen.step < 0 for chosen in spans)
        if 0 not in shape and (backward or last - first + 1 != math.prod(shape)):
            raise InputError(f"part {index} of {self!r} is not contiguous, so it needs an op")
        return Tensor(self.block, tuple(shape), self.offset + first * self.dtype.itemsize)

    def stand_in(self) -> Array:
        """An array of its shape and type that takes no memory."""
        return np.broadcast_to(np.zeros((), self.dtype), self.shape)

    def within(self, memory: npt.NDArray[np.uint8]) -> Array:
        """Its elements, given the bytes of its block."""
        return memory[self.offset : self.offset + self.nbytes].view(self.dtype).reshape(self.shape)


def new_tensor(
    name: str, kind: Kind, shape: Shape, dtype: npt.DTypeLike, source: Source = None
) -> Tensor:
    try:
        sides = tuple(map(operator.index, shape if isinstance(shape, Sequence) else [shape]))
        stored = np.dtype(dtype).newbyteorder("=")
    except TypeError:
        sides, stored = (-1,), np.dtype(object)
    if stored.hasobject or min(sides, default=0) < 0:
        raise InputError(f"'{name}' cannot have shape {shape} and type {dtype}")
    size = math.prod(sides) * stored.itemsize
    block = Storage(
        name, size, _ALIGNMENT, tcm=False, kind=kind, shape=sides, dtype=stored, source=source
    )
    return Tensor(block, sides)
