"""A node as its lowering sees it, and the table of lowerings."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import attrs

from accelemu.umd.onnx.types import Array
from accelemu.umd.onnx.values import Value, axis_in


class Refusal(Exception):
    """The device cannot run this node. The message says what about it, in a few words."""


@attrs.frozen
class Node:
    op: str
    opset: int
    inputs: Sequence[Value | None]
    outputs: int
    """How many it has, up to the last that is named."""
    attributes: dict[str, Any]
    """Strings are decoded, and tensors are arrays."""
    resolve: Callable[[Value], Array]
    """Gives the numbers of a value that decides a shape."""
    limit: Callable[[Value, int], bool]
    """Notes that a value indexes an axis of that length. True if it is sure not to be negative."""

    def __getitem__(self, at: int) -> Value:
        if (value := self.optional(at)) is None:
            raise ValueError(f"its input {at} is missing")
        return value

    def optional(self, at: int) -> Value | None:
        return self.inputs[at] if at < len(self.inputs) else None

    @property
    def given(self) -> list[Value]:
        return [value for value in self.inputs if value is not None]

    def get(self, name: str, default: Any = None) -> Any:
        return self.attributes.get(name, default)

    def numbers(self, name: str, at: int, default: Any = None) -> Any:
        """A list that older opsets give as an attribute, and newer ones as an input."""
        if (value := self.optional(at)) is None:
            return self.get(name, default)
        return self.resolve(value).reshape(-1).tolist()

    def axis(self, default: int, rank: int | None = None) -> int:
        return axis_in(self[0].ndim if rank is None else rank, self.get("axis", default))

    def refuse_unless(self, name: str, *allowed: Any) -> Any:
        """An attribute, whose default is the first of those allowed."""
        if (value := self.get(name, allowed[0])) not in allowed:
            raise Refusal(f"with {name}={value}")
        return value


Lowering: TypeAlias = Callable[[Node], Value | Sequence[Value]]
LOWERINGS: dict[str, Lowering] = {}
"""By op type, after `DOMAIN.` for any but ONNX's own. Filled at import, then constant."""


def lowers(*ops: str) -> Callable[[Lowering], Lowering]:
    def register(lowering: Lowering) -> Lowering:
        LOWERINGS.update(dict.fromkeys(ops, lowering))
        return lowering

    return register
