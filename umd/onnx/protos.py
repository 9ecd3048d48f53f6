"""Reading and renaming ONNX's nodes, whose attributes may hold whole graphs."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import onnx
from onnx import AttributeProto, FunctionProto, GraphProto, NodeProto

from accelemu.uapi.errors import InputError
from accelemu.umd.onnx.tensors import read_sparse, read_tensor


def op_name(node: NodeProto) -> str:
    return f"{node.domain}.{node.op_type}" if node.domain else node.op_type


def node_name(node: NodeProto) -> str:
    return node.name or next(filter(None, node.output), node.op_type)


def title(node: NodeProto) -> str:
    return f"node '{node_name(node)}' ({op_name(node)})"


def subgraphs(node: NodeProto) -> Iterator[GraphProto]:
    for attribute in node.attribute:
        yield from [attribute.g] if attribute.HasField("g") else attribute.graphs


def every_node(nodes: Iterable[NodeProto]) -> Iterator[NodeProto]:
    for node in nodes:
        yield node
        for graph in subgraphs(node):
            yield from every_node(graph.node)


def reads(node: NodeProto) -> list[str]:
    """Its inputs, and the names that its graphs take from outside."""
    names = list(node.input)
    for graph in subgraphs(node):
        own = {each.name for each in (*graph.input, *graph.initializer)}
        own.update(name for inner in graph.node for name in inner.output)
        used = [
            *(name for inner in graph.node for name in reads(inner)),
            *(o.name for o in graph.output),
        ]
        names += [name for name in used if name not in own]
    return list(filter(None, dict.fromkeys(names)))


def attributes(node: NodeProto) -> dict[str, Any]:
    def plain(value: Any) -> Any:
        match value:
            case bytes():
                return value.decode(errors="replace")
            case onnx.TensorProto():
                return read_tensor(value)
            case onnx.SparseTensorProto():
                return read_sparse(value)
        return value

    return {each.name: plain(onnx.helper.get_attribute_value(each)) for each in node.attribute}


def instantiate(
    function: FunctionProto, call: NodeProto, prefix: str, defaults: Iterable[AttributeProto] = ()
) -> list[NodeProto]:
    """The function's body, in the names of a node that calls it."""
    given = {each.name: each for each in (*defaults, *function.attribute_proto, *call.attribute)}
    names = dict.fromkeys(function.input, "") | dict(zip(function.input, call.input, strict=False))
    names |= {own: name for own, name in zip(function.output, call.output, strict=False) if name}
    body = GraphProto(node=function.node)
    _rename(body, lambda name: names.get(name, name and f"{prefix}/{name}"))
    for node in every_node(body.node):
        node.name = node.name and f"{prefix}/{node.name}"
        for attribute in list(node.attribute):
            if (source := given.get(attribute.ref_attr_name)) is not None:
                name = attribute.name
                attribute.CopyFrom(source)
                attribute.name = name
            elif attribute.ref_attr_name:
                node.attribute.remove(attribute)
    return list(body.node)


def _rename(graph: GraphProto, new: Callable[[str], str]) -> None:
    for each in (*graph.input, *graph.output, *graph.initializer):
        each.name = new(each.name)
    for node in graph.node:
        node.input[:], node.output[:] = list(map(new, node.input)), list(map(new, node.output))
        for inner in subgraphs(node):
            _rename(inner, new)


def needed(
    nodes: Sequence[NodeProto], given: Iterable[str], outputs: Iterable[str]
) -> list[NodeProto]:
    """Those that the outputs need, in the file's order but for any that it has too early."""
    makers, ready = dict[str, int](), set(given)
    for at, node in enumerate(nodes):
        for name in filter(None, node.output):
            if name in ready or makers.setdefault(name, at) != at:
                raise InputError(f"'{name}' is given a value twice")

    def sources(names: Iterable[str]) -> list[int]:
        for name in (wanted := [name for name in names if name not in ready]):
            if name not in makers:
                raise InputError(f"'{name}' is used, but no input, tensor or node has that name")
        return [makers[name] for name in wanted]

    needs, stack = dict[int, list[int]](), sources(outputs)
    while stack:
        if (at := stack.pop()) not in needs:
            needs[at] = sources(reads(nodes[at]))
            stack += needs[at]
    done, waiting, stack = dict[int, None](), set(), sorted(needs, reverse=True)
    while stack:
        missing = [each for each in needs[stack[-1]] if each not in done]
        if not missing:
            done[stack.pop()] = None
        elif stack[-1] in waiting:
            raise InputError(f"node '{node_name(nodes[stack[-1]])}' depends on its own result")
        else:
            waiting.add(stack[-1])
            stack += missing
    return [nodes[at] for at in done]
