"""ONNX's reference evaluator, a node at a time: for constants, host ops and comparison.

The evaluator lacks or misreads a few ops of older opsets. Those are put to it in a newer form.
"""

import math
import warnings
from collections.abc import Iterator, Mapping

import numpy as np
from onnx import NodeProto, helper

from accelemu.uapi.errors import InputError
from accelemu.umd.onnx import protos
from accelemu.umd.onnx.model import Model
from accelemu.umd.onnx.types import Array

_FIRST_RIGHT = {"BatchNormalization": 15, "DequantizeLinear": 19}
"""Their meaning has not changed since, for what the older ones can say."""
_FLATTENING = ("Softmax", "LogSoftmax", "Hardmax")


def evaluate(
    node: NodeProto, opsets: Mapping[str, int], arrays: Mapping[str, Array]
) -> dict[str, Array]:
    """The node's results by name."""
    feeds = {name: arrays[name] for name in protos.reads(node)}
    if protos.op_name(node) in _FLATTENING and opsets[""] < 13:
        ((name, x),) = feeds.items()
        rows = x.reshape(math.prod(x.shape[: protos.attributes(node).get("axis", 1)]), -1)
        newer = helper.make_node(node.op_type, node.input, node.output, node.name, axis=-1)
        return {k: y.reshape(x.shape) for k, y in evaluate(newer, {"": 13}, {name: rows}).items()}
    version = max(opsets[""], _FIRST_RIGHT.get(node.op_type, 0))
    outputs = list(filter(None, node.output))
    graph = helper.make_graph(
        [node],
        "node",
        [
            helper.make_tensor_value_info(k, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
            for k, x in feeds.items()
        ],
        [helper.make_empty_tensor_value_info(name) for name in outputs],
    )
    try:
        with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
            from onnx.reference import ReferenceEvaluator  # It imports a module for each op.

            results = ReferenceEvaluator(graph, opsets={**opsets, "": version}).run(None, feeds)
    except Exception as error:  # Its ops raise whatever numpy does.
        why = str(error).strip().partition("\n")[0][:200] or type(error).__name__
        raise InputError(
            f"{protos.title(node)}: ONNX's reference evaluator cannot run it: {why}"
        ) from None
    if not all(isinstance(each, np.ndarray | np.generic) for each in results):
        raise InputError(f"{protos.title(node)} gives a sequence, and only tensors are supported")
    return dict(zip(outputs, map(np.asarray, results), strict=True))


def trace(model: Model, inputs: Mapping[str, Array]) -> Iterator[tuple[str, Array]]:
    """Every tensor that the model computes, in order. Each is kept only until its last use."""
    arrays = {**model.weights, **inputs}
    last = {name: at for at, node in enumerate(model.nodes) for name in protos.reads(node)}
    for at, node in enumerate(model.nodes):
        results = evaluate(node, model.opsets, arrays)
        yield from results.items()
        arrays |= {name: array for name, array in results.items() if name in last}
        for name in protos.reads(node):
            if last[name] == at:
                del arrays[name]
