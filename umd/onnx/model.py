"""A model, read and checked: its nodes in order, its weights as arrays, and its interface.

Nothing of the parsed file is kept but copies of the nodes, so the weights are in memory once.
"""

import contextlib
import os
import posixpath
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

import attrs
import onnx
from onnx import ModelProto, NodeProto, numpy_helper

from accelemu.uapi.errors import InputError
from accelemu.umd import hub
from accelemu.umd.onnx import protos
from accelemu.umd.onnx.room import check_room
from accelemu.umd.onnx.tensors import Finder, beside, read_sparse, read_tensor
from accelemu.umd.onnx.types import Array, DType, describe, from_onnx

OPSETS = range(7, min(29, onnx.defs.onnx_opset_version()) + 1)
"""Before 7, ops did not broadcast as numpy does. After 29, they may have changed their meaning."""
_USUAL_FILES = ("onnx/model.onnx", "model.onnx")
_QUANTISING = ("QuantizeLinear", "DynamicQuantizeLinear", "QLinear")
_MAX_CALLS = 32
_MAX_NODES = 1_000_000


@attrs.frozen
class Input:
    dtype: DType
    shape: tuple[int | str, ...] | None
    """A dynamic axis has its name, or `?`. None if not even the rank is fixed."""

    def __str__(self) -> str:
        return describe(self.dtype, ["..."] if self.shape is None else self.shape)


@attrs.frozen(eq=False, repr=False)
class Model:
    """Make one with `load`."""

    name: str
    inputs: Mapping[str, Input]
    outputs: tuple[str, ...]
    weights: Mapping[str, Array]
    nodes: tuple[NodeProto, ...]
    opsets: Mapping[str, int]

    @property
    def quantised(self) -> bool:
        """Whether it rounds its activations to integers."""
        return any(node.op_type.startswith(_QUANTISING) for node in self.nodes)

    @property
    def weight_bytes(self) -> int:
        return sum(array.nbytes for array in self.weights.values())


def load(source: str | os.PathLike[str] | ModelProto) -> Model:
    """From a file, a folder, `OWNER/NAME[/FILE]` on the hub, or a model in memory."""
    if isinstance(source, ModelProto):
        name = source.graph.name or "the model"
        with _about(name):
            return _read(name, source, None)
    path, find = _locate(name := os.fspath(source))
    with _about(name):
        return _read(name, _parse(path), find)


