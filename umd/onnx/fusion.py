"""Decides which values share a kernel, and which are kept in the products' narrower type.

A group is a run of elementwise steps whose results are used only inside it. It may start with an
anchor, a product or a fold, and is then applied to each of that one's tiles before it is stored.
"""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence

import attrs
import numpy as np

from accelemu.umd.onnx import steps
from accelemu.umd.onnx.types import FLOAT32, DType, compact
from accelemu.umd.onnx.values import VIEWS, Value, ordered
from accelemu.umd.ops.pointwise import MAX_OPERANDS
from accelemu.umd.ops.strided import Strided

_MAX_STEPS = 32


@attrs.define(eq=False)
class Group:
    members: list[Value] = attrs.Factory(list)
    """Its steps, the last first."""
    operands: dict[Value, None] = attrs.Factory(dict)
    """What they read from outside, but for numbers."""
    chain: list[Value] = attrs.Factory(list)
    """An operand, and the views that lead back from it to the anchor, which comes last."""

    def widened(self, step: Value) -> dict[Value, None]:
        """Its operands, were it to take in another step."""
        new = (each for each in step.inputs if each.number is None)
        return {each: None for each in (*self.operands, *new) if each is not step}

    def formula(self, operands: Sequence[Value]) -> steps.Formula:
        """An operand may be one of its own steps, which has then been done elsewhere."""
        members = [each for each in reversed(self.members) if each not in operands]
        positions = {value: at for at, value in enumerate((*operands, *members))}

        def argument(value: Value) -> int | steps.Number:
            return positions[value] if value.number is None else steps.Number(value.number)

        return steps.Formula(
            tuple(steps.Step(m.step, tuple(map(argument, m.inputs)), m.dtype) for m in members)
        )


class Fusion:
    def __init__(self, results: Collection[Value], precision: DType, inspects: bool) -> None:
        """`inspects` is whether to look for weights that the narrower type cannot hold."""
        self.order = list(ordered(results))
        self.groups: dict[Value, Group] = {}
        """By their last step."""
        self.inner: set[Value] = set()
        """The values that never reach memory."""
        self.users: Mapping[Value, list[Value]] = defaultdict(list)
        self._results, self._precision, self._inspects = set(results), precision, inspects
        self._narrow: set[Value] = set()
        self._products: dict[Value, DType] = {}
        for value in self.order:
            for source in dict.fromkeys(value.inputs):
                self.users[source].append(value)
        homes: dict[Value, Group] = {}
        for value in reversed(self.order):
            if value.kind == "map":
                homes[value] = self._home(value, homes)
            if (
                value.dtype == FLOAT32
                and value not in self._results
                and all(self._takes_narrow(user, value) for user in self.users[value])
            ):
                self._narrow.add(value)
        for group in self.groups.values():
            group.chain = next(
                filter(None, (self._chain(o, group, homes) for o in group.operands)), []
            )
            self.inner.update(group.chain)

    def held_as(self, value: Value) -> DType:
        return self._precision if value in self._narrow else value.dtype

    def operand_type(self, product: Value) -> DType:
        """A product whose weights the narrower type cannot hold stays in float32."""
        if product not in self._products:
            dtype = product.inputs[0].dtype
            if dtype == FLOAT32 and all(map(self._fits, product.inputs[:3])):
                dtype = self._precision
            self._products[product] = dtype
        return self._products[product]

    def _fits(self, value: Value) -> bool:
        if not (value.known and self._inspects) or self._precision != np.float16:
            return True
        array = compact(value.array)
        largest, limits = float(max(array.max(), -array.min())), np.finfo(np.float16)
        return not (largest > float(limits.max) or 0 < largest < float(limits.smallest_normal))

    def _takes_narrow(self, user: Value, value: Value) -> bool:
        if user.kind in ("matmul", "attention"):
            return value not in user.inputs[3:] and self.operand_type(user) == self._precision
        return user.kind in (*VIEWS, "pad", "concat") and user in self._narrow

    def _home(self, step: Value, homes: Mapping[Value, Group]) -> Group:
        """A smaller step is not taken in, since each tile of the larger would repeat it."""
        group = self._sole_group(step, homes)
        if (
            group is None
            or step.shape != group.members[0].shape
            or len(group.members) == _MAX_STEPS
            or len(group.widened(step)) > MAX_OPERANDS
        ):
            group = self.groups[step] = Group()
        else:
            self.inner.add(step)
        group.operands = group.widened(step)
        group.members.append(step)
        return group

    def _sole_group(self, value: Value, homes: Mapping[Value, Group]) -> Group | None:
        groups = {homes.get(user) for user in self.users[value]}
        return groups.pop() if len(groups) == 1 and value not in self._results else None

    def _chain(self, operand: Value, group: Group, homes: Mapping[Value, Group]) -> list[Value]:
        if self._sole_group(operand, homes) is not group or operand.shape != group.members[0].shape:
            return []
        chain = [operand]
        while chain[-1].kind in ("transpose", "reshape"):
            chain.append(source := chain[-1].inputs[0])
            if len(self.users[source]) > 1 or source in self._results:
                return []
        anchor = chain[-1]
        if anchor.kind not in ("matmul", "fold"):
            return []
        return chain if seen_through(Strided.dense(None, anchor.shape), chain[-2::-1]) else []


def seen_through(view: Strided | None, views: Sequence[Value]) -> Strided | None:
    """None if one of the views would take a copy."""
    for value in views:
        view = view and getattr(view, value.kind)(*value.details)
    return view
