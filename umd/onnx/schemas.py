"""What ONNX's own definitions say of a node: whether it is valid, what it gives, and its body."""

from collections.abc import Mapping
from typing import Any, TypeAlias

import onnx
from onnx import NodeProto, helper, numpy_helper
from onnx.checker import ValidationError
from onnx.shape_inference import InferenceError, infer_node_outputs

from accelemu.umd.onnx import protos
from accelemu.umd.onnx.node import Refusal
from accelemu.umd.onnx.types import DType, Shape, from_onnx
from accelemu.umd.onnx.values import Value, reshape

Forms: TypeAlias = dict[str, tuple[Shape, DType]]

_SHAPE_DATA = 64
"""The most elements of a constant that shape inference is shown."""


def schema_of(node: NodeProto, opsets: Mapping[str, int]) -> Any:
    """None for an op that is not ONNX's own."""
    try:
        return onnx.defs.get_schema(node.op_type, opsets[node.domain], node.domain)
    except (KeyError, TypeError, onnx.defs.SchemaError):
        return None


def infer(node: NodeProto, opsets: Mapping[str, int], scope: Mapping[str, Value]) -> Forms:
    """The outputs whose shape and type can be told. A node that is invalid is a `ValueError`."""
    schema = schema_of(node, opsets)
    if schema is None or any(protos.subgraphs(node)):
        return {}
    read = {name: scope[name] for name in node.input if name}
    if node.op_type == "Range":  # Exporters give it vectors of one number, and runtimes take them.
        read = {name: reshape(value, ()) for name, value in read.items()}
    types = {name: _type_of(value) for name, value in read.items()}
    data = {
        name: numpy_helper.from_array(value.array, name)
        for name, value in read.items()
        if value.known and value.size <= _SHAPE_DATA
    }
    imports = [helper.make_opsetid(*pair) for pair in opsets.items()]
    try:
        outputs = infer_node_outputs(schema, node, types, data, None, imports)
    except (ValidationError, InferenceError, RuntimeError) as error:
        raise ValueError(str(error).rpartition("Error] ")[2].strip().partition("\n")[0]) from None
    return {
        name: (tuple(side.dim_value for side in tensor.shape.dim), from_onnx(tensor.elem_type))
        for name, each in outputs.items()
        if name and (tensor := each.tensor_type).elem_type and tensor.HasField("shape")
        if all(side.HasField("dim_value") for side in tensor.shape.dim)
    }


def body(node: NodeProto, opsets: Mapping[str, int], scope: Mapping[str, Value]) -> list[NodeProto]:
    """The nodes of the function by which ONNX defines it."""
    schema = schema_of(node, opsets)
    fixed = schema.function_opset_versions if schema else []
    varying = schema.context_dependent_function_opset_versions if schema else []
    version = max((each for each in (*fixed, *varying) if each <= opsets[""]), default=None)
    if version is None:
        raise Refusal(f"in opset {opsets['']}")
    if version in fixed:
        text = schema.get_function_with_opset_version(version)
    else:
        types = [_type_of(scope[name]) if name else onnx.TypeProto() for name in node.input]
        text = schema.get_context_dependent_function_with_opset_version(
            version, node.SerializeToString(), [each.SerializeToString() for each in types]
        )
    if not text:
        raise Refusal("with these attributes")
    defaults = [a.default_value for a in schema.attributes.values() if a.default_value.name]
    return protos.instantiate(onnx.FunctionProto.FromString(text), node, "(inside)", defaults)


def _type_of(value: Value) -> onnx.TypeProto:
    return helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(value.dtype), value.shape)