@contextlib.contextmanager
def _about(name: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{name}: {error}") from None
    except (ValueError, TypeError):  # Damage can leave bytes where protobuf should give a string.
        raise InputError(f"{name}: the model is damaged") from None


def _locate(name: str) -> tuple[Path, Finder]:
    path = Path(name).expanduser()
    if path.is_file():
        return path, beside(path)
    in_hub_form = (
        len(path.parts) > 2 and not path.is_absolute() and not Path(path.parts[0]).exists()
    )
    if path.suffix.lower() == ".onnx" and not (path.exists() or in_hub_form):
        raise InputError(f"{name}: no such file")
    found = hub.locate(name, "onnx")
    if isinstance(found, Path):
        repository, file = (
            hub.Repository("/".join(path.parts[:2]), "onnx"),
            "/".join(path.parts[2:]),
        )
    else:
        repository, file = found, next((f for f in _USUAL_FILES if found.find(f)), "")
        if not file:
            raise InputError(f"{name} has no {' or '.join(_USUAL_FILES)}; name the file in it")
    path = repository.get(file)
    if repository.local:
        return path, beside(path)
    fetched: dict[str, Path] = {}

    def fetch(location: str) -> Path:
        if location not in fetched:
            fetched[location] = repository.get(posixpath.join(posixpath.dirname(file), location))
        return fetched[location]

    return path, fetch


def _parse(path: Path) -> ModelProto:
    try:
        check_room("reading it", 2 * path.stat().st_size)
        data = path.read_bytes()
    except OSError as error:
        raise InputError(error.strerror or str(error)) from None
    for start, problem in (
        (b"version https://git-lfs", "this is a Git LFS pointer; run `git lfs pull` for the model"),
        (b"PK\x03\x04", "this is a zip archive, as PyTorch saves; export the model to ONNX"),
        (b"\x80", "this is a pickle, which is never loaded; export the model to ONNX"),
    ):
        if data.startswith(start):
            raise InputError(problem)
    try:
        (proto := ModelProto()).ParseFromString(data)
    except Exception:  # Each of protobuf's implementations has errors of its own.
        raise InputError("not an ONNX model, or one that is truncated or damaged") from None
    return proto


def _read(name: str, proto: ModelProto, find: Finder | None) -> Model:
    graph = proto.graph
    if not graph.output:
        raise InputError("not an ONNX model, or an empty one: it has no graph with outputs")
    opsets = {_domain(each.domain): each.version for each in proto.opset_import}
    for function in proto.functions:
        opsets = {_domain(each.domain): each.version for each in function.opset_import} | opsets
    if (version := opsets.get("", OPSETS[-1] if opsets else 0)) not in OPSETS:
        raise InputError(
            f"it has {f'opset {version}' if version else 'no opset, so may be truncated'}, and "
            f"opsets {OPSETS[0]} to {OPSETS[-1]} are supported; onnx.version_converter changes one"
        )
    weights = {tensor.name: read_tensor(tensor, find) for tensor in graph.initializer}
    weights |= {each.values.name: read_sparse(each, find) for each in graph.sparse_initializer}
    inputs = {each.name: _input(each) for each in graph.input if each.name not in weights}
    functions = {(each.domain, each.name, each.overload): each for each in proto.functions}
    nodes: list[NodeProto] = []
    for node in _inlined(graph.node, functions):
        if len(nodes) == _MAX_NODES:
            raise InputError(f"it has more than {_MAX_NODES:,} nodes")
        if (
            protos.op_name(node) == "Constant"
            and [a.name for a in node.attribute] == ["value"]
            and node.output
        ):
            weights[node.output[0]] = read_tensor(node.attribute[0].t, find)
        else:
            nodes.append(_detached(node, find))
    outputs = tuple(each.name for each in graph.output)
    ordered = protos.needed(nodes, [*weights, *inputs], outputs)
    return Model(name, inputs, outputs, weights, tuple(ordered), {"": version} | opsets)


def _domain(name: str) -> str:
    return "" if name == "ai.onnx" else name


def _input(info: onnx.ValueInfoProto) -> Input:
    if not info.type.HasField("tensor_type"):
        kind = (info.type.WhichOneof("value") or "unknown").removesuffix("_type")
        raise InputError(f"input '{info.name}' is of type {kind}, and only tensors are supported")
    if (tensor := info.type.tensor_type).elem_type == onnx.TensorProto.STRING:
        raise InputError(f"input '{info.name}' holds strings, which are not supported")
    shape = tuple(
        each.dim_value
        if each.HasField("dim_value") and each.dim_value >= 0
        else str(each.dim_param) or "?"
        for each in tensor.shape.dim
    )
    return Input(from_onnx(tensor.elem_type), shape if tensor.HasField("shape") else None)


def _inlined(
    nodes: Iterable[NodeProto],
    functions: Mapping[tuple[str, str, str], onnx.FunctionProto],
    depth: int = 0,
) -> Iterator[NodeProto]:
    for node in nodes:
        if (function := functions.get((node.domain, node.op_type, node.overload))) is None:
            yield node
        elif depth == _MAX_CALLS:
            raise InputError(f"function {function.name} calls itself")
        else:
            body = protos.instantiate(function, node, next(filter(None, node.output), node.name))
            yield from _inlined(body, functions, depth + 1)


def _detached(original: NodeProto, find: Finder | None) -> NodeProto:
    """A copy that holds all its data, so that nothing later opens a file for it."""
    (copy := NodeProto()).CopyFrom(original)
    for node in protos.every_node([copy]):
        node.domain = _domain(node.domain)
        graphs = list(protos.subgraphs(node))
        sparse = [s for a in node.attribute for s in (a.sparse_tensor, *a.sparse_tensors)]
        sparse += [each for graph in graphs for each in graph.sparse_initializer]
        for tensor in (
            *(each for a in node.attribute for each in (a.t, *a.tensors)),
            *(each for graph in graphs for each in graph.initializer),
            *(part for each in sparse for part in (each.values, each.indices)),
        ):
            if tensor.data_location == onnx.TensorProto.EXTERNAL:
                tensor.CopyFrom(numpy_helper.from_array(read_tensor(tensor, find), tensor.name))
    return copy
