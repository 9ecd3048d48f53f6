"""Turns values into the nodes of a graph: for each group, and each kind, a call of the library."""

import functools
import math
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import attrs
import numpy as np

from accelemu.uapi.cmd.tiles import TILE
from accelemu.umd import ops
from accelemu.umd.device import Device
from accelemu.umd.graph import Tensor
from accelemu.umd.graph.tensor import Kind
from accelemu.umd.hexagon.device import HexagonDevice
from accelemu.umd.onnx import protos, reference
from accelemu.umd.onnx.fusion import Fusion, Group, seen_through
from accelemu.umd.onnx.model import Model
from accelemu.umd.onnx.places import Places
from accelemu.umd.onnx.types import (
    FLOAT16,
    FLOAT32,
    FLOATS,
    Array,
    DType,
    storage,
    stored,
)
from accelemu.umd.onnx.values import VIEWS, Label, Value
from accelemu.umd.ops.batched_attention import batched_attention
from accelemu.umd.ops.folds import fold
from accelemu.umd.ops.strided import Planes, Strided


@attrs.frozen
class _Fill:
    number: float

    def __call__(self) -> float:
        return self.number


class Emitter(Places):
    def __init__(
        self,
        model: Model,
        results: Mapping[str, Value],
        device: Device,
        precision: DType,
        timing_only: bool,
    ) -> None:
        # Reading gigabytes of weights would take longer than a run that is only timed.
        inspects = not timing_only or model.weight_bytes < 1 << 31
        fusion = Fusion(results.values(), precision, inspects)
        super().__init__(model.name, results.values(), fusion)
        self.labels: dict[Value, Label] = {}
        """The layer that wrote each value that has a place, but for constants."""
        self._opsets, self._timing_only = model.opsets, timing_only
        self._stages_products = isinstance(device, HexagonDevice)
        self._parts: dict[Value, list[Tensor]] = {}
        titles = self._titles()
        for value in self._fusion.order:
            if not value.known and value not in self._fusion.inner:
                self._label = titles[value]
                self.places[value] = self._emit(value)
                source = value.inputs[0] if value.kind in VIEWS else value
                self.labels[value] = self.labels.get(source, self._label)
        for output, value in results.items():
            self._label, place = titles[value], self.places[value]
            given = place.base.block.kind == Kind.INPUT
            self.graph.output(output, self._tensor(self._copy(place) if given else place))

    def _titles(self) -> dict[Value, Label]:
        """A layer has the name of its anchor, or else of its last step, and the ops of all."""
        names, kinds = {}, defaultdict[str, dict[str, None]](dict)
        for value in self._fusion.order:
            if not value.known and value not in self._fusion.inner:
                group = self._fusion.groups.get(value, Group([value]))
                labels = [
                    each.label for each in (*group.chain[-1:], *group.members[::-1]) if each.label
                ]
                names[value] = labels[0 if group.chain else -1].name
                kinds[names[value]].update(dict.fromkeys(label.op for label in labels))
        return {value: Label(name, "+".join(kinds[name])) for value, name in names.items()}

    def _emit(self, value: Value) -> Strided:
        if value.kind in VIEWS:
            source = self.places[value.inputs[0]]
            view = seen_through(source, [value])
            return view or Strided.dense(self._copy(source, self._held(value)).base, value.shape)
        emit: Callable[[Value], Strided] = getattr(self, f"_{value.kind}")
        return emit(value)

    # One for each kind of value.

    def _input(self, value: Value) -> Strided:
        return Strided.of(self.graph.input(value.details[0], value.shape, storage(value.dtype)))

    def _map(self, value: Value) -> Strided:
        group = self._fusion.groups[value]
        if not group.chain:
            operands = list(group.operands)
            target = self._new(value.shape, self._held(value), self._order(value, operands))
            return self._write(target, group.formula(operands), *map(self._place, operands))
        *views, anchor = group.chain
        head, bias = self._bias(group) or (group.chain[0], None)
        used = {source for step in group.members if step is not head for source in step.inputs}
        others = [each for each in group.operands if each in used and each is not head]
        formula = None if head is value else group.formula([head, *others])
        extras = [self._at_anchor(each, group) for each in others]
        dtype = self._held(value)
        if anchor.kind == "fold":
            result = self._fold(anchor, dtype, formula, extras)
        elif formula and self._is_staged(anchor):
            sums = self._matmul(anchor, FLOAT32, bias=bias)
            result = self._write(self._new(anchor.shape, dtype), formula, sums, *extras)
        else:
            result = self._matmul(anchor, dtype, formula, extras, bias)
        seen = seen_through(result, views[::-1])
        assert seen is not None
        return seen

    def _bias(self, group: Group) -> tuple[Value, Tensor] | None:
        """The step that adds a constant row to a product of floats, and that row."""
        step, *others = self._fusion.users[sums := group.chain[0]]
        addends = [each for each in step.inputs if each.known and each.number is None]
        if others or step.step != "add" or not addends or group.chain[-1].kind != "matmul":
            return None
        *outer, (columns, stride) = (place := self._at_anchor(addends[0], group)).axes
        if sums.dtype not in FLOATS or stride != 1 or any(n > 1 and gap for n, gap in outer):
            return None
        return step, self._tensor(Strided(place.base, (columns,), (1,), place.offset))

    def _is_staged(self, product: Value) -> bool:
        """Hexagon's graphs run a plain fp16 product as transfers and HMX jobs that overlap, with
        its weights tiled beforehand. That beats an epilogue, unless the sums are the larger."""
        weights = product.inputs[1]
        plain = weights.known and weights.size == math.prod(weights.shape[-2:])
        half = self._fusion.operand_type(product) == FLOAT16
        suits = plain and half and weights.shape[-2] % TILE == 0
        return self._stages_products and suits and product.size <= weights.size

    def _at_anchor(self, operand: Value, group: Group) -> Strided:
        place = self._place(operand).broadcast_to(group.chain[0].shape)
        return functools.reduce(self._undo, group.chain[:-1], place)

    def _undo(self, operand: Strided, view: Value) -> Strided:
        """The operand as it would look from before the view."""
        if view.kind == "transpose":
            return operand.transpose(np.argsort(view.details[0]).tolist())
        shape = view.inputs[0].shape
        return operand.reshape(shape) or Strided.dense(self._copy(operand).base, shape)

    def _matmul(
        self,
        value: Value,
        dtype: DType | None = None,
        function: Any = None,
        extras: Sequence[Strided] = (),
        bias: Tensor | None = None,
    ) -> Strided:
        a, b = (self._matrices(each, self._fusion.operand_type(value)) for each in value.inputs)
        operands = [each if Planes.of(each).loadable else self._copy(each) for each in extras]
        call = ops.matmul(
            a, b, bias, activation=function, operands=operands, dtype=dtype or self._held(value)
        )
        return Strided.of(self._add(call))

    def _fold(
        self,
        value: Value,
        dtype: DType | None = None,
        function: Any = None,
        extras: Sequence[Strided] = (),
    ) -> Strided:
        x, *weights = map(self._place, value.inputs)
        target = self._new(value.shape, dtype or self._held(value))
        call = fold(target, value.details[0], x, weights[0] if weights else None, function, extras)
        self._add(call, target.base)
        return target

    def _attention(self, value: Value) -> Strided:
        q, k, v = (self._matrices(x, self._fusion.operand_type(value)) for x in value.inputs[:3])
        mask = self._matrices(value.inputs[3]) if value.inputs[3:] else None
        order, (user, *others) = None, self._fusion.users[value] or [value]
        if not others and user.kind == "transpose" and user.details[0][-1] == value.ndim - 1:
            order = user.details[0]
        target = self._new(value.shape, self._held(value), order)
        self._add(batched_attention(target, q, k, v, mask, value.details[0]), target.base)
        return target

    def _softmax(self, value: Value) -> Strided:
        return self._run(ops.softmax(self._tensor(self._dense(value.inputs[0]))), value)

    def _norm(self, value: Value) -> Strided:
        epsilon, centred = value.details
        operands = [self._tensor(self._dense(each)) for each in value.inputs]
        norm: Callable[..., ops.Call] = ops.layer_norm if centred else ops.rms_norm
        return self._run(norm(*operands, epsilon=epsilon), value)

    def _gather(self, value: Value) -> Strided:
        table, indices = (self._tensor(self._dense(each)) for each in value.inputs)
        if self._timing_only and indices.block.kind == Kind.INTERMEDIATE:
            rows = np.arange(indices.size).reshape(indices.shape) % table.shape[0]
            indices = self._upload(rows, indices.dtype).base  # The real ones are not computed.
        return self._run(ops.gather(table, indices), value)

    def _reduce(self, value: Value) -> Strided:
        """The axes must be neighbours in memory, or are first made so."""
        (kind, axes), x = value.details, self._place(value.inputs[0])
        order = [axis for axis in x.order if x.shape[axis] > 1]
        places = [at for at, axis in enumerate(order) if axis in axes]
        if places[-1] - places[0] >= len(axes):
            order = sorted(order, key=axes.__contains__)
            places = list(range(len(order)))[-len(axes) :]
        sides = [x.shape[axis] for axis in order]
        order = [axis for axis in range(value.ndim) if axis not in order] + order
        outer, inner = math.prod(sides[: places[0]]), math.prod(sides[places[-1] + 1 :])
        rows = self._tensor(x.transpose(order)).reshape(outer, -1, inner)
        tensor = self._run(ops.reduce(kind, rows, 1), value).base
        result = Strided.dense(tensor, [value.shape[axis] for axis in order])
        return result.transpose(np.argsort(order).tolist())

    def _concat(self, value: Value) -> Strided:
        (axis,), start = value.details, 0
        target = self._new(value.shape, self._held(value), self._order(value, value.inputs))
        for part in value.inputs:
            self._write(target.narrow(axis, start, part.shape[axis]), None, self._place(part))
            start += part.shape[axis]
        return target

    def _pad(self, value: Value) -> Strided:
        (x, fill), (corner, dense) = value.inputs, value.details
        if x.shape == value.shape:
            return self._dense(x, self._held(value))
        order = None if dense else self._order(value, [x])
        target = self._new(value.shape, self._held(value), order)
        if fill.number is None:
            self._write(target, None, self._place(fill))
        else:
            self._write(target, _Fill(fill.number))
        inside = target
        for axis, (start, count) in enumerate(zip(corner, x.shape, strict=True)):
            inside = inside.narrow(axis, start, count)
        if x.size:
            self._write(inside, None, self._place(x))
        return target

    def _host(self, value: Value) -> Strided:
        node, forms = value.details
        pairs = dict(zip(protos.reads(node), value.inputs, strict=True))
        constants = {name: each.array for name, each in pairs.items() if each.known}
        types = {name: each.dtype for name, each in pairs.items() if not each.known}
        inputs = [self._tensor(self.places[pairs[name]]) for name in types]
        outputs = self._parts[value] = [
            self.graph.empty(shape, storage(dtype)) for shape, dtype in forms
        ]
        function = functools.partial(_on_host, node, self._opsets, constants, types)
        self.graph.host(function, inputs, outputs, name=self._label.name, op=self._label.op)
        return Strided.of(outputs[0])

    def _part(self, value: Value) -> Strided:
        return Strided.of(self._parts[value.inputs[0]][value.details[0]])


def _on_host(
    node: Any,
    opsets: Mapping[str, int],
    constants: Mapping[str, Array],
    types: Mapping[str, DType],
    *arrays: Array,
) -> list[Array]:
    given = {name: a.astype(dtype) for (name, dtype), a in zip(types.items(), arrays, strict=True)}
    results = reference.evaluate(node, opsets, {**constants, **given})
    return [stored(f"'{name}'", array) for name, array in results.items()]
