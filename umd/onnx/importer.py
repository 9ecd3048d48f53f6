"""From a model's nodes and the shapes of its inputs to values, folding what is constant.

A model is imported in stages. Nearly all have one. A stage ends early only where a shape or a
branch depends on numbers that the device has yet to compute; the next begins with those in hand.
"""

import math
from collections import ChainMap, defaultdict
from collections.abc import Collection, Mapping, MutableMapping, Sequence

import attrs
import numpy as np
from onnx import NodeProto

from accelemu.uapi.errors import InputError
from accelemu.umd.onnx import feeds, protos, reference, schemas, values
from accelemu.umd.onnx.lowering import EXPANDED, SHAPE_ONLY
from accelemu.umd.onnx.model import Model
from accelemu.umd.onnx.node import LOWERINGS, Node, Refusal
from accelemu.umd.onnx.recognise import recognise
from accelemu.umd.onnx.room import check_room
from accelemu.umd.onnx.tensors import read_tensor
from accelemu.umd.onnx.types import DEVICE_TYPES, Array, describe, overflow
from accelemu.umd.onnx.values import Label, Value

Scope = MutableMapping[str, Value]

CLAIMED = frozenset({*LOWERINGS, *EXPANDED, "If"})
_SELF_FOLDING = SHAPE_ONLY | {"DequantizeLinear", "Expand", "Identity", "If", "Transpose"}
"""Their lowerings make constants that take less memory than the evaluator's would."""
_RANDOM = ("Random", "Bernoulli", "Multinomial")
_EXAMPLES = 3


class UnsupportedError(InputError):
    """The model has nodes that the device cannot run. `ops` has their names, by the reason."""

    def __init__(self, model: str, ops: Mapping[str, Sequence[str]]) -> None:
        self.ops = dict(ops)
        lines = [
            f"  {op}: {', '.join(names[:_EXAMPLES])}"
            + f" and {len(names) - _EXAMPLES:,} more" * (len(names) > _EXAMPLES)
            for op, names in sorted(ops.items())
        ]
        hint = "To run them on the host instead, give -p fallback=host"
        super().__init__("\n".join([f"{model} has ops that the device cannot run:", *lines, hint]))


class _NotYetKnown(Exception):
    """A shape depends on a value that the device has to compute first."""


@attrs.define(eq=False)
class Stage:
    end: int = 0
    """The first node of the next stage."""
    inputs: dict[str, Value] = attrs.Factory(dict)
    results: dict[str, Value] = attrs.Factory(dict)
    """What the model's outputs and its later nodes take from it, constants included."""
    named: dict[str, Value] = attrs.Factory(dict)
    """Every tensor of its nodes."""
    consulted: dict[str, Array] = attrs.Factory(dict)
    """The inputs whose numbers decided shapes, and so must be the same if it is run again."""
    limits: dict[str, int] = attrs.Factory(dict)
    """For inputs that are indices, the length of the shortest table that they pick from."""
    unsigned: set[str] = attrs.Factory(set)
    """Those of them for which it has no code that counts negative indices from the end."""
    awaited: Value | None = None
    """The value for want of which it ends early."""
    folded: int = 0

    def suits(self, arrays: Mapping[str, Array], unknown: Collection[str]) -> bool:
        return (
            all(arrays[name].shape == value.shape for name, value in self.inputs.items())
            and all(name in unknown or arrays[name].min() >= 0 for name in self.unsigned)
            and not any(name in unknown for name in self.consulted)
            and all(np.array_equal(arrays[name], a) for name, a in self.consulted.items())
        )


@attrs.define(eq=False)
class Importer:
    model: Model
    arrays: Mapping[str, Array]
    """The model's inputs, and the results of earlier stages."""
    unknown: Collection[str]
    """Those of `arrays` of which only the shape means anything."""
    host_fallback: bool
    _stage: Stage = attrs.Factory(Stage)
    _refused: dict[str, list[str]] = attrs.Factory(lambda: defaultdict(list))

    def stage(self, start: int, constants: Mapping[str, Value]) -> Stage:
        stage, nodes = self._stage, self.model.nodes
        for name, array in self.arrays.items():
            stage.inputs[name] = values.make("input", (), array.shape, array.dtype, name)
            stage.inputs[name].label = Label(name, "input")
        scope: Scope = ChainMap(stage.named, stage.inputs, dict(constants))
        stage.end = len(nodes)
        for at, node in enumerate(nodes[start:], start):
            try:
                self._place(node, scope)
            except _NotYetKnown as unknown:  # The rest is still looked through, for ops to refuse.
                if at < stage.end:
                    stage.awaited = unknown.args[0]
                    later = [name for each in nodes[at:] for name in protos.reads(each)]
                    wanted = (*later, *self.model.outputs)
                    stage.end, stage.results = at, {n: scope[n] for n in wanted if n in scope}
                    scope = ChainMap({}, scope)
                if self.host_fallback:
                    break
        if self._refused:
            raise UnsupportedError(self.model.name, self._refused)
        if stage.end == len(nodes):
            stage.results = {name: scope[name] for name in self.model.outputs}
        return stage

    def _place(self, node: NodeProto, scope: Scope) -> None:
        """On the device, or else on the host, or else among the refused."""
        op, name = protos.op_name(node), protos.node_name(node)
        if any(each not in scope for each in protos.reads(node)):
            if op not in CLAIMED:  # An earlier node's shapes are unknown, so only this can be told.
                self._refused[op].append(name)
            return
        try:
            try:
                self._lower(node, scope, Label(name, node.op_type))
            except Refusal as refusal:
                if self.host_fallback:
                    self._on_host(node, scope)
                    return
                self._refused[f"{op} {refusal}".strip()].append(name)
                for output, form in schemas.infer(node, self.model.opsets, scope).items():
                    scope[output] = Value("refused", (), *form, label=Label(name, op))
        except (ValueError, TypeError, IndexError, ArithmeticError) as error:
            given = ", ".join(describe(scope[n].dtype, scope[n].shape) for n in node.input if n)
            why = str(error).removeprefix(f"{protos.title(node)}: ")
            raise InputError(f"{self.model.name}: node '{name}', {op}({given}): {why}") from None

    def _lower(self, node: NodeProto, scope: Scope, label: Label) -> None:
        op, read = protos.op_name(node), [scope[name] for name in protos.reads(node)]
        forms = schemas.infer(node, self.model.opsets, scope)
        constant = all(each.known for each in read) and not op.startswith(_RANDOM)
        self._stage.folded += constant or op in SHAPE_ONLY
        if constant and op not in _SELF_FOLDING and schemas.schema_of(node, self.model.opsets):
            for name, (shape, dtype) in forms.items():
                check_room(f"'{name}'", math.prod(shape) * dtype.itemsize)
            arrays = {name: scope[name].array for name in protos.reads(node)}
            results = reference.evaluate(node, self.model.opsets, arrays)
            scope.update({name: values.constant(array) for name, array in results.items()})
        elif op == "If":
            self._branch(node, scope, label)
        elif op in EXPANDED:
            self._expand(node, scope, label)
        elif op in LOWERINGS:
            self._apply(node, scope, label, checked=not constant and op not in SHAPE_ONLY)
        else:
            raise Refusal

    def _apply(self, node: NodeProto, scope: Scope, label: Label, *, checked: bool) -> None:
        def check(each: Sequence[Value]) -> None:
            for value in each if checked else ():
                if value.dtype not in DEVICE_TYPES:
                    raise Refusal(f"of {'strings' if value.dtype.hasobject else value.dtype}")

        op, inputs = protos.op_name(node), [scope[name] if name else None for name in node.input]
        count = max((at + 1 for at, name in enumerate(node.output) if name), default=0)
        opset, given = self.model.opsets[""], protos.attributes(node)
        view = Node(op, opset, inputs, count, given, self._resolve, self._limit)
        check(view.given)
        made = LOWERINGS[op](view)
        results = dict(zip(node.output, [made] if isinstance(made, Value) else made, strict=False))
        if len(results) < len(set(node.output[:count])):
            raise Refusal(f"with {count} outputs")
        results.pop("", None)
        check(list(results.values()))
        fresh = list(values.ordered(results.values(), lambda each: each.label is not None))
        for value in fresh:
            for source in value.inputs:
                if source.known and not source.quantised and overflow(source.array) is not None:
                    raise Refusal("with a constant beyond 32 bits")
        for value in fresh:
            value.label = label
        for name, value in results.items():
            if op.endswith("Normalization") and value.step == "add":  # Its scale comes first.
                first, *rest = value.inputs
                value = attrs.evolve(value, inputs=(recognise(first, label.name), *rest))
            scope[name] = recognise(value, label.name)

    def _expand(self, node: NodeProto, scope: Scope, label: Label) -> None:
        inner = self._inside(schemas.body(node, self.model.opsets, scope), scope, {}, label)
        scope.update({name: inner[name] for name in node.output if name})

    def _branch(self, node: NodeProto, scope: Scope, label: Label) -> None:
        taken = self._resolve(scope[node.input[0]]).any()
        graph = protos.attributes(node)["then_branch" if taken else "else_branch"]
        own = {each.name: values.constant(read_tensor(each)) for each in graph.initializer}
        inner = self._inside(graph.node, scope, own, None)
        scope.update({n: inner[o.name] for n, o in zip(node.output, graph.output, strict=True)})

    def _inside(
        self, nodes: Sequence[NodeProto], scope: Scope, own: Scope, label: Label | None
    ) -> Scope:
        inner = ChainMap(own, scope)
        for at, node in enumerate(nodes):
            for name in protos.reads(node):
                if name not in inner:
                    raise ValueError(f"'{name}' is used in its graph, but has no value")
            try:
                self._lower(node, inner, label or Label(protos.node_name(node), node.op_type))
            except Refusal as refusal:
                later = map(protos.op_name, protos.every_node(nodes[at + 1 :]))
                first = f"{protos.op_name(node)} {refusal}".strip()
                ops = dict.fromkeys([first, *(op for op in later if op not in CLAIMED)])
                raise Refusal(f"with {', '.join(ops)}") from None
            except _NotYetKnown as unknown:
                if not any(unknown.args[0] is value for value in scope.values()):
                    raise Refusal("with shapes that depend on its own results") from None
                raise
        return inner

    def _on_host(self, node: NodeProto, scope: Scope) -> None:
        names, outputs = protos.reads(node), list(filter(None, node.output))
        if schemas.schema_of(node, self.model.opsets) is None:
            raise ValueError("it is not one of ONNX's own ops, so not even the host can run it")
        forms = schemas.infer(node, self.model.opsets, scope)
        if len(forms) < len(outputs):  # Only running it will tell its shapes.
            arrays = {name: self._resolve(scope[name]) for name in names}
            results = reference.evaluate(node, self.model.opsets, arrays)
            forms = {name: (array.shape, array.dtype) for name, array in results.items()}
        if any(dtype.hasobject or dtype.kind in "SU" for _, dtype in forms.values()):
            raise ValueError("it gives strings, which are not supported")
        label, parts = Label(protos.node_name(node), node.op_type), [forms[n] for n in outputs]
        inputs = tuple(scope[name] for name in names)
        call = Value("host", inputs, (), np.dtype(bool), (node, parts), label)
        for at, name in enumerate(outputs):
            scope[name] = Value("part", (call,), *parts[at], (at,), label)

    def _resolve(self, value: Value) -> Array:
        if value.known:
            return value.array
        if value.kind != "input" or (name := value.details[0]) in self.unknown:
            raise _NotYetKnown(value)
        return self._stage.consulted.setdefault(name, np.array(self.arrays[name]))

    def _limit(self, indices: Value, length: int) -> bool:
        while indices.step in ("reshape", "transpose", "broadcast_to", "convert"):
            indices = indices.inputs[0]
        if indices.kind != "input" or indices.dtype.kind not in "iu":
            return False
        stage, (name,) = self._stage, indices.details
        stage.limits[name] = min(stage.limits.get(name, length), length)
        if name in self.unknown or self.arrays[name].min() >= 0:
            stage.unsigned.add(name)
        return name in stage.unsigned


def check_supported(model: Model) -> None:
    """Raises `UnsupportedError` for all that can be told without the model's inputs."""
    constants = {name: values.constant(array) for name, array in model.weights.items()}
    try:
        arrays = feeds.arrays_for(model, {}, {})
        Importer(model, arrays, arrays, host_fallback=False).stage(0, constants)
    except UnsupportedError:
        raise
    except InputError:
        return  # The usual shapes do not suit it, so a run will have to tell.
